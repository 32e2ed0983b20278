"""A design matrix that is known only by its products, such as a convolution.

A column is its product with a unit vector, so only the few that a step needs are ever formed. Their
variances, which only scale the steps, are estimated from random probes (Bekas et al., 2007):

    sum_i v_i (x_ij - mean_j)^2 = E[(sum_i sqrt(v_i) z_i (x_ij - mean_j))^2].
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import epsilon, even_share, padded_rows, pytree, static
from jaxreg.design.base import Costs, Design, T, among
from jaxreg.design.dense import Dense

N_PROBES = 64  # A standard deviation is then within about 9%.


class Products(Protocol):
    """Hashable. Both are linear in a vector, in any precision."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def times(self, coef: Array) -> Array: ...

    def transposed_times(self, rows: Array) -> Array: ...


@pytree
class Implicit(Design):
    products: Products = static()
    block_bytes: int = static()
    columns: Int[Array, " k"] | None = None

    costs: ClassVar[Costs] = Costs(per_entry=True)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.products.shape
        return n, p if self.columns is None else len(self.columns)

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        if self.columns is not None:
            zeros = jnp.zeros((*coef.shape[:-1], self.products.shape[1]), coef.dtype)
            coef = zeros.at[..., self.columns].add(coef)
        return _over_lanes(self.products.times, coef)

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        found = _over_lanes(self.products.transposed_times, rows)
        return found if self.columns is None else found[..., self.columns]

    def take_columns(self, columns: Int[Array, " k"] | None) -> Self:
        return replace(self, columns=among(self.columns, columns))

    def _of_units(self, function: Callable[[Array], Array], places: Array, size: int) -> Array:
        """For the unit vector at each of the `places`, a few at a time."""
        at_once = even_share(len(places), self.block_bytes // (8 * sum(self.products.shape)) + 1)
        blocks = places[padded_rows(len(places), at_once)]
        found = lax.map(lambda own: function(jax.nn.one_hot(own, size, dtype=float)), blocks)
        return found.reshape(-1, found.shape[-1])[: len(places)]

    def take_rows(self, rows: Int[Array, " m"]) -> Dense:
        values = self._of_units(self.transposed_times, jnp.asarray(rows), self.shape[0])
        return Dense(values, self.block_bytes)

    def to_dense(self) -> Float[Array, "n p"]:
        n, k = self.shape
        if n < k:
            return self.take_rows(jnp.arange(n)).values
        return self._of_units(self.times, jnp.arange(k), k).T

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
        part = Dense(self.take_columns(columns).to_dense(), self.block_bytes)
        return term(part, weights, *by_row)

    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        return build(Dense(self.to_dense(), self.block_bytes), weights, *by_row)

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        own, k = self.take_columns(columns), len(mean)

        def times(units: Array) -> Array:
            centres = (units * mean[None]).sum(1, keepdims=True)
            rows = weights[None] * (own.times(units.astype(mean.dtype)) - centres)
            return own.transposed_times(rows) - jnp.outer(rows.sum(1), mean)

        gram = self._of_units(times, jnp.arange(k), k).astype(mean.dtype)
        return (gram + gram.T) / 2

    def squares_about(self, weights: Float[Array, "*lanes n"], mean: Array) -> Array:
        weights, mean = lax.stop_gradient((weights, mean))

        def add(total: Array, key: Array) -> tuple[Array, None]:
            probe = jax.random.normal(key, weights.shape[-1:], weights.dtype)
            rows = jnp.sqrt(weights) * jnp.broadcast_to(probe, weights.shape)
            centred = self.transposed_times(rows) - rows.sum(-1, keepdims=True) * centre
            return total + centred**2, None

        centre = jnp.broadcast_to(mean, (*weights.shape[:-1], self.shape[1]))
        keys = jax.random.split(jax.random.key(0), N_PROBES)
        found = lax.scan(add, jnp.zeros_like(centre), keys)[0] / N_PROBES
        # A constant column must come out as exactly that.
        size = found.max(-1, keepdims=True) + centre**2 * weights.sum(-1, keepdims=True)
        return jnp.where(found > (64 * epsilon(found)) ** 2 * size, found, 0)

    def mean_and_variance(self, weights: Float[Array, " n"]) -> tuple[Array, Array]:
        mean = self.transposed_times(weights)
        return mean, self.squares_about(weights, mean)

    def means_and_mean_squares(self, weights: Float[Array, "*lanes n"]) -> tuple[Array, Array]:
        mean, variance = self.mean_and_variance(weights)
        return mean, variance + mean**2


def _over_lanes(function: Callable[[Array], Array], vectors: Array) -> Array:
    found = jax.vmap(function)(vectors.reshape(-1, vectors.shape[-1]))
    return found.reshape(*vectors.shape[:-1], -1).astype(vectors.dtype)
