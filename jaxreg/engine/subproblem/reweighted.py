"""Minimize multi-task models as ridge regressions, by Newton's method on the ridge's weights.

A column's penalty, `l1 |W_j| + l2 |W_j|^2 / 2`, is the least over `0 <= e_j < 1 / l2` of

    |W_j|^2 / (2 e_j) + l1^2 e_j / (2 (1 - l2 e_j)).

For given `e`, and `H = R'R` in every task, the best `W` is `e Z`, where `Z` is minus the gradient:

    Z = B - M (e B),        M = R' inv(I + R diag(e) R') R,        B = H W_0 - gradient_0.

That leaves a smooth convex function of `e` (variable projection; Golub and Pereyra, 1973), whose
Hessian is `M * ZZ'` plus a diagonal. `M` undoes what the columns have in common, so a few steps of
`conjugate_steps.py` find each Newton step. It stops as `fista.py` does.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import dot, epsilon, linalg, safe_divide, select, spread_of
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.objective.regularizer import NetRegularizer
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver
from jaxreg.engine.subproblem.conjugate_steps import descend
from jaxreg.engine.subproblem.fista import excess_estimate
from jaxreg.penalties import ElasticNet, MultiTask
from jaxreg.penalties.flattened import Flattened
from jaxreg.penalties.multi_task import column_lengths

# By timing. A lane takes about four Newton steps, and each about twelve inner ones.
REWEIGHTINGS_PER_ROUND, TYPICAL_REWEIGHTINGS = 30, 4
MOST_INNER_STEPS, TYPICAL_INNER_STEPS = 100, 12
INNER_FORCING = 0.05
SHORTEST_STRIDE = 2.0**-20


@dataclass(frozen=True)
class Reweighted(Subsolver):
    serial: ClassVar[bool] = True
    certifies: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        fits = 8 * cls(None).numbers(plan) * plan.tuning.threads <= plan.budget
        return cls(None) if fits and plan.n <= plan.columns else None

    def numbers(self, plan: Plan) -> int:
        """A lane holds a few copies of `X`."""
        return 4 * plan.n * plan.columns

    def cost(self, plan: Plan, progress: Progress) -> float:
        inner = TYPICAL_INNER_STEPS * (costs.pass_over(plan, plan.p, 1) + 2 * costs.loop_step(plan))
        return TYPICAL_REWEIGHTINGS * (2 * costs.GRAM * plan.n**2 * plan.columns + inner)

    def window(self, plan: Plan) -> int:
        """Lanes share nothing, and a near start is worth much."""
        return 1

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        regularizer, penalty = models.regularizer, models.regularizer.penalty
        assert isinstance(hessian, MultiOutputHessian)
        assert isinstance(penalty, Flattened) and isinstance(penalty.inner, MultiTask)
        weights = hessian.curvature[fold, 0]
        root, total = hessian.X.weighted(weights, hessian.centre[fold]), weights.sum()
        scale = regularizer.scale[: root.shape[1]]
        l1, l2 = penalty.inner._of_lengths._weights()
        limits = models.limits(REWEIGHTINGS_PER_ROUND)

        def for_lane(i: Array) -> Minimizers:
            stiffness, strength = models.stiffness[i], models.alphas[i] / models.stiffness[i]
            coef, gradient = (
                a.reshape(hessian.outputs, -1)
                for a in (models.coef[i], models.gradient[i] / stiffness)
            )
            pull = dot(dot(coef[:, :-1], root.T), root) - gradient[:, :-1]
            lane = _Lane(root, pull, strength * l1 * scale, strength * l2 * scale**2)
            stopping = models.height / stiffness, models.target[i] / stiffness / 2, limits[i]
            found, n_steps, left = lane.solve(coef[:, :-1], *stopping)
            # The columns are centred, so each intercept has a minimum of its own.
            table = jnp.column_stack([found, coef[:, -1] - gradient[:, -1] / total])
            end = regularizer.clip(table.ravel())
            move = end.reshape(coef.shape) - coef
            curvature = jnp.sum(dot(move[:, :-1], root.T) ** 2) + total * jnp.sum(move[:, -1] ** 2)
            return Minimizers(end, curvature, n_steps, left * stiffness)

        return lax.map(for_lane, jnp.arange(len(limits)))


class _Ridge(NamedTuple):
    """The fit for one `e`."""

    e: Float[Array, " p"]
    whitener: Float[Array, "n n"]  # The inverse of a Cholesky factor of `I + R diag(e) R'`.
    Z: Float[Array, "tasks p"]
    value: Array
    rounding: Array  # Of that value.


class _Lane(NamedTuple):
    root: Float[Array, "n p"]
    pull: Float[Array, "tasks p"]  # `B`.
    l1: Float[Array, " p"]
    l2: Float[Array, " p"]

    def ridge(self, e: Array) -> _Ridge:
        root, B = self.root, self.pull
        scaled = root * e[None]
        identity = jnp.eye(len(root), dtype=e.dtype)
        whitener = linalg.solve_lower(linalg.cholesky(dot(scaled, root.T) + identity), identity)
        Z = B - dot(dot(dot(dot(B, scaled.T), whitener.T), whitener), root)
        value = jnp.sum(e * (self.l1**2 / (1 - self.l2 * e) - jnp.sum(Z * B, 0))) / 2
        return _Ridge(e, whitener, Z, value, 16 * epsilon(e) * jnp.sum(e[None] * B**2))

    def newton_point(self, at: _Ridge, height: Array) -> Array:
        """The `e` that minimizes the quadratic model, at most 3/4 of the way to `1 / l2`."""
        e, Z, room = at.e, at.Z, 1 - self.l2 * at.e
        half, squares = dot(at.whitener, self.root), jnp.sum(Z**2, 0)
        own = self.l1**2 * self.l2 / room**3

        def times(move: Array) -> Array:
            return jnp.sum(dot(dot(Z * move[None], half.T), half) * Z, 0) + own * move

        diagonal, one = jnp.sum(half**2, 0) * squares + own, jnp.ones(1, e.dtype)
        upper = jnp.where(diagonal > 0, e + 0.75 * room / self.l2, 0)
        bounds = NetRegularizer(ElasticNet(one[0], 0 * e), jnp.ones_like(e), 0 * e, upper)
        gradient = ((self.l1 / room) ** 2 - squares) / 2
        model = Models(
            e[None], gradient[None], one, one, one > 0, one, 0 * one, height, bounds, one
        )
        limits = jnp.full(1, MOST_INNER_STEPS, jnp.int32)
        return descend((times, diagonal), model, limits, INNER_FORCING).coef[0]

    def solve(
        self, start: Array, height: Array, target: Array, limit: Array
    ) -> tuple[Array, Array, Array]:
        """The coefficients, the Newton steps, and how far above the minimum they may be."""
        spread = spread_of(jnp.sum(self.root**2, 0))

        def left(at: _Ridge) -> Array:
            """From the coefficients, since `Z` has the rounding of a solve."""
            W = at.e[None] * at.Z
            downhill, lengths = self.pull - dot(dot(W, self.root.T), self.root), column_lengths(W)
            in_use = column_lengths(downhill - (safe_divide(self.l1, lengths) + self.l2)[None] * W)
            violation = jnp.where(lengths > 0, in_use, jnp.maximum(in_use - self.l1, 0))
            return excess_estimate(lengths, violation, spread, height)

        def step(carry: tuple[_Ridge, Array, Array, Array]) -> tuple[_Ridge, Array, Array, Array]:
            at, _, n_steps, _ = carry
            move = self.newton_point(at, height) - at.e

            def is_lower(trial: _Ridge) -> Array:
                return trial.value <= at.value + at.rounding

            _, trial = lax.while_loop(
                lambda tried: ~is_lower(tried[1]) & (tried[0] >= SHORTEST_STRIDE),
                lambda tried: (tried[0] / 4, self.ridge(at.e + tried[0] * move)),
                (jnp.ones_like(at.value), at._replace(value=jnp.full_like(at.value, jnp.inf))),
            )
            kept = select(is_lower(trial), trial, at)
            return kept, left(kept), n_steps + 1, is_lower(trial)

        first = self.ridge((lengths := column_lengths(start)) / (self.l1 + self.l2 * lengths))
        end, excess, n_steps, _ = lax.while_loop(
            lambda carry: (carry[1] > target) & (carry[2] < limit) & carry[3],
            step,
            (first, left(first), 0 * limit, limit > 0),
        )
        return end.e[None] * end.Z, n_steps, excess
