"""The inner folds of a nested cross-validation, which by default follow the outer ones."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxreg._runtime import AnyArray, is_concrete
from jaxreg._runtime.series import as_series
from jaxreg.inputs.frames import as_frame
from jaxreg.inputs.grid import is_count
from jaxreg.inputs.responses.survival import Survival
from jaxreg.inputs.sharding import ShardedRows, gather
from jaxreg.selection.folds import (
    DEFAULT_FOLDS,
    Scheme,
    Unread,
    as_splits,
    for_splitter,
    is_loo,
    is_splitter,
    split_by,
)
from jaxreg.selection.splits import Pair, Splits

FOLDS_IN_TIME = 5  # That of scikit-learn's `TimeSeriesSplit`.
LARGEST_BLOCK = 0.75  # Of the training rows. Beyond that, the blocks make poor folds.
BY_IDS = "an inner fold id for each row, equal for rows that belong together"


class InnerFolds:
    """`folds`, `outer_folds` and `groups` are as the user gave them."""

    def __init__(
        self,
        folds: Any,
        outer_folds: Any,
        outer: Splits,
        X: Any,
        y: Any,
        weight: AnyArray,
        groups: Any = None,
    ) -> None:
        self.n, self.groups = len(weight), groups
        shuffled = outer_folds is None or is_count(outer_folds) or is_loo(outer_folds)
        self.follows = folds is None and not shuffled
        self.folds = gather(folds) if isinstance(folds, ShardedRows) else folds
        self.outer_folds, self.outer = outer_folds, outer
        self.X, self.y, self.weight = for_splitter(X), y, weight
        if is_splitter(folds):
            if not is_concrete(weight):
                raise TypeError("An inner splitter does not take traced weights. Pass fold ids.")
        elif not (folds is None or is_count(folds) or isinstance(folds, str)):
            ids: Any = self.folds
            if not hasattr(ids, "__len__") or len(ids) != self.n or np.ndim(next(iter(ids))) != 0:
                raise TypeError(
                    "folds must apply to any outer fold's training rows, which (train, test) pairs "
                    "cannot. Pass a count, 'loo', a splitter, or a fold id for each of the "
                    f"{self.n} rows."
                )

    def of(
        self, fold: int, seed: Any, y: AnyArray, many_labels: bool, scheme: Scheme = Scheme()
    ) -> Splits:
        """`y` is as `as_splits` takes it."""
        folds, counts = self.folds, self.outer.training_counts(fold)
        # Counts and ids skip rows of weight zero by themselves. A splitter must not see them.
        if self.follows or is_splitter(folds):
            rows = np.flatnonzero(counts * self.weight if is_concrete(self.weight) else counts)

            def split(splitter: Any) -> list[Pair]:
                own = _take(self.X, rows), _take(self.y, rows)
                groups = None if self.groups is None else _take(self.groups, rows)
                pairs = split_by(splitter, *own, len(rows), many_labels, groups)
                return [(rows[train], rows[test]) for train, test in pairs]

            if self.follows:
                folds = self._like_outer(fold, rows, split, scheme.groups)
            else:
                folds = split(folds)
        return as_splits(folds, seed, y, self.weight * counts, many_labels, scheme)

    def _like_outer(
        self, fold: int, rows: np.ndarray, split: Callable[[Any], list[Pair]], groups: Any
    ) -> Any:
        for direction in (1, -1):
            if (gap := self._gaps[direction]) >= 0 and (pairs := _forward(rows[::direction], gap)):
                return pairs if groups is None else _purged(pairs, groups)
        _, block, sizes = np.unique(self._blocks[rows], return_inverse=True, return_counts=True)
        usable = len(sizes) > 1 and not self._is_one_way
        if is_splitter(self.outer_folds) and (
            not usable or sizes.max() > LARGEST_BLOCK * len(rows)
        ):
            with suppress(ValueError, IndexError):  # It may be made for all rows only.
                return split(self.outer_folds)
        if not usable:
            raise ValueError(
                f"outer_folds does not show how to split the training rows of its fold {fold}, and "
                "shuffling them could part rows that belong together, or train on the future. "
                f"Pass folds as {BY_IDS}; as a splitter; or as a count if the rows are independent."
            )
        if sizes.max() == 1:
            return None if len(rows) >= DEFAULT_FOLDS else len(rows)
        ids = np.zeros(self.n, int)
        ids[rows] = _dealt(sizes)[block]
        return ids

    @cached_property
    def _pairs(self) -> list[Pair]:
        """Empty for a partition."""
        outer = self.outer
        tests = (rows[real] for rows, real in zip(outer.test_rows, outer.is_test, strict=True))
        return list(zip(outer.train_rows or [], tests, strict=False))

    @cached_property
    def _gaps(self) -> dict[int, int]:
        """For rows in the order of time, or its reverse: the fewest between training and test."""
        return {
            sign: min(((sign * b).min() - (sign * a).max() - 1 for a, b in self._pairs), default=-1)
            for sign in (1, -1)
        }

    @cached_property
    def _blocks(self) -> np.ndarray:
        """A number for each row, equal for those that every outer fold treats alike."""
        blocks: Any = np.zeros(self.n, int) if self._pairs else self.outer.fold_of
        for train, test in self._pairs:
            blocks = 4 * blocks
            blocks[train] += 1
            blocks[test] += 2
            blocks = np.unique(blocks, return_inverse=True)[1]
        return blocks

    @cached_property
    def _is_one_way(self) -> bool:
        """No two folds train on each other's held-out rows: time, with rows in another order."""
        trains_on = np.zeros((len(self._pairs),) * 2, bool)
        for fold in range(len(self._pairs)):
            trains_on[fold] = self.outer.test_weights(self.outer.training_counts(fold)).any(1)
        return bool(trains_on.any() and not np.any(trains_on & trains_on.T))


def _forward(rows: np.ndarray, gap: int) -> list[Pair]:
    """Each stretch of `rows` but the first is held out from those before it."""
    ends = np.unique(np.linspace(gap, len(rows), FOLDS_IN_TIME + 2).astype(int))[1:]
    pairs = [(rows[: a - gap], rows[a:b]) for a, b in pairwise(ends)]
    return pairs if gap < len(rows) else []


def _purged(pairs: list[Pair], groups: np.ndarray) -> list[Pair]:
    """Without the training rows of any group that is held out."""
    pairs = [(train[~np.isin(groups[train], groups[test])], test) for train, test in pairs]
    return [pair for pair in pairs if pair[0].size]


def _dealt(sizes: np.ndarray) -> np.ndarray:
    """A fold for each block: the largest first, each to the fold that has the fewest rows."""
    filled = np.zeros(min(-(-sizes.sum() // sizes.max()), DEFAULT_FOLDS), int)
    fold_of = np.empty(len(sizes), int)
    for block in np.argsort(-sizes, kind="stable"):
        fold_of[block] = filled.argmin()
        filled[fold_of[block]] += sizes[block]
    return fold_of


def _take(data: Any, rows: np.ndarray) -> Any:
    """These rows, in the kind of container that the user gave."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    if (table := as_frame("X", data)) is not None or (table := as_series(data)) is not None:
        return data.iloc[rows] if hasattr(data, "iloc") else table[rows].to_native()
    if issparse(data):
        return data.tocsr()[rows]
    if isinstance(data, np.ndarray | jax.Array | Survival) and not isinstance(data, np.memmap):
        return data[rows]

    def read() -> np.ndarray:
        return (gather(data) if isinstance(data, ShardedRows) else np.asarray(data[:]))[rows]

    shape = np.shape(data)
    return read() if len(shape) == 1 else Unread((len(rows), *shape[1:]), cache(read))
