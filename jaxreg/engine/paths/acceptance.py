"""Evaluate each lane's trial point, keep it if it is better, and see if the lane is done."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import AnyArray, epsilon, program, safe_divide, select
from jaxreg.engine.hessian.base import take
from jaxreg.engine.objective.batch import Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.single_output import Point, SingleOutput, Smooth
from jaxreg.engine.paths.line_search import best_strides, shortened
from jaxreg.engine.window import MAX_BACKTRACK, SAFETY, Goal, Trial, Window, slide

# The first unfinished lane of a fold is given up at this age. A round adds one, or twenty if its
# step changed nothing.
MAX_AGE, LAST_ROUNDS = 400, 10
SOFTENING = 0.8  # Below this share of the model's curvature, the loss is flattening along a step.


class RoundSummary(NamedTuple):
    """What the host reads after each round."""

    cursor: AnyArray
    support: AnyArray  # The most columns that any fold's lanes use between them.
    age: AnyArray
    n_steps: AnyArray = 0  # The most inner steps that any lane took in it.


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


@program(static_argnames=("quadratic", "solved"), donate_argnames=("window", "results"))
def advance(
    smooth: Smooth,
    goal: Goal,
    window: Window,
    trials: list[Trial],
    results: Lanes,
    quadratic: bool,
    solved: bool,
) -> tuple[Window, Lanes, RoundSummary]:
    """`trials` are for consecutive groups of folds, the last of which may be padded.

    With `solved`, their own suboptimality is that of the objective, so no second round need confirm it.
    """
    trial = _joined(window, trials)
    old, columns = window.point, trial.columns
    start = _take(old.coef, columns)
    robust = goal.baseline.robust is not None and goal.regularizer.confines
    if robust and isinstance(smooth, SingleOutput):
        stride = best_strides(smooth, goal, window, trial, _put(old.coef, columns, trial.coef))
        trial = shortened(goal, window, trial, start, stride)
    tried = smooth.evaluate(_put(old.coef, columns, trial.coef), trial.intercept)
    outcome = _measure(goal, window, trial, start, tried, smooth.resolution, quadratic)
    if solved:
        full_step = window.damping == 1
        outcome = outcome._replace(
            remaining=jnp.where(full_step, trial.suboptimality, outcome.remaining)
        )
    # Refused steps are undone in the trial's array, so that no second one is needed.
    kept = _put(tried.coef, columns, select(outcome.accepted, trial.coef, start))
    point = select(outcome.accepted, tried, old)._replace(coef=kept)
    window = _judge(goal, window, trial, outcome, quadratic)._replace(point=point)

    places = window.cursor + jnp.arange(window.status.shape[1])
    found = Lanes(window.point.coef, window.point.intercept, window.n_iter, window.status)
    results = jax.tree.map(lambda a, new: a.at[:, places].set(new, mode="drop"), results, found)
    window = slide(goal, window)
    support = jnp.any(window.point.coef != 0, 1).sum(-1).max()
    return (
        window,
        results,
        RoundSummary(window.cursor, support, window.age.max(), trial.n_steps.max()),
    )


@program()
def trial_points(window: Window, trials: list[Trial]) -> tuple[Array, Array]:
    """The coefficients and intercepts that `advance` will have evaluated."""
    trial = _joined(window, trials)
    return _put(window.point.coef, trial.columns, trial.coef), trial.intercept


def _joined(window: Window, trials: list[Trial]) -> Trial:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[: len(window.age)], *trials)


def _take(by_column: Array, columns: Array | None) -> Array:
    return jax.vmap(take)(by_column, columns)


def _put(by_column: Array, columns: Array | None, values: Array) -> Array:
    if columns is None:
        return values
    return jax.vmap(lambda a, c, v: a.at[:, c].set(v, unique_indices=True))(
        by_column, columns, values
    )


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
    predicted = penalty_drop - trial.slope - trial.bend / 2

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
    accepted = (
        window.active(goal) & jnp.isfinite(after + slope + tried.curvature) & (drop >= -noise)
    )
    objective = jnp.where(accepted, after, before)

    # If the model is stiffer than the loss along the step, it understates what is left to gain.
    measurable = (trial.bend > noise / 1000) & (not quadratic)
    softness = jnp.where(measurable, safe_divide(slope - trial.slope, trial.bend, 1), 1)
    decrement = jnp.maximum(jnp.abs(predicted), trial.bend / 2) * window.damping
    remaining = decrement / jnp.clip(softness, 1e-6, 1) + trial.suboptimality
    outside, anywhere = _first_order_bounds(goal, window, tried, after, trial.columns)
    agreement = jnp.where(predicted > noise, drop / predicted, 1)
    idle = accepted & (drop <= noise)
    return _Outcome(accepted, objective, idle, agreement, softness, remaining, outside, anywhere)


def _first_order_bounds(
    goal: Goal, window: Window, point: Point, objective: Array, columns: Array | None
) -> tuple[Array, Array]:
    """On what the columns outside the working set could gain, and on what all columns could."""
    zero = jnp.zeros_like(objective)
    if not goal.regularizer.knows_violations:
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
    runs_away = receding & (trial.bend <= epsilon(objective) ** 0.67 * baseline.height[:, None])

    trusted = outcome.accepted & ~receding & (window.damping <= MAX_BACKTRACK)
    if baseline.robust is not None:
        trusted &= (trial.exact & (outcome.softness >= SOFTENING)) | ~baseline.robust.sharp[:, None]
    excess = jnp.where(trusted, outcome.remaining + outcome.outside, jnp.inf)
    allowance = baseline.allowance(objective, SAFETY * goal.tol)
    # Only a full step lands exactly on zeros and bounds.
    converged = (window.damping == 1) & (
        excess <= baseline.allowance(objective, SAFETY * window.tolerance(goal))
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
    verdicts = [
        (~active, window.status),
        (~jnp.isfinite(window.point.loss + window.point.intercept_gradient), Status.DIVERGED),
        (runs_away, Status.NO_MINIMUM),
        # Polishing is a bonus: for a lane that must stop, the tolerance itself decides.
        (converged | ((out_of_steps | stalled) & (excess <= allowance)), Status.CONVERGED),
        (out_of_steps, Status.OUT_OF_STEPS),
        (stalled, Status.STALLED),
    ]
    status = jnp.full_like(window.status, Status.RUNNING)
    for condition, verdict in reversed(verdicts):
        status = jnp.where(condition, verdict, status).astype(jnp.int32)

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
