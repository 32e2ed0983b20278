"""Run rounds until the window has passed the end of the grid: from the host, or as a traced loop."""

from collections.abc import Callable

import numpy as np
from jax import Array, lax

from jaxreg._jax import to_host
from jaxreg.engine import work
from jaxreg.engine.batch import Batch, Lanes
from jaxreg.engine.curvature import Hessian, RowHessian, constant_hessian, share_first
from jaxreg.engine.first_order import FirstOrder
from jaxreg.engine.model import Method
from jaxreg.engine.moments import Moments
from jaxreg.engine.plan import Plan
from jaxreg.engine.problem import Point
from jaxreg.engine.proposal import hessian_for, propose
from jaxreg.engine.spectral import Spectral
from jaxreg.engine.window import Goal, Pulse, Window, advance, open_window

# Once a lane is this old under a shared Hessian, each fold gets its own.
SHARED_HESSIAN_PATIENCE = 8


def run_rounds(
    plan: Plan,
    batch: Batch,
    goal: Goal,
    start: Point,
    has_minimum: Array,
    moments: Moments | None = None,
    on_progress: Callable[[int], None] = lambda alphas_done: None,
) -> tuple[Window, Lanes]:
    n_folds = len(has_minimum)
    smooth = batch.problem if moments is None else moments
    fixed = None
    if plan.least_squares:
        fixed = constant_hessian(batch) if moments is None else moments.grams

    def one_round(
        window: Window, results: Lanes, method: Method, shared: bool
    ) -> tuple[Window, Lanes, Pulse]:
        hessian, reference = (
            (fixed, None) if fixed is not None else hessian_for(batch, goal, window)
        )
        if shared:
            hessian, reference = share_first(hessian, reference)
        _count_products(plan, hessian, method, n_folds)
        trial = propose(method, hessian, reference, goal, window, plan.tuning.folds_at_once)
        return advance(smooth, goal, window, trial, results, plan.least_squares)

    window, results = open_window(start, has_minimum, plan.window, plan.n_alphas)
    if plan.traced:
        return lax.while_loop(
            lambda state: state[0].cursor < plan.n_alphas,
            lambda state: one_round(*state, plan.method(n_folds), shared=False)[:2],
            (window, results),
        )

    # Only a lane's own Hessian can show that an unpenalized loss has no minimum.
    shared = (
        plan.may_share_hessian(n_folds)
        and _folds_are_alike(batch)
        and bool(to_host(goal.alphas).all())
    )
    cursor, support = 0, int(np.count_nonzero(to_host(start.coef), -1).max())
    while cursor < plan.n_alphas:
        window, results, pulse = one_round(window, results, plan.method(n_folds, support), shared)
        pulse = to_host(pulse)
        cursor, support = int(pulse.cursor), max(support, int(pulse.support))
        shared = shared and int(pulse.age) < SHARED_HESSIAN_PATIENCE
        on_progress(cursor)
    return window, results


def _folds_are_alike(batch: Batch) -> bool:
    """Not if some column owes its spread to a few rows, which some fold then lacks."""
    variance = to_host(batch.variance)
    return bool(np.all((variance <= 2 * variance[0]) & (2 * variance >= variance[0])))


def _count_products(plan: Plan, hessian: Hessian, method: Method, n_folds: int) -> None:
    n, p, lanes = plan.n, plan.p, n_folds * plan.window
    if isinstance(hessian, RowHessian):
        k = method.working_set or p
        if method == Spectral(by_rows=True):
            work.count_product(n_folds * n, p, n)
        elif not (isinstance(method, FirstOrder) and method.matrix_free):
            work.count_product(n_folds * k, n, k)
    elif not plan.least_squares:
        work.count_product(p, n, p)
    stored = plan.least_squares and not isinstance(hessian, RowHessian)
    work.count_product(lanes, p, p if stored else 2 * n)
