"""Penalties on columns that lie in an order: the fused lasso, and monotone effects."""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg._runtime import MAX_NEWTON_STEPS, AnyArray, epsilon, pytree, safe_divide, static
from jaxreg.penalties.balls import SURFACE_THICKNESS
from jaxreg.penalties.base import On, Penalty, Structure
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns, as_selection
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.penalties.selective import check_number
from jaxreg.penalties.structured.taut_string import taut_string


class _Ordered(Penalty):
    convex: ClassVar[bool] = True
    _follows_order: ClassVar[bool] = True

    def _structure(self, n_columns: int) -> Structure:
        return Structure(composite=True)


@pytree
class FusedLasso(_Ordered):
    """`alpha * (l1_ratio * sum(|w_j|) + (1 - l1_ratio) * sum(|w_j - w_(j-1)|))`.

    Neighbouring columns get exactly equal coefficients (Tibshirani et al., 2005). With
    `standardize=True` it is the scaled ones that are equal.
    """

    l1_ratio: AnyArray = 0.5

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        ratio = self.l1_ratio
        total = ratio * jnp.abs(w).sum() + (1 - ratio) * jnp.abs(jnp.diff(w)).sum()
        return jnp.where((ratio >= 0) & (ratio <= 1), total * alpha, jnp.nan)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        """Fusing and then shrinking is exact (Friedman et al., 2007)."""
        strength = jnp.multiply(step, alpha)
        fusing = strength * (1 - self.l1_ratio)
        return soft_threshold(taut_string(jnp.asarray(w), fusing, fusing), strength * self.l1_ratio)

    def _dual_norm(self, slope: Array) -> Array:
        """The greatest `slope @ w / value(w, 1)` but for free shifts, by Dinkelbach's method."""
        slope = jnp.where(self.l1_ratio == 0, slope - slope.mean(), slope)
        own, fixed = lax.stop_gradient((self, slope))

        def ratio(penalty: FusedLasso, slope: Array, w: Array) -> Array:
            return safe_divide(jnp.sum(slope * w), penalty.value(w, 1.0))

        def better(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            best, _, count = state
            w = own.prox(
                fixed, 1.0, (least := ratio(own, fixed, best)) * (1 + epsilon(best) ** 0.8)
            )
            gains = ratio(own, fixed, w) > least
            return jnp.where(gains, w, best), gains & (count < MAX_NEWTON_STEPS), count + 1

        best = lax.while_loop(
            lambda state: state[1], better, (fixed, jnp.array(True), jnp.array(0))
        )[0]
        return ratio(self, slope, best)

    def alpha_max(self, gradient: Array) -> Array:
        return self._dual_norm(gradient) * (1 + 4 * epsilon(gradient) ** 0.75)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        inside = self._dual_norm(slope) * (1 + epsilon(slope) ** 0.75) <= alpha
        return jnp.where(inside & ((self.l1_ratio > 0) | (slope.sum() == 0)), 0 * slope[0], jnp.inf)

    def check(self, n_columns: int) -> None:
        wanted = "one number in [0, 1]: 0 only fuses neighbours, and 1 is the lasso"
        check_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, wanted)


@pytree
class Monotone(_Ordered):
    """The constraint that effects rise, or fall, from each level or column to the next.

    It holds at any alpha. Add it to another penalty with `+`.

    Args:
        columns: The name of a column whose levels have an order, or a list of columns in their
            order. None is all columns.
        increasing: False makes the effects fall.
    """

    columns: Any = static(default=None)
    increasing: bool = static(default=True)
    _from_zero: bool = static(default=False)  # The first level is a baseline, whose effect is zero.

    _responds_to_alpha: ClassVar[Any] = False

    def __post_init__(self) -> None:
        if not isinstance(self.increasing, bool | np.bool_):
            raise TypeError(
                f"increasing is {self.increasing!r}. Pass True or False. For several columns, add "
                "a Monotone for each."
            )
        vars(self).update(columns=as_selection(self.columns), increasing=bool(self.increasing))

    def on(self, columns: Any) -> "Monotone":
        return replace(self, columns=columns)

    @property
    def _sign(self) -> int:
        if self.columns is not None:
            raise TypeError(NEEDS_COLUMNS)
        return 1 if self.increasing else -1

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        steps = self._sign * jnp.diff(w, prepend=0 * w[:1] if self._from_zero else w[:1])
        slack = max(SURFACE_THICKNESS, 64 * epsilon(w)) * jnp.max(jnp.abs(w))
        return jnp.where(jnp.all(steps >= -slack), 0 * w[0], jnp.inf)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        rising = taut_string(self._sign * jnp.asarray(w), 0, jnp.inf)
        return self._sign * (jnp.where(rising > 0, rising, 0) if self._from_zero else rising)

    def alpha_max(self, gradient: Array) -> Array:
        return jnp.zeros((), gradient.dtype)

    def _shrunk(self, n_columns: int) -> AnyArray:
        return np.zeros(n_columns, bool)

    def _common_scales(self, scale: Array) -> Array:
        """The order is that of the effects, and not of their scaled values."""
        return jnp.full_like(scale, jnp.sqrt(jnp.mean(scale**2)))

    def _by_position(self, columns: Columns) -> Penalty:
        chosen = columns.sources if self.columns is None else self.columns
        if chosen is None:
            return self
        chosen = columns.listed(chosen)
        sources = [str(name) for name in chosen if str(name) in columns.categorical]
        if (
            len(chosen) == 1
            and len(columns.places("Monotone", chosen[0], False)) < 2
            and not sources
        ):
            raise ValueError(
                f"Monotone needs levels, but {chosen[0]!r} is one column of numbers. For the sign "
                "of its effect pass bounds, and for an effect of each value make it an ordered "
                "categorical."
            )
        if sources and len(chosen) > 1:
            raise ValueError(
                f"Monotone would chain the levels of {sources[0]!r} to other columns. Give each "
                f"column its own: Monotone({sources[0]!r}) + Monotone(...)."
            )
        if sources and not columns.categorical[sources[0]]:
            raise ValueError(
                f"Monotone needs the order of the levels of {sources[0]!r}, which is unknown. Make "
                "it an ordered pandas Categorical or a polars Enum."
            )
        from_zero = bool(sources) and columns.has_baseline(sources[0])
        inner = Monotone(None, self.increasing, from_zero)
        return On(inner, columns.selected("Monotone", chosen, False), True)
