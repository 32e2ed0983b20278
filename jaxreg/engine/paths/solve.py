"""Solve a batch of folds along a grid of alphas."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxreg._runtime import AnyArray, namespace, program, select, to_host
from jaxreg.design import Storage
from jaxreg.engine.hessian.collinearity import lost_directions
from jaxreg.engine.hessian.grams import Moments, moments, moments_in_one_pass
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.single_output import Point
from jaxreg.engine.paths.least_squares import solve_unpenalized
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.paths.screening import Screening
from jaxreg.engine.paths.stopping import Stop, StoppingRounds
from jaxreg.engine.plan import Kind, Plan
from jaxreg.engine.window import Goal, open_window

# Subtracting a fold from the whole may cost a column's variance at most this factor in precision.
MAX_CANCELLATION = 1e4


class Limits(NamedTuple):
    tol: AnyArray
    max_iter: AnyArray
    stop: Stop | None = None


class Start(NamedTuple):
    """A point to start from for each alpha, on the centred problem."""

    coef: Float[Array, "lanes p"]
    intercept: Float[Array, " lanes"]


class HeldOut(NamedTuple):
    """Folds that hold out each row exactly once, after a first that holds out none."""

    rows: Int[Array, "folds m"]
    weights: Float[Array, "folds m"]  # As shares of the weight of all rows.


def fit_free_columns(plan: Plan, batch: Batch, limits: Limits) -> Batch:
    """The batch with its null model extended to the unpenalized columns.

    That model sets the top of the default grid. And a penalized objective has a minimum exactly
    when this model does, since only these columns can grow at no cost.
    """
    if plan.free_columns is not None and not len(plan.free_columns):
        return batch
    alone, goal = unpenalized(plan, batch, _pin_penalized(batch.regularizer), limits)
    window, found = Rounds(alone, batch, goal).run(batch.null, batch.has_minimum)
    has_minimum = to_host(found.status)[:, 0] != Status.NO_MINIMUM
    return batch._replace(null=window.point, has_minimum=has_minimum)


def solve_path(
    plan: Plan,
    batch: Batch,
    alphas: Float[AnyArray, "folds grid"],
    limits: Limits,
    start: Start | None,
    stored: Moments | None,
    on_progress: Callable[[int], None],
) -> Lanes:
    """Each fold's `alphas` run downwards. Lanes beyond `limits.stop` may hold anything."""
    xp = namespace(alphas)
    penalized, has_minimum = alphas, batch.has_minimum
    if plan.solves_zero_directly:
        # The rounds are given something trivial to do in those lanes.
        positive = xp.where(alphas > 0, alphas, alphas[:, :1])
        penalized = xp.maximum(alphas, positive.min(1, keepdims=True))
        has_minimum = to_host(has_minimum) & (alphas[:, 0] > 0)
    if xp is np and not alphas.any():
        plan = replace(plan, kind=Kind.LASSO) if plan.kind == Kind.RIDGE else plan

    if xp is np and plan.solves_zero_directly and not alphas.any():
        _, lanes = open_window(batch.null, has_minimum, 1, plan.n_alphas)
    else:
        goal = goal_for(plan, batch, penalized, limits)
        first = batch.null if start is None else _better_start(batch, goal, start)
        given, stop = (plan, batch, goal, stored), limits.stop
        if plan.screens and stored is None:
            lanes = Screening(plan, batch, goal, stop).run(first, has_minimum, on_progress)
        else:
            rounds = Rounds(*given) if stop is None else StoppingRounds(*given, stop=stop)
            _, lanes = rounds.run(first, has_minimum, on_progress)
    if plan.solves_zero_directly and (xp is jnp or not alphas.all()):
        lanes = solve_unpenalized(batch, alphas, lanes)
    return lanes


def goal_for(plan: Plan, batch: Batch, alphas: AnyArray, limits: Limits) -> Goal:
    dtype, xp = batch.mean.dtype, namespace(alphas, limits.tol, limits.max_iter)
    alphas, tol, reach = (xp.asarray(value, dtype) for value in (alphas, limits.tol, plan.reach))
    numbers = jax.device_put((alphas, tol, xp.asarray(limits.max_iter, np.int32), reach))
    spread = jax.device_put(np.sqrt(to_host(batch.variance))) if plan.collinear else None
    return Goal(batch.regularizer, batch.baseline, *numbers, spread)


def unpenalized(
    plan: Plan, batch: Batch, regularizer: Regularizer, limits: Limits
) -> tuple[Plan, Goal]:
    """For a fit at an alpha of zero, within the bounds of `regularizer`."""
    collinear = not plan.traced and lost_directions(batch, regularizer, 0.0) is not None
    plan = replace(plan.for_free_columns(), collinear=collinear)
    goal = goal_for(plan, batch, np.zeros((len(batch.mean), 1)), limits)
    return plan, goal._replace(regularizer=regularizer)


@program()
@jax.vmap
def _pin_penalized(regularizer: Regularizer) -> Regularizer:
    return regularizer.pin_penalized()


@program()
def _better_start(batch: Batch, goal: Goal, start: Start) -> Point:
    """The given start for the largest alpha, in each fold where it beats the null model."""
    coef = batch.regularizer.clip(jnp.broadcast_to(start.coef[0], batch.mean.shape))[:, None]
    intercept = jnp.where(batch.problem.fit_intercept, start.intercept[0], 0)
    given = batch.problem.evaluate(coef, jnp.full_like(batch.null.intercept, intercept))

    def objective(point: Point) -> Array:
        lanes = batch.regularizer, goal.alphas[:, :1], point.coef
        return point.loss + over_lanes(lambda r, alpha, w: r.value(w, alpha), *lanes)

    return select(objective(given) < objective(batch.null), given, batch.null)


def may_store_moments(plan: Plan, n_folds: int, held_out: HeldOut | None) -> bool:
    by_rows = held_out if plan.storage is Storage.DENSE else None
    return plan.may_store_grams(n_folds, None if by_rows is None else len(by_rows.rows[0]))


def stored_moments(plan: Plan, batch: Batch, held_out: HeldOut | None) -> Moments | None:
    """The folds' Gram matrices, where they save time and lose no accuracy."""
    if not may_store_moments(plan, len(batch.mean), held_out):
        return None
    mean, variance = to_host((batch.mean, batch.variance))
    if np.any((variance > 0) & (variance[0] + mean[0] ** 2 > MAX_CANCELLATION * variance)):
        return None
    if held_out is None or plan.storage is not Storage.DENSE:
        return moments_in_one_pass(batch, held_out is not None)
    return moments(batch, *held_out)
