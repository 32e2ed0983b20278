"""Columns of numbers beside the indicators of categories, which are held as one code a row.

    X w = numbers w_numbers + sum_j w[codes_j]

So a product costs one gather for each categorical column, however many levels it has.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import dot, even_share, moderate, pytree, static
from jaxreg.design.base import Costs, T, finite_square
from jaxreg.design.blocks import InBlocks
from jaxreg.design.dense import MIN_BLOCK_ROWS, Dense, block_of_rows, sum_up_to
from jaxreg.design.unstored_zeros import (
    about_mean,
    densified_rows,
    slots_of,
    weights_of_entries_and_zeros,
    with_room_for_triangle,
)


@pytree
class Indicators(InBlocks):
    numbers: Float[Array, "n d"]
    codes: Int[Array, "c n"]  # The column that is 1 in each row, or `p` for a baseline.
    places: Int[Array, " d"]  # The columns of `numbers`.
    homes: Int[Array, " p"]  # Each column's place in `numbers`, or `d` plus that in `codes`.
    block_bytes: int = static()
    columns: Int[Array, " k"] | None = None  # Those that have been taken.

    costs: ClassVar[Costs] = Costs(per_entry=True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), len(self._chosen)

    @property
    def _chosen(self) -> Array:
        everyone = jnp.arange(len(self.homes), dtype=jnp.int32)
        return everyone if self.columns is None else self.columns

    def _room(self, like: Array) -> Array:
        """Zeros for every column and for the baselines, in each lane of `like`."""
        return jnp.zeros((*like.shape[:-1], len(self.homes) + 1), like.dtype)

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        table = self._room(coef).at[..., self._chosen].add(coef)
        by_level = table.at[..., self.codes].get(mode="promise_in_bounds").sum(-2)
        return self._dense.times(table[..., self.places]) + by_level

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        return self._joined(self._dense.transposed_times(rows), self._by_level(rows))

    @property
    def _dense(self) -> Dense:
        return Dense(self.numbers, self.block_bytes)

    def _by_level(self, rows: Array) -> Array:
        def add(sums: Array, codes: Array) -> tuple[Array, None]:
            return sums.at[..., codes].add(rows, mode="promise_in_bounds"), None

        return lax.scan(add, self._room(rows), self.codes)[0]

    def _joined(self, by_number: Array, by_level: Array) -> Array:
        return by_level.at[..., self.places].set(by_number)[..., self._chosen]

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        return self if columns is None else replace(self, columns=self._chosen[columns])

    def _on(self, rows: Int[Array, " m"]) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[:, rows])

    def on_rows(self, rows: Int[Array, " m"]) -> Callable[[Array], Array]:
        return self._on(rows).times

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        own, homes, d = self._on(rows), self.homes[self._chosen], len(self.places)
        is_on = self._chosen[None] == own.codes[jnp.maximum(homes - d, 0)].T
        numbers = own.numbers[:, jnp.minimum(homes, d - 1)]
        return Dense(jnp.where(homes[None] < d, numbers, is_on), self.block_bytes)

    @property
    def block_rows(self) -> int:
        return densified_rows(self.shape, self.block_bytes)

    def block(self, start: Array) -> Dense:
        return self.take_rows(start + jnp.arange(self.block_rows))

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        return InBlocks.condensed(with_room_for_triangle(self), build, weights, *by_row)

    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        if columns is not None:
            chosen = self.take_columns(columns)
            return InBlocks.sum_over_rows(chosen, term, weights, *by_row, width=width)
        # Each block yields a number for every column, so it should have no fewer rows.
        n = self.shape[0]
        size = even_share(n, max(self.block_bytes // (8 * width), len(self.homes), MIN_BLOCK_ROWS))
        if size == n:
            return term(self, weights, *by_row)

        def block(index: Array) -> T:
            start, given = block_of_rows(index, size, weights, *by_row)
            numbers = lax.dynamic_slice_in_dim(self.numbers, start, size)
            codes = lax.dynamic_slice_in_dim(self.codes, start, size, 1)
            return term(replace(self, numbers=numbers, codes=codes), *given)

        return sum_up_to(-(-n // size), block)

    def squares_times(self, by_column: Float[Array, " p"]) -> Float[Array, " n"]:
        return replace(self, numbers=finite_square(self.numbers)).times(by_column)

    def means_and_mean_squares(self, weights: Float[Array, "*lanes n"]) -> tuple[Array, Array]:
        shares = self._by_level(weights)
        means, squares = self._dense.means_and_mean_squares(weights)
        return self._joined(means, shares), self._joined(squares, shares)

    def squares_about(self, weights: Float[Array, "*lanes n"], mean: Array) -> Array:
        return self._moments_about(weights, mean)[1]

    def _moments_about(self, weights: Array, anchor: Array) -> tuple[Array, Array]:
        anchor = self._room(anchor).at[self._chosen].set(lax.stop_gradient(anchor))
        apart = self.numbers - anchor[self.places][None]
        live = (weights > 0).reshape(-1, len(apart)).any(0)
        apart = jnp.where(moderate(apart) | live[:, None], apart, 0)
        ones, zeros = weights_of_entries_and_zeros(self._by_level, weights)
        anchor = jnp.broadcast_to(anchor, zeros.shape)
        sums = (1 - anchor) * ones - anchor * zeros
        squares = (1 - anchor) ** 2 * ones + anchor**2 * zeros
        return (
            self._joined(dot(weights, apart), sums),
            self._joined(dot(weights, finite_square(apart)), squares),
        )

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        """Each row adds its weight to one cell for each pair of its levels."""
        chosen, k = self.take_columns(columns)._chosen, len(mean)
        slots = slots_of(chosen, len(self.homes) + 1)
        levels, places = slots[self.codes], slots[self.places]
        weighted = jnp.where(weights[:, None] > 0, self.numbers, 0) * weights[:, None]

        def with_each(sums: list[Array], own: Array) -> tuple[list[Array], None]:
            by_pair = jnp.broadcast_to(weights, levels.shape)
            pairs = sums[0].at[own[None] * (k + 1) + levels].add(by_pair, mode="promise_in_bounds")
            return [pairs, sums[1].at[own].add(weighted, mode="promise_in_bounds")], None

        empty = [jnp.zeros((k + 1) ** 2, mean.dtype), jnp.zeros((k + 1, len(places)), mean.dtype)]
        pairs, mixed = lax.scan(with_each, empty, levels)[0]
        gram = pairs.reshape(k + 1, k + 1)
        sums = jnp.diagonal(gram).at[places].set(weighted.sum(0))
        gram = gram.at[places].set(mixed.T)
        gram = gram.at[:, places].set(mixed.at[places].set(dot(weighted.T, self.numbers)))
        own = slots[chosen]  # A column that was chosen twice has been written to only one slot.
        return about_mean(gram[own][:, own], sums[own], weights, mean)
