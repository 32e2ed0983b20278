"""The bridge penalty, which runs from the lasso through ridge and beyond."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg._runtime import MAX_NEWTON_STEPS, AnyArray, epsilon, is_concrete, pytree, safe_divide
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.elastic_net import soft_threshold

# A default grid runs from where coefficients have this share of their unpenalized size, down to
# where the penalty's slope at that size is this share of the loss's slope at zero.
TOP_SHRINKAGE, BOTTOM_SLOPE = 1e-2, 1e-3


@pytree
class Lp(Penalty):
    """`alpha * sum(|w|^p) / p`, for `p >= 1`. Only `p = 1` gives exact zeros.

    `Lp(1)` is `L1()` and `Lp(2)` is `L2()`, but those have faster solvers.
    """

    p: AnyArray

    separable: ClassVar[bool] = True
    convex: ClassVar[bool] = True
    smooth: ClassVar[Any] = property(lambda self: is_concrete(self.p) and float(self.p) > 1)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        total = jnp.sum(jnp.abs(w) ** self.p) / self.p * alpha
        return jnp.where(self.p >= 1, total, jnp.nan)  # A traced `p` escapes `check`.

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        strength = jnp.multiply(step, alpha)
        curved = (self.p > 1) & (strength > 0)
        power = jnp.where(self.p > 1, self.p - 1, 1)
        size = jnp.maximum(jnp.abs(w), jnp.finfo(jnp.result_type(w, float)).tiny)
        log_weight = jnp.log(jnp.where(curved, strength, 1)) + (power - 1) * jnp.log(size)
        return jnp.where(curved, w * _share_kept(log_weight, power), soft_threshold(w, strength))

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        ratio = jnp.where(slope == 0, 0, safe_divide(jnp.abs(slope), jnp.asarray(alpha), jnp.inf))
        dual = self.p / jnp.where(self.p > 1, self.p - 1, 1)
        curved = jnp.sum(jnp.abs(slope) * ratio ** (dual - 1)) / dual
        return jnp.where(self.p > 1, curved, jnp.where(jnp.max(ratio) <= 1, 0, jnp.inf))

    def alpha_max(self, gradient: Array) -> Array:
        """Exact for `p = 1`. Other powers only near zero; this assumes unit curvature."""
        return self._grid_ends(gradient, jnp.ones_like(gradient))[0]

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array]:
        size = jnp.max(safe_divide(jnp.abs(gradient), curvature))
        top = safe_divide(jnp.max(jnp.abs(gradient)), (TOP_SHRINKAGE * size) ** (self.p - 1))
        return top, jnp.full_like(top, BOTTOM_SLOPE * TOP_SHRINKAGE ** (self.p - 1))

    def check(self, n_columns: int) -> None:
        is_number = np.ndim(self.p) == 0 and np.asarray(self.p).dtype.kind in "iuf"
        if not is_number or not 1 <= self.p < np.inf:
            raise ValueError(
                f"p is {self.p!r}. Give one finite number of at least 1: below that the penalty "
                "is not convex. To limit every coefficient's size, pass bounds."
            )


def _share_kept(log_weight: Array, power: Array) -> Array:
    """The `s` in (0, 1] for which `s + exp(log_weight) * s^power = 1`.

    The log of the left side is convex in `log(s)`, so from above Newton's method cannot overshoot.
    """

    def newton(log_share: Array, log_weight: Array, power: Array) -> Array:
        total = jnp.logaddexp(log_share, log_weight + power * log_share)
        first = jnp.exp(log_share - total)
        return log_share - total / (first + power * (1 - first))

    frozen = lax.stop_gradient((log_weight, power))

    def unsettled(carry: tuple[Array, Array, int]) -> Array:
        now, before, count = carry
        moving = before - now > epsilon(now) ** 0.5 * jnp.maximum(-now, 1)
        return jnp.any(moving) & (count < MAX_NEWTON_STEPS)

    start = jnp.minimum(-frozen[0] / frozen[1], 0)
    log_share, _, _ = lax.while_loop(
        unsettled, lambda c: (newton(c[0], *frozen), c[0], c[2] + 1), (start, start + jnp.inf, 0)
    )
    # The loop has no reverse mode. Two steps at the root carry its first and second derivatives.
    return jnp.exp(newton(newton(log_share, log_weight, power), log_weight, power))
