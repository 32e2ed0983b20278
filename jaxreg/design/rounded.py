"""A float32 copy of a dense matrix, for hardware that is slow in float64."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import linalg, pytree, run_if, spread_of
from jaxreg.design.dense import Dense

LEAST_EIGENVALUE = 1e-3  # On a unit diagonal. Rounding then alters no curvature by much.
LEAST_ROWS_PER_COLUMN = 4  # With fewer, a Gram matrix is cheap, and seldom has such eigenvalues.


@pytree
class Rounded(Dense):
    """Products are in float32, and come back in the precision of their other operand."""

    @property
    def resolution(self) -> float:
        return float(jnp.finfo(jnp.float32).eps)

    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]:
        return super().times(coef.astype(jnp.float32)).astype(coef.dtype)

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        return super().transposed_times(rows.astype(jnp.float32)).astype(rows.dtype)

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        """In float32 only if that proves to resolve every direction."""
        gram = super().gram
        if weights.dtype == jnp.float32:
            return gram(weights, mean, columns)
        # Its blocks are widened as they are read.
        wide = replace(self, block_bytes=self.block_bytes // 2)
        if self.shape[0] < LEAST_ROWS_PER_COLUMN * len(mean):
            return Dense.gram(wide, weights, mean, columns)
        H = gram(weights.astype(jnp.float32), mean.astype(jnp.float32), columns)
        spread, varies = spread_of(jnp.diagonal(H)), jnp.diagonal(H) > 0
        shifted = H / jnp.outer(spread, spread) + jnp.diag(~varies - jnp.float32(LEAST_EIGENVALUE))
        blurred = jnp.isnan(linalg.cholesky(shifted)[-1, -1])
        return run_if(
            blurred, lambda: Dense.gram(wide, weights, mean, columns), H.astype(weights.dtype)
        )
