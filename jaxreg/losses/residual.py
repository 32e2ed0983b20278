"""Losses of the residual `y - eta`: squared, Huber and smoothed quantile."""

from copy import copy
from functools import partial
from typing import Any, NoReturn

import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import epsilon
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
    known=Traits(
        "squared", _squared_conjugate, least_squares=True, of_residual=True, variance_power=0
    ),
)
"""`(y - eta)^2 / 2`."""


class _Bent(BuiltIn):
    """A loss that bends near a residual of zero, over a width that the data may have to give."""

    def _at(self, width: Any) -> Loss:
        if width is None or getattr(width, "ndim", 0):
            return super()._at(width)
        return self._with_width(width)

    def _without_width(self) -> Loss:
        return self._with_width(None)

    def _with_width(self, width: Any) -> Loss:
        """That is its last parameter."""
        own = copy(self)
        own._define(*(value for _, value in self.known.parameters[:-1]), width)
        return own


def _as_width(name: str, value: Any) -> float | None:
    wanted = "a positive number in the units of y, or None"
    return None if value is None else as_parameter(name, value, lambda a: a > 0, wanted)


def _lacking_width(*_: Array) -> NoReturn:
    raise ValueError(
        "This loss takes its width from the data, and has none yet. Give it one, or use the loss "
        "of a single fit: fit.loss."
    )


def _huber(delta: float, eta: Array, y: Array) -> Array:
    residual = y - eta
    capped = jnp.where(jnp.abs(residual) <= delta, residual, delta * jnp.sign(residual))
    return capped * (residual - capped / 2)


def _huber_conjugate(delta: float, slope: Array, y: Array) -> Array:
    possible = jnp.abs(slope) <= delta * (1 + SLACK * epsilon(slope))
    return jnp.where(possible, _squared_conjugate(slope, y), jnp.inf)


class Huber(_Bent):
    """`r^2 / 2` while `|r| <= delta`, and `delta * (|r| - delta / 2)` beyond, for `r = y - eta`.

    `delta` is in the units of `y`. None is 1.345 times the residuals' robust scale.
    """

    def __init__(self, delta: float | None = None) -> None:
        self._define(_as_width("delta", delta))

    @property
    def delta(self) -> Any:
        return dict(self.known.parameters)["delta"]

    def _define(self, width: Any) -> None:
        conjugate = partial(_huber_conjugate, width)
        known = Traits("huber", conjugate, of_residual=True, parameters=(("delta", width),))
        fn = _lacking_width if width is None else partial(_huber, width)
        super().__init__(fn, _identity, known=known)


def _quantile(level: float, smoothing: float, eta: Array, y: Array) -> Array:
    return smoothing * logistic.fn((eta - y) / smoothing, jnp.asarray(level))


def _quantile_saturated(level: float, smoothing: float, y: Array) -> Array:
    return smoothing * entropy(jnp.asarray(level))


def _quantile_conjugate(level: float, smoothing: float, slope: Array, y: Array) -> Array:
    share = jnp.clip(level + slope, 0, 1)
    possible = jnp.abs(level + slope - share) <= SLACK * epsilon(slope)
    return jnp.where(possible, slope * y - smoothing * entropy(share), jnp.inf)


class Quantile(_Bent):
    """`level * r + smoothing * log(1 + exp(-r / smoothing))`, for `r = y - eta`.

    That is the pinball loss averaged over logistic noise in `r`, and exceeds it by at most
    `smoothing * log(2)`. `smoothing` is in the units of `y`. None takes one from the residuals
    that is too narrow to move the quantile, which is what `predict` gives.
    """

    def __init__(self, level: float, smoothing: float | None = None) -> None:
        level = as_parameter(
            "level",
            level,
            lambda a: (a > 0) & (a < 1),
            "a number between 0 and 1: 0.5 is the median",
        )
        self._define(level, _as_width("smoothing", smoothing))

    @property
    def level(self) -> float:
        return dict(self.known.parameters)["level"]

    @property
    def smoothing(self) -> Any:
        return dict(self.known.parameters)["smoothing"]

    def _define(self, level: float, smoothing: Any) -> None:
        fn, saturated, conjugate = (
            _lacking_width if smoothing is None else partial(function, level, smoothing)
            for function in (_quantile, _quantile_saturated, _quantile_conjugate)
        )
        parameters = ("level", level), ("smoothing", smoothing)
        known = Traits("quantile", conjugate, of_residual=True, parameters=parameters)
        super().__init__(fn, _identity, saturated, known)
