"""The non-smooth part of the objective: a penalty, the columns' scales in it, and bounds."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import pytree, safe_divide
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.selective import Selective


@pytree
class Regularizer:
    """`penalty.value(scale * w, alpha)` within bounds, as one fold sees it.

    Methods take one lane of one fold. With a leading axis on every leaf it stands for all folds.
    """

    penalty: Penalty
    scale: Float[Array, " p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]

    @property
    def is_elastic_net(self) -> bool:
        """`L1` and `L2` reach the engine as `ElasticNet`, so that all three share programs."""
        return type(self.penalty) is ElasticNet

    @property
    def knows_violations(self) -> bool:
        """Then each column can be checked on its own, and most can be left out of a step."""
        return self.is_elastic_net or isinstance(self.penalty, Selective)

    @property
    def confines(self) -> bool:
        """Whether it is known that a positive alpha keeps the penalized coefficients finite."""
        return self.knows_violations and self.penalty.convex

    @property
    def is_concave(self) -> bool:
        return isinstance(self.penalty, Selective) and not self.penalty.convex

    @property
    def l1(self) -> Array:
        """An elastic net's multiplier of `alpha * |w|`."""
        return self._elastic_net_weights()[0] * self.scale

    @property
    def l2(self) -> Array:
        """An elastic net's multiplier of `alpha * w^2 / 2`."""
        return self._elastic_net_weights()[1] * self.scale**2

    def _elastic_net_weights(self) -> tuple[Array, Array]:
        assert isinstance(self.penalty, ElasticNet)
        return self.penalty._weights()

    def clip(self, w: Array) -> Array:
        return jnp.clip(w, self.lower, self.upper)

    def value(self, w: Array, alpha: Array) -> Array:
        return jnp.asarray(self.penalty.value(self.scale * w, alpha), w.dtype)

    def metric(self, spread: Array) -> Array:
        """The scales nearest to `spread` whose inverse squares `prox` can take as its steps."""
        if isinstance(self.penalty, Selective):
            return jnp.maximum(spread, self.scale * self.penalty._longest_step**-0.5)
        if self.penalty.separable:
            return spread
        return self.scale * self.penalty._even_out(spread / self.scale)

    def prox(self, w: Array, steps: Array, alpha: Array) -> Array:
        """`steps` must be proportional to `metric(...) ** -2`."""
        steps = steps * self.scale**2
        step = steps if self.penalty._takes_many_steps else jnp.max(steps)
        shrunk = jnp.asarray(self.penalty.prox(self.scale * w, step, alpha), w.dtype)
        return self.clip(shrunk / self.scale)

    def pull(self, w: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        """An elastic net's rates of descent as each coefficient rises, and as it falls."""
        return pull(w, -gradient - alpha * self.l2 * w, alpha * self.l1, self.lower, self.upper)

    def push(self, gradient: Array) -> Array:
        """How hard the loss drives each coefficient from zero, in a direction that it may take."""
        rising, falling = (
            jnp.where(self.upper > 0, -gradient, 0),
            jnp.where(self.lower < 0, gradient, 0),
        )
        return jnp.maximum(jnp.maximum(rising, falling), 0)

    def violation(self, w: Array, gradient: Array, alpha: Array) -> Array:
        """By how much each column misses its optimality condition."""
        if isinstance(self.penalty, Selective):
            least = self.penalty._violation(self.scale * w, gradient / self.scale, alpha)
            return jnp.where(self.lower < self.upper, jnp.abs(least) * self.scale, 0)
        return jnp.maximum(jnp.maximum(*self.pull(w, gradient, alpha)), 0)

    def excess_bounds(self, w: Array, gradient: Array, alpha: Array, height: Array) -> Array:
        """Each column's share of a bound on how far the objective is above its minimum.

        By convexity it is at most the violation times `|w - w*|`, and neither point's L1 penalty
        exceeds `height`. A ridge term gives a second bound, by strong convexity. Under a concave
        penalty it is no bound, but is as small only where `w` is stationary.
        """
        violation = self.violation(w, gradient, alpha)
        if isinstance(self.penalty, Selective):
            reach = safe_divide(2 * height, alpha * self.penalty._kink * self.scale, jnp.inf)
            return jnp.where(violation > 0, violation * reach, 0)
        by_l1 = (1 / self.l1) * (2 * height / alpha)
        by_l2 = (1 / self.l2) * (violation * (0.5 / alpha))
        return jnp.where(violation > 0, violation * jnp.fmin(by_l1, by_l2), 0)

    def without(self, columns: Array) -> "Regularizer":
        """One under which those columns have nowhere to move, and so violate nothing."""
        lower, upper = self.lower.at[columns].set(jnp.inf), self.upper.at[columns].set(-jnp.inf)
        return replace(self, lower=lower, upper=upper)

    def take(self, columns: Array | None) -> "Regularizer":
        """On some of its columns; None takes them all. It must be one that `knows_violations`."""
        if columns is None:
            return self
        taken = jax.tree.map(lambda leaf: leaf[columns] if leaf.ndim else leaf, self)
        if isinstance(self.penalty, Selective):
            return replace(taken, penalty=self.penalty._take(columns))
        return taken

    def pin_penalized(self) -> "Regularizer":
        """An elastic net that holds every penalized column at rest, and leaves the others free."""
        penalty, ones = self.penalty, jnp.ones_like(self.scale)
        penalized, rest = penalty._penalized(len(ones)), self.clip(0 * ones)
        lower, upper = (jnp.where(penalized, rest, bound) for bound in (self.lower, self.upper))
        net = penalty if self.is_elastic_net else ElasticNet(ones[0], ones * penalized)
        return Regularizer(net, self.scale, lower, upper)


def pull(w: Array, push: Array, l1: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """What is left of the smooth part's `push` on `w`, up and down, after `l1 * |w|` and bounds."""
    up = jnp.where(w < upper, push - jnp.where(w >= 0, l1, -l1), -jnp.inf)
    down = jnp.where(w > lower, -push - jnp.where(w <= 0, l1, -l1), -jnp.inf)
    return up, down


def over_lanes(function: Any, regularizer: Regularizer, alphas: Array, *by_lane: Any) -> Any:
    """Apply `function(regularizer, alpha, *by_lane)` to each lane of each fold."""
    zeros = (0,) * len(by_lane)
    in_fold = jax.vmap(function, (None, 0, *zeros))
    return jax.vmap(in_fold)(regularizer, alphas, *by_lane)
