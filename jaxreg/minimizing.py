"""Add a penalty to any JAX function of any pytree, and minimize the sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxreg._runtime import is_concrete, is_tracing, pick, pytree, to_host
from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.programs.retraced import as_it_is_now
from jaxreg._runtime.settings import lenient
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.objective.batch import Status
from jaxreg.engine.paths.any_cost import Descent
from jaxreg.engine.paths.supervision import Run, in_blocks
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.model import as_penalty
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.inputs.trees import Marks, as_float_leaves
from jaxreg.penalties import Penalty
from jaxreg.solvers import ProximalGradient
from jaxreg.solvers.solver import Solver
from jaxreg.sweep import reporting
from jaxreg.sweep.options import checked_limits

DEFAULT_RESIDUAL = {8: 1e-8, 4: 1e-4}  # By the bytes in a float.

_COST_CAUSES = {
    Status.OUT_OF_STEPS: "reached max_iter. Raise it, loosen tol, or rescale the parameters",
    Status.STALLED: "stopped moving, at a kink of the cost or the limit of precision. Loosen tol",
    Status.DIVERGED: (
        "met NaN or infinity. Start where the cost and its gradient are finite, and lower any "
        "learning rate"
    ),
}


@pytree
class Minimum:
    """What `minimize` found. For a grid, every leaf has a leading axis of alphas.

    Attributes:
        params: With the structure of the start.
        alpha: The strength of the penalty.
        objective: The cost plus the penalty.
        converged: `residual` is within `tol`. Unless the cost is convex, the minimum may be local.
        residual: The length of the objective's slope, as a share of the cost's slope at zero or
            between zero and `params`, whichever is steeper.
        n_iter: The solver's steps.
    """

    params: Any
    alpha: Array
    objective: Array
    converged: Array
    residual: Array
    n_iter: Array


@lenient()
def minimize(
    cost: Callable[[Any], Array],
    params: Any,
    alpha: Any,
    *,
    penalty: Penalty | Any,
    where: Any = None,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int = 10_000,
) -> Minimum:
    """Minimize `cost(params)` plus `penalty(marked leaves, alpha)`, in the precision of `params`.

    Args:
        cost: A smooth JAX function from a pytree to one number.
        params: The pytree of floats to start from.
        alpha: A number, or a 1-D grid whose alphas are fitted in parallel from the same start.
        penalty: One of `penalties`, or any pytree with `value` and `prox`. It sees the marked
            leaves end to end, as one vector.
        where: True for each leaf or subtree to penalize, or a function from `params` to such a
            tree. None marks all.
        solver: One of `solvers` that needs no rows of data. None is `ProximalGradient()`.
        tol: The largest `residual` that counts as converged. None is 1e-8, or 1e-4 in float32.
        max_iter: The most solver steps for each alpha.
    """
    check_not_forked()
    params, alphas = as_float_leaves(params), as_alphas("alpha", alpha)
    if alphas.ndim > 1 or not alphas.size:
        raise ValueError(f"alpha has shape {alphas.shape}. Give one number, or a 1-D grid.")
    marks = Marks.of(where, params)
    penalty = as_penalty(penalty, marks.size)
    solver = _as_solver(solver, None if is_concrete(alphas) and not alphas.any() else penalty)
    start, unravel = _ravel(params, marks)
    check_fits_in_memory("the parameters", alphas.size * start.nbytes // 8, "alphas")

    def flat_cost(w: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return cost(unravel(w))

    _check_cost(cost, flat_cost, start)
    limits = checked_limits(
        DEFAULT_RESIDUAL[start.dtype.itemsize] if tol is None else tol, max_iter
    )
    descent = Descent(
        solver, *limits, lambda w: jnp.asarray(flat_cost(w), w.dtype), penalty, marks.size
    )
    grid = jnp.asarray(alphas.reshape(-1), start.dtype)

    def finish(alpha: Array, run: Run, w: Array) -> Minimum:
        converged, objective = run.status == Status.CONVERGED, descent.objective(alpha, w)
        return Minimum(unravel(w), alpha, objective, converged, run.seen.residual, run.n_iter)

    def finish_all(grid: Array, runs: Run, found: Array) -> Minimum:
        result = jax.vmap(finish)(grid, runs, found)
        return result if alphas.ndim else pick(result, 0)

    def solve(alpha: Array) -> Run:
        return descent.go_on(alpha, descent.begin(alpha, start), descent.max_iter)

    if is_tracing():
        runs = without_derivatives(lambda: jax.vmap(solve)(grid))
        return finish_all(grid, runs, jax.vmap(descent.differentiable)(grid, runs.state.params))
    runs = as_it_is_now(jax.vmap(descent.begin, (0, None)), grid, start)(grid, start)
    go_on = as_it_is_now(jax.vmap(descent.go_on, (0, 0, None)), grid, runs, np.int32(0))
    runs = in_blocks(partial(go_on, grid), runs)
    reporting.warn_if_unconverged(to_host(runs.status), _COST_CAUSES)
    return as_it_is_now(finish_all, grid, runs, runs.state.params)(grid, runs, runs.state.params)


def _ravel(params: Any, marks: Marks) -> tuple[Array, Callable[[Array], Any]]:
    """One vector with the penalized leaves first, and the way back."""
    vector, unravel = ravel_pytree((marks.pick(params), marks.pick(params, marked=False)))

    def to_tree(w: Array) -> Any:
        penalized, free = unravel(w)
        return marks.put(marks.put(params, penalized), free, marked=False)

    return vector, to_tree


def _check_cost(cost: Any, flat_cost: Callable[[Array], Array], start: Array) -> None:
    if not callable(cost):
        raise TypeError(f"cost is {cost!r}. Pass a function from params to one number.")
    try:
        value = jax.eval_shape(flat_cost, start)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "cost cannot be traced by JAX. Write it with jax.numpy, and jnp.where for branches."
        ) from error
    if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(f"cost returned {value}. It must return one float: take a sum or a mean.")


def _as_solver(solver: Any, penalty: Penalty | None) -> Solver:
    solver = ProximalGradient() if solver is None else solver
    if not isinstance(solver, Solver) or solver.samples_rows:
        raise TypeError(
            f"solver is {solver!r}, but minimize sees only a cost, and no rows of data. Pass one "
            "such as solvers.ProximalGradient(), or for mini-batches use jaxreg.optim."
        )
    if solver.record:
        raise ValueError("minimize keeps no history. Pass a solver without record=True.")
    solver.check(penalty)
    return solver
