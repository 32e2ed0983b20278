"""Derivatives of a fit, from its optimality conditions. No solver is ever differentiated."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import with_derivatives
from jaxreg.engine.derivatives.fixed_point import at_fixed_point, penalty_stand_in
from jaxreg.engine.derivatives.rules import has_derivatives, refuse_derivatives
from jaxreg.engine.derivatives.support import Params, on_support
from jaxreg.engine.objective.batch import Batch, Lanes, Task, pose
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.smooth import Smooth
from jaxreg.engine.plan import Plan


def differentiable(
    plan: Plan, task: Task, weights: Array, alphas: Array, lanes: Lanes
) -> tuple[Lanes, Float[Array, "folds lanes"]]:
    """`lanes` as functions of the other arguments, and a stand-in for their objectives."""
    problem, regularizer, variance = _pose(task, weights)
    found = lanes.coef, lanes.intercept
    if has_derivatives(lambda w: task.penalty.prox(w, alphas[0, 0], alphas[0, 0]), task.lower):
        params = _implicit(plan, problem, regularizer, variance, alphas, found)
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
    # This is false for the intercepts of a multi-output model too.
    free = ~jnp.broadcast_to(task.penalty._penalized(variance.shape[1]), variance.shape)
    pinned = jax.vmap(Regularizer.holding)(
        regularizer, free, regularizer.clip(jnp.zeros_like(variance))
    )
    found, alpha = (batch.null.coef, batch.null.intercept), jnp.zeros_like(batch.null.loss)
    null = problem.evaluate(*_implicit(plan.as_lasso(), problem, pinned, variance, alpha, found))
    null, regularizer, variance = jax.tree.map(
        _floats_with_derivatives,
        (batch.null, batch.regularizer, batch.variance),
        (null, regularizer, variance),
    )
    return batch._replace(null=null, regularizer=regularizer, variance=variance)


def _pose(task: Task, weights: Array) -> tuple[Smooth, Regularizer, Float[Array, "folds p"]]:
    problem, regularizer, _, variance = pose(task, weights)
    return replace(problem, every_row=True), regularizer, variance


def _implicit(
    plan: Plan,
    problem: Any,
    regularizer: Regularizer,
    variance: Array,
    alphas: Array,
    found: Params,
) -> Params:
    if plan.penalty.is_net and plan.outputs is None and not plan.coupled:
        return on_support(plan, problem, regularizer, variance > 0, alphas, found)
    over_folds = jax.vmap(jax.vmap(partial(at_fixed_point, problem), (None, None, None, 0, 0)))
    return over_folds(jnp.arange(len(variance)), variance, regularizer, alphas, found)


def _floats_with_derivatives(value: Array, stand_in: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return with_derivatives(value, stand_in)


def _penalty_value(regularizer: Regularizer, alpha: Array, w: Array) -> Array:
    if regularizer.has_weights:
        return regularizer.value(w, alpha)
    return penalty_stand_in(regularizer.penalty, regularizer.scale * w, alpha)
