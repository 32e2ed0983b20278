"""What can be said of a finished fit from the data alone, whichever solver found it.

    gap = objective - dual + rounding,        for the dual point of `duality.py`
    residual = max(KKT violation_j / spread_j, |intercept gradient|) / (the null model's slope)

A fit is `proven` if `gap <= tol * height`. Where the penalty cannot give its KKT violation, that is
`|w - prox(w - step * gradient)| / step`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, epsilon, even_share, pick, program, safe_divide, spread_of
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Evaluator, FoldScales


class Certificate(NamedTuple):
    objective: Float[Array, "*paths lanes"]
    residual: Float[Array, "*paths lanes"]
    gap: Float[Array, "*paths lanes"]
    proven: Bool[Array, "*paths lanes"]  # The gap alone shows convergence.


@program(static="lanes_at_once", once=True)
def certify(
    batch: Batch,
    fold: Array | int,
    alphas: Array,
    coef: Float[Array, "lanes p"],
    intercept: Array,
    free_columns: Int[AnyArray, " f"],
    tol: Array,
    lanes_at_once: int,
    expansion: Evaluator | None = None,
) -> Certificate:
    """For the lanes of one fold. The other arguments are as in `FoldScales`."""
    problem, (regularizer, mean, variance, baseline) = (
        batch.problem.only(fold),
        pick(batch[1:5], fold),
    )
    expansion = None if expansion is None else expansion.only(fold)
    scales = FoldScales(regularizer, mean, variance, baseline.slope, free_columns, expansion)
    spread, slope_size = spread_of(variance), jnp.where(baseline.slope > 0, baseline.slope, 1)

    def for_lane(lane: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        alpha, w, b = lane
        found = problem.evidence(scales, alpha, w, b)
        objective = found.loss + regularizer.value(w, alpha)
        curvature = safe_divide(baseline.slope**2, 2 * baseline.height, 1)
        steps = 1 / (curvature * regularizer.metric(spread) ** 2)
        if problem.outputs > 1 and not regularizer.penalty.convex:
            steps /= 4 * len(w)  # A long step would jump from a stationary point to another.
        violation = regularizer.violation(w, found.gradient, alpha, steps)
        worst = jnp.maximum(jnp.max(violation / spread), jnp.abs(found.intercept_gradient))
        rounding = 8 * epsilon(w) * (found.size + jnp.abs(objective))
        gap = jnp.maximum(objective - found.dual, 0) + rounding
        return objective, worst / slope_size, jnp.where(jnp.isnan(gap), jnp.inf, gap)

    lanes = alphas, coef, intercept
    objective, residual, gap = lax.map(for_lane, lanes, batch_size=lanes_at_once)
    proven = gap <= tol * jnp.abs(objective - baseline.perfect)
    return Certificate(objective, residual, gap, proven & jnp.isfinite(objective))


@program(static="lanes_at_once")
def certify_each(
    batch: Batch,
    folds: Int[AnyArray, " paths"],
    alphas: Float[Array, "paths lanes"],
    coef: Float[Array, "folds lanes p"],
    intercept: Array,
    free_columns: Int[AnyArray, " f"],
    tol: AnyArray,
    lanes_at_once: int,
    expansion: Evaluator | None,
) -> Certificate:
    """For several of the folds, whose lanes share their passes."""
    of_each = min(lanes_at_once, alphas.shape[1])

    def for_path(path: tuple[Array, Array]) -> Certificate:
        fold, own = path
        fits = coef[fold], intercept[fold]
        return certify(batch, fold, own, *fits, free_columns, tol, of_each, expansion)

    return lax.map(
        for_path, (folds, alphas), batch_size=even_share(len(folds), lanes_at_once // of_each)
    )
