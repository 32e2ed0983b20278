"""Proximal gradient steps with the momentum of conjugate gradients.

    w = prox(z - rate gradient(z))
    z <- the least point in the plane of `w - z` and the last move

Gradients of a quadratic are linear, so that point costs no product. Once the zeros have settled
this is the conjugate gradient method, which takes about half of FISTA's steps. Until then, a step
that leads uphill is undone. Only moves are rounded, so their error shrinks as they do.

Take `s` for a subgradient at `w`, and `c` for the least curvature along any move. What is left to
gain is at most `sum(s^2 / (2 alpha l2))`, and is otherwise taken to be the greatest of

    |s|^2 / (2 c / 1000),        0.3 sum(|s w|),        sum(s^2 / (2 flattest)).

The second is what shifting weight between twin columns could gain. The third is for directions
that no move has seen. One can outweigh the penalty only if its curvature is at least

    flattest = alpha l2 + (alpha l1)^2 / (2 height) + the least that `collinearity.py` lets by.

A lane stops once that is half its target. Where the model only approximates the loss, the next
round's is better. So there it also stops when the first two are a `forcing` share of the gain so
far, or when a step gains under half of what the average one has (Nash and Sofer, 1990).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import epsilon, safe_divide, select, spread_of, sums
from jaxreg.engine.hessian.collinearity import LOST_POWER
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Operator
from jaxreg.engine.subproblem.base import Minimizers, Models
from jaxreg.engine.subproblem.fista import Sloped
from jaxreg.engine.window import ESTIMATE_SHARE

PARALLEL = 1e-5  # The squared sine of an angle that float32 cannot tell from none.
FLATTEST = 1e-3  # No direction curves by less than this share of the flattest seen. By trial.
STEPS_AVERAGED = 5


class Descent(NamedTuple):
    best: Sloped
    lead: Sloped  # From there to where the next step starts.
    move: Sloped  # That led to that start.
    curving: Array  # The objective's second derivative along `move`.
    rate: Array
    flattest: Array  # The least curvature along any move so far, in the metric.
    gain: Array  # Of `best` over the first point.
    left: Array  # How far above the minimum `best` may be.
    likely: Array  # The same, but for directions that no move has seen.
    settled: Array  # Its subgradient is rounding error.

    @classmethod
    def at(cls, start: Sloped, rounded: Any) -> "Descent":
        """Moves are held in the `rounded` type."""
        rest, one = jnp.zeros_like(start.params, rounded), jnp.ones((), start.params.dtype)
        moves = Sloped(rest, rest), Sloped(rest, rest)
        return cls(start, *moves, 0 * one, one, one, 0 * one, jnp.inf * one, jnp.inf * one, one < 0)

    def gain_along(self, squared_slope: Array) -> Array:
        """Of a gradient with that squared length, at worst."""
        return safe_divide(squared_slope, 2 * FLATTEST * self.flattest, jnp.inf)


class _Loop(NamedTuple):
    state: Descent
    lately: Array  # The gain of a step, averaged over the last few.
    n_steps: Array
    running: Array


def descend(
    operator: Operator, models: Models, limits: Array, forcing: float, steps_per_check: int = 1
) -> Minimizers:
    """All lanes in one loop, with moves in the precision of the `operator`."""
    (times, diagonal), regularizer, stiffness = operator, models.regularizer, models.stiffness
    scales = regularizer.metric(spread_of(diagonal).astype(models.coef.dtype)) ** 2
    # Divided by its stiffness, each lane's model has the same Hessian.
    start = Sloped(models.coef, models.gradient / stiffness[:, None])
    alphas, height, target = (
        a / stiffness for a in (models.alphas, models.height, models.target / 2)
    )
    in_each_lane = jax.vmap(partial(conjugate_step, times, regularizer, scales))

    def step(_: Array, loop: _Loop) -> _Loop:
        state = in_each_lane(alphas, height, loop.state, loop.running)
        n_steps, enough = loop.n_steps + loop.running, forcing * state.gain
        lately = loop.lately + (state.gain - loop.state.gain - loop.lately) / STEPS_AVERAGED
        tiring = (2 * n_steps * lately < state.gain) & (n_steps > 2 * STEPS_AVERAGED)
        done = (state.left <= target) | ((enough > target) & (tiring | (state.likely <= enough)))
        return _Loop(
            state, lately, n_steps, loop.running & ~(done | state.settled) & (n_steps < limits)
        )

    first = jax.vmap(lambda own: Descent.at(own, diagonal.dtype))(start)
    end, _, n_steps, _ = lax.while_loop(
        lambda loop: loop.running.any(),
        lambda loop: lax.fori_loop(0, steps_per_check, step, loop),
        _Loop(first, first.gain, jnp.zeros_like(limits), limits > 0),
    )
    move = end.best.plus(start, -1)
    # The gradient that the steps saw is off by the rounding of all their products.
    blur = epsilon(diagonal) ** 2 * (move.gradient**2 + (scales[None] * move.params) ** 2)
    unseen = jax.vmap(partial(_flattest, regularizer, scales))(alphas, height)
    curvature, *hidden = sums(move.params * move.gradient, blur / scales[None], blur / (2 * unseen))
    left = end.left + jnp.maximum(end.gain_along(hidden[0]), hidden[1])
    return Minimizers(end.best.params, jnp.maximum(curvature, 0), n_steps, left * stiffness)


def _flattest(regularizer: Regularizer, scales: Array, alpha: Array, height: Array) -> Array:
    by_l1 = safe_divide(alpha**2, 2 * height) * regularizer.l1**2
    return alpha * regularizer.l2 + by_l1 + epsilon(scales) ** LOST_POWER * scales


def conjugate_step(
    times: Callable[[Array], Array],
    regularizer: Regularizer,
    scales: Array,
    alpha: Array,
    height: Array,
    state: Descent,
    running: Array,
) -> Descent:
    """For a penalty that is smooth but where coefficients are zero or on a bound.

    `scales` is the square of the metric. A lane that is not `running` keeps its best point.
    """
    best, lead, last = state[:3]
    wide, rounded, softness = best.params.dtype, lead.params.dtype, 1 / scales
    ahead, steps = best.plus(lead), state.rate * softness
    params = regularizer.prox(ahead.params - steps * ahead.gradient, steps, alpha)
    stride = (params - ahead.params).astype(rounded)
    step = Sloped(stride, times(stride))
    reached = Sloped(params, ahead.gradient + step.gradient)

    d, m = stride.astype(wide), last.params.astype(wide)
    s = step.gradient - d * scales * (1 / state.rate)
    product = step.gradient + regularizer.curving(params, d, alpha)
    # Column by column, since the difference of two objectives is lost to rounding.
    by_smooth = (params - best.params) * (reached.gradient + best.gradient) / 2
    rises = by_smooth + regularizer.rises(best.params, params, alpha)
    by_ridge = jnp.where(s == 0, 0, s**2 * safe_divide(0.5, regularizer.l2, jnp.inf))
    unseen = s**2 / (2 * _flattest(regularizer, scales, alpha, height))
    curving, across, s_d, s_m, d_d, d_m, m_m, s_s, w_w, twins, unseen, by_ridge, rise, size = sums(
        *(d * product, m * product, s * d, s * m),
        *(d * d * scales, d * m * scales, m * m * scales, s * s * softness, params**2 * scales),
        *(jnp.abs(s * params), unseen, by_ridge, rises, jnp.abs(by_smooth)),
    )

    # The least point in their plane, if no zero were to change. First the part of the last
    # move that is conjugate to the step is split off, as a determinant could underflow.
    share = safe_divide(across, curving)
    apart, onward = state.curving - share * across, safe_divide(-s_d, curving)
    momentum = (-s_m - onward * across) / apart
    momentum = jnp.where((apart > PARALLEL * state.curving) & (momentum > 0), momentum, 0)
    further = onward - share * momentum
    move_curving = (1 + onward) ** 2 * curving + momentum**2 * apart
    length = (1 + further) * ((1 + further) * d_d + 2 * momentum * d_m) + momentum**2 * m_m
    flattest = jnp.minimum(state.flattest, safe_divide(move_curving, length, state.flattest))
    # The step length of Barzilai and Borwein (1988), which knows no limit between twin columns.
    # Beyond 1, each column would overshoot its own minimum. A change would spoil the conjugacy.
    rate = jnp.minimum(safe_divide(d_d, curving, state.rate), 1)
    rate = jnp.where(momentum > 0, state.rate, rate)
    state = state._replace(flattest=jnp.where(running, flattest, state.flattest))

    likely = jnp.maximum(state.gain_along(s_s), ESTIMATE_SHARE * twins)
    left, likely = (
        jnp.fmin(own, by_ridge / alpha) for own in (jnp.maximum(likely, unseen), likely)
    )
    further, momentum = further.astype(rounded), momentum.astype(rounded)
    lead = Sloped(*(further * a + momentum * b for a, b in zip(step, last, strict=True)))
    settled = s_s <= (2 * epsilon(params)) ** 2 * w_w
    scalars = move_curving, rate, state.flattest, state.gain - rise, left, likely, settled
    rest = Descent.at(best, rounded)
    undone = state._replace(lead=rest.lead, move=rest.move, curving=rest.curving)
    undone = undone._replace(rate=jnp.where(running, jnp.minimum(rate, state.rate / 2), 1))
    kept = running & (rise <= 8 * epsilon(params) * size)
    return select(kept, Descent(reached, lead, step.plus(lead), *scalars), undone)
