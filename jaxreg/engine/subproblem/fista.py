"""Minimize models by proximal steps: for any penalty, and for supports too large to pivot on.

The steps are those of `solvers.ProximalGradient`, with each column scaled by its curvature. Each
gives a subgradient `s` of the whole model. They stop at half the target, by the lesser of

    |s| (|w| + sqrt(2 height)),        sum(s^2 / (2 alpha l2)).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, safe_divide, single_precision, spread_of
from jaxreg.engine.objective.smooth import FromRows, Hessian, Operator
from jaxreg.engine.plan import ALWAYS_ALL_COLUMNS, WORKING_SETS, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import ENDLESS, Minimizers, Models, Subsolver
from jaxreg.engine.window import RoundSummary
from jaxreg.solvers import ProximalGradient
from jaxreg.solvers.base import Composite, iterate

MULTI_OUTPUT_WINDOWS = 3  # Outputs over all lanes, in usual windows. By timing.
BLOCK_TRIPS = 32  # The products in a block of steps cost at most so many round trips.
TYPICAL_STEPS = 30  # In a round, on weakly correlated columns.
NEWTON_ROUNDS = 2  # That a lane would wait under an exact subsolver too.


class Sloped(NamedTuple):
    """A point and its gradient, or a move and the change in the gradient along it."""

    params: Array
    gradient: Array

    def plus(self, other: "Sloped", times: Array | float = 1) -> "Sloped":
        return Sloped(self.params + times * other.params, self.gradient + times * other.gradient)


def excess_estimate(params: Array, subgradient: Array, metric: Array, height: Array) -> Array:
    """How far above its minimum a convex objective with this subgradient can be.

    At most the subgradient's length times the distance to the minimum. That is taken to be no
    more than the length of `params` plus that of a step which would explain all of `height`.
    """
    distance = jnp.linalg.norm(params * metric) + jnp.sqrt(2 * height)
    return jnp.linalg.norm(subgradient / metric) * distance


@dataclass(frozen=True)
class FISTA(Subsolver):
    matrix_free: bool
    steps_per_round: int
    steps_per_check: int

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self:
        # Other penalties that score their columns have subsolvers that choose among them first.
        selects = plan.penalty.scored and plan.penalty.composite and not plan.traced
        k = (selects and plan.working_set(progress.support, progress.slow)) or plan.p
        matrix_free = k > max(min(plan.n, WORKING_SETS[-1]), ALWAYS_ALL_COLUMNS)
        matrix_free |= plan.outputs is not None or plan.costs.per_entry
        steps = plan.steps_per_round(plan.n if matrix_free else plan.p)
        return cls(k if k < plan.p else None, matrix_free, steps, 1).in_blocks(plan)

    def in_blocks(self, plan: Plan) -> Self:
        """With as many steps between checks as it takes to outweigh a round trip to the host."""
        cheap = BLOCK_TRIPS * costs.loop_step(plan) / max(self._products(plan), 1)
        steps = 2 ** int(max(cheap, 1)).bit_length() // 2
        return replace(self, steps_per_check=min(steps, plan.tuning.steps_per_check))

    def _products(self, plan: Plan, folds: int = 1) -> float:
        """The cost of those in one step."""
        k, lanes = self.working_set or plan.p, self.window(plan)
        if self.matrix_free:
            return costs.pass_over(plan, k, lanes, folds)
        return costs.product(k, k, lanes)

    def numbers(self, plan: Plan) -> int:
        if not self.matrix_free:
            return super().numbers(plan)
        return 2 * self.window(plan) * plan.etas + plan.n * (self.working_set or 0)

    def window(self, plan: Plan) -> int:
        if plan.outputs is None or plan.penalty.is_net:
            return plan.window
        most = plan.tuning.window  # The outputs fill the products, and a near start is worth more.
        return min(max(MULTI_OUTPUT_WINDOWS * most // plan.outputs, 1), most)

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        times, diagonal = self.operator(hessian, fold, columns)
        regularizer, smoothing = models.regularizer.split()

        def by_penalty(w: Array) -> Array:
            return 0 * w if smoothing is None else smoothing.times(w)

        def for_lane(i: Array, alpha: Array, stiffness: Array, limit: Array) -> Minimizers:
            def smooth(w: Array) -> Array:
                # Only its gradient is used, which this way costs one product and not two.
                product = times((w - start.params).astype(diagonal.dtype)).astype(w.dtype)
                product = stiffness * product + alpha * by_penalty(w - start.params)
                gradient = start.gradient + lax.stop_gradient(product)
                return jnp.sum(gradient * (w - start.params))

            start = Sloped(models.coef[i], models.gradient[i] + alpha * by_penalty(models.coef[i]))
            spread = spread_of(
                stiffness * diagonal + (0 if smoothing is None else alpha * smoothing.diagonal())
            )
            prox, value = (partial(f, alpha=alpha) for f in (regularizer.prox, regularizer.value))
            problem = Composite(smooth, prox, regularizer.metric(spread), value)
            l2 = alpha * regularizer.l2

            def left(state: Any) -> Array:
                s = state.optimality
                estimate = excess_estimate(state.params, s, problem.metric, models.height)
                return jnp.fmin(estimate, jnp.sum(safe_divide(s**2, 2 * l2, jnp.inf)))

            solver, target = ProximalGradient(), models.target[i] / 2
            first = solver.init(problem, start.params)._replace(gradients=(start.gradient,) * 2)
            stopping = lambda state: left(state) <= target, limit, self.steps_per_check
            end, n_steps = iterate(solver, problem, cast(Any, first), *stopping)
            move = Sloped(end.params, end.gradients[0]).plus(start, -1)
            by_loss = move.gradient - alpha * by_penalty(move.params)
            curvature = jnp.maximum(jnp.sum(move.params * by_loss) / stiffness, 0)
            return Minimizers(end.params, curvature, n_steps, left(end))

        limits = models.limits(self.steps_per_round)
        return jax.vmap(for_lane)(jnp.arange(len(limits)), models.alphas, models.stiffness, limits)

    def operator(self, hessian: Hessian, fold: Array, columns: Array | None) -> Operator:
        rounded = single_precision if self.rounds_data else lambda same: same
        if self.matrix_free and isinstance(hessian, FromRows):
            return rounded(hessian).operator(fold, columns)
        H = rounded(hessian.block(fold, columns))
        return lambda move: dot(move, H), jnp.diagonal(H)


@dataclass(frozen=True)
class OnTrial(FISTA):
    """First-order steps, for as long as they prove cheaper than an exact subsolver's.

    As it stands it is for a composite penalty, whose prox is most of a step.
    """

    def _step_cost(self, plan: Plan) -> float:
        prox = costs.COMPOSITE_PROX * (self.working_set or plan.p) * self.window(plan)
        return costs.loop_step(plan) + prox + self._products(plan)

    def cost(self, plan: Plan, progress: Progress) -> float:
        return (progress.steps or TYPICAL_STEPS) * self._step_cost(plan)

    def patience(self, plan: Plan, alternative: float) -> int:
        """So a wrong guess costs at most one more round of the alternative."""
        return int(min(max(alternative / self._step_cost(plan), 1), ENDLESS))

    def revised(self, plan: Plan, seen: Progress, summary: RoundSummary, patience: int) -> Progress:
        """Only trying shows how alike the columns are. While a lane waits, rounds add up."""
        seen, steps = super().revised(plan, seen, summary, patience), int(summary.n_steps)
        rounds = max(seen.age / (1 if plan.quadratic else NEWTON_ROUNDS), 1)
        steps *= rounds * (2 if steps >= patience else 1)
        return seen._replace(steps=steps or seen.steps)
