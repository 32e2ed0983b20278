"""Fit the intercept alone, which starts every path and shows whether the loss has a minimum.

    minimize  h(b) = f(w, b)        b <- b - h'(b) / h''(b)        until  h'(b)^2 / h''(b) <= eps h

Newton's step is taken only while it halves each time and stays within the bracket of signs seen.
Otherwise the stride grows fourfold until the slope changes sign, and then bisects. So it needs no
knowledge of the loss's units (Press et al., Numerical Recipes, section 9.4).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import epsilon, select
from jaxreg.engine.objective.smooth import Smooth
from jaxreg.losses.terms import RowTerms

MAX_INTERCEPT_STEPS = 100  # Room to bracket, and then to bisect the 53 bits of a float64.


class _Search(NamedTuple):
    intercept: Array
    below: Array  # The minimum lies between these two.
    above: Array
    newton: Array  # The last Newton step, taken or not.
    move: Array
    found: Array


def best_intercept(
    problem: Smooth, terms: Callable[[Array], RowTerms], eta: Float[Array, "folds n"]
) -> tuple[Float[Array, " folds"], Bool[Array, " folds"]]:
    """The best shift of `eta` in each fold, and whether there is one. If not, it is zero."""

    def derivatives(intercept: Array) -> tuple[Array, Array, Array]:
        value, slope, curvature = terms(eta + intercept[:, None])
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
        lambda carry: ~carry[0].found.all() & (carry[1] < MAX_INTERCEPT_STEPS),
        step,
        (start, jnp.array(0)),
    )
    return jnp.where(search.found, search.intercept, 0), search.found
