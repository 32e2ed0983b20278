"""A design matrix that stays on the host or on disk, and is read a block of rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxreg._runtime import pytree, static
from jaxreg._runtime.feeding import Feed
from jaxreg.design.base import Costs, T, among
from jaxreg.design.blocks import InBlocks
from jaxreg.design.dense import Dense


@pytree
class Streamed(InBlocks):
    feed: Feed  # Gives each block as it is stored, from its first row.
    centre: Float[Array, " p"]
    n_rows: int = static()  # A whole number of blocks.
    block_bytes: int = static()
    columns: Int[Array, " k"] | None = None

    costs: ClassVar[Costs] = Costs(rereads=True, rows_apart=True)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.centre if self.columns is None else self.columns)

    @property
    def block_rows(self) -> int:
        return self.feed.shape[0]

    def block(self, start: Array) -> Dense:
        values = self.feed.fetch(start).astype(self.centre.dtype) - self.centre[None]
        return Dense(values, self.block_bytes).take_columns(self.columns)

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        return replace(self, columns=among(self.columns, columns))

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        return Dense(self._gather(lambda part: part.values.T, rows).T, self.block_bytes)

    def heaviest_row(self, weights: Float[Array, " n"]) -> Float[Array, " p"]:
        index, place = jnp.divmod(jnp.argmax(weights), self.block_rows)
        return self.block(index * self.block_rows).values[place]

    def map(self, function: Callable[[Any], T], items: Any, batch_size: int | None = None) -> T:
        """Unless they are to go in batches, all items share each pass."""
        return super().map(function, items, batch_size) if batch_size else jax.vmap(function)(items)
