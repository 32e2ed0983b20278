"""How much is taken on at a time. Parts are of one size, so that they share compiled programs."""

import numpy as np

from jaxreg._runtime import even_share, padded_rows
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import choose_route, fuses_passes

# Copies that are held at once, as counted in the code.
ROW_ARRAYS, WINDOW_ARRAYS = 6, 10  # In a round: of a fold's row weights, and of its window.
BLOCK_ARRAYS = 4  # Of a block of targets' coefficients, at all alphas.
FACTOR_ARRAYS = 4  # Of a fold's matrix, while it is factored.
PASS_ARRAYS = 8  # Of each lane, in a pass over the rows.
SOLVER_ARRAYS = 48  # Of a lane's coefficients, in a given solver. L-BFGS has the most.
MIN_PASS_LANES = 200  # By timing: fewer leave a matrix product short of its full speed.


def most_folds(plan: Plan) -> int:
    """In a batch that goes through the rounds."""
    by_row = (2 if fuses_passes(plan) else ROW_ARRAYS) * plan.etas
    numbers = by_row + (WINDOW_ARRAYS * choose_route(plan).window + plan.n_alphas) * plan.p
    numbers += plan.entries or 0  # A fold may square or round those of a sparse `X`.
    return plan.budget // (8 * numbers)


def most_shared_folds(plan: Plan) -> int:
    """In a batch whose targets share their work."""
    return plan.budget // (8 * (ROW_ARRAYS * plan.n + WINDOW_ARRAYS * plan.p))


def lanes_per_pass(plan: Plan) -> int:
    most = plan.budget // (8 * PASS_ARRAYS * (plan.etas + plan.p))
    if plan.costs.per_entry and most >= plan.tuning.sparse_lanes:
        return min(plan.n_alphas, plan.tuning.sparse_lanes)
    return even_share(plan.n_alphas, most)


def alphas_per_solver(plan: Plan, n_folds: int) -> int:
    numbers = n_folds * (ROW_ARRAYS * plan.n + SOLVER_ARRAYS * plan.p)
    return even_share(plan.n_alphas, plan.budget // (8 * numbers))


def target_blocks(plan: Plan) -> np.ndarray:
    """Rows of targets to solve side by side."""
    numbers = BLOCK_ARRAYS * plan.n_alphas * plan.p + ROW_ARRAYS * plan.n
    return padded_rows(plan.n_targets, even_share(plan.n_targets, plan.budget // (8 * numbers)))


def folds_factored_at_once(plan: Plan) -> int:
    room = plan.budget // (8 * FACTOR_ARRAYS * plan.p * min(plan.n, plan.p))
    return max(min(plan.tuning.threads, room), 1)


def alphas_per_pass(plan: Plan, n_targets: int, width: int) -> int:
    """For a pass over a block of targets that holds `width` numbers in each array of a lane."""
    cached = max(plan.tuning.block_bytes // (8 * width), MIN_PASS_LANES)
    lanes = min(cached, plan.budget // (8 * PASS_ARRAYS * width))
    return even_share(plan.n_alphas, lanes // n_targets)
