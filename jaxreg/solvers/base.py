"""What an iterative solver sees and provides, and the one loop that runs them all.

Each minimizes `smooth(w) + penalty(w)`. None stops by itself: one rule judges them all, in
`engine/paths/given_lane.py`, or for `minimize` in `any_cost.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import select

State = TypeVar("State")


@dataclass(frozen=True)
class Rows:
    """A smooth function as the mean over rows `i` of `loss(predictor(params, i), i)`."""

    count: int
    predictor: Callable[[Array, Array], Array]  # Linear in the parameters.
    loss: Callable[[Array, Array], Array]
    stiffness: Callable[[Array], Array]  # The most that any row curves at a point, in the metric.


@dataclass(frozen=True)
class Composite:
    """Minimize `smooth` plus a penalty that is known by its `prox`, over a vector."""

    smooth: Callable[[Array], Array]
    prox: Callable[[Array, Array], Array]  # Of a point and a step for each coordinate.
    metric: Array  # Each coordinate's scale: its step is the learning rate over this squared.
    penalty: Callable[[Array], Array] = lambda params: jnp.zeros((), params.dtype)
    rows: Rows | None = None
    within: Callable[[Array], Array] = lambda params: params  # Where `smooth` may be evaluated.

    def objective(self, params: Array) -> Array:
        return self.smooth(params) + self.penalty(params)

    def penalty_slope(self, params: Array) -> Array:
        """A subgradient of the penalty, by which the slope of `|w|` at zero is zero.

        `jax.grad` alone takes the slope on one side, so this is the mean of both.
        """
        nudge = jnp.where(params == 0, jnp.finfo(params.dtype).tiny ** 0.25, 0)
        slope = jax.grad(self.penalty)
        return (slope(params + nudge) + slope(params - nudge)) / 2

    def stationarity(self, params: Array) -> tuple[Array, Array]:
        """A `slope` and a `slack`, both zero at a minimum, whichever solver found `params`.

        If the objective is convex, no point `u` is lower by more than
        `slope @ (params - u) + slack`. Unlike a subgradient, they are small for a coefficient that
        is merely close to the zero where it belongs.
        """
        gradient, steps = jax.grad(self.smooth)(params), 1 / self.metric**2
        descended = params - steps * gradient
        landed = self.prox(descended, steps)
        penalty_slope = (descended - landed) / steps
        rise = self.penalty(params) - self.penalty(landed)
        return gradient + penalty_slope, jnp.abs(rise - jnp.sum(penalty_slope * (params - landed)))


class Iterative(Protocol):
    def step(self, problem: Composite, state: Any, /) -> Any: ...


def iterate(
    solver: Iterative,
    problem: Composite,
    state: State,
    finished: Callable[[State], Array],
    max_steps: Array,
    steps_per_check: int = 1,
) -> tuple[State, Array]:
    """Step until `finished`, or `max_steps` times. Also returns the number of steps taken."""

    # The verdict is carried, since `vmap` would evaluate a loop's condition twice for each step.
    def judged(state: State, n_steps: Array) -> tuple[State, Array, Array]:
        return state, n_steps, ~finished(state) & (n_steps < max_steps)

    def step(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        return judged(solver.step(problem, carry[0]), carry[1] + 1)

    def steps(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        # A loop of fixed length spares an accelerator its round trips to the host.
        return lax.fori_loop(0, steps_per_check, lambda _, c: select(c[2], step(c), c), carry)

    body, first = step if steps_per_check == 1 else steps, judged(state, jnp.zeros((), jnp.int32))
    return lax.while_loop(lambda carry: carry[2], body, first)[:2]
