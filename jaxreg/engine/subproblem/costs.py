"""What a subsolver's operations cost, in the flops of a large float32 product.

Only their ratios matter. All are by timing on 2 CPU cores, where 1e8 is about a millisecond.
"""

from jaxreg.engine.plan import SPARSE_ENTRY_COST, Plan

LOOP_STEP = 1e6  # The dozens of small kernels in one step of a compiled loop.
ELEMENTWISE = 400  # A first-order step's work on one coefficient.
READ_LANES = 10  # Reading a matrix costs as much as multiplying it by so many lanes.
COPY = 300  # Gathering one entry, or weighting and transposing it.
GRAM = 3  # For each row, and each entry of a Gram matrix in float64.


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
