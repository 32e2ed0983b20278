"""Errors on held-out rows, as functions `(eta, y, weight) -> error`. Lower is always better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, moderate, with_derivatives
from jaxreg._runtime.pytrees import Recipe, split
from jaxreg.losses import Cox, Loss, recorded
from jaxreg.losses.concordance import concordance
from jaxreg.losses.risk_sets import RiskSets

Metric = Callable[[Array, Array, Array], Array]


def _average(values: Array, weight: Array) -> Array:
    return jnp.sum(weight * values) / jnp.sum(weight)


def _deviance(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    if isinstance(loss, Cox):
        return 2 * loss._by_row(eta, RiskSets.of(y), weight).sum() / weight.sum()
    return _average(loss.deviance(eta, y), weight)


def _mean_absolute_error(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    assert loss.mean is not None
    return _average(jnp.abs(y - loss.mean(eta)).reshape(len(y), -1).sum(-1), weight)


def _misclassification(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    if loss._traits.ordinal and loss.mean is not None:
        return _average(jnp.argmax(loss.mean(eta), -1) != y, weight)
    if eta.ndim == 2:
        return _average(1 - y[jnp.arange(len(y)), jnp.argmax(eta, -1)], weight)
    positive = jnp.clip(y, 0, 1)
    return _average(jnp.where(eta > 0, 1 - positive, positive), weight)


def _one_minus_auc(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    """The weighted share of (positive, negative) pairs in the wrong order; a tie counts half."""
    order = jnp.argsort(eta)
    eta, positive, weight = eta[order], jnp.clip(y, 0, 1)[order], weight[order]
    passed = jnp.cumulative_sum(weight * (1 - positive), include_initial=True)
    below, through = (passed[jnp.searchsorted(eta, eta, side=side)] for side in ("left", "right"))
    return 1 - _average((below + through) / 2, weight * positive) / passed[-1]


def _one_minus_concordance(loss: Loss, eta: Array, y: Array, weight: Array) -> Array:
    return 1 - concordance(eta, RiskSets.of(y), weight)


METRICS = {
    "deviance": _deviance,
    "mae": _mean_absolute_error,
    "misclassification": _misclassification,
    "auc": _one_minus_auc,
    "concordance": _one_minus_concordance,
}
CLASS_METRICS = ("misclassification", "auc")


@dataclass(frozen=True)
class Named:
    """A built-in metric bound to a loss. Equal ones share a compiled program."""

    name: str
    loss: Loss

    def __call__(self, eta: Array, y: Array, weight: Array) -> Array:
        return METRICS[self.name](self.loss, eta, y, weight)

    def _split(self) -> tuple[Recipe, tuple[Any, ...]]:
        recipe, parameters = split(self.loss)
        return Recipe(_named, (self.name, recipe)), parameters


def _named(name: str, recipe: Recipe, *parameters: Any) -> Named:
    return Named(name, recipe(parameters))


@dataclass(frozen=True)
class OverClasses:
    """A metric of the multinomial loss, which sees `eta` and `y` as `(rows, classes)`."""

    metric: Metric

    def __call__(self, eta: Array, y: Array, weight: Array) -> Array:
        shares = y if y.ndim == 2 else indicators(y, len(eta)).astype(eta.dtype)
        return self.metric(eta.T, shares.T, weight)


@dataclass(frozen=True)
class Several:
    """Metrics whose errors lie along a last axis."""

    each: tuple[Metric, ...]

    def _split(self) -> tuple[Recipe, tuple[Any, ...]]:
        recipes, parameters = zip(*map(split, self.each), strict=True)
        return Recipe(_several, (recipes,)), parameters

    def at(self, loss_values: Any) -> "Several":
        return Several(tuple(at(metric, loss_values) for metric in self.each))

    def score(self, eta: Array, y: Array, weight: Array) -> Array:
        return jnp.stack([score(metric, eta, y, weight) for metric in self.each])


def _several(recipes: tuple[Recipe, ...], *parameters: Any) -> Several:
    return Several(tuple(recipe(own) for recipe, own in zip(recipes, parameters, strict=True)))


def at(metric: Metric, loss_values: Any) -> Metric:
    """With its loss given a width, or the values that it closed over. They may be traced."""
    if loss_values is None or not isinstance(metric, Named):
        return metric
    return replace(metric, loss=recorded.at(metric.loss, loss_values))


def is_mean_over_rows(metric: Metric) -> bool:
    """Then it can be summed over blocks of rows."""
    inner = metric.metric if isinstance(metric, OverClasses) else metric
    return isinstance(inner, Named) and inner.name != "auc"


def needs_both_classes(metric: Metric) -> bool:
    return isinstance(metric, Named) and metric.name == "auc"


def indicators(places: AnyArray, n_classes: int) -> AnyArray:
    """A row for each class, true where `places` holds its number."""
    return places[None] == np.arange(n_classes)[:, None]


def score(metric: Metric, eta: Array, y: Array, weight: Array) -> Array:
    """Apply a metric, such that a row of weight zero counts for nothing even if it overflows.

    Rows are the last axis. The tasks of a multi-task model are scored one by one, and averaged.
    """
    live = jnp.broadcast_to(weight > 0, eta.shape)

    def on(rows: Array, eta: Array) -> Array:
        eta = jnp.where(rows, eta, 0)
        if eta.ndim == 1 or isinstance(metric, OverClasses):
            return jnp.asarray(metric(eta, y, weight), eta.dtype)
        return jnp.mean(jax.vmap(metric, (0, 0, None))(eta, y, weight), dtype=eta.dtype)

    # The derivative in a weight of zero needs that row's own error, unless it overflows.
    fixed = jax.lax.stop_gradient(eta)
    tame = moderate(fixed)
    if (
        isinstance(metric, Named)
        and metric.name not in CLASS_METRICS
        and not metric.loss._traits.survival
    ):
        tame &= moderate(jnp.vectorize(metric.loss, signature="(n),(n)->(n)")(fixed, y))
    else:
        tame &= jnp.isfinite(on(live | tame, fixed))
    return with_derivatives(on(live, eta), on(live | tame, eta))
