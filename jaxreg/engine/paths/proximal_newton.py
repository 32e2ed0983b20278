"""Run rounds until the window has passed the end of the grid: from the host, or in a trace."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import Array, lax

from jaxreg._runtime import to_host
from jaxreg._runtime.threads import side_by_side
from jaxreg.design import Storage
from jaxreg.engine.hessian.base import FromRows, Hessian, Reference, constant_hessian
from jaxreg.engine.hessian.fused import Survey
from jaxreg.engine.hessian.grams import Moments
from jaxreg.engine.hessian.kronecker import KeptBases
from jaxreg.engine.hessian.shared import PATIENCE, Shortcut, reevaluated
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.objective.single_output import Point
from jaxreg.engine.paths.acceptance import RoundSummary, advance
from jaxreg.engine.paths.proposal import hessian_for, propose
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import Haste
from jaxreg.engine.subproblem.base import Subsolver
from jaxreg.engine.subproblem.conjugate_gradients import ConjugateGradients
from jaxreg.engine.subproblem.fista import FirstOrder
from jaxreg.engine.window import Goal, Trial, Window, open_window


@dataclass(frozen=True)
class Rounds:
    plan: Plan
    batch: Batch
    goal: Goal
    moments: Moments | None = None

    def run(
        self, start: Point, has_minimum: Array, on_progress: Callable[[int], None] = lambda _: None
    ) -> tuple[Window, Lanes]:
        """`on_progress` is told how many alphas are done."""
        plan = self.plan
        window, results = open_window(start, has_minimum, plan.window, plan.n_alphas)
        if plan.traced:
            return lax.while_loop(
                lambda state: state[0].cursor < plan.n_alphas,
                lambda state: self._round(*state)[:2],
                (window, results),
            )

        given = plan, self.batch, self.goal
        survey = Survey.if_suitable(*given) if self.moments is None else None
        shortcut = Shortcut.if_suitable(*given) if survey is None else None
        bases = KeptBases(self.goal) if isinstance(plan.method(1), ConjugateGradients) else None
        haste = Haste.if_suitable(*given)
        summary = RoundSummary(0, np.count_nonzero(to_host(start.coef), -1).max(), 0)
        while summary.cursor < plan.n_alphas:
            if shortcut is not None and shortcut.is_spent(summary):
                shortcut, window = None, reevaluated(self.batch.problem, window)
            savings = shortcut, bases, survey, haste
            window, results, latest = self._round(window, results, summary, *savings)
            latest = to_host(latest)
            summary = latest._replace(support=max(latest.support, summary.support))
            on_progress(int(summary.cursor))
        return window, results

    def _round(
        self,
        window: Window,
        results: Lanes,
        summary: RoundSummary = RoundSummary(0, 0, 0),  # noqa: B008
        shortcut: Shortcut | None = None,
        bases: KeptBases | None = None,
        survey: Survey | None = None,
        haste: Haste | None = None,
    ) -> tuple[Window, Lanes, RoundSummary]:
        plan, smooth = self.plan, self.batch.problem
        if self.moments is not None:
            smooth, hessian, reference = self.moments, self.moments.grams, None
        elif survey is not None:
            hessian, reference = survey.hessian(window, summary)
        elif plan.least_squares:
            hessian, reference = constant_hessian(self.batch), None
        elif shortcut is not None:
            smooth, (hessian, reference) = shortcut.problem, shortcut.hessian(window, summary)
        else:
            hessian, reference = hessian_for(self.batch, self.goal, window)
        if bases is not None:
            hessian = bases.added_to(hessian, summary)
        method = plan.method(len(window.age), int(summary.support), bool(summary.age >= PATIENCE))
        if haste is not None:
            method = haste.instead_of(method, summary)
        trials = self._propose(method, hessian, reference, window)
        if survey is not None:
            smooth = survey.evaluated(window, trials, summary)
        solved = plan.least_squares and isinstance(method, FirstOrder) and method.hasty
        return advance(smooth, self.goal, window, trials, results, plan.least_squares, solved)

    def _propose(
        self, method: Subsolver, hessian: Hessian, reference: Reference | None, window: Window
    ) -> list[Trial]:
        at_once, groups = self.plan.tuning.folds_at_once, self.plan.fold_groups(len(window.age))
        if self.plan.storage is Storage.STREAMED and isinstance(hessian, FromRows):
            at_once = len(window.age)  # So that the folds share their passes.

        def for_group(folds: np.ndarray) -> Trial:
            return propose(method, hessian, reference, self.goal, window, folds, at_once)

        return side_by_side(for_group, list(groups))
