"""Pose a batch: some paths of one target, or all paths of several targets or models."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxreg._runtime import AnyArray, pick, to_host
from jaxreg.engine.hessian.collinearity import Lost, lost_directions
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, for_targets, set_up
from jaxreg.engine.objective.grid import each_grid_ends, grid_ends
from jaxreg.engine.objective.width import with_widths
from jaxreg.engine.paths.solve import fit_free_columns
from jaxreg.engine.traced import traced_batch, traced_free_columns, traced_grid_ends
from jaxreg.inputs.placement import to_device
from jaxreg.sweep.groups import PathGroup, Posed
from jaxreg.sweep.joining import joined_batch


class Together(NamedTuple):
    """Parts whose folds lie end to end in one batch."""

    parts: list[Posed]
    batch: Batch
    moments: Moments | None
    n_joined: int = 1  # Targets or models, each with as many folds.

    @classmethod
    def of(cls, parts: list[Posed]) -> "Together":
        """For one target."""
        return cls(
            parts,
            joined_batch([part.batch for part in parts], parts[0].group.request.container),
            parts[0].moments,
        )


def pose_paths(group: PathGroup, index: int, paths: range, size: int) -> Posed:
    request, plan, weights = group.request, group.plan, group.weights(paths, size)
    target, key = request.targets[index], (request.place[0], index, paths, size)
    task = replace(
        target.task, width=group.once(key, lambda: with_widths(target.task, weights).width)
    )
    batch = traced_batch(plan, task, weights) if plan.traced else set_up(task, weights)
    if len(paths) < size:  # The rounds pass over a fold that has no minimum.
        real = to_host(batch.has_minimum) & (np.arange(size) < len(paths))
        batch = batch._replace(has_minimum=to_device(real, request.container))
    if _needs_free_columns(group):
        with_free_columns = traced_free_columns if plan.traced else fit_free_columns
        batch = with_free_columns(plan, batch, request.limits)

    def ends() -> tuple[AnyArray, AnyArray]:
        if plan.traced:
            return traced_grid_ends(plan, task, weights, batch)
        return to_host(grid_ends(batch, request.is_wide))

    if paths.start == 0:
        group.width = pick(request.container.local(task.width), 0)
        group.choose_grid(batch, ends)
    lost = None if plan.traced else _lost(group, batch)
    sums = group.fold_sums(batch, weights) if lost is None else None
    moments = sums.moments(batch) if sums else None
    return Posed(group, index, target, paths, task, weights, batch, moments, lost)


def pose_models(groups: Sequence[PathGroup]) -> Together:
    """For losses and penalties that differ only in their parameters."""
    size = groups[0].n_paths
    posed = {group: pose_paths(group, 0, range(size), size) for group in dict.fromkeys(groups)}
    parts = [posed[group] for group in groups]
    batch = joined_batch([part.batch for part in parts], groups[0].request.container)
    sums = parts[0].group.fold_sums(parts[0].batch, parts[0].weights)
    exact = all(part.moments is not None for part in parts)
    return Together(parts, batch, sums.moments(batch) if sums and exact else None, len(parts))


def pose_targets(group: PathGroup, indices: Sequence[int]) -> Together:
    """What depends on `X` alone is found once. Each target gets a copy of the group."""
    request, weights, size = group.request, group.weights(), group.n_paths
    plan = replace(group.plan, n_joined=len(indices), n_folds=size * len(indices))
    targets = [request.targets[index] for index in indices]
    tasks = [with_widths(target.task, weights) for target in targets]
    widths: Any = to_host([task.width for task in tasks])
    width = None if widths[0] is None else to_device(np.concatenate(widths), request.container)
    first = set_up(tasks[0], weights)
    batch = for_targets(first, request.targets.task_y(np.array(indices)), width)
    if _needs_free_columns(group):
        batch = fit_free_columns(plan, batch, request.limits)
    ends = None
    if request.grid.values is None:
        ends = to_host(each_grid_ends(batch, plan.leads, request.is_wide))
    common, by_fold = to_host((first[1:4], batch[4:]))
    sums, parts = group.fold_sums(first, weights), []
    for k, (index, target, task) in enumerate(zip(indices, targets, tasks, strict=True)):
        problem = replace(first.problem, y=task.y, width=task.width)
        own = Batch(problem, *common, *pick(by_fold, np.s_[k * size : (k + 1) * size]))
        group.width = pick(widths[k], 0)
        group.choose_grid(own, lambda k=k: pick(ends or (), k))
        lost = _lost(group, own)
        expansion = sums.moments(own) if sums and lost is None else None
        parts.append(
            Posed(copy(group), index, target, range(size), task, weights, own, expansion, lost)
        )
    exact = all(part.lost is None for part in parts)
    return Together(parts, batch, sums.moments(batch) if sums and exact else None, len(indices))


def _needs_free_columns(group: PathGroup) -> bool:
    return not group.plan.least_squares or group.request.grid.values is None


def _lost(group: PathGroup, batch: Batch) -> Lost | None:
    alphas = group.alphas[group.alphas > 0] if group.plan.zeros_by_qr else group.alphas
    return lost_directions(batch, batch.regularizer, alphas.min()) if alphas.size else None
