"""Choose the rounds that take conjugate steps in single precision, in place of a surer method.

They stand in for FISTA until a lane is slow. They beat pivoting on a large working set, unless the
columns are so alike that many are needed, which only trying shows.
"""

from dataclasses import replace

import numpy as np

from jaxreg._runtime import to_host
from jaxreg.engine.hessian.shared import PATIENCE, suits_single_precision
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.paths.acceptance import RoundSummary
from jaxreg.engine.plan import Plan
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.base import Subsolver
from jaxreg.engine.subproblem.fista import FirstOrder
from jaxreg.engine.window import Goal

TYPICAL_STEPS = 30  # In a round, on columns that are not much alike.
FORCING = 0.3  # An inexact model is left once this share of its decrease may remain.


class Haste:
    def __init__(self, plan: Plan, method: FirstOrder) -> None:
        self._plan, self._method = plan, method
        self._needed: float = TYPICAL_STEPS
        self._hurried = False  # In the last round.

    @classmethod
    def if_suitable(cls, plan: Plan, batch: Batch, goal: Goal) -> "Haste | None":
        may_hurry = plan.may_hurry and to_host(goal.alphas).all()
        if not (may_hurry and suits_single_precision(batch, goal)):
            return None
        # A squared loss is its own model, and a robust one's is searched along.
        inexact = not plan.least_squares and goal.baseline.robust is None
        method = plan.first_order(len(batch.mean), matrix_free=True)
        return cls(plan, replace(method, hasty=True, forcing=FORCING if inexact else 0))

    def instead_of(self, usual: Subsolver, summary: RoundSummary) -> Subsolver:
        slow = summary.age >= PATIENCE
        if self._hurried:  # While the front lane waits, its rounds add up.
            self._needed = np.inf if slow else int(summary.n_steps) * max(int(summary.age), 1)
        if isinstance(usual, ActiveSet):
            cheaper = self._needed < self._plan.steps_per_pivoting(usual)
        else:
            cheaper = isinstance(usual, FirstOrder)
        self._hurried = bool(cheaper and not slow)
        return self._method if self._hurried else usual
