"""A design matrix whose rows are spread over devices. Each works on its own, and sums are added."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec
from jaxtyping import Float, Int

from jaxreg._runtime import linalg, pytree, static
from jaxreg.design.base import Costs, Design, T
from jaxreg.design.dense import Dense

EVERYWHERE = PartitionSpec()


@pytree
class Sharded(Design):
    values: Float[Array, "n p"]
    mesh: Any = static()
    axes: tuple[str, ...] = static()  # Those of the mesh that the rows are split over.
    block_bytes: int = static()

    costs: ClassVar[Costs] = Costs(rows_apart=True)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.values.shape
        return n, p

    def on_each_device(
        self, function: Callable[..., T], *by_row: Array, result: PartitionSpec = EVERYWHERE
    ) -> T:
        """`function(part, *by_row)` for each device's rows."""

        def local(values: Array, *by_row: Array) -> T:
            return function(Dense(values, self.block_bytes), *by_row)

        given = PartitionSpec(self.axes), *(self._rows_last(array.ndim) for array in by_row)
        mapped = jax.shard_map(
            local, mesh=self.mesh, in_specs=given, out_specs=result, check_vma=False
        )
        return mapped(self.values, *by_row)

    def _rows_last(self, ndim: int) -> PartitionSpec:
        return PartitionSpec(*[None] * (ndim - 1), self.axes)

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return self.on_each_device(lambda part: part.times(coef), result=self._rows_last(coef.ndim))

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        return self if columns is None else replace(self, values=self.values[:, columns])

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        def own_rows(part: Dense) -> Array:
            device, place = jnp.divmod(rows, part.shape[0])
            here = device == lax.axis_index(self.axes)
            return lax.psum(jnp.where(here[:, None], part.values[place], 0), self.axes)

        return Dense(self.on_each_device(own_rows), self.block_bytes)

    def heaviest_row(self, weights: Float[Array, " n"]) -> Float[Array, " p"]:
        def if_first_of_heaviest(part: Dense, weights: Array) -> Array:
            here, heaviest = lax.axis_index(self.axes), lax.pmax(weights.max(), self.axes)
            first = lax.pmin(jnp.where(weights.max() == heaviest, here, self.mesh.size), self.axes)
            return lax.psum(jnp.where(here == first, part.heaviest_row(weights), 0), self.axes)

        return self.on_each_device(if_first_of_heaviest, weights)

    def to_dense(self) -> Float[Array, "n p"]:
        return self.values

    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        def total(part: Dense, *given: Array) -> T:
            own = part.sum_over_rows(term, *given, width=width, columns=columns)
            return lax.psum(own, self.axes)

        return self.on_each_device(total, weights, *by_row)

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        def triangles(part: Dense, *given: Array) -> Array:
            return self.from_each_device(linalg.qr_triangle(build(part, *given)))

        return self.on_each_device(triangles, weights, *by_row).reshape(-1, self.shape[1] + 1)

    def from_each_device(self, own: Array) -> Array:
        """Within `on_each_device`: every device's `own`, stacked."""
        table = jnp.zeros((lax.axis_size(self.axes), *own.shape), own.dtype)
        return lax.psum(table.at[lax.axis_index(self.axes)].set(own), self.axes)
