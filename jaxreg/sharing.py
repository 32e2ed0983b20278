"""Solve all targets of a squared loss together, a fold at a time, on one factorization of it.

A target that this route cannot prove converged is left for `sweeping` to solve on its own.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxreg._jax import to_host
from jaxreg.axes import place
from jaxreg.engine import diagonal, work
from jaxreg.engine.batch import Batch, Lanes, Status, set_up
from jaxreg.engine.curvature import constant_hessian
from jaxreg.engine.grid import grid_ends
from jaxreg.engine.path import stored_moments
from jaxreg.engine.plan import ROW_ARRAYS, WINDOW_ARRAYS, WORKING_SETS, Kind
from jaxreg.engine.spectral import Spectral
from jaxreg.engine.splitting import Splitting
from jaxreg.engine.targets import (
    Block,
    FoldSolver,
    Solution,
    certify_targets,
    fold_hessian,
    target_grid_ends,
)
from jaxreg.inputs.placement import to_device
from jaxreg.inputs.request import Request
from jaxreg.sweeping import Folds, Paths, Scorer, as_fit, path_weights, warn_of_scales

# With fewer targets, or fewer coefficients over all of them, pivoting on each in turn is as fast.
MIN_SPLIT_TARGETS, MIN_SPLIT_COEFFICIENTS = 8, 1024
BLOCK_ARRAYS = 4  # Copies of a block's coefficients, at all alphas, that are held at once.
PASS_ARRAYS = 8  # Arrays that a pass over lanes holds for each of them.
MIN_PASS_LANES = 200  # Fewer leave a matrix product short of its full speed.


class Route(Enum):
    BY_COLUMNS = auto()
    BY_ROWS = auto()
    SPLITTING = auto()


def route_for(request: Request) -> Route | None:
    plan, n_targets, given = request.plan, len(request.targets), request.grid.values
    if plan.traced or not plan.least_squares or plan.kind == Kind.CUSTOM or request.solver:
        return None
    has_free, method = np.asarray(request.free_columns).size > 0, plan.method(1)
    tall = request.shape[1] < np.count_nonzero(request.weight) and plan.p <= WORKING_SETS[-1]
    unpenalized = given is not None and not given.any()
    if isinstance(method, Spectral) or (unpenalized and not plan.bounded):
        if plan.stops:
            return None
        if method == Spectral(by_rows=True):
            return None if has_free or (given is not None and not given.all()) else Route.BY_ROWS
        return Route.BY_COLUMNS if n_targets > 1 and (tall or not unpenalized) else None
    lower, upper = request.bounds
    rests_at_zero = np.all((lower <= 0) & (upper >= 0)) and not (has_free and plan.bounded)
    many = n_targets >= MIN_SPLIT_TARGETS and n_targets * plan.p >= MIN_SPLIT_COEFFICIENTS
    return Route.SPLITTING if tall and rests_at_zero and many else None


def alphas_per_pass(request: Request, n_targets: int, width: int) -> int:
    """For a pass over a block of targets that holds `width` numbers in each array of a lane."""
    plan = request.plan
    cached = max(plan.tuning.block_bytes // (8 * width), MIN_PASS_LANES)
    lanes = min(cached, plan.budget // (8 * PASS_ARRAYS * width))
    return _even_share(plan.n_alphas, lanes // n_targets)


def _even_share(total: int, most: int) -> int:
    """Parts are of one size, so that they share their compiled programs."""
    return -(-total // -(-total // max(most, 1)))


class SharedSweep:
    """Holds the results on the host as they come, with alphas in the user's order."""

    def __init__(
        self, request: Request, route: Route, folds: Folds | None, scorer: Scorer | None
    ) -> None:
        self.request, self.route, self.folds, self.scorer = request, route, folds, scorer
        plan, n_targets, given = request.plan, len(request.targets), request.grid.values
        self.n_paths = 1 + (len(folds) if folds else 0)
        self.free_columns = np.asarray(request.free_columns)
        self.solved, self.stopped = np.ones(n_targets, bool), np.zeros(n_targets, bool)
        self.alphas = np.zeros((plan.n_alphas, n_targets))  # From largest to smallest.
        self.order = np.arange(plan.n_alphas) if given is None else np.argsort(-given, stable=True)
        self.on_all_rows: Any = None
        self.scores: Any = None

        numbers = BLOCK_ARRAYS * plan.n_alphas * plan.p + ROW_ARRAYS * plan.n
        size = _even_share(n_targets, plan.budget // (8 * numbers))
        starts = np.arange(0, n_targets, size)[:, None]
        self.blocks = np.minimum(starts + np.arange(size), n_targets - 1)
        rows = [request.targets.responses.for_block(targets, plan.n) for targets in self.blocks]
        self.ys = to_device(rows, request.container)

    @classmethod
    def if_suitable(
        cls, request: Request, folds: Folds | None, scorer: Scorer | None
    ) -> Self | None:
        route = route_for(request)
        return None if route is None else cls(request, route, folds, scorer)

    def run(self, report: Callable[[int], None]) -> Paths | None:
        """None if no target was solved. Otherwise, those not `solved` hold anything."""
        request, done = self.request, 0
        for path, batch, fold, H, solver in self._solvers():
            limits = request.limits._replace(stop=None) if path else request.limits
            if path and self.scorer is not None:
                rows = self.scorer.held_out_rows(request, path - 1)
                features = solver.features(batch, fold, rows)
            else:
                features = None
            for targets, y in zip(self.blocks, self.ys, strict=True):
                block = Block(y, self.alphas[:, targets], self.solved[targets], limits)
                found = solver.solve(batch, fold, block)
                if features is None:
                    self._keep_fits(batch, H, solver, targets, y, found)
                else:
                    self._keep_scores(path - 1, targets, features, found)
                self.solved[targets] &= to_host(found.solved)
                done += request.plan.n_alphas * len(np.unique(targets))
                report(done)
            if not self.solved.any():
                return None
        return Paths(self.on_all_rows[0], self.on_all_rows[1], self.stopped, self.scores)

    def _solvers(self) -> Iterator[tuple[int, Batch, int, Array | None, FoldSolver]]:
        """Each path with its batch, its place there, any Hessian that is formed, and its solver."""
        request, folds, n_paths = self.request, self.folds, self.n_paths
        plan, kernel = request.plan, None
        numbers = ROW_ARRAYS * plan.n + WINDOW_ARRAYS * plan.p
        size = _even_share(n_paths, plan.budget // (8 * numbers))
        held_out = folds.held_out(request.weight) if folds and size == n_paths else None
        for first in range(0, n_paths, size):
            paths = range(first, min(first + size, n_paths))
            batch = set_up(request.targets[0].task, path_weights(request, folds, paths, size))
            moments = stored_moments(plan, batch, held_out)
            hessian = constant_hessian(batch) if moments is None else moments.grams
            for fold, path in enumerate(paths):
                H = None if self.route == Route.BY_ROWS else fold_hessian(batch, hessian, fold)
                if path == 0:
                    self._choose_alphas(batch, H)
                if H is None:
                    if kernel is None or request.options.standardize:
                        work.count_product(plan.n, plan.p, plan.n)
                        kernel = diagonal.kernel_of(batch, fold)
                    solver = diagonal.by_rows(batch, fold, kernel)
                elif self.route == Route.BY_COLUMNS:
                    solver = diagonal.by_columns(batch, fold, H, *self._middle_alpha())
                else:
                    solver = Splitting.of(batch, fold, H, self.free_columns)
                yield path, batch, fold, H, solver

    def _choose_alphas(self, batch: Batch, H: Array | None) -> None:
        request, grid = self.request, self.request.grid
        wide, steps = request.shape[1] > request.shape[0], np.linspace(0, 1, grid.size)[:, None]
        for targets, y in zip(self.blocks, self.ys, strict=True):
            if grid.values is not None:
                self.alphas[:, targets] = grid.values[self.order, None]
                continue
            if self.route == Route.SPLITTING and H is not None:
                top, ratio = to_host(target_grid_ends(batch, H, y, self.free_columns, wide))
            else:
                top, ratio = to_host(grid_ends(batch, wide))  # Those of ridge depend on `X` alone.
            self.alphas[:, targets] = top * (ratio if grid.ratio is None else grid.ratio) ** steps
        warn_of_scales(request, batch, self.alphas)

    def _middle_alpha(self) -> tuple[float, bool]:
        """And whether it is the only one."""
        alphas = self.alphas[:, 0]
        if alphas[0] == alphas[-1]:
            return float(alphas[0]), True
        return float(np.sqrt(alphas[0]) * np.sqrt(alphas[alphas > 0][-1])), False

    def _keep_fits(
        self,
        batch: Batch,
        H: Array | None,
        solver: FoldSolver,
        targets: np.ndarray,
        y: Array,
        found: Solution,
    ) -> None:
        request, plan = self.request, self.request.plan
        coef = solver.coef(batch, 0, found.coordinates)
        from_rows = H is None or len(self.free_columns) > 0
        work.count_product(found.alphas.size, plan.p, 3 * plan.n if from_rows else 2 * plan.p)
        at_once = alphas_per_pass(request, len(targets), plan.p + from_rows * plan.n)
        fits = found.alphas, coef, found.excess, self.free_columns
        intercept, certificate = to_host(certify_targets(batch, H, y, *fits, at_once))
        alphas, coef, n_iter = to_host((found.alphas, coef, found.n_iter))
        self.stopped[targets] = alphas[-1] != self.alphas[-1, targets]
        self.alphas[:, targets] = alphas
        self.solved[targets] &= np.isfinite(certificate.objective).all(0)

        status: Any = np.full(alphas.shape, Status.CONVERGED, np.int32)
        lanes, level = Lanes(coef, intercept, n_iter, status), request.targets.responses.level
        kept = as_fit(request, lanes, level[targets], alphas, *certificate[:3]), status
        if self.on_all_rows is None:
            self.on_all_rows = self._room_for(kept)
        place(self.on_all_rows, np.ix_(self.order, targets), kept)

    def _keep_scores(
        self, fold: int, targets: np.ndarray, features: Array, found: Solution
    ) -> None:
        assert self.scorer is not None
        scores = self.scorer.of_block(self.request, fold, targets, features, found)
        if self.scores is None:
            self.scores = self._room_for(scores, self.n_paths - 1)
        place(self.scores, (fold, *np.ix_(self.order, targets)), scores)

    def _room_for(self, block: Any, *leading: int) -> Any:
        shape = *leading, *self.alphas.shape
        return jax.tree.map(lambda leaf: np.empty(shape + leaf.shape[2:], leaf.dtype), block)
