"""One pass of stochastic gradient descent, a row at a time, by scikit-learn's update rule.

`solvers.Stochastic` cannot serve: it has no place in a schedule to resume from, and it gives no
exact zeros. The L1 term here is the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, program, safe_divide

MAX_SLOPE = 1e12  # scikit-learn's clip.


def _beyond(residual: Array, epsilon: Array) -> Array:
    return jnp.where(jnp.abs(residual) > epsilon, jnp.abs(residual) - epsilon, 0)


LOSSES = {
    "squared_error": lambda r, epsilon: r**2 / 2,
    "huber": lambda r, epsilon: jnp.where(
        jnp.abs(r) <= epsilon, r**2 / 2, epsilon * (jnp.abs(r) - epsilon / 2)
    ),
    "epsilon_insensitive": _beyond,
    "squared_epsilon_insensitive": lambda r, epsilon: _beyond(r, epsilon) ** 2,
}


class Rows(NamedTuple):
    X: AnyArray
    y: AnyArray
    weight: AnyArray


class Settings(NamedTuple):
    l1: AnyArray  # Alpha included.
    l2: AnyArray
    epsilon: AnyArray
    fit_intercept: AnyArray


class Schedule(NamedTuple):
    """The first `count` entries are the pass's updates."""

    count: AnyArray
    rows: AnyArray
    rates: AnyArray
    shares: AnyArray  # Of each new point in the running average; zero before that begins.


class State(NamedTuple):
    coef: AnyArray
    intercept: AnyArray
    mean_coef: AnyArray
    mean_intercept: AnyArray
    owed: AnyArray  # The L1 shrinkage that each coefficient could have had so far.
    paid: AnyArray  # And its own change by that.


@program(static=("loss", "passive"))
def run_pass(
    state: State, data: Rows, schedule: Schedule, settings: Settings, loss: str, passive: str | None
) -> State:
    """`passive` names a passive-aggressive rule, "pa1" or "pa2", which sets each step's length."""

    def update(k: Array, state: State) -> State:
        (x, y, weight), rate = (part[schedule.rows[k]] for part in data), schedule.rates[k]
        residual = y - dot(x, state.coef) - state.intercept
        value, slope = jax.value_and_grad(LOSSES[loss])(residual, settings.epsilon)
        length = rate
        if passive == "pa1":
            length = jnp.minimum(rate, safe_divide(value, dot(x, x)))
        elif passive == "pa2":
            length = value / (dot(x, x) + 0.5 / rate)
        move = weight * length * jnp.clip(slope, -MAX_SLOPE, MAX_SLOPE)
        coef = state.coef * jnp.maximum(1 - rate * settings.l2, 0) + move * x
        intercept = state.intercept + jnp.where(settings.fit_intercept, move, 0)

        owed, sign = state.owed + rate * settings.l1, jnp.sign(coef)
        shrunk = sign * jnp.maximum(jnp.abs(coef) - owed - sign * state.paid, 0)
        share = schedule.shares[k]
        return State(
            shrunk,
            intercept,
            state.mean_coef + share * (shrunk - state.mean_coef),
            state.mean_intercept + share * (intercept - state.mean_intercept),
            owed,
            state.paid + shrunk - coef,
        )

    return lax.fori_loop(0, schedule.count, update, state)


@program(static="loss")
def objective(
    coef: AnyArray, intercept: AnyArray, data: Rows, count: AnyArray, settings: Settings, loss: str
) -> Array:
    """Weights scale the updates as they are, so the loss is averaged over `count` rows."""
    losses = LOSSES[loss](data.y - dot(data.X, coef) - intercept, settings.epsilon)
    penalty = jnp.sum(settings.l1 * jnp.abs(coef) + settings.l2 * coef**2 / 2)
    return dot(data.weight, losses) / count + penalty
