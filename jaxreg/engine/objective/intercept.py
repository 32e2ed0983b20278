"""Fit the intercept alone, which starts every path and shows whether the loss has a minimum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import epsilon, select
from jaxreg.engine.objective.single_output import SingleOutput

MAX_STEPS = 100


class _Search(NamedTuple):
    intercept: Array
    below: Array  # The minimum lies between these two.
    above: Array
    newton: Array  # The last Newton step, taken or not.
    move: Array
    found: Array


def best_intercept(
    problem: SingleOutput, eta: Float[Array, "folds n"]
) -> tuple[Float[Array, " folds"], Bool[Array, " folds"]]:
    """The best shift of `eta` in each fold, and whether there is one. If not, the shift is zero.

    Newton's method, which doubles its stride while it makes no headway and bisects once it has
    passed the minimum. So it needs no knowledge of the loss's units.
    """

    def derivatives(intercept: Array) -> tuple[Array, Array, Array]:
        value, slope, curvature = problem.terms(eta + intercept[:, None])
        return jnp.abs(value).sum(-1), slope.sum(-1), curvature.sum(-1)

    zero = jnp.zeros(len(eta), eta.dtype)
    if problem.loss._traits.least_squares:
        return jnp.where(problem.fit_intercept, -derivatives(zero)[1], 0), zero == 0

    def step(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, count = carry
        here = search.intercept
        size, slope, curvature = derivatives(here)
        # An overflow, or a slope lost to underflow, says only that the last move went far.
        slope = jnp.where(jnp.isnan(slope), search.move, slope)
        below = jnp.where(slope < 0, here, search.below)
        above = jnp.where(slope > 0, here, search.above)
        newton = jnp.where(curvature > 0, -slope / curvature, jnp.inf)
        converging = jnp.abs(newton) <= jnp.abs(search.newton) / 2
        found = converging & (jnp.abs(slope * newton) <= epsilon(eta) * size) & jnp.isfinite(size)

        reach = 4 * jnp.maximum(jnp.abs(search.move), 1)
        onward = jnp.where(slope == 0, jnp.sign(search.move), -jnp.sign(slope)) * reach
        midpoint = (below + above) / 2
        fallback = jnp.where(jnp.isfinite(midpoint), midpoint - here, onward)
        inside = (here + newton > below) & (here + newton < above) & (jnp.abs(newton) <= reach)
        move = jnp.where(found | (converging & inside), newton, fallback)
        pinched = jnp.isfinite(midpoint) & ((midpoint == below) | (midpoint == above))
        flat = (slope == 0) & (jnp.isfinite(midpoint) | (count == 0))
        move = jnp.where(flat, 0, move)
        after = _Search(here + move, below, above, newton, move, found | pinched | flat)
        return select(search.found, search, after), count + 1

    found = jnp.broadcast_to(~problem.fit_intercept, zero.shape)
    start = _Search(zero, zero - jnp.inf, zero + jnp.inf, zero + jnp.inf, zero, found)
    search, _ = lax.while_loop(
        lambda carry: ~carry[0].found.all() & (carry[1] < MAX_STEPS), step, (start, jnp.array(0))
    )
    return jnp.where(search.found, search.intercept, 0), search.found
