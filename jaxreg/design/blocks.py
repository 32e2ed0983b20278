"""A design matrix whose dense blocks of rows are made one at a time, and dropped."""

from abc import abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import linalg
from jaxreg.design.base import Design, T
from jaxreg.design.dense import Dense, block_of_rows, sum_up_to


class InBlocks(Design):
    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @abstractmethod
    def block(self, start: Array) -> Dense:
        """`block_rows` rows, from `start` on."""

    @property
    def _n_blocks(self) -> int:
        return -(-self.shape[0] // self.block_rows)

    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        def in_block(index: Array) -> T:
            start, given = block_of_rows(index, self.block_rows, weights, *by_row)
            return self.block(start).sum_over_rows(term, *given, width=width, columns=columns)

        return sum_up_to(self._n_blocks, in_block)

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        n, p = self.shape
        if n <= p:  # The rows themselves are smaller than their triangle.
            return build(self.take_rows(jnp.arange(n)), weights, *by_row)

        def absorb(index: Array, triangle: Array) -> Array:
            start, given = block_of_rows(index, self.block_rows, weights, *by_row)
            stacked = jnp.vstack([triangle, build(self.block(start), *given)])
            return linalg.qr_triangle(stacked)

        return lax.fori_loop(0, self._n_blocks, absorb, jnp.zeros((p + 1, p + 1), weights.dtype))

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return self._gather(lambda part: part.times(coef), None)

    def on_rows(self, rows: Int[Array, " m"]) -> Callable[[Array], Array]:
        return lambda coef: self._gather(lambda part: part.times(coef), rows)

    def to_dense(self) -> Float[Array, "n p"]:
        return self._gather(lambda part: part.values.T, None).T

    def _gather(self, of_block: Callable[[Dense], Array], rows: Array | None) -> Array:
        """Each block's results side by side, keeping only those of `rows`."""
        n, size = self.shape[0], self.block_rows
        m = n if rows is None else len(rows)
        places = jnp.arange(n) if rows is None else jnp.full(n, m).at[rows].set(jnp.arange(m))

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def by_row(start: Array) -> Array:  # Under `grad`, a block is made again and not kept.
            return jnp.moveaxis(of_block(self.block(start)), -1, 0)

        def write(index: Array, found: Array) -> Array:
            start = jnp.minimum(index * size, n - size)
            own = lax.dynamic_slice_in_dim(places, start, size)
            return found.at[own].set(by_row(start), mode="drop")

        like = jax.eval_shape(by_row, 0)
        found = lax.fori_loop(0, self._n_blocks, write, jnp.zeros((m, *like.shape[1:]), like.dtype))
        return jnp.moveaxis(found if rows is None else found[places[rows]], 0, -1)
