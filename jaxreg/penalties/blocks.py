"""The arithmetic of the group penalties, with every parameter given column by column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self, cast

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg._runtime import MAX_NEWTON_STEPS, AnyArray, epsilon, pytree, safe_divide, safe_sqrt
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.penalties.selective import Selective, strides_to_zero

REMNANT = 1e-4  # A block that a step shrinks to this share of its length goes whole.


@pytree
class Blocks(Selective):
    """`alpha * sum(l1 * |w|)`, plus `alpha * group * norm(w)` for each block.

    There is room for as many blocks as columns, so that the grouping is no part of any shape.
    """

    block: AnyArray
    factor: AnyArray
    root_size: AnyArray  # Of the whole block, even where only some of its columns are taken.
    l1_ratio: AnyArray

    convex: ClassVar[bool] = True
    _takes_any_steps: ClassVar[Any] = True

    @property
    def l1(self) -> Array:
        return self.factor * self.l1_ratio

    @property
    def group(self) -> Array:
        return self.factor * self.root_size * (1 - self.l1_ratio)

    def sums(self, values: Array) -> Array:
        """For each block, along the first axis."""
        return jnp.zeros_like(values).at[self.block].add(values, mode="promise_in_bounds")

    def greatest(self, values: Array) -> Array:
        """For each block, and at least zero."""
        return jnp.zeros_like(values).at[self.block].max(values, mode="promise_in_bounds")

    def by_column(self, by_block: Array) -> Array:
        return by_block.at[self.block].get(mode="promise_in_bounds")

    def lengths(self, w: Array) -> Array:
        return safe_sqrt(self.sums(w**2))

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        total = jnp.sum(self.l1 * jnp.abs(w) + self.greatest(self.group) * self.lengths(w))
        valid = jnp.all((self.l1 >= 0) & (self.group >= 0))  # Traced values escape `check`.
        return jnp.where(valid, total * alpha, jnp.nan)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        strength = jnp.multiply(step, alpha)
        return shrink_blocks(self, soft_threshold(w, strength * self.l1), strength * self.group)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        excess = self.by_column(self.lengths(soft_threshold(slope, alpha * self.l1)))
        return jnp.where(jnp.all(excess <= alpha * self.group), jnp.zeros_like(excess[0]), jnp.inf)

    def _even_out(self, spread: Array) -> Array:
        return spread

    def _take(self, columns: Array) -> Self:
        taken = cast(Self, Penalty._take(self, columns))
        places = jnp.arange(len(columns), dtype=taken.block.dtype)
        last_place = jnp.zeros_like(self.block).at[taken.block].max(places)
        return replace(taken, block=last_place[taken.block])

    def _thresholds(self, gradient: Array) -> Array:
        size, group = jnp.abs(gradient), self.greatest(self.group)

        def newton_step(alpha: Array) -> Array:
            # A block stays at zero while what its L1 term leaves of the gradient is within `group`.
            left = jnp.maximum(size - self.by_column(alpha) * self.l1, 0)
            squares, fall = self.sums(jnp.stack([left**2, left * self.l1], -1)).T
            length = safe_sqrt(squares)
            return safe_divide(length - alpha * group, safe_divide(fall, length) + group)

        alone = safe_divide(size, self.l1, jnp.inf)
        by_l1_alone = (self.l1_ratio == 1) | (self.factor == 0)
        together = self.by_column(_solve(newton_step, jnp.zeros_like(size)))
        return jnp.where(by_l1_alone, alone, jnp.minimum(alone, together))

    @property
    def _blocks(self) -> Array:
        return self.block

    @property
    def _kink(self) -> Array:
        return self.l1 + self.group

    def _scores(self, w: Array, gradient: Array, alpha: Array) -> Array:
        length, excess = self._block_lengths(w, soft_threshold(gradient, alpha * self.l1))
        alone = safe_divide(jnp.abs(gradient), alpha * self.l1, jnp.inf)
        together = safe_divide(excess, alpha * self.group, jnp.inf)
        return jnp.where(length > 0, alone, jnp.minimum(alone, together))

    def _violation(self, w: Array, gradient: Array, alpha: Array) -> Array:
        l1, group = alpha * self.l1, alpha * self.group
        left = jnp.where(w == 0, soft_threshold(gradient, l1), gradient + l1 * jnp.sign(w))
        length, excess = self._block_lengths(w, left)
        unresisted = jnp.maximum(1 - safe_divide(group, excess), 0)
        return jnp.where(length > 0, left + group * safe_divide(w, length), left * unresisted)

    def _curvature(self, w: Array, alpha: Array) -> tuple[Array, Array]:
        length = self.by_column(self.lengths(w))
        across = safe_divide(alpha * self.group, length)
        return across, jnp.sqrt(across) * safe_divide(w, length)

    def _strides_to_zero(self, w: Array, direction: Array, alpha: Array) -> Array:
        """For a block, that is when nothing is left of it along `w`."""
        squares, growth = self.by_column(self.sums(jnp.stack([w**2, w * direction], -1))).T
        return jnp.minimum(
            strides_to_zero(jnp.abs(w), jnp.sign(w) * direction, alpha * self.l1),
            strides_to_zero(squares, growth, alpha * self.group) * (1 - REMNANT),
        )

    def _block_lengths(self, *vectors: Array) -> Array:
        """For each vector, the length of each column's block."""
        return self.by_column(self.lengths(jnp.stack(vectors, -1))).T


class Grouping(Protocol):
    def sums(self, values: Array) -> Array: ...

    def greatest(self, values: Array) -> Array: ...

    def by_column(self, by_block: Array) -> Array: ...


def shrink_blocks(blocks: Grouping, w: Array, reach: Array) -> Array:
    """The prox of the blocks' lengths, where `reach` is each entry's step times its block's weight.

    A block becomes `w * t / (t + reach)`, where `t` is its new length. As each entry may have its
    own step, scales within a block do not slow a solver.
    """
    penalized = reach > 0
    reach = jnp.where(penalized, reach, 1)

    def newton_step(length: Array) -> Array:
        # The reciprocal norm of `w / (t + reach)` is concave in `t`, and linear for even steps.
        inverse = 1 / (blocks.by_column(length) + reach)
        squares = (w * inverse) ** 2
        total, fall = jnp.unstack(blocks.sums(jnp.stack([squares, squares * inverse], -1)), axis=-1)
        return (safe_sqrt(total) - 1) * safe_divide(total, fall)

    length = blocks.by_column(_solve(newton_step, blocks.greatest(jnp.abs(w) - reach)))
    return jnp.where(penalized, jnp.where(length > 0, w * (length / (length + reach)), 0), w)


def _solve(newton_step: Callable[[Array], Array], start: Array) -> Array:
    """The roots, or zero for negative ones, of equations whose Newton steps never overshoot."""

    def advance(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        step = newton_step(carry[0])
        after = jnp.maximum(carry[0] + step, 0)
        return after, jnp.any(step > epsilon(step) ** 0.6 * after), carry[2] + 1

    def climb(_: object, start: Array) -> Array:
        carry = start, jnp.array(True), 0
        return lax.while_loop(lambda c: c[1] & (c[2] < MAX_NEWTON_STEPS), advance, carry)[0]

    return lax.custom_root(
        lambda root: jnp.where(root > 0, newton_step(root), root),
        lax.stop_gradient(start),
        climb,
        lambda linear, right: right / linear(jnp.ones_like(right)),
    )
