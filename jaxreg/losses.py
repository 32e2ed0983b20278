"""Losses: pure functions from the linear predictor `eta` and the response `y` to a loss per row.

Weights, averaging and derivatives are applied elsewhere, the last by `jax.grad`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

__all__ = ["Loss", "logistic", "poisson", "squared"]

RowFunction = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Traits:
    """What is known of a built-in loss, beyond its formula."""

    name: str | None = None
    conjugate: RowFunction | None = None  # Of (slope, y). It gives the duality gap.
    domain: tuple[float, float] = (-float("inf"), float("inf"))  # Of y, ends included.
    least_squares: bool = False
    two_class: bool = False


@dataclass(frozen=True)
class Loss:
    """A loss function, with what `predict` and the deviance need to know of it.

    Args:
        fn: A smooth JAX function `(eta, y) -> loss`, each with one value a row.
        mean: The inverse link, `eta -> mean response`. Without it `predict` raises.
        saturated: `y -> loss of a perfect fit`, zero by default.
    """

    fn: RowFunction
    mean: Callable[[Array], Array] | None = None
    saturated: Callable[[Array], Array] | None = None

    def __call__(self, eta: Array, y: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return self.fn(eta, y)

    def deviance(self, eta: Array, y: Array) -> Array:
        """`2 * (fn - saturated)` for each row."""
        return 2 * (self(eta, y) - self._perfect(y))

    def _perfect(self, y: Array) -> Array:
        zeros = jnp.zeros_like(y)
        return zeros if self.saturated is None else zeros + self.saturated(y)

    @property
    def _traits(self) -> Traits:
        return Traits()


@dataclass(frozen=True, repr=False)
class _BuiltIn(Loss):
    known: Traits = field(default_factory=Traits)

    @property
    def _traits(self) -> Traits:
        return self.known

    def __repr__(self) -> str:
        return f"losses.{self.known.name}"


def _identity(eta: Array) -> Array:
    return eta


def _squared(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2 / 2


def _squared_conjugate(slope: Array, y: Array) -> Array:
    return slope * (y + slope / 2)


def _logistic(eta: Array, y: Array) -> Array:
    # Folded about zero so that neither the value nor two derivatives cancel at large |eta|.
    positive = eta > 0
    odds_against = jnp.exp(jnp.where(positive, -eta, eta))
    return (jnp.where(positive, 1, 0) - y) * eta + jnp.log1p(odds_against)


def _sigmoid(eta: Array) -> Array:
    return jax.nn.sigmoid(eta)


def _entropy(share: Array) -> Array:
    return -xlogy(share, share) - xlogy(1 - share, 1 - share)


def _logistic_saturated(y: Array) -> Array:
    inside = (y > 0) & (y < 1)
    return jnp.where(inside, _entropy(jnp.where(inside, y, 0.5)), 0)


def _logistic_conjugate(slope: Array, y: Array) -> Array:
    return -_entropy(y + slope)


def _exp(eta: Array) -> Array:
    return jnp.exp(eta)


def _poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def _poisson_saturated(y: Array) -> Array:
    return y - y * jnp.log(jnp.where(y > 0, y, 1))


def _poisson_conjugate(slope: Array, y: Array) -> Array:
    return xlogy(y + slope, y + slope) - (y + slope)


squared: Loss = _BuiltIn(
    _squared, _identity, known=Traits("squared", _squared_conjugate, least_squares=True)
)
"""`(y - eta)^2 / 2`."""

logistic: Loss = _BuiltIn(
    _logistic,
    _sigmoid,
    _logistic_saturated,
    Traits("logistic", _logistic_conjugate, (0.0, 1.0), two_class=True),
)
"""`log(1 + exp(eta)) - y * eta`, for two classes or for proportions."""

poisson: Loss = _BuiltIn(
    _poisson, _exp, _poisson_saturated, Traits("poisson", _poisson_conjugate, (0.0, float("inf")))
)
"""`exp(eta) - y * eta`, for counts."""

BY_NAME = {"squared": squared, "logistic": logistic, "poisson": poisson}
