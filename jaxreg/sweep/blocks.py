"""The driver's loop for targets that share their work: each block of them through each fold."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxreg._runtime import to_host
from jaxreg._runtime.threads import side_by_side
from jaxreg.engine import budgets
from jaxreg.engine.objective.batch import Batch, Lanes, Status, constant_hessian, set_up
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.paths.many_targets.base import (
    Block,
    Solution,
    certify_targets,
    fold_hessian,
    target_grid_ends,
)
from jaxreg.engine.paths.many_targets.factors import Factor, factors
from jaxreg.inputs.placement import pad, to_device
from jaxreg.sweep.fits import as_fit
from jaxreg.sweep.groups import PathGroup, Paths
from jaxreg.sweep.reporting import Report


@dataclass(frozen=True)
class SolvedBlock:
    """One path of several targets. Those that are not `found.solved` may hold anything."""

    group: PathGroup
    path: int
    targets: np.ndarray
    factor: Factor
    found: Solution
    on_all_rows: Paths | None  # For path 0, with alphas from the largest to the smallest.
    blend: ClassVar[int] = 0


def sweep_blocks(group: PathGroup, report: Report) -> Generator[SolvedBlock, None, list[int]]:
    """Returns the targets that it could not prove converged in every fold."""
    request, plan, blocks = group.request, group.plan, budgets.target_blocks(group.plan)
    ys = [pad(request.targets.responses.for_tasks(targets), plan.n) for targets in blocks]
    ys, solved = to_device(ys, request.container), np.ones(plan.n_targets, bool)

    def through_blocks(side: dict[int, Factor]) -> Iterator[SolvedBlock]:
        """Side by side, so that one path's products fill the gaps between another's."""
        limits = request.limits if 0 in side else request.limits._replace(stop=None)
        if limits.stop is not None and len(side) > 1:  # Path 0 decides where the others stop.
            yield from through_blocks({0: side.pop(0)})
            limits = limits._replace(stop=None)
        for targets, y in zip(blocks, ys, strict=True):
            block = Block(y, group.alphas[targets].T, solved[targets], limits)
            solutions = side_by_side(partial(Factor.solve, block=block), list(side.values()))
            for (path, factor), found in zip(side.items(), solutions, strict=True):
                fits = None if path else _certified(group, factor, targets, y, found)
                solved[targets] &= to_host(found.solved)
                if fits is not None:
                    solved[targets] &= np.isfinite(fits.fit.objective + fits.fit.gap).all(0)
                    group.alphas[targets] = fits.fit.alpha.T
                yield SolvedBlock(group, path, targets, factor, found, fits)
            report(plan.n_alphas * len(side) * len(set(targets)))
            solutions = found = None  # Or two blocks would be held at once.

    for paths, size in group.batches(budgets.most_shared_folds(plan)):
        batch = set_up(request.task, weights := group.weights(paths, size))
        sums = group.fold_sums(batch, weights)
        hessian = constant_hessian(batch) if sums is None else sums.moments(batch).grams
        if paths.start == 0:
            group.choose_grid(batch, partial(_grid_ends, group, batch, hessian, ys))
            group.alphas = np.broadcast_to(group.alphas, (plan.n_targets, plan.n_alphas)).copy()
        rescaled = bool(request.options.standardize)
        for side in factors(plan, group.alphas[0], batch, hessian, len(paths), rescaled):
            yield from through_blocks({paths[factor.fold]: factor for factor in side})
            if not solved.any():
                return list(range(plan.n_targets))
    return np.flatnonzero(~solved).tolist()


def _grid_ends(group: PathGroup, batch: Batch, hessian: Hessian, ys: list[Array]) -> Any:
    plan, wide = group.plan, group.request.is_wide
    if plan.penalty.is_ridge:  # Those depend on `X` alone.
        return to_host(grid_ends(batch, wide))
    H, free = fold_hessian(batch, hessian, 0), plan.penalty.free_columns
    ends = [target_grid_ends(batch, H, y, free, wide) for y in ys]
    return np.concatenate(to_host(ends), 1)[:, : plan.n_targets]


def _certified(
    group: PathGroup, factor: Factor, targets: np.ndarray, y: Array, found: Solution
) -> Paths:
    request, plan, batch, H = group.request, group.plan, factor.batch, factor.H
    coef = factor.solver.coef(batch, 0, found.coordinates)
    at_once = budgets.alphas_per_pass(plan, len(targets), plan.p + (H is None) * plan.n)
    certificate = certify_targets(batch, H, y, found.alphas, coef, found.excess, at_once)
    (intercept, *measures), alphas, coef, n_iter = to_host(
        (certificate, found.alphas, coef, found.n_iter)
    )
    status: Any = np.full(alphas.shape, Status.CONVERGED, np.int32)
    lanes, level = Lanes(coef, intercept, n_iter, status), request.targets.responses.level[targets]
    fit = as_fit(request, batch, lanes, level, alphas, *measures)
    return Paths(fit, status, alphas[-1] != group.alphas[targets, -1])
