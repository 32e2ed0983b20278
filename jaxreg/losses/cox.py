"""Cox's partial likelihood (1972), with Efron's rule for ties (1977) or Breslow's (1974).

At a knot with `d` events of total weight `W`, let `R` be the sum of `v exp(eta)` over the rows at
risk, and `E` that over the events. Its term of the loss, which is zero for a perfect fit, is

    W / d sum_(k < d) log((R - E s_k) / (W (1 - s_k))) - sum_events v eta,

where `s_k` is `k / d` under Efron's rule, and zero under Breslow's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, namespace, safe_divide
from jaxreg._runtime.pytrees import Recipe
from jaxreg.losses.base import Loss, Traits
from jaxreg.losses.coupled import Coupled, needs_all_rows
from jaxreg.losses.log_link import exp
from jaxreg.losses.risk_sets import RiskSets
from jaxreg.losses.terms import RowTerms

TIES = {"efron": "cox", "breslow": "cox_breslow"}  # With the name of each one's loss.


class Hazard(NamedTuple):
    """The rows of a Cox fit's estimates, which have a column for each knot."""

    stratum: AnyArray
    time: AnyArray
    log_cumulative: AnyArray  # At an `eta` of zero.


class Cox(Coupled):
    """The proportional hazards model, for a `y` from `jaxreg.survival`.

    Args:
        ties: `"efron"`, or `"breslow"`, which is cruder where many events share a time.
    """

    def __init__(self, ties: str = "efron") -> None:
        if not isinstance(ties, str) or ties not in TIES:
            raise ValueError(f"ties is {ties!r}. Pass 'efron' or 'breslow'.")
        known = Traits(TIES[ties], survival=True, coupled=True, likelihood=True)
        super().__init__(needs_all_rows, exp, known=known)

    @property
    def ties(self) -> str:
        return next(ties for ties, name in TIES.items() if name == self.known.name)

    def __repr__(self) -> str:
        return f"losses.Cox(ties={self.ties!r})"

    def _split(self) -> tuple[Recipe, tuple[Any, ...]]:
        return Recipe(Cox, (self.ties,)), ()

    def _at(self, width: Any) -> Loss:
        return self

    def _arranged(self, y: AnyArray) -> RiskSets:
        return RiskSets.of(y)

    def _has_minimum(self, y: RiskSets, weights: Array) -> Array:
        return jnp.any(weights * y.event > 0)

    def _parts(self, eta: Array, y: RiskSets, weights: Array) -> tuple[Array, ...]:
        """For each event, the weight of its log, the sum inside that, and its value at best.

        The sums are for `eta` less the last result, so that none overflows.
        """
        top = lax.stop_gradient(jnp.max(eta, where=weights > 0, initial=-jnp.inf))
        # A row of weight zero keeps its derivative in that weight, unless it overflows.
        risk = weights * jnp.exp(jnp.where(eta - top < 30, eta - top, 0))
        events = weights * y.event
        total, at_risk = y.at_last(y.by_knot(events)), y.at_risk(risk)
        if self.ties == "breslow":
            return events, y.at_last(at_risk), total, top
        counted = (events > 0).astype(jnp.int32)
        counts = y.by_knot(counted)
        ranks = jnp.zeros_like(counted).at[y.order].set(jnp.cumsum(counted[y.order]) - 1)
        d = jnp.maximum(y.at_last(counts), 1).astype(eta.dtype)
        share = counted * (ranks - y.at_last(jnp.cumsum(counts) - counts)).astype(eta.dtype) / d
        inside = y.at_last(at_risk) - share * y.at_last(y.by_knot(risk * y.event))
        return counted * total / d, inside, total * (1 - share), top

    def _by_row(self, eta: Array, y: RiskSets, weights: Array) -> Array:
        factor, inside, best, top = self._parts(eta, y, weights)
        logs = jnp.log(jnp.where(factor > 0, inside, 1) / jnp.where(factor > 0, best, 1))
        return factor * logs - weights * y.event * (eta - top)

    def _terms(self, eta: Array, y: RiskSets, weights: Array, every_row: bool = False) -> RowTerms:
        value, pull_back = jax.vjp(lambda eta: self._by_row(eta, y, weights), eta)
        (slope,) = pull_back(jnp.ones_like(value))
        return RowTerms(value, slope, slope + weights * y.event)  # The events that were expected.

    def _estimates(self, eta: Array, y: RiskSets, weights: Array) -> Array:
        factor, inside, _, top = self._parts(eta, y, weights)
        hazard = y.so_far(y.by_knot(safe_divide(factor, inside)))
        logs = jnp.where(hazard > 0, jnp.log(jnp.where(hazard > 0, hazard, 1)) - top, -jnp.inf)
        return jnp.stack(Hazard(y.stratum, y.time, logs))[:, y.curve]

    def _shifted(self, estimates: AnyArray, shift: AnyArray) -> AnyArray:
        xp = namespace(estimates, shift)
        return estimates - xp.stack(Hazard(0 * shift, 0 * shift, shift), -1)[..., None]
