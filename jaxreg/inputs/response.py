"""Check `y` against the rows of `X` and the domain of the loss."""

from typing import Any

import jax.numpy as jnp

from jaxreg._jax import AnyArray, is_concrete, moderate, namespace
from jaxreg.inputs.arrays import as_array, as_floats, first, locate, nan_unless
from jaxreg.inputs.frames import label_order
from jaxreg.inputs.labels import Classes, encode, encode_many
from jaxreg.losses import Loss

__all__ = ["Classes", "response"]


def response(
    y: Any, loss: Loss, weight: AnyArray, classes: Classes | None = None
) -> tuple[AnyArray, Classes | None]:
    """`y` as floats, 1-D or 2-D as given, and its classes if it holds labels.

    `classes` are those of an earlier fit. A row of weight zero may hold any finite value, which is
    replaced by that of a row that counts.
    """
    given, n_rows = as_array("y", y), len(weight)
    if given.ndim not in (1, 2) or len(given) != n_rows or not given.size:
        raise ValueError(
            f"y has shape {given.shape}, but X has {n_rows} rows. "
            f"Give y the shape ({n_rows},), or ({n_rows}, targets)."
        )
    live = (weight > 0)[:, None] if given.ndim == 2 else weight > 0
    if loss._traits.two_class:
        values, classes = encode(given, live, classes, None if classes else label_order(y))
    elif loss._traits.many_classes:
        order = None if classes or given.size > n_rows else label_order(y)
        values, classes = encode_many(given, live, classes, order)
        live = live if values.ndim == 2 else weight > 0
    else:
        values = as_floats("y", y)
    if classes is None:
        values = _within_domain(values, live, loss)
    if not is_concrete(weight):  # The derivative in a weight of zero needs that row's own value.
        usable = loss._traits.allows(values) | (classes is not None)
        live = live | (usable & moderate(jnp.asarray(values, float)))
    xp = namespace(values, live)
    return xp.where(live, values, xp.asarray(values)[xp.argmax(weight)][None]), classes


def _within_domain(y: AnyArray, live: AnyArray, loss: Loss) -> AnyArray:
    valid = loss._traits.allows(y) | ~live
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"y is {y[bad]}{locate(bad)}, outside the domain of the {loss._traits.name} loss, "
            f"{loss._traits.interval}. Correct or drop that row, or choose another loss."
        )
    return nan_unless(valid, y)
