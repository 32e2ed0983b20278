"""Derivatives of a fit, from its optimality conditions. No solver is ever differentiated."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import with_derivatives
from jaxreg.engine.derivatives.fixed_point import (
    at_fixed_point,
    joint_fixed_point,
    penalty_stand_in,
)
from jaxreg.engine.derivatives.rules import has_derivatives, refuse_derivatives
from jaxreg.engine.derivatives.support import Params, on_support
from jaxreg.engine.objective.batch import Batch, Lanes, Task, pose
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.plan import Kind, Plan
from jaxreg.penalties import ElasticNet


def differentiable(
    plan: Plan, task: Task, weights: Array, alphas: Array, lanes: Lanes
) -> tuple[Lanes, Float[Array, "folds lanes"]]:
    """`lanes` as functions of the other arguments, and a stand-in for their objectives."""
    problem, regularizer, variance = _pose(task, weights)
    found = lanes.coef, lanes.intercept
    if plan.kind != Kind.CUSTOM and plan.outputs is None:
        params = on_support(plan, problem, regularizer, variance > 0, alphas, found)
    elif has_derivatives(lambda w: task.penalty.prox(w, alphas[0, 0], alphas[0, 0]), task.lower):
        params = _at_fixed_points(plan, problem, variance, regularizer, alphas, found)
    else:
        inputs = task, weights, alphas, problem.evaluate(*found).loss
        params = refuse_derivatives("the penalty's prox", found, inputs)
    coef, intercept = with_derivatives(found, params)
    penalty = over_lanes(_penalty_value, regularizer, alphas, coef)
    objective = problem.evaluate(coef, intercept).loss + penalty
    return lanes._replace(coef=coef, intercept=intercept), objective


def differentiable_null(plan: Plan, task: Task, weights: Array, batch: Batch) -> Batch:
    """`batch`, with derivatives for all that the default grid is read from."""
    problem, regularizer, variance = _pose(task, weights)
    rest = regularizer.clip(jnp.zeros_like(variance))
    free = ~jnp.broadcast_to(task.penalty._penalized(variance.shape[1]), variance.shape)
    if plan.outputs is not None:
        free = free.at[:, plan.columns :: plan.columns + 1].set(True)
    bounds = (jnp.where(free, bound, rest) for bound in (regularizer.lower, regularizer.upper))
    ones = jnp.ones_like(rest)
    pinned = Regularizer(ElasticNet(ones[:, 0], ones), ones, *bounds)
    found: Params = batch.null.coef, batch.null.intercept
    alone, alpha = replace(plan, kind=Kind.LASSO), jnp.zeros_like(batch.null.loss)
    if plan.outputs is None:
        null = problem.evaluate(*on_support(alone, problem, pinned, variance > 0, alpha, found))
    else:
        null = problem.evaluate(*_at_fixed_points(plan, problem, variance, pinned, alpha, found))
    null, regularizer, variance = jax.tree.map(
        _floats_with_derivatives,
        (batch.null, batch.regularizer, batch.variance),
        (null, regularizer, variance),
    )
    return batch._replace(null=null, regularizer=regularizer, variance=variance)


def _at_fixed_points(
    plan: Plan,
    problem: Any,
    variance: Array,
    regularizer: Regularizer,
    alphas: Array,
    found: Params,
) -> Params:
    in_lane = partial(at_fixed_point if plan.outputs is None else joint_fixed_point, problem)
    over_folds = jax.vmap(jax.vmap(in_lane, (None, None, None, 0, 0)))
    return over_folds(jnp.arange(len(variance)), variance, regularizer, alphas, found)


def _floats_with_derivatives(value: Array, stand_in: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return with_derivatives(value, stand_in)


def _pose(task: Task, weights: Array) -> tuple[Any, Regularizer, Float[Array, "folds p"]]:
    """The part of `set_up` that defines the objective, and each column's variance."""
    problem, scale, _, variance = pose(task, weights)
    regularizer = jax.vmap(lambda s: Regularizer(task.penalty, s, task.lower, task.upper))(scale)
    return replace(problem, every_row=True), regularizer, variance


def _penalty_value(regularizer: Regularizer, alpha: Array, w: Array) -> Array:
    if regularizer.is_elastic_net:
        return regularizer.value(w, alpha)
    return penalty_stand_in(regularizer.penalty, regularizer.scale * w, alpha)
