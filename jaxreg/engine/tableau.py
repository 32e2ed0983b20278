"""A symmetric matrix under the sweep operator (Goodnight, 1979), with lazy updates.

With the set `B` swept in and `N` not, the tableau of `H` holds `-inv(H_BB)` on `B x B`,
`inv(H_BB) @ H_BN` on `B x N`, and the Schur complement on `N x N`. Sweeping a variable in or out
is a rank-one update. Updates wait in a buffer and are applied together as one matrix product.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._jax import dot, select


class Pending(NamedTuple):
    """The tableau is `settled`, zeroed off `untouched`, less `updates.T @ diag(rates) @ updates`."""

    untouched: Bool[Array, " k"]
    updates: Float[Array, "m k"]
    rates: Float[Array, " m"]
    count: Int[Array, ""]

    @classmethod
    def empty(cls, settled: Array) -> Self:
        k, dtype = len(settled), settled.dtype
        room = max(min(k // 8, 32), 4)
        updates, rates = jnp.zeros((room, k), dtype), jnp.zeros(room, dtype)
        return cls(jnp.ones(k, bool), updates, rates, jnp.zeros((), jnp.int32))

    @property
    def has_room(self) -> Array:
        return self.count < len(self.rates)

    def column(self, settled: Array, j: Array) -> Array:
        kept = jnp.where(self.untouched & self.untouched[j], settled[j], 0)
        return kept - dot(self.rates * self.updates[:, j], self.updates)

    def times(self, settled: Array, vector: Array) -> Array:
        kept = jnp.where(self.untouched, dot(settled, jnp.where(self.untouched, vector, 0)), 0)
        return kept - dot(self.rates * dot(self.updates, vector), self.updates)

    def sweep(self, j: Array, update: Array, pivot: Array) -> "Pending":
        """`update` is column `j`, with its own entry set to -1 to sweep in or to 1 to sweep out."""
        cleared = lax.dynamic_update_slice_in_dim(
            self.updates, jnp.zeros_like(self.rates)[:, None], j, 1
        )
        return Pending(
            self.untouched & (jnp.arange(len(update)) != j),
            lax.dynamic_update_index_in_dim(cleared, update, self.count, 0),
            lax.dynamic_update_index_in_dim(self.rates, 1 / pivot, self.count, 0),
            self.count + 1,
        )

    def applied_to(self, settled: Array) -> Array:
        kept = jnp.where(self.untouched[:, None] & self.untouched[None], settled, 0)
        return kept - dot(self.updates.T * self.rates[None], self.updates)


def sweep_in(matrix: Array, wanted: Bool[Array, " k"], least_pivot: Array) -> tuple[Array, Array]:
    """The tableau with `wanted` swept in, and those that were: dependent variables are left out."""
    index = jnp.arange(len(matrix))

    def fill_buffer(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        settled, waiting, swept = carry

        def sweep_next(state: tuple[Pending, Array, Array]) -> tuple[Pending, Array, Array]:
            pending, waiting, swept = state
            j = jnp.argmax(waiting)
            column = pending.column(settled, j)
            usable = column[j] > least_pivot[j]
            update = jnp.where(index == j, -1, column)
            pending = select(usable, pending.sweep(j, update, column[j]), pending)
            return pending, waiting & (index != j), swept | (usable & (index == j))

        pending, waiting, swept = lax.while_loop(
            lambda state: state[0].has_room & state[1].any(),
            sweep_next,
            (Pending.empty(settled), waiting, swept),
        )
        return pending.applied_to(settled), waiting, swept

    start = (matrix, wanted, jnp.zeros_like(wanted))
    tableau, _, swept = lax.while_loop(lambda carry: carry[1].any(), fill_buffer, start)
    return tableau, swept
