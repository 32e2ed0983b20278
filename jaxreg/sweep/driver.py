"""The one driver: it takes groups of paths through the engine, and yields each solved batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxreg._runtime import AnyArray, even_share, namespace, padded_rows, pick, to_host
from jaxreg.engine import budgets
from jaxreg.engine.hessian.collinearity import doubt
from jaxreg.engine.objective.batch import Lanes
from jaxreg.engine.objective.certificate import Certificate
from jaxreg.engine.paths.base import Job
from jaxreg.engine.paths.solve import solve_path
from jaxreg.engine.traced import traced_lanes
from jaxreg.inputs.placement import to_device
from jaxreg.sweep import reporting, rounded_data
from jaxreg.sweep.blocks import SolvedBlock, sweep_blocks
from jaxreg.sweep.fits import certify_targets_together, start_from_init
from jaxreg.sweep.groups import PathGroup, Posed, Solved
from jaxreg.sweep.joining import parted
from jaxreg.sweep.posing import Together, pose_models, pose_paths, pose_targets
from jaxreg.sweep.relaxation import relax
from jaxreg.sweep.reporting import Report
from jaxreg.sweep.room import room_for


def sweep(groups: list[PathGroup], report: Report) -> Iterator[Solved | SolvedBlock]:
    """Every target of groups that differ only in their rows.

    A target that sharing its work does not prove converged comes again, through the rounds.
    """
    everyone = range(groups[0].plan.n_targets)
    if len(groups) > 1 and not any(group.shares_targets for group in groups):
        for index in everyone:  # The groups' folds fill the batches.
            yield from sweep_target(groups, index, report)
        return
    for group in groups:
        left = (yield from sweep_blocks(group, report)) if group.shares_targets else everyone
        if left:
            yield from sweep_targets(group, left, report)


def sweep_models(groups: list[PathGroup], report: Report) -> Iterator[Solved | SolvedBlock]:
    """Groups with one target, whose losses and penalties differ only in their parameters."""
    first, size = groups[0], groups[0].n_paths
    at_once = budgets.models_at_once(first.plan, size, len(groups), first.stores_grams(size))
    if at_once == 1 or first.shares_targets or first.request.options.init:
        for group in groups:
            yield from sweep([group], report)
        return
    for block in padded_rows(len(groups), at_once).tolist():
        yield from _solve(pose_models([groups[k] for k in block]), len(set(block)), report)


def sweep_targets(group: PathGroup, indices: Sequence[int], report: Report) -> Iterator[Solved]:
    """As many at a time as fit. Each would need a start of its own from `init`."""
    at_once = budgets.targets_at_once(group.plan, group.n_paths, len(indices))
    if at_once == 1 or group.request.options.init:
        for index in indices:
            yield from sweep_target([group], index, report)
        return
    for block in np.array(indices)[padded_rows(len(indices), at_once)].tolist():
        yield from _solve(pose_targets(group, block), len(set(block)), report)


def sweep_target(
    groups: list[PathGroup], index: int = 0, report: Report = lambda n_fits: None
) -> Iterator[Solved]:
    """Every path of one target, once for each gamma."""

    def posed(wanted: list[tuple[PathGroup, range, int]], n_parts: int) -> Together:
        parts = [pose_paths(group, index, paths, size) for group, paths, size in wanted]
        return Together.of(parts + parts[-1:] * (n_parts - len(parts)))

    for wanted, n_parts in _schedule(groups):
        yield from _solve(posed(wanted, n_parts), len(wanted), report)


def _schedule(groups: list[PathGroup]) -> list[tuple[list[tuple[PathGroup, range, int]], int]]:
    """For each batch: its groups with their paths and sizes, and how many it is padded to."""
    most = budgets.most_folds(groups[0].plan)
    parts = [(group, *batch) for group in groups for batch in group.batches(most)]
    # Gram matrices leave no pass over `X` to share, and a start is chosen for one grid.
    apart = groups[0].request.options.init or any(own.stores_grams(n) for own, _, n in parts)
    if len(parts) == 1 and not groups[0].shares_targets:
        ((group, paths, size),) = parts
        size, n_alphas = room_for(group.plan, group.request.loss, size, pads_paths=not apart)
        group.plan, parts = replace(group.plan, n_alphas=n_alphas), [(group, paths, size)]
    at_once = 1 if apart else even_share(len(groups), most // max(own.n_paths for own in groups))
    return [(parts[first : first + at_once], at_once) for first in range(0, len(parts), at_once)]


def _solve(whole: Together, n_wanted: int, report: Report) -> Iterator[Solved]:
    """The first `n_wanted` parts. The rest are padding."""
    parts, sizes = whole.parts, [len(part.weights) for part in whole.parts]
    first, request, limits = parts[0], parts[0].group.request, parts[0].group.limits
    collinear = any(part.lost is not None for part in parts)
    plan = replace(request.plan, collinear=collinear, n_joined=whole.n_joined)
    plan, length = replace(plan, n_alphas=first.group.plan.n_alphas), plan.n_alphas
    grids = namespace(grids := [part.group.alphas for part in parts]).stack(grids)
    leads = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    if limits.stop is not None:
        limits = limits._replace(stop=limits.stop._replace(leads=leads))
    on_progress = reporting.in_steps(report, sum(len(part.paths) for part in parts[:n_wanted]))
    alphas, start = grids[np.repeat(np.arange(len(parts)), sizes)], start_from_init(first)
    job = Job(plan, whole.batch, alphas, limits, start, whole.moments, request.solver, on_progress)
    job = job._replace(padding=plan.n_alphas - length)
    found = traced_lanes(job, first.task, first.weights) if plan.traced else (solve_path(job), None)
    on_progress(length)
    certificates = None
    if whole.n_joined > 1:  # Then the parts are many and small, and best cut on the host.
        if not (collinear or plan.stops):
            certificates = certify_targets_together(request, job, leads, found[0])
        found = to_host(found)
    for k, (part, own) in enumerate(zip(parts[:n_wanted], parted(found, sizes), strict=False)):
        yield from relax(_finish(part, *own, pick(certificates, k)))


def _finish(
    part: Posed, lanes: Lanes, objective: AnyArray | None, certificate: Certificate | None
) -> Solved:
    group, request = part.group, part.group.request
    if part.lost is not None:
        alphas = np.broadcast_to(group.alphas, lanes.status.shape)
        lanes = doubt(part.batch, alphas, float(group.limits.tol), lanes, part.lost)
    if request.plan.traced:
        lanes = rounded_data.marked(request, part.target, part.batch, group.alphas, lanes)
    solved = Solved(
        **vars(part), lanes=lanes, alphas=group.alphas, objective=objective, certificate=certificate
    )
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
