"""The non-smooth part of the objective: `penalty(scale * w, alpha)`, within bounds.

Every penalty has a value and a prox. An elastic net also has weights, `l1 |w| + l2 w^2 / 2`, and it
and a `Scored` penalty can score each column, so that most can be left out of a step.

A column's *KKT violation* is the size of the shortest `gradient_j + s`, for a subgradient `s` of
the regularizer. By convexity the objective is then above its minimum by at most the sum of

    violation_j * min(2 height / (alpha l1_j), violation_j / (2 alpha l2_j)),

since neither point's L1 term exceeds the height, and a ridge term makes it strongly convex. Under a
concave penalty that is no bound, but it is as small only where `w` is stationary.
"""

from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import AnyArray, epsilon, pytree, safe_divide
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.penalties.selective import Scored
from jaxreg.penalties.structured import matrices
from jaxreg.penalties.structured.matrices import Symmetric
from jaxreg.penalties.structured.quadratic import WithQuadratic


@pytree
class Regularizer:
    """Methods take one lane of one fold. With a leading axis on every leaf it stands for all."""

    penalty: Penalty
    scale: Float[Array, "*folds p"]
    lower: Float[Array, "*folds p"]
    upper: Float[Array, "*folds p"]
    has_weights: ClassVar[bool] = False
    scores_columns: ClassVar[bool] = False  # Then it has `scores` and `excess_bounds`.

    @property
    def confines(self) -> bool:
        """Whether it is known that a positive alpha keeps the penalized coefficients finite."""
        return self.scores_columns and self.penalty.convex

    @property
    def is_concave(self) -> bool:
        return self.scores_columns and not self.penalty.convex

    @property
    def l1(self) -> Array:
        """Without weights, it is taken to be as steep as a lasso."""
        return self.scale * self.penalty._penalized(len(self.scale))

    @property
    def l2(self) -> Array:
        return 0 * self.scale

    def split(self) -> tuple["Regularizer", "Smoothing | None"]:
        """The part that needs its prox, and any quadratic term, which a gradient serves better."""
        return self, None

    def clip(self, w: Array) -> Array:
        return jnp.clip(w, self.lower, self.upper)

    def value(self, w: Array, alpha: Array) -> Array:
        return jnp.asarray(self.penalty.value(self.scale * w, alpha), w.dtype)

    def curving(self, w: Array, move: Array, alpha: Array) -> Array:
        """The Hessian's product with `move`, on the smooth piece where `w` lies."""
        return jax.jvp(lambda w: jax.grad(self.value)(w, alpha), (w,), (move,))[1]

    def rises(self, start: Array, end: Array, alpha: Array) -> Array:
        """Terms that sum to about the change in `value`, and do not cancel as two values would."""
        return jax.grad(self.value)((start + end) / 2, alpha) * (end - start)

    def metric(self, spread: Array) -> Array:
        """The scales nearest to `spread` whose inverse squares `prox` can take as its steps."""
        if self.penalty.separable:
            return spread
        return self.scale * self.penalty._even_out(spread / self.scale)

    def prox(self, w: Array, steps: Array, alpha: Array) -> Array:
        """`steps` must be proportional to `metric(...) ** -2`."""
        steps = steps * self.scale**2
        step = steps if self.penalty._takes_many_steps else jnp.max(steps)
        shrunk = jnp.asarray(self.penalty.prox(self.scale * w, step, alpha), w.dtype)
        return self.clip(shrunk / self.scale)

    def violation(self, w: Array, gradient: Array, alpha: Array, steps: AnyArray = None) -> Array:
        """Of the KKT conditions. Only one that cannot score columns needs `steps`."""
        return jnp.abs(w - self.prox(w - steps * gradient, steps, alpha)) / steps

    def scores(self, w: Array, gradient: Array, alphas: Array, active: Array) -> Array:
        """For several lanes: how near each zero column is to coming into use in an active one."""
        raise NotImplementedError

    def excess_bounds(self, w: Array, gradient: Array, alpha: Array, height: Array) -> Array:
        """Each column's term of the sum in the module's docstring."""
        raise NotImplementedError

    def conjugate(self, slope: Array, alpha: Array) -> tuple[Array, Array]:
        """The factor that brings `slope` to where the conjugate is finite, and its value there.

        Here bounds are ignored, which can only loosen a gap.
        """
        penalty, slope, one = self.penalty, slope / self.scale, jnp.ones_like(alpha)
        as_it_is, dual_norm = penalty.conjugate(slope, alpha), penalty.alpha_max(slope)
        if as_it_is is None or dual_norm is None:
            return one, one * jnp.inf if as_it_is is None else as_it_is
        inside = jnp.minimum(safe_divide(alpha, dual_norm, 1), 1) * (1 - 8 * epsilon(slope))
        shrink = jnp.where(jnp.isfinite(as_it_is), one, inside)
        return shrink, jnp.asarray(penalty.conjugate(shrink * slope, alpha))

    def on_smooth_piece(self, w: Array, alpha: Array) -> tuple[Array, Array]:
        """Which coefficients are, and the slope there as far as it is known."""
        return (w > self.lower) & (w < self.upper), jnp.zeros_like(w)

    def costless(self, alpha: Array) -> Bool[Array, " p"]:
        """The coefficients that neither the penalty nor a bound holds back."""
        free = (alpha == 0) | ~self.penalty._penalized(len(self.scale))
        return free & jnp.isinf(self.lower) & jnp.isinf(self.upper)

    def without(self, columns: Array) -> Self:
        """One under which those columns have nowhere to move, and so violate nothing."""
        lower, upper = self.lower.at[columns].set(jnp.inf), self.upper.at[columns].set(-jnp.inf)
        return replace(self, lower=lower, upper=upper)

    def take(self, columns: Array | None) -> Self:
        """On some of its columns, if it can score them. None takes them all."""
        if columns is None:
            return self
        taken = jax.tree.map(lambda leaf: leaf[columns] if leaf.ndim else leaf, self)
        return replace(taken, penalty=self.penalty._take(columns))

    def holding(self, free: Array, rest: Array) -> "Regularizer":
        """A lasso, for an alpha of zero, whose bounds hold all columns but the `free` at `rest`."""
        ones = jnp.ones_like(self.scale)
        lower, upper = (jnp.where(free, bound, rest) for bound in (self.lower, self.upper))
        return NetRegularizer(ElasticNet(ones[0], ones), self.scale, lower, upper)


@pytree
class NetRegularizer(Regularizer):
    """`L1` and `L2` reach the engine as `ElasticNet`, so that all three share programs."""

    penalty: ElasticNet
    has_weights: ClassVar[bool] = True
    scores_columns: ClassVar[bool] = True

    @property
    def l1(self) -> Array:
        return self.penalty._weights()[0] * self.scale

    @property
    def l2(self) -> Array:
        return self.penalty._weights()[1] * self.scale**2

    def violation(self, w: Array, gradient: Array, alpha: Array, steps: AnyArray = None) -> Array:
        downhill = -gradient - alpha * self.l2 * w
        rates = descent_rates(w, downhill, alpha * self.l1, self.lower, self.upper)
        return jnp.maximum(jnp.maximum(*rates), 0)

    def curving(self, w: Array, move: Array, alpha: Array) -> Array:
        return alpha * self.l2 * move

    def rises(self, start: Array, end: Array, alpha: Array) -> Array:
        by_l2 = self.l2 * (end - start) * (end + start) / 2
        return alpha * (self.l1 * (jnp.abs(end) - jnp.abs(start)) + by_l2)

    def entry_slope(self, gradient: Array) -> Array:
        """How fast the loss falls as each coefficient leaves zero, in a direction it may take."""
        rising = jnp.where(self.upper > 0, -gradient, 0)
        return jnp.maximum(jnp.maximum(rising, jnp.where(self.lower < 0, gradient, 0)), 0)

    def scores(self, w: Array, gradient: Array, alphas: Array, active: Array) -> Array:
        by_lane = jnp.where(active[:, None], jax.vmap(self.entry_slope)(gradient), 0)
        # On a CPU, `max` over so few rows is far slower.
        return safe_divide(reduce(jnp.maximum, by_lane), self.l1, jnp.inf)

    def excess_bounds(self, w: Array, gradient: Array, alpha: Array, height: Array) -> Array:
        violation = self.violation(w, gradient, alpha)
        by_l1 = (1 / self.l1) * (2 * height / alpha)
        by_l2 = (1 / self.l2) * (violation * (0.5 / alpha))
        return jnp.where(violation > 0, violation * jnp.fmin(by_l1, by_l2), 0)

    def conjugate(self, slope: Array, alpha: Array) -> tuple[Array, Array]:
        l1, l2 = alpha * self.l1, alpha * self.l2
        edge = jnp.where(slope > 0, self.upper, self.lower)
        endless = (l2 == 0) & jnp.isinf(edge)
        shrink = jnp.min(safe_divide(l1, jnp.abs(slope), 1), where=endless, initial=1)
        excess = jnp.where(endless, 0, soft_threshold(shrink * slope, l1))
        best = jnp.where(l2 > 0, safe_divide(excess, l2), jnp.where(excess == 0, 0, edge))
        best = self.clip(best)
        return shrink, jnp.sum(shrink * slope * best - l1 * jnp.abs(best) - l2 * best**2 / 2)

    def on_smooth_piece(self, w: Array, alpha: Array) -> tuple[Array, Array]:
        l1, inside = alpha * self.l1, (w > self.lower) & (w < self.upper)
        return inside & ((w != 0) | (l1 == 0)), l1 * jnp.sign(w) + alpha * self.l2 * w


@pytree
class SelectiveRegularizer(Regularizer):
    penalty: Scored
    scores_columns: ClassVar[bool] = True

    def metric(self, spread: Array) -> Array:
        return jnp.maximum(super().metric(spread), self.scale * self.penalty._longest_step**-0.5)

    def violation(self, w: Array, gradient: Array, alpha: Array, steps: AnyArray = None) -> Array:
        least = self.penalty._violation(self.scale * w, gradient / self.scale, alpha)
        return jnp.where(self.lower < self.upper, jnp.abs(least) * self.scale, 0)

    def scores(self, w: Array, gradient: Array, alphas: Array, active: Array) -> Array:
        scale = self.scale[None]
        by_lane = jax.vmap(self.penalty._scores)(w * scale, gradient / scale, alphas)
        return jnp.max(by_lane, 0, where=active[:, None] & (gradient != 0), initial=0)

    def excess_bounds(self, w: Array, gradient: Array, alpha: Array, height: Array) -> Array:
        violation = self.violation(w, gradient, alpha)
        reach = safe_divide(2 * height, alpha * self.penalty._kink * self.scale, jnp.inf)
        return jnp.where(violation > 0, violation * reach, 0)


class Smoothing(NamedTuple):
    """The Hessian of a quadratic term at an alpha of one, in the units of `X`."""

    matrix: Symmetric
    scale: Array

    def times(self, w: Array) -> Array:
        return self.scale * matrices.times(self.matrix, self.scale * w)

    def slope(self, w: Array) -> Array:
        """As `times`, for a point and not a move: there the product cancels."""
        return self.scale * matrices.careful_times(self.matrix, self.scale * w)

    def diagonal(self) -> Array:
        return self.scale**2 * matrices.diagonal(self.matrix)

    def to_dense(self) -> Array:
        return jnp.outer(self.scale, self.scale) * matrices.to_dense(self.matrix)


@pytree
class QuadraticRegularizer(Regularizer):
    penalty: WithQuadratic

    def split(self) -> tuple[Regularizer, Smoothing]:
        rest = self.penalty.rest or ElasticNet(jnp.ones_like(self.scale[0]), 0 * self.scale)
        kinked = _of_its_kind(rest)(rest, self.scale, self.lower, self.upper)
        return kinked, Smoothing(self.penalty.matrix, self.scale)

    def violation(self, w: Array, gradient: Array, alpha: Array, steps: AnyArray = None) -> Array:
        kinked, smoothing = self.split()
        return kinked.violation(w, gradient + alpha * smoothing.slope(w), alpha, steps)


def _of_its_kind(penalty: Penalty) -> Any:
    kinds = {
        ElasticNet: NetRegularizer,
        Scored: SelectiveRegularizer,
        WithQuadratic: QuadraticRegularizer,
    }
    return next((own for kind, own in kinds.items() if isinstance(penalty, kind)), Regularizer)


def regularize(penalty: Penalty, scale: Array, lower: Array, upper: Array) -> Regularizer:
    return _of_its_kind(penalty)(penalty, penalty._common_scales(scale), lower, upper)


def piece_ends(side: Array, l1: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Of the interval on this `side` of zero in which the penalty and the bounds are smooth."""
    start = jnp.where((l1 > 0) & (side > 0), jnp.maximum(lower, 0), lower)
    return start, jnp.where((l1 > 0) & (side < 0), jnp.minimum(upper, 0), upper)


def descent_rates(
    w: Array, downhill: Array, l1: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """As `w` rises, and as it falls, under `l1 |w|` and a smooth part of gradient `-downhill`."""
    up = jnp.where(w < upper, downhill - jnp.where(w >= 0, l1, -l1), -jnp.inf)
    down = jnp.where(w > lower, -downhill - jnp.where(w <= 0, l1, -l1), -jnp.inf)
    return up, down


def over_lanes(function: Any, by_fold: Any, alphas: Array, *by_lane: Any) -> Any:
    """Apply `function(by_fold, alpha, *by_lane)` to each lane of each fold."""
    return jax.vmap(jax.vmap(function, (None, 0, *[0] * len(by_lane))))(by_fold, alphas, *by_lane)
