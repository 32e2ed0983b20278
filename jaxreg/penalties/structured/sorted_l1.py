"""SLOPE, the sorted L1 norm (Bogdan et al., 2015).

Its prox sorts `|w|`, takes off the weights, and pools neighbours until the sizes fall again.
"""

from dataclasses import replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from scipy import special

from jaxreg._runtime import AnyArray, epsilon, is_concrete, pytree, safe_divide
from jaxreg.penalties.base import Structure
from jaxreg.penalties.selective import Scored, Shorthand, as_numbers, check_number
from jaxreg.penalties.structured.taut_string import taut_string


@pytree
class Sorted(Scored):
    """`alpha * sum(weights * sorted(|w|))`, from the largest."""

    weights: AnyArray

    convex: ClassVar[bool] = True

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        weights = self.weights
        # Traced ones escape `check`.
        valid = jnp.all(jnp.diff(weights, append=0) <= 0) & (weights[0] > 0)
        return jnp.where(valid, jnp.sum(weights * -jnp.sort(-jnp.abs(w))) * alpha, jnp.nan)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        order = jnp.argsort(-jnp.abs(w))
        excess = jnp.abs(w)[order] - jnp.multiply(step, alpha) * self.weights
        return jnp.sign(w) * _unsorted(_falling_to_zero(excess), order)

    def _dual_norm(self, slope: Array) -> Array:
        return jnp.max(jnp.cumsum(-jnp.sort(-jnp.abs(slope))) / jnp.cumsum(self.weights))

    def alpha_max(self, gradient: Array) -> Array:
        return self._dual_norm(gradient) * (1 + epsilon(gradient) ** 0.75)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array:
        return jnp.where(self._dual_norm(slope) <= alpha, 0 * slope[0], jnp.inf)

    def _structure(self, n_columns: int) -> Structure:
        return Structure(composite=True, scored=True)

    def _take(self, columns: Array) -> Self:
        """The other columns are zero, and so come last."""
        return replace(self, weights=self.weights[: len(columns)])

    @property
    def _kink(self) -> Array:
        return jnp.mean(self.weights)

    def _scores(self, w: Array, gradient: Array, alpha: Array) -> Array:
        return safe_divide(jnp.abs(gradient), alpha * self._kink, jnp.inf)

    def _violation(self, w: Array, gradient: Array, alpha: Array) -> Array:
        """Coefficients of one size share out their weights in any way, and zeros may use less."""
        sign = jnp.where(w == 0, -jnp.sign(gradient), jnp.sign(w))
        order = jnp.lexsort((sign * gradient, -jnp.abs(w)))
        size, excess = jnp.abs(w)[order], -(sign * gradient)[order] - alpha * self.weights
        left = taut_string(excess, jnp.where(size[1:] == size[:-1], jnp.inf, 0), 0)
        return -sign * _unsorted(jnp.where(size == 0, jnp.maximum(left, 0), left), order)


def _falling_to_zero(excess: Array) -> Array:
    """All are zero beyond the peak of the cumulative sum, which spares the search their knots."""
    totals = lax.stop_gradient(jnp.cumsum(excess))
    kept = (jnp.arange(len(excess)) <= jnp.argmax(totals)) & (totals.max() > 0)
    pooled = taut_string(jnp.where(kept, excess, 0), jnp.where(kept[1:], jnp.inf, 0), 0)
    return jnp.where(pooled > 0, pooled, 0)


def _unsorted(values: Array, order: Array) -> Array:
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)


@pytree
class SLOPE(Shorthand):
    """`alpha * sum(weights * sorted(|w|))`, with the largest weight on the largest coefficient.

    Args:
        q: Gives the `k`th of `p` columns the weight `ndtri(1 - q * k / (2 * p))`. On orthogonal
            columns of unit variance, at `alpha = noise / sqrt(rows)`, at most this share of the
            selected columns is expected to be false.
        weights: In their place: one for each column, from the largest down to no less than zero.
    """

    q: AnyArray = 0.1
    weights: AnyArray | None = None

    convex: ClassVar[bool] = True

    def _in_full(self, n_columns: int) -> Sorted:
        self.check(n_columns)
        if self.weights is not None:
            return Sorted(as_numbers("weights", self.weights))
        q, shares = as_numbers("q", self.q), np.arange(1, n_columns + 1) / (2 * n_columns)
        return Sorted(-(special.ndtri if is_concrete(q) else ndtri)(q * shares))

    def check(self, n_columns: int) -> None:
        check_number("q", self.q, lambda q: 0 < q < 1, "a share between 0 and 1, such as 0.1")
        if self.weights is None:
            return
        if (weights := as_numbers("weights", self.weights)).shape != (n_columns,):
            raise ValueError(
                f"SLOPE's weights have shape {weights.shape}, but X has {n_columns} columns. Give "
                "one for each."
            )
        if is_concrete(weights) and not (
            np.all(np.diff(weights, append=0) <= 0) and 0 < weights[0] < np.inf
        ):
            raise ValueError(
                "SLOPE's weights must be finite, descend from a positive one, and end at zero or "
                "above. They go by the rank of a coefficient, and not by its column: sort them."
            )
