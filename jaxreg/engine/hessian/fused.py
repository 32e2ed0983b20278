"""One pass a round for streamed data: the pass that evaluates a step also sums the next Hessian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from jaxreg._runtime import program, pytree, safe_divide, static, to_host
from jaxreg.engine.hessian.base import Hessian, Reference, StoredHessian
from jaxreg.engine.hessian.shared import PATIENCE, folds_are_alike, is_stale
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.robust import damped_curvature
from jaxreg.engine.objective.single_output import Point, SingleOutput
from jaxreg.engine.paths.acceptance import RoundSummary, trial_points
from jaxreg.engine.paths.proposal import hessian_for, hessian_lane
from jaxreg.engine.plan import Plan
from jaxreg.engine.window import MAX_BACKTRACK, Goal, Trial, Window


@pytree
class Evaluated:
    """Stands in for a `SingleOutput` whose pass has been made."""

    point: Point
    resolution: float = static()

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        return self.point


class _Taken(NamedTuple):
    hessian: StoredHessian
    at: Point  # One lane of each fold.


class Survey:
    def __init__(self, plan: Plan, batch: Batch, goal: Goal) -> None:
        self._plan, self._batch, self._goal = plan, batch, goal
        self._shared = plan.may_share_hessian and folds_are_alike(batch, goal)
        self._taken: _Taken | None = None
        self._cursor = 0  # Where the window was when the Hessian was taken.

    @classmethod
    def if_suitable(cls, plan: Plan, batch: Batch, goal: Goal) -> "Survey | None":
        robust = goal.baseline.robust
        if not plan.may_survey or (robust is not None and to_host(robust.sharp).any()):
            return None
        return cls(plan, batch, goal)

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference | None]:
        """Only the first round, and one after a step that went wrong, make a pass for it."""
        if not self._plan.least_squares and to_host(window.damping).max() > MAX_BACKTRACK:
            self._taken = None
            return hessian_for(self._batch, self._goal, window)
        if self._taken is None:
            self._pass(window, window.point.coef, window.point.intercept, summary)
        assert self._taken is not None
        hessian, at = self._taken
        return hessian, None if self._plan.least_squares else _reference(at, window, self._shared)

    def evaluated(
        self, window: Window, trials: list[Trial], summary: RoundSummary
    ) -> SingleOutput | Evaluated:
        self._shared &= bool(summary.age < PATIENCE)
        if self._plan.least_squares or (
            self._shared and not is_stale(self._plan, self._cursor, summary)
        ):
            return self._batch.problem
        tried = self._pass(window, *trial_points(window, trials), summary)
        if not self._taken or not to_host(_stays_near(window, self._taken.at)):
            self._taken = None
        return Evaluated(tried, self._batch.problem.resolution)

    def _pass(self, window: Window, coef: Array, intercept: Array, summary: RoundSummary) -> Point:
        point, self._taken = _survey(self._batch, self._goal, window, coef, intercept, self._shared)
        self._cursor = int(summary.cursor)
        return point


@program(static_argnames="shared")
def _survey(
    batch: Batch, goal: Goal, window: Window, coef: Array, intercept: Array, shared: bool
) -> tuple[Point, _Taken]:
    """All lanes, and the Hessian at one lane of each fold, or if `shared` of the first fold."""
    problem, n_folds = batch.problem, len(coef)
    folds = np.zeros(n_folds, int) if shared else np.arange(n_folds)
    lanes, count = hessian_lane(goal, window)[folds], 1 if shared else n_folds
    *where, damping = (leaf[folds, lanes][:count] for leaf in (coef, intercept, window.damping))
    anchor = batch.mean[:count]

    def block(part: SingleOutput) -> tuple[Array, ...]:
        point, own = part.evaluate(coef, intercept), part.only(0) if shared else part
        terms = own.terms(own.eta(*where))
        robust = goal.baseline.robust is not None
        bend = damped_curvature(own, terms, damping) if robust else jnp.abs(terms.curvature)
        grams = lax.map(lambda fold: part.X.gram(*fold), (bend, anchor))
        return *point[2:], grams, part.X.transposed_times(bend), bend.sum(-1)

    *sums, grams, first, total = problem.sum_over_rows(block, width=1)
    point = Point(coef, intercept, *sums)
    mean = jnp.where(problem.fit_intercept, safe_divide(first, total[:, None]), 0)
    grams -= total[:, None, None] * jax.vmap(jnp.outer)(mean - anchor, mean - anchor)
    hessian = StoredHessian(grams, mean[folds], total[folds])
    return point, _Taken(hessian, _lane_of(point, folds, lanes))


def _lane_of(point: Point, folds: Int[Array, " folds"] | np.ndarray, lanes: Array) -> Point:
    return jax.tree.map(lambda leaf: leaf[folds, lanes], point)


@program()
def _stays_near(window: Window, at: Point) -> Array:
    """A step that overshoots leaves a Hessian that says nothing of where the lane remains."""
    before = jnp.max(window.point.curvature, 1)
    return jnp.all(jnp.isfinite(at.loss) & (at.curvature <= 4 * before))


@program(static_argnames="shared")
def _reference(at: Point, window: Window, shared: bool) -> Reference:
    here = window.point
    same = jnp.all(here.coef == at.coef[:, None], -1) & (here.intercept == at.intercept[:, None])
    return Reference(same & (not shared), at.curvature)
