"""The engine's form of penalties on separate columns, whose prox is each one's in turn."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete, pytree, static
from jaxreg.penalties.base import Penalty, Structure


def _of_parts(combine: Callable[[Iterator[bool]], bool], trait: str) -> property:
    return property(lambda self: combine(getattr(own, trait) for own in self.each))


@pytree
class Parts(Penalty):
    """Constraints come first, as they may share their columns with a later part."""

    each: tuple[Penalty, ...]
    places: tuple[tuple[int, ...], ...] = static()

    convex: ClassVar[Any] = _of_parts(all, "convex")
    smooth: ClassVar[Any] = _of_parts(all, "smooth")
    _responds_to_alpha: ClassVar[Any] = _of_parts(any, "_responds_to_alpha")
    _constrains: ClassVar[Any] = _of_parts(any, "_constrains")
    _may_be_infinite: ClassVar[Any] = _of_parts(any, "_may_be_infinite")

    def _placed(self) -> Iterator[tuple[Penalty, np.ndarray]]:
        return zip(self.each, map(np.array, self.places), strict=True)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return jnp.asarray(sum(own.value(w[at], alpha) for own, at in self._placed()))

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        w, steps = jnp.asarray(w), jnp.broadcast_to(step, w.shape)
        for own, at in self._placed():
            step = steps[at] if own._takes_many_steps else steps[at].max()
            w = w.at[at].set(own.prox(w[at], step, alpha))
        return w

    def alpha_max(self, gradient: Array) -> Array | None:
        tops: list[Any] = [own._top(gradient[at]) for own, at in self._placed()]
        return None if any(top is None for top in tops) else reduce(jnp.maximum, tops)

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        placed = (part for part in self._placed() if part[0]._responds_to_alpha)
        ends: list[Any] = [own._grid_ends(gradient[at], curvature[at]) for own, at in placed]
        if not ends or any(own is None for own in ends):
            return None
        tops, ratios = map(jnp.stack, zip(*ends, strict=True))
        return tops.max(), jnp.min(tops * ratios) / tops.max()

    def _anywhere(self, flags: list[AnyArray], n_columns: int) -> AnyArray:
        found = np.zeros(n_columns, bool)
        for own, (_, at) in zip(flags, self._placed(), strict=True):
            if is_concrete(own, found):
                found[at] |= np.asarray(own)
            else:
                found = jnp.asarray(found).at[at].max(own)
        return found

    def _penalized(self, n_columns: int) -> AnyArray:
        return self._anywhere([own._penalized(len(at)) for own, at in self._placed()], n_columns)

    def _shrunk(self, n_columns: int) -> AnyArray:
        return self._anywhere([own._shrunk(len(at)) for own, at in self._placed()], n_columns)

    def _structure(self, n_columns: int) -> Structure:
        each = all(own._structure(len(at)).has_jacobian for own, at in self._placed())
        return super()._structure(n_columns)._replace(composite=each and self.convex)

    def _even_out(self, spread: Array) -> Array:
        for own, at in self._placed():
            even = jnp.maximum(own._even_out(spread[at]), own._longest_step**-0.5)
            spread = spread.at[at].set(even)
        return spread

    def _common_scales(self, scale: Array) -> Array:
        scale = jnp.asarray(scale)
        for own, at in self._placed():
            scale = scale.at[at].set(own._common_scales(scale[at]))
        return scale
