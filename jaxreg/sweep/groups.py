"""A group of paths on one grid, and a batch of its paths before and after it is solved."""

import operator
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, T, even_share, namespace, program
from jaxreg.engine.hessian.collinearity import Lost
from jaxreg.engine.hessian.grams import FoldSums, HeldOut, Moments, fold_sums, keeps_digits
from jaxreg.engine.objective.batch import Batch, Lanes, Task
from jaxreg.engine.objective.certificate import Certificate
from jaxreg.engine.paths.base import Limits
from jaxreg.engine.route import choose_route, may_store_grams
from jaxreg.engine.traced import traced_fold_sums
from jaxreg.inputs.placement import pad, rows_to_device
from jaxreg.results import Fit
from jaxreg.sweep import reporting
from jaxreg.sweep.request import Request
from jaxreg.sweep.targets import Target


class Folds(Protocol):
    def __len__(self) -> int: ...

    def training_counts(self, fold: int) -> AnyArray:
        """How often each row is among the fold's training rows."""
        ...

    def held_out(self, weight: AnyArray) -> HeldOut | None: ...


class PathGroup:
    """Path 0 is fitted to all rows of the request's weight, and path `k + 1` to fold `k`'s.

    Each outer fold of a nested cross-validation is a group. Other calls have just one.
    """

    # For the target in hand. Path 0 sets them for the paths that follow.
    alphas: AnyArray  # From the largest to the smallest, and then any padding.
    restore: AnyArray  # Indexes that order into the user's, less the padding.
    width: AnyArray | None  # Of a loss that lacks one, on all rows. Every fold is scored by it.
    limits: Limits
    _kept_sums: FoldSums | None = None

    def __init__(self, request: Request, folds: Any = None, shared: dict | None = None) -> None:
        """`folds` are `Folds`, or None. Other models on the same folds may have `shared` too."""
        self._shared = shared
        tall = not request.plan.traced and request.shape[1] < np.count_nonzero(request.weight)
        self.request, self.folds, self.n_paths = request, folds, 1 + len(folds or ())
        self.plan = replace(request.plan, tall=bool(tall))
        self.shares_targets = choose_route(self.plan).targets is not None
        self._must_warn = request.options.standardize is None and not request.plan.traced

    def batches(self, most: int) -> list[tuple[range, int]]:
        """The paths of each, and the size that all are padded to."""
        paths = range(self.n_paths)
        size = len(paths) if self.plan.traced else even_share(len(paths), most)
        return [(paths[first : first + size], size) for first in paths[::size]]

    def weights(self, paths: range | None = None, size: int | None = None) -> Array:
        """Of each row in each of `paths`, or in all. The last is repeated up to `size` of them."""
        request, paths = self.request, paths or range(self.n_paths)
        padded = [min(paths.start + i, paths[-1]) for i in range(size or len(paths))]
        everyone = np.ones(request.shape[0], bool)
        counts = [self.folds.training_counts(path - 1) if path else everyone for path in padded]
        if (by_class := request.class_weights) is not None:
            counts = [own * by_class.by_row(request.weight * own) for own in counts]
        factors = request.weight[None], namespace(counts).stack(counts)
        beside_X = partial(rows_to_device, n_rows=self.plan.n, container=request.container, fill=0)
        if self.plan.tuning.is_host or self.plan.traced:
            return beside_X(operator.mul(*factors))
        return _product(*map(beside_X, factors))  # The counts are an eighth as much to send.

    def stores_grams(self, size: int) -> bool:
        return may_store_grams(self.plan, size, self._held_out if size == self.n_paths else None)

    def fold_sums(self, batch: Batch, weights: Array) -> FoldSums | None:
        """None where they would not pay, or are known to lose accuracy."""
        if not (self.stores_grams(len(weights)) and (self.plan.traced or keeps_digits(batch))):
            return None
        if len(weights) == self.n_paths:
            return self._kept_sums or self.once("sums", partial(self._sums, weights))
        return self._sums(weights)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For all models on these folds."""
        if self._shared is None:
            return compute()
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def keep_sums(self) -> None:
        """Under a trace, ahead of a loop over the targets, which all share them."""
        if self.stores_grams(self.n_paths):
            self._kept_sums = self._sums(self.weights())

    def _sums(self, weights: Array) -> FoldSums:
        X, held_out = self.request.task.X, self._held_out if len(weights) == self.n_paths else None
        if self.plan.traced:
            return traced_fold_sums(self.plan, X, weights, held_out)
        return fold_sums(X, weights, held_out)

    def for_request(self, request: Request) -> "PathGroup":
        """A copy, for another target."""
        own = copy(self)
        own.request, own.plan = request, replace(self.plan, n_targets=request.plan.n_targets)
        return own

    @cached_property
    def _held_out(self) -> HeldOut | None:
        return self.once(
            "held out", lambda: self.folds and self.folds.held_out(self.request.weight)
        )

    def choose_grid(self, batch: Batch, ends: Callable[[], Sequence[AnyArray]]) -> None:
        """From the batch that holds path 0. `ends` is as in `Grid.descending`."""
        request, self.limits = self.request, self.request.limits
        alphas, self.restore = request.grid.descending(ends)
        self.alphas = pad(alphas.astype(request.container.working_dtype), self.plan.n_alphas)
        if self._must_warn and self.alphas.any():
            self._must_warn, penalized = False, np.ones(request.shape[1], bool)
            penalized[request.free_columns] = False
            variance = np.asarray(batch.variance)[0, : len(penalized)]
            reporting.warn_if_scales_differ(variance, penalized, request.feature_names)


@program()
def _product(weight: Array, counts: Array) -> Array:
    return weight * counts


@dataclass(frozen=True)
class Posed:
    group: PathGroup
    index: int  # Of the target.
    target: Target
    paths: range  # The batch may go on with padding.
    task: Task
    weights: Array
    batch: Batch
    moments: Moments | None
    lost: Lost | None


@dataclass(frozen=True)
class Solved(Posed):
    lanes: Lanes
    alphas: AnyArray  # The group's, with repeats beyond a stop.
    objective: AnyArray | None  # Under a trace, a stand-in with the objectives' derivatives.
    certificate: Certificate | None  # Of path 0, if it came with those of other targets.
    stopped: AnyArray = np.False_  # By `max_features`.
    blend: int = 0  # The place of its gamma.
    relaxed: bool = False  # Then nearness to the penalized minimum proves nothing.

    @cached_property
    def fitted(self) -> Lanes:
        """The lanes, with an axis of outputs in a multi-output model's coefficients."""
        batch, lanes = self.batch, self.lanes
        coef, intercept = batch.problem.unpacked(batch.regularizer, self.alphas, *lanes[:2])
        return lanes._replace(coef=coef, intercept=intercept)


class Paths(NamedTuple):
    """What is kept of a group, for one gamma. One target has no axis of its own."""

    fit: Fit  # To all rows: `(alphas, targets)`.
    status: AnyArray
    stopped: AnyArray  # For each target: `max_features` ended its path.
    scores: Any = None  # `(folds, alphas, targets)`.
    variance: AnyArray | None = None  # Of each column.
