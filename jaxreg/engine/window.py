"""The lanes in progress: a window of alphas that slides down the grid, in all folds at once.

Each round proposes a trial point for every unfinished lane, evaluates all trials in one pass,
keeps those that lower their objective, and drops the finished lanes from the window's front.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._jax import epsilon, program, safe_divide, select
from jaxreg.engine.batch import Baseline, Lanes, Status
from jaxreg.engine.moments import Moments
from jaxreg.engine.problem import Point, Problem
from jaxreg.engine.regularizer import Regularizer, over_lanes

# The share of the tolerance that an estimate of the remaining error must be under.
SAFETY = 0.3
# The first unfinished lane of a fold is given up at this age. A round that lowers its objective
# adds one, and any other adds ten.
MAX_AGE = 400


class Goal(NamedTuple):
    """What is asked of a batch of folds."""

    regularizer: Regularizer
    baseline: Baseline
    alphas: Float[Array, " grid"]  # From largest to smallest.
    tol: Float[Array, ""]
    max_iter: Int[Array, ""]
    reach: Float[Array, ""]  # Lanes wait until their alpha is at least this share of the front's.


class Window(NamedTuple):
    cursor: Int[Array, ""]  # The place of the first lane in the grid.
    point: Point
    damping: Float[Array, "folds lanes"]
    n_iter: Int[Array, "folds lanes"]
    status: Int[Array, "folds lanes"]
    age: Int[Array, " folds"]

    def alphas(self, goal: Goal) -> Float[Array, " lanes"]:
        places = self.cursor + jnp.arange(self.status.shape[1])
        return goal.alphas[jnp.minimum(places, len(goal.alphas) - 1)]

    def started(self, goal: Goal) -> Bool[Array, " lanes"]:
        alphas = self.alphas(goal)
        on_grid = self.cursor + jnp.arange(len(alphas)) < len(goal.alphas)
        return on_grid & (alphas >= goal.reach * alphas[0])

    def active(self, goal: Goal) -> Bool[Array, "folds lanes"]:
        return (self.status == Status.RUNNING) & self.started(goal)[None]

    def objective(self, goal: Goal, point: Point) -> Float[Array, "folds lanes"]:
        def penalty(regularizer: Regularizer, alpha: Array, coef: Array) -> Array:
            return regularizer.value(coef, alpha)

        return point.loss + over_lanes(penalty, goal.regularizer, self.alphas(goal), point.coef)

    def tolerance(self, goal: Goal) -> Float[Array, "1 lanes"]:
        """A lone fit, or one with no penalty, is polished: Newton's last steps are cheap."""
        polished = (self.alphas(goal) == 0) | (len(goal.alphas) == 1)
        return jnp.where(polished, goal.tol**2, goal.tol)[None]


class Trial(NamedTuple):
    """Each lane's proposed point, and what its quadratic model predicts there."""

    coef: Float[Array, "folds lanes p"]
    intercept: Float[Array, "folds lanes"]
    decrease: Float[Array, "folds lanes"]
    bend: Float[Array, "folds lanes"]  # The model's curvature along the step.
    shortfall: Float[Array, "folds lanes"]
    n_steps: Int[Array, "folds lanes"]
    exact: Bool[Array, "folds lanes"]  # The model used this lane's own Hessian.
    working_set: Bool[Array, "folds p"]


class Pulse(NamedTuple):
    """What the host reads after each round."""

    cursor: Int[Array, ""]
    support: Int[Array, ""]  # The most columns that any fold's lanes use between them.
    age: Int[Array, ""]


@program(static_argnames=("width", "grid"))
def open_window(start: Point, has_minimum: Array, width: int, grid: int) -> tuple[Window, Lanes]:
    """The first window, with every lane at `start`, and room for the results."""
    point = jax.tree.map(lambda leaf: jnp.repeat(leaf, width, 1), start)
    status = jnp.where(has_minimum, Status.RUNNING, Status.NO_MINIMUM).astype(jnp.int32)
    status = jnp.repeat(status[:, None], width, 1)
    zeros = jnp.zeros_like(status)
    window = Window(zeros[0, 0], point, jnp.ones_like(point.loss), zeros, status, zeros[:, 0])
    results = Lanes(point.coef, point.intercept, zeros, status)
    return window, jax.tree.map(lambda a: jnp.zeros((len(a), grid, *a.shape[2:]), a.dtype), results)


@program(static_argnames="quadratic", donate_argnames=("window", "results"))
def advance(
    smooth: Problem | Moments,
    goal: Goal,
    window: Window,
    trial: Trial,
    results: Lanes,
    quadratic: bool,
) -> tuple[Window, Lanes, Pulse]:
    """Evaluate the trials, judge them, record the lanes, and slide the window on."""
    window = _judge(goal, window, trial, smooth.evaluate(trial.coef, trial.intercept), quadratic)
    places = window.cursor + jnp.arange(window.status.shape[1])
    found = Lanes(window.point.coef, window.point.intercept, window.n_iter, window.status)
    results = jax.tree.map(lambda a, new: a.at[:, places].set(new, mode="drop"), results, found)
    window = _slide(goal, window)
    support = jnp.any(window.point.coef != 0, 1).sum(-1).max()
    return window, results, Pulse(window.cursor, support, window.age.max())


def _judge(goal: Goal, window: Window, trial: Trial, tried: Point, quadratic: bool) -> Window:
    active, old, baseline = window.active(goal), window.point, goal.baseline
    before, after = window.objective(goal, old), window.objective(goal, tried)
    if quadratic:
        # The trapezoid rule is exact here, and has none of the cancellation in the loss's value.
        after += old.loss - tried.loss + (_along(tried, old, tried) + _along(old, old, tried)) / 2
    # Near the minimum a true descent can be lost in rounding, and must not be refused for that.
    noise = 16 * baseline.rounding(jnp.where(jnp.isfinite(before), before, 0))
    finite = jnp.isfinite(after) & jnp.isfinite(tried.gradient).all(-1)
    accepted = active & finite & (after <= before + noise)
    point = select(accepted, tried, old)
    objective = jnp.where(accepted, after, before)

    # If the model is stiffer than the loss along the step, it understates what is left to gain.
    secant = _along(tried, old, tried) - _along(old, old, tried)
    measurable = trial.bend > baseline.rounding(objective) / 100
    softness = jnp.where(measurable & (not quadratic), safe_divide(secant, trial.bend, 1), 1)
    predicted = jnp.maximum(jnp.abs(trial.decrease), trial.bend / 2) * window.damping
    remaining = predicted / jnp.clip(softness, 1e-3, 1) + trial.shortfall

    allowance = baseline.allowance(objective, SAFETY * window.tolerance(goal))
    anywhere, outside = _first_order_bounds(goal, window, point, objective, trial.working_set)
    converged = (remaining <= allowance) & (outside <= allowance)
    if quadratic:
        converged |= anywhere <= baseline.allowance(objective, SAFETY * goal.tol)

    # Where the loss only tends to its infimum, Newton's steps keep their length as it flattens.
    may_recede = (window.alphas(goal) == 0)[None] | (not goal.regularizer.is_elastic_net)
    receding = may_recede & trial.exact & (window.damping == 1) & (softness < 0.8)
    runs_away = receding & (trial.bend <= epsilon(before) ** 0.67 * baseline.height[:, None])

    front = jnp.arange(active.shape[1])[None] == jnp.argmax(active, 1)[:, None]
    gained = jnp.any(front & accepted & (after < before - noise), 1)
    age = window.age + jnp.where(gained, 1, 10)
    n_iter = window.n_iter + jnp.where(active, jnp.maximum(trial.n_steps, 1), 0)
    gave_up = jnp.where(n_iter >= goal.max_iter, Status.OUT_OF_STEPS, Status.STALLED)
    outcomes = [
        (~active, window.status),
        (~jnp.isfinite(point.loss), Status.DIVERGED),
        (runs_away, Status.NO_MINIMUM),
        (converged & ~receding & jnp.isfinite(objective), Status.CONVERGED),
        (
            (n_iter >= goal.max_iter) | (front & (age >= MAX_AGE)[:, None]),
            # Polishing is a bonus: the tolerance itself decides.
            jnp.where(
                (remaining + outside <= baseline.allowance(objective, SAFETY * goal.tol))
                & ~receding,
                Status.CONVERGED,
                gave_up,
            ),
        ),
    ]
    status = jnp.full_like(window.status, Status.RUNNING)
    for condition, outcome in reversed(outcomes):
        status = jnp.where(condition, outcome, status).astype(jnp.int32)

    agreement = jnp.where(trial.decrease > noise, (before - after) / trial.decrease, 1)
    factor = jnp.where(accepted, jnp.where(agreement < 0.1, 2, 0.25), 8)
    damping = jnp.where(active, jnp.clip(window.damping * factor, 1, 1e30), window.damping)
    # Damping that a lane needed under another's Hessian says nothing of its own.
    front_moved = jnp.any(front & (status != Status.RUNNING), 1) | ~active.any(1)
    damping = jnp.where(front, damping, jnp.minimum(damping, 64))
    return Window(window.cursor, point, damping, n_iter, status, jnp.where(front_moved, 0, age))


def _along(at: Point, start: Point, end: Point) -> Array:
    """The loss's derivative `at` a point, along the step from `start` to `end`."""
    by_columns = jnp.sum(at.gradient * (end.coef - start.coef), -1)
    return by_columns + at.tilt * (end.intercept - start.intercept)


def _first_order_bounds(
    goal: Goal, window: Window, point: Point, objective: Array, working_set: Array
) -> tuple[Array, Array]:
    """Bounds on the objective's excess from violations in all columns, and outside the set."""
    if not goal.regularizer.is_elastic_net:
        return jnp.full_like(objective, jnp.inf), jnp.zeros_like(objective)

    def bounds(
        regularizer: Regularizer, alpha: Array, w: Array, g: Array, height: Array, inside: Array
    ) -> tuple[Array, Array]:
        violation = regularizer.violation(w, g, alpha)
        beyond = jnp.where(inside, 0, violation)
        return (
            regularizer.excess_bound(violation, alpha, height),
            regularizer.excess_bound(beyond, alpha, height),
        )

    inside = jnp.broadcast_to(working_set[:, None], point.coef.shape)
    height = goal.baseline.height_of(objective)
    return over_lanes(
        bounds, goal.regularizer, window.alphas(goal), point.coef, point.gradient, height, inside
    )


def _slide(goal: Goal, window: Window) -> Window:
    """New lanes, and those still waiting, start from the last lane that has started."""
    started = window.started(goal)
    finished = started & jnp.all(window.status != Status.RUNNING, 0)
    shift = jnp.sum(lax.cummin(finished.astype(jnp.int32)), dtype=jnp.int32)
    wanted, last = jnp.arange(len(started)) + shift, jnp.sum(started) - 1
    point, damping, n_iter, status = jax.tree.map(
        lambda leaf: leaf[:, jnp.minimum(wanted, last)],
        (window.point, window.damping, window.n_iter, window.status),
    )
    new = (wanted > last)[None]
    # A direction of endless descent stays one as alpha falls.
    status = jnp.where(new & (status != Status.NO_MINIMUM), Status.RUNNING, status).astype(
        jnp.int32
    )
    damping, n_iter = jnp.where(new, 1, damping), jnp.where(new, 0, n_iter)
    return Window(window.cursor + shift, point, damping, n_iter, status, window.age)
