"""Set up a batch of folds: their weights, scales and bounds, and the model with no columns."""

from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import (
    AnyArray,
    epsilon,
    parametrized,
    pick,
    program,
    pytree,
    spread_of,
    static,
)
from jaxreg.design import Design
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.coupled import CoupledRows
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.regularizer import Regularizer, regularize
from jaxreg.engine.objective.single_output import RowHessian, SingleOutput
from jaxreg.engine.objective.smooth import Point, Smooth
from jaxreg.losses import Loss
from jaxreg.penalties import Penalty


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    NO_MINIMUM = 3
    STALLED = 4
    DIVERGED = 5
    ROUNDED = 6  # Float32 has lost the data itself, so no certificate can help.


class Lanes(NamedTuple):
    """Finished fits, usually for `(folds, lanes)`. The intercept is that of the centred problem."""

    coef: Float[Array, "*fits p"]  # The lanes, and then any axis of outputs.
    intercept: Float[Array, "*fits"]
    n_iter: Int[Array, "*lanes"]
    status: Int[Array, "*lanes"]
    history: Float[Array, "*lanes steps"] | None = None


@pytree
class Task:
    """What all folds of a call have in common, in the working precision."""

    X: Design
    y: Any  # An array, unless a coupled loss has arranged it.
    offset: Array
    fit_intercept: Bool[Array, ""]
    standardize: Bool[Array, ""]
    penalty: Penalty
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    loss: Loss = parametrized()
    outputs: int | None = static(default=None)  # Of a multi-output model.
    width: Float[Array, " folds"] | None = None  # For one batch, if the loss lacks one.


class Batch(NamedTuple):
    problem: Any  # A `Smooth`. Some routes serve only a `SingleOutput`, and use more of it.
    regularizer: Regularizer  # With a leading axis of folds.
    mean: Float[Array, "folds p"]  # Zero without an intercept.
    variance: Float[Array, "folds p"]  # About `mean`; exactly zero for a constant column.
    baseline: Baseline
    null: Point  # One lane: the coefficients nearest to zero, and their best intercept.
    has_minimum: Bool[Array, " folds"]

    def only(self, fold: Array | int) -> "Batch":
        """A batch of just one of the folds."""
        return Batch(self.problem.only(fold), *pick(pick(self[1:], fold), None))


def column_moments(X: Design, weights: Float[Array, "folds n"]) -> tuple[Array, Array, Array]:
    """Each column's mean, mean square and variance, which is exactly zero if it is constant."""
    if len(weights) == 1:
        mean, variance = (moment[None] for moment in X.mean_and_variance(weights[0]))
        return mean, variance + mean**2, variance
    # One product serves all folds, unless some fold lies so far from zero that it cancels.
    mean, mean_square = X.means_and_mean_squares(weights)
    quick = mean_square - mean**2
    variance = lax.cond(
        jnp.any(quick < epsilon(mean) ** 0.25 * mean_square),
        lambda: X.map(X.mean_and_variance, weights)[1],
        lambda: quick,
    )
    return mean, mean_square, variance


def first_verdict(status: Array, *verdicts: tuple[Array, AnyArray]) -> Array:
    """Of pairs `(condition, verdict)`. Where none holds, `status` stays."""
    for condition, verdict in reversed(verdicts):
        status = jnp.where(condition, verdict, status).astype(jnp.int32)
    return status


def set_up(task: Task, weights: Float[Array, "folds n"]) -> Batch:
    by_fold, *rest = _set_up(task, weights)
    return Batch(smooth_of(task, **by_fold), *rest)


def smooth_of(
    task: Task, weights: Array, width: Array | None = None, centre: Array | None = None
) -> Smooth:
    traits = task.loss._traits
    # Such a loss is still fitted on centred columns.
    fit_intercept = np.False_ if traits.shift_free else task.fit_intercept
    given = task.X, task.y, task.offset, weights, cast(Array, fit_intercept), task.loss, width
    if task.outputs is not None:
        return MultiOutput(*given, centre, task.outputs)
    return CoupledRows(*given) if traits.coupled else SingleOutput(*given)


def pose(task: Task, weights: Array) -> tuple[Smooth, Regularizer, Array, Array]:
    """Each fold's objective, and its coefficients' means and variances."""
    weights = weights / weights.sum(-1, keepdims=True)
    mean, mean_square, variance = column_moments(task.X, weights)
    scale = jnp.where(task.standardize, spread_of(variance), 1)
    mean = jnp.where(task.fit_intercept, mean, 0)
    variance = jnp.where(task.fit_intercept, variance, mean_square)
    problem = smooth_of(task, weights, task.width, lax.stop_gradient(mean))
    scale, mean, variance = problem.per_coefficient(scale, mean, variance)
    regularizer = jax.vmap(lambda own: regularize(task.penalty, own, task.lower, task.upper))(scale)
    return problem, regularizer, mean, variance


@program(once=True)
def _set_up(task: Task, weights: Array) -> tuple[Any, ...]:
    """`X` is left out of the result, since a program copies whatever it returns."""
    problem, regularizer, mean, variance = pose(task, weights)
    rest = regularizer.clip(jnp.zeros_like(mean))
    if regularizer.scores_columns:  # A column that cannot change the fit stays at rest.
        lower, upper = (
            jnp.where(variance > 0, a, rest) for a in (regularizer.lower, regularizer.upper)
        )
        regularizer = replace(regularizer, lower=lower, upper=upper)
    return problem.by_fold, regularizer, mean, variance, *problem.null_model(rest)


def for_targets(first: Batch, y: Float[Array, "targets n"], width: Array | None) -> Batch:
    """The folds of `first` once for each target, end to end. `width` is for all of those."""
    own, *rest = _for_targets(first, y, width)
    return Batch(replace(first.problem, **own), *rest)


@program()
def _for_targets(first: Batch, y: Array, width: Array | None) -> tuple[Any, ...]:
    common = first.problem.weights, first.null.coef[:, 0], *first[1:4]
    weights, rest, *common = pick(common, np.tile(np.arange(len(first.mean)), len(y)))
    own = {"weights": weights, "width": width, "y": jnp.repeat(y, len(first.mean), 0)}
    return own, *common, *replace(first.problem, **own).null_model(rest)


def constant_hessian(batch: Batch) -> RowHessian:
    """That of the squared loss, on the columns of `X`, whatever the loss is."""
    problem = batch.problem
    centre = batch.mean if problem.centre is None else problem.centre
    return RowHessian(problem.X, problem.weights, centre, np.ones(len(centre), centre.dtype))
