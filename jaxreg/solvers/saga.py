"""SAGA (Defazio, Bach and Lacoste-Julien, 2014): stochastic steps whose noise dies away."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import pytree
from jaxreg.solvers import rates
from jaxreg.solvers.base import Composite, Rows
from jaxreg.solvers.solver import Needs, Solver, check_whole_number


class State(NamedTuple):
    params: Array
    slopes: Array  # Of each row's loss in its predictor, when that row was last drawn.
    average: Array  # Of the gradients that those slopes stand for.
    n_steps: Array
    rate: Array  # As a share of one over the stiffest row's curvature.
    ceiling: Array


@pytree
class SAGA(Solver):
    """`w <- prox(w - rate * (grad_i - stored_i + mean(stored)), rate)` for a random row `i`.

    One step makes as many such updates as there are rows. The rate is found from the data.

    Args:
        seed: Of the draws.
        record: Keep the objective after each pass in `Fit.history`.
    """

    seed: int = 0

    needs: ClassVar[Needs] = Needs.PROX
    samples_rows: ClassVar[bool] = True
    default_max_iter: ClassVar[int] = 10_000

    def check_settings(self) -> None:
        if not isinstance(self.seed, Array):
            check_whole_number("seed", self.seed, 0)

    def init(self, problem: Composite, params: Array) -> State:
        assert problem.rows is not None
        every_row = jnp.arange(problem.rows.count)
        return State(
            params,
            _slopes(problem.rows, problem.rows.predictor(params, every_row), every_row),
            jax.grad(problem.smooth)(params),
            jnp.zeros((), jnp.int32),
            jnp.asarray(1 / 3, params.dtype),
            rates.ceiling(problem, params),
        )

    def step(self, problem: Composite, state: State) -> State:
        rows = problem.rows
        assert rows is not None
        steps = state.rate / (rows.stiffness(state.params) * problem.metric**2)
        key = jax.random.fold_in(jax.random.key(self.seed), state.n_steps)
        draws = jax.random.randint(key, (rows.count, 1), 0, rows.count, jnp.int32)

        def update(now: State, row: Array) -> tuple[State, None]:
            eta, to_gradient = jax.vjp(lambda w: rows.predictor(w, row), now.params)
            slope = _slopes(rows, eta, row)
            (change,) = to_gradient(slope - now.slopes[row])
            return now._replace(
                params=problem.prox(now.params - steps * (change + now.average), steps),
                slopes=now.slopes.at[row].set(slope),
                average=now.average + change / rows.count,
            ), None

        moved, _ = lax.scan(update, state._replace(n_steps=state.n_steps + 1), draws)
        return rates.retreat_if_too_high(problem, state, moved)


def _slopes(rows: Rows, eta: Array, chosen: Array) -> Array:
    return jax.grad(lambda eta: jnp.sum(rows.loss(eta, chosen)))(eta)
