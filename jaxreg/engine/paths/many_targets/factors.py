"""The work on each fold's `X`, done once for all targets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxreg._runtime.threads import side_by_side
from jaxreg.engine import budgets
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.paths.many_targets.admm import ADMM
from jaxreg.engine.paths.many_targets.base import Block, FoldSolver, Solution, fold_hessian
from jaxreg.engine.paths.many_targets.ridge import by_columns, by_rows, kernel_of
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import Sharing, choose_route

FOLDS_SOLVED_AT_ONCE = 2  # By timing. Products use every core, so more would only cost memory.


@dataclass
class Factor:
    batch: Batch
    fold: int  # Its place in the batch.
    H: Array | None  # The Hessian, if one is formed.
    solver: FoldSolver
    _features: Array | None = None

    def solve(self, block: Block) -> Solution:
        return self.solver.solve(self.batch, self.fold, block)

    def features(self, held_out_rows: np.ndarray) -> Array:
        """They are the same for every block."""
        if self._features is None:
            self._features = self.solver.features(self.batch, self.fold, held_out_rows)
        return self._features


def factors(
    plan: Plan, alphas: np.ndarray, batch: Batch, hessian: Hessian, count: int, rescaled: bool
) -> Iterator[list[Factor]]:
    """For the first `count` folds, a few at a time. Unless `rescaled`, they share their penalty."""
    sharing = choose_route(plan).targets
    shared = kernel_of(batch, 0) if sharing is Sharing.RIDGE_BY_ROWS and not rescaled else None

    def factor(fold: int) -> Factor:
        if sharing is Sharing.RIDGE_BY_ROWS:
            kernel = kernel_of(batch, fold) if shared is None else shared
            return Factor(batch, fold, None, by_rows(batch, fold, kernel))
        H = fold_hessian(batch, hessian, fold)
        if sharing is Sharing.RIDGE_BY_COLUMNS:
            return Factor(batch, fold, H, by_columns(batch, fold, H, *_middle(alphas)))
        return Factor(batch, fold, H, ADMM.of(plan, batch, fold, H))

    at_once = budgets.folds_factored_at_once(plan)  # A factorization keeps only one core busy.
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
