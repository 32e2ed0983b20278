"""What an iterative solver sees and provides, and the one loop that runs them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._jax import select

State = TypeVar("State")


@dataclass(frozen=True)
class Composite:
    """Minimize `smooth` plus a penalty that is known by its `prox`, over a vector."""

    smooth: Callable[[Array], Array]
    prox: Callable[[Array, Array], Array]  # Of a point and a step for each coordinate.
    metric: Array  # Each coordinate's scale: its step is the learning rate over this squared.


class Iterative(Protocol):
    def init(self, problem: Composite, params: Array) -> Any: ...

    def step(self, problem: Composite, state: Any) -> Any: ...


def iterate(
    solver: Iterative,
    problem: Composite,
    state: State,
    finished: Callable[[State], Array],
    max_steps: Array,
    steps_per_check: int = 1,
) -> tuple[State, Array]:
    """Step until `finished`, or `max_steps` times. Also returns the number of steps taken."""

    def unfinished(carry: tuple[State, Array]) -> Array:
        return ~finished(carry[0]) & (carry[1] < max_steps)

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        return solver.step(problem, carry[0]), carry[1] + 1

    def steps(carry: tuple[State, Array]) -> tuple[State, Array]:
        # A loop of fixed length spares an accelerator its round trips to the host.
        return lax.fori_loop(
            0, steps_per_check, lambda _, c: select(unfinished(c), step(c), c), carry
        )

    body = step if steps_per_check == 1 else steps
    return lax.while_loop(unfinished, body, (state, jnp.zeros((), jnp.int32)))
