"""Check a whole call, and turn it into the engine's terms."""

import os
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import tuning
from jaxreg._jax import AnyArray, is_concrete
from jaxreg.design import Dense
from jaxreg.engine import iterative
from jaxreg.engine.batch import Task
from jaxreg.engine.path import Limits
from jaxreg.engine.plan import Kind, Plan
from jaxreg.inputs import frames, joint
from jaxreg.inputs.arrays import as_flag, as_matrix, as_real, row_weights
from jaxreg.inputs.centring import centre_of, centred, check_magnitudes
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid, is_count
from jaxreg.inputs.model import as_bounds, as_loss, as_penalty, takes_any_rows
from jaxreg.inputs.padding import pad, padded_shape
from jaxreg.inputs.response import Classes, response
from jaxreg.losses import Loss
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.multi_task import MultiTask
from jaxreg.solvers import NormalEquation

DEFAULT_TOL = {8: 1e-6, 4: 1e-5}  # By the bytes in a float.
DEFAULT_MAX_ITER = 100_000
WHOLE_ROWS = 2**62  # A block size that no data reaches.


@dataclass(frozen=True)
class Options:
    """The keywords that `fit`, `fit_path` and `cross_validate` share, as the user gave them."""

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


@dataclass(frozen=True)
class Target:
    """One response. The user's intercept is the task's plus `level`, less the centre's share."""

    task: Task
    y: AnyArray  # With rows on the last axis.
    level: AnyArray  # In a joint model, `(outputs, 1)`.


@dataclass(frozen=True)
class Request:
    options: Options
    container: Container
    shape: tuple[int, int]  # Of `X` as given. The plan has its shape after padding.
    plan: Plan
    solver: Any  # None for the engine's own route.
    limits: Limits
    grid: Grid
    targets: list[Target]
    has_targets: bool  # `y` was 2-D, and each column is fitted on its own.
    centre: AnyArray  # Subtracted from each row of `X`.
    weight: AnyArray
    offset: AnyArray
    loss: Loss
    classes: Classes | None
    whole_rows: bool  # The loss can only be applied to all rows at once.
    feature_names: tuple[str, ...] | None
    # For the columns of `X`, where a joint model's plan and task have them for every output.
    free_columns: np.ndarray | None
    bounds: tuple[AnyArray, AnyArray]

    @property
    def outputs(self) -> int | None:
        """The classes or tasks of a joint model; None for an ordinary one."""
        return self.plan.outputs


def prepare(X: Any, y: Any, grid: Grid, options: Options, container: Container) -> Request:
    """Everything is checked before anything is compiled."""
    names = frames.column_names(X)
    frames.check_rows_agree(X, y=y, sample_weight=options.sample_weight, offset=options.offset)
    frames.check_column_options(names, options.penalty, options.bounds)
    X = as_matrix(X)
    n, p = X.shape
    loss, penalty = as_loss(options.loss, n), as_penalty(options.penalty, p)
    weight = row_weights(options.sample_weight, n)
    y, classes = response(y, loss, weight)
    outputs = joint.count_outputs(y, classes, loss, options.penalty)
    offset = joint.as_offset(options.offset, n, outputs)
    lower, upper = as_bounds(options.bounds, p)
    fit_intercept = as_flag("fit_intercept", options.fit_intercept)
    standardize = options.standardize is not None and as_flag("standardize", options.standardize)
    limits = _as_limits(options, container)
    check_fits_in_memory("the coefficients", grid.size * (outputs or y.size // n) * p, "alphas")

    bounded = not is_concrete(lower, upper) or bool(np.isfinite([lower, upper]).any())
    kind, free_columns = _structure(penalty)
    settings, least_squares = tuning.for_array(X), loss._traits.least_squares
    solver = None if isinstance(options.solver, NormalEquation) else options.solver
    whole_rows = not takes_any_rows(loss, n)
    rows, columns = padded_shape(n, p) if solver is None and not container.traced else (n, p)
    rows, columns = n if whole_rows else rows, p if kind == Kind.CUSTOM else columns
    plan = Plan(
        rows,
        columns,
        grid.size,
        least_squares,
        kind,
        bounded,
        free_columns,
        container.traced,
        settings,
    )
    plan = plan if outputs is None else joint.joint_plan(plan, outputs, options.solver)
    _check_pairing(plan, penalty, grid, options.solver)

    shifts = fit_intercept and (solver is None or iterative.centres_data(solver))
    centre = centre_of(X, weight) if shifts else np.zeros(p)
    block_bytes = WHOLE_ROWS if whole_rows else settings.block_bytes
    design = Dense(centred(X, centre, weight, (rows, columns), container, names), block_bytes)
    if columns > p:
        assert isinstance(penalty, ElasticNet)
        penalty = ElasticNet(penalty.l1_ratio, pad(penalty.factor, columns, 1))
    bounds = pad(lower, columns, 0), pad(upper, columns, 0)

    def target(y: AnyArray) -> Target:
        # Under the squared loss only `y - offset` matters. Under others `y` must stay as it is.
        shifted = y - offset if least_squares else -offset
        level = centre_of(shifted.T, weight) if shifts else np.zeros(shifted.shape[:-1])
        level = level if outputs is None else level[:, None]
        by_row = (shifted - level, 0 * offset) if least_squares else (y, offset + level)
        if is_concrete(by_row[0]):
            by_column = by_row[0].reshape(-1, n).T
            with np.errstate(all="ignore"):
                squares = np.sum(by_column**2, 0)
            check_magnitudes("y", y, by_column, squares, weight)
        flags: Any = np.array(fit_intercept), np.array(standardize)
        task = Task(
            design, pad(by_row[0], rows), pad(by_row[1], rows), *flags, penalty, *bounds, loss
        )
        task = task if outputs is None else joint.joint_task(task, outputs)
        return Target(to_device(task, container), y, level)

    has_targets = y.ndim == 2 and outputs is None
    return Request(
        options=options,
        container=container,
        shape=(n, p),
        plan=plan,
        solver=solver,
        limits=limits,
        grid=grid,
        targets=[target(y[:, t]) for t in range(y.shape[1])] if has_targets else [target(y.T)],
        has_targets=has_targets,
        centre=centre,
        weight=weight,
        offset=offset,
        loss=loss,
        classes=classes,
        whole_rows=whole_rows,
        feature_names=names,
        free_columns=free_columns,
        bounds=(lower, upper),
    )


def to_device(tree: Any, container: Container) -> Any:
    def convert(leaf: Any) -> Any:
        leaf = leaf if isinstance(leaf, jax.Array) else np.array(leaf)
        wrong = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype != container.working_dtype
        return leaf.astype(container.working_dtype) if wrong else leaf

    return jax.device_put(jax.tree.map(convert, tree), container.device)


def check_fits_in_memory(what: str, n_numbers: int, fewer: str) -> None:
    if hasattr(os, "sysconf"):
        size, memory = 8 * n_numbers, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if size > memory:
            raise ValueError(
                f"The result is too large: {what} alone need {size / 1e9:,.1f} GB of memory, and "
                f"this machine has {memory / 1e9:,.1f} GB. Ask for fewer {fewer}."
            )


def _as_limits(options: Options, container: Container) -> Limits:
    tol = DEFAULT_TOL[container.working_dtype.itemsize] if options.tol is None else options.tol
    default = getattr(options.solver, "default_max_iter", DEFAULT_MAX_ITER)
    max_iter = default if options.max_iter is None else options.max_iter
    if is_concrete(tol) and (as_real("tol", tol).ndim != 0 or not 0 <= tol < 1):
        raise ValueError(f"tol is {tol!r}. Give a relative error in [0, 1), such as 1e-6.")
    if is_concrete(max_iter):
        if not is_count(max_iter) or max_iter < 1:
            raise ValueError(f"max_iter is {max_iter!r}. Give a whole number of at least 1.")
        max_iter = min(max_iter, 2**30)
    return Limits(tol, max_iter)


def _structure(penalty: Penalty) -> tuple[Kind, np.ndarray | None]:
    if not isinstance(penalty, ElasticNet) or type(penalty) is not ElasticNet:
        return Kind.CUSTOM, np.zeros(0, int)
    free_columns = np.flatnonzero(penalty.factor == 0) if is_concrete(penalty.factor) else None
    if is_concrete(penalty.l1_ratio) and penalty.l1_ratio in (0, 1):
        return Kind.LASSO if penalty.l1_ratio == 1 else Kind.RIDGE, free_columns
    return Kind.ELASTIC_NET, free_columns


def _check_pairing(plan: Plan, penalty: Penalty, grid: Grid, solver: Any) -> None:
    if plan.kind == Kind.CUSTOM:
        if plan.bounded and not (penalty.separable and penalty.convex):
            raise ValueError(
                "bounds can be met exactly only with a penalty that is separable and convex. "
                "Declare those traits if they hold, or build the bounds into its prox."
            )
        shape = (1, plan.columns) if isinstance(penalty, MultiTask) else (plan.columns,)
        gradient = jax.ShapeDtypeStruct(shape, jnp.result_type(float))
        if grid.values is None and jax.eval_shape(penalty.alpha_max, gradient) is None:
            raise ValueError(
                "This penalty has no alpha_max, so no default grid can be chosen. "
                "Pass alphas as an array, such as np.geomspace(1, 1e-3, 50)."
            )
    all_zero = grid.values is not None and is_concrete(grid.values) and not grid.values.any()
    unpenalized = all_zero and plan.kind != Kind.CUSTOM
    if isinstance(solver, NormalEquation):
        if not plan.least_squares or plan.bounded or not (plan.kind == Kind.RIDGE or unpenalized):
            raise ValueError(
                "NormalEquation needs the squared loss and penalties.L2(), without bounds. "
                "For other models use solver=None."
            )
    elif solver is not None:
        iterative.check_solver(solver, plan, None if unpenalized else penalty)
