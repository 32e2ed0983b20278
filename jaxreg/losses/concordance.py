"""Harrell's concordance (1982), in time `m log m` for `m` rows.

An event is compared with each row that is at risk then and outlives it. So rows and events go in
one list, from the last knot to the first, where a row joins at its stop and leaves at its start.
An event's partners are then the rows before it. Those of lower risk are counted one bit of their
rank at a time, with a stable partition after each (a wavelet matrix; Claude and Navarro, 2012).
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.losses.risk_sets import RiskSets


def concordance(eta: Array, y: RiskSets, weight: Array) -> Array:
    """The weighted share of pairs in which the event has the higher `eta`. A tie counts half."""
    m, zeros = len(eta), jnp.zeros_like(weight)
    order = jnp.argsort(
        -jnp.concatenate([3 * y.last + 2 * (y.event == 0), 3 * y.first + 2, 3 * y.last + 1])
    )
    present = jnp.concatenate([weight, -weight, zeros])[order]
    asking = jnp.concatenate([zeros, zeros, weight * y.event])[order]
    ranks = jnp.searchsorted(jnp.sort(eta), eta).astype(jnp.int32)[order % m]
    n_bits, places = m.bit_length(), jnp.arange(3 * m, dtype=jnp.int32)

    def before(present: Array, keys: Array) -> Array:
        """Sums over the earlier items with the same key, which lie together."""
        sums = jnp.cumsum(present) - present
        return sums - sums[lax.cummax(jnp.where(keys != jnp.roll(keys, 1), places, 0))]

    def for_bit(state: tuple[Array, ...], bit: Array) -> tuple[tuple[Array, ...], Array]:
        ranks, present, asking = state
        high = (ranks >> bit) & 1
        lower = jnp.sum(asking * high * before(present * (1 - high), ranks >> (bit + 1)))
        n_high = jnp.cumsum(high, dtype=jnp.int32)
        moved = jnp.where(high, 3 * m - n_high[-1] + n_high - 1, places - n_high)
        source = jnp.zeros_like(places).at[moved].set(places, unique_indices=True)
        return tuple(own[source] for own in state), lower

    pairs = jnp.sum(asking * jnp.cumsum(present))
    bits = jnp.arange(n_bits, dtype=jnp.int32)[::-1]
    (ranks, present, asking), lower = lax.scan(for_bit, (ranks, present, asking), bits)
    return (lower.sum() + jnp.sum(asking * before(present, ranks)) / 2) / pairs
