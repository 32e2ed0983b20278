"""What the iterative solvers share: their settings, and which problems each can take."""

import numbers
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxreg._runtime import is_concrete, pytree, static
from jaxreg._runtime.snapshots import Snapshot
from jaxreg.penalties import Penalty
from jaxreg.solvers.base import Composite


class Needs(Enum):
    """How a solver uses the penalty."""

    GRADIENT = auto()
    SUBGRADIENT = auto()
    PROX = auto()


@pytree
class Solver:
    """A state, whose `params` are the current point, and a step. `base.iterate` runs it."""

    record: bool = static(default=False, kw_only=True)
    _snapshot: Snapshot | None = static(default=None, kw_only=True, repr=False)

    needs: ClassVar[Needs]
    samples_rows: ClassVar[bool] = False  # Then a step is a pass over `Composite.rows`.
    default_max_iter: ClassVar[int] = 100_000

    @property
    def as_written(self) -> bool:
        """The user chose the length of the steps, so nothing may be centred or rescaled."""
        return False

    def init(self, problem: Composite, params: Array) -> Any:
        raise NotImplementedError

    def step(self, problem: Composite, state: Any) -> Any:
        raise NotImplementedError

    def snapshot(self) -> Snapshot | None:
        """Of any function of the user's that it holds."""
        return None

    def check_settings(self) -> None:
        """Raise if the solver's own fields are invalid."""

    def check(self, penalty: Penalty | None, bounded: bool = False) -> None:
        """Raise unless this solver can minimize such a problem. None is no penalty."""
        self.check_settings()
        if self.needs is Needs.PROX:
            return
        name, remedy = type(self).__name__, "Use solvers.ProximalGradient() or solver=None"
        if bounded:
            raise ValueError(f"{name} cannot keep coefficients within bounds. {remedy}.")
        if penalty is not None and penalty._may_be_infinite:
            raise ValueError(f"{name} cannot keep coefficients in a ball or in order. {remedy}.")
        if self.needs is Needs.GRADIENT and penalty is not None and not penalty.smooth:
            raise ValueError(
                f"{name} needs a smooth penalty, such as penalties.L2(), and an L1 term has no "
                f"gradient at zero. {remedy}, or solvers.Subgradient() for the sign rule. If the "
                "penalty is your own and is smooth, give it the attribute `smooth = True`."
            )


def check_learning_rate(rate: Any) -> None:
    if rate is None or not is_concrete(rate):
        return
    if callable(rate):
        raise TypeError(
            "learning_rate is a function, but this solver takes a number or None. For a schedule, "
            "use solvers.Subgradient(schedule) or solvers.Stochastic(optax.sgd(schedule))."
        )
    if np.ndim(rate) != 0 or np.asarray(rate).dtype.kind not in "iuf" or not 0 < rate < np.inf:
        raise ValueError(
            f"learning_rate is {rate!r}. Give one positive number, or None to find a safe one."
        )


def check_whole_number(name: str, value: Any, least: int) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) < 2**31:
        raise ValueError(f"{name} is {value!r}. Give a Python int from {least} to 2**31 - 1.")
