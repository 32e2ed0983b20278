"""Minimize models under a `Selective` penalty, by Newton's method on the columns in use.

The penalty is smooth on those, the set `A`. With `v` for the KKT violations, a step is

    d_A = -inv(H_AA + the penalty's Hessian) v_A,        w <- w + t d

for the best of a few strides `t`, in which whatever reaches zero stays there (a two-metric
projection; Bertsekas, 1982). Coordinate or block steps first bring violators into use. It stops
when `fista.excess_estimate` of `v` is half the target.

Correlated columns then cost little. Every step descends, and each lane starts where the one before
it ended, so under a concave penalty the path follows one local minimum for as long as it lasts.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, linalg, safe_divide, spread_of
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver
from jaxreg.engine.subproblem.fista import excess_estimate
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.penalties.selective import Selective

# By timing group and MCP paths, on which a lane takes about three steps.
NEWTON_STEPS_PER_ROUND = 100
ENTRIES_PER_STEP = 16
FACTORING_SCALE = 100  # Factoring `k` columns costs about `k^2` over this many coordinate steps.
LEAST_SLOTS = 32  # The side of the smallest matrix that stands in for the whole working set's.
STRIDES = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 256, 2, 4, 32)
MAX_FACTORINGS = 5  # The last has a ridge of over 1e7 roundings.


@dataclass(frozen=True)
class ActiveNewton(Subsolver):
    serial: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        """With room for a whole block to come into use."""
        block = plan.penalty.block or 1
        support = min(plan.n * block, plan.p) if plan.blind else progress.support
        return cls.holding(plan, support + block - 1, progress.slow)

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        H, regularizer = hessian.block(fold, columns), models.regularizer
        scale, penalty = regularizer.scale, regularizer.penalty
        assert isinstance(penalty, Selective)
        limits = models.limits(NEWTON_STEPS_PER_ROUND)
        H = H / jnp.outer(scale, scale)
        movable = (regularizer.lower < regularizer.upper) & (jnp.diagonal(H) > 0)

        def solve(previous: Array, i: Array) -> tuple[Array, Minimizers]:
            anchor, gradient = models.coef[i] * scale, models.gradient[i] / scale
            alpha = models.alphas[i]
            model = _Model(H, models.stiffness[i], anchor, gradient, penalty, alpha, movable)
            follows = models.active[i] & (model.changes(anchor, previous[None])[0] < 0)
            start = jnp.where(follows, previous, anchor)
            end = model.descend(start, models.height, models.target[i], limits[i])
            move = end.w - anchor
            coef = jnp.where(move == 0, models.coef[i], end.w / scale)
            step_curvature = jnp.sum(move * dot(H, move))
            return end.w, Minimizers(coef, step_curvature, end.n_steps, end.suboptimality)

        return lax.scan(solve, models.coef[0] * scale, jnp.arange(len(limits)))[1]


class _Progress(NamedTuple):
    w: Array
    suboptimality: Array
    blocked: Array  # The last step was cut short by a coefficient that reached zero.
    stuck: Array
    n_steps: Array


@dataclass(frozen=True)
class _Model:
    """One lane's, in the units of the penalty."""

    H: Array
    stiffness: Array
    anchor: Array
    gradient: Array  # At the anchor.
    penalty: Selective
    alpha: Array
    movable: Array

    @property
    def spread(self) -> Array:
        return spread_of(self.stiffness * jnp.diagonal(self.H))

    def product(self, moves: Array) -> Array:
        return self.stiffness * dot(moves, self.H)

    def gradient_at(self, w: Array) -> Array:
        return self.gradient + self.product(w - self.anchor)

    def changes(self, w: Array, trials: Array) -> Array:
        """In the model's value, from `w` to each row of `trials`."""
        moves = trials - w[None]
        smooth = jnp.sum((self.gradient_at(w)[None] + self.product(moves) / 2) * moves, -1)
        values = jax.vmap(self.penalty.value, (0, None))(jnp.vstack([w, trials]), self.alpha)
        return smooth + (values[1:] - values[0])

    def rounding(self, w: Array, height: Array) -> Array:
        """Of the linear predictor."""
        return 4 * epsilon(w) * (jnp.sum(jnp.abs(w) * self.spread) + jnp.sqrt(2 * height))

    def violation(self, w: Array, gradient: Array, height: Array) -> Array:
        """Less what may be rounding error."""
        violation = self.penalty._violation(w, gradient, self.alpha)
        visible = soft_threshold(violation, self.rounding(w, height) * self.spread)
        return jnp.where(self.movable, visible, 0)

    def descend(self, start: Array, height: Array, target: Array, limit: Array) -> _Progress:
        def suboptimality(w: Array) -> Array:
            violation = self.violation(w, self.gradient_at(w), height)
            return excess_estimate(w, violation, self.spread, height)

        def step(progress: _Progress) -> _Progress:
            if self.penalty.separable:
                w = self.by_coordinates(progress.w, ~progress.blocked, target)
            else:
                w = self.enter_blocks(progress.w, ~progress.blocked, height)
            after = self.search(w, self.newton_direction(w))
            blocked = jnp.any((after == 0) & (w != 0))
            stuck = jnp.all(after == progress.w) & ~progress.blocked
            return _Progress(after, suboptimality(after), blocked, stuck, progress.n_steps + 1)

        no = jnp.array(False)
        return lax.while_loop(
            lambda at: (at.suboptimality > target / 2) & (at.n_steps < limit) & ~at.stuck,
            step,
            _Progress(start, suboptimality(start), no, no, jnp.int32(0)),
        )

    def by_coordinates(self, w: Array, may_enter: Array, target: Array) -> Array:
        """Greedy steps, for about the price of a factoring. They cross a concave stretch faster."""
        diagonal = self.spread**2
        steps = jnp.minimum(1 / diagonal, self.penalty._longest_step)
        allowed = self.movable & (may_enter | (w != 0))

        def move_one(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            w, gradient, left = carry
            best = self.penalty.prox(w - steps * gradient, steps, self.alpha)
            # Rounding is not a move, however short the step that it is divided by.
            moves = allowed & (jnp.abs(best - w) > 4 * epsilon(w) * jnp.abs(w))
            gains = jnp.where(moves, ((best - w) / steps) ** 2 / diagonal, 0)
            j = jnp.argmax(gains)
            new = jnp.where(moves[j], best[j], w[j])
            gradient += self.stiffness * (new - w[j]) * self.H[j]
            return w.at[j].set(new), gradient, jnp.where(gains[j] > target, left - 1, 0)

        count = ENTRIES_PER_STEP + jnp.count_nonzero(w) ** 2 // FACTORING_SCALE
        return lax.while_loop(lambda c: c[2] > 0, move_one, (w, self.gradient_at(w), count))[0]

    def enter_blocks(self, w: Array, may_enter: Array, height: Array) -> Array:
        """Move blocks of zeros downhill, one by one, the worst violator first."""
        block = jnp.asarray(self.penalty._blocks)
        count = jnp.where(may_enter, max(ENTRIES_PER_STEP, len(w) // 8), 0)
        # The norm of a block that has all but vanished is too curved for Newton's method.
        largest = jnp.zeros_like(w).at[block].max(jnp.abs(w) * self.spread)[block]
        w = jnp.where(largest <= self.rounding(w, height), 0, w)

        def enter_one(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            w, gradient, left = carry
            downhill = jnp.where(w == 0, -self.violation(w, gradient, height), 0)
            urgency = jnp.abs(downhill) / self.spread
            downhill = jnp.where(block == block[jnp.argmax(urgency)], downhill, 0)
            unit = safe_divide(downhill, jnp.max(jnp.abs(downhill)))
            product, own = (
                self.product(unit),
                jnp.maximum(self.penalty._curvature(w, self.alpha)[0], 0),
            )
            stride = safe_divide(dot(downhill, unit), dot(product + own * unit, unit))
            return (
                w + stride * unit,
                gradient + stride * product,
                jnp.where(stride > 0, left - 1, 0),
            )

        return lax.while_loop(lambda c: c[2] > 0, enter_one, (w, self.gradient_at(w), count))[0]

    def newton_direction(self, w: Array) -> Array:
        """With the smallest of a few matrices that holds the columns in use."""
        live, size, blocks = self.movable & (w != 0), len(w), jnp.asarray(self.penalty._blocks)
        slope = self.penalty._violation(w, self.gradient_at(w), self.alpha)
        diagonal, radial = self.penalty._curvature(w, self.alpha)

        def within(slots: int) -> Array:
            at = jnp.nonzero(live, size=slots, fill_value=0)[0]
            used, block = jnp.arange(slots) < live.sum(), blocks[at]
            along = jnp.where(block[:, None] == block[None], jnp.outer(radial[at], radial[at]), 0)
            # Raised, so that rounding cannot make the difference indefinite.
            across = jnp.diag(jnp.maximum(diagonal[at], 0) * (1 + 16 * epsilon(w)))
            H = self.stiffness * self.H[at][:, at] + (across - along)
            step = _solve(H, jnp.minimum(diagonal[at], 0), used, slope[at])
            return jnp.zeros_like(w).at[at].add(-step)

        sizes = [slots for slots in (size // 4, size // 2) if slots >= LEAST_SLOTS]
        choice = jnp.sum(live.sum() > jnp.array(sizes, int))
        return lax.switch(choice, [partial(within, slots) for slots in (*sizes, size)])

    def search(self, w: Array, direction: Array) -> Array:
        """The best of a few strides, in each of which whatever reaches zero stays there."""
        to_zero = self.penalty._strides_to_zero(w, direction, self.alpha)
        first = jnp.minimum(jnp.min(to_zero), 1)
        strides = jnp.concatenate([jnp.stack([first, first / 2]), jnp.asarray(STRIDES, w.dtype)])
        trials = w[None] + strides[:, None] * direction[None]
        trials = jnp.where(strides[:, None] >= to_zero[None], 0, trials)
        changes = self.changes(w, trials)
        # The gain of a short step is lost in the rounding of the penalty's values.
        rounding = 16 * epsilon(w) * self.penalty.value(w, self.alpha)
        changes = jnp.where(jnp.isfinite(changes), changes, jnp.inf).at[0].add(-rounding)
        return jnp.where(changes.min() < 0, trials[jnp.argmin(changes)], w)


def _solve(H: Array, concavity: Array, used: Array, right: Array) -> Array:
    """With `H + diag(concavity)` if that is positive definite, or else with `H` alone."""
    unit = jnp.where(used, 1 / spread_of(jnp.diagonal(H)), 0)
    H, concavity = H * jnp.outer(unit, unit) + jnp.diag(~used).astype(H.dtype), concavity * unit**2

    def factor(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt = carry[1]
        ridge = 16 * epsilon(H) * 100 ** jnp.maximum(attempt - 1, 0).astype(H.dtype)
        extra = jnp.where(attempt == 0, concavity, 0) + ridge
        return linalg.cholesky(H + jnp.diag(extra)), attempt + 1

    root, _ = lax.while_loop(
        lambda carry: jnp.isnan(carry[0][-1, -1]) & (carry[1] < MAX_FACTORINGS),
        factor,
        (jnp.full_like(H, jnp.nan), jnp.int32(0)),
    )
    return unit * linalg.cholesky_solve(root, unit * right)
