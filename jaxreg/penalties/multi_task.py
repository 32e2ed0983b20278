"""A penalty that keeps or drops each column for all targets, or all classes, together."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete, pytree, safe_divide, safe_sqrt
from jaxreg.penalties.base import Penalty, Structure
from jaxreg.penalties.elastic_net import ElasticNet, factor_by_position


def column_lengths(w: Array) -> Array:
    return safe_sqrt(jnp.sum(w**2, 0))


@pytree
class MultiTask(Penalty):
    """`ElasticNet(l1_ratio, factor)` of the length of each column of `w`, `(outputs, columns)`.

    It needs a 2-D `y` or the multinomial loss.
    """

    l1_ratio: AnyArray = 1.0
    factor: AnyArray = 1.0

    convex: ClassVar[bool] = True
    _by_position = factor_by_position

    @property
    def _of_lengths(self) -> ElasticNet:
        return ElasticNet(self.l1_ratio, self.factor)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return self._of_lengths.value(column_lengths(w), alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        """`step` may differ between columns."""
        lengths, steps = column_lengths(w), jnp.broadcast_to(jnp.asarray(step), w.shape)[0]
        l1, l2 = self._of_lengths._weights()
        kept = jnp.maximum(1 - safe_divide(steps * alpha * l1, lengths, 1), alpha * l1 == 0)
        return w * (kept / (1 + steps * alpha * l2))[None]

    def alpha_max(self, gradient: Array) -> Array:
        l1, _ = self._of_lengths._weights()
        return jnp.max(safe_divide(column_lengths(gradient), jnp.asarray(l1)))

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        l1, l2 = self._of_lengths._weights()
        excess = jnp.maximum(column_lengths(slope) - alpha * l1, 0)
        return jnp.sum(safe_divide(excess**2, 2 * alpha * l2, jnp.inf), where=excess > 0)

    def check(self, n_columns: int) -> None:
        self._of_lengths.check(n_columns)

    def _penalized(self, n_columns: int) -> AnyArray:
        return self._of_lengths._penalized(n_columns)

    def _structure(self, n_columns: int) -> Structure:
        kinked = is_concrete(self.l1_ratio) and bool(self.l1_ratio > 0)
        return super()._structure(n_columns)._replace(of_lengths=True, kinked=kinked)

    def _even_out(self, spread: Array) -> Array:
        return jnp.broadcast_to(jnp.sqrt(jnp.mean(spread**2, 0, keepdims=True)), spread.shape)
