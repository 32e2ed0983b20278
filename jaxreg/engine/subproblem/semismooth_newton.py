"""Minimize models by proximal points, each found by Newton's method (Li, Sun and Toh, 2018).

It needs only the prox and its Jacobian `J`, and takes few steps however alike the columns are. For
`H = B'B`, a centre `c` and steps `t`, it seeks a `u` with one entry for each row of `B`:

    x(u) = prox(c - t (gradient + B'u), t),        F(u) = B (x - w) - u = 0,
    u <- u + inv(I + B J diag(t) B') F.

Once `F` is small beside `x - c`, the centre moves to `x` and the steps grow. `(c - x) / t` is then
a subgradient of the model to within `|F|^2 / 2`, and those two bound the excess of `x`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, linalg, select, spread_of
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import RowHessian
from jaxreg.engine.objective.smooth import Hessian, take
from jaxreg.engine.plan import WORKING_SETS, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import MATRIX_COPIES, Minimizers, Models, Subsolver
from jaxreg.engine.subproblem.fista import excess_estimate
from jaxreg.engine.subproblem.spectral import least_jitter

# By trial. Steps are in units of each column's own curvature.
FIRST_PROX_STEP, PROX_STEP_GROWTH, INNER_SHARE = 10.0, 8.0, 0.1
MOST_DUAL_STEPS, MOST_STRIDES = 100, 20  # Of a lane in a round, and of one line search.
LEAST_DUAL_STEPS, EASY_DUAL_STEPS = 15, 4  # Of a lane, and from one centre to the next.
LARGEST_TRACED_SYSTEM = 256  # A trace cannot try first-order steps first, so it guesses.


class _Bracket(NamedTuple):
    """Strides, each with the dual's slope there."""

    low: tuple[Array, Array]
    high: tuple[Array, Array]


class _Descent(NamedTuple):
    dual: "_Dual"
    recentres: Array
    centred_at: Array  # The count of steps when the centre last moved.
    best: Array
    excess: Array  # Of `best`.
    taken: Array


class _Dual(NamedTuple):
    u: Array
    centre: Array
    step: Array
    x: Array
    F: Array


@dataclass(frozen=True)
class SemismoothNewton(Subsolver):
    """`by_rows` takes the weighted rows for `B`, in place of a Cholesky factor."""

    by_rows: bool
    serial: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        selects = plan.penalty.scored and not plan.traced
        k = (selects and plan.working_set(progress.support, progress.slow)) or plan.p
        has_root = not (
            plan.coupled or plan.penalty.matrix or plan.stores_hessian or plan.costs.rows_apart
        )
        own = cls(k if k < plan.p else None, has_root and plan.n < k)
        side = own._side(plan)
        fits = side <= (LARGEST_TRACED_SYSTEM if plan.traced else WORKING_SETS[-1])
        return own if fits and 8 * own.numbers(plan) <= plan.budget else None

    def _side(self, plan: Plan) -> int:
        return plan.n if self.by_rows else self.working_set or plan.p

    def numbers(self, plan: Plan) -> int:
        return MATRIX_COPIES * self._side(plan) * (self.working_set or plan.p)

    def cost(self, plan: Plan, progress: Progress) -> float:
        side, k = self._side(plan), self.working_set or plan.p
        step = k * (side * (costs.GRAM * side + costs.ELEMENTWISE) + 3 * costs.COMPOSITE_PROX)
        steps = max(LEAST_DUAL_STEPS, side / 2)  # By timing: more rows meet more kinks on the way.
        return self.window(plan) * steps * (step + costs.loop_step(plan))

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        regularizer, smoothing = models.regularizer.split()
        if self.by_rows:
            assert isinstance(hessian, RowHessian)
            H, mean = None, take(hessian.mean[fold], columns)
            root = hessian.X.take_columns(columns).weighted(hessian.weights[fold], mean)
        else:
            root = _factor(H := hessian.block(fold, columns))

        def for_lane(last: Array, i: Array) -> tuple[Array, Minimizers]:
            w, gradient, alpha, stiffness = (
                a[i] for a in (models.coef, models.gradient, models.alphas, models.stiffness)
            )
            B = jnp.sqrt(stiffness) * root
            if smoothing is not None and H is not None:
                B, gradient = (
                    _factor(stiffness * H + alpha * smoothing.to_dense()),
                    gradient + alpha * smoothing.slope(w),
                )
            lane = _Lane(
                regularizer, alpha, B, w, gradient, regularizer.metric(spread_of(jnp.sum(B**2, 0)))
            )
            start = jnp.where(lane.value(last) < lane.value(w), last, w)
            end = lane.solve(start, models.target[i] / 2, models.height, limits[i])
            x = jnp.where(limits[i] > 0, end.best, w)
            found = Minimizers(x, jnp.sum(dot(root, x - w) ** 2), end.taken, end.excess)
            return jnp.where(limits[i] > 0, x, last), found

        limits = models.limits(MOST_DUAL_STEPS)
        return lax.scan(for_lane, models.coef[0], jnp.arange(len(limits)))[1]


def _factor(H: Array) -> Array:
    spread = spread_of(jnp.diagonal(H))
    scaled = H / jnp.outer(spread, spread) + least_jitter(H, spread) * jnp.eye(
        len(H), dtype=H.dtype
    )
    return linalg.cholesky(scaled).T * jnp.where(jnp.diagonal(H) > 0, spread, 0)[None]


class _Lane(NamedTuple):
    regularizer: Regularizer
    alpha: Array
    B: Array
    w: Array
    gradient: Array
    metric: Array

    def value(self, x: Array) -> Array:
        move = x - self.w
        return (
            dot(self.gradient, move)
            + jnp.sum(dot(self.B, move) ** 2) / 2
            + self.regularizer.value(x, self.alpha)
        )

    def _argument(self, dual: _Dual) -> tuple[Array, Array]:
        steps = dual.step / self.metric**2
        return dual.centre - steps * (self.gradient + dot(dual.u, self.B)), steps

    def _evaluated(self, dual: _Dual) -> _Dual:
        x = self.regularizer.prox(*self._argument(dual), self.alpha)
        return dual._replace(x=x, F=dot(self.B, x - self.w) - dual.u)

    def _direction(self, dual: _Dual) -> Array:
        point, steps = self._argument(dual)
        _, J = jax.linearize(lambda v: self.regularizer.prox(v, steps, self.alpha), point)
        system = dot(jax.vmap(J)(self.B * steps[None]), self.B.T) + jnp.eye(
            len(self.B), dtype=steps.dtype
        )
        return linalg.cholesky_solve(linalg.cholesky(system), dual.F)

    def _searched(self, dual: _Dual, direction: Array) -> _Dual:
        """The dual is concave, and its slope along the way is `F @ direction`: a regula falsi."""
        first = dot(dual.F, direction)

        def tried(state: tuple[Any, ...]) -> tuple[_Dual, Array, _Bracket, Array, Array]:
            _, stride, (low, high), _, count = state
            own = self._evaluated(dual._replace(u=dual.u + stride * direction))
            slope = dot(own.F, direction)
            low, high = select(slope > 0, ((stride, slope), high), (low, (stride, slope)))
            share = jnp.clip(low[1] / (low[1] - high[1]), 0.2, 0.8)
            off = (slope < -first / 100) | ((slope > first / 2) & (count > 0))
            next_stride = low[0] + share * (high[0] - low[0])
            return own, next_stride, _Bracket(low, high), off & (count < MOST_STRIDES), count + 1

        one = jnp.ones_like(first)
        start = dual, one, _Bracket((0 * one, first), (one, -first)), jnp.array(True), jnp.array(0)
        return lax.while_loop(lambda state: state[3], tried, start)[0]

    def solve(self, start: Array, target: Array, height: Array, limit: Array) -> _Descent:
        # Up to this step, rounding leaves the system definite.
        longest = epsilon(start) ** -0.6 / len(start) ** 0.5

        def onward(at: _Descent) -> _Descent:
            easy = at.taken - at.centred_at <= EASY_DUAL_STEPS
            step = jnp.minimum(at.dual.step * jnp.where(easy, PROX_STEP_GROWTH, 2), longest)
            dual = lax.cond(
                at.recentres,
                lambda: self._evaluated(at.dual._replace(centre=at.dual.x, step=step)),
                lambda: self._searched(at.dual, self._direction(at.dual)),
            )
            shift, gap = (dual.centre - dual.x) * self.metric, jnp.sum(dual.F**2) / 2
            subgradient = shift * self.metric / dual.step
            excess = gap + excess_estimate(dual.x, subgradient, self.metric, height)
            near = jnp.maximum(INNER_SHARE * jnp.sum(shift**2) / (2 * dual.step), target / 4)
            best = select(excess < at.excess, (dual.x, excess), (at.best, at.excess))
            centred_at = jnp.where(at.recentres, at.taken, at.centred_at)
            return _Descent(dual, gap <= near, centred_at, *best, at.taken + 1)

        u, none = dot(self.B, start - self.w), jnp.int32(0)
        step = jnp.asarray(FIRST_PROX_STEP / PROX_STEP_GROWTH, start.dtype)
        dual = _Dual(u, start, step, start, u)
        first = _Descent(dual, jnp.array(True), none, start, target + jnp.inf, none)
        return lax.while_loop(lambda at: (at.excess > target) & (at.taken < limit), onward, first)
