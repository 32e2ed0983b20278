"""A sparse design matrix. Means are subtracted from its products, and never from its entries."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import dot, padded_rows, pytree, static
from jaxreg.design.base import Costs, Design, T, among, finite_square
from jaxreg.design.blocks import InBlocks
from jaxreg.design.dense import Dense
from jaxreg.design.lines import Lines, take
from jaxreg.design.unstored_zeros import (
    about_mean,
    densified_rows,
    slots_of,
    weights_of_entries_and_zeros,
    with_room_for_triangle,
)

# What it costs to multiply and add one pair of a row's entries, in those of a dense product. Timed.
PAIR_COST = 400


@pytree
class Sparse(Design):
    rows: Lines
    columns: Lines
    block_bytes: int = static()

    costs: ClassVar[Costs] = Costs(per_entry=True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return self.rows.times(coef)

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        return self.columns.times(rows)

    def take_columns(self, columns: Int[Array, " k"] | None) -> Design:
        return self if columns is None else _DenseBlocks(self, columns)

    def on_rows(self, rows: Int[Array, " m"]) -> Callable[[Array], Array]:
        their_share = len(self.rows.owners) * len(rows) // self.shape[0]
        part, fits = self.rows.only(rows, their_share + their_share // 4 + 1)
        of_all = Design.on_rows(self, rows)
        return lambda coef: lax.cond(fits, lambda: part.times(coef), lambda: of_all(coef))

    def narrowed(self, columns: np.ndarray) -> "Sparse":
        kept = self.columns.to_compressed(self.shape[0])[columns]
        kept.eliminate_zeros()
        by_row, by_column = (Lines.of(m, self.rows.lanes_at_once) for m in (kept.tocsc(), kept))
        return jax.device_put(Sparse(by_row, by_column, self.block_bytes))

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        return _DenseBlocks(self, None).take_rows(rows)

    def to_dense(self) -> Float[Array, "n p"]:
        return self.take_rows(jnp.arange(self.shape[0])).values

    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        if columns is None:
            return term(self, weights, *by_row)
        return _DenseBlocks(self, columns).sum_over_rows(term, weights, *by_row, width=width)

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        return _DenseBlocks(with_room_for_triangle(self), None).condensed(build, weights, *by_row)

    def squares_times(self, by_column: Float[Array, " p"]) -> Float[Array, " n"]:
        return self.rows.holding(finite_square(self.rows.values)).times(by_column)

    def means_and_mean_squares(self, weights: Float[Array, "*lanes n"]) -> tuple[Array, Array]:
        squares = self.columns.holding(finite_square(self.columns.values))
        return self.columns.times(weights), squares.times(weights)

    def squares_about(self, weights: Float[Array, "*lanes n"], mean: Array) -> Array:
        return self._moments_about(weights, mean)[1]

    def _moments_about(self, weights: Array, anchor: Array) -> tuple[Array, Array]:
        columns = self.columns
        stored, anchor = columns.values != 0, lax.stop_gradient(anchor)
        apart = jnp.where(stored, columns.values - take(anchor, columns.owners)[:, None], 0)
        _, of_zeros = weights_of_entries_and_zeros(columns.holding(stored).times, weights)
        anchor = jnp.broadcast_to(anchor, of_zeros.shape)
        return (
            columns.holding(apart).times(weights) - anchor * of_zeros,
            columns.holding(finite_square(apart)).times(weights) + anchor**2 * of_zeros,
        )

    def kernel(self, weights: Array, mean: Array, by_column: Array) -> Float[Array, "n n"]:
        root = jnp.sqrt(weights)

        def for_rows(rows: Array) -> Array:
            scaled = self.take_rows(rows).weighted(weights[rows], mean) * by_column[None]
            return (self.times(scaled) - dot(scaled, mean)[:, None]) * root[None]

        n, size = self.shape[0], _DenseBlocks(self, None).block_rows
        return lax.map(for_rows, padded_rows(n, size)).reshape(-1, n)[:n]

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        (n, p), k = self.shape, len(mean)
        chosen = jnp.arange(p, dtype=jnp.int32) if columns is None else columns
        pieces = take(self.columns.starts, chosen + 1) - take(self.columns.starts, chosen)
        row_length = self.rows.values.size / n
        pairs = pieces.sum().astype(mean.dtype) * self.columns.values.shape[1] * row_length
        return lax.cond(
            PAIR_COST * pairs < float(n * k * (k + PAIR_COST // 4)),
            lambda: self._gram_by_pairs(weights, mean, chosen),
            lambda: _DenseBlocks(self, columns).gram(weights, mean),
        )

    def _gram_by_pairs(self, weights: Array, mean: Array, columns: Array) -> Array:
        """Each entry of the chosen columns meets the others in its row."""
        k = len(columns)
        slots = slots_of(columns, self.shape[1])

        def for_entries(sums: list[Array], which: Array, rows: Array, values: Array) -> list[Array]:
            weighted = values * take(weights, rows)
            own, factors = jnp.repeat(which, rows.shape[1]), weighted.ravel()

            def for_pairs(gram: Array, entry: Array, places: Array, others: Array) -> Array:
                cells = take(own, entry)[:, None] * (k + 1) + take(slots, places)
                return gram.at[cells].add(
                    take(factors, entry)[:, None] * others,
                    mode="promise_in_bounds",
                    wrap_negative_indices=False,
                )

            gram = self.rows.visit(rows.ravel(), for_pairs, sums[0], factors != 0)
            return [gram, sums[1].at[which].add(weighted.sum(1))]

        empty = [jnp.zeros(k * (k + 1), mean.dtype), jnp.zeros_like(mean)]
        gram, sums = self.columns.visit(columns, for_entries, empty)
        return about_mean(gram.reshape(k, k + 1)[:, :k], sums, weights, mean)


@pytree
class _DenseBlocks(InBlocks):
    """Some columns of a sparse matrix; None stands for all."""

    X: Sparse
    columns: Int[Array, " k"] | None

    costs: ClassVar[Costs] = Costs(per_entry=True)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.X.shape
        return n, p if self.columns is None else len(self.columns)

    @property
    def block_rows(self) -> int:
        return densified_rows(self.shape, self.X.block_bytes)

    def block(self, start: Array) -> Dense:
        return self.take_rows(start + jnp.arange(self.block_rows))

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        return replace(self, columns=among(self.columns, columns))

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        slots = None if self.columns is None else slots_of(self.columns, self.X.shape[1])

        def write(block: Array, which: Array, places: Array, values: Array) -> Array:
            places = places if slots is None else take(slots, places)
            return block.at[which[:, None], places].add(values, mode="drop")

        empty = jnp.zeros((len(rows), self.shape[1]), self.X.rows.values.dtype)
        block = self.X.rows.visit(rows, write, empty)
        # A column that was chosen twice has been written to only one of its slots.
        return Dense(block if slots is None else block[:, slots[self.columns]], self.X.block_bytes)
