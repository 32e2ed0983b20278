"""Each row's weighted loss, with its first two derivatives in `eta`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import moderate
from jaxreg.losses.base import Loss


class RowTerms(NamedTuple):
    """Each row's weight times its loss, and times that loss's two derivatives in `eta`."""

    value: Array
    slope: Array
    curvature: Array


def row_terms(
    loss: Loss, eta: Array, y: Array, weights: Array, every_row: bool = False
) -> RowTerms:
    """For one lane. Rows of weight zero give exact zeros, even where their loss would overflow.

    With `every_row`, those that do not overflow keep their derivatives in the weights.
    """

    def total(eta: Array) -> tuple[Array, Array]:
        values = loss(eta, y).astype(eta.dtype)
        return jnp.sum(values), values

    def unweighted(eta: Array) -> tuple[Array, Array, Array]:
        # Rows are independent, so the Hessian is diagonal and one tangent of ones reads it.
        slope, second, value = jax.jvp(
            jax.grad(total, has_aux=True), (eta,), (jnp.ones_like(eta),), has_aux=True
        )
        return value, slope, second

    live = weights > 0
    if every_row:
        live |= moderate(eta, *unweighted(lax.stop_gradient(eta)))
    terms = unweighted(jnp.where(live, eta, 0))
    return RowTerms(*(jnp.where(live, weights * term, 0) for term in terms))


class OutputTerms(NamedTuple):
    """Weighted, as in `RowTerms`. A row's Hessian has the diagonal `curvature`, and elsewhere is
    minus the outer product of `coupling`."""

    value: Float[Array, " n"]
    slope: Float[Array, "outputs n"]
    curvature: Float[Array, "outputs n"]
    coupling: Float[Array, "outputs n"] | None


def output_terms(
    loss: Loss, eta: Float[Array, "outputs n"], y: Array, weights: Array, every_row: bool
) -> OutputTerms:
    """For one lane, as `row_terms`. `y` is `(outputs, n)`."""
    if not loss._traits.many_classes:
        of_task = partial(row_terms, loss, weights=weights, every_row=every_row)
        value, slope, second = jax.vmap(of_task)(eta, y)
        return OutputTerms(value.sum(0), slope, jnp.abs(second), None)
    assert loss.mean is not None
    live = (weights > 0) | moderate(eta).all(0) if every_row else weights > 0
    eta = jnp.where(live[None], eta, 0)
    value, pull_back = jax.vjp(lambda eta: weights * loss(eta.T, y.T), eta)
    (slope,), chance = pull_back(jnp.ones_like(value)), loss.mean(eta.T).T
    # Under the canonical link, a row's Hessian is the covariance of its outcome.
    variance = weights[None] * chance * (1 - chance)
    return OutputTerms(value, slope, variance, jnp.sqrt(lax.stop_gradient(weights))[None] * chance)
