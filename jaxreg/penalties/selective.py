"""Penalties that hold most columns at exactly zero, so that the engine can leave those out."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, epsilon, is_concrete, safe_divide
from jaxreg.penalties.base import Penalty, Structure
from jaxreg.penalties.columns import NEEDS_COLUMNS
from jaxreg.penalties.elastic_net import nonzero_factors


class Scored(Penalty):
    """The engine's form of such a penalty. Each leaf is one number, or one for each column."""

    @property
    @abstractmethod
    def _kink(self) -> Array:
        """Its slope as one coefficient leaves a block of zeros, at an alpha of one."""

    @abstractmethod
    def _scores(self, w: Array, gradient: Array, alpha: Array) -> Array:
        """`gradient` over the penalty's slope at zero. Above one, a zero coefficient moves."""

    @abstractmethod
    def _violation(self, w: Array, gradient: Array, alpha: Array) -> Array:
        """The shortest vector that is `gradient` plus a subgradient: zero at a stationary point."""


class Selective(Scored):
    """A sum over blocks of columns, which is smooth in the coefficients that are not zero."""

    factor: AnyArray  # For each column; zero where it is unpenalized.

    @property
    def _blocks(self) -> AnyArray:
        """A number for each column, shared by those that come into use together."""
        return np.arange(len(self.factor))

    @property
    def _kink(self) -> Array:
        return self.factor

    @abstractmethod
    def _thresholds(self, gradient: Array) -> Array:
        """For each coefficient, the alpha below which `gradient` moves it, if all are zero."""

    @abstractmethod
    def _curvature(self, w: Array, alpha: Array) -> tuple[Array, Array]:
        """`d` and `r`, where the Hessian within each block is `diag(d) - outer(r, r)`."""

    @abstractmethod
    def _strides_to_zero(self, w: Array, direction: Array, alpha: Array) -> Array:
        """For each coefficient, the multiple of `direction` at which it meets a kink at zero."""

    def _penalized(self, n_columns: int) -> AnyArray:
        return nonzero_factors(self.factor, n_columns)

    def _structure(self, n_columns: int) -> Structure:
        blocks = self._blocks
        largest = np.bincount(np.asarray(blocks)).max() if is_concrete(blocks) else n_columns
        return super()._structure(n_columns)._replace(block=int(largest), scored=True)

    def alpha_max(self, gradient: Array) -> Array:
        thresholds = self._thresholds(gradient)
        # Exactly on the edge, rounding would decide whether a coefficient is zero.
        margin = 1 + epsilon(thresholds) ** 0.75
        return jnp.max(jnp.where(self.factor == 0, 0, thresholds)) * margin


class Shorthand(Penalty):
    """A penalty as users write it. Those with the same engine form share compiled programs."""

    @abstractmethod
    def _in_full(self, n_columns: int) -> Penalty: ...

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return self._in_full(len(w)).value(jnp.asarray(w), alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        return self._in_full(len(w)).prox(jnp.asarray(w), step, alpha)

    def alpha_max(self, gradient: Array) -> Array | None:
        return self._in_full(len(gradient)).alpha_max(jnp.asarray(gradient))

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        return self._in_full(len(slope)).conjugate(jnp.asarray(slope), alpha)

    def _penalized(self, n_columns: int) -> AnyArray:
        return self._in_full(n_columns)._penalized(n_columns)


def strides_to_zero(size: Array, growth: Array, kink: Array) -> Array:
    """Infinite where `size` does not shrink, or where there is no `kink` at zero."""
    return safe_divide(size, jnp.where(kink > 0, -growth, 0), jnp.inf)


def as_numbers(name: str, value: Any) -> AnyArray:
    if isinstance(value, Mapping):
        raise TypeError(NEEDS_COLUMNS)
    if not is_concrete(value):
        return jnp.asarray(value, float)
    if np.ma.is_masked(value):
        raise ValueError(f"The penalty's {name} has a masked value. Give a number in its place.")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The penalty's {name} is {value!r}. It must hold real numbers.")
    return array.astype(float)


def check_number(name: str, value: Any, is_valid: Callable[[Any], Any], wanted: str) -> None:
    """Only the shape of a traced value can be checked."""
    number = as_numbers(name, value)
    if number.ndim or (is_concrete(number) and not (np.isfinite(number) and is_valid(number))):
        raise ValueError(f"{name} is {value!r}. Give {wanted}.")
