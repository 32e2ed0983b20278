"""Cheaper rounds for tall data: one Hessian for all folds, and passes in single precision.

Both only steer the steps and blur the gradient by far less than the tolerance. They are dropped
for good as soon as a lane is slow to converge.
"""

import numpy as np

from jaxreg._runtime import AnyArray, program, single_precision, to_host
from jaxreg.engine.hessian.base import Reference, StoredHessian
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.paths.acceptance import RoundSummary
from jaxreg.engine.paths.proposal import shared_hessian
from jaxreg.engine.plan import Plan
from jaxreg.engine.window import Goal, Window

PATIENCE = 8  # The age of a lane at which the shortcut is dropped.
REFRESH_AGE = 3
# Single precision needs a tolerance well above its own, and numbers well within its range.
LEAST_TOL, VARIANCE_RANGE, LARGEST_LOSS_OVER_HEIGHT = 1e-7, (1e-12, 1e12), 4


class Shortcut:
    def __init__(self, plan: Plan, batch: Batch, rounded: bool) -> None:
        self._plan, self._batch = plan, batch
        self.problem = _in_single_precision(batch.problem) if rounded else batch.problem
        self._hessian: tuple[StoredHessian, Reference] | None = None
        self._cursor = 0  # Where the window was when the Hessian was taken.

    @classmethod
    def if_suitable(cls, plan: Plan, batch: Batch, goal: Goal) -> "Shortcut | None":
        if not (plan.may_share_hessian and folds_are_alike(batch, goal)):
            return None
        return cls(plan, batch, plan.may_round_data and suits_single_precision(batch, goal))

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[StoredHessian, Reference]:
        if self._hessian is None or is_stale(self._plan, self._cursor, summary):
            self._hessian, self._cursor = shared_hessian(self._batch, window), int(summary.cursor)
        return self._hessian

    def is_spent(self, summary: RoundSummary) -> bool:
        return bool(summary.age >= PATIENCE)


def suits_single_precision(batch: Batch, goal: Goal) -> bool:
    variance, tol, loss, height = to_host(
        (batch.variance, goal.tol, batch.null.loss[:, 0], batch.baseline.height)
    )
    sizes = np.append(variance[variance > 0], height)
    in_range = np.all((sizes > VARIANCE_RANGE[0]) & (sizes < VARIANCE_RANGE[1]))
    resolved = tol >= LEAST_TOL and np.all(np.abs(loss) <= LARGEST_LOSS_OVER_HEIGHT * height)
    return bool(in_range and resolved)


def folds_are_alike(batch: Batch, goal: Goal) -> bool:
    """Folds differ too much if a column owes its spread to a few rows, which one of them lacks.

    And only a lane's own Hessian can show that an unpenalized loss has no minimum.
    """
    variance, alphas = to_host((batch.variance, goal.alphas))
    return spreads_are_alike(variance) and bool(alphas.all())


def spreads_are_alike(variance: AnyArray) -> bool:
    return bool(np.all((variance <= 4 * variance[0]) & (4 * variance >= variance[0])))


def is_stale(plan: Plan, cursor: int, summary: RoundSummary) -> bool:
    """Whether a shared Hessian that was taken with the window at `cursor` is due for renewal."""
    return bool(summary.cursor >= cursor + 0.8 * plan.window or summary.age >= REFRESH_AGE)


@program()
def _in_single_precision(problem: SingleOutput) -> SingleOutput:
    return single_precision(problem)


@program()
def reevaluated(problem: SingleOutput, window: Window) -> Window:
    return window._replace(point=problem.evaluate(window.point.coef, window.point.intercept))
