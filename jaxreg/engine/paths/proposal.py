"""Propose each lane's next point: the minimum of its quadratic model, over a working set."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, program, safe_divide
from jaxreg.engine.hessian.base import (
    FULL_LIFT,
    FromRows,
    Hessian,
    Reference,
    RowHessian,
    StoredHessian,
    row_hessian,
    take,
    weighted_hessian,
)
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.objective.multi_output_lanes import costless
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.robust import LIFT_DAMPING, damped_curvature
from jaxreg.engine.subproblem.base import Models, Subsolver
from jaxreg.engine.window import MAX_BACKTRACK, SAFETY, Goal, Trial, Window
from jaxreg.penalties.selective import Selective


def hessian_lane(goal: Goal, window: Window) -> Array:
    """Mid-window while all goes well. Else the first unfinished lane, to be sure of progress."""
    rank = jnp.cumsum(window.active(goal), 1)
    place = jnp.where(window.age > 0, 1, (rank[:, -1] + 1) // 2)
    return jnp.argmax(rank >= place[:, None], 1)


def hessian_for(batch: Batch, goal: Goal, window: Window) -> tuple[Hessian, Reference]:
    hessian, reference = _hessian_without_data(batch, goal, window)
    return _holding(hessian, batch.problem), reference


def _holding(hessian: FromRows, problem: Any) -> FromRows:
    if isinstance(hessian, MultiOutputHessian):
        return hessian._replace(problem=problem)
    return hessian._replace(X=problem and problem.X)


@program()
def _hessian_without_data(batch: Batch, goal: Goal, window: Window) -> tuple[FromRows, Reference]:
    """A program copies whatever it returns."""
    active, lane = window.active(goal), hessian_lane(goal, window)
    point, damping = jax.tree.map(
        lambda leaf: leaf[jnp.arange(len(lane)), lane], (window.point, window.damping)
    )
    is_own = jnp.arange(active.shape[1])[None] == lane[:, None]
    hessian_at = row_hessian if goal.baseline.robust is None else _robust_hessian
    hessian = hessian_at(batch, point.coef, point.intercept, damping)
    if isinstance(hessian, MultiOutputHessian) and hessian.coupling is not None:
        largest = jnp.max(window.alphas(goal) * active, 1)
        hessian = hessian._replace(shiftable=jax.vmap(costless)(goal.regularizer, largest))
    return _holding(hessian, None), Reference(is_own, point.curvature)


def _robust_hessian(batch: Batch, coef: Array, intercept: Array, damping: Array) -> RowHessian:
    problem = batch.problem
    weights = damped_curvature(problem, problem.terms(problem.eta(coef, intercept)), damping)
    return weighted_hessian(problem, weights)


@program()
def shared_hessian(batch: Batch, window: Window) -> tuple[StoredHessian, Reference]:
    """The first fold's, in the middle of the window, for all folds and for several rounds."""
    n_folds, width = window.status.shape
    point = jax.tree.map(lambda leaf: leaf[:1, (width - 1) // 2], window.point)
    own = row_hessian(batch.only(0), point.coef, point.intercept, jnp.ones_like(point.loss))
    mean, total, curvature = (
        jnp.repeat(a, n_folds, 0) for a in (own.mean, own.total, point.curvature)
    )
    hessian = StoredHessian(own.block(jnp.array(0), None)[None], mean, total)
    return hessian, Reference(jnp.zeros((n_folds, width), bool), curvature)


@program(static_argnames=("method", "folds_at_once"))
def propose(
    method: Subsolver,
    hessian: Hessian,
    reference: Reference | None,
    goal: Goal,
    window: Window,
    folds: AnyArray,
    folds_at_once: int,
) -> Trial:
    """For some of the `folds`. `reference` is None for a Hessian that is the same everywhere."""
    point, all_alphas, active = window.point, window.alphas(goal), window.active(goal)
    if reference is None:
        stiffness = jnp.ones(active.shape, point.loss.dtype)
        reference = Reference(jnp.ones_like(active), stiffness[:, 0])
    else:  # Much of the difference between two lanes' Hessians is one of overall size.
        stiffness = jnp.clip(safe_divide(point.curvature, reference.curvature[:, None], 1), 0.25, 4)
    backtrack = jnp.minimum(window.damping, MAX_BACKTRACK) * jnp.maximum(
        window.damping / FULL_LIFT, 1
    )
    if goal.baseline.robust is not None:
        own = jnp.maximum(window.damping / LIFT_DAMPING, 1)
        backtrack = jnp.where(reference.is_own, own, backtrack)
    if goal.regularizer.is_concave:
        # The way to another local minimum may lead uphill, so the model itself must be timid.
        stiffness, backtrack = stiffness * backtrack, jnp.ones_like(backtrack)
    target = goal.baseline.allowance(point.loss, SAFETY * window.tolerance(goal))

    def for_fold(fold: Array) -> Trial:
        by_fold = goal.regularizer, point, all_alphas
        regularizer, here, alphas = jax.tree.map(lambda leaf: leaf[fold], by_fold)
        columns = _working_set(
            method.working_set, regularizer, here.coef, here.gradient, alphas, active[fold]
        )
        mean, start = take(hessian.mean[fold], columns), take(here.coef, columns)
        models = Models(
            coef=start,
            gradient=take(here.gradient, columns) - here.intercept_gradient[:, None] * mean[None],
            stiffness=stiffness[fold],
            alphas=alphas,
            active=active[fold],
            max_steps=goal.max_iter - window.n_iter[fold],
            target=target[fold],
            height=goal.baseline.height[fold],
            regularizer=regularizer.take(columns),
        )
        found = method.minimize(models, hessian, fold, columns)
        stride = jnp.where(models.active, 1 / backtrack[fold], 0)
        partway = jnp.where(
            stride[:, None] > 0, start + stride[:, None] * (found.coef - start), start
        )
        coef = jnp.where(stride[:, None] == 1, found.coef, partway)

        penalty = jax.vmap(models.regularizer.value)
        lift = -stride * here.intercept_gradient / (models.stiffness * hessian.total[fold])
        lift = jnp.where(here.intercept_gradient == 0, 0, lift)
        bend = stride * (stride * models.stiffness * found.bend - lift * here.intercept_gradient)
        slope = jnp.sum(models.gradient * (coef - start), -1) + lift * here.intercept_gradient
        penalties = penalty(start, alphas), penalty(coef, alphas)
        intercept = here.intercept + lift - dot(coef - start, mean)
        prediction = *penalties, slope, bend, found.suboptimality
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
    if isinstance(penalty := regularizer.penalty, Selective):
        scale = regularizer.scale[None]
        pressure = jax.vmap(penalty._scores)(coef * scale, gradient / scale, alphas)
        urgency = jnp.max(pressure, 0, where=active[:, None] & (gradient != 0), initial=0)
    else:
        by_lane = jnp.where(active[:, None], jax.vmap(regularizer.push)(gradient), 0)
        push = reduce(jnp.maximum, by_lane)  # On a CPU, `max` over so few rows is far slower.
        urgency = safe_divide(push, regularizer.l1, jnp.inf)
    in_use = jnp.any((coef != 0) & active[:, None], 0)
    # Only the order matters, and the search is several times faster in single precision.
    largest = jnp.max(urgency, where=jnp.isfinite(urgency), initial=0)
    score = jnp.minimum(safe_divide(urgency, largest + (largest == 0)), 2)
    score = jnp.where(in_use, 3, jnp.where(regularizer.lower < regularizer.upper, score, -1))
    return lax.top_k(score.astype(jnp.float32), size)[1]
