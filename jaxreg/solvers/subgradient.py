"""The subgradient method (Shor, 1985), which with an L1 penalty is the sign rule."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxreg._runtime import pytree
from jaxreg._runtime.snapshots import Snapshot
from jaxreg.solvers import rates
from jaxreg.solvers.base import Composite
from jaxreg.solvers.solver import Needs, Solver, check_learning_rate


class State(NamedTuple):
    params: Array
    n_steps: Array
    rate: Array  # This and `ceiling` serve only when no learning rate is given.
    ceiling: Array


@pytree
class Subgradient(Solver):
    """With `L1`, `w <- w - learning_rate * (grad(loss) + alpha * sign(w))`, and `sign(0) = 0`.

    Coefficients hover about zero instead of landing on it, and only a shrinking rate converges.

    Args:
        learning_rate: A number, or a schedule `step count -> rate` such as optax's. None starts
            from a safe rate and shrinks it as `1 / count`.
        record: Keep the objective after each step in `Fit.history`.
    """

    learning_rate: float | Callable[[Any], Any] | None = None

    needs: ClassVar[Needs] = Needs.SUBGRADIENT

    def __post_init__(self) -> None:
        # A number is a leaf, so a new one does not compile anew. A function cannot be one.
        if callable(self.learning_rate) and not isinstance(self.learning_rate, Partial):
            object.__setattr__(self, "learning_rate", Partial(self.learning_rate))

    @property
    def as_written(self) -> bool:
        return self.learning_rate is not None

    def snapshot(self) -> Snapshot | None:
        if not isinstance(schedule := self.learning_rate, Partial):
            return None
        like = jax.eval_shape(lambda own: own, schedule), np.int32(0)
        return Snapshot(operator.call, *like)

    def check_settings(self) -> None:
        if not callable(self.learning_rate):
            check_learning_rate(self.learning_rate)
        elif getattr(jax.eval_shape(self.learning_rate, 0), "shape", None) != ():
            raise ValueError("A learning_rate schedule must map the step count to one number.")

    def init(self, problem: Composite, params: Array) -> State:
        n_steps, unused = jnp.zeros((), jnp.int32), jnp.zeros((), params.dtype)
        if self.as_written:
            return State(params, n_steps, unused, unused)
        rate = 1 / (1 + rates.largest_curvature(problem, params))
        return State(params, n_steps, rate, rates.ceiling(problem, params))

    def step(self, problem: Composite, state: State) -> State:
        slope = jax.grad(problem.smooth)(state.params) + problem.penalty_slope(state.params)
        params = state.params - self._rate(state) / problem.metric**2 * slope
        moved = state._replace(params=params, n_steps=state.n_steps + 1)
        return moved if self.as_written else rates.retreat_if_too_high(problem, state, moved)

    def _rate(self, state: State) -> Array:
        given = self.learning_rate
        if given is None:
            return rates.decayed(state.rate, state.n_steps)
        return jnp.asarray(given(state.n_steps) if callable(given) else given, state.params.dtype)
