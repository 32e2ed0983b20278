"""A design matrix held whole on one device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._jax import dot, pytree, static
from jaxreg.design.gram import symmetric, upper_panels

T = TypeVar("T")

MIN_BLOCK_ROWS = 512


def _add(a: T, b: T) -> T:
    return jax.tree.map(lax.add, a, b)


@pytree
class Dense:
    values: Float[Array, "n p"]
    block_bytes: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.values.shape
        return n, p

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return jnp.tensordot(coef, self.values, (-1, 1), precision="highest")

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        return jnp.tensordot(rows, self.values, (-1, 0), precision="highest")

    def take_rows(self, rows: Int[Array, " m"]) -> Self:
        return replace(self, values=self.values.at[rows].get(mode="promise_in_bounds"))

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        """None takes them all."""
        if columns is None:
            return self
        return replace(self, values=self.values.at[:, columns].get(mode="promise_in_bounds"))

    def with_zero_column(self) -> Self:
        return replace(self, values=jnp.pad(self.values, ((0, 0), (0, 1))))

    def weighted(self, weights: Float[Array, " n"], mean: Float[Array, " p"]) -> Array:
        """The dense matrix `B` for which `B.T @ B` is `gram(weights, mean)`."""
        return jnp.sqrt(weights)[:, None] * (self.values - mean[None])

    def means_and_mean_squares(self, weights: Float[Array, "*lanes n"]) -> tuple[Array, Array]:
        def block(part: Dense, weights: Array) -> tuple[Array, Array]:
            # A row of weight zero may be too large to square.
            squares = jnp.minimum(part.values**2, jnp.finfo(part.values.dtype).max)
            return dot(weights, part.values), dot(weights, squares)

        return self.sum_over_rows(block, weights, width=self.shape[1])

    def mean_and_variance(self, weights: Float[Array, " n"]) -> tuple[Array, Array]:
        """Taken about the heaviest row, so that little cancels and a constant column gives zero."""
        anchor = lax.stop_gradient(self.values[jnp.argmax(weights)])

        def block(part: Dense, weights: Array) -> tuple[Array, Array]:
            apart = jnp.where(weights[:, None] > 0, part.values - anchor[None], 0)
            weighted = weights[:, None] * apart
            # As one reduction, neither operand is written out in memory.
            zero = np.zeros((), apart.dtype)
            return lax.reduce((weighted, weighted * apart), (zero, zero), _add, (0,))

        shift, square = self.sum_over_rows(block, weights, width=self.shape[1])
        return anchor + shift, jnp.maximum(square - shift**2, 0)

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        """The weighted Gram matrix of some columns, about their `mean`."""

        def block(part: Dense, weights: Array) -> list[Array]:
            return upper_panels(part.take_columns(columns).weighted(weights, mean))

        return symmetric(self.sum_over_rows(block, weights, width=len(mean)))

    def kernel(self, by_column: Float[Array, " p"]) -> Float[Array, "n n"]:
        """`X @ diag(by_column) @ X.T`."""
        return dot(self.values * by_column[None], self.values.T)

    def sum_over_rows(
        self, term: Callable[..., T], weights: Array, *by_row: Array, width: int
    ) -> T:
        """Add up `term(part, weights, *by_row)` over blocks of rows, to keep temporaries small.

        Rows are the last axis of `weights` and `by_row`. `term` must ignore rows of weight zero,
        and holds about `width` numbers for each row.
        """
        n = self.shape[0]
        largest = max(MIN_BLOCK_ROWS, self.block_bytes // (width * self.values.dtype.itemsize))
        count = -(-n // largest)
        size = -(-n // count)
        if count == 1:
            return term(self, weights, *by_row)

        def block(index: Array | int) -> T:
            start = jnp.minimum(index * size, n - size)
            part = replace(self, values=lax.dynamic_slice_in_dim(self.values, start, size))
            own, *rest = (lax.dynamic_slice_in_dim(a, start, size, -1) for a in (weights, *by_row))
            # The last block reaches back into the one before it.
            unseen = start + jnp.arange(size) >= index * size
            return term(part, jnp.where(jnp.broadcast_to(unseen, own.shape), own, 0), *rest)

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, 0))
        return lax.fori_loop(0, count, lambda i, total: _add(total, block(i)), zero)
