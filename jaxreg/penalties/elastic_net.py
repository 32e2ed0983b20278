"""The lasso, ridge and elastic-net penalties."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, safe_divide
from jaxreg.penalties.base import Penalty, Structure
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns


def soft_threshold(w: Array, threshold: ArrayLike) -> Array:
    """Move `w` towards zero by `threshold`, stopping exactly there."""
    return w - jnp.clip(w, -threshold, threshold)  # pyright: ignore[reportOperatorIssue]


def per_column(factor: AnyArray) -> AnyArray:
    """A factor as an array, since users also write lists."""
    if isinstance(factor, Mapping):
        raise TypeError(NEEDS_COLUMNS)
    return factor if isinstance(factor, Array) else np.asarray(factor, float)


def factor_by_position(self: Any, columns: Columns) -> Any:
    """`Penalty._by_position`, for one that has a `factor`."""
    factor = columns.spread("The penalty's factor", self.factor, 1)
    return self if factor is self.factor else replace(self, factor=factor)


def check_factor(factor: AnyArray, n_columns: int) -> None:
    factor = np.asarray(factor, float)
    if factor.shape not in ((), (n_columns,)):
        raise ValueError(
            f"The penalty's factor has shape {factor.shape}, but X has {n_columns} columns. "
            "Give one number, or one for each column."
        )
    bad = np.flatnonzero(~(np.isfinite(factor) & (factor >= 0)))
    if bad.size:
        raise ValueError(
            f"The penalty's factor is {factor.flat[bad[0]]} for column {bad[0]}. Factors must be "
            "finite and non-negative; to hold a column at zero, give it bounds of (0, 0)."
        )


def nonzero_factors(factor: AnyArray, n_columns: int) -> AnyArray:
    factor = np.asarray(factor, float) if is_concrete(factor) else factor
    return namespace(factor).broadcast_to(factor != 0, (n_columns,))


def _lacks_l1(l1_ratio: AnyArray, factor: AnyArray) -> bool:
    return any(is_concrete(part) and not np.any(np.asarray(part)) for part in (l1_ratio, factor))


class _Mixture(Penalty):
    """`alpha * sum(factor * (l1_ratio * |w| + (1 - l1_ratio) * w^2 / 2))`."""

    separable: ClassVar[bool] = True
    convex: ClassVar[bool] = True
    smooth: ClassVar[Any] = property(lambda self: _lacks_l1(*self._parts()))
    _by_position = factor_by_position

    def _parts(self) -> tuple[AnyArray, AnyArray]:
        """`l1_ratio` and `factor`."""
        raise NotImplementedError

    def _weights(self) -> tuple[AnyArray, AnyArray]:
        """The multipliers of `|w|` and of `w^2 / 2`, at an alpha of one."""
        l1_ratio, factor = self._parts()
        return per_column(factor) * l1_ratio, per_column(factor) * (1 - l1_ratio)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        l1, l2 = self._weights()
        return jnp.sum(l1 * jnp.abs(w) + l2 * w**2 / 2) * alpha

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        l1, l2 = self._weights()
        strength = jnp.multiply(step, alpha)
        return soft_threshold(w, strength * l1) / (1 + strength * l2)

    def _top(self, gradient: Array) -> Array:
        return jnp.max(safe_divide(jnp.abs(gradient), jnp.asarray(self._weights()[0])))

    def _penalized(self, n_columns: int) -> AnyArray:
        return nonzero_factors(self._parts()[1], n_columns)

    def _structure(self, n_columns: int) -> Structure:
        ratio = self._parts()[0]
        l1, quadratic = (
            not is_concrete(ratio) or bool(np.any(np.asarray(ratio) != end)) for end in (0, 1)
        )
        return super()._structure(n_columns)._replace(l1=l1, quadratic=quadratic)

    def check(self, n_columns: int) -> None:
        l1_ratio, factor = self._parts()
        if np.ndim(l1_ratio) != 0 or not 0 <= l1_ratio <= 1:
            raise ValueError(
                f"l1_ratio is {l1_ratio!r}. Give one number in [0, 1]: 0 is ridge, 1 the lasso."
            )
        check_factor(factor, n_columns)


@pytree
class L1(_Mixture):
    """The lasso, `alpha * sum(factor * |w|)`. A factor of 0 leaves a column unpenalized."""

    factor: AnyArray = 1.0

    def _parts(self) -> tuple[AnyArray, AnyArray]:
        return 1.0, self.factor


@pytree
class L2(_Mixture):
    """Ridge, `alpha * sum(factor * w^2 / 2)`. A factor of 0 leaves a column unpenalized."""

    factor: AnyArray = 1.0

    def _parts(self) -> tuple[AnyArray, AnyArray]:
        return 0.0, self.factor


@pytree
class ElasticNet(_Mixture):
    """`l1_ratio` times `L1(factor)` plus `1 - l1_ratio` times `L2(factor)`."""

    l1_ratio: AnyArray
    factor: AnyArray = 1.0

    def _parts(self) -> tuple[AnyArray, AnyArray]:
        return self.l1_ratio, self.factor


def mixture_parts(penalty: object) -> tuple[AnyArray, AnyArray] | None:
    """`l1_ratio` and `factor`; None for any other penalty, even a subclass of these."""
    exact = isinstance(penalty, _Mixture) and type(penalty) in (L1, L2, ElasticNet)
    return penalty._parts() if exact else None  # pyright: ignore[reportAttributeAccessIssue]
