"""Mini-batch gradient descent (Robbins and Monro, 1951), under any optax optimizer."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import pytree, static
from jaxreg._runtime.snapshots import Snapshot, floats, of_optimizer
from jaxreg.solvers import rates
from jaxreg.solvers.base import Composite
from jaxreg.solvers.solver import Needs, Solver, check_whole_number


class State(NamedTuple):
    params: Array
    n_steps: Array
    optimizer: Any
    rate: Array  # This and `ceiling` serve only when no optimizer is given.
    ceiling: Array


@pytree
class Stochastic(Solver):
    """Update from a few rows at a time. One step is a pass over all rows, in a fresh order.

    The penalty enters by its gradient, or for `L1` by the sign rule, so there are no exact zeros.

    Args:
        optimizer: Such as `optax.adam(1e-2)`. None is SGD from a safe rate that shrinks as
            `1 / updates`.
        batch_size: The rows in each update.
        seed: Of the order of the rows.
        record: Keep the objective after each pass in `Fit.history`.
    """

    optimizer: Any = static(default=None)
    batch_size: int = static(default=32)
    seed: int = 0

    needs: ClassVar[Needs] = Needs.SUBGRADIENT
    samples_rows: ClassVar[bool] = True
    default_max_iter: ClassVar[int] = 1000

    @property
    def as_written(self) -> bool:
        return self.optimizer is not None

    def snapshot(self) -> Snapshot | None:
        return None if self.optimizer is None else of_optimizer(self.optimizer, floats(2))

    def check_settings(self) -> None:
        given = self.optimizer
        if given is not None and not (hasattr(given, "init") and hasattr(given, "update")):
            raise TypeError(f"optimizer is {given!r}. Pass one such as optax.sgd(0.01), or None.")
        check_whole_number("batch_size", self.batch_size, 1)
        if not isinstance(self.seed, Array):
            check_whole_number("seed", self.seed, 0)

    def init(self, problem: Composite, params: Array) -> State:
        assert problem.rows is not None
        n_steps, unused = jnp.zeros((), jnp.int32), jnp.zeros((), params.dtype)
        if self.as_written:
            return State(params, n_steps, self.optimizer.init(params), unused, unused)
        # A batch curves as all rows do, plus its stiffest row's share.
        by_row = problem.rows.stiffness(params) / min(self.batch_size, problem.rows.count)
        rate = 1 / (1 + rates.largest_curvature(problem, params) + by_row)
        return State(params, n_steps, None, rate, rates.ceiling(problem, params))

    def step(self, problem: Composite, state: State) -> State:
        rows = problem.rows
        assert rows is not None
        size = min(self.batch_size, rows.count)
        n_batches = -(-rows.count // size)
        key = jax.random.fold_in(jax.random.key(self.seed), state.n_steps)
        order = jax.random.permutation(key, rows.count)

        def update(batch: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            params, optimizer = carry
            # The last batch is filled from the first, so that all are of one size.
            chosen = order[(batch * size + jnp.arange(size)) % rows.count]
            gradient = jax.grad(lambda w: jnp.mean(rows.loss(rows.predictor(w, chosen), chosen)))
            slope = gradient(params) + problem.penalty_slope(params)
            if self.as_written:
                move, optimizer = self.optimizer.update(slope, optimizer, params)
                return params + move.astype(params.dtype), optimizer
            n_updates = state.n_steps.astype(params.dtype) * n_batches + batch
            return params - rates.decayed(state.rate, n_updates) / problem.metric**2 * slope, None

        params, optimizer = lax.fori_loop(0, n_batches, update, (state.params, state.optimizer))
        moved = state._replace(params=params, n_steps=state.n_steps + 1, optimizer=optimizer)
        return moved if self.as_written else rates.retreat_if_too_high(problem, state, moved)
