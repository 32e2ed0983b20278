"""An active-set method on a square root of the Hessian, for columns that are nearly dependent.

Each lane minimizes `g'd + |R d|^2 / 2 + sum(l1 * |w + d| + l2 * (w + d)^2 / 2)` within bounds. With
the basic columns `B` first, a step takes the triangle `U` of a QR factorization of
`[R; diag(sqrt(l2))]`, and with `s` for the objective's slope on `B`,

    y = inv(U_BB)' s,    d_B = -inv(U_BB) y,    gradient_N <- gradient_N - U_BN' y.

It stops short where a coefficient meets zero or a bound, and that one leaves. Otherwise the column
that can gain most comes in, until none violates the KKT conditions (Lawson and Hanson, 1974).
Nothing is squared, so it resolves curvatures down to about `eps^2`, at a factorization a step.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, linalg
from jaxreg.engine.hessian.collinearity import accurate_factors
from jaxreg.engine.objective.regularizer import descent_rates, piece_ends
from jaxreg.engine.objective.smooth import FromRows, Hessian
from jaxreg.engine.plan import MAX_WINDOW, Plan, Progress
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver

QR_FLOPS_PER_LANE = 1e11  # In one round, so that Ctrl-C is heard within seconds.
# Of a gradient, and of a column once the basic ones are projected out. By trial.
NOISE_IN_EPSILONS = 64


@dataclass(frozen=True)
class QRActiveSet(Subsolver):
    exact_ridge: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        return cls.holding(plan, plan.p if plan.penalty.is_ridge else progress.support, slow=True)

    def window(self, plan: Plan) -> int:
        whole_path = plan.least_squares and plan.is_plain_ridge and not plan.stops
        return MAX_WINDOW if whole_path else plan.window

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        assert isinstance(hessian, FromRows)
        regularizer, k = models.regularizer, models.coef.shape[1]
        columns = jnp.arange(k) if columns is None else columns
        spread, R, _, _ = accurate_factors(
            hessian, fold, columns, regularizer.lower < regularizer.upper
        )
        most = int(min(max(QR_FLOPS_PER_LANE / (4 * k**3), 4), 20 * k))
        limits = models.limits(most)

        def solve(previous: Array, i: Array) -> tuple[Array, Minimizers]:
            anchor, stiffness = models.coef[i], models.stiffness[i]
            strength, gradient = models.alphas[i] / stiffness, models.gradient[i] / stiffness
            weights = strength * regularizer.l1, strength * regularizer.l2
            model = _Model(
                R, spread, anchor, gradient, *weights, regularizer.lower, regularizer.upper
            )
            follows = models.active[i] & (model.value(previous) < model.value(anchor))
            end = model.descend(
                jnp.where(follows, previous, anchor), models.height / stiffness, limits[i]
            )
            step_curvature = jnp.sum(dot(R, spread * (end.w - anchor)) ** 2)
            suboptimality = jnp.where(end.solved, 0, jnp.inf).astype(step_curvature.dtype)
            return end.w, Minimizers(end.w, step_curvature, end.n_steps, suboptimality)

        return lax.scan(solve, models.coef[0], jnp.arange(len(limits)))[1]


class _Basis(NamedTuple):
    w: Array
    side: Array  # The sign of a basic coefficient's piece of the penalty; zero for one at rest.
    solved: Array
    n_steps: Array


class _Model(NamedTuple):
    """One lane's. `R` is for columns of unit spread, and the rest in the units of `X`."""

    R: Array
    spread: Array
    anchor: Array
    gradient: Array  # At the anchor.
    l1: Array
    l2: Array
    lower: Array
    upper: Array

    def value(self, w: Array) -> Array:
        move = w - self.anchor
        by_column = self.gradient * move + self.l1 * jnp.abs(w) + self.l2 * w**2 / 2
        return by_column.sum() + jnp.sum(dot(self.R, self.spread * move) ** 2) / 2

    def descend(self, w: Array, height: Array, limit: Array) -> _Basis:
        inside = (w > self.lower) & (w < self.upper)
        side = jnp.where(inside, jnp.where((self.l1 == 0) & (self.l2 > 0), 1, jnp.sign(w)), 0)
        return lax.while_loop(
            lambda basis: ~basis.solved & (basis.n_steps < limit),
            lambda basis: self._step(basis, height),
            _Basis(w, side, jnp.array(False), jnp.int32(0)),
        )

    def _step(self, basis: _Basis, height: Array) -> _Basis:
        w, side, basic = basis.w, basis.side, basis.side != 0
        gradient = self.gradient + self.l2 * w
        gradient += self.spread * dot(dot(self.R, self.spread * (w - self.anchor)), self.R)
        move, gradient, remainder = self._newton(basic, gradient, side * self.l1)

        low, high = piece_ends(side, self.l1, self.lower, self.upper)
        edge = jnp.where(move > 0, high, low)
        room = jnp.where(move != 0, (edge - w) / move, jnp.inf)
        leaving = (jnp.arange(len(w)) == jnp.argmin(room)) & (room < 1)
        w = jnp.where(leaving, edge, jnp.clip(w + jnp.minimum(room.min(), 1) * move, low, high))

        up, down = descent_rates(w, -gradient, self.l1, self.lower, self.upper)
        noise = NOISE_IN_EPSILONS * epsilon(w) * (jnp.sqrt(2 * height) + self.l1 / self.spread)
        violation = jnp.maximum(up, down) / self.spread - noise
        urgency = jnp.where(basic | leaving.any(), 0, violation / remainder)
        entering = (jnp.arange(len(w)) == jnp.argmax(urgency)) & (urgency > 0)
        piece = jnp.where(w == 0, jnp.where(up > down, 1, -1), jnp.sign(w))
        side = jnp.where(leaving, 0, jnp.where(entering, piece, side))
        return _Basis(w, side, ~jnp.any(leaving | entering), basis.n_steps + 1)

    def _newton(self, basic: Array, gradient: Array, l1_slope: Array) -> tuple[Array, Array, Array]:
        """The step, the gradient after it, and each column's distance from the basic ones' span."""
        order, floor = jnp.argsort(~basic), NOISE_IN_EPSILONS * epsilon(gradient)
        back, first = jnp.argsort(order), basic[order]
        ridge = jnp.diag(jnp.sqrt(self.l2 / self.spread**2 + floor**2))
        U = linalg.qr_triangle(jnp.vstack([self.R, ridge])[:, order])
        leading = jnp.where(first[None], U, jnp.eye(len(U), dtype=U.dtype))
        slope = jnp.where(basic, (gradient + l1_slope) / self.spread, 0)
        y = linalg.solve_lower(leading.T, slope[order])
        move = jnp.where(basic, -linalg.solve_upper(leading, y)[back] / self.spread, 0)
        remainder = jnp.linalg.norm(jnp.where(first[:, None], 0, U), axis=0)
        return move, gradient - self.spread * dot(y, U)[back], remainder[back] + floor
