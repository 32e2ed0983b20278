"""Run a solver that the user chose, on all lanes at once. `given_lane.py` has the stopping rule.

No lane starts from another's answer, so each takes the steps that it would take alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, is_concrete, namespace, padded_rows, pick, program, to_host
from jaxreg.engine import budgets
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import over_lanes
from jaxreg.engine.paths.base import Job, Start
from jaxreg.engine.paths.given_lane import GivenFold, GivenLane
from jaxreg.engine.paths.newton_check import second_opinion
from jaxreg.engine.paths.supervision import Run, in_blocks
from jaxreg.solvers.solver import Solver

RECORDED_BLOCK_STEPS = 256  # Room for objectives in a block of steps. Any size gives the same.


class _AllLanes(NamedTuple):
    solver: Solver
    tol: AnyArray
    max_iter: AnyArray
    batch: Batch
    alphas: Float[AnyArray, "folds lanes"]

    def map(self, function: Callable[..., Any], *by_lane: Any) -> Any:
        """Apply `function(lane, *by_lane)` to each alpha of each fold."""
        problem, null, scales = self.batch.problem, self.batch.null, self.batch[1:5]
        folds = GivenFold(
            problem.weights, problem.width, *scales, null.curvature[:, 0], self.batch.has_minimum
        )

        def one(fold: Any, alpha: Array, *own: Any) -> Any:
            return function(GivenLane(*self[:3], problem, fold, alpha), *own)

        return over_lanes(one, folds, self.alphas, *by_lane)


def by_given_solver(job: Job) -> Lanes:
    plan, batch, solver, (tol, max_iter, _) = job.plan, job.batch, job.solver, job.limits
    xp, dtype = namespace(job.alphas, tol, max_iter), batch.mean.dtype
    if solver.as_written and not plan.bounded:
        # The engine holds a constant column at zero, which the update rule as written does not.
        free = xp.full(batch.mean.shape, np.inf, dtype)
        batch = batch._replace(regularizer=replace(batch.regularizer, lower=-free, upper=free))
    every = _AllLanes(
        solver, xp.asarray(tol, dtype), xp.asarray(max_iter, np.int32), batch, job.alphas
    )
    verify = not (plan.positive and plan.penalty.free == ())
    if plan.traced:
        return _solve_traced(every, job.start, max_iter, verify)

    groups, start = [], to_host(job.start)
    for own in padded_rows(plan.n_alphas, budgets.alphas_per_solver(plan, len(batch.mean))):

        def on_progress(done: int, own: np.ndarray = own) -> None:
            job.on_progress(min(int(own[0]) + done, plan.n_alphas))

        some = every._replace(alphas=job.alphas[:, own])
        groups.append(_solve_from_host(some, pick(start, own), verify, on_progress))
    return _joined(groups, plan.n_alphas)


def _solve_traced(every: _AllLanes, start: Start | None, max_iter: AnyArray, verify: bool) -> Lanes:
    if (record := every.solver.record) and not is_concrete(max_iter):
        raise TypeError(
            "With record=True, max_iter sets the length of history. Pass it as a static value."
        )
    every = every._replace(solver=lax.stop_gradient(every.solver))
    first = _begin(every, start)
    runs, history = _advance(every, first, every.max_iter, int(max_iter) if record else 0)
    history = jnp.append(first.seen[0][..., None], history, -1) if record else None
    return _finish(every, runs, verify)._replace(history=history)


def _solve_from_host(
    every: _AllLanes, start: Start | None, verify: bool, on_progress: Callable[[int], None]
) -> Lanes:
    recorded, first = RECORDED_BLOCK_STEPS if every.solver.record else 0, _begin(every, start)
    pieces = [to_host(first.seen[0])[..., None]]

    def advance(runs: Run, n_steps: AnyArray) -> Run:
        on_progress(int(np.all(to_host(runs.status) != Status.RUNNING, 0).sum()))
        runs, piece = _advance(every, runs, n_steps, recorded)
        pieces.extend([to_host(piece)[..., :n_steps]] if recorded else [])
        return runs

    lanes = to_host(_finish(every, in_blocks(advance, first, recorded or 2**30), verify))
    history = np.concatenate(pieces, -1)[..., : lanes.n_iter.max() + 1]
    return lanes._replace(history=history) if recorded else lanes


def _joined(groups: list[Lanes], n_alphas: int) -> Lanes:
    longest = max(lanes.n_iter.max() for lanes in groups)

    def padded(lanes: Lanes) -> Lanes:
        if lanes.history is None:
            return lanes
        widths = (0, 0), (0, 0), (0, int(longest - lanes.n_iter.max()))
        return lanes._replace(history=np.pad(lanes.history, widths, "edge"))

    return jax.tree.map(lambda *parts: np.concatenate(parts, 1)[:, :n_alphas], *map(padded, groups))


@program()
def _begin(every: _AllLanes, start: Start | None) -> Run:
    first = Start(every.batch.null.coef, every.batch.null.intercept)
    if start is not None:
        first = pick(start, None)
    elif every.solver.as_written:
        first = jax.tree.map(jnp.zeros_like, first)
    first = jax.tree.map(lambda a: jnp.broadcast_to(a, every.alphas.shape + a.shape[2:]), first)

    def begin(lane: GivenLane, first: Start) -> Run:
        return lane.begin(lane.pack(lane.fold.regularizer.clip(first.coef), first.intercept))

    return every.map(begin, first)


@program(static="recorded")
def _advance(every: _AllLanes, runs: Run, n_steps: AnyArray, recorded: int) -> tuple[Run, Any]:
    """Take up to `n_steps` in every lane. With room for `recorded` of them, keep each objective."""

    def advance(lane: GivenLane, run: Run) -> tuple[Run, Any]:
        problem = lane.composite()

        def steps(run: Run, limit: Array) -> tuple[Run, Array]:
            run = lane.advance(problem, run, limit)
            return run, run.seen[0]

        if not recorded:
            return steps(run, n_steps)[0], None
        # A history in the loop's own state would be copied whole at every step.
        return lax.scan(steps, run, (jnp.arange(recorded) < n_steps).astype(jnp.int32))

    return every.map(advance, runs)


@program(static="verify")
def _finish(every: _AllLanes, runs: Run, verify: bool) -> Lanes:
    def finish(lane: GivenLane, run: Run) -> Lanes:
        status = second_opinion(lane, run) if verify else run.status
        return Lanes(*lane.unpack(run.state.params), run.n_iter, status)

    return every.map(finish, runs)
