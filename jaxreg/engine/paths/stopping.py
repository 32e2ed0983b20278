"""End a path at the first alpha whose fit to all rows uses too many columns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, namespace, program
from jaxreg.engine.objective.batch import Lanes
from jaxreg.engine.paths.acceptance import RoundSummary
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.window import Window


class Stop(NamedTuple):
    max_features: Int[AnyArray, ""]
    # For each entry of a fit's vector. A multi-output model has one row of them for each output.
    penalized: Bool[AnyArray, "outputs width"]
    length: Int[AnyArray, ""]  # The most alphas to solve in any case.
    leads: Int[AnyArray, " grids"] = np.zeros(1, np.int32)  # The folds whose fits are counted.

    def exceeded(self, coef: Float[AnyArray, "lanes p"]) -> Bool[AnyArray, " lanes"]:
        in_use = (coef.reshape(len(coef), *self.penalized.shape) != 0) & self.penalized[None]
        return in_use.any(1).sum(1) > self.max_features

    def n_within(self, coef: Float[AnyArray, "lanes p"]) -> AnyArray:
        """How many lanes come before the first that exceeds the limit."""
        xp = namespace(self, coef)
        return xp.sum(xp.cumsum(self.exceeded(coef)) == 0)

    def reached(self, coef: Float[AnyArray, "folds lanes p"], done: AnyArray) -> AnyArray:
        """Whether every path ends within the first `done` lanes, which are the finished ones."""
        ended = [self.n_within(own) < done for own in coef[self.leads]]
        return namespace(ended).stack(ended).all() | (self.length <= done)


@dataclass(frozen=True)
class StoppingRounds(Rounds):
    """Lanes beyond the stop are left unfinished."""

    stop: Stop = field(kw_only=True)

    def _round(self, *state: Any, **more: Any) -> tuple[Window, Lanes, RoundSummary]:
        window, results, summary = super()._round(*state, **more)
        cursor = _skip_to_end(self.stop, results.coef, window.cursor)
        return window._replace(cursor=cursor), results, summary._replace(cursor=cursor)


@program()
def _skip_to_end(stop: Stop, coef: Float[Array, "folds lanes p"], cursor: Array) -> Array:
    return jnp.where(stop.reached(coef, cursor), coef.shape[1], cursor)
