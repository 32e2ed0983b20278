"""Losses for two classes and for many."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtr, xlogy

from jaxreg.losses.base import BuiltIn, Loss, Traits


def _logistic(eta: Array, y: Array) -> Array:
    # Folded about zero so that neither the value nor two derivatives cancel at large |eta|.
    positive = eta > 0
    odds_against = jnp.exp(jnp.where(positive, -eta, eta))
    return (jnp.where(positive, 1, 0) - y) * eta + jnp.log1p(odds_against)


def _sigmoid(eta: Array) -> Array:
    return jax.nn.sigmoid(eta)


def entropy(share: Array) -> Array:
    return -xlogy(share, share) - xlogy(1 - share, 1 - share)


def _logistic_saturated(y: Array) -> Array:
    inside = (y > 0) & (y < 1)
    return jnp.where(inside, entropy(jnp.where(inside, y, 0.5)), 0)


def _logistic_conjugate(slope: Array, y: Array) -> Array:
    return -entropy(y + slope)


def softplus(x: Array) -> Array:
    return _logistic(x, jnp.zeros_like(x))


def _probit(eta: Array, y: Array) -> Array:
    return -y * log_ndtr(eta) - (1 - y) * log_ndtr(-eta)


def _normal_share(eta: Array) -> Array:
    return ndtr(eta)


def _multinomial(eta: Array, y: Array) -> Array:
    # Measured from the likeliest class, whose own terms are then constants that cannot cancel.
    top = jax.nn.one_hot(jnp.argmax(eta, -1), eta.shape[-1], dtype=bool)
    behind = jnp.where(top, 0, eta - jnp.sum(jnp.where(top, eta, 0), -1, keepdims=True))
    return jnp.log1p(jnp.sum(jnp.where(top, 0, jnp.exp(behind)), -1)) - jnp.sum(y * behind, -1)


def _softmax(eta: Array) -> Array:
    return jax.nn.softmax(eta, -1)


def _multinomial_saturated(y: Array) -> Array:
    return -jnp.sum(y * jnp.log(jnp.where(y > 0, y, 1)), -1)


def _multinomial_conjugate(slope: Array, y: Array) -> Array:
    return jnp.sum(xlogy(y + slope, y + slope), -1)


logistic: Loss = BuiltIn(
    _logistic,
    _sigmoid,
    _logistic_saturated,
    Traits("logistic", _logistic_conjugate, (0.0, 1.0), two_class=True, likelihood=True),
)
"""`log(1 + exp(eta)) - y * eta`, for two classes or for proportions."""

probit: Loss = BuiltIn(
    _probit,
    _normal_share,
    _logistic_saturated,
    Traits("probit", domain=(0.0, 1.0), two_class=True, likelihood=True),
)
"""As `logistic`, with the chance `Phi(eta)` of a normal variable in place of the sigmoid."""

multinomial: Loss = BuiltIn(
    _multinomial,
    _softmax,
    _multinomial_saturated,
    Traits("multinomial", _multinomial_conjugate, (0.0, 1.0), many_classes=True, likelihood=True),
)
"""`logsumexp(eta) - sum(y * eta)` over an axis of classes, along which `y` sums to one."""
