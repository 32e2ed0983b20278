"""MCP (Zhang, 2010) and SCAD (Fan and Li, 2001): the lasso near zero, and flat far from it."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, safe_divide
from jaxreg.penalties.elastic_net import check_factor, factor_by_position, soft_threshold
from jaxreg.penalties.selective import (
    Selective,
    Shorthand,
    as_numbers,
    check_number,
    strides_to_zero,
)


@pytree
class Concave(Selective):
    """With `a = alpha * factor`, its slope is `a` up to `knee * a`, and zero from `gamma * a`.

    Between the two the slope falls in a straight line.
    """

    knee: AnyArray
    gamma: AnyArray
    factor: AnyArray

    separable: ClassVar[bool] = True

    @property
    def span(self) -> AnyArray:
        """The reciprocal of its concavity. A prox with a shorter step is continuous."""
        return self.gamma - self.knee

    def each(self, size: Array, alpha: ArrayLike) -> Array:
        """Each column's penalty, given `size = |w|`."""
        level = self.factor * alpha
        size = jnp.minimum(size, self.gamma * level)
        return level * size - jnp.maximum(size - self.knee * level, 0) ** 2 / (2 * self.span)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        valid = (self.span > 1) & jnp.all(self.factor >= 0)  # Traced values escape `check`.
        return jnp.where(valid, jnp.sum(self.each(jnp.abs(w), alpha)), jnp.nan)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        size, level, room = jnp.abs(w), self.factor * alpha, jnp.asarray(self.span - step)
        near = jnp.minimum(jnp.maximum(size - step * level, 0), self.knee * level)
        between = safe_divide(self.span * size - step * self.gamma * level, room)
        shrunk = jnp.where((room > 0) & (size > (self.knee + step) * level), between, near)
        # A longer step leaves a local minimum on each side of the concave stretch.
        far_is_lower = self.each(size, alpha) <= level * near + (size - near) ** 2 / (2 * step)
        untouched = (size >= self.gamma * level) & ((room > 0) | far_is_lower)
        return jnp.where(untouched, w, jnp.where(shrunk > 0, jnp.sign(w) * shrunk, 0))

    @property
    def _longest_step(self) -> ArrayLike:
        return self.span / 2

    def _thresholds(self, gradient: Array) -> Array:
        return safe_divide(jnp.abs(gradient), self.factor, jnp.inf)

    def _scores(self, w: Array, gradient: Array, alpha: Array) -> Array:
        return safe_divide(jnp.abs(gradient), self.factor * alpha, jnp.inf)

    def _violation(self, w: Array, gradient: Array, alpha: Array) -> Array:
        level = self.factor * alpha
        slope = jnp.clip((self.gamma * level - jnp.abs(w)) / self.span, 0, level)
        return jnp.where(w == 0, soft_threshold(gradient, level), gradient + jnp.sign(w) * slope)

    def _curvature(self, w: Array, alpha: Array) -> tuple[Array, Array]:
        size, level = jnp.abs(w), self.factor * alpha
        bends = (size > self.knee * level) & (size < self.gamma * level)
        return jnp.where(bends, -1 / self.span, 0), jnp.zeros_like(w)

    def _strides_to_zero(self, w: Array, direction: Array, alpha: Array) -> Array:
        return strides_to_zero(jnp.abs(w), jnp.sign(w) * direction, self.factor * alpha)


class _Folded(Shorthand):
    gamma: AnyArray
    factor: AnyArray

    separable: ClassVar[bool] = True
    _knee: ClassVar[float]
    _by_position = factor_by_position

    def _in_full(self, n_columns: int) -> Concave:
        self.check(n_columns)
        factor = as_numbers("factor", self.factor)
        factor = namespace(factor).broadcast_to(factor, (n_columns,))
        return Concave(np.asarray(self._knee), as_numbers("gamma", self.gamma), factor)

    def check(self, n_columns: int) -> None:
        least, factor = self._knee + 1, as_numbers("factor", self.factor)
        wanted = f"one finite number above {least:g}. The larger it is, the more like the lasso"
        check_number("gamma", self.gamma, lambda gamma: gamma > least, wanted)
        check_factor(factor if is_concrete(factor) else np.ones(factor.shape), n_columns)


@pytree
class MCP(_Folded):
    """`a * |w| - w^2 / (2 * gamma)` up to `|w| = gamma * a`, then constant; `a = alpha * factor`.

    It is not convex, so `converged` means that the fit is stationary.
    """

    gamma: AnyArray = 3.0
    factor: AnyArray = 1.0

    _knee: ClassVar[float] = 0.0


@pytree
class SCAD(_Folded):
    """`a * |w|` up to `|w| = a`, levelling off by `|w| = gamma * a`; `a = alpha * factor`.

    It is not convex, so `converged` means that the fit is stationary.
    """

    gamma: AnyArray = 3.7
    factor: AnyArray = 1.0

    _knee: ClassVar[float] = 1.0
