"""Check `y` and the offset against the rows of `X` and the domain of the loss."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, moderate, namespace
from jaxreg.inputs.arrays import as_array, as_floats, first, locate, nan_unless, per_row
from jaxreg.inputs.frames import label_order
from jaxreg.inputs.responses.labels import Classes, encode, encode_many, encode_ranks
from jaxreg.inputs.responses.survival import as_survival, spells
from jaxreg.losses import Loss
from jaxreg.penalties import MultiTask

LEAST_SUMMED = 10  # Fewer values might add up to the last one by chance.


def response(
    y: Any, loss: Loss, weight: AnyArray, classes: Classes | None = None
) -> tuple[AnyArray, Classes | None]:
    """`y` as floats, 1-D or 2-D as given, and its classes if it holds labels.

    `classes` are those of an earlier fit. A row of weight zero may hold any finite value, which is
    replaced by that of a row that counts.
    """
    if loss._traits.survival:
        return spells(y, weight)
    if as_survival(y) is not None:
        raise TypeError(f"y holds censored times, which {loss!r} does not take. Pass loss='cox'.")
    given, n_rows = as_array("y", y), len(weight)
    if given.ndim not in (1, 2) or len(given) != n_rows or not given.size:
        raise ValueError(
            f"y has shape {given.shape}, but X has {n_rows} rows. "
            f"Give y the shape ({n_rows},), or ({n_rows}, targets)."
        )
    live = (weight > 0)[:, None] if given.ndim == 2 else weight > 0
    if loss._traits.two_class:
        values, classes = encode(given, live, classes, None if classes else label_order(y))
    elif loss._traits.has_labels:
        order = None if classes or given.size > n_rows else label_order(y)
        values, classes = (encode_ranks if loss._traits.ordinal else encode_many)(
            given, live, classes, order
        )
        live = live if values.ndim == 2 else weight > 0
    else:
        values = as_floats("y", y)
        if hasattr(y, "name") and is_concrete(weight) and weight[-1] > 0:  # A table's column.
            _check_no_total(np.asarray(values))
    if classes is None:
        values = _within_domain(values, live, loss)
    if loss._traits.ordinal:  # Any place is usable, and the loss counts its classes from them.
        return values, classes
    if not is_concrete(weight):  # The derivative in a weight of zero needs that row's own value.
        usable = loss._traits.allows(values) | (classes is not None)
        live = live | (usable & moderate(jnp.asarray(values, float)))
    xp = namespace(values, live)
    return xp.where(live, values, xp.asarray(values)[xp.argmax(weight)][None]), classes


def _check_no_total(y: np.ndarray) -> None:
    """Spreadsheets often end in a row of totals, which would outweigh all the others."""
    sums_up = y.ndim == 1 and np.isclose(y[-1], y[:-1].sum(), rtol=1e-6, atol=0)
    if sums_up and y.min() >= 0 and np.count_nonzero(y) > LEAST_SUMMED:
        raise ValueError(
            f"The last value of y, {y[-1]:,.10g}, is the sum of all the others, so its row looks "
            "like a row of totals. Drop that row. If it is an observation, pass y.to_numpy()."
        )


def _within_domain(y: AnyArray, live: AnyArray, loss: Loss) -> AnyArray:
    valid = loss._traits.allows(y) | ~live
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"y is {y[bad]}{locate(bad)}, outside the domain of the {loss._traits.name} loss, "
            f"{loss._traits.interval}. Correct or drop that row, or choose another loss."
        )
    return nan_unless(valid, y)


def count_outputs(y: AnyArray, classes: Classes | None, loss: Loss, penalty: Any) -> int | None:
    """None for an ordinary model. `y` and `classes` are as `response` gives them."""
    if loss._traits.many_classes:
        return y.shape[1] if classes is None else len(classes)
    if not isinstance(penalty, MultiTask):
        return None
    if loss._traits.coupled:
        raise ValueError(
            f"MultiTask does not serve {loss!r}, whose estimates are each target's own. Give the "
            "loss its parameters, or use penalties.ElasticNet."
        )
    if y.ndim != 2:
        raise ValueError(
            f"MultiTask ties several outputs together, but y has shape {y.shape}. Give y a column "
            "for each task, pass loss='multinomial', or use penalties.ElasticNet."
        )
    return y.shape[1]


def as_offset(offset: Any, n_rows: int, outputs: int | None) -> AnyArray:
    """With rows on the last axis. A multi-output model has one of outputs, or of length one."""
    offset = np.zeros(()) if offset is None else as_floats("offset", offset)
    if not offset.ndim:
        offset = namespace(offset).full(n_rows, offset)
    if outputs is None:
        return per_row("offset", offset, n_rows)
    if offset.shape not in ((n_rows,), (n_rows, 1), (n_rows, outputs)):
        raise ValueError(
            f"offset has shape {offset.shape}, but there are {n_rows} rows and {outputs} classes "
            f"or tasks. Give it the shape ({n_rows}, {outputs})."
        )
    return offset.reshape(n_rows, -1).T
