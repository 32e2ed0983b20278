"""What can be said of a finished fit from the data alone, whichever solver found it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import dot, epsilon, linalg, program, safe_divide
from jaxreg.design import Design, Storage
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, spread_of
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import RowTerms, SingleOutput
from jaxreg.penalties.elastic_net import soft_threshold

TYPICAL_LANES = 100

_OfRows = Callable[[SingleOutput, RowTerms], Any]


class Certificate(NamedTuple):
    objective: Float[Array, " lanes"]
    residual: Float[Array, " lanes"]
    gap: Float[Array, " lanes"]
    proven: Bool[Array, " lanes"]  # The gap alone shows convergence.


@program(static_argnames="lanes_at_once")
def certify(
    batch: Batch,
    fold: int,
    alphas: Array,
    coef: Float[Array, "lanes p"],
    intercept: Array,
    free_columns: Int[Array, " f"],
    tol: Array,
    lanes_at_once: int,
    moments: Moments | None = None,
) -> Certificate:
    """For the lanes of one fold.

    The dual point is corrected on `free_columns`: those known to be unpenalized, and any that are
    so weakly penalized that rounding the coefficients would spoil their gradient.
    """
    batch = batch.only(fold)
    regularizer, variance, baseline = jax.tree.map(
        lambda leaf: leaf[0], (batch.regularizer, batch.variance, batch.baseline)
    )
    spread, slope_size = spread_of(variance), jnp.where(baseline.slope > 0, baseline.slope, 1)

    def for_lane(lane: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        alpha, w, b = lane
        if isinstance(batch.problem, MultiOutput):
            found = _for_joint_model(batch, free_columns, regularizer, alpha, w)
        elif batch.problem.loss._traits.least_squares and not len(free_columns):
            smooth = batch.problem if moments is None else moments.only(fold)
            found = _for_least_squares(batch, smooth, regularizer, alpha, w, b)
        else:
            found = _from_rows(batch, free_columns, regularizer, alpha, w, b)
        objective = found.loss + regularizer.value(w, alpha)

        if regularizer.knows_violations:
            violation = regularizer.violation(w, found.gradient, alpha)
        else:
            curvature = safe_divide(baseline.slope**2, 2 * baseline.height, 1)
            steps = 1 / (curvature * regularizer.metric(spread) ** 2)
            if isinstance(batch.problem, MultiOutput) and not regularizer.penalty.convex:
                steps /= 4 * len(w)  # A long step would jump from a stationary point to another.
            stepped = regularizer.prox(w - steps * found.gradient, steps, alpha)
            violation = jnp.abs(w - stepped) / steps
        residual = (
            jnp.maximum(jnp.max(violation / spread), jnp.abs(found.intercept_gradient)) / slope_size
        )
        rounding = 8 * epsilon(w) * (found.size + jnp.abs(objective))
        gap = jnp.maximum(objective - found.dual, 0) + rounding
        return objective, residual, jnp.where(jnp.isnan(gap), jnp.inf, gap)

    objective, residual, gap = lax.map(
        for_lane, (alphas, coef, intercept), batch_size=lanes_at_once
    )
    proven = gap <= tol * jnp.abs(objective - baseline.perfect)
    return Certificate(objective, residual, gap, proven & jnp.isfinite(objective))


class _Evidence(NamedTuple):
    loss: Array
    gradient: Array
    intercept_gradient: Array
    dual: Array  # The dual objective at a feasible point: a lower bound on the minimum.
    size: Array  # Of the terms that were summed, which sets the rounding error.


def _from_rows(
    batch: Batch, free_columns: Array, regularizer: Regularizer, alpha: Array, w: Array, b: Array
) -> _Evidence:
    problem, total = batch.problem, _summing(batch.problem, w, b)
    # `eta` is a sum of terms this large, which may cancel, and each has its own rounding error.
    reach = jnp.sum(jnp.sqrt(batch.variance[0]) * jnp.abs(w)) * batch.baseline.slope[0] / 8

    def primal(part: SingleOutput, terms: RowTerms) -> tuple[Array, ...]:
        sums = (by_row.sum() for by_row in (*terms, jnp.abs(terms.value)))
        return part.X.transposed_times(terms.slope), *sums

    gradient, loss, slope_sum, curvature_sum, loss_size = total(primal)
    intercept_gradient = jnp.where(problem.fit_intercept, slope_sum, 0)
    if problem.loss._traits.conjugate is None:
        return _Evidence(
            loss, gradient, intercept_gradient, jnp.full_like(loss, -jnp.inf), jnp.abs(loss)
        )
    inside, pull = (a[free_columns] for a in _on_smooth_piece(regularizer, alpha, w))
    per_curvature = jnp.where(problem.fit_intercept, safe_divide(1, curvature_sum), 0)
    slope = _balanced(total, intercept_gradient, per_curvature, free_columns, inside, pull)
    dual_gradient = total(lambda part, terms: part.X.transposed_times(slope(part, terms)))
    dual_gradient = _zeroed(batch, dual_gradient, free_columns, pull)
    shrink, penalty_conjugate = _penalty_conjugate(regularizer, -dual_gradient, alpha)
    conjugate, size = total(lambda part, terms: _loss_conjugate(part, shrink * slope(part, terms)))
    return _Evidence(
        loss, gradient, intercept_gradient, -conjugate - penalty_conjugate, size + loss_size + reach
    )


def _summing(problem: SingleOutput, w: Array, b: Array) -> Callable[[_OfRows], Any]:
    """Sums a function of the rows' terms. Those of streamed rows are made anew for each sum."""

    def terms_of(part: SingleOutput) -> RowTerms:
        return part.terms_in(0, part.eta(w, b))

    if problem.X.storage is not Storage.STREAMED:
        terms = terms_of(problem)
        return lambda function: function(problem, terms)
    return lambda function: problem.sum_over_rows(
        lambda part: function(part, terms_of(part)), width=TYPICAL_LANES
    )


def _for_joint_model(
    batch: Batch, free_columns: Array, regularizer: Regularizer, alpha: Array, w: Array
) -> _Evidence:
    """As `_from_rows`, with the intercepts among the unpenalized columns."""
    problem: MultiOutput = batch.problem
    weights, centre, width = problem.fold(0)
    terms, conjugate = (
        problem.terms(w, weights, centre, width),
        problem.loss._at(width)._traits.conjugate,
    )
    loss, gradient = terms.value.sum(), problem.transposed_times(terms.slope, centre).ravel()
    if conjugate is None:
        return _Evidence(loss, gradient, 0 * loss, jnp.full_like(loss, -jnp.inf), jnp.abs(loss))

    free = jnp.append(free_columns, jnp.arange(len(centre), len(w), len(centre) + 1))
    coupling = None if terms.coupling is None else terms.coupling[None]
    hessian = MultiOutputHessian(problem, terms.curvature[None], coupling)
    inside, pull = (a[free] for a in _on_smooth_piece(regularizer, alpha, w))
    step = _newton_step(hessian.block(0, free), gradient[free] + pull, inside)
    slope = terms.slope - hessian.bend_rows(0, problem.times((0 * w).at[free].set(step), centre))
    dual_gradient = _zeroed(batch, problem.transposed_times(slope, centre).ravel(), free, pull)
    shrink, penalty_conjugate = _penalty_conjugate(regularizer, -dual_gradient, alpha)
    # A penalty other than the elastic net is never shown the intercepts.
    balanced = ~jnp.any((dual_gradient[free] != 0) & inside & (pull == 0))

    y, slope = problem.by_output(problem.y), shrink * slope
    by_row = conjugate(safe_divide(slope, weights[None]).T, y.T).reshape(len(weights), -1).sum(-1)
    rows = jnp.where(weights > 0, weights * by_row, 0) - jnp.sum(slope * problem.offset, 0)
    dual = jnp.where(balanced, -rows.sum() - penalty_conjugate, -jnp.inf)
    return _Evidence(loss, gradient, 0 * loss, dual, jnp.sum(jnp.abs(rows) + jnp.abs(terms.value)))


def _for_least_squares(
    batch: Batch,
    smooth: SingleOutput | Moments,
    regularizer: Regularizer,
    alpha: Array,
    w: Array,
    b: Array,
) -> _Evidence:
    """The dual point is the centred residual, shrunk, so its value follows from the loss's own."""
    point = jax.tree.map(lambda leaf: leaf[0, 0], smooth.evaluate(w[None, None], b[None, None]))
    centred = point.gradient - batch.mean[0] * point.intercept_gradient
    shrink, penalty_conjugate = _penalty_conjugate(regularizer, -centred, alpha)
    at_best_intercept = point.loss - point.intercept_gradient**2 / 2
    dual = shrink * ((2 - shrink) * at_best_intercept - dot(centred, w)) - penalty_conjugate
    # The residuals are differences of terms this large, and Gram matrices square them first.
    reach = jnp.sum(jnp.sqrt(batch.variance[0]) * jnp.abs(w)) + batch.baseline.slope[0]
    size = reach * (reach if isinstance(smooth, Moments) else jnp.sqrt(2 * point.loss))
    return _Evidence(
        jnp.maximum(point.loss, 0), point.gradient, point.intercept_gradient, dual, size
    )


def _on_smooth_piece(regularizer: Regularizer, alpha: Array, w: Array) -> tuple[Array, Array]:
    """Which coefficients are, and the penalty's slope there. Only an elastic net's is known."""
    inside = (w > regularizer.lower) & (w < regularizer.upper)
    if not regularizer.is_elastic_net:
        return inside, jnp.zeros_like(w)
    l1, l2 = alpha * regularizer.l1, alpha * regularizer.l2
    return inside & ((w != 0) | (l1 == 0)), l1 * jnp.sign(w) + l2 * w


def _balanced(
    total: Callable[[_OfRows], Any],
    intercept_gradient: Array,
    per_curvature: Array,
    free_columns: Array,
    movable: Array,
    pull: Array,
) -> _OfRows:
    """The slopes after a Newton step on the intercept and unpenalized columns.

    A dual point must be orthogonal to those. Correcting each row in proportion to its curvature
    keeps it inside the domain of the conjugate.
    """

    def levelled(part: SingleOutput, terms: RowTerms) -> Array:
        return terms.slope - terms.curvature * per_curvature * intercept_gradient

    if not len(free_columns):
        return levelled

    def free(part: SingleOutput) -> Design:
        return part.X.take_columns(free_columns)

    def model(part: SingleOutput, terms: RowTerms) -> tuple[Array, Array]:
        gradient = free(part).transposed_times(levelled(part, terms))
        return free(part).gram(terms.curvature, mean), gradient

    mean = per_curvature * total(lambda part, terms: free(part).transposed_times(terms.curvature))
    hessian, gradient = total(model)
    step = _newton_step(hessian, gradient + pull, movable)
    return lambda part, terms: (
        levelled(part, terms) - terms.curvature * (free(part).times(step) - dot(mean, step))
    )


def _newton_step(hessian: Array, gradient: Array, movable: Array) -> Array:
    scale = jnp.where(movable, safe_divide(1, jnp.sqrt(jnp.diagonal(hessian))), 0)
    inverse = linalg.pseudo_inverse(hessian * jnp.outer(scale, scale))
    return scale * dot(inverse, scale * gradient)


def _zeroed(batch: Batch, gradient: Array, free_columns: Array, pull: Array) -> Array:
    """With zeros for those unpenalized columns at which it is only rounding error."""
    noise = 256 * epsilon(gradient) * spread_of(batch.variance[0]) * batch.baseline.slope[0]
    is_free = jnp.zeros(len(gradient), bool).at[free_columns].set(pull == 0)
    return jnp.where(is_free & (jnp.abs(gradient) <= noise), 0, gradient)


def _loss_conjugate(problem: SingleOutput, weighted_slope: Array) -> tuple[Array, Array]:
    """The conjugate of the mean loss as a function of `X @ w + b`, and the size of its terms."""
    conjugate, weights = problem.loss_in(0)._traits.conjugate, problem.weights[0]
    assert conjugate is not None
    slope = safe_divide(weighted_slope, weights)
    rows = jnp.where(weights > 0, weights * conjugate(slope, problem.y), 0)
    rows -= weighted_slope * problem.offset
    return rows.sum(), jnp.abs(rows).sum()


def _penalty_conjugate(regularizer: Regularizer, slope: Array, alpha: Array) -> tuple[Array, Array]:
    """The factor that brings `slope` to where the conjugate is finite, and the conjugate there."""
    if not regularizer.is_elastic_net:
        return _custom_conjugate(regularizer, slope / regularizer.scale, alpha)
    l1, l2 = alpha * regularizer.l1, alpha * regularizer.l2
    edge = jnp.where(slope > 0, regularizer.upper, regularizer.lower)
    endless = (l2 == 0) & jnp.isinf(edge)
    shrink = jnp.min(safe_divide(l1, jnp.abs(slope), 1), where=endless, initial=1)
    excess = jnp.where(endless, 0, soft_threshold(shrink * slope, l1))
    best = regularizer.clip(
        jnp.where(l2 > 0, safe_divide(excess, l2), jnp.where(excess == 0, 0, edge))
    )
    return shrink, jnp.sum(shrink * slope * best - l1 * jnp.abs(best) - l2 * best**2 / 2)


def _custom_conjugate(regularizer: Regularizer, slope: Array, alpha: Array) -> tuple[Array, Array]:
    """Bounds are ignored, which can only loosen the gap."""
    penalty = regularizer.penalty
    as_it_is, dual_norm = penalty.conjugate(slope, alpha), penalty.alpha_max(slope)
    one = jnp.ones_like(alpha)
    if as_it_is is None:
        return one, one * jnp.inf
    if dual_norm is None:
        return one, as_it_is
    inside = jnp.minimum(safe_divide(alpha, dual_norm, 1), 1) * (1 - 8 * epsilon(slope))
    shrink = jnp.where(jnp.isfinite(as_it_is), one, inside)
    return shrink, jnp.asarray(penalty.conjugate(shrink * slope, alpha))
