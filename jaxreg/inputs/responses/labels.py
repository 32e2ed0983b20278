"""Turn the labels of classes into their numbers."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg._runtime.series import as_series
from jaxreg.inputs.arrays import as_array, as_floats, check_finite, first, locate, nan_unless
from jaxreg.inputs.columns import is_real
from jaxreg.inputs.frames import label_order, listed
from jaxreg.inputs.placement import check_memory
from jaxreg.inputs.remedies import is_interval

Classes = tuple[Hashable, ...]
Order = list[Any] | None  # Of labels that carry one. Others are sorted.
SHOWN_CLASSES = 5
SHARES_TOLERANCE = 1e-4  # Shares that were rounded to five decimals, or to float32, pass.
FEW_LABELS = 20  # Up to here, a count of values does not tell labels from measurements.
MANY_CLASSES = 1000  # Up to here, a class for each row may be meant, as in one-shot learning.
MOST_RANKS = 100  # Each pass costs the square of their count.
LEAST_TABLES = 4  # Of rows by classes, in a single fit: eta, probabilities, slopes and a step.


def encode(
    y: AnyArray, live: AnyArray, classes: Classes | None, order: Order = None
) -> tuple[AnyArray, Classes | None]:
    """`y` as floats and its classes, the event last. Proportions stay, and have no classes.

    Only `live` rows are judged. `classes` are those of an earlier fit.
    """
    if not is_concrete(y):
        return _encode_traced(y.astype(float), classes), classes
    y = as_labels(np.asarray(y))
    live = np.broadcast_to(live if is_concrete(live) else True, y.shape)
    if order is None and classes in (None, (0, 1)) and _are_proportions(y[live]):
        return y, None
    classes = classes or _two_classes(y[live], order)
    negative, positive = (y == np.array(label) for label in classes)
    _check_known(y, live & ~negative & ~positive, classes)
    return positive.astype(np.float64), classes


def encode_many(
    y: AnyArray, live: AnyArray, classes: Classes | None, order: Order = None
) -> tuple[AnyArray, Classes | None]:
    """Each row's place among the classes. Rows of shares stay, and have no classes."""
    if y.ndim == 2 and y.shape[1] > 1:
        return _as_shares(as_floats("y", y), live), None
    if not is_concrete(y):
        raise TypeError(
            "y is traced, so its classes cannot be listed. Close over y as a NumPy array, or pass "
            "jax.nn.one_hot(y, n_classes)."
        )
    y = as_labels(np.asarray(y).ravel())
    live = np.broadcast_to(live.ravel() if is_concrete(live) else True, y.shape)
    classes = classes or _many_classes(y[live], order)
    place_of = {label: place for place, label in enumerate(classes)}
    places = np.array([place_of.get(label, -1) for label in y.tolist()], np.float64)
    _check_known(y, live & (places < 0), classes)
    return np.maximum(places, 0), classes


def encode_ranks(
    y: AnyArray, live: AnyArray, classes: Classes | None, order: Order
) -> tuple[AnyArray, Classes | None]:
    """As `encode_many`, for classes whose order matters."""
    if not is_concrete(y) or y.size > len(y):
        raise TypeError(
            "loss='ordinal' takes one known label for each row. Fit one target at a time, and "
            "under jit close over y as a NumPy array."
        )
    places, found = encode_many(y, live, classes, order)
    assert found is not None
    if classes is None and order is None and isinstance(found[0], str | bytes):
        raise ValueError(
            f"y holds text, whose order is unknown: sorted, it would be {listed(found)}. Make it "
            "an ordered pandas Categorical or a polars Enum, or pass numbers."
        )
    if len(found) > MOST_RANKS:
        raise ValueError(
            f"y has {len(found):,} distinct values, but loss='ordinal' takes up to {MOST_RANKS}. "
            "Cut it into fewer classes, or use a loss for numbers."
        )
    return places, found


def sortable(name: str, labels: Any) -> np.ndarray:
    """Ids of folds or groups. Those that carry an order become their places in it."""
    array = np.asarray(as_array(name, labels))
    if array.ndim != 1 or (order := label_order(labels)) is None:
        return array
    place_of = {label: place for place, label in enumerate(order)}
    series = as_series(labels)
    return np.array([place_of[label] for label in (labels if series is None else series.to_list())])


def group_places(groups: Any, size: int, unit: str) -> np.ndarray:
    """0, 1, ... in the order of the labels, of which each row or column has one."""
    labels = sortable("groups", groups)
    if labels.shape != (size,):
        raise ValueError(
            f"groups has shape {labels.shape}, but X has {size} {unit}s. "
            f"Give one label for each {unit}."
        )
    if labels.dtype.kind == "f":
        check_finite("groups", labels)
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError as error:
        raise TypeError(f"groups has missing labels, or mixes types. Label each {unit}.") from error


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


def _many_classes(labels: np.ndarray, order: Order) -> Classes:
    found = distinct(labels, order)
    if len(found) < 2:
        raise ValueError(f"y has only one class, {found[0]!r}. Include rows of two or more.")
    counted = f"y has {len(found)} distinct values in {len(labels)} rows"
    if _looks_continuous(labels, found):
        raise ValueError(
            f"{counted}, so it looks continuous, but the multinomial loss takes labels. "
            "Use loss='squared', or cut y into a few classes."
        )
    if len(found) > MANY_CLASSES and 2 * len(found) > len(labels):
        raise ValueError(
            f"{counted}, so it looks like identifiers or measurements. Pass the column of classes, "
            "or for numbers use loss='squared'. If most classes do have a single row, give y a "
            "column of 0 and 1 for each."
        )
    check_memory(
        f"y has {len(found):,} classes in {len(labels):,} rows, so a fit needs",
        LEAST_TABLES * len(found) * len(labels),
        "Merge the rare classes, or fit fewer rows.",
    )
    return tuple(found)


def _looks_continuous(labels: np.ndarray, found: list[Any]) -> bool:
    is_fractional = labels.dtype.kind == "f" and bool(np.any(labels % 1))
    return is_fractional and 2 * len(found) > max(len(labels), FEW_LABELS)


def distinct(labels: np.ndarray, order: Order, name: str = "y") -> list[Any]:
    if order is not None:
        present = set(labels.tolist())
        return [label for label in order if label in present]
    try:
        return np.unique(labels).tolist()
    except TypeError as error:
        raise TypeError(f"{name} mixes kinds of label. Give all its labels one type.") from error


def _check_known(y: np.ndarray, unknown: np.ndarray, classes: Classes) -> None:
    if (bad := first(unknown)) is not None:
        raise ValueError(
            f"y has the label {y.item(bad)!r}{locate(bad)}, but the fit knows only {classes}. "
            "Use the labels that it was fitted with."
        )


def as_labels(y: np.ndarray) -> np.ndarray:
    """From `as_array`. Numbers that were held as objects get a numeric dtype."""
    if y.dtype.kind in "OmM":
        valid = np.reshape([_is_label(label) for label in y.flat], y.shape)
        if (bad := first(~valid)) is not None:
            raise TypeError(
                f"y has {y[bad]!r}{locate(bad)}, which is not a label. Labels are text, numbers, "
                "booleans or intervals: turn these into text, as with y.astype(str)."
            )
        is_number = {is_real(kind) for kind in set(map(type, y.flat))}
        if len(is_number) > 1:
            raise TypeError("y mixes text and numbers. Give all its labels one type.")
        y = np.array(y.tolist()) if True in is_number else y
    return y if y.dtype.kind in "biuSUTO" else as_floats("y", y)


def _is_label(value: Any) -> bool:
    return isinstance(value, str | bytes) or is_real(type(value)) or is_interval(value)


def _are_proportions(y: np.ndarray) -> bool:
    return y.dtype.kind == "f" and bool(np.all((y >= 0) & (y <= 1)) and np.any(y % 1 != 0))


def _two_classes(labels: np.ndarray, order: Order) -> Classes:
    found = order if order is not None and len(order) == 2 else distinct(labels, order)
    if len(found) > 2:
        shown = ", ".join(map(repr, found[:SHOWN_CLASSES])) + ", ..." * (len(found) > SHOWN_CLASSES)
        remedy = "Give two classes or proportions in [0, 1], or pass loss='multinomial'."
        if 2 * len(found) > max(len(labels), FEW_LABELS):
            remedy = "Give two classes or proportions in [0, 1]; for numbers use loss='squared'."
        raise ValueError(
            f"y has {len(found)} distinct labels ({shown}), outside the domain of the logistic "
            f"loss. {remedy}"
        )
    if len(found) == 2:
        return tuple(found)
    # One class still has an objective and, without an intercept, a minimum.
    only = found[0]
    if order is not None or only not in (-1, 0, 1):
        raise ValueError(
            f"y has only one class, {only!r}, so the other is unknown. Include rows of both."
        )
    return type(only)(min(only, 0)), type(only)(1)


def _encode_traced(y: AnyArray, classes: Classes | None) -> AnyArray:
    """Traced labels cannot be listed, so without known classes they must be 0/1 or -1/1."""
    if classes in (None, (0, 1)):
        return namespace(y).where(y == -1, 0, y)
    if not all(isinstance(label, numbers.Real) for label in classes):
        raise TypeError(
            f"y is traced, so it cannot hold the labels {classes}. Close over y as a NumPy array."
        )
    negative, positive = (y == label for label in classes)
    return nan_unless(negative | positive, positive.astype(y.dtype))
