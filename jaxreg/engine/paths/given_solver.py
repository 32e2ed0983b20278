"""Run a solver that the user chose, on all lanes at once."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, even_share, is_concrete, namespace, program, to_host
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.paths.given_lane import Fold, Lane, Run
from jaxreg.engine.paths.newton_check import second_opinion
from jaxreg.engine.paths.solve import Limits, Start
from jaxreg.engine.plan import Plan
from jaxreg.penalties import Penalty
from jaxreg.solvers.base import iterate
from jaxreg.solvers.solver import Solver

# A block's steps double until it takes this long, so that Ctrl-C is heard soon.
BLOCK_SECONDS = 0.1
FIRST_BLOCK_STEPS, RECORDED_BLOCK_STEPS = 4, 256
# Copies that a lane holds at once: of its rows, and of its coefficients (L-BFGS has the most).
ROW_ARRAYS, COLUMN_ARRAYS = 6, 48


class Job(NamedTuple):
    solver: Solver
    batch: Batch
    alphas: Float[AnyArray, "folds lanes"]
    tol: AnyArray
    max_iter: AnyArray

    def over_lanes(self, function: Callable[..., Any], *by_lane: Any) -> Any:
        """Apply `function(lane, *by_lane)` to each alpha of each fold."""
        batch = self.batch
        folds = Fold(
            batch.problem.weights,
            batch.problem.width,
            batch.regularizer,
            batch.mean,
            batch.variance,
            batch.baseline,
            batch.null.curvature[:, 0],
            batch.has_minimum,
        )

        def one(fold: Fold, alpha: Array, *own: Any) -> Any:
            lane = Lane(self.solver, batch.problem, fold, alpha, self.tol, self.max_iter)
            return function(lane, *own)

        zeros = (0,) * len(by_lane)
        in_fold = jax.vmap(one, (None, 0, *zeros))
        return jax.vmap(in_fold)(folds, self.alphas, *by_lane)


def check_solver(solver: Any, plan: Plan, penalty: Penalty | None) -> None:
    """`penalty` is None if every alpha is zero."""
    if not isinstance(solver, Solver):
        raise TypeError(
            f"solver is {solver!r}. Pass an object from jaxreg.solvers, such as "
            "solvers.ProximalGradient(), or None."
        )
    solver.check(penalty, plan.bounded)


def solve_lanes(
    solver: Solver,
    plan: Plan,
    batch: Batch,
    alphas: AnyArray,
    limits: Limits,
    start: Start | None,
    on_progress: Callable[[int], None],
) -> Lanes:
    """No lane starts from another's answer, so each takes the steps that it would take alone."""
    if solver.samples_rows:
        _check_loss_takes_any_rows(batch)
    if solver.as_written and not plan.bounded:
        # The engine holds a constant column at zero, which the update rule as written does not.
        infinite = namespace(alphas).full(batch.mean.shape, np.inf, batch.mean.dtype)
        batch = batch._replace(
            regularizer=replace(batch.regularizer, lower=-infinite, upper=infinite)
        )
    xp, dtype = namespace(limits), batch.mean.dtype
    numbers = xp.asarray(limits.tol, dtype), xp.asarray(limits.max_iter, np.int32)
    job = Job(solver, batch, alphas, *numbers)
    positive = plan.positive or (is_concrete(alphas) and np.all(np.asarray(alphas) > 0))
    all_penalized = positive and plan.free_columns is not None and not len(plan.free_columns)
    if plan.traced:
        return _solve_traced(job, start, limits.max_iter, not all_penalized)

    per_alpha = 8 * len(batch.mean) * (ROW_ARRAYS * plan.n + COLUMN_ARRAYS * plan.p)
    n_alphas, groups, start = plan.n_alphas, [], to_host(start)
    size = even_share(n_alphas, plan.budget // per_alpha)
    for first in range(0, n_alphas, size):
        # Groups are of one size, so that they share their compiled programs.
        own = np.minimum(first + np.arange(size), n_alphas - 1)
        groups.append(
            _solve_from_host(
                job._replace(alphas=alphas[:, own]),
                None if start is None else Start(start.coef[own], start.intercept[own]),
                not all_penalized,
                lambda done, first=first: on_progress(min(first + done, n_alphas)),
            )
        )
    return _joined(groups, n_alphas)


def _check_loss_takes_any_rows(batch: Batch) -> None:
    n = len(batch.problem.y)
    rows = jax.ShapeDtypeStruct((n + 1,), batch.mean.dtype)
    try:
        shape = jax.eval_shape(batch.problem.loss._at(1.0), rows, rows).shape
    except (TypeError, ValueError):
        shape = None
    if shape != (n + 1,):
        raise ValueError(
            "This solver takes a few rows at a time, but the loss holds an array with a value for "
            "every row. Pass that as sample_weight or offset, or use solvers.ProximalGradient()."
        )


def _solve_traced(job: Job, start: Start | None, max_iter: AnyArray, verify: bool) -> Lanes:
    if job.solver.record and not is_concrete(max_iter):
        raise TypeError(
            "With record=True, max_iter sets the length of history. Pass it as a static value."
        )
    job = job._replace(solver=lax.stop_gradient(job.solver))
    runs = _begin(job, start)
    first = runs.objective[..., None]
    runs, history = _advance(job, runs, job.max_iter, int(max_iter) if job.solver.record else 0)
    lanes = _finish(job, runs, verify)
    return (
        lanes._replace(history=jnp.concatenate([first, history], -1))
        if job.solver.record
        else lanes
    )


def _solve_from_host(
    job: Job, start: Start | None, verify: bool, on_progress: Callable[[int], None]
) -> Lanes:
    recorded = RECORDED_BLOCK_STEPS if job.solver.record else 0
    runs, n_steps = _begin(job, start), FIRST_BLOCK_STEPS
    pieces = [to_host(runs.objective)[..., None]]
    while (running := to_host(runs.status) == Status.RUNNING).any():
        on_progress(int(np.sum(~running.any(0))))
        began = time.perf_counter()
        runs, piece = jax.block_until_ready(_advance(job, runs, np.int32(n_steps), recorded))
        if recorded:
            pieces.append(to_host(piece)[..., :n_steps])
        if time.perf_counter() - began < BLOCK_SECONDS:
            n_steps = min(2 * n_steps, recorded or 2**30)
    lanes = to_host(_finish(job, runs, verify))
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
def _begin(job: Job, start: Start | None) -> Run:
    first = Start(job.batch.null.coef, job.batch.null.intercept)
    if start is not None:
        first = jax.tree.map(lambda leaf: leaf[None], start)
    elif job.solver.as_written:
        first = jax.tree.map(jnp.zeros_like, first)
    lanes = job.alphas.shape
    first = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, lanes + leaf.shape[2:]), first)

    def begin(lane: Lane, first: Start) -> Run:
        params = lane.pack(lane.fold.regularizer.clip(first.coef), first.intercept)
        return lane.init(lane.composite(), params)

    return job.over_lanes(begin, first)


@program(static_argnames="recorded")
def _advance(job: Job, runs: Run, n_steps: AnyArray, recorded: int) -> tuple[Run, Any]:
    """Take up to `n_steps` in every lane. With room for `recorded` of them, keep each objective."""

    def advance(lane: Lane, run: Run) -> tuple[Run, Any]:
        problem = lane.composite()

        def steps(run: Run, limit: Array) -> tuple[Run, Array]:
            run, _ = iterate(lane, problem, run, lambda run: run.status != Status.RUNNING, limit)
            return run, run.objective

        if not recorded:
            return steps(run, n_steps)[0], None
        # A history in the loop's own state would be copied whole at every step.
        return lax.scan(steps, run, (jnp.arange(recorded) < n_steps).astype(jnp.int32))

    return job.over_lanes(advance, runs)


@program(static_argnames="verify")
def _finish(job: Job, runs: Run, verify: bool) -> Lanes:
    def finish(lane: Lane, run: Run) -> Lanes:
        status = second_opinion(lane, run) if verify else run.status
        return Lanes(*lane.unpack(run.state.params), run.n_iter, status)

    return job.over_lanes(finish, runs)
