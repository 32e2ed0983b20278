"""Minimize models by the steps of `conjugate_steps.py`, with products in float32.

They stop at half the target. Where the model only approximates the loss, 0.3 of the gain so far
will do, as the next round's is better. Only trying shows how many steps the columns need, so the
count of each round sets the `cost` of the next.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import epsilon, spread_of, sums
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import WORKING_SETS, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import ENDLESS, Minimizers, Models
from jaxreg.engine.subproblem.conjugate_steps import Descent, conjugate_step
from jaxreg.engine.subproblem.fista import FISTA, Sloped
from jaxreg.engine.window import RoundSummary

PROXIMAL_FORCING = 0.3  # By timing, as are those that follow.
PROXIMAL_SETS = 512, 1024, 2048
GROWTH = 1.3  # Of the support, within a round.
FULL_PRODUCT_LANES = 32
TYPICAL_STEPS = 30  # In a round, on weakly correlated columns.
NEWTON_ROUNDS = 2  # That a lane would wait under an exact subsolver too.
LEAST_SAVING = 2e8  # Small problems stay with exact subsolvers, which polish their fits.


@dataclass(frozen=True)
class ProximalCG(FISTA):
    forcing: float = 0
    serial: ClassVar[bool] = True
    certifies: ClassVar[bool] = True
    rounds_data: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self:
        """On a working set or on all columns, with their block or without: the cheapest."""
        # A squared loss is its own model, and a robust one's is searched along.
        forcing = 0 if plan.least_squares or plan.robust else PROXIMAL_FORCING
        sets: list[int | None] = [None]
        if plan.penalty.is_net and plan.outputs is None and not plan.costs.per_entry:
            least = GROWTH * plan.support_foreseen(progress)
            sets += [k for k in PROXIMAL_SETS if least <= k and 1.5 * k <= plan.p][:1]
        forms = [(k, True) for k in sets if not plan.stores_hessian]
        if (plan.outputs is None and not plan.costs.per_entry) or not forms:
            forms += [(k, False) for k in sets if (k or plan.p) <= WORKING_SETS[-1] or not forms]
        steps = plan.steps_per_round(plan.n), plan.tuning.steps_per_check
        found = (cls(k, matrix_free, *steps, forcing) for k, matrix_free in forms)
        return min(found, key=lambda own: own.cost(plan, progress))

    def cost(self, plan: Plan, progress: Progress) -> float:
        k, steps = self.working_set or plan.p, progress.steps or _steps_guessed(plan, progress)
        # It sums a block in float32, at twice the speed.
        block = costs.hessian_block(plan, k) / (1 if plan.stores_hessian else 2)
        copy = costs.COPY * plan.n * (self.working_set or 0)
        once = LEAST_SAVING / plan.n_joined + (copy if self.matrix_free else block)
        return once + steps * self._step_cost(plan)

    def _step_cost(self, plan: Plan) -> float:
        k, lanes, folds = self.working_set or plan.p, self.window(plan), self.folds_at_once(plan)
        by_rows, by_block = costs.pass_over(plan, k, lanes, folds), costs.product(k, k, lanes)
        rest = 2 * costs.LOOP_STEP / folds + costs.ELEMENTWISE * k * lanes
        return rest + (by_rows if self.matrix_free else by_block)

    def folds_at_once(self, plan: Plan) -> int:
        """Folds of few lanes share their products with `X`."""
        lanes = self.window(plan) * (plan.outputs or 1)
        full = plan.tuning.sparse_lanes if plan.costs.per_entry else FULL_PRODUCT_LANES
        shares = self.matrix_free and self.working_set is None and 2 * lanes < costs.READ_LANES
        return max(min(full // lanes, plan.n_folds) if shares else 1, plan.tuning.folds_at_once)

    def patience(self, plan: Plan, alternative: float) -> int:
        """So a wrong guess costs at most one more round of the alternative."""
        return int(min(max(alternative / self._step_cost(plan), 1), ENDLESS))

    def revised(self, plan: Plan, seen: Progress, summary: RoundSummary, patience: int) -> Progress:
        """Only trying shows how alike the columns are. While a lane waits, rounds add up."""
        seen, steps = super().revised(plan, seen, summary, patience), int(summary.n_steps)
        rounds = max(seen.age / (1 if plan.least_squares else NEWTON_ROUNDS), 1)
        steps *= rounds * (2 if steps >= patience else 1)
        # Its unfinished points may use far more columns than any fit does.
        support = min(seen.support, max(int(summary.support), plan.largest_support()))
        return seen._replace(steps=steps or seen.steps, support=support)

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        (times, diagonal), regularizer = self.operator(hessian, fold, columns), models.regularizer
        scales = regularizer.metric(spread_of(diagonal).astype(models.coef.dtype)) ** 2
        # Divided by its stiffness, each lane's model has the same Hessian.
        stiffness, limits = models.stiffness, models.limits(self.steps_per_round)
        start = Sloped(models.coef, models.gradient / stiffness[:, None])
        alphas, height = models.alphas / stiffness, models.height / stiffness

        def step(_: Array, carry: tuple[Descent, Array, Array]) -> tuple[Descent, Array, Array]:
            state, n_steps, running = carry
            state = jax.vmap(conjugate_step, (None, None, 0, None, 0, 0, 0))(
                times, regularizer, alphas, scales, height, state, running
            )
            enough = jnp.fmax(models.target / (2 * stiffness), self.forcing * state.gain)
            n_steps += running
            return (
                state,
                n_steps,
                running & (state.left > enough) & ~state.settled & (n_steps < limits),
            )

        first = jax.vmap(lambda own: Descent.at(own, diagonal.dtype))(start)
        end, n_steps, _ = lax.while_loop(
            lambda carry: carry[2].any(),
            lambda carry: lax.fori_loop(0, self.steps_per_check, step, carry),
            (first, jnp.zeros_like(limits), limits > 0),
        )
        move = end.best.plus(start, -1)
        curvature, change = sums(move.params * move.gradient, move.gradient**2 / scales[None])
        # The gradient that the steps saw is off by the rounding of all their products.
        left = end.left + end.gain_along(epsilon(diagonal) ** 2 * change)
        return Minimizers(end.best.params, jnp.maximum(curvature, 0), n_steps, left * stiffness)


def _steps_guessed(plan: Plan, progress: Progress) -> float:
    """The root of the condition number of so many random columns (Marchenko and Pastur, 1967)."""
    if not plan.penalty.is_lasso:
        return TYPICAL_STEPS
    root = min(plan.support_foreseen(progress) / plan.etas, 0.8) ** 0.5
    return TYPICAL_STEPS * max((1 + root) / (1 - root) / 2, 1)
