"""Choose a method, a window and a batch size from the shape of the problem and its penalty."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from jaxreg._runtime import even_share, is_concrete
from jaxreg._runtime.hardware import Tuning
from jaxreg.design import Storage
from jaxreg.engine.subproblem.active_newton import ActiveNewton
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.base import Subsolver
from jaxreg.engine.subproblem.conjugate_gradients import ConjugateGradients
from jaxreg.engine.subproblem.fista import FirstOrder
from jaxreg.engine.subproblem.qr_active_set import QRActiveSet
from jaxreg.engine.subproblem.spectral import Spectral
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.selective import Selective

# Each size compiles once, so there are few of them.
WORKING_SETS = (128, 256, 512, 768, 1024, 1536, 2048)
ALWAYS_ALL_COLUMNS = 256
TALL_ALL_COLUMNS = 512
TRACED_ALL_COLUMNS = 1024
LARGEST_SPARSE_SET = 512  # Larger ones serve only lanes on which FISTA is slow.
MAX_FACTORED = 6000  # The side of the largest matrix that is diagonalized.
MAX_SURVEYED = 2048  # Columns, as each fold then holds its whole Hessian.
FEWEST_SCREENED = 128  # Columns that are kept of a wide sparse matrix.
MAX_WINDOW = 128
JOINT_WINDOW = 3  # Times the usual window: the most outputs, over all its lanes, without pivoting.
# One Hessian and one ridge term serve alphas down to this share of the largest.
REACH = 1 / 3
ROUND_FLOPS = 2e10  # In the inner steps of one round, so that Ctrl-C is heard soon.
SHARED_HESSIAN_ROWS_PER_COLUMN = 50
SHARED_HESSIAN_MIN_ENTRIES = 500_000
THREADED_MIN_ENTRIES = 4096
SPARSE_ENTRY_COST = 10  # In entries of a dense product.
PIVOTING_FLOP_COST = 3  # In those of a product in single precision.
# Copies that a round holds at once: of a fold's row weights, and of its window's coefficients.
ROW_ARRAYS, WINDOW_ARRAYS = 6, 10


class Kind(Enum):
    LASSO = auto()
    RIDGE = auto()
    ELASTIC_NET = auto()  # Or one whose `l1_ratio` is traced.
    CUSTOM = auto()


def structure_of(penalty: Penalty, n_columns: int) -> tuple[Kind, np.ndarray | None]:
    """Its kind, and its unpenalized columns unless the factors are traced."""
    penalized = penalty._penalized(n_columns)
    free_columns = np.flatnonzero(~penalized) if is_concrete(penalized) else None
    if type(penalty) is not ElasticNet:
        return Kind.CUSTOM, free_columns
    if is_concrete(penalty.l1_ratio) and penalty.l1_ratio in (0, 1):
        return Kind.LASSO if penalty.l1_ratio == 1 else Kind.RIDGE, free_columns
    return Kind.ELASTIC_NET, free_columns


class Selection(NamedTuple):
    """What the choice of a method depends on, in a `Selective` penalty."""

    largest_block: int

    @staticmethod
    def of(penalty: Penalty) -> "Selection | None":
        if not isinstance(penalty, Selective):
            return None
        blocks = penalty._blocks
        largest = np.bincount(np.asarray(blocks)).max() if is_concrete(blocks) else len(blocks)
        return Selection(int(largest))


@dataclass(frozen=True)
class Plan:
    """What is known of a call before it runs, and what follows from that."""

    n: int
    p: int
    n_alphas: int
    least_squares: bool
    kind: Kind
    bounded: bool
    free_columns: np.ndarray | None  # The unpenalized ones; None if the factors are traced.
    traced: bool
    tuning: Tuning
    positive: bool = False  # Every alpha is known to be above zero.
    outputs: int | None = (
        None  # Of a multi-output model, whose `p` counts coefficients and intercepts.
    )
    collinear: bool = False  # A Gram matrix has lost directions that matter.
    stops: bool = False  # The path may end early.
    selection: Selection | None = None
    storage: Storage = Storage.DENSE
    entries: int | None = None  # The stored ones of a sparse `X`.

    @property
    def columns(self) -> int:
        """Of `X`."""
        return self.p if self.outputs is None else self.p // self.outputs - 1

    @property
    def _etas(self) -> int:
        return self.n * (self.outputs or 1)

    def for_free_columns(self) -> Self:
        """The plan for fitting the unpenalized columns alone."""
        return replace(self, n_alphas=1, kind=Kind.LASSO, bounded=True)

    @property
    def solves_zero_directly(self) -> bool:
        plain = self.least_squares and self.kind != Kind.CUSTOM and not self.bounded
        return plain and not self.positive

    @property
    def _factors_ridge(self) -> bool:
        side = self.p if self.rows_are_apart else min(self.n, self.p)
        most = WORKING_SETS[-1] if self.storage is Storage.SPARSE else MAX_FACTORED
        small = self.outputs is None and side <= most
        return self.kind == Kind.RIDGE and not self.bounded and small

    @property
    def rows_are_apart(self) -> bool:
        """On disk or on several devices, so that no matrix may pair them."""
        return self.storage in (Storage.STREAMED, Storage.SHARDED)

    @property
    def _iterates_ridge(self) -> bool:
        large = self.outputs is not None and self.p > ALWAYS_ALL_COLUMNS
        return self.kind == Kind.RIDGE and not self.bounded and large

    def method(self, n_folds: int, support: int = 0, slow: bool = False) -> Subsolver:
        """For lanes that use `support` columns. Under a trace that is unknown, so be generous."""
        n, p = self._etas, self.p
        if self.collinear and self.kind != Kind.CUSTOM:
            needed = p if self.kind == Kind.RIDGE else support
            if size := self._working_set(needed, slow=True):
                return QRActiveSet(size if size < p else None)
        if self._iterates_ridge:
            return ConjugateGradients(self._steps_per_round(self.n, n_folds))
        if self._factors_ridge:
            return Spectral(by_rows=p > max(n, ALWAYS_ALL_COLUMNS) and not self.rows_are_apart)
        if self.kind != Kind.CUSTOM:
            if self.traced or self.kind == Kind.RIDGE:
                support = min(n, p) if self.kind == Kind.LASSO else p
            if size := self._working_set(support, slow):
                return ActiveSet(size if size < p else None)
        elif self.selection is not None and self.outputs is None:
            block = self.selection.largest_block
            support = min(n * block, p) if self.traced else support
            # There must be room for a whole block to come into use.
            if size := self._working_set(support + block - 1, slow):
                return ActiveNewton(size if size < p else None)
        matrix_free = p > max(min(n, WORKING_SETS[-1]), ALWAYS_ALL_COLUMNS)
        matrix_free |= self.outputs is not None or self.storage is Storage.SPARSE
        return self.first_order(n_folds, matrix_free)

    def first_order(self, n_folds: int, matrix_free: bool) -> FirstOrder:
        steps = self._steps_per_round(self.n if matrix_free else self.p, n_folds)
        return FirstOrder(matrix_free, steps, self.tuning.steps_per_check)

    def steps_per_pivoting(self, pivoting: ActiveSet) -> float:
        """The hasty steps that take as long as a round's Hessian and tableau."""
        if self.storage is not Storage.DENSE:  # `_working_set` has already made that choice.
            return 0
        k = pivoting.working_set or self.p
        return PIVOTING_FLOP_COST * k**2 * (self.n + 2 * k) / (4 * self.n * self.p * self.window)

    def _working_set(self, support: int, slow: bool) -> int | None:
        """Its size, which may be all the columns; None if the support is too large for any."""
        n, p = self._etas, self.p
        whole, ample = TALL_ALL_COLUMNS if n >= p else ALWAYS_ALL_COLUMNS, min(self.n, 150)
        sizes = WORKING_SETS
        if self.storage is Storage.SPARSE:  # Its Hessians are dear, and its products cheap.
            whole, ample = WORKING_SETS[0], 0
            sizes = [size for size in sizes if size <= LARGEST_SPARSE_SET or slow]
        if p <= (TRACED_ALL_COLUMNS if self.traced else whole):
            return p
        needed = min(1.2 * max(support, ample) + 20, p)
        return next((min(size, p) for size in sizes if size >= needed), None)

    def _steps_per_round(self, rows: int, n_folds: int) -> int:
        step_flops = 8 * (SPARSE_ENTRY_COST * self.entries if self.entries else rows * self.p)
        step_flops *= n_folds * min(self.n_alphas, self.tuning.window)
        return int(np.clip(ROUND_FLOPS // step_flops, 100, 2000))

    @property
    def window(self) -> int:
        """The whole grid, where one exact model solves it in a single round."""
        if self.outputs is not None and (self._iterates_ridge or self.kind == Kind.CUSTOM):
            # The outputs fill the matrix products, and a near start is worth more.
            lanes = 1 if self._iterates_ridge else JOINT_WINDOW * self.tuning.window // self.outputs
            return min(self.n_alphas, self.tuning.window, max(lanes, 1))
        all_columns = self.kind == Kind.LASSO and self.method(1) == ActiveSet(None)
        exact = self.least_squares and (all_columns or self._factors_ridge)
        return min(self.n_alphas, MAX_WINDOW if exact and not self.stops else self._usual_window)

    @property
    def _usual_window(self) -> int:
        """A fold's lanes should share one sweep through a sparse matrix."""
        sparse = self.storage is Storage.SPARSE
        return min(self.tuning.window, self.tuning.sparse_lanes) if sparse else self.tuning.window

    @property
    def reach(self) -> float:
        """Zero where one Hessian is exact for every alpha."""
        ridge_in_tableau = self.kind in (Kind.RIDGE, Kind.ELASTIC_NET) and not self._factors_ridge
        return 0.0 if self.least_squares and not ridge_in_tableau else REACH

    @property
    def may_share_hessian(self) -> bool:
        """Folds of many rows have much the same Hessian, and it costs more than their gradients."""
        large = self.n * self.p >= SHARED_HESSIAN_MIN_ENTRIES
        tall = self.n >= SHARED_HESSIAN_ROWS_PER_COLUMN * self.p and self.p <= WORKING_SETS[-1]
        suits = self.outputs is None and not (self.least_squares or self.traced or self.collinear)
        return large and tall and self.n_alphas > 1 and suits

    @property
    def may_round_data(self) -> bool:
        """Whether a copy of `X` in single precision makes its passes faster."""
        return self.storage in (Storage.DENSE, Storage.SHARDED)

    @property
    def may_hurry(self) -> bool:
        """Whether a round may take `hasty` steps."""
        large = self.storage is Storage.SPARSE and self.p > WORKING_SETS[-1]
        # With one output, too few lanes share a pass over a dense `X` for it to beat pivoting.
        joint = self.storage is Storage.DENSE and self.outputs is not None
        # Single precision can neither land on a bound nor polish a lone fit.
        plain = self.kind != Kind.CUSTOM and not self.bounded and self.n_alphas > 1
        return (large or joint) and plain and not (self.traced or self.collinear)

    @property
    def may_survey(self) -> bool:
        """Whether all is summed block by block, so that a lane holds nothing for each row."""
        suits = self.outputs is None and self.p <= MAX_SURVEYED and not self.collinear
        return self.storage is Storage.STREAMED and suits

    @property
    def screens(self) -> bool:
        """Whether columns are left out of the rounds, and checked afterwards."""
        selects = self.kind in (Kind.LASSO, Kind.ELASTIC_NET) and self.outputs is None
        wide = self.storage is Storage.SPARSE and self.p > TALL_ALL_COLUMNS
        return selects and wide and not (self.traced or self.collinear)

    @property
    def stretch(self) -> int:
        """The alphas that are solved between two such checks."""
        return min(self.n_alphas, self._usual_window * (1 if self.least_squares else 2))

    def fold_groups(self, n_folds: int) -> np.ndarray:
        """Rows of folds whose models are solved side by side, as pivoting keeps one core busy."""
        spread = isinstance(self.method(n_folds), ActiveSet | ActiveNewton)
        spread |= self.storage is Storage.SPARSE
        # Devices must all run their programs in one order.
        spread &= not (self.traced or self.rows_are_apart)
        threads = self.tuning.threads if spread and self.n * self.p >= THREADED_MIN_ENTRIES else 1
        size = -(-n_folds // threads)
        return np.minimum(np.arange(-(-n_folds // size) * size), n_folds - 1).reshape(-1, size)

    def may_store_grams(self, n_folds: int, held_out: int | None) -> bool:
        """`held_out` counts each fold's rows, if they can be picked out of a dense `X`."""
        if self.storage is Storage.DENSE and held_out is None:
            return False
        size = 8 * self.p * (self.p + n_folds * min(held_out or self.p, self.p))
        most = MAX_FACTORED if self.storage is Storage.STREAMED else WORKING_SETS[-1]
        worthwhile = self.p <= min(self.n, most) and (
            self.rows_are_apart or self.n * self.p >= 100_000
        )
        suits = self.least_squares and self.outputs is None and not self.traced
        return suits and worthwhile and size <= self.budget

    @property
    def budget(self) -> int:
        """Bytes for the state of the lanes. Batches that are too small cost passes or products."""
        if self.storage is Storage.STREAMED:
            return self.tuning.memory // 4
        if self.storage is Storage.SPARSE:
            return max(4 * self.tuning.lane_bytes, 32 * (self.entries or 0))
        return max(self.tuning.lane_bytes, 4 * self.n * self.columns)

    def folds_per_batch(self, n_folds: int) -> int:
        """Batches are of one size, so that they share their compiled programs."""
        return n_folds if self.traced else even_share(n_folds, self._most_folds)

    @property
    def _most_folds(self) -> int:
        by_row = (2 if self.may_survey else ROW_ARRAYS) * self._etas
        numbers = by_row + (WINDOW_ARRAYS * self.window + self.n_alphas) * self.p
        numbers += self.entries or 0  # A fold may square or round those of a sparse `X`.
        return self.budget // (8 * numbers)

    def studies_per_batch(self, n_studies: int, n_folds: int) -> int:
        """For studies of `n_folds` each. They share a batch only if they fit into it whole."""
        return even_share(n_studies, self._most_folds // n_folds)

    @property
    def lanes_per_pass(self) -> int:
        """For passes that hold a few arrays of all rows or all columns for each lane."""
        most = self.budget // (8 * 8 * (self._etas + self.p))
        if self.storage is Storage.SPARSE and most >= self.tuning.sparse_lanes:
            return min(self.n_alphas, self.tuning.sparse_lanes)
        return even_share(self.n_alphas, most)

    @property
    def lanes_per_certificate(self) -> int:
        return self.n_alphas if self.may_survey else self.lanes_per_pass
