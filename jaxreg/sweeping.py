"""Take a checked request through the engine, a batch of folds at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxreg import reporting
from jaxreg._jax import AnyArray, dot, is_concrete, namespace, to_host
from jaxreg.engine import work
from jaxreg.engine.batch import Batch, Lanes, Status, Task, set_up
from jaxreg.engine.certificate import Certificate, certify
from jaxreg.engine.grid import grid_ends
from jaxreg.engine.implicit_rules import with_derivatives, without_derivatives
from jaxreg.engine.implicit_stages import (
    traced_batch,
    traced_free_columns,
    traced_grid_ends,
    traced_lanes,
)
from jaxreg.engine.iterative import solve_lanes
from jaxreg.engine.joint_lanes import as_one_vector
from jaxreg.engine.path import Start, fit_free_columns, solve_path, stored_moments
from jaxreg.inputs.padding import pad
from jaxreg.inputs.placement import rows_to_device, to_device
from jaxreg.inputs.request import Request
from jaxreg.inputs.targets import Target
from jaxreg.results import Fit
from jaxreg.sweep_types import Folds, Solved


def sweep(
    request: Request, index: int, folds: Folds | None, report: Callable[[int], None]
) -> Iterator[Solved]:
    """Solve every path of the target at `index`. `report` is told the call's fits done so far."""
    check_init(request)
    plan, target, limits = request.plan, request.targets[index], request.limits
    if plan.traced:
        given = request.grid.values
        plan = replace(plan, positive=given is None or (is_concrete(given) and bool(given.all())))
    n_paths = 1 + (len(folds) if folds else 0)
    size = plan.folds_per_batch(n_paths)
    held_out = folds.held_out(request.weight) if folds and size == n_paths else None
    alphas = restore = n_within = None
    for first in range(0, n_paths, size):
        paths = range(first, min(first + size, n_paths))
        weights = path_weights(request, folds, paths, size)
        batch = _batch(request, target.task, weights)
        if alphas is None:
            alphas, restore = _descending_grid(request, target.task, weights, batch)
            if index == 0:
                warn_of_scales(request, batch, alphas)

        def on_progress(alphas_done: int, paths: range = paths) -> None:
            report((index * n_paths + paths.start) * plan.n_alphas + alphas_done * len(paths))

        start, objective = _start(request, index, batch, alphas), None
        given = batch, alphas, limits, start
        moments = stored_moments(plan, batch, held_out) if request.solver is None else None
        if plan.traced:
            lanes, objective = traced_lanes(plan, request.solver, target.task, weights, *given)
        elif request.solver is None:
            lanes = solve_path(plan, *given, moments, on_progress)
        else:
            lanes = solve_lanes(request.solver, plan, *given, on_progress)
        on_progress(plan.n_alphas)
        solved = Solved(paths, batch, moments, lanes, alphas, restore, objective)
        if (stop := limits.stop) is not None:
            if n_within is None:
                n_within = stop.n_within(_local(request, lanes.coef)[0])
                # The path on all rows has now decided for the batches to come.
                limits = limits._replace(stop=stop._replace(max_features=plan.p, length=n_within))
            solved = _cut(request, index, solved, n_within)
        yield solved
        del solved, lanes  # Or two batches would be held at once.


def _cut(request: Request, index: int, solved: Solved, n_within: AnyArray) -> Solved:
    """With the last lane before the stop repeated in the place of all that follow it."""
    alphas, lanes, objective = solved.alphas, _local(request, solved.lanes), solved.objective
    if not request.container.traced and n_within == 0:
        raise ValueError(
            f"The fit{f' to target {index}' if request.has_targets else ''} uses more than "
            f"max_features={request.options.max_features} columns even at the largest alpha, "
            f"{alphas[0]:.4g}. Raise max_features, or pass larger alphas and a penalty that sets "
            "coefficients to zero, such as penalties.L1()."
        )
    xp = namespace(lanes, n_within)
    kept = xp.minimum(np.arange(len(alphas)), xp.maximum(n_within - 1, 0))
    lanes, objective = jax.tree.map(lambda leaf: leaf[:, kept], (lanes, objective))
    lanes = lanes._replace(coef=xp.where(n_within > 0, lanes.coef, np.nan))
    alphas, stopped = xp.asarray(alphas)[kept], n_within < len(alphas)
    lanes = to_device(lanes, request.container)
    return replace(solved, lanes=lanes, alphas=alphas, objective=objective, stopped=stopped)


def to_fit(request: Request, target: Target, solved: Solved, path: int = 0) -> tuple[Fit, AnyArray]:
    """One path of a batch in the user's units and order, with its certificate and its status."""
    plan, dtype = request.plan, request.container.working_dtype
    lanes = jax.tree.map(lambda leaf: leaf[path], _local(request, solved.lanes))
    free_columns: AnyArray = np.zeros(0, int) if plan.free_columns is None else plan.free_columns
    tol = namespace(request.limits.tol).asarray(request.limits.tol, dtype)
    if solved.moments is None:
        work.count_product(plan.n_alphas, plan.p, (2 if plan.least_squares else 3) * plan.n)
    found = solved.alphas, lanes.coef, lanes.intercept

    def certificate() -> Certificate:
        at_once = plan.lanes_per_certificate
        return certify(solved.batch, path, *found, free_columns, tol, at_once, solved.moments)

    if solved.objective is None:
        objective, residual, gap, proven = to_host(certificate())
    else:
        objective, residual, gap, proven = without_derivatives(certificate)
        objective = with_derivatives(objective, solved.objective[path])
    xp = namespace(objective)
    proven = proven & (lanes.status != Status.NO_MINIMUM) & (not solved.blended)
    status = xp.where(proven, Status.CONVERGED, lanes.status)
    status = xp.where(xp.isfinite(objective), status, Status.DIVERGED)
    if request.outputs is not None:
        lanes = jax.tree.map(lambda leaf: leaf[path], _local(request, solved.fitted))
    fit = as_fit(
        request,
        lanes._replace(status=status),
        _level(target),
        solved.alphas,
        objective,
        residual,
        gap,
    )
    order = solved.restore
    return jax.tree.map(lambda leaf: namespace(leaf, order).asarray(leaf)[order], (fit, status))


def as_fit(
    request: Request,
    lanes: Lanes,
    level: AnyArray,
    alphas: AnyArray,
    objective: AnyArray,
    residual: AnyArray,
    gap: AnyArray,
) -> Fit:
    """From the centred and padded problem to the user's."""
    coef = lanes.coef[..., : request.shape[1]]
    intercept = lanes.intercept + level - _times(coef, request.centre)
    if request.loss._traits.many_classes:
        intercept = intercept - intercept.mean(-1, keepdims=True)
    return Fit(
        coef=coef,
        intercept=intercept,
        alpha=alphas,
        objective=objective,
        n_iter=lanes.n_iter,
        converged=lanes.status == Status.CONVERGED,
        residual=residual,
        gap=gap,
        loss=request.loss,
        history=lanes.history,
        classes=request.classes,
        feature_names=request.feature_names,
        _has_offset=request.options.offset is not None,
    )


def _batch(request: Request, task: Task, weights: AnyArray) -> Batch:
    plan = request.plan
    batch = traced_batch(plan, task, weights) if plan.traced else set_up(task, weights)
    if plan.least_squares and request.grid.values is not None:
        return batch
    return (traced_free_columns if plan.traced else fit_free_columns)(plan, batch, request.limits)


def _local(request: Request, tree: AnyArray) -> AnyArray:
    return tree if request.container.traced else to_host(tree)


def _level(target: Target) -> AnyArray:
    """To add to intercepts that have a leading axis of alphas."""
    return target.level.T


def _times(coef: AnyArray, centre: AnyArray) -> AnyArray:
    if namespace(coef, centre) is np:
        return np.einsum("...j,j->...", coef, centre)
    return dot(coef, centre)


def path_weights(request: Request, folds: Folds | None, paths: range, size: int) -> AnyArray:
    """The weight of each row in each of `paths`, with the last repeated up to `size` of them."""
    padded = [min(paths.start + i, paths[-1]) for i in range(size)]
    everyone = np.ones(request.shape[0], bool)
    counts = [folds.training_counts(path - 1) if folds and path else everyone for path in padded]
    counts = namespace(counts).stack(counts)
    return rows_to_device(request.weight[None] * counts, request.plan.n, request.container, 0)


def _descending_grid(
    request: Request, task: Task, weights: AnyArray, batch: Batch
) -> tuple[AnyArray, AnyArray]:
    grid, dtype = request.grid, request.container.working_dtype
    if grid.values is not None:
        xp = namespace(grid.values)
        order = xp.argsort(-grid.values, stable=True)
        return grid.values[order].astype(dtype), xp.argsort(order)
    if request.plan.traced:
        top, ratio = traced_grid_ends(request.plan, task, weights, batch)
    else:
        top, ratio = to_host(grid_ends(batch, request.shape[1] > request.shape[0]))
    ratio = ratio if grid.ratio is None else _local(request, grid.ratio)
    return (top * ratio ** np.linspace(0, 1, grid.size)).astype(dtype), np.arange(grid.size)


def check_init(request: Request) -> None:
    init, p = request.options.init, request.shape[1]
    if init is None:
        return
    if not isinstance(init, Fit):
        raise TypeError(f"init is a {type(init).__name__}. Pass an earlier Fit, such as cv.best.")
    if init._outputs != request.outputs:
        raise ValueError(
            f"init has {init._outputs or 'no'} jointly fitted classes or tasks, but this model has "
            f"{request.outputs or 'none'}. Start from a fit of the same kind."
        )
    if init.coef.shape[-1] != p:
        raise ValueError(
            f"init has {init.coef.shape[-1]} coefficients, but X has {p} columns. "
            "Start from a fit to the same columns."
        )


def _start(request: Request, index: int, batch: Batch, alphas: AnyArray) -> Start | None:
    """For each alpha, the fit in `init` whose alpha is nearest."""
    init, p = request.options.init, request.shape[1]
    if init is None:
        return None
    init = _local(request, init)
    if init._has_targets and init.alpha.shape[-1] == len(request.targets):
        init = init[..., index]
    xp = namespace(init, alphas)
    nearest = xp.argmin(xp.abs(alphas[:, None] - init.alpha.reshape(1, -1)), axis=1)
    outputs = init.intercept.shape[init.alpha.ndim :]
    coef = xp.reshape(init.coef, (-1, *outputs, p))[nearest]
    intercept = xp.reshape(init.intercept, (-1, *outputs))[nearest] - _level(request.targets[index])
    start = Start(pad(coef, request.plan.columns, 0), intercept + _times(coef, request.centre))
    start = to_device(start, request.container)
    return Start(*as_one_vector(batch, *start)) if outputs else start


def warn_of_scales(request: Request, batch: Batch, alphas: AnyArray) -> None:
    if request.options.standardize is None and not request.container.traced and alphas.any():
        penalized = np.ones(request.shape[1], bool)
        penalized[request.free_columns] = False
        variance = np.asarray(batch.variance)[0, : len(penalized)]
        reporting.warn_if_scales_differ(variance, penalized, request.feature_names)
