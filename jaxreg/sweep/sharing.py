"""Choose how targets share their work, and how much is taken on at a time."""

from enum import Enum, auto

import numpy as np

from jaxreg._runtime import even_share
from jaxreg.design import Storage
from jaxreg.engine.plan import ROW_ARRAYS, WINDOW_ARRAYS, WORKING_SETS, Kind, Plan
from jaxreg.engine.subproblem.spectral import Spectral
from jaxreg.sweep.request import Request

# With fewer targets, or fewer coefficients over all of them, pivoting on each in turn is as fast.
MIN_SPLIT_TARGETS, MIN_SPLIT_COEFFICIENTS = 8, 1024
BLOCK_ARRAYS = 4  # Copies of a block's coefficients, at all alphas, that are held at once.
FACTOR_ARRAYS = 4  # Matrices that a fold holds while it is factored.
FOLDS_SOLVED_AT_ONCE = 2  # Products use every core, so more would only cost memory.
PASS_ARRAYS = 8  # Arrays that a pass over lanes holds for each of them.
MIN_PASS_LANES = 200  # Fewer leave a matrix product short of its full speed.


class Route(Enum):
    BY_COLUMNS = auto()
    BY_ROWS = auto()
    ADMM = auto()


def route_for(request: Request) -> Route | None:
    """None where each target is better solved on its own."""
    plan, n_targets, given = request.plan, len(request.targets), request.grid.values
    if plan.traced or not plan.least_squares or plan.kind == Kind.CUSTOM or request.solver:
        return None
    if plan.storage is not Storage.DENSE:  # Held-out rows would be made dense, on one device.
        return None
    has_free, method = np.asarray(request.free_columns).size > 0, plan.method(1)
    tall = request.shape[1] < np.count_nonzero(request.weight) and plan.p <= WORKING_SETS[-1]
    unpenalized = given is not None and not given.any()
    if isinstance(method, Spectral) or (unpenalized and not plan.bounded):
        if plan.stops:
            return None
        if method == Spectral(by_rows=True):
            return None if has_free or (given is not None and not given.all()) else Route.BY_ROWS
        return Route.BY_COLUMNS if n_targets > 1 and (tall or not unpenalized) else None
    lower, upper = request.bounds
    rests_at_zero = np.all((lower <= 0) & (upper >= 0)) and not (has_free and plan.bounded)
    many = n_targets >= MIN_SPLIT_TARGETS and n_targets * plan.p >= MIN_SPLIT_COEFFICIENTS
    return Route.ADMM if tall and rests_at_zero and many else None


def target_blocks(plan: Plan, n_targets: int) -> np.ndarray:
    """Rows of targets to solve side by side. The last target fills up the last row."""
    numbers = BLOCK_ARRAYS * plan.n_alphas * plan.p + ROW_ARRAYS * plan.n
    size = even_share(n_targets, plan.budget // (8 * numbers))
    return np.minimum(np.arange(0, n_targets, size)[:, None] + np.arange(size), n_targets - 1)


def paths_per_batch(plan: Plan, n_paths: int) -> int:
    numbers = ROW_ARRAYS * plan.n + WINDOW_ARRAYS * plan.p
    return even_share(n_paths, plan.budget // (8 * numbers))


def folds_factored_at_once(plan: Plan) -> int:
    room = plan.budget // (8 * FACTOR_ARRAYS * plan.p * min(plan.n, plan.p))
    return max(min(plan.tuning.threads, room), 1)


def alphas_per_pass(plan: Plan, n_targets: int, width: int) -> int:
    """For a pass over a block of targets that holds `width` numbers in each array of a lane."""
    cached = max(plan.tuning.block_bytes // (8 * width), MIN_PASS_LANES)
    lanes = min(cached, plan.budget // (8 * PASS_ARRAYS * width))
    return even_share(plan.n_alphas, lanes // n_targets)
