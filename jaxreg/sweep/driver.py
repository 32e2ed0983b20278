"""Take a checked request through the engine, a batch of folds at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.engine.hessian.collinearity import Lost, doubt, lost_directions
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes, Task, set_up
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.objective.width import with_widths
from jaxreg.engine.paths.given_solver import solve_lanes
from jaxreg.engine.paths.solve import (
    fit_free_columns,
    may_store_moments,
    solve_path,
    stored_moments,
)
from jaxreg.engine.traced import traced_batch, traced_free_columns, traced_grid_ends, traced_lanes
from jaxreg.inputs.placement import rows_to_device, to_device
from jaxreg.sweep import reporting, rounded_data
from jaxreg.sweep.fits import check_init, local, start_from_init
from jaxreg.sweep.groups import Folds, Solved, Study
from jaxreg.sweep.joining import joined_batch, parted
from jaxreg.sweep.request import Request
from jaxreg.sweep.targets import Target


def sweep(
    request: Request, index: int, folds: Folds | None, report: Callable[[int], None]
) -> Iterator[Solved]:
    """Solve every path of the target at `index`. `report` is told the call's fits done so far."""
    return map(itemgetter(1), sweep_studies(request, index, [Study(request.weight, folds)], report))


def sweep_studies(
    request: Request, index: int, studies: list[Study], report: Callable[[int], None]
) -> Iterator[tuple[int, Solved]]:
    """As `sweep`, with the place of the study that each batch of paths belongs to."""
    check_init(request)
    courses = [_Course(request, index, place, study) for place, study in enumerate(studies)]
    n_alphas, done = request.plan.n_alphas, index * sum(study.n_paths for study in studies)
    for wanted, n_parts in _schedule(request, courses):
        parts = [course.pose(paths) for course, paths in wanted]
        n_paths = sum(len(part.paths) for part in parts)

        def on_progress(alphas_done: int, done: int = done, n_paths: int = n_paths) -> None:
            report(done * n_alphas + alphas_done * n_paths)

        found = _solve(parts + parts[-1:] * (n_parts - len(parts)), on_progress)
        on_progress(n_alphas)
        done += n_paths
        for course, _ in wanted:
            yield course.place, course.finish(parts.pop(0), *found.pop(0))
        del found  # Or two batches would be held at once.


class _Part(NamedTuple):
    """Some paths of one study, set up to be solved."""

    course: "_Course"
    paths: range
    task: Task
    weights: AnyArray
    batch: Batch
    moments: Moments | None
    lost: Lost | None


class _Course:
    """A study on its way. Its first path sets the grid and the stop for all that follow."""

    def __init__(self, request: Request, index: int, place: int, study: Study) -> None:
        self.request, self.index, self.place = study.asked_by(request), index, place
        self.folds, self.n_paths, self.limits = study.folds, study.n_paths, request.limits
        self.size = request.plan.folds_per_batch(self.n_paths)
        whole = self.size == self.n_paths
        self.held_out = self.folds.held_out(study.weight) if self.folds and whole else None
        self.alphas: AnyArray = None
        self.restore: AnyArray = None
        self.n_within: AnyArray = None
        self.width: AnyArray | None = None

    @cached_property
    def target(self) -> Target:
        return self.request.targets[self.index]

    @property
    def stores_moments(self) -> bool:
        plan, solver = self.request.plan, self.request.solver
        return solver is None and may_store_moments(plan, self.size, self.held_out)

    def batches(self) -> list[range]:
        paths = range(self.n_paths)
        return [paths[first : first + self.size] for first in paths[:: self.size]]

    def pose(self, paths: range) -> _Part:
        request = self.request
        weights = path_weights(request, self.folds, paths, self.size)
        task = with_widths(self.target.task, weights)
        batch = _batch(request, task, weights)
        if paths.start == 0:
            self.width = None if task.width is None else local(request, task.width)[0]
            self.alphas, self.restore = _descending_grid(request, task, weights, batch)
            if self.index == 0:
                warn_of_scales(request, batch, self.alphas)
        lost = _lost(request, batch, self.alphas)
        stores = self.stores_moments and lost is None
        moments = stored_moments(request.plan, batch, self.held_out) if stores else None
        return _Part(self, paths, task, weights, batch, moments, lost)

    def finish(self, part: _Part, lanes: Lanes, objective: AnyArray | None) -> Solved:
        request, grid = self.request, (self.alphas, self.restore)
        if part.lost is not None:
            alphas = np.broadcast_to(self.alphas, lanes.status.shape)
            lanes = doubt(part.batch, alphas, float(self.limits.tol), lanes, part.lost)
        if request.plan.traced:
            lanes = rounded_data.marked(request, self.target, part.batch, self.alphas, lanes)
        posed = part.paths, part.batch, part.moments, part.lost
        solved = Solved(*posed, lanes, *grid, objective, self.width)
        if (stop := self.limits.stop) is None:
            return solved
        if part.paths.start == 0:
            self.n_within = stop.n_within(local(request, lanes.coef)[0])
            stop = stop._replace(max_features=request.plan.p, length=self.n_within)
            self.limits = self.limits._replace(stop=stop)
        return _cut(request, self.index, solved, self.n_within)


def _schedule(
    request: Request, courses: list[_Course]
) -> list[tuple[list[tuple[_Course, range]], int]]:
    """What each batch holds, and the number of parts that it is padded to."""
    at_once = request.plan.studies_per_batch(len(courses), max(own.n_paths for own in courses))
    # Gram matrices leave no pass over `X` to share, and a start is chosen for one grid.
    apart = request.options.init is not None or any(own.stores_moments for own in courses)
    if apart or at_once == 1:
        return [([(course, paths)], 1) for course in courses for paths in course.batches()]
    whole = [(course, range(course.n_paths)) for course in courses]
    return [(whole[first : first + at_once], at_once) for first in range(0, len(whole), at_once)]


def _solve(
    parts: list[_Part], on_progress: Callable[[int], None]
) -> list[tuple[Lanes, AnyArray | None]]:
    """Each part's lanes and, under a trace, the stand-in for their objectives."""
    first, sizes = parts[0].course, [part.course.size for part in parts]
    request, limits, plan = first.request, first.limits, first.request.plan
    plan = replace(plan, collinear=any(part.lost is not None for part in parts))
    grids = [part.course.alphas for part in parts]
    alphas = namespace(grids).stack(grids)[np.repeat(np.arange(len(parts)), sizes)]
    if limits.stop is not None:
        leads = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        limits = limits._replace(stop=limits.stop._replace(leads=leads))
    batch, objective = joined_batch([part.batch for part in parts]), None
    given = batch, alphas, limits, start_from_init(request, first.index, batch, first.alphas)
    if plan.traced:
        (part,), values = parts, request.grid.values
        positive = values is None or (is_concrete(values) and bool(values.all()))
        plan = replace(plan, positive=positive)
        lanes, objective = traced_lanes(plan, request.solver, part.task, part.weights, *given)
    elif request.solver is None:
        lanes = solve_path(plan, *given, parts[0].moments, on_progress)
    else:
        lanes = solve_lanes(request.solver, plan, *given, on_progress)
    return parted((lanes, objective), sizes)


def _cut(request: Request, index: int, solved: Solved, n_within: AnyArray) -> Solved:
    """With the last lane before the stop repeated in the place of all that follow it."""
    alphas, lanes, objective = solved.alphas, local(request, solved.lanes), solved.objective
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


def _batch(request: Request, task: Task, weights: AnyArray) -> Batch:
    plan = request.plan
    batch = traced_batch(plan, task, weights) if plan.traced else set_up(task, weights)
    if plan.least_squares and request.grid.values is not None:
        return batch
    return (traced_free_columns if plan.traced else fit_free_columns)(plan, batch, request.limits)


def _lost(request: Request, batch: Batch, alphas: AnyArray) -> Lost | None:
    if request.plan.traced:
        return None
    by_qr = request.plan.solves_zero_directly and request.solver is None
    alphas = alphas[alphas > 0] if by_qr else alphas
    return lost_directions(batch, batch.regularizer, alphas.min()) if alphas.size else None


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
    ratio = ratio if grid.ratio is None else local(request, grid.ratio)
    return (top * ratio ** np.linspace(0, 1, grid.size)).astype(dtype), np.arange(grid.size)


def warn_of_scales(request: Request, batch: Batch, alphas: AnyArray) -> None:
    if request.options.standardize is None and not request.container.traced and alphas.any():
        penalized = np.ones(request.shape[1], bool)
        penalized[request.free_columns] = False
        variance = np.asarray(batch.variance)[0, : len(penalized)]
        reporting.warn_if_scales_differ(variance, penalized, request.feature_names)
