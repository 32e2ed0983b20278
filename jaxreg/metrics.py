"""Errors on held-out rows, as functions `(eta, y, weight) -> error`. Lower is always better."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxreg.losses import Loss

Metric = Callable[[Array, Array, Array], Array]


def _average(values: Array, weight: Array) -> Array:
    return jnp.sum(weight * values) / jnp.sum(weight)


def _deviance(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    return _average(loss.deviance(eta, y), weight)


def _mean_absolute_error(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    assert loss.mean is not None
    return _average(jnp.abs(y - loss.mean(eta)), weight)


def _misclassification(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    positive = jnp.clip(y, 0, 1)
    return _average(jnp.where(eta > 0, 1 - positive, positive), weight)


def _one_minus_auc(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    """The weighted share of (positive, negative) pairs in the wrong order; a tie counts half."""
    order = jnp.argsort(eta)
    eta, positive, weight = eta[order], jnp.clip(y, 0, 1)[order], weight[order]
    passed = jnp.cumulative_sum(weight * (1 - positive), include_initial=True)
    below, through = (passed[jnp.searchsorted(eta, eta, side=side)] for side in ("left", "right"))
    return 1 - _average((below + through) / 2, weight * positive) / passed[-1]


BY_NAME = {
    "deviance": _deviance,
    "mae": _mean_absolute_error,
    "misclassification": _misclassification,
    "auc": _one_minus_auc,
}
FOR_CLASSES = ("misclassification", "auc")


@dataclass(frozen=True)
class Named:
    """A built-in metric bound to a loss. Equal ones share a compiled program."""

    name: str
    loss: Loss

    def __call__(self, eta: Array, y: Array, weight: Array) -> Array:
        return BY_NAME[self.name](self.loss, eta, y, weight)


def score(metric: Metric, eta: Array, y: Array, weight: Array) -> Array:
    """Apply a metric, such that a row of weight zero counts for nothing even if it overflows."""
    return metric(jnp.where(weight > 0, eta, 0), y, weight)
