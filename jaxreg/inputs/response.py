"""Check `y` against the loss, and turn class labels into zeros and ones."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxreg._jax import AnyArray, is_concrete, namespace
from jaxreg.inputs.arrays import MISSING_REMEDY, as_array, as_floats, first, locate, nan_unless
from jaxreg.losses import Loss

Classes = tuple[Hashable, ...]
SHOWN_CLASSES = 5


def response(
    y: Any, loss: Loss, weight: AnyArray, classes: Classes | None = None
) -> tuple[AnyArray, Classes | None]:
    """`y` as floats, 1-D or 2-D as given, and its two classes if it holds labels.

    `classes` are those of an earlier fit. Rows of weight zero may hold any finite value.
    """
    given = as_array("y", y)
    n_rows = len(weight)
    if given.ndim not in (1, 2) or len(given) != n_rows or not given.size:
        raise ValueError(
            f"y has shape {given.shape}, but X has {n_rows} rows. "
            f"Give y the shape ({n_rows},), or ({n_rows}, targets)."
        )
    live = (weight > 0).reshape(-1, *[1] * (given.ndim - 1))
    if loss._traits.two_class and is_concrete(given):
        known = (
            np.broadcast_to(live, given.shape) if is_concrete(live) else np.full(given.shape, True)
        )
        values, classes = _encode(np.asarray(given), known, classes)
    else:
        values = as_floats("y", y)
        if loss._traits.two_class:
            values = _encode_traced(values, classes)

    lowest, highest = loss._traits.domain
    valid = ((values >= lowest) & (values <= highest)) | ~live
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"y is {values[bad]}{locate(bad)}, outside the domain of the {loss._traits.name} loss, "
            f"[{lowest}, {highest}]. Correct or drop that row, or choose another loss."
        )
    xp = namespace(values, live)
    return xp.where(live, nan_unless(valid, values), values[xp.argmax(weight)][None]), classes


def _encode(
    y: np.ndarray, live: np.ndarray, classes: Classes | None
) -> tuple[np.ndarray, Classes | None]:
    if y.dtype.kind in "fc":
        y = as_floats("y", y)
    if y.dtype.kind == "O":
        missing = np.reshape(
            [
                not isinstance(v, str | bytes | int | np.generic)
                and not (isinstance(v, float) and np.isfinite(v))
                for v in y.flat
            ],
            y.shape,
        )
        if (bad := first(missing)) is not None:
            raise ValueError(
                f"y has {y[bad]!r}{locate(bad)}, which is not a label. {MISSING_REMEDY}"
            )
    proportions = (
        y.dtype.kind == "f" and np.all((y[live] >= 0) & (y[live] <= 1)) and np.any(y[live] % 1 != 0)
    )
    if proportions and classes in (None, (0, 1)):
        return y, None
    if classes is None:
        classes = _two_classes(y[live])
    positive, negative = y == classes[1], y == classes[0]
    if (bad := first(live & ~positive & ~negative)) is not None:
        raise ValueError(
            f"y has the label {y.item(bad)!r}{locate(bad)}, but the fit knows only {classes}. "
            "Use the labels that it was fitted with."
        )
    return positive.astype(np.float64), classes


def _two_classes(labels: np.ndarray) -> Classes:
    try:
        found = tuple(np.unique(labels).tolist())
    except TypeError as error:
        raise TypeError("y mixes text and numbers. Give all its labels one type.") from error
    if len(found) == 1:
        raise ValueError(
            f"y has only one class, {found[0]!r}, so the logistic loss has no minimum. "
            "Include rows of both classes."
        )
    if len(found) > 2:
        shown = ", ".join(map(repr, found[:SHOWN_CLASSES])) + ", ..." * (len(found) > SHOWN_CLASSES)
        raise ValueError(
            f"y has {len(found)} distinct labels ({shown}), outside the domain of the logistic loss. "
            "Give two classes, or proportions in [0, 1]."
        )
    return found


def _encode_traced(y: AnyArray, classes: Classes | None) -> AnyArray:
    """Traced labels cannot be listed, so without known classes they must be 0/1 or -1/1."""
    xp = namespace(y)
    if classes is None or classes == (0, 1):
        return xp.where(y == -1, 0, y)
    return nan_unless((y == classes[0]) | (y == classes[1]), (y == classes[1]).astype(y.dtype))
