"""Losses for a non-negative response whose mean is `exp(eta)`: Poisson, Tweedie and Gamma."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxreg._runtime import MAX_NEWTON_STEPS, epsilon
from jaxreg._runtime.pytrees import Recipe
from jaxreg.losses.base import BuiltIn, Loss, Traits, as_parameter

NON_NEGATIVE = (0.0, math.inf)


def exp(eta: Array) -> Array:
    return jnp.exp(eta)


def _poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def _poisson_saturated(y: Array) -> Array:
    return y - y * jnp.log(jnp.where(y > 0, y, 1))


def _poisson_conjugate(slope: Array, y: Array) -> Array:
    return xlogy(y + slope, y + slope) - (y + slope)


poisson: Loss = BuiltIn(
    _poisson,
    exp,
    _poisson_saturated,
    Traits("poisson", _poisson_conjugate, NON_NEGATIVE, likelihood=True, variance_power=1),
)
"""`exp(eta) - y * eta`, for counts."""


def _gamma(eta: Array, y: Array) -> Array:
    log_ratio = jnp.log(y) - eta
    return jnp.expm1(log_ratio) - log_ratio


def _gamma_conjugate(slope: Array, y: Array) -> Array:
    return slope * (1 + jnp.log(y)) + xlogy(1 - slope, 1 - slope)


gamma: Loss = BuiltIn(
    _gamma,
    exp,
    known=Traits("gamma", _gamma_conjugate, NON_NEGATIVE, open_below=True, variance_power=2),
)
"""`y / mu - log(y / mu) - 1` with `mu = exp(eta)`, for positive amounts."""


def _is(power: Any, end: int, within: float = 0) -> bool:
    return isinstance(power, float) and abs(power - end) <= within


def _tweedie(power: float, eta: Array, y: Array) -> Array:
    if _is(power, 2):
        return _gamma(eta, y)
    # In terms of `log(mu / y)`, so that nothing cancels at any scale or as the power nears an end.
    rise, fall, positive = 2 - power, power - 1, y > 0
    log_y = jnp.log(jnp.where(positive, y, 1))
    excess = jnp.where(positive, eta - log_y, 0)
    shape = _growth(rise, excess) + _growth(fall, -excess)
    at_zero = jnp.exp(rise * eta) / jnp.where(positive, 1, rise)
    return jnp.where(positive, jnp.exp(rise * log_y) * shape, at_zero)


def _growth(rate: Any, x: Array) -> Array:
    """`expm1(rate * x) / rate`, with its limit and that limit's derivatives at a rate of zero."""
    at_zero = jnp.asarray(rate) == 0
    return jnp.where(
        at_zero, x + rate * x * x / 2, jnp.expm1(rate * x) / jnp.where(at_zero, 1, rate)
    )


def _tweedie_conjugate(power: float, slope: Array, y: Array) -> Array:
    if _is(power, 2):
        return _gamma_conjugate(slope, y)
    if _is(power, 1):
        return _poisson_conjugate(slope, y) + _poisson_saturated(y)
    rise, fall = 2 - power, power - 1
    log_y = jnp.log(jnp.where(y > 0, y, 1))
    # The loss has this slope where `exp(rise * u) - exp(-fall * u) = slope / y^rise`.
    log_size = jnp.log(jnp.abs(slope)) - rise * log_y
    distance = _balance(jnp.where(slope > 0, rise, fall), jnp.where(y > 0, log_size, -jnp.inf))
    eta = log_y + jnp.sign(slope) * distance
    at_zero = (xlogy(slope, slope) - slope) / rise
    return jnp.where(y > 0, slope * eta - _tweedie(power, eta, y), at_zero)


def _balance(rate: Array, log_size: Array) -> Array:
    """The `u >= 0` at which `exp(rate * u) = exp(log_size) + exp((rate - 1) * u)`.

    The two sides' logs differ by a concave function, so Newton's method cannot overshoot.
    """

    def newton(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        u, _, count = carry
        right = jnp.logaddexp(log_size, (rate - 1) * u)
        step = (right - rate * u) / (rate + (1 - rate) * jnp.exp((rate - 1) * u - right))
        return u + step, jnp.any(step > epsilon(u) ** 0.5), count + 1

    start = jnp.maximum(log_size / rate, 0), jnp.array(True), 0
    return lax.while_loop(lambda c: c[1] & (c[2] < MAX_NEWTON_STEPS), newton, start)[0]


class Tweedie(BuiltIn):
    """Half the deviance of a response with mean `mu = exp(eta)` and variance as `mu^power`.

    A `power` of 1 fits as Poisson and 2 as Gamma. Those between allow exact zeros among amounts.
    """

    def __init__(self, power: float = 1.5) -> None:
        power = as_parameter(
            "power", power, lambda a: (a >= 1) & (a <= 2), "a number from 1 (Poisson) to 2 (Gamma)"
        )
        self._define(power)

    def _split(self) -> tuple[Recipe, tuple[Any, ...]] | None:
        """An end has a formula of its own, and float32 could round a power near it to that end."""
        ((_, power),) = self.known.parameters
        return None if _is(power, 1, 1e-6) or _is(power, 2, 1e-6) else super()._split()

    def _define(self, power: Any) -> None:
        conjugate, parameters = partial(_tweedie_conjugate, power), (("power", power),)
        known = Traits(
            "tweedie",
            conjugate,
            NON_NEGATIVE,
            _is(power, 2),
            parameters=parameters,
            variance_power=power,
        )
        super().__init__(partial(_tweedie, power), exp, known=known)
