"""Minimize any smooth function of a vector plus a penalty, at one alpha.

    residual = |the objective's slope| / max(|cost'(0)|, |cost(w) - cost(0)| / |w|)

It has converged when `residual <= tol`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import epsilon, safe_divide, with_derivatives
from jaxreg.engine.derivatives.fixed_point import fixed_point, penalty_stand_in
from jaxreg.engine.derivatives.rules import has_derivatives, refuse_derivatives
from jaxreg.engine.objective.batch import Status
from jaxreg.engine.paths.supervision import Run, Supervisor
from jaxreg.penalties import Penalty
from jaxreg.solvers import ProximalGradient, rates
from jaxreg.solvers.base import Composite


class Seen(NamedTuple):
    origin: Array  # The cost at zero.
    least_slope: Array  # Of those that the residual is measured against.
    residual: Array


@dataclass(frozen=True)
class Descent(Supervisor):
    """The penalty applies to the first `size` entries of the vector."""

    cost: Callable[[Array], Array]
    penalty: Penalty
    size: int
    bounds: tuple[Array, Array] | None = None  # Only where the penalty is separable and convex.

    def within(self, w: Array) -> Array:
        """Not by `clip`, whose derivative on a bound is split between the two."""
        if self.bounds is None:
            return w
        lower, upper = self.bounds
        return jnp.where(
            w > lower, jnp.where(w < upper, w, upper), jnp.where(jnp.isnan(w), w, lower)
        )

    def problem(self, alpha: Array, like: Array) -> Composite:
        def prox(w: Array, steps: Array) -> Array:
            step = steps[: self.size] if self.penalty.separable else steps[0]
            shrunk = self.penalty.prox(w[: self.size], step, alpha)
            return self.within(jnp.concatenate([jnp.asarray(shrunk, w.dtype), w[self.size :]]))

        def value(w: Array) -> Array:
            return jnp.asarray(self.penalty.value(w[: self.size], alpha), w.dtype)

        return Composite(self.cost, prox, jnp.ones_like(like), value, within=self.within)

    def begin(self, alpha: Array, start: Array) -> Run:
        start = self.within(start)
        origin, gradient = jax.value_and_grad(self.cost)(jnp.zeros_like(start))
        at_zero, at_start = jnp.linalg.norm(gradient), jnp.linalg.norm(jax.grad(self.cost)(start))
        # The slope at a poor start can be so steep that anything passes for flat beside it.
        least_slope = jnp.maximum(_finite(at_zero), epsilon(start) * at_start)
        least_slope = jnp.where(jnp.isfinite(origin), least_slope, at_start)
        seen = Seen(origin, least_slope, jnp.full_like(origin, jnp.inf))
        status = jnp.where(jnp.isfinite(at_start + alpha), Status.RUNNING, Status.DIVERGED)
        return self.begun(self.problem(alpha, start), start, seen, status)

    def go_on(self, alpha: Array, run: Run, n_steps: Array) -> Run:
        return self.advance(self.problem(alpha, run.state.params), run, n_steps)

    def judge(self, problem: Composite, run: Run) -> tuple[Seen, list[tuple[Array, Status]]]:
        cost = self.cost(run.state.params)
        residual = self._residual(problem, run.seen, run.state, cost)
        verdicts = [
            (~jnp.isfinite(cost), Status.DIVERGED),
            (residual <= self.tol, Status.CONVERGED),
        ]
        return run.seen._replace(residual=residual), verdicts

    def _residual(self, problem: Composite, seen: Seen, moved: Any, cost: Array) -> Array:
        length = jnp.linalg.norm(moved.params)
        secant = _finite(safe_divide(jnp.abs(cost - seen.origin), length))
        reference = jnp.maximum(seen.least_slope, secant)
        if isinstance(self.solver, ProximalGradient):
            # A step too short to change the parameters hides a slope of this size.
            slope = jnp.linalg.norm(moved.optimality) + epsilon(length) * length / moved.rate
        else:
            curvature = safe_divide(reference, length)
            metric = problem.metric * jnp.sqrt(jnp.where(curvature > 0, curvature, 1))
            slope = jnp.linalg.norm(replace(problem, metric=metric).stationarity(moved.params)[0])
        return jnp.where(slope == 0, 0, safe_divide(slope, reference, jnp.inf))

    def objective(self, alpha: Array, w: Array) -> Array:
        cost, penalized = self.cost(w), w[: self.size]
        value = jnp.asarray(self.penalty.value(penalized, alpha), w.dtype)
        return cost + with_derivatives(value, penalty_stand_in(self.penalty, penalized, alpha))

    def differentiable(self, alpha: Array, found: Array) -> Array:
        """`found` as a function of alpha, the penalty and whatever the cost closes over."""
        problem, gradient = self.problem(alpha, found), jax.grad(self.cost)
        if not has_derivatives(lambda w: problem.prox(gradient(w), problem.metric), found):
            inputs = alpha, self.penalty, self.cost(found)
            return refuse_derivatives("the cost's gradient and the penalty's prox", found, inputs)
        curvature = lax.stop_gradient(rates.largest_curvature(problem, found))
        # The fixed points of a prox that is not convex depend on the step, but survive a short one.
        steps = problem.metric * safe_divide(1 if self.penalty.convex else 1 / 8, curvature, 1)
        return fixed_point(
            lambda w: w - steps * gradient(w), lambda w: problem.prox(w, steps), found, len(found)
        )


def _finite(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, 0)
