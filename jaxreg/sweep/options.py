"""The keywords of a call, and the checks of those that belong to the sweep itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import is_concrete, namespace
from jaxreg.engine.paths.base import Limits, Stop
from jaxreg.engine.plan import Plan
from jaxreg.inputs import encoding, frames
from jaxreg.inputs.arrays import as_flag, as_real
from jaxreg.inputs.bounds import bounds_by_position
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid, is_count
from jaxreg.inputs.matrices import Matrix
from jaxreg.inputs.model import as_list, is_list
from jaxreg.inputs.placement import check_memory, pad
from jaxreg.losses import Loss
from jaxreg.penalties import MultiTask, Penalty
from jaxreg.penalties.base import by_position
from jaxreg.solvers import NormalEquation
from jaxreg.solvers.solver import Solver

DEFAULT_TOL = {8: 1e-6, 4: 1e-5}  # By the bytes in a float.
DEFAULT_MAX_ITER = 100_000  # As glmnet's `maxit`.


@dataclass(frozen=True)
class Options:
    """As the user gave them."""

    loss: Any
    penalty: Any
    sample_weight: Any
    offset: Any
    fit_intercept: Any
    standardize: Any
    bounds: Any
    solver: Any
    init: Any
    tol: Any
    max_iter: Any
    progress: Any
    max_features: Any
    gamma: Any
    class_weight: Any
    missing: Any
    encoding: Any  # An earlier one to follow, where a fit's own data is read again.

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of a public function. Any that it does not take is None."""
        return cls(*(arguments.get(field.name) for field in fields(cls)))


def encoding_of(X: Any, options: Options, unpenalized: bool) -> encoding.Encoding | None:
    frames.check_column_options(frames.column_names(X), options.penalty, options.bounds)
    penalties = None if unpenalized else as_list("penalty", options.penalty)
    given = options.missing, options.sample_weight, penalties, options.fit_intercept
    return options.encoding or encoding.encoding_for(X, *given)


def read_columns(
    X: Any, options: Options, unpenalized: bool
) -> tuple[Matrix, tuple[str, ...] | None, Options]:
    """`X` as numbers, their names, and the options by position."""
    found = encoding_of(X, options, unpenalized)
    matrix, names, columns = encoding.read(X, found, options.sample_weight)
    if not matrix.has_entries:
        if options.standardize:
            raise ValueError(
                "standardize needs the entries of X, but an operator gives only its products. If "
                "you know the columns' spreads, scale the operator by them, or pass them as the "
                "factor."
            )
        options = replace(options, standardize=False)
    each = [by_position(own, columns) for own in as_list("penalty", options.penalty)]
    penalty = each if is_list(options.penalty) else each[0]
    bounds = bounds_by_position(options.bounds, columns)
    return matrix, names, replace(options, penalty=penalty, bounds=bounds, encoding=found)


def has_intercept(options: Options, losses: list[Loss]) -> bool:
    """Or else a loss's own estimates, which take its place."""
    fit_intercept = as_flag("fit_intercept", options.fit_intercept)
    if (own := next((loss for loss in losses if loss._traits.shift_free), None)) is None:
        return fit_intercept
    if is_list(options.loss):
        raise ValueError(
            f"loss lists {own!r}, whose results have a form of their own. Pass it alone."
        )
    if not fit_intercept:
        raise ValueError(
            f"{own!r} has no intercept to leave out, as its thresholds or its baseline hazard take "
            "that place. Drop fit_intercept."
        )
    return True


def checked_limits(tol: Any, max_iter: Any) -> tuple[Any, Any]:
    if is_concrete(tol) and (as_real("tol", tol).ndim != 0 or not 0 <= tol < 1):
        raise ValueError(f"tol is {tol!r}. Give a relative error in [0, 1), such as 1e-6.")
    if is_concrete(max_iter) and (not is_count(max_iter) or max_iter < 1):
        raise ValueError(f"max_iter is {max_iter!r}. Give a whole number of at least 1.")
    return tol, min(max_iter, 2**30) if is_concrete(max_iter) else max_iter


def as_limits(options: Options, container: Container) -> Limits:
    tol = DEFAULT_TOL[container.working_dtype.itemsize] if options.tol is None else options.tol
    default = getattr(options.solver, "default_max_iter", DEFAULT_MAX_ITER)
    max_iter = default if options.max_iter is None else options.max_iter
    tol, max_iter = checked_limits(tol, max_iter)
    most = options.max_features
    if most is not None and is_concrete(most) and (not is_count(most) or most < 0):
        raise ValueError(f"max_features is {most!r}. Give a whole number of columns, or None.")
    return Limits(tol, max_iter)


def as_stop(max_features: Any, penalty: Penalty, plan: Plan, p: int) -> Stop | None:
    if max_features is None:
        return None
    if is_concrete(max_features):
        max_features = min(max_features, p)
    outputs = plan.outputs or 1
    penalized = pad(penalty._penalized(p), plan.p // outputs, False)
    penalized = namespace(penalized).tile(penalized, (outputs, 1))
    return Stop(max_features, penalized, plan.n_alphas)


def check_dense_copy(plan: Plan, grid: Grid, whole: bool) -> None:
    if not plan.costs.per_entry:
        return
    cause = "X is sparse, but this call needs dense matrices that take"
    if whole and plan.penalty.is_ridge and plan.least_squares:
        check_memory(cause, plan.n * plan.p, "Cross-validate ridge with a count of folds instead.")
    if plan.zeros_by_qr and is_concrete(grid.values):
        check_memory(cause, 3 * min(plan.n, plan.p) * plan.p, "Give only positive alphas.")


def check_pairing(plan: Plan, penalty: Penalty, grid: Grid, solver: Any, whole_rows: bool) -> None:
    if not plan.penalty.is_net:
        if plan.bounded and not (penalty.separable and penalty.convex):
            raise ValueError(
                "bounds can be met exactly only with a penalty that is separable and convex, such "
                "as penalties.L1(). If the penalty is your own, declare those traits if they hold, "
                "or build the bounds into its prox."
            )
        shape = (1, plan.columns) if isinstance(penalty, MultiTask) else (plan.columns,)
        gradient = jax.ShapeDtypeStruct(shape, jnp.result_type(float))
        if grid.values is None and jax.eval_shape(penalty.alpha_max, gradient) is None:
            raise ValueError(
                "This penalty has no alpha_max, so no default grid can be chosen. "
                "Pass alphas as an array, such as np.geomspace(1, 1e-3, 50)."
            )
    if plan.relaxed and penalty._constrains:
        raise ValueError(
            "gamma blends in a refit without the penalty, which would break the order that "
            "Monotone keeps. Drop gamma."
        )
    if plan.outputs is not None and solver is not None:
        raise ValueError(
            "A multinomial or multi-task model is fitted by the default solver. Pass solver=None, "
            "or write its cost for jaxreg.minimize, which takes any of the solvers."
        )
    if plan.coupled and solver is not None:
        raise ValueError(
            "This loss takes all rows at once, so it is fitted by the default solver. Pass "
            "solver=None."
        )
    unpenalized = plan.unpenalized and plan.penalty.is_net
    if isinstance(solver, NormalEquation):
        if not plan.least_squares or plan.bounded or not (plan.penalty.is_ridge or unpenalized):
            raise ValueError(
                "NormalEquation needs the squared loss and penalties.L2(), without bounds. "
                "For other models use solver=None."
            )
    elif isinstance(solver, Solver):
        solver.check(None if unpenalized else penalty, plan.bounded)
        if solver.samples_rows and whole_rows:
            raise ValueError(
                "This solver takes a few rows at a time, but the loss holds an array with a value "
                "for every row. Pass that as sample_weight or offset, or use "
                "solvers.ProximalGradient()."
            )
    elif solver is not None:
        raise TypeError(
            f"solver is {solver!r}. Pass an object from jaxreg.solvers, such as "
            "solvers.ProximalGradient(), or None."
        )


def as_gammas(gamma: Any, traced: bool, outputs: int | None) -> np.ndarray | None:
    """None, one number, or a vector of them."""
    if gamma is None:
        return None
    if traced:
        raise TypeError(
            "gamma does not work under jit, vmap or grad. Call this function plainly, or refit "
            "with alpha=0 and bounds of (0, 0) on the columns that the penalized fit left out."
        )
    if outputs is not None:
        raise ValueError(
            "gamma does not serve multinomial or multi-task models. Drop it, and to undo the "
            "shrinkage, fit the selected columns again with a small alpha."
        )
    gammas = np.array(as_real("gamma", gamma), np.float64)
    if gammas.ndim > 1 or not gammas.size or not np.all((gammas >= 0) & (gammas <= 1)):
        raise ValueError(
            f"gamma is {gamma!r}. Give a number in [0, 1], or a list of them: 1 is the penalized "
            "fit, and 0 the unpenalized refit on its columns."
        )
    return gammas
