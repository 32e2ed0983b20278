"""Run a solver that the user chose, on all lanes at once."""

from collections.abc import Callable
from typing import Any

from jaxreg._jax import AnyArray
from jaxreg.engine.batch import Batch, Lanes
from jaxreg.engine.path import Limits, Start
from jaxreg.engine.plan import Plan
from jaxreg.penalties import Penalty


def check_solver(solver: Any, plan: Plan, penalty: Penalty) -> None:
    raise TypeError(f"solver is {solver!r}. Pass an object from jaxreg.solvers, or None.")


def centres_data(solver: Any) -> bool:
    return True


def solve_lanes(
    solver: Any,
    plan: Plan,
    batch: Batch,
    alphas: AnyArray,
    limits: Limits,
    start: Start | None,
    on_progress: Callable[[int], None],
) -> Lanes:
    raise NotImplementedError
