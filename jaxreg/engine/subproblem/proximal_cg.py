"""Minimize models by the steps of `conjugate_steps.py`, with products in float32.

Only trying shows how many steps the columns need, so the count in each round sets the `cost` of
the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from jax import Array

from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import WORKING_SETS, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import ENDLESS, Minimizers, Models
from jaxreg.engine.subproblem.conjugate_steps import descend
from jaxreg.engine.subproblem.fista import TYPICAL_STEPS, OnTrial
from jaxreg.engine.window import RoundSummary

# By timing, as are those that follow. The second is for steps that cost little beside a round.
PROXIMAL_FORCING = 0.3, 0.05
PROXIMAL_SETS = 512, 1024, 2048  # Where no block is formed, and a larger set costs little.
SUPPORT_GROWTH = 1.3  # Of the support, within a round.
FULL_PRODUCT_LANES = 32
LEAST_SAVING = 2e8  # Small problems stay with exact subsolvers, which polish their fits.
LEAST_SAVED_STEPS = 20  # The same on an accelerator, in steps of a loop.


@dataclass(frozen=True)
class ProximalCG(OnTrial):
    forcing: float = 0
    serial: ClassVar[bool] = True
    certifies: ClassVar[bool] = True
    rounds_data: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self:
        """On a working set or on all columns, with their block or without: the cheapest."""
        # A squared loss is its own model, and a robust one's is searched along.
        dear, cheap = (0, 0) if plan.quadratic or plan.robust else PROXIMAL_FORCING
        dense, least = not plan.costs.per_entry, SUPPORT_GROWTH * plan.support_foreseen(progress)
        selects = plan.penalty.is_net and plan.outputs is None and dense

        def sets(sizes: Sequence[int]) -> list[int | None]:
            fitting = [k for k in sizes if max(least, PROXIMAL_SETS[0]) <= k <= plan.p / 1.5]
            return [None, *fitting[:1]] if selects else [None]

        most_copied = plan.budget // (4 * plan.n * plan.tuning.threads)
        forms = [(k, True) for k in sets(PROXIMAL_SETS) if (k or 0) <= most_copied]
        if plan.stores_hessian:
            forms = [(k, False) for k in sets(WORKING_SETS)]
        elif plan.outputs is None and dense:
            forms += [(k, False) for k in sets(WORKING_SETS) if (k or plan.p) <= WORKING_SETS[-1]]
        steps = plan.steps_per_round(plan.n), 1
        found = (cls(k, free, *steps, dear if free and k is None else cheap) for k, free in forms)
        found = (own.in_blocks(plan) for own in found)
        return min(found, key=lambda own: progress.bias(own) * own.cost(plan, progress))

    def cost(self, plan: Plan, progress: Progress) -> float:
        k, steps = self.working_set or plan.p, progress.steps or _steps_guessed(plan, progress)
        # It sums a block in float32, at twice the speed.
        block = costs.hessian_block(plan, k) / (1 if plan.stores_hessian else 2)
        copy = costs.COPY * plan.n * (self.working_set or 0)
        once = copy if self.matrix_free else block
        # Only on a path of outputs that differ in curvature are exact steps dear at any size.
        if plan.outputs is None or plan.tasks_alike or plan.n_alphas == 1:
            once += max(
                LEAST_SAVING / plan.n_joined,
                LEAST_SAVED_STEPS * costs.loop_step(plan) * (not plan.tuning.is_host),
            )
        return once + steps * self._step_cost(plan)

    def _step_cost(self, plan: Plan) -> float:
        k, lanes, folds = self.working_set or plan.p, self.window(plan), self.folds_at_once(plan)
        kernels = 2 * plan.tuning.loop_step / folds
        if not plan.tuning.is_host:  # Within a block, nothing waits for the host.
            kernels = costs.loop_step(plan) / 2
        return kernels + costs.ELEMENTWISE * k * lanes + self._products(plan, folds)

    def folds_at_once(self, plan: Plan) -> int:
        """Folds of few lanes share their products with `X`."""
        lanes = self.window(plan) * (plan.outputs or 1)
        full = plan.tuning.sparse_lanes if plan.costs.per_entry else FULL_PRODUCT_LANES
        shares = self.matrix_free and self.working_set is None and 2 * lanes < costs.READ_LANES
        return max(min(full // lanes, plan.n_folds) if shares else 1, super().folds_at_once(plan))

    def revised(self, plan: Plan, seen: Progress, summary: RoundSummary, patience: int) -> Progress:
        """Its unfinished points may use far more columns than any fit does."""
        seen = super().revised(plan, seen, summary, patience)
        most = max(int(summary.support), plan.largest_support())
        return seen._replace(support=min(seen.support, most))

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        limits = models.limits(self.steps_per_round)
        operator = self.operator(hessian, fold, columns)
        return descend(operator, models, limits, self.forcing, self.steps_per_check)


@dataclass(frozen=True)
class PlainCG(ProximalCG):
    """In the working precision, for more unpenalized columns than a factorization can take.

    A baseline level leaves one very flat direction, which costs it a step and FISTA thousands.
    """

    certifies: ClassVar[bool] = False
    rounds_data: ClassVar[bool] = False

    def patience(self, plan: Plan, alternative: float) -> int:
        return ENDLESS


def _steps_guessed(plan: Plan, progress: Progress) -> float:
    """The root of the condition number of so many random columns (Marchenko and Pastur, 1967)."""
    if not plan.penalty.is_lasso:
        return TYPICAL_STEPS
    root = min(plan.support_foreseen(progress) / plan.etas, 0.8) ** 0.5
    return TYPICAL_STEPS * max((1 + root) / (1 - root) / 2, 1)
