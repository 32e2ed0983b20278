"""The constrained forms of the lasso and of ridge."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import epsilon, pytree, safe_divide, safe_sqrt
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.elastic_net import soft_threshold

# A point on the surface still counts as inside once it has been rounded to float32.
SURFACE_THICKNESS = 1e-6
# A default grid's radii, as shares of the norm of the columns' one-at-a-time fits.
SMALLEST_RADIUS, LARGEST_RADIUS = 1e-2, 10.0


class Ball(Penalty):
    """Zero where `norm(w) <= 1 / alpha` and infinite elsewhere, so `prox` is a projection."""

    convex: ClassVar[bool] = True
    _may_be_infinite: ClassVar[Any] = True

    @abstractmethod
    def _norm(self, w: Array) -> Array: ...

    @abstractmethod
    def _dual_norm(self, slope: Array) -> Array: ...

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        extent = self._norm(w) * alpha
        inside = extent <= 1 + max(SURFACE_THICKNESS, 64 * epsilon(extent))
        return jnp.where(inside, jnp.zeros_like(extent), jnp.inf)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        size = self._dual_norm(slope)
        return jnp.where(size == 0, 0, safe_divide(size, jnp.asarray(alpha), jnp.inf))

    def alpha_max(self, gradient: Array) -> Array:
        """No alpha gives all zeros. This one comes close, if the loss has unit curvature."""
        return self._grid_ends(gradient, jnp.ones_like(gradient))[0]

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array]:
        top = safe_divide(1, SMALLEST_RADIUS * self._norm(safe_divide(gradient, curvature)))
        return top, jnp.full_like(top, SMALLEST_RADIUS / LARGEST_RADIUS)


@pytree
class L1Ball(Ball):
    """The constraint `sum(|w|) <= 1 / alpha`."""

    def _norm(self, w: Array) -> Array:
        return jnp.sum(jnp.abs(w))

    def _dual_norm(self, slope: Array) -> Array:
        return jnp.max(jnp.abs(slope))

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        outside = self._norm(w) * alpha > 1
        radius = 1 / jnp.where(outside, alpha, 1)
        # The threshold that would bring the k largest entries alone to the surface, for each k.
        totals = jnp.cumsum(-jnp.sort(-jnp.abs(w)))
        threshold = jnp.max((totals - radius) / jnp.arange(1, len(totals) + 1, dtype=totals.dtype))
        projected = soft_threshold(w, threshold)
        # From far away, rounding leaves it off the surface by much more than the radius's own.
        on_surface = projected * safe_divide(radius, self._norm(projected))
        return jnp.where(outside, on_surface, w)


@pytree
class L2Ball(Ball):
    """The constraint `sqrt(sum(w^2)) <= 1 / alpha`."""

    def _norm(self, w: Array) -> Array:
        return safe_sqrt(jnp.sum(w**2))

    def _dual_norm(self, slope: Array) -> Array:
        return self._norm(slope)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        return w / jnp.maximum(self._norm(w) * alpha, 1)
