"""Minimize elastic-net models in all lanes at once: blocks of ADMM steps, and Newton steps between.

On a Hessian scaled to a unit diagonal, with one `M = inv(H + rho I)` for all lanes, an ADMM step
(Boyd et al., 2011) is one product and no sum:

    z = prox(v, 1 / rho),        v <- v + 1.8 (w + M (rho (2 z - v - w) - gradient(w)) - z).

A block of them finds nearly the right signs, however ill-conditioned the columns are. On the
coefficients `B` that are then neither zero nor on a bound, Newton's direction is

    d_B = -inv(H_BB + diag(l2)) (gradient_B + l2 w_B + l1 sign(w_B)).

It is tried at a few lengths, from the whole to that at which the first coefficient meets zero or a
bound, with all that would cross one held there (Bertsekas, 1982). Each lane needs a factorization
of its own, so where those are large only the lanes furthest from their targets take the step.

Either kind of step is kept only if it lowers the model. A lane stops once the KKT bound of
`regularizer.py` is under its target.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, even_share, linalg, run_if, safe_divide, select
from jaxreg.engine.objective.regularizer import piece_ends
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import MAX_WINDOW, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver
from jaxreg.engine.window import RoundSummary
from jaxreg.penalties.elastic_net import soft_threshold

# By trial on the benchmark's data, where a round takes one to eight blocks.
BLOCK_STEPS, MOST_BLOCKS, TYPICAL_BLOCKS = 100, 8, 2
OVER_RELAXATION, NEWTON_LENGTHS, RHO_RANGE = 1.8, 6, (1e-3, 1)
WINDOWS_PER_GRID = 4  # One `rho` serves such a share of the default grid.
NEWTON_FLOPS, LEAST_NEWTON_LANES = 2e8, 2  # For one fold's factorizations in one step.
POLISH = 1e-6  # The share of its target that a lane aims for, if all can take Newton steps.


@dataclass(frozen=True)
class ADMMNewton(Subsolver):
    newton_lanes: int = LEAST_NEWTON_LANES  # The most that take a Newton step together.

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        """A trace may be one of thousands under `vmap`, so it holds few factors."""
        support = plan.p if plan.penalty.is_ridge else progress.support
        if (own := cls.holding(plan, support, progress.slow)) is None or plan.traced:
            return own
        affordable = int(3 * NEWTON_FLOPS / (own.working_set or plan.p) ** 3)
        return replace(own, newton_lanes=min(max(affordable, LEAST_NEWTON_LANES), MAX_WINDOW))

    def cost(self, plan: Plan, progress: Progress) -> float:
        k = max(self.working_set or plan.p, plan.support_foreseen(progress))
        product = costs.in_float64(plan) * costs.product(k, k, self.window(plan))
        step = costs.loop_step(plan) / costs.KERNELS_PER_STEP * 2 + product
        factored = costs.in_float64(plan) * costs.BATCHED_FACTOR * k**3
        return costs.hessian_block(plan, k) + factored + TYPICAL_BLOCKS * BLOCK_STEPS * step

    def window(self, plan: Plan) -> int:
        if not plan.least_squares or plan.stops or plan.costs.per_entry:
            return plan.window
        affordable = plan.tuning.block_bytes // (8 * plan.p * plan.tuning.folds_at_once)
        share = even_share(plan.n_alphas, -(-plan.n_alphas // WINDOWS_PER_GRID))
        return max(plan.window, min(share, affordable, MAX_WINDOW - 1))

    def numbers(self, plan: Plan) -> int:
        k = self.working_set or plan.p
        return super().numbers(plan) + 2 * min(self.newton_lanes, self.window(plan)) * k**2

    def patience(self, plan: Plan, alternative: float) -> int:
        return MOST_BLOCKS * BLOCK_STEPS

    def revised(self, plan: Plan, seen: Progress, summary: RoundSummary, patience: int) -> Progress:
        straggled = seen.straggled + 1 if summary.n_steps >= patience else 0
        return super().revised(plan, seen, summary, patience)._replace(straggled=straggled)

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        H, scaled, unit = models.with_unit_diagonal(hessian.block(fold, columns))
        end = _descend(_Quadratics(H, scaled), self.newton_lanes)
        move = end.w - scaled.coef
        step_curvature = jnp.sum(dot(move, H) * move, -1)
        return Minimizers(
            end.w / unit[None], step_curvature, end.n_steps, end.excess * models.stiffness
        )


class _Iterates(NamedTuple):
    """Of each lane."""

    w: Array
    gradient: Array
    excess: Array  # The KKT bound at `w`.
    v: Array
    jitter: Array  # Lets Newton's step factor dependent columns.
    n_steps: Array


class _Quadratics(NamedTuple):
    """Models of unit stiffness."""

    H: Array
    models: Models

    @property
    def rho(self) -> Array:
        """The flattest direction that matters gets flatter as the penalty weakens."""
        models, regularizer = self.models, self.models.regularizer
        by_l1 = (
            safe_divide(models.alphas, jnp.sqrt(2 * models.height))[:, None] * regularizer.l1[None]
        )
        flattest = by_l1 + models.alphas[:, None] * regularizer.l2[None]
        counted = models.active[:, None] & (flattest > 0)
        counted &= (regularizer.lower < regularizer.upper)[None]
        mean = safe_divide(
            jnp.sum(jnp.log(flattest), where=counted), counted.sum(dtype=self.H.dtype)
        )
        return jnp.clip(jnp.exp(mean / 2), *RHO_RANGE)

    def moved(self, old: _Iterates, w: Array) -> _Iterates:
        models, regularizer = self.models, self.models.regularizer
        gradient = models.gradient + dot(w - models.coef, self.H)

        def excess(w: Array, gradient: Array, alpha: Array, height: Array) -> Array:
            size = jnp.sum(jnp.abs(w)) + jnp.sqrt(height)
            noise = 16 * epsilon(w) * (size + alpha * regularizer.l1)
            real = ~(regularizer.violation(w, gradient, alpha) <= noise)
            return jnp.sum(regularizer.excess_bounds(w, gradient, alpha, height), where=real)

        found = jax.vmap(excess)(w, gradient, models.alphas, models.height)
        return old._replace(w=w, gradient=gradient, excess=found)

    def change(self, w: Array, gradient: Array, alpha: Array, end: Array) -> Array:
        """In one lane's model. Column by column, since two values of it would cancel."""
        by_smooth = (end - w) * (gradient + dot(end - w, self.H) / 2)
        return jnp.sum(by_smooth + self.models.regularizer.rises(w, end, alpha))

    def restart(self, at: _Iterates) -> Array:
        """The `v` whose prox is `w`, and which is a fixed point if `w` is the minimum."""
        regularizer, alphas = self.models.regularizer, self.models.alphas[:, None]
        l1, l2, w = alphas * regularizer.l1[None], alphas * regularizer.l2[None], at.w
        least = jnp.where(w > regularizer.lower[None], jnp.where(w > 0, l1, -l1) + l2 * w, -jnp.inf)
        most = jnp.where(w < regularizer.upper[None], jnp.where(w < 0, -l1, l1) + l2 * w, jnp.inf)
        return w + jnp.clip(-at.gradient, least, most) / self.rho

    def admm_block(self, M: Array, at: _Iterates, n_steps: Array) -> _Iterates:
        regularizer, alphas, rho = self.models.regularizer, self.models.alphas, self.rho
        threshold = jnp.outer(alphas / rho, regularizer.l1)
        shrink = 1 / (1 + jnp.outer(alphas / rho, regularizer.l2))

        def prox(v: Array) -> Array:
            return jax.vmap(regularizer.clip)(shrink * soft_threshold(v, threshold))

        def aim(v: Array) -> Array:
            return rho * (2 * prox(v) - v - at.w) - at.gradient

        def step(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            v, right = carry
            stride = jnp.where(count < n_steps, OVER_RELAXATION, 0)[:, None].astype(v.dtype)
            v += stride * (at.w + dot(right, M) - prox(v))
            return v, aim(v)

        v, _ = lax.fori_loop(0, BLOCK_STEPS, step, (at.v, aim(at.v)))
        lower = (jax.vmap(self.change)(at.w, at.gradient, alphas, prox(v)) < 0) & (n_steps > 0)
        # Steps that have not yet led downhill go on from where they are.
        found = self.moved(at, select(lower, prox(v), at.w))
        return found._replace(v=v, n_steps=at.n_steps + n_steps)

    def newton_step(self, at: _Iterates, lanes: Array, wanted: Array) -> _Iterates:
        """In those of the `lanes` that are `wanted`."""
        alphas = self.models.alphas
        given = (a[lanes] for a in (at.w, at.gradient, alphas, at.jitter))
        ends, factored = jax.vmap(self._projected_newton)(*given)
        found = self.moved(at, at.w.at[lanes].set(ends, unique_indices=True))
        growth = jnp.ones_like(at.jitter).at[lanes].set(jnp.where(factored, 1, 100))
        # Where rounding is all that is left to move by, a restart would undo the last block.
        gained = jax.vmap(self.change)(at.w, at.gradient, alphas, found.w) < -(epsilon(at.w) ** 2)
        gained &= jnp.any(jnp.sign(found.w) != jnp.sign(at.w), -1) | (
            found.excess < 0.99 * at.excess
        )
        found = found._replace(
            v=select(gained, self.restart(found), at.v),
            jitter=at.jitter * growth,
            n_steps=at.n_steps + 1,
        )
        return select(wanted, found, at)

    def _projected_newton(
        self, w: Array, gradient: Array, alpha: Array, jitter: Array
    ) -> tuple[Array, Array]:
        regularizer = self.models.regularizer
        free, slope = regularizer.on_smooth_piece(w, alpha)
        diagonal = jnp.where(free, alpha * regularizer.l2 + jitter, 1)
        factor = linalg.cholesky(
            jnp.where(free[None] & free[:, None], self.H, 0) + jnp.diag(diagonal)
        )
        d = -linalg.cholesky_solve(factor, jnp.where(free, gradient + slope, 0))

        start, end = piece_ends(w, regularizer.l1, regularizer.lower, regularizer.upper)
        room = jnp.where(d > 0, end - w, w - start)
        first = jnp.min(safe_divide(room, jnp.abs(d), 1), initial=1)
        # A little further, so that the first coefficient surely arrives.
        lengths = first ** jnp.linspace(0, 1, NEWTON_LENGTHS, dtype=w.dtype) * (1 + 8 * epsilon(w))
        tried = jax.vmap(lambda length: jnp.clip(w + length * d, start, end))(lengths)
        changes = jax.vmap(self.change, (None, None, None, 0))(w, gradient, alpha, tried)
        best = jnp.argmin(changes)
        return jnp.where(changes[best] < 0, tried[best], w), jnp.isfinite(d).all()


def _descend(quadratics: _Quadratics, newton_lanes: int) -> _Iterates:
    H, models = quadratics
    identity, n_lanes = jnp.eye(len(H), dtype=H.dtype), len(models.coef)
    half = linalg.solve_lower(linalg.cholesky(H + quadratics.rho * identity), identity)
    M, n_newton = dot(half.T, half), min(newton_lanes, n_lanes)
    limits = models.limits(MOST_BLOCKS * BLOCK_STEPS)
    target = models.target * (POLISH if n_newton == n_lanes else 1 / 2)

    def running(at: _Iterates) -> Array:
        return (at.excess > target) & (at.n_steps < limits)

    def block(at: _Iterates) -> _Iterates:
        n_steps = jnp.where(running(at), jnp.minimum(limits - at.n_steps, BLOCK_STEPS), 0)
        return quadratics.admm_block(M, at, n_steps)

    def newton_then_block(at: _Iterates) -> _Iterates:
        urgency = jnp.where(running(at), at.excess / target, 0).astype(jnp.float32)
        lanes = jnp.arange(n_lanes) if n_newton == n_lanes else lax.top_k(urgency, n_newton)[1]
        at = quadratics.newton_step(at, lanes, running(at) & jnp.isin(jnp.arange(n_lanes), lanes))
        return run_if(running(at).any(), lambda: block(at), at)

    jitter = jnp.full_like(target, epsilon(H) ** 0.75)
    at = _Iterates(models.coef, models.gradient, target, models.coef, jitter, 0 * limits)
    at = quadratics.moved(at, models.coef)
    at = block(at._replace(v=quadratics.restart(at)))
    return lax.while_loop(lambda at: running(at).any(), newton_then_block, at)
