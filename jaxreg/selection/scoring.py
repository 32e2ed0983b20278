"""Score each fold's path on the rows that it held out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._jax import program
from jaxreg.design import Dense
from jaxreg.engine.batch import Lanes
from jaxreg.metrics import Metric, score


class TestRows(NamedTuple):
    rows: Int[Array, "folds m"]
    weights: Float[Array, "folds m"]


@program(static_argnames=("metric", "keep", "whole_rows", "lanes_at_once"))
def score_folds(
    X: Dense,
    y: Array,
    offset: Array,
    lanes: Lanes,
    test: TestRows,
    metric: Metric,
    keep: bool,
    whole_rows: bool,
    lanes_at_once: int,
) -> tuple[Float[Array, "folds lanes"], Float[Array, "folds lanes m"] | None]:
    """Errors, and if `keep` the held-out `eta`. With `whole_rows` the metric sees every row."""

    def for_fold(fold: tuple[Array, Array, TestRows]) -> tuple[Array, Array | None]:
        coef, intercept, (rows, weights) = fold
        part, own_offset = X.take_rows(rows), offset[rows]

        def for_lane(lane: tuple[Array, Array]) -> tuple[Array, Array | None]:
            eta = part.times(lane[0]) + lane[1] + own_offset
            if whole_rows:
                zeros = jnp.zeros_like(y)
                error = score(metric, zeros.at[rows].set(eta), y, zeros.at[rows].add(weights))
            else:
                error = score(metric, eta, y[rows], weights)
            return jnp.asarray(error, eta.dtype), eta if keep else None

        return lax.map(for_lane, (coef, intercept), batch_size=lanes_at_once)

    return lax.map(for_fold, (lanes.coef, lanes.intercept, test))
