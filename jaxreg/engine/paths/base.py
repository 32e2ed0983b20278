"""What a path solver is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, namespace
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.plan import Plan


class Stop(NamedTuple):
    max_features: Int[AnyArray, ""]
    # For each entry of a fit's vector. A multi-output model has a row for each output.
    penalized: Bool[AnyArray, "outputs width"]
    length: Int[AnyArray, ""]  # The most alphas to solve in any case.
    leads: Int[AnyArray, " grids"] = np.zeros(1, np.int32)  # The folds whose fits are counted.

    def exceeded(self, coef: Float[AnyArray, "*lanes p"]) -> Bool[AnyArray, "*lanes"]:
        in_use = coef.reshape(-1, *self.penalized.shape) != 0
        count = (in_use & self.penalized[None]).any(1).sum(1)
        return count.reshape(coef.shape[:-1]) > self.max_features

    def n_within(self, coef: Float[AnyArray, "*paths lanes p"]) -> AnyArray:
        """How many lanes come before the first that exceeds the limit."""
        xp = namespace(self, coef)
        return xp.sum(xp.cumsum(self.exceeded(coef), -1) == 0, -1)

    def reached(self, coef: Float[AnyArray, "folds lanes p"], done: AnyArray) -> AnyArray:
        """Whether every path ends within the first `done` lanes, which are the finished ones."""
        return (self.n_within(coef[self.leads]) < done).all() | (self.length <= done)


class Limits(NamedTuple):
    tol: AnyArray
    max_iter: AnyArray
    stop: Stop | None = None


class Start(NamedTuple):
    """A point to start from for each alpha, on the centred problem."""

    coef: Float[Array, "lanes p"]
    intercept: Float[Array, " lanes"]


class Job(NamedTuple):
    plan: Plan
    batch: Batch
    alphas: Float[AnyArray, "folds grid"]  # From largest to smallest.
    limits: Limits  # Lanes beyond its `stop` may come back holding anything.
    start: Start | None = None
    moments: Moments | None = None
    solver: Any = None  # The user's.
    on_progress: Callable[[int], None] = lambda done: None  # Is told how many alphas are done.
    padding: int = 0  # So many of the last alphas are not solved, and their lanes hold anything.


PathSolver = Callable[[Job], Lanes]
