"""How much is taken on at a time. Parts are of one size, so that they share compiled programs."""

import numpy as np

from jaxreg._runtime import even_share, padded_rows
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import choose_route, fuses_passes, would_share_hessian

# Copies that are held at once, as counted in the code.
ROW_ARRAYS, WINDOW_ARRAYS = 6, 10  # In a round: of a fold's row weights, and of its window.
BLOCK_ARRAYS = 4  # Of a block of targets' coefficients, at all alphas.
FACTOR_ARRAYS = 4  # Of a fold's matrix, while it is factored.
PASS_ARRAYS = 8  # Of each lane, in a pass over the rows.
SOLVER_ARRAYS = 48  # Of a lane's coefficients, in a given solver. L-BFGS has the most.
MIN_PASS_LANES = 200  # By timing: fewer leave a matrix product short of its full speed.
THIN_SIDE = 256  # Up to here, a pass's other work outweighs its products unless it is cached.
MAX_FOLDS = 128  # Of several targets or models. More would only wait for the slowest among them.


def most_folds(plan: Plan) -> int:
    """In a batch that goes through the rounds."""
    by_row = (2 if fuses_passes(plan) else ROW_ARRAYS) * plan.etas
    numbers = by_row + (WINDOW_ARRAYS * choose_route(plan).window + plan.n_alphas) * plan.p
    numbers += plan.entries or 0  # A fold may square or round those of a sparse `X`.
    return plan.budget // (8 * numbers)


def targets_at_once(plan: Plan, n_paths: int, n_targets: int) -> int:
    """In a batch that goes through the rounds, each with all its paths."""
    if n_targets == 1 or plan.traced or plan.given_solver or plan.zeros_by_qr or plan.coupled:
        return 1
    holds_hessian = fuses_passes(plan) or would_share_hessian(plan)
    by_hessians = plan.budget // (8 * FACTOR_ARRAYS * plan.p**2) if holds_hessian else MAX_FOLDS
    return even_share(n_targets, min(most_folds(plan), by_hessians, MAX_FOLDS) // n_paths)


def models_at_once(plan: Plan, n_paths: int, n_models: int, stores_grams: bool) -> int:
    """By timing, lanes that outgrow a block lose more by waiting for each other than they gain."""
    most = plan.tuning.block_bytes // (8 * (plan.etas * (not stores_grams) + plan.window * plan.p))
    return even_share(n_models, min(most // n_paths, targets_at_once(plan, n_paths, n_models)))


def most_shared_folds(plan: Plan) -> int:
    """In a batch whose targets share their work."""
    return plan.budget // (8 * (ROW_ARRAYS * plan.n + WINDOW_ARRAYS * plan.p))


def lanes_per_pass(plan: Plan, n_paths: int = 1) -> int:
    """Of so many paths' lanes."""
    n_lanes, width = n_paths * plan.n_alphas, plan.etas + plan.p
    most = plan.budget // (8 * PASS_ARRAYS * width)
    if plan.costs.per_entry and most >= plan.tuning.sparse_lanes:
        return min(n_lanes, plan.tuning.sparse_lanes)
    if min(plan.n, plan.columns) <= THIN_SIDE and not plan.costs.rows_apart:
        cached = plan.tuning.block_bytes // (4 * PASS_ARRAYS * width)
        most = min(most, max(cached, 2 * plan.tuning.window))
    return even_share(n_lanes, most)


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
