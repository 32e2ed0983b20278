"""A fold's Hessian, scaled to a unit diagonal, and the inverses that ADMM takes from it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import AnyArray, dot, linalg, program, single_precision, spread_of
from jaxreg.design.gram import symmetric, upper_panels

LEAST_RHO = 1e-3  # Keeps the shifted Hessian well enough conditioned for float32.
# Up to this trace of the inverse, rounding alters a length in its metric by under this share.
MAX_INVERSE_TRACE, INVERSE_ERROR = 1e7, 0.05
MIN_HALVED_COLUMNS, MAX_HALVINGS = 500, 2  # More would take longer to compile than they save.


class Curvature(NamedTuple):
    spread: Float[Array, " p"]
    H: Float[Array, "p p"]
    whitener: Float[Array, "p p"]  # The inverse of its Cholesky factor.
    inflation: Float[Array, " p"]  # The diagonal of its inverse.
    row_square: Array  # The mean squared length of a row of `H`.


class Inverse(NamedTuple):
    """Of the Hessian plus `rho`, times `rho`. The diagonal is too large to be rounded coarsely."""

    diagonal: Float[Array, " p"]
    others: Float[Array, "p p"]


def _inverse_factor(H: Array, shift: Array | float, halvings: int = MAX_HALVINGS) -> Array:
    """A large one is found by halves, since products are much faster than a triangular solve."""
    if not halvings or len(H) < MIN_HALVED_COLUMNS:
        identity = jnp.eye(len(H), dtype=H.dtype)
        factor = linalg.cholesky(H + shift * identity)
        return linalg.solve_lower(factor, identity)
    half = len(H) // 2
    first = _inverse_factor(H[:half, :half], shift, halvings - 1)
    below = dot(H[half:, :half], first.T)
    second = _inverse_factor(H[half:, half:] - dot(below, below.T), shift, halvings - 1)
    return jnp.block([[first, jnp.zeros_like(below.T)], [-dot(second, dot(below, first)), second]])


@program()
def analyse(H: Array, variance: AnyArray) -> tuple[Curvature, Array]:
    """Also returns the curvature of a typical column, given all the others."""
    spread = spread_of(jnp.diagonal(H))
    H = H * jnp.outer(1 / spread, 1 / spread)
    whitener = _inverse_factor(H, 1e-3 / MAX_INVERSE_TRACE)
    inflation, row_square = jnp.sum(whitener**2, 0), jnp.sum(H**2) / len(H)
    typical = jnp.exp(jnp.mean(jnp.log(jnp.fmin(inflation, 1 / LEAST_RHO)), where=variance > 0))
    curvature = Curvature(spread, H, whitener.astype(jnp.float32), inflation, row_square)
    return curvature, jnp.fmin(1 / typical, 1)


@program(static="bfloat16")
def coarsened(curvature: Curvature, bfloat16: bool) -> Curvature:
    """Steps take the whitener's precision. A spread may be beyond the range of float32."""
    whitener = curvature.whitener.astype(jnp.bfloat16 if bfloat16 else jnp.float32)
    return single_precision(curvature)._replace(spread=curvature.spread, whitener=whitener)


@program(static="dtype")
def shifted_inverse(H: Array, rho: float, dtype: np.dtype) -> Inverse:
    shift = jnp.float32(rho)
    whole = symmetric(upper_panels(_inverse_factor(H.astype(jnp.float32), shift))) * shift
    others = jnp.where(jnp.eye(len(H), dtype=bool), 0, whole)
    return Inverse(jnp.diagonal(whole), others.astype(dtype))
