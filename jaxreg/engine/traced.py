"""The engine under a trace: solve with no derivatives, then attach the implicit ones.

Each stage is one `jit`, so that `grad` and `vmap` outside the user's own `jit` compile it once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import is_concrete, pytree, static
from jaxreg._runtime.programs import bounded_jit
from jaxreg.engine.derivatives.implicit import differentiable, differentiable_null
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.hessian.collinearity import doubt_under_trace
from jaxreg.engine.objective.batch import Batch, Lanes, Task, set_up
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.paths.given_solver import solve_lanes
from jaxreg.engine.paths.solve import Limits, Start, fit_free_columns, solve_path
from jaxreg.engine.plan import Plan

F = TypeVar("F", bound=Callable[..., Any])


@pytree
class _Constant:
    """Carries a hashable value through `jit` as it is."""

    value: Any = static()


def stage(function: F) -> F:
    """`jax.jit`, for a function whose first argument is a plan."""

    @partial(bounded_jit, static_argnums=(0, 1))
    @wraps(function)
    def compiled(plan: Plan, free: tuple[int, ...] | None, *args: Any) -> Any:
        free_columns = None if free is None else np.array(free, int)
        return function(replace(plan, free_columns=free_columns), *args)

    def call(plan: Plan, *args: Any) -> Any:
        free = None if plan.free_columns is None else tuple(plan.free_columns.tolist())
        return compiled(replace(plan, free_columns=None), free, *args)

    return cast(F, call)


@stage
def traced_batch(plan: Plan, task: Task, weights: Array) -> Batch:
    return without_derivatives(lambda: set_up(task, weights))


@stage
def traced_free_columns(plan: Plan, batch: Batch, limits: Limits) -> Batch:
    return without_derivatives(lambda: fit_free_columns(plan, batch, limits))


@stage
def traced_grid_ends(plan: Plan, task: Task, weights: Array, batch: Batch) -> tuple[Array, Array]:
    """The default grid follows the data, so it has derivatives too."""
    task = replace(task, width=None if task.width is None else task.width[:1])
    first = differentiable_null(plan, task, weights[:1], batch.only(0))
    return grid_ends(first, plan.columns > plan.n)


def traced_lanes(
    plan: Plan,
    solver: Any,
    task: Task,
    weights: Array,
    batch: Batch,
    alphas: Array,
    limits: Limits,
    start: Start | None,
) -> tuple[Lanes, Array]:
    """The fits, and a stand-in that has the derivatives of their objectives."""
    if solver is not None and solver.record and is_concrete(limits.max_iter):
        limits = limits._replace(max_iter=_Constant(limits.max_iter))  # The length of the history.
    lanes = _solve(plan, solver, batch, alphas, limits, start)
    return _differentiable(plan, task, weights, alphas, lanes)


_differentiable = stage(differentiable)


@stage
def _solve(
    plan: Plan, solver: Any, batch: Batch, alphas: Array, limits: Limits, start: Start | None
) -> Lanes:
    if isinstance(limits.max_iter, _Constant):
        limits = limits._replace(max_iter=limits.max_iter.value)
    # A bad alpha could not be refused, and would never start its lane. Its objective will be NaN.
    valid = jnp.isfinite(alphas)
    alphas = jnp.where(valid, alphas, jnp.min(alphas, 1, keepdims=True, where=valid, initial=1))
    given = plan, batch, alphas, limits, start

    def solve() -> Lanes:
        if solver is None:
            lanes = solve_path(*given, None, lambda done: None)
        else:
            lanes = solve_lanes(solver, *given, lambda done: None)
        return doubt_under_trace(batch, alphas, limits.tol, lanes)

    return without_derivatives(solve)
