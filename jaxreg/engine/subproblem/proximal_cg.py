"""Proximal gradient steps on a quadratic elastic net, with the momentum of conjugate gradients.

Gradients of a quadratic are linear, so the best start for the next step, in the plane of this step
and the last move, costs no product. Once the signs have settled this is the conjugate gradient
method, which takes about half of FISTA's steps. Until then, a step that leads uphill is undone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import epsilon, safe_divide, select
from jaxreg.solvers.base import Composite

PARALLEL = 1e-5  # Two directions span no plane if the squared sine of their angle is under this.


class Sloped(NamedTuple):
    """A point and its gradient, or a move and the change in the gradient along it."""

    params: Array
    gradient: Array

    def plus(self, other: "Sloped", times: Array | float = 1) -> "Sloped":
        return Sloped(self.params + times * other.params, self.gradient + times * other.gradient)


class State(NamedTuple):
    best: Sloped
    optimality: Array  # A subgradient of the whole objective at `best`.
    ahead: Sloped  # Where the next step starts.
    move: Sloped  # That led there.
    bend: Array  # The objective's second derivative along `move`.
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
        bent = step.gradient + self.l2 * step.params
        bend, across = jnp.sum(step.params * bent), jnp.sum(last.params * bent)
        share = safe_divide(across, bend)
        apart = state.bend - share * across
        onward = safe_divide(-jnp.sum(optimality * step.params), bend)
        momentum = (-jnp.sum(optimality * last.params) - onward * across) / apart
        momentum = jnp.where((apart > PARALLEL * state.bend) & (momentum > 0), momentum, 0)
        move = step.plus(step, onward - share * momentum).plus(last, momentum)

        move_bend = (1 + onward) ** 2 * bend + momentum**2 * apart
        curvature = safe_divide(move_bend, jnp.sum(move.params**2 * scales), state.flattest)
        flattest = jnp.minimum(state.flattest, curvature)
        # The step length of Barzilai and Borwein (1988), which knows no limit between twin columns.
        # Beyond 1, each column would overshoot its own minimum.
        rate = jnp.minimum(safe_divide(jnp.sum(step.params**2 * scales), bend, state.rate), 1)
        moved = State(reached, optimality, ahead.plus(move), move, move_bend, rate, flattest)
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
