"""Turn `folds`, `groups`, `repeats` and `seed` into `Splits`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.inputs.arrays import as_array, check_finite
from jaxreg.inputs.grid import is_count
from jaxreg.inputs.matrices.operators import is_operator
from jaxreg.inputs.responses.labels import group_places, sortable
from jaxreg.inputs.responses.survival import as_survival
from jaxreg.inputs.sharding import ShardedRows, gather
from jaxreg.selection import shuffling
from jaxreg.selection.splits import Pair, Splits, each_row, from_ids, from_pairs, repeated

FORMS = (
    "a count, 'loo', a fold id for each row, a splitter, or an iterable of (train, test) indices"
)
DEFAULT_FOLDS = 10
# More folds than this are refused, unless all of them together pass over few rows.
MANY_FOLDS, MOST_ROW_PASSES = 1000, 10_000**2
MOST_FRACTIONAL_IDS = 10 * DEFAULT_FOLDS


class Scheme(NamedTuple):
    """What shapes the folds, beside `folds` and `seed`."""

    groups: np.ndarray | None = None  # From `group_numbers`.
    repeats: Any = 1
    n_folds: Any = None  # Of traced ids.
    usual: int = DEFAULT_FOLDS  # The count, if none is given.
    # If each fold must hold out both classes: every target, with rows on the last axis.
    two_classes: AnyArray | None = None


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


def for_splitter(X: Any) -> Any:
    """Most splitters only count the rows."""
    if isinstance(X, ShardedRows):
        return Unread(X.shape, cache(lambda: gather(X)))
    return Unread(X.shape, _lacks_entries) if is_operator(X) else X


def _lacks_entries() -> NoReturn:
    raise TypeError(
        "The splitter reads the entries of X, but an operator gives only its products. Pass folds "
        "as a count, as ids or as (train, test) pairs."
    )


def split_by(folds: Any, X: Any, y: Any, n: int, many_labels: bool, groups: Any = None) -> Any:
    """The pairs that a splitter makes of the user's `X` and `y`. Other `folds` pass through."""
    if not is_splitter(folds):
        return folds
    X = for_splitter(X)
    y = gather(y) if isinstance(y, ShardedRows) else getattr(as_survival(y), "event", y)
    groups = gather(groups) if isinstance(groups, ShardedRows) else groups
    given = () if groups is None else (groups,)
    try:
        return _as_pairs(folds.split(X, y, *given), n)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "The splitter reads X or y, which is traced. Split outside of jit, vmap or grad, and "
            "close over list(splitter.split(X, y))."
        ) from error
    except (TypeError, ValueError) as error:
        if "'groups'" in str(error):
            raise ValueError(
                f"{type(folds).__name__} needs groups. Pass a label for each row as the groups of "
                "cross_validate, or pass splitter.split(X, y, groups) in its place."
            ) from error
        if np.ndim(y) != 2:
            raise
    # One that stratifies takes a single value for each row.
    return _as_pairs(folds.split(X, strata(np.asarray(y).T, many_labels), *given), n)


def as_splits(
    folds: Any,
    seed: Any,
    y: AnyArray,
    weight: AnyArray,
    many_labels: bool = False,
    scheme: Scheme = Scheme(),
) -> Splits:
    """For `folds` that have been through `split_by`.

    `y` has rows on its last axis. With `many_labels` it holds ranks, class numbers or shares.
    """
    shuffles, groups = folds is None or is_count(folds), scheme.groups
    _check_scheme(scheme, shuffles)
    if shuffles:
        seed = shuffling.as_seed(seed)
        return _shuffled(folds, seed, strata(y, many_labels), weight, many_labels, scheme)
    if is_loo(folds) and groups is None:
        return each_row(weight)
    splits = _as_given(groups if is_loo(folds) else folds, weight, scheme.n_folds)
    if is_concrete(splits.fold_of):
        if scheme.n_folds not in (None, len(splits)):
            raise ValueError(
                f"n_folds is {scheme.n_folds}, but folds makes {len(splits)}. Drop n_folds."
            )
        _check_each_fold(splits, weight, groups)
    elif groups is not None:
        _, leads = np.unique(groups, return_index=True)
        ids: Any = splits.fold_of
        splits = replace(splits, valid=splits.valid & (ids[leads[groups]] == ids).all())
    return splits


def _check_scheme(scheme: Scheme, shuffles: bool) -> None:
    if not is_count(scheme.repeats) or scheme.repeats < 1:
        raise ValueError(f"repeats is {scheme.repeats!r}. Give a whole number of at least 1.")
    if scheme.repeats > 1 and not shuffles:
        raise ValueError(
            "repeats shuffles the rows anew, but these folds are fixed, so each repeat would be "
            "the same. Pass folds as a count, or drop repeats."
        )
    if (room := scheme.n_folds) is not None and (shuffles or not is_count(room) or room < 2):
        raise ValueError(
            f"n_folds is {room!r}, but it only says how many traced fold ids there are, from 2 up. "
            "For a count of shuffled folds, pass folds."
        )


def _as_given(folds: Any, weight: AnyArray, room: int | None) -> Splits:
    n = len(weight)
    if isinstance(folds, jax.Array | ShardedRows):
        folds = to_host(as_array("folds", folds))
    if getattr(folds, "shape", None) == (n,) and not is_concrete(folds):
        return _of_traced_ids(folds, weight, room or DEFAULT_FOLDS)
    if not _is_collection(folds) and is_concrete(folds):
        raise TypeError(f"folds is {folds!r}. Pass {FORMS}.")
    items: Any = folds
    if not hasattr(folds, "shape"):
        first = list(islice(rest := iter(folds), 1))
        most = _most_folds(n) if first and _is_collection(first[0]) else None
        items = [*first, *islice(rest, most)]
    if not is_concrete(items):
        raise TypeError(
            "folds is traced, which only an id for each row may be. Close over a count or pairs, "
            "rather than passing them through jit or vmap."
        )
    if _is_collection(next(iter(items), None)):
        return from_pairs(_as_pairs(items, n), n, weight)
    numbers = _fold_numbers(items, n, weight)
    return from_ids(numbers, numbers.max() + 1)


def _of_traced_ids(ids: AnyArray, weight: AnyArray, room: int) -> Splits:
    """Numbered as by `_fold_numbers`. Folds beyond the last hold out no row."""
    _check_count(room, len(weight))
    ids = jnp.where(weight > 0, ids, ids[jnp.argmax(weight)])
    numbers = jnp.unique_inverse(ids, size=len(ids)).inverse_indices
    valid = (numbers.max() < room) & jnp.isfinite(ids).all()
    return replace(from_ids(numbers, room), valid=valid)


def _check_each_fold(splits: Splits, weight: AnyArray, groups: np.ndarray | None) -> None:
    live = weight > 0 if is_concrete(weight) else np.ones(len(weight), bool)
    for fold in range(len(splits)):
        if not (trains := np.logical_and(live, splits.training_counts(fold))).any():
            raise ValueError(
                f"folds leaves fold {fold} no training row of positive weight. "
                "Give at least two folds, each with rows to train on."
            )
        if groups is None:
            continue
        tested = np.flatnonzero(np.logical_and(live, splits.test_counts(fold, len(live))))
        if (parted := tested[np.isin(groups[tested], groups[trains])]).size:
            raise ValueError(
                f"Fold {fold} holds out row {parted[0]}, and trains on others of its group. Pass "
                "folds as a count, or as a splitter that keeps groups together, such as GroupKFold."
            )


def group_numbers(groups: Any, n: int) -> np.ndarray | None:
    """0, 1, ... in the labels' order."""
    if groups is None:
        return None
    if not is_concrete(groups):
        raise TypeError("groups is traced. Close over it, or pass traced fold ids as folds.")
    return group_places(gather(groups) if isinstance(groups, ShardedRows) else groups, n, "row")


def strata(y: AnyArray, many_labels: bool) -> AnyArray:
    """One value for each row, for folds to be balanced by."""
    return y if y.ndim == 1 else y.argmax(0) if many_labels else y[0]


def is_loo(folds: Any) -> bool:
    return isinstance(folds, str) and folds == "loo"


def is_splitter(folds: Any) -> bool:
    return hasattr(folds, "split") and not isinstance(folds, str | bytes)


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


def _shuffled(
    count: int | None, seed: Any, y: AnyArray, weight: AnyArray, many_labels: bool, scheme: Scheme
) -> Splits:
    """Deal shuffled rows or groups out in turn: by class, if `y` holds classes or two values."""
    groups, n, live = scheme.groups, len(weight), weight > 0
    classes = y * (namespace(y).all((y == y.min()) | (y == y.max())) | many_labels)
    if groups is not None:
        classes, live = shuffling.of_groups(groups, classes, live)
    n_live = int(live.sum()) if is_concrete(live) else len(live)
    count = _usual_count(scheme, weight, n_live) if count is None else int(count)
    if not 2 <= count <= n_live:
        units = "rows" if groups is None else "groups"
        raise ValueError(
            f"folds is {count}, but there are {n_live} {units} of positive weight. "
            f"Give at least 2 folds, and no more folds than {units}."
        )
    _check_count(count * scheme.repeats, n)

    def partition(repeat: int) -> Splits:
        order = shuffling.dealing_order(shuffling.later_seed(seed, repeat), classes, live)
        fold_of = shuffling.ranks(order) % count
        if groups is not None:
            return from_ids(fold_of[groups], count)
        places = np.arange(-(-n // count) * count).reshape(-1, count).T
        return Splits(order[np.minimum(places, n - 1)], places < n, fold_of)

    return repeated([partition(repeat) for repeat in range(scheme.repeats)])


def _usual_count(scheme: Scheme, weight: AnyArray, n_live: int) -> int:
    """Fewer if there are fewer groups, or fewer rows or groups of a class that each fold needs."""
    groups, count = scheme.groups, scheme.usual
    if groups is not None:
        count = min(count, n_live)
    if scheme.two_classes is not None and is_concrete(scheme.two_classes, weight):
        for y in scheme.two_classes.reshape(-1, len(weight)):
            for has_it in (y > 0) & (weight > 0), (y < 1) & (weight > 0):
                count = min(count, has_it.sum() if groups is None else len(set(groups[has_it])))
    return max(int(count), 2)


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
