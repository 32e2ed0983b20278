"""What is known of a call before it runs. `route.py` chooses from this alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from jaxreg._runtime.hardware import LARGEST_SIDE, Tuning
from jaxreg.design import Costs
from jaxreg.penalties.base import Structure

MOST_FILLED_FLOPS = 1e12  # To factor a sparse matrix as a dense one.
WORKING_SETS = (128, 256, 512, 768, 1024, 1536, LARGEST_SIDE)  # Few, as each size compiles once.
# By timing: up to so many columns, choosing among them costs more than it saves.
ALWAYS_ALL_COLUMNS, TALL_ALL_COLUMNS, TRACED_ALL_COLUMNS = 256, 512, 1024
LARGEST_SPARSE_SET = 512  # By timing. Larger ones serve only lanes on which FISTA is slow.
# Under a sharp loss only one lane gains from a round. On less data the others cost too little to
# be worth a second set of programs.
LONE_LANE_ENTRIES = 100_000
MAX_WINDOW = 128  # The default grid, whole.
SLOW_AGE = 8  # Rounds at the front of the window, where Newton's method needs two or three.
LEAST_GAIN = 1.25  # For another size of subsolver. Its square is for another kind.
ROUND_FLOPS = 2e10  # In the inner steps of one round: about a second, so that Ctrl-C is heard.
SPARSE_ENTRY_COST = 10  # In entries of a dense product, by timing.


class Progress(NamedTuple):
    """What the rounds so far have shown."""

    support: int = 0  # The most columns that any fold's lanes have used between them.
    entering: int = 0  # Further columns that violate the KKT conditions at the start.
    age: int = 0  # Rounds that the lane at the front of the window has had there.
    was_slow: bool = False
    steps: float | None = None  # That a first-order subsolver needs in a round, once it has tried.
    straggled: int = 0  # Rounds in a row that `ADMMNewton` has left unfinished.
    last: object = None  # The last round's subsolver.

    @property
    def slow(self) -> bool:
        return self.age >= SLOW_AGE

    def bias(self, subsolver: object) -> float:
        """On its cost. A change of subsolver compiles, so it must promise a clear gain."""
        return (
            1
            if subsolver == self.last
            else LEAST_GAIN ** (1 + (type(subsolver) is not type(self.last)))
        )


@dataclass(frozen=True)
class Plan:
    n: int
    p: int  # In a multi-output model, this counts every output's coefficients and intercept.
    n_alphas: int
    least_squares: bool
    penalty: Structure
    bounded: bool
    traced: bool
    tuning: Tuning
    costs: Costs = Costs()  # noqa: RUF009
    entries: int | None = None  # The stored ones of a sparse `X`.
    outputs: int | None = None  # Of a multi-output model.
    tasks_alike: bool = False  # They all have one Hessian, which is constant.
    coupled: bool = False  # The loss takes all rows at once, and its Hessian pairs them.
    positive: bool = False  # Every alpha is known to be above zero.
    unpenalized: bool = False  # Every alpha is known to be zero.
    stops: bool = False  # The path may end early.
    given_solver: bool = False
    relaxed: bool = False
    n_targets: int = 1
    zero_is_free: bool = False  # Zero is within the bounds, and unpenalized columns have none.

    # The rest is read from the data. A trace can only hope for it, as in `stages.py`.
    hopeful: bool = False
    tall: bool = False  # There are more rows of positive weight than columns.
    n_folds: int = 1  # In the batch, counting each target's.
    n_joined: int = 1  # The targets or models in the batch, whose folds lie end to end.
    collinear: bool = False  # A Gram matrix has lost directions that matter.
    stores_grams: bool = False
    folds_alike: bool = False  # One Hessian can serve all of a target's.
    stores_hessian: bool = False  # The round's source holds it whole, so a block is only a copy.
    suits_float32: bool = False
    robust: bool = False  # These two are as in `Baseline`.
    sharp: bool = False

    @property
    def columns(self) -> int:
        """Of `X`."""
        return self.p if self.outputs is None else self.p // self.outputs - 1

    @property
    def etas(self) -> int:
        return self.n * (self.outputs or 1)

    @property
    def quadratic(self) -> bool:
        """Whether the loss is its own model."""
        return self.least_squares or self.tasks_alike

    @property
    def blind(self) -> bool:
        """Whether one route must serve whatever the rounds may meet."""
        return self.traced and not self.hopeful

    @property
    def leads(self) -> np.ndarray:
        """The first fold of each target in the batch."""
        return np.arange(0, self.n_folds, self.n_folds // self.n_joined)

    @property
    def is_plain_ridge(self) -> bool:
        return self.penalty.is_ridge and not self.bounded

    @property
    def zeros_by_qr(self) -> bool:
        """Whether any alpha of zero is solved apart from the others."""
        plain = self.least_squares and self.penalty.is_net and not self.bounded
        # A factorization fills in what is sparse, and a column of many levels makes it take hours.
        tall_and_sparse = self.costs.per_entry and self.n > self.p
        too_dear = tall_and_sparse and self.n * self.p**2 > MOST_FILLED_FLOPS
        return plain and not (self.positive or self.given_solver or too_dear)

    @property
    def window(self) -> int:
        """The usual one. A fold's lanes should share one sweep through a sparse matrix."""
        if self.sharp and self.tuning.is_host and self.n * self.p >= LONE_LANE_ENTRIES:
            return 1
        most = self.tuning.sparse_lanes if self.costs.per_entry else self.n_alphas
        return min(self.n_alphas, self.tuning.window, most)

    @property
    def budget(self) -> int:
        """Bytes for the state of the lanes. Batches that are too small cost passes or products."""
        if self.costs.rereads:
            return self.tuning.memory // 4
        if self.costs.per_entry:
            return max(4 * self.tuning.lane_bytes, 32 * (self.entries or 0))
        return max(self.tuning.lane_bytes, 4 * self.n * self.columns)

    def largest_support(self) -> int:
        return min(self.etas, self.p) if self.penalty.is_lasso else self.p

    def support_foreseen(self, progress: Progress) -> int:
        if self.penalty.is_ridge:
            return self.p
        return min(progress.support + progress.entering, self.largest_support())

    def as_lasso(self) -> Self:
        """For alphas of zero, at which any penalty is one."""
        return replace(self, penalty=Structure(l1=True, free=self.penalty.free))

    def working_set(self, support: int, slow: bool) -> int | None:
        """Its size, which may be all the columns; None if the support is too large for any."""
        whole = TALL_ALL_COLUMNS if self.etas >= self.p else ALWAYS_ALL_COLUMNS
        sizes, ample = WORKING_SETS, min(self.n, 150)
        if self.costs.per_entry:  # Its Hessians are dear, and its products cheap.
            whole, ample = WORKING_SETS[0], 0
            sizes = [size for size in sizes if size <= LARGEST_SPARSE_SET or slow]
        if self.p <= (TRACED_ALL_COLUMNS if self.blind else whole):
            return self.p
        needed = min(1.2 * max(support, ample) + 20, self.p)
        return next((min(size, self.p) for size in sizes if size >= needed), None)

    def steps_per_round(self, rows: int) -> int:
        """For inner steps that each multiply by a matrix of so many rows."""
        step_flops = 8 * (SPARSE_ENTRY_COST * self.entries if self.entries else rows * self.p)
        step_flops *= self.n_folds * min(self.n_alphas, self.tuning.window)
        return int(min(max(ROUND_FLOPS // step_flops, 100), 2000))
