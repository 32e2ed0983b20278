"""Run one of `solvers` until a verdict: the part that linear models and `minimize` share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, to_host
from jaxreg.engine.objective.batch import Status, first_verdict
from jaxreg.solvers.base import Composite, iterate
from jaxreg.solvers.solver import Solver

MAX_IDLE_STEPS = 200  # Without a move, before it has stalled. Backtracking may need many at first.
FIRST_BLOCK_STEPS, BLOCK_SECONDS = 4, 0.1  # Steps double up to that, so Ctrl-C is heard soon.


class Run(NamedTuple):
    state: Any  # The solver's own.
    seen: Any  # The supervisor's own.
    n_iter: Array
    n_idle: Array
    status: Array


@dataclass(frozen=True)
class Supervisor(ABC):
    solver: Solver
    tol: Any
    max_iter: Any

    @abstractmethod
    def judge(self, problem: Composite, run: Run) -> tuple[Any, list[tuple[Array, Status]]]:
        """After a step: what is now `seen`, and conditions with their verdicts, strongest first."""

    def begun(self, problem: Composite, params: Array, seen: Any, status: Array) -> Run:
        zero = jnp.zeros((), jnp.int32)
        return Run(self.solver.init(problem, params), seen, zero, zero, status.astype(jnp.int32))

    def step(self, problem: Composite, run: Run) -> Run:
        state = self.solver.step(problem, run.state)
        # A schedule may rest and then resume.
        idle = jnp.all(state.params == run.state.params) & (not self.solver.as_written)
        run = Run(state, run.seen, run.n_iter + 1, jnp.where(idle, run.n_idle + 1, 0), run.status)
        seen, verdicts = self.judge(problem, run)
        verdicts += [(run.n_iter >= self.max_iter, Status.OUT_OF_STEPS)]
        verdicts += [(run.n_idle >= MAX_IDLE_STEPS, Status.STALLED)]
        return run._replace(seen=seen, status=first_verdict(run.status, *verdicts))

    def advance(self, problem: Composite, run: Run, n_steps: Array) -> Run:
        return iterate(self, problem, run, lambda run: run.status != Status.RUNNING, n_steps)[0]


def in_blocks(advance: Callable[[Run, AnyArray], Run], runs: Run, most: int = 2**30) -> Run:
    """From the host: `runs = advance(runs, n_steps)`, until none is running."""
    n_steps = FIRST_BLOCK_STEPS
    while (to_host(runs.status) == Status.RUNNING).any():
        began = time.perf_counter()
        runs = jax.block_until_ready(advance(runs, np.int32(n_steps)))
        if time.perf_counter() - began < BLOCK_SECONDS:
            n_steps = min(2 * n_steps, most)
    return runs
