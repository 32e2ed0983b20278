"""For losses such as Huber's, which bend near a residual of zero and are straight far from it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import epsilon, safe_divide
from jaxreg.engine.objective.single_output import RowTerms, SingleOutput

ROOT = 8  # A mean of such roots is near the typical value, whatever the largest is.
LIFT_DAMPING = 256  # The damping at which the step is like that of reweighted least squares.
LEAST_BENDING_SHARE = 0.1
BEND_CAUTION = 1e-4


class Robustness(NamedTuple):
    """What each fold's null model shows."""

    # The share of the loss that `tol` is measured against, so that outliers do not loosen it.
    share: Float[Array, " folds"]
    # So few rows bend that one lane's Hessian says little of another's.
    sharp: Bool[Array, " folds"]


def _heights(problem: SingleOutput, value: Float[Array, "folds n"]) -> Array:
    """Each row's weight times its loss above a perfect fit's, kept clear of rounding error."""
    return jnp.abs(value - problem.perfect_terms()) + 16 * epsilon(value) * jnp.abs(value)


def robustness(problem: SingleOutput, terms: RowTerms) -> Robustness | None:
    """None for any other loss."""
    if problem.loss._traits.least_squares or not problem.loss._traits.of_residual:
        return None
    heights, weights = _heights(problem, terms.value), problem.weights
    typical = jnp.sum(weights * safe_divide(heights, weights) ** (1 / ROOT), -1) ** ROOT
    squares = safe_divide(terms.curvature**2, weights).sum(-1)
    bending_share = safe_divide(terms.curvature.sum(-1) ** 2, squares)
    sharp = bending_share < LEAST_BENDING_SHARE
    # A sharp loss's quadratic model holds only within the bend, so it must be solved on that scale.
    peak = problem.terms(jnp.broadcast_to(problem.y, weights.shape)).curvature.sum(-1)
    bend = safe_divide(terms.slope**2, weights).sum(-1) / peak
    scale = jnp.where(sharp, BEND_CAUTION * bend, 4 * typical)
    return Robustness(jnp.minimum(safe_divide(scale, heights.sum(-1), 1), 1), sharp)


def damped_curvature(
    problem: SingleOutput, terms: RowTerms, damping: Float[Array, " folds"]
) -> Array:
    """Newton's step overshoots the rows that are about to bend, so damping stiffens those most."""
    by_secant = safe_divide(terms.slope**2, _heights(problem, terms.value))
    lift = jnp.minimum(damping / LIFT_DAMPING, 1) ** 2
    return terms.curvature + lift[:, None] * by_secant
