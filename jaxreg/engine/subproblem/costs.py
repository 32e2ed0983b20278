"""What a subsolver's operations cost, in the flops of a large float32 product.

Only their ratios matter. All are by timing on 2 CPU cores, where 1e8 is about a millisecond. An
accelerator differs mostly in what a step of a loop costs, which its `Tuning` estimates.
"""

from jaxreg.engine.plan import SPARSE_ENTRY_COST, Plan

KERNELS_PER_STEP = 16  # A step of a loop costs an accelerator as much as so many small kernels.
SLOW_FLOAT64 = 32  # On most cards, by their makers' figures.
BATCHED_FACTOR = 10  # Inverting one of a batch of matrices, for each cube of its side. Estimated.
ELEMENTWISE = 400  # A first-order step's work on one coefficient.
COMPOSITE_PROX = 35_000  # A prox that sorts or pools, for each coefficient.
READ_LANES = 10  # Reading a matrix costs as much as multiplying it by so many lanes.
COPY = 300  # Gathering one entry, or weighting and transposing it.
GRAM = 3  # For each row, and each entry of a Gram matrix in float64.


def loop_step(plan: Plan) -> float:
    """A fold's share of the dozens of small kernels in one step of a compiled loop."""
    return plan.tuning.loop_step / min(plan.tuning.folds_at_once, plan.n_folds)


def in_float64(plan: Plan) -> float:
    return 1 if plan.tuning.fast_float64 else SLOW_FLOAT64


def product(rows: int, columns: int, lanes: float, folds: int = 1) -> float:
    """Of a fold's lanes and a dense matrix that so many `folds` read together."""
    return 2 * rows * columns * (lanes + READ_LANES / folds)


def pass_over(plan: Plan, columns: int, lanes: int, folds: int = 1) -> float:
    """Multiplying by some columns of `X`, and then by their transpose."""
    if plan.entries is not None:
        return 4 * SPARSE_ENTRY_COST * plan.entries * (lanes * (plan.outputs or 1) + 2)
    outputs = plan.outputs or 1
    return 2 * product(plan.n, columns // outputs, lanes * outputs, folds)


def hessian_block(plan: Plan, k: int) -> float:
    """On `k` columns."""
    if not plan.stores_hessian:
        return plan.n * k * (COPY + GRAM * k) * (2 if plan.outputs else 1)
    held_out = plan.n * plan.n_joined // plan.n_folds if plan.stores_grams else 0
    return (COPY + GRAM * held_out * (held_out < plan.p)) * k**2
