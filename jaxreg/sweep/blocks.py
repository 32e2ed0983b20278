"""Take every block of targets through every fold, and collect the results."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxreg._runtime import to_host
from jaxreg._runtime.threads import side_by_side
from jaxreg.engine.hessian.base import Hessian
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.paths.many_targets.base import (
    Block,
    Solution,
    certify_targets,
    fold_hessian,
    target_grid_ends,
)
from jaxreg.inputs.placement import to_device
from jaxreg.sweep.axes import place
from jaxreg.sweep.driver import warn_of_scales
from jaxreg.sweep.factors import Factor, batches, factors
from jaxreg.sweep.fits import as_fit
from jaxreg.sweep.groups import Paths, Study
from jaxreg.sweep.request import Request
from jaxreg.sweep.sharing import Route, alphas_per_pass, route_for, target_blocks


class SharedSweep:
    """Holds the results on the host as they come, with alphas in the user's order."""

    def __init__(self, request: Request, route: Route, study: Study) -> None:
        self.request, self.route, self.study = request, route, study
        plan, n_targets, given = request.plan, len(request.targets), request.grid.values
        self.solved, self.stopped = np.ones(n_targets, bool), np.zeros(n_targets, bool)
        self.alphas = np.zeros((plan.n_alphas, n_targets))  # From largest to smallest.
        self.order = np.arange(plan.n_alphas) if given is None else np.argsort(-given, stable=True)
        self.on_all_rows: Any = None
        self.scores: Any = None
        self.blocks = target_blocks(plan, n_targets)
        rows = [request.targets.responses.for_block(targets, plan.n) for targets in self.blocks]
        self.ys = to_device(rows, request.container)

    @classmethod
    def if_suitable(cls, request: Request, study: Study) -> Self | None:
        route = route_for(request)
        return None if route is None else cls(request, route, study)

    def run(self, report: Callable[[int], None]) -> Paths | None:
        """None if no target was solved. Otherwise, those not `solved` hold anything."""
        for paths, batch, hessian in batches(self.request, self.study):
            if paths.start == 0:
                self._choose_alphas(batch, hessian)
            given = self.request, self.route, self.alphas[:, 0], batch, hessian, len(paths)
            for group in factors(*given):
                self._solve_paths({paths[factor.fold]: factor for factor in group}, report)
                if not self.solved.any():
                    return None
        fit, status = self.on_all_rows
        return Paths(fit, status, self.stopped, self.scores)

    def _solve_paths(self, group: dict[int, Factor], report: Callable[[int], None]) -> None:
        """Side by side, so that one path's products fill the gaps between another's."""
        request, scorer = self.request, self.study.scorer
        if request.limits.stop is not None and 0 in group and len(group) > 1:
            self._solve_paths({0: group.pop(0)}, report)  # It decides where the others stop.
        limits = request.limits if 0 in group else request.limits._replace(stop=None)
        features = {
            path: solver.features(batch, fold, scorer.held_out_rows(request, path - 1))
            for path, (batch, fold, _, solver) in group.items()
            if path and scorer is not None
        }
        done = min(group) * len(self.solved)
        for targets, y in zip(self.blocks, self.ys, strict=True):
            block = Block(y, self.alphas[:, targets], self.solved[targets], limits)
            solutions = side_by_side(partial(Factor.solve, block=block), list(group.values()))
            for path, found in zip(group, solutions, strict=True):
                if path:
                    self._keep_scores(path - 1, targets, features[path], found)
                else:
                    self._keep_fits(group[path], targets, y, found)
                self.solved[targets] &= to_host(found.solved)
            report(request.plan.n_alphas * (done + len(group) * (int(targets[-1]) + 1)))
            del solutions  # Or two blocks would be held at once.

    def _choose_alphas(self, batch: Batch, hessian: Hessian) -> None:
        request, grid = self.request, self.request.grid
        wide = request.shape[1] > request.shape[0]
        if grid.values is not None:
            self.alphas[:] = grid.values[self.order, None]
        else:
            if self.route == Route.ADMM:
                H, free = fold_hessian(batch, hessian, 0), request.free_columns
                ends = [target_grid_ends(batch, H, y, free, wide) for y in self.ys]
                top, ratio = np.concatenate(to_host(ends), 1)[:, : len(request.targets)]
            else:
                top, ratio = to_host(grid_ends(batch, wide))  # Those of ridge depend on `X` alone.
            ratio = ratio if grid.ratio is None else grid.ratio
            self.alphas[:] = top * ratio ** np.linspace(0, 1, grid.size)[:, None]
        warn_of_scales(request, batch, self.alphas)

    def _keep_fits(self, factor: Factor, targets: np.ndarray, y: Array, found: Solution) -> None:
        request, plan, (batch, _, H, solver) = self.request, self.request.plan, factor
        coef = solver.coef(batch, 0, found.coordinates)
        at_once = alphas_per_pass(plan, len(targets), plan.p + (H is None) * plan.n)
        fits = found.alphas, coef, found.excess
        intercept, objective, residual, gap = to_host(certify_targets(batch, H, y, *fits, at_once))
        alphas, coef, n_iter = to_host((found.alphas, coef, found.n_iter))
        self.stopped[targets] = alphas[-1] != self.alphas[-1, targets]
        self.alphas[:, targets] = alphas
        self.solved[targets] &= np.isfinite(objective + gap).all(0)

        status: Any = np.full(alphas.shape, Status.CONVERGED, np.int32)
        lanes, level = Lanes(coef, intercept, n_iter, status), request.targets.responses.level
        fit = as_fit(request, batch, lanes, level[targets], alphas, objective, residual, gap)
        kept = fit, status
        if self.on_all_rows is None:
            self.on_all_rows = self._room_for(kept)
        place(self.on_all_rows, np.ix_(self.order, targets), kept)

    def _keep_scores(
        self, fold: int, targets: np.ndarray, features: Array, found: Solution
    ) -> None:
        assert self.study.scorer is not None
        scores = self.study.scorer.of_block(self.request, fold, targets, features, found)
        if self.scores is None:
            self.scores = self._room_for(scores, self.study.n_paths - 1)
        place(self.scores, (fold, *np.ix_(self.order, targets)), scores)

    def _room_for(self, block: Any, *leading: int) -> Any:
        shape = *leading, *self.alphas.shape
        return jax.tree.map(lambda leaf: np.empty(shape + leaf.shape[2:], leaf.dtype), block)
