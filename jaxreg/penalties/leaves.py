"""Penalties for the arrays of a model: groups along an axis, and a penalty for each array."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.lib.array_utils import normalize_axis_tuple

from jaxreg._runtime import AnyArray, pytree, safe_sqrt, static
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.blocks import shrink_blocks
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.penalties.selective import check_number


@dataclass(frozen=True)
class _Slices:
    """A `Grouping`."""

    axes: tuple[int, ...]

    def sums(self, values: Array) -> Array:
        return values.sum(self.axes, keepdims=True)

    def greatest(self, values: Array) -> Array:
        return values.max(self.axes, keepdims=True, initial=0)

    def by_column(self, by_block: Array) -> Array:
        return by_block


@pytree
class GroupsAlong(Penalty):
    """`SparseGroupLasso` for an array of a model, whose groups run along `axis`.

    A group's norm is as in `jnp.linalg.norm(w, axis=axis)`. So for a kernel of shape
    `(inputs, outputs)`, `axis=0` keeps or drops all weights into a neuron, and `axis=1` all out of
    one. It is for `minimize` and `optim`.

    Args:
        axis: One, or a tuple of them.
        l1_ratio: The share of the lasso.
        factor: One number.
    """

    axis: int | tuple[int, ...] = static()
    l1_ratio: AnyArray = 0.0
    factor: AnyArray = 1.0

    convex: ClassVar[bool] = True
    _takes_any_steps: ClassVar[Any] = True

    def _parts(self, shape: tuple[int, ...]) -> tuple[_Slices, AnyArray, AnyArray]:
        """The groups, and the weights of `|w|` and of their lengths."""
        axes = normalize_axis_tuple(self.axis, len(shape))
        by_length = (1 - self.l1_ratio) * prod(shape[axis] for axis in axes) ** 0.5
        return _Slices(axes), self.factor * self.l1_ratio, self.factor * by_length

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        slices, l1, group = self._parts(w.shape)
        return (l1 * jnp.abs(w).sum() + group * safe_sqrt(slices.sums(w**2)).sum()) * alpha

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        slices, l1, group = self._parts(w.shape)
        strength = jnp.multiply(step, alpha)
        reach = jnp.asarray(strength * group, w.dtype)
        return shrink_blocks(slices, soft_threshold(w, strength * l1).astype(w.dtype), reach)

    def check_for(self, name: str, shape: tuple[int, ...]) -> None:
        check_number("l1_ratio", self.l1_ratio, lambda own: 0 <= own <= 1, "one number in [0, 1]")
        check_number("factor", self.factor, lambda own: own >= 0, "one non-negative number")
        try:
            self._parts(shape)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"GroupsAlong has axis={self.axis!r}, but {name} has shape {shape}. Give an axis "
                "that it has, or give it another penalty or None."
            ) from error
        if len(shape) == 1:
            raise ValueError(
                f"GroupsAlong would make one group of all of {name}, which is a vector, such as a "
                "bias. Give it None or L1(), or if that is meant, GroupLasso([0] * size)."
            )


def prox_of_array(penalty: Penalty, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
    """Any penalty but `GroupsAlong` sees it as a vector."""
    if isinstance(penalty, GroupsAlong):
        return penalty.prox(w, step, alpha)
    step = jnp.ravel(step) if np.ndim(step) else step
    return jnp.reshape(penalty.prox(w.ravel(), step, alpha), w.shape)


@pytree
class ByLeaf(Penalty):
    """A penalty for each of some arrays, which lie end to end in one vector. They share a step."""

    each: tuple[Penalty, ...]
    shapes: tuple[tuple[int, ...], ...] = static()

    convex: ClassVar[Any] = property(lambda self: all(own.convex for own in self.each))

    def _arrays(self, w: Array) -> Iterator[tuple[Penalty, Array]]:
        pieces = jnp.split(w, np.cumsum([prod(shape) for shape in self.shapes])[:-1])
        return zip(self.each, map(jnp.reshape, pieces, self.shapes), strict=True)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        each = (
            own.value(part if isinstance(own, GroupsAlong) else part.ravel(), alpha)
            for own, part in self._arrays(w)
        )
        return jnp.asarray(sum(each))

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        each = (prox_of_array(own, part, step, alpha) for own, part in self._arrays(w))
        return jnp.concatenate([part.ravel() for part in each])
