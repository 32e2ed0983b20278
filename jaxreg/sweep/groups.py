"""What a sweep is given, and what it yields."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray
from jaxreg.engine.hessian.collinearity import Lost
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.multi_output_lanes import by_output
from jaxreg.engine.paths.many_targets.base import Solution
from jaxreg.engine.paths.solve import HeldOut
from jaxreg.results import Fit
from jaxreg.sweep.request import Request
from jaxreg.sweep.targets import Target


class Folds(Protocol):
    def __len__(self) -> int: ...

    def training_counts(self, fold: int) -> AnyArray:
        """How often each row is among the fold's training rows."""
        ...

    def held_out(self, weight: AnyArray) -> HeldOut | None: ...


@dataclass(frozen=True)
class Solved:
    """A batch of paths. Path 0 is fitted to all rows, and path `k + 1` to fold `k`'s."""

    paths: range  # The batch may go on with padding.
    batch: Batch
    moments: Moments | None
    lost: Lost | None
    lanes: Lanes  # From the largest alpha to the smallest.
    alphas: AnyArray  # In that order too.
    restore: AnyArray  # Indexes that order into the user's.
    objective: AnyArray | None  # Under a trace, a stand-in with the objectives' derivatives.
    width: AnyArray | None  # Of a loss that lacks one, on all rows. Every fold is scored by it.
    stopped: AnyArray = np.False_  # By `max_features`, so that the last lanes are repeats.
    blended: bool = False  # Relaxed, so nearness to the penalized minimum proves nothing.

    @cached_property
    def fitted(self) -> Lanes:
        """The lanes, with an axis of outputs in a multi-output model's coefficients and intercepts."""
        if not isinstance(self.batch.problem, MultiOutput):
            return self.lanes
        return by_output(self.batch, self.alphas, self.lanes)


class Scorer(Protocol):
    """Reduces the folds' fits to what is kept of them, which may be any pytree."""

    def of_batch(self, request: Request, target: Target, solved: Solved) -> Any:
        """With the axes `(folds, alphas)`."""
        ...

    def held_out_rows(self, request: Request, fold: int) -> np.ndarray: ...

    def of_block(
        self, request: Request, fold: int, targets: np.ndarray, features: Array, found: Solution
    ) -> Any:
        """With the axes `(alphas, targets)`, from the `features` of the held-out rows."""
        ...


class Study(NamedTuple):
    """Paths on one grid: the first is fitted to all rows of `weight`, and the rest to its folds.

    Each outer fold of a nested cross-validation is a study. Other calls have just one.
    """

    weight: AnyArray
    folds: Folds | None = None
    scorer: Scorer | None = None

    @property
    def n_paths(self) -> int:
        return 1 + (len(self.folds) if self.folds else 0)

    def asked_by(self, request: Request) -> Request:
        return replace(request, weight=self.weight)


class Paths(NamedTuple):
    """Those of one penalty, or one gamma. Those of one target have no axis for it."""

    fit: Fit  # To all rows: `(alphas, targets)`.
    status: AnyArray
    stopped: AnyArray  # For each target: `max_features` ended its path.
    scores: Any  # `(folds, alphas, targets)`; None without folds.
