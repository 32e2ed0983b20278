"""The proximal Newton method (Lee, Sun and Saunders, 2014), for a window of lanes at a time.

    d = argmin gradient'd + d'H d / 2 + regularizer(w + d),        w <- w + d / damping

A round takes `H` from the route's source, finds each lane's `d` by its subsolver (`proposal.py`),
and judges them all in one pass (`acceptance.py`, which has the stopping rule). A plain call runs
the rounds from the host, and revises the route after each. A trace runs its first route in a loop.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, namespace, padded_rows, pick, program, to_host
from jaxreg._runtime.threads import side_by_side
from jaxreg.design import Design
from jaxreg.engine.hessian.base import Source
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.hessian.shared import in_float32
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Point
from jaxreg.engine.paths.acceptance import advance
from jaxreg.engine.paths.base import Job, Stop
from jaxreg.engine.paths.proposal import propose
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.route import Route, choose_route, revise_route
from jaxreg.engine.window import Goal, RoundSummary, Trial, Window, open_window

log = logging.getLogger("jaxreg")

# Float32 needs a tolerance no finer than its own, and numbers whose squares are within its range.
LEAST_FLOAT32_TOL, FLOAT32_RANGE, LARGEST_LOSS_OVER_HEIGHT = 1e-7, 1e12, 4


@dataclass(frozen=True)
class Rounds:
    plan: Plan
    batch: Batch
    goal: Goal
    moments: Moments | None
    stop: Stop | None

    @classmethod
    def of(cls, job: Job) -> Self:
        batch, (tol, max_iter, stop) = job.batch, job.limits
        plan = replace(job.plan, n_folds=len(batch.mean), stores_grams=job.moments is not None)
        plan = plan if plan.traced else _measured(plan, job)
        xp, reach = namespace(job.alphas, tol, max_iter), choose_route(plan).reach
        alphas, tol, reach = (xp.asarray(a, batch.mean.dtype) for a in (job.alphas, tol, reach))
        spread = np.sqrt(to_host(batch.variance)) if plan.collinear else None
        numbers = alphas, tol, xp.asarray(max_iter, np.int32), reach, np.True_, spread
        numbers = jax.device_put(numbers)
        return cls(
            plan, batch, Goal(batch.regularizer, batch.baseline, *numbers), job.moments, stop
        )

    @cached_property
    def _rounded_X(self) -> Design:
        return in_float32(self.batch.problem.X)

    def within(self, regularizer: Regularizer) -> Self:
        return replace(self, goal=self.goal._replace(regularizer=regularizer))

    def run(
        self, start: Point, has_minimum: Array, on_progress: Callable[[int], None] = lambda _: None
    ) -> tuple[Window, Lanes]:
        plan, given = self.plan, (self.plan, self.batch, self.goal, self.moments)
        route = choose_route(plan, Progress() if plan.traced else _at_start(self.goal, start))
        summary = RoundSummary(0, route.progress.support, 0)
        source = route.hessian(*given)
        window, results = open_window(start, has_minimum, route.window, plan.n_alphas)
        if plan.traced:
            return lax.while_loop(
                lambda state: state[0].cursor < plan.n_alphas,
                lambda state: self._round(route, source, summary, *state)[:2],
                (window, results),
            )
        while summary.cursor < plan.n_alphas:
            if type(source) is not route.hessian:
                window, source = source.leave(window), route.hessian(*given)
            window, results, summary = self._round(route, source, summary, window, results)
            summary = to_host(summary)
            route = revise_route(plan, route, summary)
            on_progress(int(summary.cursor))
        return window, results

    def _round(
        self, route: Route, source: Source, summary: RoundSummary, window: Window, results: Lanes
    ) -> tuple[Window, Lanes, RoundSummary]:
        log.debug("From alpha %s: %s", summary.cursor, route)
        plan, (hessian, reference) = self.plan, source.hessian(window, summary)
        # Folds that are solved as one batch share their passes.
        share = plan.costs.rereads and hessian.reads_rows
        at_once = plan.n_folds if share else route.folds_at_once
        goal, patience = self.goal, np.int32(route.patience)
        if route.subsolver.rounds_data:
            goal = goal._replace(polish=jax.device_put(np.False_))
            hessian = replace(hessian, X=self._rounded_X) if hessian.reads_rows else hessian

        def for_folds(folds: np.ndarray) -> Trial:
            return propose(
                route.subsolver, hessian, reference, goal, window, folds, patience, at_once
            )

        size = -(-plan.n_folds // route.threads)
        trials = side_by_side(for_folds, list(padded_rows(plan.n_folds, size)))
        tried = source.evaluated(window, trials, summary)
        kind = plan.least_squares, plan.least_squares and route.subsolver.certifies
        window, results, summary = advance(
            source.evaluator, goal, window, trials, results, tried, *kind
        )
        if self.stop is None:
            return window, results, summary
        cursor = _skip_to_end(self.stop, results.coef, window.cursor)
        return window._replace(cursor=cursor), results, summary._replace(cursor=cursor)


@program()
def _skip_to_end(stop: Stop, coef: Float[Array, "folds lanes p"], cursor: Array) -> Array:
    return jnp.where(stop.reached(coef, cursor), coef.shape[1], cursor)


def _at_start(goal: Goal, start: Point) -> Progress:
    """On the host, where it compiles nothing. Only the weights of an elastic net foretell."""
    regularizer, alphas, coef, gradient = to_host(
        (goal.regularizer, goal.alphas, start.coef, start.gradient)
    )
    support = int(np.count_nonzero(coef, -1).max())
    if not regularizer.has_weights:
        return Progress(support)
    violates = np.abs(gradient[:, 0]) > alphas[:, :1] * pick(regularizer, 0).l1
    return Progress(support, int(np.sum(violates & (coef[:, 0] == 0), -1).max()))


def _measured(plan: Plan, job: Job) -> Plan:
    """Only a lane's own Hessian, in float64, can show that an unpenalized loss has no minimum."""
    batch, penalized = job.batch, bool(job.alphas.all())
    variance, loss, baseline = to_host((batch.variance, batch.null.loss, batch.baseline))
    sizes = np.append(variance[variance > 0], baseline.height)
    in_range = np.all((sizes > 1 / FLOAT32_RANGE) & (sizes < FLOAT32_RANGE))
    resolved = np.all(np.abs(loss[:, 0]) <= LARGEST_LOSS_OVER_HEIGHT * baseline.height)
    resolved &= job.limits.tol >= LEAST_FLOAT32_TOL
    return replace(
        plan,
        folds_alike=penalized and spreads_are_alike(variance),
        suits_float32=penalized and bool(in_range and resolved),
        robust=baseline.robust is not None,
        sharp=baseline.robust is not None and bool(baseline.robust.sharp.any()),
    )


def spreads_are_alike(variance: Float[AnyArray, "folds p"]) -> bool:
    """Not if a column owes its spread to a few rows, which one of the folds lacks."""
    return bool(np.all((variance <= 4 * variance[0]) & (4 * variance >= variance[0])))
