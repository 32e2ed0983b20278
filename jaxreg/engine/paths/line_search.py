"""Stop a step where the objective is least, for losses so sharp that Newton's steps overshoot.

    find t in (0, 1] with  d/dt objective(w + t d) = 0,        by bisecting log(t)

That is where some row begins to bend, so the next Hessian knows of it (Madsen and Nielsen, 1990).
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import run_if, select
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.window import Goal, Trial, Window, put_columns

HALVINGS, SHORTEST_LOG_STRIDE = 40, -40.0  # Strides down to eps, each to ten digits.
FLAT_SHARE = 0.01  # Of the slope at the start. Among many rows, a few halvings reach it.
NEARLY_WHOLE = 0.9  # By trial. Such a step is left whole, to land exactly on its zeros.


def _best_strides(problem: SingleOutput, goal: Goal, window: Window, trial: Trial) -> Array:
    coef = put_columns(window.point.coef, trial.columns, trial.coef)
    assert goal.baseline.robust is not None
    wanted = trial.exact & window.active(goal) & goal.baseline.robust.sharp[:, None]
    lane, alphas = jnp.argmax(wanted, 1), window.alphas(goal)

    def for_fold(fold: Array, lane: Array, regularizer: Regularizer) -> Array:
        start, intercept = window.point.coef[fold, lane], window.point.intercept[fold, lane]
        move, lift = coef[fold, lane] - start, trial.intercept[fold, lane] - intercept
        eta, along = problem.eta(start, intercept), problem.X.times(move) + lift

        promised = trial.slope + trial.penalty_after - trial.penalty_before

        def slope_at(stride: Array) -> Array:
            rows = problem.terms_in(fold, eta + stride * along)
            here = start + stride * move
            _, rise = jax.jvp(lambda w: regularizer.value(w, alphas[fold, lane]), (here,), (move,))
            return jnp.sum(rows.slope * along) + rise

        def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, low, _ = state
            # The first try is the longest stride that would be taken, and most steps pass it.
            middle = jnp.where(i == 0, math.log(NEARLY_WHOLE), low - SHORTEST_LOG_STRIDE * 0.5**i)
            slope = slope_at(jnp.exp(middle))
            flat = (slope < 0) & ((i == 0) | (slope > FLAT_SHARE * promised[fold, lane]))
            return i + 1, jnp.where(slope < 0, jnp.where(i == 0, 0, middle), low), flat

        first = 0 * intercept, SHORTEST_LOG_STRIDE + 0 * intercept, ~wanted[fold, lane]
        return jnp.exp(lax.while_loop(lambda s: (s[0] <= HALVINGS) & ~s[2], halve, first)[1])

    def search() -> Array:
        return jax.vmap(for_fold)(jnp.arange(len(lane)), lane, goal.regularizer)

    best = run_if(wanted.any(), search, jnp.ones_like(trial.step_curvature[:, 0]))[:, None]
    # A step that promises nothing must stay whole, or the lane could never be seen to be done.
    allowance = goal.baseline.allowance(window.point.loss, 0.0)
    return jnp.where(
        wanted & (best < NEARLY_WHOLE) & (trial.step_curvature > 16 * allowance), best, 1
    )


def searched(
    problem: SingleOutput, goal: Goal, window: Window, trial: Trial, start: Array
) -> Trial:
    """`start` is on the trial's columns."""
    stride = _best_strides(problem, goal, window, trial)
    coef = start + stride[..., None] * (trial.coef - start)
    intercept = window.point.intercept + stride * (trial.intercept - window.point.intercept)
    regularizer = jax.vmap(Regularizer.take)(goal.regularizer, trial.columns)
    penalty = over_lanes(
        lambda r, alpha, w: r.value(w, alpha), regularizer, window.alphas(goal), coef
    )
    short = trial._replace(
        coef=coef,
        intercept=intercept,
        penalty_after=penalty,
        slope=stride * trial.slope,
        step_curvature=stride**2 * trial.step_curvature,
        suboptimality=jnp.full_like(stride, jnp.inf),
        columns=None,
    )
    return select(stride < 1, short, trial._replace(columns=None))._replace(columns=trial.columns)
