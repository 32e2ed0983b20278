"""The engine under a trace: solve with no derivatives, then attach the implicit ones.

Each stage is one `jit`, so that `grad` and `vmap` outside the user's own `jit` compile it once.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import is_concrete, program
from jaxreg._runtime.pytrees import Fixed
from jaxreg.design import Design
from jaxreg.engine.derivatives.implicit import differentiable, differentiable_null
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.hessian.collinearity import doubt_under_trace
from jaxreg.engine.hessian.grams import FoldSums, HeldOut, Moments, fold_sums
from jaxreg.engine.objective.batch import Batch, Lanes, Task, set_up
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.paths.base import Job, Limits, Start
from jaxreg.engine.paths.solve import fit_free_columns, solve_path
from jaxreg.engine.plan import Plan

stage = program(static="plan")
# Or the compiler would work out, slowly, whatever large arrays follow from constants.
_opaque = lax.optimization_barrier
_differentiable = stage(differentiable)


@stage
def traced_batch(plan: Plan, task: Task, weights: Array) -> Batch:
    return without_derivatives(lambda: set_up(task, _opaque(weights)))


@stage
def traced_fold_sums(plan: Plan, X: Design, weights: Array, held_out: HeldOut | None) -> FoldSums:
    return without_derivatives(lambda: fold_sums(X, *_opaque((weights, held_out))))


@stage
def traced_free_columns(plan: Plan, batch: Batch, limits: Limits) -> Batch:
    return without_derivatives(lambda: fit_free_columns(plan, batch, limits))


@stage
def traced_grid_ends(plan: Plan, task: Task, weights: Array, batch: Batch) -> tuple[Array, Array]:
    """The default grid follows the data, so it has derivatives too."""
    task = replace(task, width=None if task.width is None else task.width[:1])
    first = differentiable_null(plan, task, weights[:1], batch.only(0))
    return grid_ends(first, plan.columns > plan.n)


def traced_lanes(job: Job, task: Task, weights: Array) -> tuple[Lanes, Array]:
    """The fits, and a stand-in that has the derivatives of their objectives."""
    limits = job.limits
    if job.solver is not None and job.solver.record and is_concrete(limits.max_iter):
        limits = limits._replace(max_iter=Fixed(limits.max_iter))  # The length of the history.
    lanes = _solve(job.plan, job.solver, job.batch, job.alphas, limits, job.start, job.moments)
    return _differentiable(job.plan, task, weights, job.alphas, lanes)


@stage
def _solve(
    plan: Plan,
    solver: Any,
    batch: Batch,
    alphas: Array,
    limits: Limits,
    start: Start | None,
    moments: Moments | None,
) -> Lanes:
    if isinstance(limits.max_iter, Fixed):
        limits = limits._replace(max_iter=limits.max_iter.value)
    # A bad alpha could not be refused, and would never start its lane. Its objective will be NaN.
    valid = jnp.isfinite(alphas)
    alphas = jnp.where(valid, alphas, jnp.min(alphas, 1, keepdims=True, where=valid, initial=1))

    def solve() -> Lanes:
        own, grid = batch._replace(null=_opaque(batch.null)), _opaque(alphas)
        lanes = solve_path(Job(plan, own, grid, limits, start, moments, solver))
        return doubt_under_trace(own, grid, limits.tol, lanes, moments)

    return without_derivatives(solve)
