"""Limited-memory BFGS with a line search (Liu and Nocedal, 1989), from optax."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import pytree
from jaxreg.solvers.base import Composite
from jaxreg.solvers.solver import Needs, Solver


class State(NamedTuple):
    params: Array
    memory: Any  # optax's state, on parameters multiplied by the metric.


@pytree
class LBFGS(Solver):
    """`optax.lbfgs`, which learns curvature from its last ten gradients. For smooth penalties.

    Args:
        record: Keep the objective after each step in `Fit.history`.
    """

    needs: ClassVar[Needs] = Needs.GRADIENT

    def init(self, problem: Composite, params: Array) -> State:
        import optax  # Slow to import, and most calls never need it.

        return State(params, optax.lbfgs().init(params * problem.metric))

    def step(self, problem: Composite, state: State) -> State:
        import optax

        def cost(scaled: Array) -> Array:
            return problem.objective(scaled / problem.metric)

        scaled = state.params * problem.metric
        with jax.default_matmul_precision("highest"):
            value, gradient = jax.value_and_grad(cost)(scaled)
            update, memory = optax.lbfgs().update(
                gradient, state.memory, scaled, value=value, grad=gradient, value_fn=cost
            )
        # A loop's state must keep its types, and optax's counters follow the x64 flag.
        memory = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), memory, state.memory)
        return State(state.params + jnp.asarray(update) / problem.metric, memory)
