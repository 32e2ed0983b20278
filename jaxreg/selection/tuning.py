"""Minimize the cross-validated error over continuous hyperparameters, by its gradient."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import metrics
from jaxreg._runtime import parametrized, pick, pytree, static, to_host
from jaxreg._runtime.snapshots import Snapshot, floats, of_optimizer
from jaxreg.api.fitting import LASSO, fit
from jaxreg.engine.objective.batch import Status, Task
from jaxreg.engine.objective.width import with_widths
from jaxreg.engine.paths.base import Job, Limits, Start
from jaxreg.engine.plan import Plan
from jaxreg.engine.traced import stage, traced_batch, traced_free_columns, traced_lanes
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import is_count, many_alphas, one_alpha
from jaxreg.inputs.model import as_metric
from jaxreg.inputs.placement import check_fits_in_memory, pad, to_device
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import Metric
from jaxreg.penalties import Penalty
from jaxreg.results import Tuned
from jaxreg.selection.choice import choose_lanes
from jaxreg.selection.cross_validation import splits_for
from jaxreg.selection.hyperparameters import Space
from jaxreg.selection.scoring import TestRows, check_scoring, score_folds, score_held_out
from jaxreg.selection.splits import Splits
from jaxreg.selection.std_error import mean_over_folds
from jaxreg.sweep import reporting
from jaxreg.sweep.driver import sweep_target
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare

STARTING_GRID = 20  # Alphas that are about 1.4 times apart, which the first steps can cross.
NUMBERS_PER_STEP = 40  # The room that a point takes, as a dictionary of small arrays.


def tune(
    X: Any,
    y: Any,
    alpha: Any = None,
    *,
    groups: Any = None,
    hold_l1_ratio: bool = False,
    steps: int = 60,
    optimizer: Any = None,
    folds: Any = 10,
    seed: int = 0,
    metric: str | Metric = "deviance",
    loss: str | Loss | RowFunction = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    offset: Any = None,
    missing: str = "error",
    fit_intercept: bool = True,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Descend the cross-validated error in log alpha, and in an `ElasticNet`'s `l1_ratio`.

    Args:
        alpha: Where to start. None is the best of a short default grid.
        groups: A label for each column, to tune one alpha for each group. Needs `L1`, `L2` or
            `ElasticNet`, whose own `factor` still applies.
        hold_l1_ratio: Keep an `ElasticNet`'s `l1_ratio` as given, instead of starting from it.
        steps: The optimizer's steps. Each fits every fold once.
        optimizer: From optax. None is Adam with a shrinking rate.
        metric: As in `cross_validate`, but it must have a gradient.

    The other arguments are those of `cross_validate`.
    """
    model = {
        "loss": loss,
        "sample_weight": sample_weight,
        "offset": offset,
        "missing": missing,
        "fit_intercept": fit_intercept,
        "bounds": bounds,
        "tol": tol,
        "max_iter": max_iter,
    }
    container = Container.of(X)
    _check_settings(container, steps, optimizer, metric)
    check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset, folds=folds)
    with container.scope():
        grid = many_alphas(STARTING_GRID, None) if alpha is None else one_alpha(alpha)
        # Only the last fit is to warn of uneven scales.
        scaled = False if standardize is None else standardize
        options = Options.of(model | {"penalty": penalty, "standardize": scaled})
        request = prepare(X, y, grid, options, container, whole=True)
        if request.outputs is not None:
            raise ValueError(
                "tune does not take multinomial or multi-task models. Use cross_validate, "
                "with a list of penalties to search more than alpha."
            )
        if request.plan.coupled:
            raise ValueError(
                f"tune does not take {request.loss!r}, which couples the rows. Use cross_validate, "
                "or differentiate its mean_error."
            )
        if request.has_targets:
            raise ValueError("y is 2-D, but tune takes one target. Call it for each column of y.")
        if alpha == 0:
            raise ValueError("alpha is 0, but tune moves its logarithm. Start from a positive one.")
        penalty = LASSO if penalty is None else request.options.penalty
        space = Space.of(penalty, groups, hold_l1_ratio, request)
        splits = splits_for(request, X, y, folds, seed)
        measure = metrics.Several((as_metric(metric, request.loss),))
        check_scoring(request, splits, measure, False)
        with reporting.progress_bar(progress, (steps + 1) * len(splits)) as report:
            alpha = _best_of_grid(request, splits, measure) if alpha is None else float(alpha)
            search = _Search.of(request, splits, space, measure, optimizer)
            points, history = _descend(request, search, space.start(alpha), steps, report)
    best = int(np.argmin(np.where(np.isnan(history), np.inf, history)))
    if failed := np.count_nonzero(np.isnan(history)):
        reporting.warn(
            f"At {failed} of {len(history)} points some fold did not converge or had no finite "
            "error, so they were passed over. Run cross_validate to see why.",
            reporting.ConvergenceWarning,
        )
    alpha, penalty, group_alphas = space.describe(points[best], penalty)
    final = fit(X, y, alpha, **model, penalty=penalty, standardize=standardize, progress=progress)
    return Tuned(final, penalty, *container.deliver((group_alphas, history[best], history)))


@pytree
class _Search:
    """What every step needs."""

    task: Task
    weights: Array  # Of all rows, and then of each fold's training rows.
    y: Array
    offset: Array
    test: TestRows
    limits: Limits
    space: Space
    metric: metrics.Several = parametrized()
    whole_rows: bool = static()
    optimizer: Any = static()
    snapshot: Snapshot = static()  # Of the optimizer.

    @staticmethod
    def of(
        request: Request, splits: Splits, space: Space, metric: metrics.Several, optimizer: Any
    ) -> "_Search":
        target, n = request.targets[0], request.plan.n
        test = TestRows(splits.test_rows, splits.test_weights(request.weight))
        arrays = pad(target.y, n), pad(target.level + request.offset, n), test, request.limits
        y, offset, test, limits, space = to_device((*arrays, space), request.container)
        weights = PathGroup(request, splits).weights()
        optimizer = _default_optimizer() if optimizer is None else optimizer
        return _Search(
            with_widths(target.task, weights),
            weights,
            y,
            offset,
            test,
            limits,
            space,
            metric,
            request.whole_rows,
            optimizer,
            of_optimizer(optimizer, floats(2)),
        )


class _Progress(NamedTuple):
    point: dict[str, Array]
    optimizer_state: Any
    start: Start  # The last fit to all rows.
    unit: Array  # The size of the first error, so that no step depends on the units of `y`.


def _descend(
    request: Request, search: _Search, point: Any, steps: int, report: Callable[[int], None]
) -> tuple[list[Any], np.ndarray]:
    """The points that were visited, and their errors."""
    plan = replace(
        request.plan, n_alphas=1, traced=True, positive=True, penalty=search.space.structure
    )
    start = Start(jnp.zeros((1, plan.p)), jnp.zeros(1))
    progress = _Progress(point, search.optimizer.init(point), start, jnp.zeros(()))
    progress = to_device(to_host(progress), request.container)
    points, errors = [], []
    for _ in range(steps + 1):
        points.append(to_host(progress.point))
        progress, error = _step(plan, search, progress)
        errors.append(to_host(error))
        report(len(search.test.rows))
    return points, np.array(errors)


@stage
def _step(plan: Plan, search: _Search, progress: _Progress) -> tuple[_Progress, Array]:
    """Also returns the error before the step."""
    import optax

    def mean_error(point: Any) -> tuple[Array, tuple[Start, Array]]:
        alpha, penalty = search.space.place(point, search.task.penalty)
        task = replace(search.task, penalty=penalty)
        batch = traced_batch(plan, task, search.weights)
        if not plan.least_squares:
            batch = traced_free_columns(plan, batch, search.limits)
        given = batch, jnp.full_like(batch.null.loss, alpha), search.limits, progress.start
        lanes, _ = traced_lanes(Job(plan, *given), task, search.weights)
        folds = pick(lanes, np.s_[1:])
        settings = search.metric, False, search.whole_rows, 1
        scored = task.X, search.y, search.offset, folds, pick(task.width, 0)
        errors, _ = score_folds(*scored, search.test, *settings)
        mean = mean_over_folds(errors, search.test.weights.sum(1))[0, 0]
        converged = jnp.all(folds.status == Status.CONVERGED)
        return mean, (Start(lanes.coef[0], lanes.intercept[0]), converged)

    (error, (start, converged)), gradient = jax.value_and_grad(mean_error, has_aux=True)(
        progress.point
    )
    size = jnp.where(jnp.isfinite(error) & (error != 0), jnp.abs(error), 1)
    unit = jnp.where(progress.unit > 0, progress.unit, size)
    gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g / unit, 0), gradient)
    updates, state = optax.with_extra_args_support(search.optimizer).update(
        gradient,
        progress.optimizer_state,
        progress.point,
        value=error / unit,
        grad=gradient,
        value_fn=lambda point: mean_error(point)[0] / unit,
    )
    point: Any = optax.apply_updates(progress.point, updates)
    usable = converged & jnp.isfinite(error)
    return _Progress(point, state, start, unit), jnp.where(usable, error, jnp.nan)


@cache
def _default_optimizer() -> Any:
    """One object for all calls, so that they share a compiled step."""
    import optax

    # Short memories, as gradients fall by orders of magnitude while a group is being shut out.
    return optax.adam(lambda count: 0.3 / (1 + count / 20), b1=0.5, b2=0.9)


def _best_of_grid(request: Request, splits: Splits, metric: metrics.Several) -> float:
    group = PathGroup(request, splits)
    errors = [score_held_out(solved, metric, False).errors for solved in sweep_target([group])]
    alphas = group.alphas[group.restore]
    mean = mean_over_folds(
        np.concatenate(errors)[..., 0], splits.test_weights(request.weight).sum(1)
    )
    _, best, _ = choose_lanes(*(a[None, :, None] for a in (alphas, mean, np.zeros_like(mean))))
    return float(alphas[best[0]])


def _check_settings(container: Container, steps: Any, optimizer: Any, metric: Any) -> None:
    if container.traced:
        raise TypeError(
            "tune runs its steps from the host, so it cannot be traced. Inside jit, vmap or grad, "
            "differentiate cross_validate(...).mean_error yourself."
        )
    if not is_count(steps) or steps < 1:
        raise ValueError(f"steps is {steps!r}. Give a whole number of at least 1.")
    check_fits_in_memory("the points visited", NUMBERS_PER_STEP * int(steps), "steps")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer is {optimizer!r}. Pass one such as optax.adam(0.1), or None.")
    if isinstance(metric, str) and metric in (*metrics.CLASS_METRICS, "concordance"):
        raise ValueError(
            f"metric {metric!r} moves in jumps, so it has no gradient to follow. Use 'deviance'."
        )
