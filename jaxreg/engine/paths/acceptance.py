"""Evaluate each lane's trial point, keep it if it is no worse, and see if the lane is done.

For a step `d` that its model said would lower the objective by `predicted`:

    softness  = (the loss's curvature along d) / d'H d
    fall      = the share by which the worst KKT violation fell, if `H` is another lane's
    remaining = damping max(|predicted|, d'H d / 2) / min(softness, fall / 0.3, 1) + the subsolver's
    excess    = remaining + the KKT bound of `regularizer.py` on the columns outside the working set

`remaining` is Newton's decrement, which estimates how far above the minimum the step began. With
`allowed = 0.3 tol height`, or the objective's rounding error if that is more, a lane has

- converged if a full step was kept and `excess <= allowed`. A lone fit, or one at an alpha of zero,
  aims for `tol^2` while it may go on. Under the squared loss, the KKT bound on all columns will do;
- no minimum if nothing confines it, and steps on its own Hessian keep their length while softness
  stays under 0.8 and `d'H d` falls to `eps^(2/3)` of the null model's height;
- stalled after 400 rounds at the front of the window. A quantile that falls between two rows has
  a flat minimum, where it stalls. That has converged if its slopes alone bound the excess.

A sharp loss, or a concave penalty, converges only at a softness of 0.8 or more. The duality gap
cannot be the test: away from the squared loss it is often a thousand times the true error.

A refused step multiplies the damping by 4, and one that gains under a tenth of `predicted` by 2.
Any other divides it by 4, down to one.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import epsilon, program, safe_divide, select
from jaxreg.engine.objective.batch import Lanes, Status, first_verdict
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.objective.smooth import Evaluator, Point, take
from jaxreg.engine.paths.line_search import searched
from jaxreg.engine.window import (
    ESTIMATE_SHARE,
    MAX_BACKTRACK,
    Goal,
    RoundSummary,
    Trial,
    Window,
    joined_trial,
    put_columns,
    slide,
    summarize,
)

# By trial, on quantile fits. A round that changes nothing counts twenty.
MAX_AGE, LAST_ROUNDS = 400, 10
SOFTENING = 0.8  # Between 1 at a minimum and `1 - 1 / e`, a Newton step's on `exp(-eta)`.
FLAT_REACH = 100  # The intercept is within so many times `height / slope` of its best.
LEAST_KKT_FALL = 1 / 32  # Rounding error does not fall at all. This costs it a round or two.


class _Outcome(NamedTuple):
    """How each lane's step turned out."""

    accepted: Array
    objective: Array  # Of the point that is kept.
    idle: Array  # The step changed nothing beyond rounding error.
    agreement: Array  # The decrease, as a share of the model's.
    softness: Array  # The loss's curvature along the step, as a share of the model's.
    remaining: Array  # An estimate of how far above the working set's minimum the step began.
    outside: Array  # A bound on what the other columns could gain after it.
    anywhere: Array  # And on what all columns could.
    tilt: Array  # The size of the intercept's gradient after it.


@program(static=("quadratic", "solved"), donate=("window", "results"))
def advance(
    smooth: Evaluator,
    goal: Goal,
    window: Window,
    trials: list[Trial],
    results: Lanes,
    tried: Point | None,
    quadratic: bool,
    solved: bool,
) -> tuple[Window, Lanes, RoundSummary]:
    """`tried` is the trials' points, if they are known. If `solved`, their estimates are final."""
    old, trial = window.point, joined_trial(window, trials)
    columns, start = trial.columns, _take(old.coef, trial.columns)
    if tried is None:
        if goal.baseline.robust is not None and goal.regularizer.confines:
            trial = searched(cast(SingleOutput, smooth), goal, window, trial, start)
        tried = smooth.evaluate(put_columns(old.coef, columns, trial.coef), trial.intercept)
    outcome = _measure(goal, window, trial, start, tried, smooth.resolution, quadratic)
    if solved:
        remaining = jnp.where(window.damping == 1, trial.suboptimality, outcome.remaining)
        # Such a subsolver may have stopped short of a polish, which the bound would pass.
        anywhere = outcome.anywhere * (goal.tol / window.tolerance(goal))
        outcome = outcome._replace(remaining=remaining, anywhere=anywhere)
    # Refused steps are undone in the trial's array, so that no second one is needed.
    kept = put_columns(tried.coef, columns, select(outcome.accepted, trial.coef, start))
    point = select(outcome.accepted, tried, old)._replace(coef=kept)
    window = _judge(goal, window, trial, outcome, quadratic)._replace(point=point)

    places = window.cursor + jnp.arange(window.status.shape[1])
    found = Lanes(window.point.coef, window.point.intercept, window.n_iter, window.status)
    results = jax.tree.map(lambda a, new: a.at[:, places].set(new, mode="drop"), results, found)
    window = slide(goal, window)
    return window, results, summarize(window, trial.n_steps.max())


def _take(by_column: Array, columns: Array | None) -> Array:
    return jax.vmap(take)(by_column, columns)


def _measure(
    goal: Goal,
    window: Window,
    trial: Trial,
    start: Array,
    tried: Point,
    resolution: float,
    quadratic: bool,
) -> _Outcome:
    old, baseline = window.point, goal.baseline
    before, after = old.loss + trial.penalty_before, tried.loss + trial.penalty_after
    slope = jnp.sum(_take(tried.gradient, trial.columns) * (trial.coef - start), -1)
    slope += tried.intercept_gradient * (tried.intercept - old.intercept)
    penalty_drop = trial.penalty_before - trial.penalty_after
    predicted = penalty_drop - trial.slope - trial.step_curvature / 2

    # The trapezoid rule is exact for a quadratic, and for any loss it still sees a short step
    # that is lost in the rounding of the two values.
    noise = 16 * baseline.rounding(old.loss + trial.penalty_after)
    # In a fold far from the centre, `eta` is a difference of terms as large as the intercept.
    terms = jnp.abs(old.intercept)
    if goal.spread is not None:
        terms += jnp.sum(jnp.abs(old.coef) * goal.spread[:, None], -1)
    noise += 16 * epsilon(noise) * baseline.slope[:, None] * terms
    blurred = jnp.abs(before - after) <= noise * (resolution / epsilon(noise)) / 8
    by_slopes = penalty_drop - (trial.slope + slope) / 2
    drop = jnp.where(blurred | quadratic, by_slopes, before - after)
    finite = jnp.isfinite(after + slope + tried.curvature)
    accepted = window.active(goal) & finite & (drop >= -noise)
    objective = jnp.where(accepted, after, before)

    # If the model is stiffer than the loss along the step, it understates what is left to gain.
    measurable = (trial.step_curvature > noise / 1000) & (not quadratic)
    softness = jnp.where(measurable, safe_divide(slope - trial.slope, trial.step_curvature, 1), 1)
    decrement = jnp.maximum(jnp.abs(predicted), trial.step_curvature / 2) * window.damping
    least = softness if quadratic else jnp.fmin(softness, _kkt_fall(goal, window, trial, tried))
    remaining = decrement / jnp.clip(least, 1e-6, 1) + trial.suboptimality
    outside, anywhere = _first_order_bounds(goal, window, tried, after, trial.columns)
    agreement = jnp.where(predicted > noise, drop / predicted, 1)
    idle = accepted & (drop <= noise)
    bounds = outside, anywhere, jnp.abs(tried.intercept_gradient)
    return _Outcome(accepted, objective, idle, agreement, softness, remaining, *bounds)


def _kkt_fall(goal: Goal, window: Window, trial: Trial, tried: Point) -> Array | float:
    """Another lane's Hessian may be far too stiff where one outlying row moves a column.

    The step hardly goes that way, so `softness` misses it, but that column's violation stays.
    """
    if not goal.regularizer.scores_columns:
        return 1.0

    def worst(regularizer: Regularizer, alpha: Array, w: Array, gradient: Array) -> Array:
        return jnp.max(regularizer.violation(w, gradient, alpha) / regularizer.scale)

    regularizer = jax.vmap(Regularizer.take)(goal.regularizer, columns := trial.columns)
    before, after = (
        over_lanes(
            worst,
            regularizer,
            window.alphas(goal),
            _take(at.coef, columns),
            _take(at.gradient, columns),
        )
        for at in (window.point, tried)
    )
    fall = jnp.maximum(1 - safe_divide(after, before), LEAST_KKT_FALL)
    return jnp.where(trial.exact, 1, fall / ESTIMATE_SHARE)  # That margin is not needed twice.


def _first_order_bounds(
    goal: Goal, window: Window, point: Point, objective: Array, columns: Array | None
) -> tuple[Array, Array]:
    """On what the columns outside the working set could gain, and on what all columns could."""
    zero = jnp.zeros_like(objective)
    if not goal.regularizer.scores_columns:
        return zero, zero + jnp.inf

    def total(regularizer: Regularizer, columns: Array | None) -> Array:
        def in_lane(regularizer: Regularizer, alpha: Array, w: Array, g: Array, h: Array) -> Array:
            return regularizer.excess_bounds(w, g, alpha, h).sum()

        by_lane = _take(point.coef, columns), _take(point.gradient, columns), height
        return over_lanes(in_lane, regularizer, window.alphas(goal), *by_lane)

    height = goal.baseline.height_of(objective)
    inside = total(jax.vmap(Regularizer.take)(goal.regularizer, columns), columns)
    if columns is None:
        return zero, inside
    outside = total(jax.vmap(Regularizer.without)(goal.regularizer, columns), None)
    return outside, inside + outside


def _judge(goal: Goal, window: Window, trial: Trial, outcome: _Outcome, quadratic: bool) -> Window:
    """The window with each lane's status, damping and counts brought up to date."""
    active, baseline, objective = window.active(goal), goal.baseline, outcome.objective

    # Where the loss only tends to its infimum, Newton's steps keep their length as it flattens.
    may_recede = (window.alphas(goal) == 0) | (not goal.regularizer.confines)
    may_recede &= baseline.robust is None
    receding = may_recede & trial.exact & (window.damping == 1) & (outcome.softness < SOFTENING)
    runs_away = receding & (
        trial.step_curvature <= epsilon(objective) ** 0.67 * baseline.height[:, None]
    )

    trusted = outcome.accepted & ~receding & (window.damping <= MAX_BACKTRACK)
    if baseline.robust is not None:
        trusted &= (trial.exact & (outcome.softness >= SOFTENING)) | ~baseline.robust.sharp[:, None]
    excess = jnp.where(trusted, outcome.remaining + outcome.outside, jnp.inf)
    allowance = baseline.allowance(objective, ESTIMATE_SHARE * goal.tol)
    # Only a full step lands exactly on zeros and bounds.
    converged = (window.damping == 1) & (
        excess <= baseline.allowance(objective, ESTIMATE_SHARE * window.tolerance(goal))
    )
    if quadratic:
        converged |= outcome.accepted & (outcome.anywhere <= allowance)
    elif goal.regularizer.is_concave:
        # A lane may have followed an earlier one that is running away, so it awaits that verdict.
        converged &= outcome.softness >= SOFTENING
        converged &= jnp.cumsum(active & ~converged, 1) == 0
        runs_away = jnp.cumsum(runs_away & active, 1) > 0

    front = jnp.arange(active.shape[1])[None] == jnp.argmax(active, 1)[:, None]
    age = window.age + jnp.where(jnp.any(front & outcome.idle, 1), 20, 1)
    n_iter = window.n_iter + jnp.where(active, jnp.maximum(trial.n_steps, 1), 0)
    out_of_steps = n_iter >= goal.max_iter
    stalled = front & (age >= MAX_AGE)[:, None]
    if baseline.robust is not None:
        level = FLAT_REACH * outcome.tilt <= ESTIMATE_SHARE * goal.tol * baseline.slope[:, None]
        converged |= stalled & outcome.accepted & level & (outcome.anywhere <= allowance)
    status = first_verdict(
        window.status,
        (~active, window.status),
        (~jnp.isfinite(window.point.loss + window.point.intercept_gradient), Status.DIVERGED),
        (runs_away, Status.NO_MINIMUM),
        # Polishing is a bonus: for a lane that must stop, the tolerance itself decides.
        (converged | ((out_of_steps | stalled) & (excess <= allowance)), Status.CONVERGED),
        (out_of_steps, Status.OUT_OF_STEPS),
        (stalled, Status.STALLED),
    )

    factor = jnp.where(outcome.accepted, jnp.where(outcome.agreement < 0.1, 2, 0.25), 4)
    # Damping that a lane needs under another's Hessian says little of what its own would need.
    damping = jnp.clip(
        window.damping * jnp.where(active, factor, 1), 1, jnp.where(front, 1e30, MAX_BACKTRACK)
    )
    front_moved = jnp.any(front & (status != Status.RUNNING), 1) | ~active.any(1)
    # On a quadratic, the lanes behind one that stalled have had the same rounds, and as good ones.
    inherited = jnp.where(stalled.any(1) & quadratic, MAX_AGE - LAST_ROUNDS, 0)
    age = jnp.where(front_moved, inherited, age).astype(age.dtype)
    return window._replace(damping=damping, n_iter=n_iter, status=status, age=age)
