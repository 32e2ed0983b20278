"""The one driver: it takes groups of paths through the engine, and yields each solved batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, even_share, namespace, pick, to_host
from jaxreg.engine import budgets
from jaxreg.engine.hessian.collinearity import doubt, lost_directions
from jaxreg.engine.objective.batch import Lanes, set_up
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.objective.width import with_widths
from jaxreg.engine.paths.base import Job
from jaxreg.engine.paths.solve import fit_free_columns, solve_path
from jaxreg.engine.traced import traced_batch, traced_free_columns, traced_grid_ends, traced_lanes
from jaxreg.inputs.placement import to_device
from jaxreg.sweep import reporting, rounded_data
from jaxreg.sweep.blocks import SolvedBlock, sweep_blocks
from jaxreg.sweep.fits import check_init, start_from_init
from jaxreg.sweep.groups import PathGroup, Posed, Solved
from jaxreg.sweep.joining import joined_batch, parted
from jaxreg.sweep.relaxation import relax
from jaxreg.sweep.reporting import Report


def sweep(groups: list[PathGroup], report: Report) -> Iterator[Solved | SolvedBlock]:
    """Every target of groups that differ only in their rows.

    A target that sharing its work does not prove converged comes again, solved on its own.
    """
    everyone = range(groups[0].plan.n_targets)
    if not any(group.shares_targets for group in groups):
        for index in everyone:
            yield from sweep_target(groups, index, report)
        return
    for group in groups:
        left = (yield from sweep_blocks(group, report)) if group.shares_targets else everyone
        for index in left:
            yield from sweep_target([group], index, report)


def sweep_target(
    groups: list[PathGroup], index: int = 0, report: Report = lambda n_fits: None
) -> Iterator[Solved]:
    """Every path of one target, once for each gamma."""
    check_init(groups[0].request)
    for wanted, n_parts in _schedule(groups):
        parts = [_pose(group, index, paths, size) for group, paths, size in wanted]
        on_progress = reporting.in_steps(report, sum(len(part.paths) for part in parts))
        found = _solve(parts + parts[-1:] * (n_parts - len(parts)), on_progress)
        on_progress(groups[0].plan.n_alphas)
        while parts:
            yield from relax(_finish(parts.pop(0), *found.pop(0)))
        del found  # Or two batches would be held at once.


def _schedule(groups: list[PathGroup]) -> list[tuple[list[tuple[PathGroup, range, int]], int]]:
    """For each batch: its groups with their paths and sizes, and how many it is padded to."""
    most = budgets.most_folds(groups[0].plan)
    parts = [(group, *batch) for group in groups for batch in group.batches(most)]
    # Gram matrices leave no pass over `X` to share, and a start is chosen for one grid.
    apart = groups[0].request.options.init or any(own.stores_grams(n) for own, _, n in parts)
    at_once = 1 if apart else even_share(len(groups), most // max(own.n_paths for own in groups))
    return [(parts[first : first + at_once], at_once) for first in range(0, len(parts), at_once)]


def _pose(group: PathGroup, index: int, paths: range, size: int) -> Posed:
    request, plan, weights = group.request, group.plan, group.weights(paths, size)
    task = with_widths((target := request.targets[index]).task, weights)
    batch = traced_batch(plan, task, weights) if plan.traced else set_up(task, weights)
    if not plan.least_squares or request.grid.values is None:
        with_free_columns = traced_free_columns if plan.traced else fit_free_columns
        batch = with_free_columns(plan, batch, request.limits)

    def ends() -> tuple[AnyArray, AnyArray]:
        if plan.traced:
            return traced_grid_ends(plan, task, weights, batch)
        return to_host(grid_ends(batch, request.shape[1] > request.shape[0]))

    if paths.start == 0:
        group.width = pick(request.container.local(task.width), 0)
        group.choose_grid(batch, ends)
    lost = None
    if not plan.traced:
        alphas = group.alphas[group.alphas > 0] if plan.zeros_by_qr else group.alphas
        lost = lost_directions(batch, batch.regularizer, alphas.min()) if alphas.size else None
    moments = group.moments(batch) if lost is None else None
    return Posed(group, index, target, paths, task, weights, batch, moments, lost)


def _solve(parts: list[Posed], on_progress: Callable[[int], None]) -> list[tuple[Lanes, Any]]:
    """Each part's lanes and, under a trace, the stand-in for their objectives."""
    first, sizes = parts[0], [len(part.weights) for part in parts]
    request, limits = first.group.request, first.group.limits
    plan = replace(request.plan, collinear=any(part.lost is not None for part in parts))
    grids = [part.group.alphas for part in parts]
    alphas = namespace(grids).stack(grids)[np.repeat(np.arange(len(parts)), sizes)]
    if limits.stop is not None:
        leads = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        limits = limits._replace(stop=limits.stop._replace(leads=leads))
    batch, start = joined_batch([part.batch for part in parts]), start_from_init(first)
    job = Job(plan, batch, alphas, limits, start, first.moments, request.solver, on_progress)
    found = traced_lanes(job, first.task, first.weights) if plan.traced else (solve_path(job), None)
    return parted(found, sizes)


def _finish(part: Posed, lanes: Lanes, objective: AnyArray | None) -> Solved:
    group, request = part.group, part.group.request
    if part.lost is not None:
        alphas = np.broadcast_to(group.alphas, lanes.status.shape)
        lanes = doubt(part.batch, alphas, float(group.limits.tol), lanes, part.lost)
    if request.plan.traced:
        lanes = rounded_data.marked(request, part.target, part.batch, group.alphas, lanes)
    solved = Solved(**vars(part), lanes=lanes, alphas=group.alphas, objective=objective)
    if (stop := group.limits.stop) is None:
        return solved
    if part.paths.start == 0:
        length = stop.n_within(request.container.local(lanes.coef)[0])
        stop = stop._replace(max_features=request.plan.p, length=length)
        group.limits = group.limits._replace(stop=stop)
    return _cut(solved, stop.length)


def _cut(solved: Solved, n_within: AnyArray) -> Solved:
    """With the last lane before the stop repeated in the place of all that follow it."""
    request, index, alphas = solved.group.request, solved.index, solved.alphas
    lanes, objective = request.container.local(solved.lanes), solved.objective
    if not request.container.traced and n_within == 0:
        raise ValueError(
            f"The fit{f' to target {index}' if request.has_targets else ''} uses more than "
            f"max_features={request.options.max_features} columns even at the largest alpha, "
            f"{alphas[0]:.4g}. Raise max_features, or pass larger alphas and a penalty that sets "
            "coefficients to zero, such as penalties.L1()."
        )
    xp = namespace(lanes, n_within)
    kept = xp.minimum(np.arange(len(alphas)), xp.maximum(n_within - 1, 0))
    lanes, objective = pick((lanes, objective), np.s_[:, kept])
    lanes = lanes._replace(coef=xp.where(n_within > 0, lanes.coef, np.nan))
    alphas, stopped = xp.asarray(alphas)[kept], n_within < len(alphas)
    lanes = to_device(lanes, request.container)
    return replace(solved, lanes=lanes, alphas=alphas, objective=objective, stopped=stopped)
