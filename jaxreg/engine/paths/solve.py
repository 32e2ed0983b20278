"""Solve a batch of folds along a grid of alphas, by the path solver that its route names."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import namespace, program, select, to_host
from jaxreg.engine.hessian.collinearity import lost_directions
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.smooth import Point
from jaxreg.engine.paths.base import Job, Limits, PathSolver, Start
from jaxreg.engine.paths.given_solver import by_given_solver
from jaxreg.engine.paths.least_squares import solve_unpenalized
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.paths.screening import screen
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import PathMethod, choose_route
from jaxreg.engine.window import Goal, open_window


def _by_rounds(run: Callable[..., Lanes], job: Job) -> Lanes:
    alphas, has_minimum = job.alphas, job.batch.has_minimum
    if job.plan.zeros_by_qr:  # The rounds are given something trivial to do in those lanes.
        xp, has_minimum = namespace(alphas), to_host(has_minimum) & (alphas[:, 0] > 0)
        least = xp.where(alphas > 0, alphas, alphas[:, :1]).min(1, keepdims=True)
        job = job._replace(alphas=xp.maximum(alphas, least))
    rounds, start = Rounds.of(job), job.batch.null
    if job.start is not None:
        start = _better_start(job.batch, rounds.goal, job.start)
    return run(rounds, start, has_minimum, job.on_progress)


def _only_room(job: Job) -> Lanes:
    """`solve_path` fills it, as it does the lanes of any alpha of zero."""
    return open_window(job.batch.null, job.batch.has_minimum, 1, job.plan.n_alphas)[1]


PATH_SOLVERS: dict[PathMethod, PathSolver] = {
    PathMethod.GIVEN_SOLVER: by_given_solver,
    PathMethod.QR: _only_room,
    PathMethod.SCREENING: partial(_by_rounds, screen),
    PathMethod.PROXIMAL_NEWTON: partial(_by_rounds, lambda *given: Rounds.run(*given)[1]),
}


def solve_path(job: Job) -> Lanes:
    plan = replace(job.plan, stores_grams=job.moments is not None)
    if plan.unpenalized and plan.penalty.is_ridge and not plan.traced:
        plan = plan.as_lasso()
    lanes = PATH_SOLVERS[choose_route(plan).path](job._replace(plan=plan))
    return solve_unpenalized(job.batch, job.alphas, lanes) if plan.zeros_by_qr else lanes


def fit_free_columns(plan: Plan, batch: Batch, limits: Limits) -> Batch:
    """The batch with its null model extended to the unpenalized columns.

    That model sets the top of the default grid. And a penalized objective has a minimum exactly
    when this model does, since only these columns can grow at no cost.
    """
    if plan.penalty.free == ():
        return batch
    rounds = unpenalized(plan, batch, _pin_penalized(batch.regularizer), limits)
    window, found = rounds.run(batch.null, batch.has_minimum)
    has_minimum = to_host(found.status)[:, 0] != Status.NO_MINIMUM
    return batch._replace(null=window.point, has_minimum=has_minimum)


def unpenalized(
    plan: Plan, batch: Batch, within: Regularizer, limits: Limits, moments: Moments | None = None
) -> Rounds:
    """For a fit at an alpha of zero, `within` those bounds."""
    lost = not plan.traced and lost_directions(batch, within, 0.0) is not None
    plan = replace(plan.as_lasso(), n_alphas=1, bounded=True, positive=False, collinear=lost)
    given = np.zeros((len(batch.mean), 1)), limits._replace(stop=None)
    return Rounds.of(Job(plan, batch, *given, moments=None if lost else moments)).within(within)


@program()
@jax.vmap
def _pin_penalized(regularizer: Regularizer) -> Regularizer:
    zeros = jnp.zeros_like(regularizer.scale)
    return regularizer.holding(~regularizer.penalty._penalized(len(zeros)), regularizer.clip(zeros))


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
