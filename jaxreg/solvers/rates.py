"""How a safe learning rate is found when none is given."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import epsilon, safe_divide, select
from jaxreg.solvers.base import Composite

GROWTH = 1.1  # Of the learning rate after each good step, so that it follows local curvature.
POWER_ITERATIONS = 10  # A rough value will do, since a step that is too long is undone.
DECAY_UPDATES = 100  # After which the rate has halved. By trial.


def backtrack(
    state: Any, moved: Any, move: Array, steps: Array, gradient: Array, gradient_change: Array
) -> Any:
    """`moved` with a larger rate if its step was short enough, or else `state` with half of it."""
    # Gradients measure curvature long after differences of the objective are lost to rounding.
    rounding = 8 * epsilon(move) * jnp.sum(jnp.abs(gradient * move))
    safe = jnp.sum(gradient_change * move) <= jnp.sum(move**2 / steps) + rounding
    growth = jnp.where(jnp.any(move != 0), GROWTH, 1)
    return select(
        safe, moved._replace(rate=state.rate * growth), state._replace(rate=state.rate / 2)
    )


def largest_curvature(problem: Composite, params: Array) -> Array:
    """The top eigenvalue of the smooth part's Hessian in the metric, by power iteration."""
    _, times = jax.linearize(jax.grad(problem.smooth), params)

    def multiply(_: int, vector: Array) -> Array:
        unit = vector * safe_divide(1, jnp.linalg.norm(vector))
        return times(unit / problem.metric) / problem.metric

    # Irregular, so that no pattern among the columns is orthogonal to it.
    start = jnp.cos(jnp.arange(len(params), dtype=params.dtype) ** 2)
    return jnp.linalg.norm(lax.fori_loop(0, POWER_ITERATIONS, multiply, start))


def decayed(rate: Array, n_updates: Array) -> Array:
    """Steps that shrink as `1 / k` average out noise, yet add up to any distance."""
    return rate / (1 + n_updates.astype(rate.dtype) / DECAY_UPDATES)


def ceiling(problem: Composite, params: Array) -> Array:
    """For methods that need not descend: about as far above the start as they hope to go below."""
    loss, gradient = jax.value_and_grad(problem.smooth)(params)
    start = loss + problem.penalty(params)
    return start + jnp.sum((gradient / problem.metric) ** 2) + 16 * epsilon(params) * jnp.abs(start)


def retreat_if_too_high(problem: Composite, state: Any, moved: Any) -> Any:
    """Undo a step that broke through `state.ceiling`, and halve the rate."""
    retreat = state._replace(rate=state.rate / 2, n_steps=moved.n_steps)
    return select(problem.objective(moved.params) <= state.ceiling, moved, retreat)
