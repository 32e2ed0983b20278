"""Check a whole call, and turn it into the engine's terms."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, hardware, is_concrete, namespace
from jaxreg.design import Storage
from jaxreg.engine.objective.batch import Task
from jaxreg.engine.paths.given_solver import check_solver
from jaxreg.engine.paths.solve import Limits
from jaxreg.engine.paths.stopping import Stop
from jaxreg.engine.plan import Kind, Plan, Selection, structure_of
from jaxreg.inputs import frames
from jaxreg.inputs.arrays import as_flag, as_real, row_weights
from jaxreg.inputs.bounds import as_bounds
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid, is_count
from jaxreg.inputs.labels import Classes
from jaxreg.inputs.matrices import Matrix, as_matrix
from jaxreg.inputs.matrices.base import Order
from jaxreg.inputs.model import as_loss, as_penalty, takes_any_rows
from jaxreg.inputs.placement import check_fits_in_memory, check_memory, pad, to_device
from jaxreg.inputs.response import as_offset, count_outputs, response
from jaxreg.losses import Loss
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.multi_task import MultiTask
from jaxreg.solvers import NormalEquation
from jaxreg.sweep.outputs import for_all_outputs, multi_output_plan
from jaxreg.sweep.targets import Responses, Targets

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
    max_features: Any = None


@dataclass(frozen=True)
class Request:
    """A call, for one of its penalties."""

    options: Options
    container: Container
    matrix: Matrix
    plan: Plan
    solver: Any  # None for the engine's own route.
    limits: Limits
    grid: Grid
    targets: Targets
    has_targets: bool  # `y` was 2-D, and each column is fitted on its own.
    centre: AnyArray  # Subtracted from each row of `X`.
    weight: AnyArray
    offset: AnyArray
    loss: Loss
    classes: Classes | None
    whole_rows: bool  # The loss can only be applied to all rows at once.
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None  # Of the columns of `y`.
    # For the columns of `X`, where a multi-output model's plan and task have them for every output.
    free_columns: np.ndarray | None
    bounds: tuple[AnyArray, AnyArray]

    @property
    def shape(self) -> tuple[int, int]:
        """Of `X` as given. The plan has its shape after padding."""
        return self.matrix.shape

    @property
    def outputs(self) -> int | None:
        """The classes or tasks of a multi-output model; None for an ordinary one."""
        return self.plan.outputs

    def without_warnings(self) -> "Request":
        """For when another request of the same call has already spoken of the columns' scales."""
        standardize = self.options.standardize or False
        return replace(self, options=replace(self.options, standardize=standardize))


def is_penalty_list(penalty: Any) -> bool:
    return isinstance(penalty, list | tuple) and not hasattr(penalty, "prox")


def prepare(
    X: Any, y: Any, grid: Grid, options: Options, container: Container, whole: bool = False
) -> Request:
    """For a function that takes one penalty."""
    if is_penalty_list(options.penalty):
        raise TypeError(
            "penalty is a list, which only fit, fit_path and cross_validate take. "
            "Call this function once for each penalty."
        )
    return prepare_each(X, y, grid, options, container, whole)[0]


def prepare_each(
    X: Any, y: Any, grid: Grid, options: Options, container: Container, whole: bool = False
) -> list[Request]:
    """One for each penalty, all on one copy of `X`, which if `whole` is on one device."""
    names, output_names = frames.column_names(X), frames.output_names(y)
    frames.check_rows_agree(X, y=y, sample_weight=options.sample_weight, offset=options.offset)
    frames.check_column_options(names, options.penalty, options.bounds)
    matrix = as_matrix(X)
    n, p = matrix.shape
    given = _listed(options.penalty)
    loss, penalties = as_loss(options.loss, n), [as_penalty(penalty, p) for penalty in given]
    weight = row_weights(options.sample_weight, n)
    y, classes = response(y, loss, weight)
    outputs = _outputs(y, classes, loss, given)
    offset = frames.match_outputs("offset", options.offset, output_names or classes)
    offset = as_offset(offset, n, outputs)
    lower, upper = as_bounds(options.bounds, p)
    fit_intercept = as_flag("fit_intercept", options.fit_intercept)
    standardize = options.standardize is not None and as_flag("standardize", options.standardize)
    limits = _as_limits(options, container)
    n_coefficients = len(given) * grid.size * (outputs or y.size // n) * p
    check_fits_in_memory("the coefficients", n_coefficients, "alphas")

    bounded = not is_concrete(lower, upper) or bool(np.isfinite([lower, upper]).any())
    kinds, free_columns = zip(*(structure_of(each, p) for each in penalties), strict=True)
    settings, least_squares = hardware.for_array(X), loss._traits.least_squares
    solver = None if isinstance(options.solver, NormalEquation) else options.solver
    whole_rows = not takes_any_rows(loss, n)
    if whole or whole_rows or getattr(solver, "samples_rows", False):
        matrix = matrix.whole()
    container = matrix.housed(container)
    rows, columns = matrix.padded_shape(rounded=solver is None and not container.traced)
    rows, columns = n if whole_rows else rows, p if Kind.CUSTOM in kinds else columns
    plans = []
    for penalty, kind, free in zip(penalties, kinds, free_columns, strict=True):
        model = least_squares, kind, bounded, free
        plan = Plan(rows, columns, grid.size, *model, container.traced, settings)
        plan = replace(
            plan, stops=options.max_features is not None, selection=Selection.of(penalty)
        )
        plan = replace(plan, storage=matrix.storage, entries=matrix.entries)
        plans.append(plan if outputs is None else multi_output_plan(plan, outputs, options.solver))
        _check_dense_copy(plans[-1], grid, whole)
        _check_pairing(plans[-1], penalty, grid, options.solver)

    if solver is not None:
        solver = replace(solver, _snapshot=solver.snapshot())
    shifts = fit_intercept and (solver is None or not solver.as_written)
    centre = matrix.centre(weight) if shifts else np.zeros(p)
    block_bytes = WHOLE_ROWS if whole_rows else settings.block_bytes
    design = matrix.design(Order(centre, weight, (rows, columns), block_bytes, names), container)
    has_targets = y.ndim == 2 and outputs is None
    by_target = y.T if has_targets else y.T[None]
    responses = Responses.of(by_target, offset, weight, least_squares, shifts)
    own_y, own_offset = responses.for_task(0, rows, container)

    def targets(penalty: Penalty) -> Targets:
        if columns > p:
            assert isinstance(penalty, ElasticNet)
            penalty = ElasticNet(penalty.l1_ratio, pad(penalty.factor, columns, 1))
        flags: tuple[Any, Any] = np.array(fit_intercept), np.array(standardize)
        bounds = pad(lower, columns, 0), pad(upper, columns, 0)
        if outputs is not None:
            penalty, bounds = for_all_outputs(penalty, bounds, outputs, fit_intercept)
        model = to_device((*flags, penalty, *bounds), container)
        return Targets(
            responses,
            Task(design, own_y, own_offset, *model, loss=loss, outputs=outputs),
            container,
        )

    return [
        Request(
            options=options,
            container=container,
            matrix=matrix,
            plan=plan,
            solver=solver,
            limits=limits._replace(stop=_as_stop(options.max_features, penalty, plan, p)),
            grid=grid,
            targets=targets(penalty),
            has_targets=has_targets,
            centre=centre,
            weight=weight,
            offset=offset,
            loss=loss,
            classes=classes,
            whole_rows=whole_rows,
            feature_names=names,
            output_names=output_names,
            free_columns=free,
            bounds=(lower, upper),
        )
        for penalty, plan, free in zip(penalties, plans, free_columns, strict=True)
    ]


def _listed(penalty: Any) -> list[Any]:
    if not is_penalty_list(penalty):
        return [penalty]
    if not penalty:
        raise ValueError("penalty is an empty list. Give it at least one, such as penalties.L1().")
    return list(penalty)


def _outputs(y: AnyArray, classes: Classes | None, loss: Loss, penalties: list[Any]) -> int | None:
    counts = {count_outputs(y, classes, loss, penalty) for penalty in penalties}
    if len(counts) > 1:
        raise ValueError(
            "penalty lists MultiTask, which fits the targets together, beside a penalty that fits "
            "each on its own. Their results have different axes, so make a call for each kind."
        )
    return counts.pop()


def _as_stop(max_features: Any, penalty: Penalty, plan: Plan, p: int) -> Stop | None:
    if max_features is None:
        return None
    if is_concrete(max_features):
        max_features = min(max_features, p)
    outputs = plan.outputs or 1
    penalized = pad(penalty._penalized(p), plan.p // outputs, False)
    penalized = namespace(penalized).tile(penalized, (outputs, 1))
    return Stop(max_features, penalized, plan.n_alphas)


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
    most = options.max_features
    if most is not None and is_concrete(most) and (not is_count(most) or most < 0):
        raise ValueError(f"max_features is {most!r}. Give a whole number of columns, or None.")
    return Limits(tol, max_iter)


def _check_dense_copy(plan: Plan, grid: Grid, whole: bool) -> None:
    if plan.storage is not Storage.SPARSE:
        return
    cause = "X is sparse, but this call needs dense matrices that take"
    if whole and plan.kind == Kind.RIDGE and plan.least_squares:
        check_memory(cause, plan.n * plan.p, "Cross-validate ridge with a count of folds instead.")
    has_zero = grid.values is not None and is_concrete(grid.values) and not grid.values.all()
    if has_zero and plan.solves_zero_directly:
        check_memory(cause, 3 * min(plan.n, plan.p) * plan.p, "Give only positive alphas.")


def _check_pairing(plan: Plan, penalty: Penalty, grid: Grid, solver: Any) -> None:
    if plan.kind == Kind.CUSTOM:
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
    all_zero = grid.values is not None and is_concrete(grid.values) and not grid.values.any()
    unpenalized = all_zero and plan.kind != Kind.CUSTOM
    if isinstance(solver, NormalEquation):
        if not plan.least_squares or plan.bounded or not (plan.kind == Kind.RIDGE or unpenalized):
            raise ValueError(
                "NormalEquation needs the squared loss and penalties.L2(), without bounds. "
                "For other models use solver=None."
            )
    elif solver is not None:
        check_solver(solver, plan, None if unpenalized else penalty)
