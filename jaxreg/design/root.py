"""Weighted, centred rows as an operator, so that no copy of `X` is made to hold them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import dot
from jaxreg.design.base import Design


class Root(NamedTuple):
    """The matrix `B` for which `B.T @ B` is `X.gram(weights, mean)`."""

    X: Design
    weights: Float[Array, " n"]
    mean: Float[Array, " p"]

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return self._scaled(self.X.times(coef) - dot(coef, self.mean)[..., None])

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        rows = self._scaled(rows)
        return self.X.transposed_times(rows) - dot(rows.sum(-1)[..., None], self.mean[None])

    def kernel(self, by_column: Float[Array, " p"]) -> Float[Array, "n n"]:
        return self.X.kernel(self.weights, self.mean, by_column)

    def column_squares(self) -> Float[Array, " p"]:
        return self.X.squares_about(self.weights, self.mean)

    def _scaled(self, rows: Array) -> Array:
        return rows * jnp.broadcast_to(jnp.sqrt(self.weights), rows.shape)
