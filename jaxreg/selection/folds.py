"""Turn the `folds` argument into each fold's training and held-out rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.engine.hessian.grams import HeldOut
from jaxreg.inputs.arrays import as_array, check_finite
from jaxreg.inputs.grid import is_count
from jaxreg.inputs.labels import sortable
from jaxreg.inputs.sharding import ShardedRows, gather

FORMS = (
    "a count, 'loo', a fold id for each row, a splitter, or an iterable of (train, test) indices"
)
# More folds than this are refused, unless all of them together pass over few rows.
MANY_FOLDS, MOST_ROW_PASSES = 1000, 10_000**2
MOST_FRACTIONAL_IDS = 100  # Ten times the usual count of folds.

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Splits:
    """Held-out rows are padded to one length, so that all folds can be scored as a batch."""

    test_rows: AnyArray  # (folds, m)
    is_test: AnyArray  # (folds, m); false in the padding.
    fold_of: AnyArray | None = None  # If no row is held out twice, and all others train.
    train_rows: list[np.ndarray] | None = None  # If not.
    n_rows: int = 0
    keeps_some_in: bool = False  # Rows of positive weight may have no fold.
    leaves_one_out: bool = False  # Each fold is one row, refitted only where it must be.

    def __len__(self) -> int:
        return len(self.test_rows)

    def training_counts(self, fold: int) -> AnyArray:
        if self.train_rows is not None:
            return np.bincount(self.train_rows[fold], minlength=self.n_rows)
        return self.fold_of != fold

    def test_counts(self, fold: int, n_rows: int) -> AnyArray:
        if self.fold_of is not None:
            return self.fold_of == fold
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


@dataclass(frozen=True)
class Unread:
    """Rows on disk or in other processes, which are fetched only if a splitter looks at them."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self.read()[index]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)


def split_by(
    folds: Any,
    X: Any,
    y: Any,
    n: int,
    many_classes: bool,
    remedy: str = "Pass splitter.split(X, y, groups) in its place",
) -> Any:
    """The pairs that a splitter makes of the user's `X` and `y`. Other `folds` pass through."""
    if not is_splitter(folds):
        return folds
    if isinstance(spread := X, ShardedRows):
        X = Unread((n, *spread.shape[1:]), cache(lambda: gather(spread)))
    y = gather(y) if isinstance(y, ShardedRows) else y
    try:
        return _as_pairs(folds.split(X, y), n)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "The splitter reads X or y, which is traced. Split outside of jit, vmap or grad, and "
            "close over list(splitter.split(X, y))."
        ) from error
    except (TypeError, ValueError) as error:
        if "'groups'" in str(error):
            raise ValueError(f"{type(folds).__name__} needs groups. {remedy}.") from error
        if np.ndim(y) != 2:
            raise
    # One that stratifies takes a single value for each row.
    return _as_pairs(folds.split(X, strata(np.asarray(y).T, many_classes)), n)


def as_splits(
    folds: Any, seed: int, y: AnyArray, weight: AnyArray, many_classes: bool = False
) -> Splits:
    """For `folds` that have been through `split_by`.

    `y` has rows on its last axis. With `many_classes` it holds their numbers or shares.
    """
    n, y = len(weight), strata(y, many_classes)
    if is_loo(folds):
        return _each_row(weight)
    if is_count(folds):
        return _shuffled(int(folds), seed, y, weight, many_classes)
    if isinstance(folds, jax.Array | ShardedRows):
        folds = to_host(as_array("folds", folds))
    if not _is_collection(folds) and is_concrete(folds):
        raise TypeError(f"folds is {folds!r}. Pass {FORMS}.")
    items: Any = folds
    if not hasattr(folds, "shape"):
        first = list(islice(rest := iter(folds), 1))
        most = _most_folds(n) if first and _is_collection(first[0]) else None
        items = [*first, *islice(rest, most)]
    if not is_concrete(items):
        raise TypeError(
            "folds is traced, but the number of folds must be known. Close over it, as a count or "
            "as NumPy arrays, rather than passing it through jit or vmap."
        )
    if _is_collection(next(iter(items), None)):
        splits = _from_pairs(_as_pairs(items, n), n, weight)
    else:
        splits = _from_ids(_fold_numbers(items, n, weight))
    if is_concrete(weight):
        live = weight > 0
        for fold in range(len(splits)):
            if not np.logical_and(live, splits.training_counts(fold)).any():
                raise ValueError(
                    f"folds leaves fold {fold} no training row of positive weight. "
                    "Give at least two folds, each with rows to train on."
                )
    return splits


def strata(y: AnyArray, many_classes: bool) -> AnyArray:
    """One value for each row, for folds to be balanced by."""
    return y if y.ndim == 1 else y.argmax(0) if many_classes else y[0]


def is_loo(folds: Any) -> bool:
    return isinstance(folds, str) and folds == "loo"


def is_splitter(folds: Any) -> bool:
    return hasattr(folds, "split") and not isinstance(folds, str | bytes)


def check_seed(seed: Any) -> None:
    if not is_count(seed) or seed < 0:
        raise TypeError(f"seed is {seed!r}. Give a non-negative int; under jit, a static one.")


def holding_out(rows: AnyArray, n_rows: int) -> Splits:
    """A fold for each of `rows`, which trains on all other rows."""
    fold_of = placed(np.full(n_rows, -1), rows, np.arange(len(rows)))
    return Splits(rows[:, None], np.ones((len(rows), 1), bool), fold_of, keeps_some_in=True)


def placed(whole: AnyArray, rows: AnyArray, part: AnyArray) -> AnyArray:
    """A copy of `whole`, with `part` in those rows."""
    if (xp := namespace(whole, rows, part)) is not np:
        return xp.asarray(whole).at[rows].set(part)
    whole = whole.copy()
    whole[rows] = part
    return whole


def _each_row(weight: AnyArray) -> Splits:
    rows = np.flatnonzero(weight) if is_concrete(weight) else np.arange(len(weight))
    if len(rows) < 2:
        raise ValueError("Leaving one row out needs at least two rows of positive weight.")
    return replace(holding_out(rows, len(weight)), keeps_some_in=False, leaves_one_out=True)


def _is_collection(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def _most_folds(n: int) -> int:
    return max(MANY_FOLDS, min(MOST_ROW_PASSES // n, 100 * MANY_FOLDS))


def _check_count(count: int, n: int) -> None:
    if count > _most_folds(n):
        raise ValueError(
            f"folds makes over {_most_folds(n):,} folds, each a fit to {n:,} rows. Pass a count "
            "such as 10, fewer ids (a group's number % 10), or 'loo' to leave out each row."
        )


def _shuffled(count: int, seed: int, y: AnyArray, weight: AnyArray, many_classes: bool) -> Splits:
    """Deal shuffled rows out in turn: class by class, if `y` holds classes or two values."""
    xp, n, live = namespace(y, weight), len(weight), weight > 0
    n_live = int(live.sum()) if is_concrete(weight) else n
    if not 2 <= count <= n_live:
        raise ValueError(
            f"folds is {count}, but there are {n_live} rows of positive weight. "
            "Give at least 2 folds, and no more folds than rows."
        )
    _check_count(count, n)
    check_seed(seed)
    shuffled = np.argsort(np.random.default_rng(seed).random(n))
    classes = y * (xp.all((y == y.min()) | (y == y.max())) | many_classes)
    if xp is np and n_live == n:  # The same order, several times sooner.
        order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    else:
        # Tickets go to live rows only, so a row of weight zero changes nothing. As ranks they are
        # exact in any precision.
        keys = xp.asarray(_ranks(shuffled))[xp.cumsum(live) - 1], classes, ~live
        order = xp.lexsort(tuple(xp.asarray(key) for key in keys))
    places = np.arange(-(-n // count) * count).reshape(-1, count).T
    return Splits(order[np.minimum(places, n - 1)], places < n, _ranks(order) % count)


def _ranks(order: AnyArray) -> AnyArray:
    """Each row's place in that order."""
    places = namespace(order).arange(len(order))
    return placed(places, order, places)


def _fold_numbers(ids: Any, n: int, weight: AnyArray) -> np.ndarray:
    """Ids as 0, 1, ... in sorted order. An id held only by rows of weight zero makes no fold."""
    ids = sortable("folds", ids)
    if ids.shape != (n,):
        raise ValueError(f"folds has shape {ids.shape}, but X has {n} rows. Pass {FORMS}.")
    if ids.dtype.kind == "f":
        check_finite("folds", ids)
    try:
        known = np.unique(ids[weight > 0] if is_concrete(weight) else ids)
        numbers = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    except TypeError as error:
        raise TypeError("folds has missing ids, or mixes types. Give each row one id.") from error
    if ids.dtype.kind == "f" and len(known) > min(n / 2, MOST_FRACTIONAL_IDS) and np.any(known % 1):
        raise ValueError(
            f"folds has {len(known):,} different values in {n:,} rows, and not whole numbers, so "
            "it holds measurements rather than fold ids. Cut it into a few bins, or pass a count."
        )
    _check_count(len(known), n)
    return numbers


def _from_ids(fold_of: np.ndarray) -> Splits:
    ends = np.cumsum(np.bincount(fold_of))[:-1]
    short = fold_of.astype(np.min_scalar_type(len(ends)))  # NumPy sorts these by radix.
    return Splits(*_padded(np.split(np.argsort(short, kind="stable"), ends)), fold_of)


def _as_pairs(items: Iterable[Any], n: int) -> list[Pair]:
    pairs = []
    for fold, pair in enumerate(items):
        _check_count(fold + 1, n)
        pairs.append(_as_pair(pair, fold, n))
    return pairs


def _as_pair(pair: Any, fold: int, n: int) -> Pair:
    if not _is_collection(pair) or len(parts := tuple(pair)) != 2:
        raise ValueError(f"Item {fold} of folds is not a (train, test) pair. Pass {FORMS}.")

    def as_rows(name: str, given: Any) -> np.ndarray:
        rows = np.asarray(given)
        if rows.dtype == bool and rows.shape == (n,):
            rows = np.flatnonzero(rows)
        are_numbers = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu"
        if not are_numbers or rows.min() < 0 or rows.max() >= n:
            raise ValueError(
                f"The {name} rows of item {fold} of folds are empty or are not row numbers. "
                f"Give one or more integers from 0 to {n - 1}."
            )
        return rows.astype(np.int64, copy=False)

    return as_rows("train", parts[0]), as_rows("test", parts[1])


def _from_pairs(pairs: list[Pair], n: int, weight: AnyArray) -> Splits:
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
        return _from_ids(fold_of)
    return Splits(*_padded(list(test)), train_rows=list(train), n_rows=n)


def _padded(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(part) for part in parts])
    rows = np.array([np.pad(part, (0, lengths.max() - len(part)), "edge") for part in parts])
    return rows, np.arange(lengths.max()) < lengths[:, None]
