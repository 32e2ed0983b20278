"""Proximal gradient steps on an elastic net, in float32, with the momentum of conjugate gradients.

    w = prox(z - rate gradient(z))
    z <- the least point in the plane of `w - z` and the last move

Gradients of a quadratic are linear, so that point costs no product. Once the signs have settled
this is the conjugate gradient method, which takes about half of FISTA's steps. Until then, a step
that leads uphill is undone. With `s` for a subgradient at `w`, and `c` for the least curvature
along any move, it stops as FISTA does, or once the greater of

    |s|^2 / (2 c / 1000),        0.3 sum(|s w|)

is half the target. The second is what shifting weight between twin columns could gain. Where the
model only approximates the loss, 0.3 of the gain so far will do, as the next round's is better.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import epsilon, safe_divide, select, single_precision
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.subproblem.base import Minimizers, Models
from jaxreg.engine.subproblem.fista import FISTA, LaneModel, Sloped
from jaxreg.engine.window import ESTIMATE_SHARE, SLOW_AGE, RoundSummary
from jaxreg.solvers.base import Composite, iterate

PARALLEL = 1e-5  # The squared sine of an angle that float32 cannot tell from none.
FLATTEST = 1e-3  # No direction curves by less than this share of the flattest seen. By trial.
PROXIMAL_FORCING = 0.3  # By timing.


@dataclass(frozen=True)
class ProximalCG(FISTA):
    forcing: float = 0
    serial: ClassVar[bool] = True
    certifies: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self:
        # A squared loss is its own model, and a robust one's is searched along.
        forcing = 0 if plan.least_squares or plan.robust else PROXIMAL_FORCING
        return cls(None, True, plan.steps_per_round(plan.n), plan.tuning.steps_per_check, forcing)

    def cost(self, plan: Plan, progress: Progress) -> float:
        return progress.steps * 4 * plan.n * plan.p * plan.window

    def steps_foreseen(self, progress: Progress, summary: RoundSummary) -> float:
        """Only trying shows how alike the columns are. While a lane waits, rounds add up."""
        steps = int(summary.n_steps) * max(int(summary.age), 1)
        return np.inf if summary.age >= SLOW_AGE else steps or progress.steps

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        # Rounded coefficients can stall short of `tol`. Where many rounds are due, only the
        # products are rounded, and their error shrinks with each round's move.
        stepped = models if self.forcing else single_precision(models)
        found = super().minimize(stepped, single_precision(hessian), fold, columns)
        widened = jax.tree.map(lambda leaf: leaf.astype(models.coef.dtype), found)
        return widened._replace(n_steps=found.n_steps)

    def descend(self, model: LaneModel) -> tuple[Sloped, Array, Array]:
        problem, start, metric = model.problem, model.start, model.problem.metric

        def left(state: State) -> Array:
            s, least = state.optimality, FLATTEST * jnp.maximum(state.flattest, 0)
            curved = safe_divide(jnp.sum((s / metric) ** 2), 2 * least, jnp.inf)
            by_twins = ESTIMATE_SHARE * jnp.sum(jnp.abs(s * state.best.params))  # Needs no margin.
            return jnp.fmin(
                model.suboptimality(state.best.params, s), jnp.maximum(curved, by_twins)
            )

        def finished(state: State) -> Array:
            (w, gradient), enough = state.best, model.target
            if self.forcing:
                rise = jnp.sum((w - start.params) * (gradient + start.gradient)) / 2
                rise += problem.penalty(w) - problem.penalty(start.params)
                enough = jnp.fmax(enough, -self.forcing * rise)
            rounding = 2 * epsilon(w) * jnp.linalg.norm(w * metric)
            return (left(state) <= enough) | (jnp.linalg.norm(state.optimality / metric) < rounding)

        solver = ConjugateSteps(model.l1, model.l2)
        stopping = finished, model.limit, self.steps_per_check
        end, n_steps = iterate(solver, problem, solver.init(start), *stopping)
        return end.best, n_steps, left(end)


class State(NamedTuple):
    best: Sloped
    optimality: Array  # A subgradient of the whole objective at `best`.
    ahead: Sloped  # Where the next step starts.
    move: Sloped  # That led there.
    curving: Array  # The objective's second derivative along `move`.
    rate: Array
    flattest: Array  # The least curvature along any move so far, in the metric.


@dataclass(frozen=True)
class ConjugateSteps:
    """For the penalty `l1 * |w| + l2 * w^2 / 2`, without bounds."""

    l1: Array
    l2: Array

    def init(self, start: Sloped) -> State:
        rest, one = jax.tree.map(jnp.zeros_like, start), jnp.ones((), start.params.dtype)
        return State(start, jnp.full_like(start.params, jnp.inf), start, rest, 0 * one, one, one)

    def step(self, problem: Composite, state: State) -> State:
        ahead, last, scales = state.ahead, state.move, problem.metric**2
        steps = state.rate / scales
        params = problem.prox(ahead.params - steps * ahead.gradient, steps)
        reached = Sloped(params, jax.grad(problem.smooth)(params))
        step = reached.plus(ahead, -1)
        optimality = step.gradient - step.params / steps

        # The least point in their plane, if no sign were to change. First the part of the last
        # move that is conjugate to the step is split off, as a determinant could underflow.
        product = step.gradient + self.l2 * step.params
        curving, across = jnp.sum(step.params * product), jnp.sum(last.params * product)
        share = safe_divide(across, curving)
        apart = state.curving - share * across
        onward = safe_divide(-jnp.sum(optimality * step.params), curving)
        momentum = (-jnp.sum(optimality * last.params) - onward * across) / apart
        momentum = jnp.where((apart > PARALLEL * state.curving) & (momentum > 0), momentum, 0)
        move = step.plus(step, onward - share * momentum).plus(last, momentum)

        move_curving = (1 + onward) ** 2 * curving + momentum**2 * apart
        curvature = safe_divide(move_curving, jnp.sum(move.params**2 * scales), state.flattest)
        flattest = jnp.minimum(state.flattest, curvature)
        # The step length of Barzilai and Borwein (1988), which knows no limit between twin columns.
        # Beyond 1, each column would overshoot its own minimum.
        rate = jnp.minimum(safe_divide(jnp.sum(step.params**2 * scales), curving, state.rate), 1)
        moved = State(reached, optimality, ahead.plus(move), move, move_curving, rate, flattest)
        undone = self.init(state.best)._replace(
            optimality=state.optimality, rate=jnp.minimum(rate, state.rate / 2), flattest=flattest
        )
        return select(self._is_no_higher(reached, state.best), moved, undone)

    def _is_no_higher(self, new: Sloped, old: Sloped) -> Array:
        """Column by column, since the difference of two objectives is lost to rounding."""
        change = new.params - old.params
        by_smooth = change * (new.gradient + old.gradient + self.l2 * (new.params + old.params)) / 2
        by_l1 = self.l1 * (jnp.abs(new.params) - jnp.abs(old.params))
        return jnp.sum(by_smooth + by_l1 - 8 * epsilon(change) * jnp.abs(by_smooth)) <= 0
