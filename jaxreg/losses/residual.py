"""Losses of the residual `y - eta`: squared, Huber and smoothed quantile."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxreg._jax import epsilon
from jaxreg.losses.base import BuiltIn, Loss, Traits, as_parameter
from jaxreg.losses.classes import entropy, logistic

# A slope that is this many roundings beyond the end of its range counts as at the end.
SLACK = 8


def _identity(eta: Array) -> Array:
    return eta


def _squared(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2 / 2


def _squared_conjugate(slope: Array, y: Array) -> Array:
    return slope * (y + slope / 2)


squared: Loss = BuiltIn(
    _squared,
    _identity,
    known=Traits("squared", _squared_conjugate, least_squares=True, of_residual=True),
)
"""`(y - eta)^2 / 2`."""


def _huber(delta: float, eta: Array, y: Array) -> Array:
    residual = y - eta
    capped = jnp.where(jnp.abs(residual) <= delta, residual, delta * jnp.sign(residual))
    return capped * (residual - capped / 2)


def _huber_conjugate(delta: float, slope: Array, y: Array) -> Array:
    possible = jnp.abs(slope) <= delta * (1 + SLACK * epsilon(slope))
    return jnp.where(possible, _squared_conjugate(slope, y), jnp.inf)


class Huber(BuiltIn):
    """`r^2 / 2` while `|r| <= delta`, and `delta * (|r| - delta / 2)` beyond, for `r = y - eta`.

    `delta` is in the units of `y`.
    """

    def __init__(self, delta: float = 1.0) -> None:
        delta = as_parameter("delta", delta, lambda a: a > 0, "a positive number in the units of y")
        conjugate = partial(_huber_conjugate, delta)
        known = Traits("huber", conjugate, of_residual=True, parameters=(("delta", delta),))
        super().__init__(partial(_huber, delta), _identity, known=known)


def _quantile(level: float, smoothing: float, eta: Array, y: Array) -> Array:
    return smoothing * logistic.fn((eta - y) / smoothing, jnp.asarray(level))


def _quantile_saturated(level: float, smoothing: float, y: Array) -> Array:
    return smoothing * entropy(jnp.asarray(level))


def _quantile_conjugate(level: float, smoothing: float, slope: Array, y: Array) -> Array:
    share = jnp.clip(level + slope, 0, 1)
    possible = jnp.abs(level + slope - share) <= SLACK * epsilon(slope)
    return jnp.where(possible, slope * y - smoothing * entropy(share), jnp.inf)


class Quantile(BuiltIn):
    """`level * r + smoothing * log(1 + exp(-r / smoothing))`, for `r = y - eta`.

    That is the pinball loss averaged over logistic noise in `r`, and exceeds it by at most
    `smoothing * log(2)`. `smoothing` is in the units of `y`. `predict` gives the quantile.
    """

    def __init__(self, level: float, smoothing: float) -> None:
        level = as_parameter(
            "level", level, lambda a: 0 < a < 1, "a number between 0 and 1: 0.5 is the median"
        )
        smoothing = as_parameter(
            "smoothing", smoothing, lambda a: a > 0, "a positive number in the units of y"
        )
        fn, saturated, conjugate = (
            partial(function, level, smoothing)
            for function in (_quantile, _quantile_saturated, _quantile_conjugate)
        )
        parameters = ("level", level), ("smoothing", smoothing)
        known = Traits("quantile", conjugate, of_residual=True, parameters=parameters)
        super().__init__(fn, _identity, saturated, known)
