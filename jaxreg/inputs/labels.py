"""Turn the labels of classes into their numbers."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxreg._jax import AnyArray, is_concrete, namespace
from jaxreg.inputs.arrays import MISSING_REMEDY, as_floats, first, locate, nan_unless

Classes = tuple[Hashable, ...]
SHOWN_CLASSES = 5
SHARES_TOLERANCE = 1e-4


def encode(y: AnyArray, live: AnyArray, classes: Classes | None) -> tuple[AnyArray, Classes | None]:
    """`y` as floats and its classes, negative first. Proportions stay, and have no classes.

    Only `live` rows are judged. `classes` are those of an earlier fit.
    """
    if not is_concrete(y):
        return _encode_traced(y.astype(float), classes), classes
    y = _without_missing(np.asarray(y))
    live = np.broadcast_to(live if is_concrete(live) else True, y.shape)
    if classes in (None, (0, 1)) and _are_proportions(y[live]):
        return y, None
    classes = classes or _two_classes(y[live])
    negative, positive = (y == label for label in classes)
    _check_known(y, live & ~negative & ~positive, classes)
    return positive.astype(np.float64), classes


def encode_many(
    y: AnyArray, live: AnyArray, classes: Classes | None
) -> tuple[AnyArray, Classes | None]:
    """Each row's place among the sorted classes. Rows of shares stay, and have no classes."""
    if y.ndim == 2 and y.shape[1] > 1:
        return _as_shares(as_floats("y", y), live), None
    if not is_concrete(y):
        raise TypeError(
            "y is traced, so its classes cannot be listed. Close over y as a NumPy array, or pass "
            "jax.nn.one_hot(y, n_classes)."
        )
    y = _without_missing(np.asarray(y).ravel())
    live = np.broadcast_to(live.ravel() if is_concrete(live) else True, y.shape)
    classes = classes or _many_classes(y[live])
    place_of = {label: place for place, label in enumerate(classes)}
    places = np.array([place_of.get(label, -1) for label in y.tolist()], np.float64)
    _check_known(y, live & (places < 0), classes)
    return np.maximum(places, 0), classes


def _as_shares(y: AnyArray, live: AnyArray) -> AnyArray:
    total = y.sum(1, keepdims=True)
    valid = (abs(total - 1) <= SHARES_TOLERANCE) | ~live
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"Row {bad[0]} of y sums to {total[bad]:g}. Give one label for each row, or shares "
            "that sum to one. For counts, divide each row by its total, and pass the totals as "
            "sample_weight."
        )
    return nan_unless(valid, y) / namespace(total, live).where(live, total, 1)


def _many_classes(labels: np.ndarray) -> Classes:
    found = _sorted_labels(labels)
    if len(found) < 2:
        raise ValueError(f"y has only one class, {found[0]!r}. Include rows of two or more.")
    if labels.dtype.kind == "f" and np.any(labels % 1) and 2 * len(found) > max(len(labels), 20):
        raise ValueError(
            f"y has {len(found)} distinct values in {len(labels)} rows, so it looks continuous, "
            "but the multinomial loss takes labels. Use loss='squared', or turn y into text."
        )
    return tuple(found)


def _sorted_labels(labels: np.ndarray) -> list[Any]:
    try:
        return np.unique(labels).tolist()
    except TypeError as error:
        raise TypeError("y mixes text and numbers. Give all its labels one type.") from error


def _check_known(y: np.ndarray, unknown: np.ndarray, classes: Classes) -> None:
    if (bad := first(unknown)) is not None:
        raise ValueError(
            f"y has the label {y.item(bad)!r}{locate(bad)}, but the fit knows only {classes}. "
            "Use the labels that it was fitted with."
        )


def _without_missing(y: np.ndarray) -> np.ndarray:
    """`y` once no label is missing, with numbers that were held as objects in a numeric dtype."""
    if y.dtype.kind == "O":
        if (bad := first(~np.vectorize(_is_label, [bool])(y))) is not None:
            raise ValueError(
                f"y has {y[bad]!r}{locate(bad)}, which is not a label. {MISSING_REMEDY}"
            )
        if not any(isinstance(label, str | bytes) for label in y.flat):
            y = np.array(y.tolist())
    return y if y.dtype.kind in "biuSUTO" else as_floats("y", y)


def _is_label(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return bool(np.isfinite(float(value)))
    return isinstance(value, str | bytes | np.bool_)


def _are_proportions(y: np.ndarray) -> bool:
    return y.dtype.kind == "f" and bool(np.all((y >= 0) & (y <= 1)) and np.any(y % 1 != 0))


def _two_classes(labels: np.ndarray) -> Classes:
    found = _sorted_labels(labels)
    if len(found) > 2:
        shown = ", ".join(map(repr, found[:SHOWN_CLASSES])) + ", ..." * (len(found) > SHOWN_CLASSES)
        raise ValueError(
            f"y has {len(found)} distinct labels ({shown}), outside the domain of the logistic "
            "loss. Give two classes or proportions in [0, 1], or pass loss='multinomial'."
        )
    if len(found) == 2:
        return tuple(found)
    # One class still has an objective and, without an intercept, a minimum.
    only = found[0]
    if only not in (-1, 0, 1):
        raise ValueError(
            f"y has only one class, {only!r}, so the other is unknown. Include rows of both."
        )
    return type(only)(min(only, 0)), type(only)(1)


def _encode_traced(y: AnyArray, classes: Classes | None) -> AnyArray:
    """Traced labels cannot be listed, so without known classes they must be 0/1 or -1/1."""
    if classes in (None, (0, 1)):
        return namespace(y).where(y == -1, 0, y)
    if any(isinstance(label, str | bytes) for label in classes):
        raise TypeError(
            f"y is traced, so it cannot hold the labels {classes}. Close over y as a NumPy array."
        )
    negative, positive = (y == label for label in classes)
    return nan_unless(negative | positive, positive.astype(y.dtype))
