"""Each fold's training and held-out rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg.engine.hessian.grams import HeldOut
from jaxreg.inputs.placement import pad
from jaxreg.selection.shuffling import placed

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Splits:
    """Held-out rows are padded to one length, so that all folds can be scored as a batch."""

    test_rows: AnyArray  # (folds, m)
    is_test: AnyArray  # (folds, m); false in the padding.
    # If each repeat holds out no row twice, and all others train. `(rows,)` or `(repeats, rows)`.
    fold_of: AnyArray | None = None
    train_rows: list[np.ndarray] | None = None  # If not.
    n_rows: int = 0
    keeps_some_in: bool = False  # Rows of positive weight may have no fold.
    leaves_one_out: bool = False  # Each fold is one row, refitted only where it must be.
    valid: AnyArray = True  # Traced ids may prove to be more than there are folds.

    def __len__(self) -> int:
        return len(self.test_rows)

    @property
    def n_repeats(self) -> int:
        return 1 if self.fold_of is None or self.fold_of.ndim == 1 else len(self.fold_of)

    def _holds_out(self, fold: int) -> AnyArray:
        assert self.fold_of is not None
        repeat, own = divmod(fold, len(self) // self.n_repeats)
        return self.fold_of.reshape(self.n_repeats, -1)[repeat] == own

    def training_counts(self, fold: int) -> AnyArray:
        if self.train_rows is not None:
            return np.bincount(self.train_rows[fold], minlength=self.n_rows)
        return ~self._holds_out(fold)

    def test_counts(self, fold: int, n_rows: int) -> AnyArray:
        if self.fold_of is not None:
            return self._holds_out(fold)
        return np.bincount(self.test_rows[fold][self.is_test[fold]], minlength=n_rows)

    def test_weights(self, weight: AnyArray) -> AnyArray:
        if is_concrete(weight, self.test_rows) and np.all(weight == 1):
            return self.is_test.astype(weight.dtype)  # A gather is slow on a million rows.
        return namespace(weight, self.test_rows).asarray(weight)[self.test_rows] * self.is_test

    def held_out(self, weight: AnyArray) -> HeldOut | None:
        if self.fold_of is None or self.keeps_some_in:
            return None
        parts = HeldOut(self.test_rows, self.test_weights(weight) / weight.sum())
        return jax.tree.map(lambda part: namespace(part).pad(part, ((1, 0), (0, 0))), parts)


def from_ids(fold_of: AnyArray, count: int) -> Splits:
    """The size of a traced fold is unknown, so it has room for every row."""
    if not is_concrete(fold_of):
        rows = np.tile(np.arange(len(fold_of)), (count, 1))
        return Splits(rows, fold_of[None] == np.arange(count)[:, None], fold_of)
    ends = np.cumsum(np.bincount(fold_of))[:-1]
    short = fold_of.astype(np.min_scalar_type(len(ends)))  # NumPy sorts these by radix.
    return Splits(*_padded(np.split(np.argsort(short, kind="stable"), ends)), fold_of)


def from_pairs(pairs: list[Pair], n: int, weight: AnyArray) -> Splits:
    if is_concrete(weight):
        pairs = [pair for pair in pairs if weight[pair[1]].any()]
    if not pairs:
        raise ValueError("folds holds out no row of positive weight. Give it some to test on.")

    def once_each(parts: Iterable[np.ndarray]) -> bool:
        return bool(np.all(np.bincount(np.concatenate(list(parts)), minlength=n) == 1))

    train, test = zip(*pairs, strict=True)
    if once_each(test) and all(once_each(pair) for pair in pairs):
        fold_of = np.empty(n, np.int64)
        for fold, rows in enumerate(test):
            fold_of[rows] = fold
        return from_ids(fold_of, len(test))
    return Splits(*_padded(list(test)), train_rows=list(train), n_rows=n)


def repeated(partitions: list[Splits]) -> Splits:
    """End to end. Each has as many folds."""
    if len(partitions) == 1:
        return partitions[0]
    size = max(own.test_rows.shape[1] for own in partitions)
    rows = [pad(own.test_rows, size) for own in partitions]
    is_test = [pad(own.is_test, size, False) for own in partitions]
    fold_of = [own.fold_of[None] for own in partitions if own.fold_of is not None]
    return Splits(*(namespace(parts).concatenate(parts) for parts in (rows, is_test, fold_of)))


def holding_out(rows: AnyArray, n_rows: int) -> Splits:
    """A fold for each of `rows`, which trains on all other rows."""
    fold_of = placed(np.full(n_rows, -1), rows, np.arange(len(rows)))
    return Splits(rows[:, None], np.ones((len(rows), 1), bool), fold_of, keeps_some_in=True)


def each_row(weight: AnyArray) -> Splits:
    rows = np.flatnonzero(weight) if is_concrete(weight) else np.arange(len(weight))
    if len(rows) < 2:
        raise ValueError("Leaving one row out needs at least two rows of positive weight.")
    return replace(holding_out(rows, len(weight)), keeps_some_in=False, leaves_one_out=True)


def _padded(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(part) for part in parts])
    rows = np.array([np.pad(part, (0, lengths.max() - len(part)), "edge") for part in parts])
    return rows, np.arange(lengths.max()) < lengths[:, None]
