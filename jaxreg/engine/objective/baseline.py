"""The sizes against which each fold's progress is measured.

A fit's *height* is its objective less the loss of a perfect fit, and `tol` is a share of that.
Under a robust loss, such as Huber's, outliers would make up most of it. So there, with `h_i` for a
row's height in the null model, and `g_i` and `c_i` for its slope and curvature, `tol` is a share of

    4 mean(h^(1/8))^8,        or of  1e-4 mean(g^2) / c(0)  if  mean(c)^2 / mean(c^2) < 0.1.

The last is a *sharp* loss: under a tenth of the rows lie in its bend, and its quadratic model holds
only on that scale.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import epsilon, safe_divide
from jaxreg.losses.terms import RowTerms

# By trial, on Huber and quantile fits with outliers.
TYPICAL_ROOT = 8  # A mean of such roots is near the typical value, whatever the largest is.
LEAST_BENDING_SHARE, SHARP_CAUTION = 0.1, 1e-4
REWEIGHTING_DAMPING = 256  # The damping at which the step is like that of reweighted least squares.


class Robustness(NamedTuple):
    """What each fold's null model shows."""

    # The share of the loss that `tol` is measured against, so that outliers do not loosen it.
    share: Float[Array, " *folds"]
    # So few rows bend that one lane's Hessian says little of another's.
    sharp: Bool[Array, " *folds"]


class Baseline(NamedTuple):
    """The sizes against which each fold's progress is measured."""

    perfect: Float[Array, " *folds"]  # The loss of a perfect fit.
    height: Float[Array, " *folds"]  # Of the null model above that.
    slope: Float[Array, " *folds"]  # The root mean square of the null model's slopes.
    robust: Robustness | None = None

    def height_of(self, objective: Float[Array, "folds lanes"]) -> Array:
        return jnp.abs(objective - self.perfect[:, None])

    def rounding(self, objective: Float[Array, "folds lanes"]) -> Array:
        """The least change in the objective that arithmetic can show."""
        return 4 * epsilon(objective) * (self.height[:, None] + jnp.abs(objective))

    def allowance(self, objective: Float[Array, "folds lanes"], tol: Array | float) -> Array:
        """How far above its minimum a converged objective may be."""
        tol = tol if self.robust is None else tol * self.robust.share[:, None]
        return jnp.maximum(tol * self.height_of(objective), self.rounding(objective))


def _heights(value: Array, perfect: Array) -> Float[Array, "folds n"]:
    """Each row's weight times its loss above a perfect fit's, kept clear of rounding error."""
    return jnp.abs(value - perfect) + 16 * epsilon(value) * jnp.abs(value)


def robustness(terms: RowTerms, weights: Array, perfect: Array, peak: Array) -> Robustness:
    """From the null model's `terms`. `peak` is the curvature at a residual of zero."""
    heights = _heights(terms.value, perfect)
    roots = safe_divide(heights, weights) ** (1 / TYPICAL_ROOT)
    typical = jnp.sum(weights * roots, -1) ** TYPICAL_ROOT
    squares = safe_divide(terms.curvature**2, weights).sum(-1)
    sharp = safe_divide(terms.curvature.sum(-1) ** 2, squares) < LEAST_BENDING_SHARE
    in_bend = safe_divide(terms.slope**2, weights).sum(-1) / peak
    scale = jnp.where(sharp, SHARP_CAUTION * in_bend, 4 * typical)
    return Robustness(jnp.minimum(safe_divide(scale, heights.sum(-1), 1), 1), sharp)


def robust_curvature(terms: RowTerms, perfect: Array, damping: Float[Array, " folds"]) -> Array:
    """Newton's step overshoots the rows that are about to bend, so damping stiffens those most."""
    by_secant = safe_divide(terms.slope**2, _heights(terms.value, perfect))
    lift = jnp.minimum(damping / REWEIGHTING_DAMPING, 1) ** 2
    return terms.curvature + lift[:, None] * by_secant
