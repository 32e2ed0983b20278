"""One pass a round for streamed data: the pass that evaluates a step also sums the next Hessian.

For rows' curvatures `c`, the Hessian is summed about the fold's mean `m`, which is known before the
pass, and then moved to the mean `u` that `c` weights:

    H = sum_i c_i (x_i - m)(x_i - m)' - sum_i c_i (u - m)(u - m)'.
"""

from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import AnyArray, pick, program, safe_divide, to_host
from jaxreg.engine.hessian.base import Reference
from jaxreg.engine.hessian.shared import KeptHessian, StoredHessian
from jaxreg.engine.objective.baseline import robust_curvature
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.objective.smooth import Hessian, Point
from jaxreg.engine.window import (
    MAX_BACKTRACK,
    Goal,
    RoundSummary,
    Trial,
    Window,
    joined_trial,
    put_columns,
)


class FusedPass(KeptHessian):
    """What is `kept` is the Hessian, and the lane of each fold at which it was taken."""

    shared: ClassVar[bool] = False

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference | None]:
        """Only the first round, and one after a step that went wrong, make a pass for it."""
        constant = self.plan.least_squares
        if not constant and to_host(window.damping).max() > MAX_BACKTRACK:
            self.kept = None
            return super().hessian(window, summary)
        if self.kept is None:
            self._pass(window, window.point.coef, window.point.intercept, summary)
        hessian, at = cast(Any, self.kept)
        return hessian, None if constant else _reference(at, window, self.shared)

    def evaluated(self, window: Window, trials: list[Trial], summary: RoundSummary) -> Point | None:
        if self.plan.least_squares or (self.shared and not self.is_stale(summary)):
            return None
        tried = self._pass(window, *_trial_points(window, trials), summary)
        if not to_host(_stays_near(window, self.kept[1])):
            self.kept = None
        return tried

    def _pass(self, window: Window, coef: Array, intercept: Array, summary: RoundSummary) -> Point:
        leads = self.plan.leads if self.shared else np.arange(len(coef))
        point, self.kept = _fused_pass(self.batch, self.goal, window, coef, intercept, leads)
        self.cursor = int(summary.cursor)
        return point


class SharedFusedPass(FusedPass):
    """A target's first fold's Hessian serves all its folds, as in `shared.py`."""

    shared = True


@program()
def _trial_points(window: Window, trials: list[Trial]) -> tuple[Array, Array]:
    trial = joined_trial(window, trials)
    return put_columns(window.point.coef, trial.columns, trial.coef), trial.intercept


@program()
def _fused_pass(
    batch: Batch, goal: Goal, window: Window, coef: Array, intercept: Array, leads: AnyArray
) -> tuple[Point, tuple[StoredHessian, Point]]:
    """The Hessian of each of `leads` serves the folds up to the next."""
    problem, served = batch.problem, np.repeat(np.arange(len(leads)), len(coef) // len(leads))
    lanes, anchor = window.hessian_lane(goal)[leads], batch.mean[leads]
    *where, damping = (leaf[leads, lanes] for leaf in (coef, intercept, window.damping))

    def block(part: SingleOutput) -> tuple[Array, ...]:
        point, own = part.evaluate(coef, intercept), part.among(leads)
        terms = own.terms(own.eta(*where))
        c = jnp.abs(terms.curvature)
        if goal.baseline.robust is not None:
            c = robust_curvature(terms, own.perfect_terms(), damping)
        grams = lax.map(lambda fold: part.X.gram(*fold), (c, anchor))
        return *point[2:], grams, part.X.transposed_times(c), c.sum(-1)

    *sums, grams, first, total = problem.sum_over_rows(block, width=1)
    point = Point(coef, intercept, *sums)
    mean = jnp.where(problem.fit_intercept, safe_divide(first, total[:, None]), 0)
    grams -= total[:, None, None] * jax.vmap(jnp.outer)(mean - anchor, mean - anchor)
    at = pick(point, (leads[served], lanes[served]))
    return point, (StoredHessian(grams, mean[served], total[served]), at)


@program()
def _stays_near(window: Window, at: Point) -> Array:
    """A step that overshoots leaves a Hessian that says nothing of where the lane remains."""
    before = jnp.max(window.point.curvature, 1)
    return jnp.all(jnp.isfinite(at.loss) & (at.curvature <= 4 * before))


@program(static="shared")
def _reference(at: Point, window: Window, shared: bool) -> Reference:
    here = window.point
    same = jnp.all(here.coef == at.coef[:, None], -1) & (here.intercept == at.intercept[:, None])
    return Reference(same & (not shared), at.curvature)
