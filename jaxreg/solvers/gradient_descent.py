"""Gradient descent (Cauchy, 1847), which with a ridge penalty is weight decay."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import pytree
from jaxreg.solvers.base import Composite
from jaxreg.solvers.rates import backtrack
from jaxreg.solvers.solver import Needs, Solver, check_learning_rate


class State(NamedTuple):
    params: Array
    gradient: Array  # Of the whole objective.
    rate: Array


@pytree
class GradientDescent(Solver):
    """`w <- w - learning_rate * grad(loss + penalty)`, for smooth penalties.

    With `L2` that is `w * (1 - learning_rate * alpha) - learning_rate * grad(loss)`. The intercept
    is not shrunk.

    Args:
        learning_rate: None finds one by backtracking.
        record: Keep the objective after each step in `Fit.history`.
    """

    learning_rate: float | None = None

    needs: ClassVar[Needs] = Needs.GRADIENT

    @property
    def as_written(self) -> bool:
        return self.learning_rate is not None

    def check_settings(self) -> None:
        check_learning_rate(self.learning_rate)

    def init(self, problem: Composite, params: Array) -> State:
        rate = jnp.asarray(1 if self.learning_rate is None else self.learning_rate, params.dtype)
        return State(params, jax.grad(problem.objective)(params), rate)

    def step(self, problem: Composite, state: State) -> State:
        steps = state.rate / problem.metric**2
        params = state.params - steps * state.gradient
        moved = State(params, jax.grad(problem.objective)(params), state.rate)
        if self.as_written:
            return moved
        change = moved.gradient - state.gradient
        return backtrack(state, moved, params - state.params, steps, state.gradient, change)
