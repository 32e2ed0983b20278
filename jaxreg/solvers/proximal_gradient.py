"""ISTA and FISTA (Beck and Teboulle, 2009), with restarts (O'Donoghue and Candes, 2015).

    w = prox(z - rate grad(z)),   t = (1 + sqrt(1 + 4 t_old^2)) / 2,   z = w + (t_old - 1) / t move

`move` is `w` less the one before, and `t_old` goes back to one whenever `(z - w)'move > 0`.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import pytree, static
from jaxreg.solvers.base import Composite
from jaxreg.solvers.rates import backtrack
from jaxreg.solvers.solver import Needs, Solver, check_learning_rate


class State(NamedTuple):
    params: Array
    optimality: Array  # A subgradient of the whole objective at `params`: zero at a minimum.
    ahead: Array  # Where the next step starts, which momentum puts beyond `params`.
    momentum: Array
    rate: Array
    # At `params` and at `ahead`. Only for a quadratic, where the second is then found for free.
    gradients: tuple[Array, Array] | None = None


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
        steps, slope_at = state.rate / problem.metric**2, jax.grad(problem.smooth)
        gradient = slope_at(state.ahead) if state.gradients is None else state.gradients[1]
        params = problem.prox(state.ahead - steps * gradient, steps)
        move, reached = params - state.ahead, slope_at(params)
        momentum, overshoot = self._momentum(problem, state, params)

        def beyond(new: Array, old: Array) -> Array:
            return new + overshoot * (new - old) if self.accelerated else new

        gradients = state.gradients and (reached, beyond(reached, state.gradients[0]))
        optimality, ahead = reached - gradient - move / steps, beyond(params, state.params)
        moved = State(params, optimality, problem.within(ahead), momentum, state.rate, gradients)
        if self.learning_rate is not None:
            return moved
        return backtrack(state, moved, move, steps, gradient, reached - gradient)

    def _momentum(self, problem: Composite, state: State, params: Array) -> tuple[Array, Array]:
        """Its new value, and the share of the last move by which the next step starts ahead."""
        uphill = jnp.sum((state.ahead - params) * (params - state.params) * problem.metric**2) > 0
        previous = jnp.where(uphill, 1, state.momentum)
        momentum = (1 + jnp.sqrt(1 + 4 * previous**2)) / 2
        return momentum, (previous - 1) / momentum
