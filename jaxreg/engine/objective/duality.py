"""Dual points, which bound the minimum from below (Fercoq, Gramfort and Salmon, 2015).

For any `a` with a value for each row that sums to zero, and `*` for the convex conjugate,

    minimum >= -f*(a) - penalty*(-X'a).

`a` is the rows' slopes, after a Newton step on the intercept and the unpenalized columns makes it
orthogonal to those, and then shrunk until the penalty's conjugate is finite.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import dot, epsilon, linalg, pick, safe_divide, spread_of
from jaxreg._runtime.hardware import LARGEST_SIDE
from jaxreg.design import Design
from jaxreg.engine.objective.smooth import Evidence, FoldScales, Smooth
from jaxreg.losses.terms import RowTerms

TYPICAL_LANES = 100  # That share a pass over streamed rows: the default grid.

OfRows = Callable[[Smooth, RowTerms], Any]


def from_rows(
    problem: Smooth, terms_of: Callable[[Any], RowTerms], fold: FoldScales, alpha: Array, w: Array
) -> Evidence:
    """`terms_of` gives a block's terms at the fit."""
    total = _summing(problem, terms_of)

    def primal(part: Smooth, terms: RowTerms) -> tuple[Array, ...]:
        sums = (by_row.sum() for by_row in (*terms, jnp.abs(terms.value)))
        return part.X.transposed_times(terms.slope), *sums

    gradient, loss, slope_sum, curvature_sum, loss_size = total(primal)
    at_fit = loss, gradient, jnp.where(problem.fit_intercept, slope_sum, 0)
    # Balancing the dual point takes the Hessian of the unpenalized columns.
    if problem.loss._traits.conjugate is None or len(fold.free_columns) > LARGEST_SIDE:
        return Evidence(*at_fit, jnp.full_like(loss, -jnp.inf), jnp.abs(loss))

    free = fold.free_columns
    inside, penalty_slope = pick(fold.regularizer.on_smooth_piece(w, alpha), free)
    per_curvature = jnp.where(problem.fit_intercept, safe_divide(1, curvature_sum), 0)
    slope = _balanced(total, at_fit[2], per_curvature, free, inside, penalty_slope)
    dual_gradient = total(lambda part, terms: part.X.transposed_times(slope(part, terms)))
    dual_gradient = without_noise(fold, dual_gradient, free, penalty_slope)
    shrink, penalty_conjugate = fold.regularizer.conjugate(-dual_gradient, alpha)
    conjugate, size = total(lambda part, terms: _loss_conjugate(part, shrink * slope(part, terms)))
    # `eta` is a sum of terms this large, which may cancel, and each has its own rounding error.
    reach = jnp.sum(jnp.sqrt(fold.variance) * jnp.abs(w)) * fold.slope / 8
    return Evidence(*at_fit, -conjugate - penalty_conjugate, size + loss_size + reach)


def from_residual(problem: Smooth, fold: FoldScales, alpha: Array, w: Array, b: Array) -> Evidence:
    """Under the squared loss `a` is the centred residual, whose value follows from the loss."""
    smooth = problem if fold.expansion is None else fold.expansion
    point = pick(smooth.evaluate(w[None, None], b[None, None]), (0, 0))
    centred = point.gradient - fold.mean * point.intercept_gradient
    shrink, penalty_conjugate = fold.regularizer.conjugate(-centred, alpha)
    at_best_intercept = point.loss - point.intercept_gradient**2 / 2
    dual = shrink * ((2 - shrink) * at_best_intercept - dot(centred, w)) - penalty_conjugate
    # The residuals are differences of terms this large, and Gram matrices square them first.
    reach = jnp.sum(jnp.sqrt(fold.variance) * jnp.abs(w)) + fold.slope
    size = reach * (jnp.sqrt(2 * point.loss) if fold.expansion is None else reach)
    loss = jnp.maximum(point.loss, 0)
    return Evidence(loss, point.gradient, point.intercept_gradient, dual, size)


def _summing(problem: Smooth, terms_of: Callable[[Smooth], RowTerms]) -> Callable[[OfRows], Any]:
    """Sums a function of the rows' terms. Those of streamed rows are made anew for each sum."""
    if not problem.X.costs.rereads:
        terms = terms_of(problem)
        return lambda function: function(problem, terms)
    return lambda function: problem.sum_over_rows(
        lambda part: function(part, terms_of(part)), width=TYPICAL_LANES
    )


def _balanced(
    total: Callable[[OfRows], Any],
    intercept_gradient: Array,
    per_curvature: Array,
    free_columns: Array,
    movable: Array,
    penalty_slope: Array,
) -> OfRows:
    """Correcting each row in proportion to its curvature keeps it in the conjugate's domain."""

    def levelled(part: Smooth, terms: RowTerms) -> Array:
        return terms.slope - terms.curvature * per_curvature * intercept_gradient

    if not len(free_columns):
        return levelled

    def free(part: Smooth) -> Design:
        return part.X.take_columns(free_columns)

    def model(part: Smooth, terms: RowTerms) -> tuple[Array, Array]:
        gradient = free(part).transposed_times(levelled(part, terms))
        return free(part).gram(terms.curvature, mean), gradient

    mean = per_curvature * total(lambda part, terms: free(part).transposed_times(terms.curvature))
    hessian, gradient = total(model)
    step = newton_step(hessian, gradient + penalty_slope, movable)
    return lambda part, terms: (
        levelled(part, terms) - terms.curvature * (free(part).times(step) - dot(mean, step))
    )


def newton_step(hessian: Array, gradient: Array, movable: Array) -> Array:
    scale = jnp.where(movable, safe_divide(1, jnp.sqrt(jnp.diagonal(hessian))), 0)
    inverse = linalg.pseudo_inverse(hessian * jnp.outer(scale, scale))
    return scale * dot(inverse, scale * gradient)


def without_noise(fold: FoldScales, gradient: Array, free: Array, penalty_slope: Array) -> Array:
    """With zeros for those unpenalized columns at which it is only rounding error."""
    noise = 256 * epsilon(gradient) * spread_of(fold.variance) * fold.slope
    is_free = jnp.zeros(len(gradient), bool).at[free].set(penalty_slope == 0)
    return jnp.where(is_free & (jnp.abs(gradient) <= noise), 0, gradient)


def _loss_conjugate(problem: Smooth, weighted_slope: Array) -> tuple[Array, Array]:
    """`f*`, and the size of its terms."""
    conjugate, weights = problem.loss_in(0)._traits.conjugate, problem.weights[0]
    assert conjugate is not None
    slope = safe_divide(weighted_slope, weights)
    rows = jnp.where(weights > 0, weights * conjugate(slope, problem.y), 0)
    rows -= weighted_slope * problem.offset
    return rows.sum(), jnp.abs(rows).sum()
