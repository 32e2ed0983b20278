"""Check a whole call, and turn it into the engine's terms."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxreg._runtime import AnyArray, hardware, is_concrete, namespace
from jaxreg.engine.objective.batch import Task
from jaxreg.engine.paths.base import Limits
from jaxreg.engine.plan import Plan
from jaxreg.inputs import frames
from jaxreg.inputs.arrays import as_flag, row_weights
from jaxreg.inputs.bounds import as_bounds
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.matrices import Matrix
from jaxreg.inputs.matrices.base import Order
from jaxreg.inputs.model import as_list, as_loss, as_penalty, check_one, takes_any_rows
from jaxreg.inputs.placement import check_fits_in_memory, pad, to_device
from jaxreg.inputs.responses.class_weights import ClassWeights
from jaxreg.inputs.responses.labels import Classes
from jaxreg.inputs.responses.response import as_offset, count_outputs, response
from jaxreg.losses import Loss
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.flattened import Flattened
from jaxreg.solvers import NormalEquation
from jaxreg.sweep.options import (
    Options,
    as_gammas,
    as_limits,
    as_stop,
    check_dense_copy,
    check_pairing,
    has_intercept,
    read_columns,
)
from jaxreg.sweep.targets import Responses, Targets

WHOLE_ROWS = 2**62  # A block size that no data reaches.


@dataclass(frozen=True)
class Request:
    """A call, for one of its losses and one of its penalties."""

    options: Options  # With an entry for each column in place of names.
    place: tuple[int, int]  # In their lists.
    container: Container
    matrix: Matrix
    plan: Plan
    solver: Any  # None for the engine's own route.
    limits: Limits
    grid: Grid
    gammas: np.ndarray | None
    targets: Targets
    has_targets: bool  # `y` was 2-D, and each column is fitted on its own.
    centre: AnyArray  # Subtracted from each row of `X`.
    weight: AnyArray
    offset: AnyArray
    loss: Loss
    classes: Classes | None
    class_weights: ClassWeights | None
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
    def n_gammas(self) -> int:
        return 1 if self.gammas is None else self.gammas.size

    @property
    def is_wide(self) -> bool:
        return self.shape[1] > self.shape[0]

    @property
    def outputs(self) -> int | None:
        """The classes or tasks of a multi-output model; None for an ordinary one."""
        return self.plan.outputs

    @property
    def task(self) -> Task:
        """That of the first target."""
        return self.targets.first_task

    def without_warnings(self) -> "Request":
        """For when another request of the same call has already spoken of the columns' scales."""
        standardize = self.options.standardize or False
        return replace(self, options=replace(self.options, standardize=standardize))


def prepare(
    X: Any, y: Any, grid: Grid, options: Options, container: Container, whole: bool = False
) -> Request:
    """For a function that takes one loss and one penalty."""
    check_one(loss=options.loss, penalty=options.penalty)
    return prepare_each(X, y, grid, options, container, whole)[0]


class _Observed(NamedTuple):
    """`y` as one of the losses reads it."""

    loss: Loss
    y: AnyArray
    classes: Classes | None


def prepare_each(
    X: Any, y: Any, grid: Grid, options: Options, container: Container, whole: bool = False
) -> list[Request]:
    """For each loss, one for each penalty. They share a copy of `X`: if `whole`, on one device."""
    frames.check_rows_agree(X, y=y, sample_weight=options.sample_weight, offset=options.offset)
    matrix, names, options = read_columns(X, options, grid.all_zero)
    (n, p), output_names = matrix.shape, frames.output_names(y)
    given = as_list("penalty", options.penalty)
    losses = [as_loss(loss, n) for loss in as_list("loss", options.loss)]
    penalties = [as_penalty(penalty, p) for penalty in given]
    weight = row_weights(options.sample_weight, n)
    observed = [_Observed(loss, *response(y, loss, weight)) for loss in losses]
    class_weights = [ClassWeights.of(options.class_weight, *own[1:], own.loss) for own in observed]
    (_, y, classes), outputs = observed[0], _outputs(observed, given)
    offset = frames.match_outputs("offset", options.offset, output_names or classes)
    offset = as_offset(offset, n, outputs)
    lower, upper = as_bounds(options.bounds, p)
    fit_intercept = has_intercept(options, losses)
    standardize = options.standardize is not None and as_flag("standardize", options.standardize)
    limits = as_limits(options, container)
    gammas = as_gammas(options.gamma, container.traced, outputs)
    has_targets = y.ndim == 2 and outputs is None and not losses[0]._traits.survival
    n_targets = y.shape[1] if has_targets else 1
    n_paths = len(losses) * len(given) * (1 if gammas is None else gammas.size)
    n_numbers = n_paths * grid.size * (outputs or n_targets) * p
    check_fits_in_memory("the coefficients", n_numbers, "alphas")

    bounded = not is_concrete(lower, upper) or bool(np.isfinite([lower, upper]).any())
    holds_zero = is_concrete(lower, upper) and bool(np.all((lower <= 0) & (upper >= 0)))
    structures, settings = [penalty._structure(p) for penalty in penalties], hardware.for_array(X)
    solver = None if isinstance(options.solver, NormalEquation) else options.solver
    whole_rows = not all(takes_any_rows(loss, n) for loss in losses)
    coupled = any(loss._traits.coupled for loss in losses)
    if whole or whole_rows or coupled or getattr(solver, "samples_rows", False):
        matrix = matrix.whole()
    container = matrix.housed(container)
    rows, columns = matrix.padded_shape(rounded=solver is None and not container.traced)
    rows, columns = n if whole_rows else rows, columns if all(s.is_net for s in structures) else p
    plans: dict[tuple[int, int], Plan] = {}
    for i, j in product(range(len(losses)), range(len(penalties))):
        plan = Plan(
            *(rows, columns, grid.size, losses[i]._traits.least_squares, structures[j], bounded),
            *(container.traced, settings, matrix.costs, matrix.entries),
            coupled=losses[i]._traits.coupled,
            positive=grid.positive,
            unpenalized=grid.all_zero,
            stops=options.max_features is not None,
            given_solver=solver is not None,
            relaxed=gammas is not None,
            n_targets=n_targets,
            zero_is_free=holds_zero and not (structures[j].free and bounded),
        )
        plans[i, j] = plan if outputs is None else _for_outputs(plan, outputs)
        check_dense_copy(plans[i, j], grid, whole)
        check_pairing(plans[i, j], penalties[j], grid, options.solver, whole_rows)

    if solver is not None:
        solver = replace(solver, _snapshot=solver.snapshot())
    shifts = fit_intercept and (solver is None or not solver.as_written)
    centre = matrix.centre(weight) if shifts else np.zeros(p)
    block_bytes = WHOLE_ROWS if whole_rows else settings.block_bytes
    design = matrix.design(Order(centre, weight, (rows, columns), block_bytes, names), container)

    def by_row(own: _Observed) -> tuple[Responses, Any, Any]:
        by_target = own.y.T if has_targets else own.y.T[None]
        found = Responses.of(by_target, offset, weight, own.loss._traits.least_squares, shifts)
        own_y = found.task_y(0, own.loss, rows, container)
        return found, own_y, found.offset_for_tasks(rows, container)

    def by_column(penalty: Penalty) -> tuple[Any, ...]:
        if columns > p:
            assert isinstance(penalty, ElasticNet)
            penalty = ElasticNet(
                pad(ratio, columns) if np.ndim(ratio := penalty.l1_ratio) else ratio,
                pad(penalty.factor, columns, 1),
            )
        bounds = pad(lower, columns, 0), pad(upper, columns, 0)
        if outputs is not None:
            penalty, bounds = _flattened(penalty, bounds, outputs, fit_intercept)
        return to_device(
            (np.array(fit_intercept), np.array(standardize), penalty, *bounds), container
        )

    responses, models = list(map(by_row, observed)), list(map(by_column, penalties))
    return [
        Request(
            options=options,
            place=(i, j),
            container=container,
            matrix=matrix,
            plan=plan,
            solver=solver,
            limits=limits._replace(stop=as_stop(options.max_features, penalties[j], plan, p)),
            grid=grid,
            gammas=gammas,
            targets=Targets(
                responses[i][0],
                Task(design, *responses[i][1:], *models[j], loss=losses[i], outputs=outputs),
                container,
            ),
            has_targets=has_targets,
            centre=centre,
            weight=weight,
            offset=offset,
            loss=losses[i],
            classes=observed[i].classes,
            class_weights=class_weights[i],
            whole_rows=whole_rows,
            feature_names=names,
            output_names=output_names,
            free_columns=None if structures[j].free is None else structures[j].free_columns,
            bounds=(lower, upper),
        )
        for (i, j), plan in plans.items()
    ]


def _outputs(observed: list[_Observed], penalties: list[Any]) -> int | None:
    if len({own.loss._traits.many_classes for own in observed}) > 1:
        raise ValueError(
            "loss lists the multinomial loss, which has coefficients for each class, beside one "
            "that does not. Their results have different axes, so make a call for each kind."
        )
    loss, y, classes = observed[0]
    counts = {count_outputs(y, classes, loss, penalty) for penalty in penalties}
    if len(counts) > 1:
        raise ValueError(
            "penalty lists MultiTask, which fits the targets together, beside a penalty that fits "
            "each on its own. Their results have different axes, so make a call for each kind."
        )
    return counts.pop()


def _for_outputs(plan: Plan, outputs: int) -> Plan:
    free, width = plan.penalty.free, plan.p + 1
    free = free and tuple(width * output + column for output in range(outputs) for column in free)
    plain = {"block": None, "scored": False, "composite": False, "matrix": False, "closed": False}
    penalty = plan.penalty._replace(**plain, free=free)
    plan = replace(plan, least_squares=False, tasks_alike=plan.least_squares)
    return replace(plan, p=outputs * width, outputs=outputs, penalty=penalty)


def _flattened(
    penalty: Penalty, bounds: tuple[AnyArray, AnyArray], outputs: int, fit_intercept: bool
) -> tuple[Penalty, tuple[AnyArray, AnyArray]]:
    """From the penalty and bounds of a single output."""

    def for_all(by_column: AnyArray, for_intercept: float) -> AnyArray:
        xp = namespace(by_column)
        return xp.tile(xp.append(by_column, for_intercept), outputs)

    reach = np.inf if fit_intercept else 0.0
    if type(penalty) is ElasticNet:
        ratio = penalty.l1_ratio
        penalty = ElasticNet(
            for_all(ratio, 1) if np.ndim(ratio) else ratio, for_all(penalty.factor, 0)
        )
    else:
        penalty = Flattened(penalty, outputs)
    return penalty, (for_all(bounds[0], -reach), for_all(bounds[1], reach))
