"""A symmetric matrix under the sweep operator (Goodnight, 1979), with lazy updates.

With the set `B` swept in and `N` not, the tableau of `H` holds `-inv(H_BB)` on `B x B`,
`inv(H_BB) @ H_BN` on `B x N`, and the Schur complement on `N x N`. Sweeping a variable in or out
is a rank-one update. Updates wait in a buffer and are applied together as one matrix product.

The diagonal of `H` must be near one. Then the update can stand for the swept row and column too,
but for a 2 on the diagonal, so the matrix is stored with 2 added there for each variable in `B`.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import dot
from jaxreg.design.gram import transposed


class Pending(NamedTuple):
    """The stored matrix is `settled - updates.T @ diag(rates) @ updates`."""

    updates: Float[Array, "m k"]
    rates: Float[Array, " m"]
    used: Int[Array, ""]

    @classmethod
    def empty(cls, settled: Array) -> Self:
        k, dtype = len(settled), settled.dtype
        room = min(max(k // 8, 8), 64, k)
        return cls(jnp.zeros((room, k), dtype), jnp.zeros(room, dtype), jnp.zeros((), jnp.int32))

    @property
    def has_room(self) -> Array:
        return self.used < len(self.rates)

    def column(self, settled: Array, j: Array) -> Array:
        """As stored, so its own entry is 2 too high if `j` is swept in."""
        across = lax.dynamic_index_in_dim(self.updates, j, 1, False, allow_negative_indices=False)
        return at(settled, j) - dot(self.rates * across, self.updates)

    def times(self, settled: Array, on_basis: Array) -> Array:
        """The tableau times a vector that is zero on `N`."""
        waiting = dot(self.rates * dot(self.updates, on_basis), self.updates)
        return dot(settled, on_basis) - waiting - 2 * on_basis

    def sweep(self, update: Array, rate: Array) -> "Pending":
        """For the pivot `t`, `rate` is `1 / t`, and `update` is the column with its own entry set
        to `t - 1` to sweep in, or to `t + 1` to sweep out."""
        updates, rates = (
            lax.dynamic_update_index_in_dim(old, new, self.used, 0, allow_negative_indices=False)
            for old, new in ((self.updates, update), (self.rates, rate))
        )
        return Pending(updates, rates, self.used + 1)

    def applied_to(self, settled: Array) -> Array:
        return settled - dot(transposed(self.updates * self.rates[:, None]), self.updates)


def at(array: Array, index: Array) -> Array:
    """`array[index]`, without the work of wrapping a negative index around."""
    return lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)


def sweep_in(matrix: Array, wanted: Bool[Array, " k"], least_pivot: float) -> tuple[Array, Array]:
    """The tableau with `wanted` swept in, and those that were: dependent variables are left out."""
    index, n_wanted = jnp.arange(len(matrix), dtype=jnp.int32), jnp.sum(wanted, dtype=jnp.int32)
    rank = jnp.cumsum(wanted, dtype=jnp.int32)

    def fill_buffer(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        settled, done, swept = carry

        def sweep_next(_: Array, state: tuple[Pending, Array]) -> tuple[Pending, Array]:
            pending, swept = state
            j = jnp.sum(rank <= done + pending.used, dtype=jnp.int32)
            column = pending.column(settled, j)
            usable = at(column, j) > least_pivot
            rate = jnp.where(usable, 1 / at(column, j), 0)
            return pending.sweep(column - (index == j), rate), swept | (usable & (index == j))

        pending = Pending.empty(settled)
        count = jnp.minimum(n_wanted - done, len(pending.rates))
        pending, swept = lax.fori_loop(0, count, sweep_next, (pending, swept))
        return pending.applied_to(settled), done + count, swept

    start = (matrix, jnp.zeros_like(n_wanted), jnp.zeros_like(wanted))
    tableau, _, swept = lax.while_loop(lambda carry: carry[1] < n_wanted, fill_buffer, start)
    return tableau, swept
