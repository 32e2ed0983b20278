"""ISTA and FISTA (Beck and Teboulle, 2009), with restarts (O'Donoghue and Candes, 2015)."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._jax import pytree, static
from jaxreg.solvers.base import Composite
from jaxreg.solvers.rates import backtrack
from jaxreg.solvers.solver import Needs, Solver, check_learning_rate


class State(NamedTuple):
    params: Array
    optimality: Array  # A subgradient of the whole objective at `params`: zero at a minimum.
    ahead: Array  # Where the next step starts, which momentum puts beyond `params`.
    momentum: Array
    rate: Array


@pytree
class ProximalGradient(Solver):
    """`w <- prox(w - learning_rate * grad, learning_rate)`, for any penalty and for bounds.

    Args:
        learning_rate: None finds one by backtracking.
        accelerated: Add momentum, and drop it whenever it points uphill.
        record: Keep the objective after each step in `Fit.history`.
    """

    learning_rate: float | None = None
    accelerated: bool = static(default=True)

    needs: ClassVar[Needs] = Needs.PROX

    @property
    def as_written(self) -> bool:
        return self.learning_rate is not None

    def check_settings(self) -> None:
        check_learning_rate(self.learning_rate)

    def init(self, problem: Composite, params: Array) -> State:
        rate = jnp.asarray(1 if self.learning_rate is None else self.learning_rate, params.dtype)
        return State(params, jnp.full_like(params, jnp.inf), params, jnp.ones_like(rate), rate)

    def step(self, problem: Composite, state: State) -> State:
        steps = state.rate / problem.metric**2
        gradient = jax.grad(problem.smooth)(state.ahead)
        params = problem.prox(state.ahead - steps * gradient, steps)
        move = params - state.ahead
        gradient_change = jax.grad(problem.smooth)(params) - gradient
        moved = self._with_momentum(problem, state, params, gradient_change - move / steps)
        if self.learning_rate is not None:
            return moved
        return backtrack(state, moved, move, steps, gradient, gradient_change)

    def _with_momentum(
        self, problem: Composite, state: State, params: Array, optimality: Array
    ) -> State:
        if not self.accelerated:
            return state._replace(params=params, optimality=optimality, ahead=params)
        progress = params - state.params
        uphill = jnp.sum((state.ahead - params) * progress * problem.metric**2) > 0
        previous = jnp.where(uphill, 1, state.momentum)
        momentum = (1 + jnp.sqrt(1 + 4 * previous**2)) / 2
        ahead = params + (previous - 1) / momentum * progress
        return State(params, optimality, ahead, momentum, state.rate)
