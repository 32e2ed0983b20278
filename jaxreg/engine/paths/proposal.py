"""Propose each lane's next point: the minimum of its quadratic model, over a working set.

A Hessian that was taken at another lane is scaled by `stiffness`, the ratio of the two lanes' mean
curvatures. The intercept is eliminated: with `g` for its gradient, the model's gradient is
`gradient - g mean`, and a step `d` moves it by `-g / (stiffness total) - mean'd`.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, pick, program, safe_divide
from jaxreg.engine.hessian.base import Reference
from jaxreg.engine.objective.baseline import REWEIGHTING_DAMPING
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import FULL_LIFT, Hessian, take
from jaxreg.engine.subproblem.base import Models, Subsolver
from jaxreg.engine.window import ESTIMATE_SHARE, MAX_BACKTRACK, Goal, Trial, Window


@program(static=("subsolver", "folds_at_once"))
def propose(
    subsolver: Subsolver,
    hessian: Hessian,
    reference: Reference | None,
    goal: Goal,
    window: Window,
    folds: AnyArray,
    patience: AnyArray,
    folds_at_once: int,
) -> Trial:
    """For some of the `folds`. `reference` is None for a Hessian that is the same everywhere."""
    point, all_alphas, active = window.point, window.alphas(goal), window.active(goal)
    whole_grid = reference is None and active.shape[1] == goal.n_alphas
    if reference is None:
        stiffness = jnp.ones(active.shape, point.loss.dtype)
        reference = Reference(jnp.ones_like(active), stiffness[:, 0])
    else:  # Much of the difference between two lanes' Hessians is one of overall size.
        stiffness = jnp.clip(safe_divide(point.curvature, reference.curvature[:, None], 1), 0.25, 4)
    backtrack = jnp.minimum(window.damping, MAX_BACKTRACK) * jnp.maximum(
        window.damping / FULL_LIFT, 1
    )
    if goal.baseline.robust is not None:
        own = jnp.maximum(window.damping / REWEIGHTING_DAMPING, 1)
        backtrack = jnp.where(reference.is_own, own, backtrack)
    if goal.regularizer.is_concave:
        # The way to another local minimum may lead uphill, so the model itself must be timid.
        stiffness, backtrack = stiffness * backtrack, jnp.ones_like(backtrack)
    target = goal.baseline.allowance(point.loss, ESTIMATE_SHARE * window.tolerance(goal))

    def for_fold(fold: Array) -> Trial:
        regularizer, here, alphas = pick((goal.regularizer, point, all_alphas), fold)
        columns = _working_set(
            subsolver.working_set, regularizer, here.coef, here.gradient, alphas, active[fold]
        )
        g = here.intercept_gradient
        mean, start = take(hessian.mean[fold], columns), take(here.coef, columns)
        models = Models(
            coef=start,
            gradient=take(here.gradient, columns) - g[:, None] * mean[None],
            stiffness=stiffness[fold],
            alphas=alphas,
            active=active[fold],
            max_steps=jnp.minimum(goal.max_iter - window.n_iter[fold], patience),
            target=target[fold],
            height=goal.baseline.height[fold],
            regularizer=regularizer.take(columns),
            served=goal.alphas[fold] if whole_grid else alphas / stiffness[fold],
        )
        found = subsolver.minimize(models, hessian, fold, columns)
        stride = jnp.where(models.active, 1 / backtrack[fold], 0)
        partway = jnp.where(
            stride[:, None] > 0, start + stride[:, None] * (found.coef - start), start
        )
        coef = jnp.where(stride[:, None] == 1, found.coef, partway)

        penalty = jax.vmap(models.regularizer.value)
        lift = -stride * g / (models.stiffness * hessian.total[fold])
        lift = jnp.where(g == 0, 0, lift)
        curvature = stride * (stride * models.stiffness * found.step_curvature - lift * g)
        slope = jnp.sum(models.gradient * (coef - start), -1) + lift * g
        penalties = penalty(start, alphas), penalty(coef, alphas)
        intercept = here.intercept + lift - dot(coef - start, mean)
        prediction = *penalties, slope, curvature, found.suboptimality
        return Trial(coef, intercept, *prediction, found.n_steps, reference.is_own[fold], columns)

    if folds_at_once == 1:
        return lax.map(for_fold, folds)
    return lax.map(for_fold, folds, batch_size=min(folds_at_once, len(folds)))


def _working_set(
    size: int | None,
    regularizer: Regularizer,
    coef: Array,
    gradient: Array,
    alphas: Array,
    active: Array,
) -> Array | None:
    """The columns in use in any active lane, then those nearest to coming into use."""
    if size is None:
        return None
    urgency = regularizer.scores(coef, gradient, alphas, active)
    in_use = jnp.any((coef != 0) & active[:, None], 0)
    # Only the order matters, and the search is several times faster in single precision.
    largest = jnp.max(urgency, where=jnp.isfinite(urgency), initial=0)
    score = jnp.minimum(safe_divide(urgency, largest + (largest == 0)), 2)
    score = jnp.where(in_use, 3, jnp.where(regularizer.lower < regularizer.upper, score, -1))
    return lax.top_k(score.astype(jnp.float32), size)[1]
