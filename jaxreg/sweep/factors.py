"""The work on each fold's `X`, done once for all targets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxreg._runtime.threads import side_by_side
from jaxreg.engine.hessian.base import Hessian, constant_hessian
from jaxreg.engine.objective.batch import Batch, set_up
from jaxreg.engine.paths.many_targets.admm import ADMM
from jaxreg.engine.paths.many_targets.base import Block, FoldSolver, Solution, fold_hessian
from jaxreg.engine.paths.many_targets.ridge import by_columns, by_rows, kernel_of
from jaxreg.engine.paths.solve import stored_moments
from jaxreg.sweep.driver import path_weights
from jaxreg.sweep.groups import Study
from jaxreg.sweep.request import Request
from jaxreg.sweep.sharing import (
    FOLDS_SOLVED_AT_ONCE,
    Route,
    folds_factored_at_once,
    paths_per_batch,
)


class Factor(NamedTuple):
    batch: Batch
    fold: int  # Its place in the batch.
    H: Array | None  # The Hessian, if one is formed.
    solver: FoldSolver

    def solve(self, block: Block) -> Solution:
        return self.solver.solve(self.batch, self.fold, block)


def batches(request: Request, study: Study) -> Iterator[tuple[range, Batch, Hessian]]:
    """Path 0 is fitted to all rows, and path `k + 1` to fold `k`'s."""
    folds, n_paths = study.folds, study.n_paths
    size = paths_per_batch(request.plan, n_paths)
    held_out = folds.held_out(request.weight) if folds and size == n_paths else None
    for first in range(0, n_paths, size):
        paths = range(first, min(first + size, n_paths))
        batch = set_up(request.targets[0].task, path_weights(request, folds, paths, size))
        moments = stored_moments(request.plan, batch, held_out)
        yield paths, batch, constant_hessian(batch) if moments is None else moments.grams


def factors(
    request: Request, route: Route, alphas: np.ndarray, batch: Batch, hessian: Hessian, count: int
) -> Iterator[list[Factor]]:
    """For the first `count` folds of a batch, a few at a time. A ridge basis suits `alphas`."""
    plan, shared_kernel = request.plan, None
    if route == Route.BY_ROWS and not request.options.standardize:
        shared_kernel = kernel_of(batch, 0)

    def factor(fold: int) -> Factor:
        if route == Route.BY_ROWS:
            kernel = kernel_of(batch, fold) if shared_kernel is None else shared_kernel
            return Factor(batch, fold, None, by_rows(batch, fold, kernel))
        H = fold_hessian(batch, hessian, fold)
        if route == Route.BY_COLUMNS:
            return Factor(batch, fold, H, by_columns(batch, fold, H, *_middle(alphas)))
        return Factor(batch, fold, H, ADMM.of(plan, batch, fold, H))

    # A factorization keeps only one core busy.
    at_once = folds_factored_at_once(plan)
    for first in range(0, count, at_once):
        ready = side_by_side(factor, range(first, min(first + at_once, count)))
        while ready:
            yield ready[:FOLDS_SOLVED_AT_ONCE]
            del ready[:FOLDS_SOLVED_AT_ONCE]


def _middle(alphas: np.ndarray) -> tuple[float, bool]:
    """Of descending alphas, and whether it is the only one."""
    if alphas[0] == alphas[-1]:
        return float(alphas[0]), True
    return float(np.sqrt(alphas[0]) * np.sqrt(alphas[alphas > 0][-1])), False
