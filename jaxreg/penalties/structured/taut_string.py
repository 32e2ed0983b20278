"""The prox of penalties on neighbours' differences, by the taut string (Davies and Kovac, 2001).

    minimize  sum (u - v)^2 / 2 + sum_j rise_j max(u_(j+1) - u_j, 0) + fall_j max(u_j - u_(j+1), 0)

At the minimum, `z = cumsum(u - v)` lies in `[-fall, rise]`, and `u` is level between the *knots* at
which it touches an end. Wherever a level stretch would take `z` outside, the worst place is a knot.
So every stretch is split at once, again and again: a few passes, and no loop over the entries.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg._runtime import epsilon


def taut_string(v: Array, rise: ArrayLike, fall: ArrayLike) -> Array:
    """A weight may be infinite, to forbid such a step. Fused neighbours are exactly equal."""
    p = len(v)
    # The last entry is followed by nothing, which costs nothing.
    rise, fall = (
        jnp.append(jnp.broadcast_to(own, (p - 1,)), 0).astype(v.dtype) for own in (rise, fall)
    )
    sides = _knots(*lax.stop_gradient((v, rise, fall)))
    return _levels(v, sides, rise, fall)[0]


def _levels(v: Array, sides: Array, rise: Array, fall: Array) -> tuple[Array, Array]:
    """`u`, and each entry's stretch. `sides` is 1 where `z = rise`, and -1 where `z = -fall`."""
    z, is_knot = jnp.where(sides > 0, rise, 0) - jnp.where(sides < 0, fall, 0), sides != 0
    stretch = jnp.cumsum(is_knot, dtype=jnp.int32) - is_knot
    parts = jnp.stack([v + z - jnp.roll(z, 1), jnp.ones_like(v)], 1)
    sums = jax.ops.segment_sum(parts, stretch, len(v), True, mode="promise_in_bounds")
    return (sums[:, 0] / jnp.maximum(sums[:, 1], 1)).at[stretch].get(
        mode="promise_in_bounds"
    ), stretch


def _knots(v: Array, rise: Array, fall: Array) -> Array:
    noise = 4 * len(v) ** 0.5 * epsilon(v) * jnp.max(jnp.abs(v))

    def split(state: tuple[Array, Array]) -> tuple[Array, Array]:
        sides = state[0]
        u, stretch = _levels(v, sides, rise, fall)
        z = jnp.cumsum(u - v)
        excess = jnp.where(sides[:, None] == 0, jnp.stack([z - rise, -fall - z], 1), 0)
        worst = jax.ops.segment_max(excess, stretch, len(v), True, mode="promise_in_bounds")
        over, under = ((excess > noise) & (excess >= worst[stretch])).T
        return jnp.where(over, 1, jnp.where(under, -1, sides)).astype(sides.dtype), jnp.any(
            over | under
        )

    free = ((rise == 0) & (fall == 0)).astype(jnp.int8)
    return lax.while_loop(lambda state: state[1], split, (free, jnp.array(True)))[0]
