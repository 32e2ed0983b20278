"""The negative binomial loss, for counts of mean `mu = exp(eta)` and variance `mu + mu^2 / theta`.

It is minus the log-likelihood, less that of Poisson counts whose means are `y`, which no `theta`
can beat. With `S` for what Stirling's formula leaves of `log Gamma`, that is

    y log(y / mu) - (y + theta) log((y + theta) / (mu + theta))
        + log(1 + y / theta) / 2 + S(theta) - S(y + theta).
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import moderate, safe_divide
from jaxreg.losses.base import Loss, Traits, as_parameter, defined
from jaxreg.losses.classes import softplus
from jaxreg.losses.coupled import Coupled, minimizer, needs_all_rows
from jaxreg.losses.log_link import NON_NEGATIVE, exp

LARGEST_THETA = 1e10  # Counts that vary no more than Poisson's get this, in place of infinity.
STIRLING_FROM, STIRLING_SERIES = 8, (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


@jax.jit
def _stirling_remainder(z: Array) -> Array:
    """A small `z` is first raised by the recurrence of Gamma."""
    small = z < STIRLING_FROM
    low, high = jnp.where(small, z, 1), jnp.where(small, z + STIRLING_FROM, z)
    series = 0
    for term in STIRLING_SERIES:
        series = series * (1 / high) ** 2 + term
    rise = (low + STIRLING_FROM - 0.5) * jnp.log(low + STIRLING_FROM) - STIRLING_FROM
    between = math.prod(low + k for k in range(1, STIRLING_FROM))
    rise -= (low + 0.5) * jnp.log(low) + jnp.log(between)
    return series / high + jnp.where(small, rise, 0)


def _at_own_mean(theta: Any, y: Array) -> Array:
    theta = jnp.asarray(theta, jnp.result_type(y, float))
    return jnp.log1p(y / theta) / 2 + _stirling_remainder(theta) - _stirling_remainder(y + theta)


@jax.jit
def _negative_binomial(theta: Any, eta: Array, y: Array) -> Array:
    # The first line is symmetric in `y` and `theta`. From the smaller, nothing large cancels.
    log_y = jnp.log(jnp.where(y > 0, y, 1))
    odds, excess = log_y - jnp.log(theta), eta - log_y
    sign = jnp.where(y < theta, 1, -1)
    at_y = jnp.where(y > 0, softplus(sign * odds), 0)
    rise = (y + theta) * (softplus(sign * (odds + excess)) - at_y)
    return rise - jnp.where(y < theta, y, -theta) * excess + _at_own_mean(theta, y)


def _given_theta(theta: Any, eta: Array, y: Array) -> Array:
    """A plain function, as a jitted one does not pickle."""
    return _negative_binomial(theta, eta, y)


def _negative_binomial_conjugate(theta: Any, slope: Array, y: Array) -> Array:
    def entropy(a: Array, b: Array) -> Array:
        total = a * jnp.log1p(safe_divide(b, a)) + b * jnp.log1p(safe_divide(a, b))
        return jnp.where((a >= 0) & (b >= 0), total, -jnp.inf)

    spread = entropy(y, theta + 0 * y) - entropy(y + slope, theta - slope)
    return slope * jnp.log(theta) + spread - _at_own_mean(theta, y)


class NegativeBinomial(Coupled):
    """For counts with the mean `mu = exp(eta)` and the variance `mu + mu^2 / theta`.

    A `theta` of None is estimated along with the coefficients, anew for each alpha and fold.
    """

    def __init__(self, theta: float | None = None) -> None:
        if theta is not None:
            theta = as_parameter("theta", theta, lambda a: a > 0, "a positive number, or None")
        self._define(theta)

    @property
    def theta(self) -> Any:
        return dict(self.known.parameters)["theta"]

    def _define(self, theta: Any) -> None:
        known = Traits(
            "negative_binomial",
            None if theta is None else partial(_negative_binomial_conjugate, theta),
            NON_NEGATIVE,
            coupled=theta is None,
            parameters=(("theta", theta),),
            likelihood=True,
        )
        fn = needs_all_rows if theta is None else partial(_given_theta, theta)
        super().__init__(fn, exp, known=known)

    def _at(self, width: Any) -> Loss:
        if width is None or getattr(width, "ndim", 0):
            return super()._at(width)
        return defined(type(self), width)

    def _without_width(self) -> Loss:
        return NegativeBinomial()

    def _estimates(self, eta: Array, y: Array, weights: Array) -> Array:
        return _best_theta(eta, y, weights)


@jax.jit  # So that it is traced and differentiated once, however many programs hold it.
def _best_theta(eta: Array, y: Array, weights: Array) -> Array:
    """It starts from the moments, whose excess is also the slope in `1 / theta` at zero."""
    eta = jnp.where((weights > 0) | moderate(jnp.exp(2 * eta)), eta, 0)
    mean = jnp.exp(eta)
    excess = jnp.sum(weights * ((y - mean) ** 2 - y))
    start = jnp.clip(safe_divide(jnp.sum(weights * mean**2), excess, jnp.inf), 0.01, LARGEST_THETA)

    def total(log_theta: Array, eta: Array, y: Array, weights: Array) -> Array:
        return jnp.sum(weights * _negative_binomial(jnp.exp(log_theta[0]), eta, y))

    found = minimizer(total, jnp.log(start)[None], start < LARGEST_THETA, eta, y, weights)
    return jnp.minimum(jnp.exp(found[0]), LARGEST_THETA)
