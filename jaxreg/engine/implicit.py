"""Derivatives of a fit, from its optimality conditions. No solver is ever differentiated."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg.engine.batch import Batch, Lanes, Task, column_moments, spread_of
from jaxreg.engine.implicit_prox import at_fixed_point, penalty_stand_in
from jaxreg.engine.implicit_rules import has_derivatives, refuse_derivatives, with_derivatives
from jaxreg.engine.implicit_support import Params, on_support
from jaxreg.engine.plan import Kind, Plan
from jaxreg.engine.problem import Problem
from jaxreg.engine.regularizer import Regularizer, over_lanes
from jaxreg.penalties import ElasticNet


def differentiable(
    plan: Plan, task: Task, weights: Array, alphas: Array, lanes: Lanes
) -> tuple[Lanes, Float[Array, "folds lanes"]]:
    """`lanes` as functions of the other arguments, and a stand-in for their objectives."""
    problem, regularizer, variance = _pose(task, weights)
    found = lanes.coef, lanes.intercept
    if plan.kind != Kind.CUSTOM:
        params = on_support(plan, problem, regularizer, variance > 0, alphas, found)
    elif has_derivatives(lambda w: task.penalty.prox(w, alphas[0], alphas[0]), task.lower):
        in_fold = jax.vmap(partial(at_fixed_point, problem), (None, None, None, 0, 0))
        over_folds = jax.vmap(in_fold, (0, 0, 0, None, 0))
        params = over_folds(problem.weights, variance, regularizer, alphas, found)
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
    free = jnp.zeros(variance.shape, bool)
    if plan.kind != Kind.CUSTOM:
        free = jax.vmap(lambda fold: fold.l1 + fold.l2 == 0)(regularizer)
    bounds = (jnp.where(free, bound, rest) for bound in (regularizer.lower, regularizer.upper))
    ones = jnp.ones_like(rest)
    pinned = Regularizer(ElasticNet(ones[:, 0], ones), ones, *bounds)
    found: Params = batch.null.coef, batch.null.intercept
    alone, alpha = replace(plan, kind=Kind.LASSO), jnp.zeros(1, rest.dtype)
    null = problem.evaluate(*on_support(alone, problem, pinned, variance > 0, alpha, found))
    null, regularizer, variance = jax.tree.map(
        _floats_with_derivatives,
        (batch.null, batch.regularizer, batch.variance),
        (null, regularizer, variance),
    )
    return batch._replace(null=null, regularizer=regularizer, variance=variance)


def _floats_with_derivatives(value: Array, stand_in: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return with_derivatives(value, stand_in)


def _pose(task: Task, weights: Array) -> tuple[Problem, Regularizer, Float[Array, "folds p"]]:
    """The part of `set_up` that defines the objective, and each column's variance."""
    weights = weights / weights.sum(-1, keepdims=True)
    problem = Problem(task.X, task.y, task.offset, weights, task.fit_intercept, task.loss)
    _, mean_square, variance = column_moments(task.X, weights)
    scale = jnp.where(task.standardize, spread_of(variance), 1)
    regularizer = jax.vmap(lambda s: Regularizer(task.penalty, s, task.lower, task.upper))(scale)
    return problem, regularizer, jnp.where(task.fit_intercept, variance, mean_square)


def _penalty_value(regularizer: Regularizer, alpha: Array, w: Array) -> Array:
    if regularizer.is_elastic_net:
        return regularizer.value(w, alpha)
    return penalty_stand_in(regularizer.penalty, regularizer.scale * w, alpha)
