"""The proportional odds model (McCullagh, 1980): `P(y <= k) = sigmoid(threshold_k - eta)`.

For a row whose class lies between the thresholds `a` and `b`, minus the log-likelihood is

    softplus(a - eta) + softplus(eta - b) - log(1 - exp(a - b)).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, dot
from jaxreg.losses.base import BuiltIn, Loss, Traits
from jaxreg.losses.classes import softplus
from jaxreg.losses.coupled import Coupled, minimizer, needs_all_rows
from jaxreg.losses.terms import RowTerms, row_terms

LOGISTIC_VARIANCE = np.pi**2 / 3


class Ranks(NamedTuple):
    places: AnyArray
    indicators: AnyArray  # A row for each class.


def _by_row(thresholds: Array, eta: Array, members: Array) -> Array:
    """`members` has a row for each class. A product picks thresholds faster than a gather."""
    over_first, under_last = 1 - members[0], 1 - members[-1]
    below, above = (
        jnp.tensordot(thresholds, own, 1, precision="highest")
        for own in (members[1:], members[:-1])
    )
    width = jnp.tensordot(
        -jnp.log(-jnp.expm1(-jnp.diff(thresholds))), members[1:-1], 1, precision="highest"
    )
    return over_first * softplus(below - eta) + under_last * softplus(eta - above) + width


def _at_thresholds(thresholds: Array, eta: Array, y: Array) -> Array:
    members = jax.nn.one_hot(jnp.astype(y, int), len(thresholds) + 1, dtype=eta.dtype, axis=0)
    return _by_row(thresholds, eta, members)


def _chances(thresholds: Array, eta: Array) -> Array:
    """On a last axis. From their logs, as differences would cancel in the tails."""
    classes = jnp.arange(len(thresholds) + 1)
    return jnp.exp(
        -jax.vmap(lambda k: _at_thresholds(thresholds, eta, jnp.full(eta.shape, k)), 0, -1)(classes)
    )


class Ordinal(Coupled):
    def _at(self, width: Any) -> Loss:
        if width is None:
            return self
        known = Traits("ordinal", ordinal=True, likelihood=True)
        return BuiltIn(partial(_at_thresholds, width), partial(_chances, width), known=known)

    def _arranged(self, y: AnyArray) -> Ranks:
        return Ranks(y, 1.0 * (y[None] == np.arange(int(y.max()) + 1)[:, None]))

    def _has_minimum(self, y: Ranks, weights: Array) -> Array:
        return jnp.all(dot(y.indicators, weights) > 0)

    def _estimates(self, eta: Array, y: Ranks, weights: Array) -> Array:
        """It starts from the classes' shares, of which one that the fold lacks gets half a row."""
        eta, weights = (
            jnp.where(weights > 0, eta, jnp.clip(eta, -1e6, 1e6)),
            weights / weights.sum(),
        )
        shares = jnp.maximum(
            dot(y.indicators, weights), jnp.min(weights, where=weights > 0, initial=1) / 2
        )
        logits = jnp.log(jnp.cumsum(shares)[:-1] / jnp.cumsum(shares[::-1])[-2::-1])
        centre = dot(weights, eta)
        start = logits * jnp.sqrt(1 + dot(weights, (eta - centre) ** 2) / LOGISTIC_VARIANCE)

        def total(thresholds: Array, eta: Array, members: Array, weights: Array) -> Array:
            return jnp.sum(weights * _by_row(thresholds, eta, members))

        return minimizer(
            total, centre + start, self._has_minimum(y, weights), eta, y.indicators, weights
        )

    def _shifted(self, estimates: AnyArray, shift: AnyArray) -> AnyArray:
        return estimates + shift[..., None]

    def _terms(self, eta: Array, y: Ranks, weights: Array, every_row: bool = False) -> RowTerms:
        loss = self._at(self._estimates(eta, y, weights))
        return row_terms(loss, eta, y.places, weights, every_row)


ordinal: Loss = Ordinal(
    needs_all_rows,
    needs_all_rows,
    known=Traits("ordinal", ordinal=True, coupled=True, likelihood=True),
)
"""Proportional odds, for ordered classes. Its thresholds are estimated with the coefficients."""
