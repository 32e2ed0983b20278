"""The routing table. `choose_route` makes every choice of algorithm, from a `Plan` alone.

Each table is read from the top, and its first row that serves the plan is taken.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from jaxreg.engine.hessian.base import ConstantHessian, OwnHessian, Source
from jaxreg.engine.hessian.fused import FusedPass, SharedFusedPass
from jaxreg.engine.hessian.grams import GramHessian, HeldOut
from jaxreg.engine.hessian.kronecker import PreconditionedHessian
from jaxreg.engine.hessian.shared import SharedHessian
from jaxreg.engine.plan import (
    ALWAYS_ALL_COLUMNS,
    MAX_WINDOW,
    TALL_ALL_COLUMNS,
    WORKING_SETS,
    Plan,
    Progress,
)
from jaxreg.engine.subproblem.active_newton import ActiveNewton
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.admm_newton import ADMMNewton
from jaxreg.engine.subproblem.base import Subsolver
from jaxreg.engine.subproblem.fista import FISTA, OnTrial
from jaxreg.engine.subproblem.kronecker_cg import KroneckerCG
from jaxreg.engine.subproblem.proximal_cg import PlainCG, ProximalCG
from jaxreg.engine.subproblem.qr_active_set import QRActiveSet
from jaxreg.engine.subproblem.reweighted import Reweighted
from jaxreg.engine.subproblem.semismooth_newton import SemismoothNewton
from jaxreg.engine.subproblem.spectral import MAX_FACTORED, Spectral
from jaxreg.engine.window import RoundSummary

# By timing, on 2 CPU cores.
SHARED_HESSIAN_ROWS_PER_COLUMN, SHARED_HESSIAN_MIN_ENTRIES = 50, 500_000
MIN_GRAM_ENTRIES, MIN_THREADED_ENTRIES = 100_000, 4096
MIN_ADMM_TARGETS, MIN_ADMM_COEFFICIENTS = 8, 1024  # With fewer, pivoting on each is as fast.
TRACED_THREADS = 2  # Each is one more copy of the subsolver to compile.
STUCK_AGE = 40  # Two rounds that change nothing count as many.
STRAGGLING_ROUNDS = 2
REACH = 1 / 3  # One Hessian and one ridge term serve alphas down to this share of the largest.


class Sharing(StrEnum):
    """How targets share their work. Any that this cannot prove converged takes the `PathMethod`."""

    RIDGE_BY_ROWS = "one kernel's eigenvectors"
    RIDGE_BY_COLUMNS = "one diagonalized Hessian"
    ADMM = "ADMM"


class PathMethod(StrEnum):
    GIVEN_SOLVER = "the given solver"
    QR = "QR"
    SCREENING = "screening"
    PROXIMAL_NEWTON = "proximal Newton"


def _factors_ridge(plan: Plan) -> bool:
    return plan.is_plain_ridge and plan.outputs is None


def _iterates_ridge(plan: Plan) -> bool:
    return plan.is_plain_ridge and plan.outputs is not None and plan.p > ALWAYS_ALL_COLUMNS


def _has_faces(plan: Plan) -> bool:
    return plan.penalty.is_net and not _factors_ridge(plan)


def _moves_all_lanes(plan: Plan, seen: Progress) -> bool:
    """On an accelerator each pivot is a round trip to the host, so only stragglers take any."""
    suits = _has_faces(plan) and plan.positive and not (plan.tuning.is_host or plan.blind)
    return suits and seen.straggled < STRAGGLING_ROUNDS


def _rounds_products(plan: Plan, seen: Progress) -> bool:
    """Gram matrices stay in float64, as certificates come from them, and so do normal equations."""
    wanted = not plan.tuning.fast_float64 and plan.n * plan.p >= SHARED_HESSIAN_MIN_ENTRIES
    exact = plan.stores_grams or plan.collinear or (plan.quadratic and plan.penalty.is_ridge)
    safe = plan.suits_float32 and not (exact or plan.sharp or seen.was_slow or plan.traced)
    return wanted and safe and plan.costs.picks_rows


def _may_round(plan: Plan, seen: Progress) -> bool:
    """Float32 can stall short of `tol`. A robust loss that is slow needs exact steps."""
    suits = (plan.penalty.is_net or plan.penalty.of_lengths) and not plan.costs.rows_apart
    stuck = seen.slow if plan.robust else seen.age >= STUCK_AGE
    return suits and plan.suits_float32 and not (plan.collinear or stuck or _in_one_round(plan))


def _reweights(plan: Plan, seen: Progress) -> bool:
    suits = plan.tasks_alike and plan.penalty.kinked and plan.penalty.free == () and plan.positive
    return suits and plan.costs.picks_rows and not (plan.bounded or plan.blind or seen.was_slow)


def _in_one_round(plan: Plan) -> bool:
    """Whether one factorization serves a whole path."""
    if not plan.least_squares or plan.n_alphas == 1:
        return False
    return _choices(replace(plan, suits_float32=False), Progress())[0].window(plan) == MAX_WINDOW


def _shares_hessian(plan: Plan) -> bool:
    large = plan.n * plan.p >= SHARED_HESSIAN_MIN_ENTRIES and plan.n_alphas > 1
    tall = plan.n >= SHARED_HESSIAN_ROWS_PER_COLUMN * plan.p and plan.p <= WORKING_SETS[-1]
    suits = plan.outputs is None and not (plan.least_squares or plan.collinear)
    return large and tall and suits and plan.folds_alike


def fuses_passes(plan: Plan) -> bool:
    """Each fold then holds its whole Hessian, and a lane holds nothing for each row."""
    suits = plan.outputs is None and not (plan.collinear or plan.sharp)
    return plan.costs.rereads and plan.p <= WORKING_SETS[-1] and suits


def _screens(plan: Plan) -> bool:
    wide = plan.costs.per_entry and plan.p > TALL_ALL_COLUMNS and plan.outputs is None
    return wide and plan.penalty.l1 and not (plan.traced or plan.collinear or plan.stores_grams)


# A row is a rank, a subsolver and the plans that it serves. Of the rows that serve a round and have
# room for it, the lowest rank is taken, and within a rank the least `cost`.
# fmt: off
SUBSOLVERS: list[tuple[int, type[Subsolver], Callable[[Plan, Progress], bool]]] = [
    (0, QRActiveSet, lambda plan, _: plan.collinear and plan.penalty.is_net),
    (1, KroneckerCG, lambda plan, _: _iterates_ridge(plan)),
    (2, Spectral, lambda plan, _: _factors_ridge(plan) or plan.penalty.closed),
    (2, ADMMNewton, _moves_all_lanes),
    (2, ActiveSet, lambda plan, seen: _has_faces(plan) and not _moves_all_lanes(plan, seen)),
    (2, ActiveNewton, lambda plan, _: plan.penalty.block is not None),
    (2, SemismoothNewton, lambda plan, _: plan.penalty.composite),
    (2, OnTrial, lambda plan, _: plan.penalty.composite and not plan.traced),
    (2, Reweighted, _reweights),
    (2, ProximalCG, _may_round),
    (3, PlainCG, lambda plan, _: plan.unpenalized and _has_faces(plan) and plan.costs.per_entry),
    (4, FISTA, lambda plan, _: True),
]
HESSIANS: list[tuple[type[Source], Callable[[Plan, Progress], bool]]] = [
    (GramHessian, lambda plan, _: plan.stores_grams),
    (SharedFusedPass, lambda plan, seen: fuses_passes(plan) and _shares_hessian(plan)
        and not seen.was_slow),
    (FusedPass, lambda plan, _: fuses_passes(plan)),
    (ConstantHessian, lambda plan, _: plan.least_squares),
    (SharedHessian, lambda plan, seen: _shares_hessian(plan) and not seen.was_slow),
    (PreconditionedHessian, lambda plan, _: _iterates_ridge(plan)
        and not (plan.traced or plan.collinear)),
    (OwnHessian, lambda plan, _: True),
]
PATHS: list[tuple[PathMethod, Callable[[Plan], bool]]] = [
    (PathMethod.GIVEN_SOLVER, lambda plan: plan.given_solver),
    (PathMethod.QR, lambda plan: plan.zeros_by_qr and plan.unpenalized),
    (PathMethod.SCREENING, _screens),
    (PathMethod.PROXIMAL_NEWTON, lambda plan: True),
]
# fmt: on


def _sharing(plan: Plan, subsolver: Subsolver) -> Sharing | None:
    """Held-out rows are made dense, on one device, and the steps are watched from the host."""
    suits = plan.least_squares and plan.penalty.is_net and plan.costs.picks_rows
    if not suits or plan.traced or plan.given_solver or plan.relaxed:
        return None
    tall = plan.tall and plan.p <= WORKING_SETS[-1]
    if isinstance(subsolver, Spectral) and plan.positive:
        each = _choices(hoped := replace(plan, suits_float32=True), Progress())[0]
        if plan.n_targets * each.cost(hoped, Progress()) < subsolver.cost(plan, Progress()):
            return None
    if subsolver == Spectral(None, by_rows=True):
        serves = plan.positive and not (plan.penalty.free or plan.stops)
        return Sharing.RIDGE_BY_ROWS if serves else None
    if isinstance(subsolver, Spectral) or (plan.unpenalized and not plan.bounded):
        serves = plan.n_targets > 1 and (tall or not plan.unpenalized) and not plan.stops
        return Sharing.RIDGE_BY_COLUMNS if serves else None
    many = plan.n_targets >= max(MIN_ADMM_TARGETS, MIN_ADMM_COEFFICIENTS / plan.p)
    return Sharing.ADMM if tall and plan.zero_is_free and many else None


@dataclass(frozen=True)
class Route:
    targets: Sharing | None
    path: PathMethod
    hessian: type[Source]
    subsolver: Subsolver
    rounded: bool  # Products with `X` are in float32.
    window: int  # The alphas in progress.
    reach: float  # As in `Goal`. Zero where one model is exact for every alpha.
    threads: int  # That the folds are dealt to.
    folds_at_once: int  # That each thread solves as one batch.
    patience: int = field(compare=False)  # The most inner steps that a lane takes in the round.
    progress: Progress = field(compare=False)

    def __str__(self) -> str:
        path = str(self.path)
        if self.path in (PathMethod.SCREENING, PathMethod.PROXIMAL_NEWTON):
            path += f" by {self.subsolver} on a {self.hessian.__name__}, {self.window} alphas at a "
            path += f"time, in {self.threads} thread(s)"
            path += ", with products in float32" * self.rounded
        return path if self.targets is None else f"{self.targets} for all targets, or else {path}"


def choose_route(plan: Plan, start: Progress = Progress()) -> Route:
    first = _choices(plan, start)[0]
    exact = plan.least_squares and (first.exact_ridge or not plan.penalty.quadratic)
    return Route(
        targets=_sharing(plan, first),
        path=next(path for path, serves in PATHS if serves(plan)),
        window=min(plan.n_alphas, first.window(plan)),
        reach=0.0 if exact else REACH,
        **_for_round(plan, start),
    )


def revise_route(plan: Plan, route: Route, summary: RoundSummary) -> Route:
    """For the next round."""
    progress = route.subsolver.revised(plan, route.progress, summary, route.patience)
    return replace(route, **_for_round(plan, progress))


def _for_round(plan: Plan, progress: Progress) -> dict[str, Any]:
    source = next(source for source, serves in HESSIANS if serves(plan, progress))
    plan = replace(plan, stores_hessian=source.stores_matrix)
    best, *others = _choices(plan, progress)
    # Devices must all run their programs in one order.
    spread = (best.serial or plan.costs.per_entry) and not (plan.blind or plan.costs.rows_apart)
    threads = min(plan.tuning.threads, TRACED_THREADS) if plan.traced else plan.tuning.threads
    return {
        "hessian": source,
        "subsolver": best,
        "rounded": _rounds_products(plan, progress),
        "threads": threads if spread and plan.n * plan.p >= MIN_THREADED_ENTRIES else 1,
        "folds_at_once": best.folds_at_once(plan),
        "patience": best.patience(plan, others[0].cost(plan, progress) if others else np.inf),
        "progress": progress,
    }


def _choices(plan: Plan, progress: Progress) -> list[Subsolver]:
    """From the best to the worst."""
    rows = ((rank, kind) for rank, kind, serves in SUBSOLVERS if serves(plan, progress))
    found = [(rank, own) for rank, kind in rows if (own := kind.sized(plan, progress))]
    found.sort(key=lambda row: (row[0], progress.bias(row[1]) * row[1].cost(plan, progress)))
    return [own for _, own in found]


def may_store_grams(plan: Plan, n_folds: int, held_out: HeldOut | None) -> bool:
    """Whether they save time and fit the budget. A dense `X` needs folds that partition it."""
    if plan.costs.picks_rows and held_out is None:
        return False
    rows = len(held_out.rows[0]) if held_out and plan.costs.picks_rows else plan.p
    fits = 8 * plan.p * (plan.p + n_folds * min(rows, plan.p)) <= plan.budget
    tall = plan.p <= min(plan.n, MAX_FACTORED if plan.costs.rereads else WORKING_SETS[-1])
    large = plan.costs.rows_apart or plan.n * plan.p >= MIN_GRAM_ENTRIES
    suits = plan.least_squares and not plan.given_solver
    return suits and fits and tall and large and (plan.costs.picks_rows or not plan.traced)


def would_share_hessian(plan: Plan) -> bool:
    """If the folds prove alike."""
    return _shares_hessian(replace(plan, folds_alike=True))
