"""A design matrix held whole on one device."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import even_share, pytree, static
from jaxreg.design.base import Costs, Design, T, add

# By timing: fewer rows leave a product short of its full speed.
MIN_BLOCK_ROWS = 512
SLICE_BYTES = 2**28  # A block's rows may be copied out whole, however few numbers each yields.
MIN_TILE_ROWS, MAX_TILE_ROWS, TILES = 32, 65536, 32


@pytree
class Dense(Design):
    values: Float[Array, "n p"]
    block_bytes: int = static()

    costs: ClassVar[Costs] = Costs()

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
        if columns is None:
            return self
        return replace(self, values=self.values.at[:, columns].get(mode="promise_in_bounds"))

    def to_dense(self) -> Float[Array, "n p"]:
        return self.values

    def on_rows(self, rows: Int[Array, " m"]) -> Callable[[Array], Array]:
        return self.take_rows(rows).times

    def heaviest_row(self, weights: Float[Array, " n"]) -> Float[Array, " p"]:
        return self.values[jnp.argmax(weights)]

    def with_zero_column(self) -> Self:
        return replace(self, values=jnp.pad(self.values, ((0, 0), (0, 1))))

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        return build(self, weights, *by_row)

    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        (n, p), itemsize = self.shape, self.values.dtype.itemsize
        largest = self.block_bytes // (width * itemsize)
        if n <= max(largest, MIN_BLOCK_ROWS):
            return term(self.take_columns(columns), weights, *by_row)
        copied = max(self.block_bytes, SLICE_BYTES) // (p * itemsize)
        size = even_share(n, max(min(largest, copied), MIN_BLOCK_ROWS))

        def block(index: Array) -> T:
            start, given = block_of_rows(index, size, weights, *by_row)
            part = replace(self, values=lax.dynamic_slice_in_dim(self.values, start, size))
            return term(part.take_columns(columns), *given)

        return sum_up_to(-(-n // size), block)

    def sum_over_live_rows(self, term: Callable[..., T], weights: Array, *by_row: Array) -> T:
        n = self.shape[0]
        size = min(max(n // TILES, MIN_TILE_ROWS), MAX_TILE_ROWS)
        (live,), count = jnp.nonzero(weights > 0, size=n + size), jnp.sum(weights > 0)

        def tile(index: Array) -> T:
            rows = lax.dynamic_slice_in_dim(live, index * size, size)
            own = jnp.where(index * size + jnp.arange(size) < count, weights[rows], 0)
            return term(self.take_rows(rows), own, *(values[..., rows] for values in by_row))

        return sum_up_to(-(-count // size), tile)


def block_of_rows(
    index: Array, size: int, weights: Array, *by_row: Array
) -> tuple[Array, list[Array]]:
    """Its first row, and its part of each array. The last block reaches back into the one before
    it, and gives those rows no weight."""
    start = jnp.minimum(index * size, weights.shape[-1] - size)
    own, *rest = (lax.dynamic_slice_in_dim(a, start, size, -1) for a in (weights, *by_row))
    unseen = start + jnp.arange(size) >= index * size
    return start, [jnp.where(jnp.broadcast_to(unseen, own.shape), own, 0), *rest]


def sum_up_to(count: Array | int, term: Callable[[Array], T]) -> T:
    zero = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(term, 0))
    return lax.fori_loop(0, count, lambda index, total: add(total, term(index)), zero)
