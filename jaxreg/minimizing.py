"""Add a penalty to any JAX function of any pytree, and minimize the sum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxreg._runtime import ARRAY_TYPES, is_concrete, is_tracing, pick, to_host
from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.programs.retraced import as_it_is_now
from jaxreg._runtime.settings import lenient
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.objective.batch import Status
from jaxreg.engine.paths.any_cost import Descent
from jaxreg.engine.paths.supervision import Run, in_blocks
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.inputs.trees import (
    Marks,
    as_float_leaves,
    as_leaf_bounds,
    checked,
    leaf_names,
    penalized,
)
from jaxreg.penalties import Penalty
from jaxreg.penalties.leaves import ByLeaf
from jaxreg.results import Minimum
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


@lenient()
def minimize(
    cost: Callable[[Any], Any],
    params: Any,
    alpha: Any,
    *,
    penalty: Penalty | Any,
    where: Any = None,
    bounds: tuple[Any, Any] | None = None,
    has_aux: bool = False,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int = 10_000,
) -> Minimum:
    """Minimize `cost(params)` plus `penalty(marked leaves, alpha)`, in the precision of `params`.

    Args:
        cost: A smooth JAX function from a pytree to one number.
        params: The pytree to start from. Whatever else a module holds beside arrays of floats is
            left alone.
        alpha: A number, or a 1-D grid whose alphas are fitted in parallel from the same start.
        penalty: One of `penalties`, or any pytree with `value` and `prox`. It sees the marked
            leaves end to end, as one vector. Or a tree with a penalty or None for each leaf or
            subtree, or a function from `params` to one. Each leaf is then penalized on its own.
        where: True for each leaf or subtree to penalize, or a function from `params` to such a
            tree. None marks all.
        bounds: `(lower, upper)`, each None, a number, or a tree of those or of arrays.
        has_aux: `cost` returns a pair: its value, and any arrays to keep as `aux`.
        solver: One of `solvers` that needs no rows of data. None is `ProximalGradient()`.
        tol: The largest `residual` that counts as converged. None is 1e-8, or 1e-4 in float32.
        max_iter: The most solver steps for each alpha.
    """
    check_not_forked()
    (params, free), alphas = as_float_leaves(params), as_alphas("alpha", alpha)
    if alphas.ndim > 1 or not alphas.size:
        raise ValueError(f"alpha has shape {alphas.shape}. Give one number, or a 1-D grid.")
    marks, penalty = penalized(penalty, where, params, free)
    penalty, has_aux = checked(penalty, marks, params), as_flag("has_aux", has_aux)
    each = penalty.each if isinstance(penalty, ByLeaf) else (penalty,) * sum(marks.flags)
    # The vector has the penalized leaves first.
    order = sorted(compress(range(len(free.flags)), free.flags), key=lambda k: not marks.flags[k])
    leaves, structure = jax.tree.flatten(params)
    start, unravel = ravel_pytree([leaves[k] for k in order])
    sides = None if bounds is None else _sides(bounds, params, free, order, each, start)
    all_zero = is_concrete(alphas) and not alphas.any()
    in_force = [None if all_zero and not own._constrains else own for own in each]
    solver = _as_solver(solver, in_force, sides)
    check_fits_in_memory("the parameters", alphas.size * start.nbytes // 8, "alphas")

    def to_tree(arrays: list[Array], others: list[Any] = leaves) -> Any:
        new = dict(zip(order, arrays, strict=True))
        return structure.unflatten([new.get(k, leaf) for k, leaf in enumerate(others)])

    def with_aux(w: Array) -> Any:
        with jax.default_matmul_precision("highest"):
            found = cost(to_tree(unravel(w)))
        return found if has_aux else (found, None)

    _check_cost(cost, with_aux, start)
    tol = DEFAULT_RESIDUAL[start.dtype.itemsize] if tol is None else tol
    limits = checked_limits(tol, max_iter)
    size = sum(leaf.size for leaf in marks.pick(params))
    descent = Descent(
        solver, *limits, lambda w: jnp.asarray(with_aux(w)[0], w.dtype), penalty, size, sides
    )
    grid = jnp.asarray(alphas.reshape(-1), start.dtype)

    def finish(alpha: Array, run: Run, w: Array) -> Minimum:
        converged, objective = run.status == Status.CONVERGED, descent.objective(alpha, w)
        about = alpha, objective, converged, run.seen.residual, run.n_iter
        return Minimum(unravel(w), *about, with_aux(w)[1])

    def finish_all(grid: Array, runs: Run, found: Array) -> Minimum:
        result = jax.vmap(finish)(grid, runs, found)
        return result if alphas.ndim else pick(result, 0)

    def solve(alpha: Array) -> Run:
        return descent.go_on(alpha, descent.begin(alpha, start), descent.max_iter)

    if is_tracing():
        runs = without_derivatives(lambda: jax.vmap(solve)(grid))
        found = finish_all(grid, runs, jax.vmap(descent.differentiable)(grid, runs.state.params))
    else:
        runs = as_it_is_now(jax.vmap(descent.begin, (0, None)), grid, start)(grid, start)
        go_on = as_it_is_now(jax.vmap(descent.go_on, (0, 0, None)), grid, runs, np.int32(0))
        runs = in_blocks(partial(go_on, grid), runs)
        reporting.warn_if_unconverged(to_host(runs.status), _COST_CAUSES)
        given = grid, runs, runs.state.params
        found = as_it_is_now(finish_all, *given)(*given)
    others = [
        jnp.broadcast_to(jnp.asarray(own), alphas.shape + own.shape)
        if isinstance(own, ARRAY_TYPES) and not is_free
        else own
        for own, is_free in zip(leaves, free.flags, strict=True)
    ]
    return replace(found, params=to_tree(found.params, others))


def _sides(
    bounds: Any, params: Any, free: Marks, order: list[int], each: Sequence[Penalty], like: Array
) -> tuple[Array, Array] | None:
    """For the vector `like`, whose leaves come in that `order`. The first have `each` penalty."""
    by_leaf, leaves = as_leaf_bounds(bounds, params, free), jax.tree.leaves(params)
    for k, penalty in zip(order, each, strict=False):
        if by_leaf[k] is not None and not (penalty.separable and penalty.convex):
            raise ValueError(
                f"bounds on {leaf_names(params)[k]} can be met exactly only with a penalty that is "
                "separable and convex, such as penalties.L1(). Change its penalty, or give it None."
            )
    if all(own is None for own in by_leaf):
        return None
    pairs = (
        by_leaf[k] or [np.full(leaves[k].shape, end) for end in (-np.inf, np.inf)] for k in order
    )
    lower, upper = (ravel_pytree(side)[0].astype(like.dtype) for side in zip(*pairs, strict=True))
    return lower, upper


def _check_cost(cost: Any, with_aux: Callable[[Array], Any], start: Array) -> None:
    if not callable(cost):
        raise TypeError(f"cost is {cost!r}. Pass a function from params to one number.")
    try:
        found = jax.eval_shape(with_aux, start)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "cost cannot be traced by JAX. Write it with jax.numpy, and jnp.where for branches."
        ) from error
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise ValueError(
            f"cost returned {found}. With has_aux it must return a pair: (value, aux)."
        )
    value = found[0]
    if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
        raise ValueError(
            f"cost returned {value}. It must return one float: take a sum or a mean, or for a "
            "pair pass has_aux=True."
        )


def _as_solver(solver: Any, each: Sequence[Penalty | None], bounds: Any) -> Solver:
    solver = ProximalGradient() if solver is None else solver
    if not isinstance(solver, Solver) or solver.samples_rows:
        raise TypeError(
            f"solver is {solver!r}, but minimize sees only a cost, and no rows of data. Pass one "
            "such as solvers.ProximalGradient(), or for mini-batches use jaxreg.optim."
        )
    if solver.record:
        raise ValueError("minimize keeps no history. Pass a solver without record=True.")
    for penalty in each:
        solver.check(penalty, bounds is not None)
    return solver
