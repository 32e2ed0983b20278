"""The proximal Newton method (Lee, Sun and Saunders, 2014), for a window of lanes at a time.

    d = argmin gradient'd + d'H d / 2 + regularizer(w + d),        w <- w + d / damping

A round takes `H` from the route's source, finds each lane's `d` by its subsolver (`proposal.py`),
and judges them all in one pass (`acceptance.py`, which has the stopping rule). A plain call runs
the rounds from the host, and revises the route after each. A trace runs those of `stages.py`.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, namespace, pick, program, run_if, to_host
from jaxreg._runtime.programs import ahead
from jaxreg._runtime.threads import side_by_side
from jaxreg.design import Design, Rounded
from jaxreg.engine.hessian.base import Source
from jaxreg.engine.hessian.grams import Moments, keeps_digits
from jaxreg.engine.hessian.shared import SharedHessian, in_float32, reevaluated
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import FromRows, Point
from jaxreg.engine.paths.acceptance import advance
from jaxreg.engine.paths.base import Job, Stop
from jaxreg.engine.paths.proposal import propose
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.route import Route, choose_route, revise_route
from jaxreg.engine.stages import Stage, stages
from jaxreg.engine.window import Goal, RoundSummary, Trial, Window, dealt, open_window, summarize

log = logging.getLogger("jaxreg")
_State = tuple[Window, Lanes, RoundSummary]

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
        plan = replace(plan, robust=batch.baseline.robust is not None)
        if plan.traced:
            reach = stages(plan)[0].route.reach
        else:
            facts = _measured(batch, job.alphas, tol)._asdict()
            plan = replace(plan, **{name: bool(fact) for name, fact in facts.items()})
            reach = choose_route(plan).reach
        xp = namespace(job.alphas, tol, max_iter)
        alphas, tol, reach = (xp.asarray(a, batch.mean.dtype) for a in (job.alphas, tol, reach))
        spread = np.sqrt(to_host(batch.variance)) if plan.collinear else None
        length = np.int32(plan.n_alphas - job.padding)
        numbers = alphas, length, tol, xp.asarray(max_iter, np.int32), reach, np.True_, spread
        goal = Goal(batch.regularizer, batch.baseline, *jax.device_put(numbers))
        return cls(plan, batch, goal, job.moments, stop)

    @cached_property
    def _rounded_X(self) -> Design:
        return in_float32(self.batch.problem.X)

    def _source(self, route: Route) -> Source:
        batch = self.batch
        if route.rounded:
            X = Rounded(**vars(self._rounded_X))
            batch = batch._replace(problem=replace(batch.problem, X=X))
        return route.hessian(self.plan, batch, self.goal, self.moments)

    def within(self, regularizer: Regularizer) -> Self:
        return replace(self, goal=self.goal._replace(regularizer=regularizer))

    def run(
        self, start: Point, has_minimum: Array, on_progress: Callable[[int], None] = lambda _: None
    ) -> tuple[Window, Lanes]:
        if self.plan.traced:
            return self._run_traced(start, has_minimum)
        plan = self.plan
        route = choose_route(plan, _at_start(self.goal, start))
        summary = RoundSummary(0, route.progress.support, 0)
        source = self._source(route)
        window, results = open_window(start, has_minimum, route.window, plan.n_alphas)
        length, last = int(self.goal.length), None
        while summary.cursor < length:
            if last and (last.hessian, last.rounded) != (route.hessian, route.rounded):
                exact = self.batch.problem
                window = reevaluated(exact, window) if last.rounded else source.leave(window)
                source = self._source(route)
            state = summary, window, results
            (window, results, summary), last = self._round(route, source, *state, last), route
            summary = to_host(summary)
            route = revise_route(plan, route, summary)
            on_progress(int(summary.cursor))
        return window, results

    def _run_traced(self, start: Point, has_minimum: Array) -> tuple[Window, Lanes]:
        every = stages(self.plan)
        state = open_window(start, has_minimum, every[0].route.window, self.plan.n_alphas)
        facts = _measured(self.batch, self.goal.alphas, self.goal.tol)
        for stage in every:
            own, route = replace(self, plan=stage.plan), stage.route
            as_hoped = keeps_digits(self.batch) if stage.plan.stores_grams else jnp.array(True)
            if route.hessian is SharedHessian:
                as_hoped &= facts.folds_alike & facts.suits_float32
            if route.subsolver.rounds_data:
                as_hoped &= facts.suits_float32
            state = own._run_stage(stage, as_hoped, *state)
        return state

    def _run_stage(self, stage: Stage, as_hoped: Array, *start: Any) -> tuple[Window, Lanes]:
        route, n_alphas = stage.route, self.plan.n_alphas
        source = self._source(route)
        if route.subsolver.rounds_data and not source.stores_matrix:
            _ = self._rounded_X  # Once, ahead of the loop.

        def goes_on(state: _State) -> Array:
            cursor, support, age, n_steps = state[2]
            in_time = (age <= stage.most_age) & (n_steps < route.patience)
            return as_hoped & (cursor < n_alphas) & (support <= stage.most_support) & in_time

        def one_round(state: _State) -> _State:
            return self._round(route, source, state[2], *state[:2])

        def on_one_hessian(state: _State) -> _State:
            shared = cast(SharedHessian, source)
            shared.renew(state[0], state[2])
            return lax.while_loop(
                lambda own: own[0] | (goes_on(own[1]) & ~shared.is_stale(own[1][2])),
                lambda own: (jnp.array(False), one_round(own[1])),
                (jnp.array(True), state),
            )[1]

        first = *start, summarize(start[0], jnp.zeros((), jnp.int32))
        if not isinstance(source, SharedHessian):
            return lax.while_loop(goes_on, one_round, first)[:2]
        window, results, _ = lax.while_loop(goes_on, on_one_hessian, first)
        return run_if(window.cursor < n_alphas, lambda: source.leave(window), window), results

    def _round(
        self,
        route: Route,
        source: Source,
        summary: RoundSummary,
        window: Window,
        results: Lanes,
        last: Route | None = None,
    ) -> tuple[Window, Lanes, RoundSummary]:
        log.debug("From alpha %s: %s", summary.cursor, route)
        plan, (hessian, reference) = self.plan, source.hessian(window, summary)
        # Folds that are solved as one batch share their passes.
        share = plan.costs.rereads and hessian.reads_rows
        at_once = plan.n_folds if share else route.folds_at_once
        goal, patience = self.goal, np.int32(route.patience)
        if route.subsolver.rounds_data or route.rounded:
            # Ridge regression is held to its normal equations.
            polish = plan.quadratic and plan.penalty.is_ridge
            goal = goal._replace(polish=jax.device_put(np.bool_(polish)))
        if isinstance(hessian, FromRows):
            X = self._rounded_X if route.subsolver.rounds_data else hessian.X
            sharing = min(at_once, plan.n_folds, plan.tuning.folds_at_once)
            hessian = replace(hessian, X=X.shared_by(sharing))

        def for_folds(folds: np.ndarray, call: Callable[..., Trial] = propose) -> Trial:
            return call(route.subsolver, hessian, reference, goal, window, folds, patience, at_once)

        shares = dealt(plan.n_folds, route.threads)
        kind = plan.quadratic, plan.quadratic and route.subsolver.certifies
        if not (plan.traced or route == last or plan.costs.rows_apart):
            # These two programs are most of a first call, so they are compiled side by side.
            like = [for_folds(shares[0], ahead(propose))] * len(shares)
            ahead(advance)(source.evaluator, goal, window, like, results, None, *kind)
        # The compiler runs parts of one program side by side where they are independent.
        trials = list(map(for_folds, shares)) if plan.traced else side_by_side(for_folds, shares)
        tried = source.evaluated(window, trials, summary)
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


class _Facts(NamedTuple):
    """As in `Plan`."""

    folds_alike: AnyArray
    suits_float32: AnyArray
    sharp: AnyArray


def _measured(batch: Batch, alphas: AnyArray, tol: AnyArray) -> _Facts:
    """Only a lane's own Hessian, in float64, can show that an unpenalized loss has no minimum."""
    variance, loss, baseline = to_host((batch.variance, batch.null.loss, batch.baseline))
    xp, penalized = namespace(variance, loss, baseline), (alphas != 0).all()
    sizes = xp.append(xp.where(variance > 0, variance, 1), baseline.height)
    in_range = xp.all((sizes > 1 / FLOAT32_RANGE) & (sizes < FLOAT32_RANGE))
    resolved = xp.all(xp.abs(loss[:, 0]) <= LARGEST_LOSS_OVER_HEIGHT * baseline.height)
    return _Facts(
        penalized & spreads_are_alike(variance),
        penalized & in_range & resolved & (tol >= LEAST_FLOAT32_TOL),
        baseline.robust is not None and baseline.robust.sharp.any(),
    )


def spreads_are_alike(variance: Float[AnyArray, "folds p"]) -> AnyArray:
    """Not if a column owes its spread to a few rows, which one of the folds lacks."""
    return ((variance <= 4 * variance[:1]) & (4 * variance >= variance[:1])).all()
