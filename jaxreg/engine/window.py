"""The lanes in progress: a window of alphas that slides down the grid, in all folds at once.

Each round proposes a trial point for every unfinished lane, evaluates all trials in one pass,
keeps those that lower their objective, and drops the finished lanes from the window's front.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, padded_rows, program
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.batch import Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Point

# The share of `tol` that an estimate of the remaining error must be under. It is a margin for the
# estimate itself, and by trial keeps every test problem within `tol`.
ESTIMATE_SHARE = 0.3
MAX_BACKTRACK = 16  # Two refusals shorten the step. More than that lifts the Hessian instead.


class Goal(NamedTuple):
    """What is asked of a batch of folds."""

    regularizer: Regularizer
    baseline: Baseline
    alphas: Float[Array, "folds grid"]  # From largest to smallest.
    length: Int[Array, ""]  # How many of them to solve. The rest are padding.
    tol: Float[Array, ""]
    max_iter: Int[Array, ""]
    reach: Float[Array, ""]  # Lanes wait until their alpha is at least this share of the front's.
    polish: Bool[Array, ""]  # Whether the round's subsolver makes Newton's last steps cheap.
    spread: Float[Array, "folds p"] | None = None  # Only where columns may cancel in `eta`.

    @property
    def n_alphas(self) -> int:
        return self.alphas.shape[1]


class Window(NamedTuple):
    cursor: Int[Array, ""]  # The place of the first lane in the grid.
    point: Point
    damping: Float[Array, "folds lanes"]  # One for a full step; it grows when steps are refused.
    n_iter: Int[Array, "folds lanes"]
    status: Int[Array, "folds lanes"]
    age: Int[Array, " folds"]

    def alphas(self, goal: Goal) -> Float[Array, "folds lanes"]:
        places = self.cursor + jnp.arange(self.status.shape[1])
        return goal.alphas[:, jnp.minimum(places, goal.n_alphas - 1)]

    def started(self, goal: Goal) -> Bool[Array, " lanes"]:
        alphas = self.alphas(goal)
        on_grid = self.cursor + jnp.arange(alphas.shape[1]) < goal.length
        robust = goal.baseline.robust
        reach = goal.reach if robust is None else jnp.where(robust.sharp.any(), 1, goal.reach)
        # Negated, so that a NaN alpha starts, and so ends.
        return on_grid & ~jnp.any(alphas < reach * alphas[:, :1], 0)

    def active(self, goal: Goal) -> Bool[Array, "folds lanes"]:
        return (self.status == Status.RUNNING) & self.started(goal)[None]

    def hessian_lane(self, goal: Goal) -> Int[Array, " folds"]:
        """Mid-window while all goes well, or else the first unfinished one, to ensure progress."""
        rank = jnp.cumsum(self.active(goal), 1)
        place = jnp.where(self.age > 0, 1, (rank[:, -1] + 1) // 2)
        return jnp.argmax(rank >= place[:, None], 1)

    def tolerance(self, goal: Goal) -> Float[Array, "folds lanes"]:
        """A lone fit, or one with no penalty, is polished where that is cheap."""
        polished = (self.alphas(goal) == 0) | (goal.n_alphas == 1)
        return jnp.where(polished & goal.polish, goal.tol**2, goal.tol)


class Trial(NamedTuple):
    """Each lane's proposed point, and what its quadratic model predicts there."""

    coef: Float[Array, "folds lanes k"]
    intercept: Float[Array, "folds lanes"]
    penalty_before: Float[Array, "folds lanes"]
    penalty_after: Float[Array, "folds lanes"]
    slope: Float[Array, "folds lanes"]  # The loss's derivative along the step, at its start.
    step_curvature: Float[Array, "folds lanes"]  # The model's second derivative along it.
    suboptimality: Float[Array, "folds lanes"]
    n_steps: Int[Array, "folds lanes"]
    exact: Bool[Array, "folds lanes"]  # The model used this lane's own Hessian.
    columns: Int[Array, "folds k"] | None  # The working set; None for all columns.


class RoundSummary(NamedTuple):
    """What the host reads after each round."""

    cursor: AnyArray
    support: AnyArray  # The most columns that any fold's lanes use between them.
    age: AnyArray
    n_steps: AnyArray = 0  # The most inner steps that any lane took in it.


@program(static=("width", "grid"), once=True)
def open_window(start: Point, has_minimum: Array, width: int, grid: int) -> tuple[Window, Lanes]:
    """The first window, and room for the results. `start` is for all lanes, or for each."""
    point = start
    if start.loss.shape[1] != width:
        point = jax.tree.map(lambda leaf: jnp.repeat(leaf[:, :1], width, 1), start)
    status = jnp.where(has_minimum, Status.RUNNING, Status.NO_MINIMUM).astype(jnp.int32)
    status = jnp.repeat(status[:, None], width, 1)
    zeros = jnp.zeros_like(status)
    window = Window(zeros[0, 0], point, jnp.ones_like(point.loss), zeros, status, zeros[:, 0])
    results = Lanes(point.coef, point.intercept, zeros, status)
    return window, jax.tree.map(lambda a: jnp.zeros((len(a), grid, *a.shape[2:]), a.dtype), results)


def summarize(window: Window, n_steps: Array) -> RoundSummary:
    support = jnp.any(window.point.coef != 0, 1).sum(-1).max()
    return RoundSummary(window.cursor, support, window.age.max(), n_steps.astype(jnp.int32))


def slide(goal: Goal, window: Window) -> Window:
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


def dealt(n_folds: int, most_hands: int) -> list[np.ndarray]:
    """In turn, so that each hand has its share of the idle ones. The last fold fills them up."""
    n_hands = -(-n_folds // -(-n_folds // most_hands))
    return list(padded_rows(n_folds, n_hands).T.copy())


def joined_trial(window: Window, trials: list[Trial]) -> Trial:
    """From those of the hands of `dealt`."""

    def joined(*parts: Array) -> Array:
        return jnp.stack(parts, 1).reshape(-1, *parts[0].shape[1:])[: len(window.age)]

    return jax.tree.map(joined, *trials)


def put_columns(whole: Array, columns: Array | None, values: Array) -> Array:
    """For each fold, with `values` in its working set."""
    if columns is None:
        return values
    return jax.vmap(lambda a, c, v: a.at[:, c].set(v, unique_indices=True))(whole, columns, values)
