"""A penalty on the one long vector of a multi-output model, with the intercepts left free."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, namespace, pytree, static
from jaxreg.penalties import Penalty
from jaxreg.penalties.multi_task import MultiTask


@pytree
class Flattened(Penalty):
    """`MultiTask` sees all outputs at once. Any other penalty is summed over them."""

    inner: Penalty
    outputs: int = static()

    separable: ClassVar[Any] = property(lambda self: self.inner.separable)
    convex: ClassVar[Any] = property(lambda self: self.inner.convex)

    def _apply(self, function: Any, *vectors: ArrayLike) -> Any:
        tables = (jnp.reshape(vector, (self.outputs, -1))[:, :-1] for vector in vectors)
        return (function if isinstance(self.inner, MultiTask) else jax.vmap(function))(*tables)

    def _replaced(self, vector: Array, coef: Array) -> Array:
        return vector.reshape(self.outputs, -1).at[:, :-1].set(coef).ravel()

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return jnp.sum(self._apply(lambda w: self.inner.value(w, alpha), w))

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        def prox(w: Array, steps: Array) -> Array:
            return self.inner.prox(
                w, steps if self.inner._takes_many_steps else jnp.max(steps), alpha
            )

        return self._replaced(w, self._apply(prox, w, jnp.broadcast_to(jnp.asarray(step), w.shape)))

    def alpha_max(self, gradient: Array) -> Array | None:
        tops = self._apply(self.inner.alpha_max, gradient)
        return None if tops is None else jnp.max(tops)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        """For a slope that is zero at the intercepts."""
        parts = self._apply(lambda slope: self.inner.conjugate(slope, alpha), slope)
        return None if parts is None else jnp.sum(parts)

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        ends = self._apply(self.inner._grid_ends, gradient, curvature)
        return None if ends is None else (jnp.max(ends[0]), jnp.min(ends[1]))

    def _penalized(self, n_columns: int) -> AnyArray:
        own = self.inner._penalized(n_columns // self.outputs - 1)
        xp = namespace(own)
        return xp.tile(xp.append(own, False), self.outputs)

    def _common_scales(self, scale: Array) -> Array:
        return self._replaced(scale, self._apply(self.inner._common_scales, scale))

    def _even_out(self, spread: Array) -> Array:
        return self._replaced(spread, self._apply(self.inner._even_out, spread))
