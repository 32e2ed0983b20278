"""Set up a batch of folds: their weights, scales and bounds, and the model with no columns."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import epsilon, program, pytree, safe_divide, static
from jaxreg.design import Design, Storage
from jaxreg.engine.objective.intercept import best_intercept
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.robust import Robustness, robustness
from jaxreg.engine.objective.single_output import Point, RowTerms, SingleOutput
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
    """Finished fits. The intercept is that of the centred problem."""

    coef: Float[Array, "folds lanes p"]
    intercept: Float[Array, "folds lanes"]
    n_iter: Int[Array, "folds lanes"]
    status: Int[Array, "folds lanes"]
    history: Float[Array, "folds lanes steps"] | None = None


@pytree
class Task:
    """What all folds of a call have in common, in the working precision."""

    X: Design
    y: Float[Array, " n"]
    offset: Float[Array, " n"]
    fit_intercept: Bool[Array, ""]
    standardize: Bool[Array, ""]
    penalty: Penalty
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    loss: Loss = static()
    outputs: int | None = static(
        default=None
    )  # Of a multi-output model, laid out as in `MultiOutput`.
    width: Float[Array, " folds"] | None = None  # For one batch, if the loss lacks one.


class Baseline(NamedTuple):
    """The sizes against which each fold's progress is measured."""

    perfect: Float[Array, " folds"]  # The loss of a perfect fit.
    height: Float[Array, " folds"]  # Of the null model above that.
    slope: Float[Array, " folds"]  # The root mean square of the null model's slopes.
    robust: Robustness | None = None

    def height_of(self, objective: Float[Array, "folds lanes"]) -> Array:
        return jnp.abs(objective - self.perfect[:, None])

    def rounding(self, objective: Float[Array, "folds lanes"]) -> Array:
        """The least change in the objective that arithmetic can show."""
        return 4 * epsilon(objective) * (self.height[:, None] + jnp.abs(objective))

    def allowance(self, objective: Float[Array, "folds lanes"], tol: Array | float) -> Array:
        """How far above its minimum a converged objective may be."""
        tol = tol if self.robust is None else tol * self.robust.share[:, None]
        return jnp.maximum(tol * self.height_of(objective), self.rounding(objective))


class Batch(NamedTuple):
    problem: Any  # A `SingleOutput`, or a `MultiOutput`.
    regularizer: Regularizer  # With a leading axis of folds.
    mean: Float[Array, "folds p"]  # Zero without an intercept.
    variance: Float[Array, "folds p"]  # About `mean`; exactly zero for a constant column.
    baseline: Baseline
    null: Point  # One lane: the coefficients nearest to zero, and their best intercept.
    has_minimum: Bool[Array, " folds"]

    def only(self, fold: Array | int) -> "Batch":
        """A batch of just one of the folds."""
        rest = jax.tree.map(lambda leaf: leaf[fold][None], self[1:])
        return Batch(self.problem.only(fold), *rest)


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


def spread_of(variance: Array) -> Array:
    """The standard deviation, or one for a constant column."""
    return jnp.sqrt(jnp.where(variance > 0, variance, 1))


def set_up(task: Task, weights: Float[Array, "folds n"]) -> Batch:
    weights, centre, *rest = _set_up(task, weights)
    return Batch(_problem(task, weights, centre), *rest)


def _problem(task: Task, weights: Array, centre: Array | None) -> SingleOutput | MultiOutput:
    data = task.X, task.y, task.offset, weights
    if task.outputs is None or centre is None:
        return SingleOutput(*data, task.fit_intercept, task.loss, task.width)
    return MultiOutput(*data, centre, task.loss, task.outputs, task.width)


def pose(task: Task, weights: Array) -> tuple[Any, Array, Array, Array]:
    """Each fold's problem, with its coefficients' scales in the penalty, means and variances."""
    weights = weights / weights.sum(-1, keepdims=True)
    mean, mean_square, variance = column_moments(task.X, weights)
    scale = jnp.where(task.standardize, spread_of(variance), 1)
    mean = jnp.where(task.fit_intercept, mean, 0)
    variance = jnp.where(task.fit_intercept, variance, mean_square)
    problem = _problem(task, weights, lax.stop_gradient(mean))
    if (outputs := task.outputs) is None:
        return problem, scale, mean, variance
    scale, variance = (
        jnp.tile(jnp.pad(by_column, ((0, 0), (0, 1)), constant_values=1), (1, outputs))
        for by_column in (scale, variance)
    )
    return problem, scale, jnp.zeros_like(scale), variance


@program()
def _set_up(task: Task, weights: Array) -> tuple[Any, ...]:
    """`X` is left out of the result, since a program copies whatever it returns."""
    problem, scale, mean, variance = pose(task, weights)

    def regularizer_for(scale: Array, variance: Array) -> Regularizer:
        given = Regularizer(task.penalty, scale, task.lower, task.upper)
        if not given.knows_violations:
            return given
        # A column that cannot change the fit stays where the penalty is least.
        rest = given.clip(jnp.zeros_like(scale))
        bounds = (jnp.where(variance > 0, bound, rest) for bound in (task.lower, task.upper))
        return Regularizer(task.penalty, scale, *bounds)

    regularizer = jax.vmap(regularizer_for)(scale, variance)
    coef = regularizer.clip(jnp.zeros_like(scale))
    if isinstance(problem, MultiOutput):
        centre, null = problem.centre, _joint_null(problem, coef, task.fit_intercept)
    else:
        centre, null = None, _null(problem, coef)
    return problem.weights, centre, regularizer, mean, variance, *null


def _null(problem: SingleOutput, coef: Array) -> tuple[Baseline, Point, Array]:
    X, resting = problem.X, coef[0]  # All folds have the same bounds.
    eta = problem.offset + lax.cond(
        jnp.any(resting != 0), X.times, lambda _: jnp.zeros_like(problem.offset), resting
    )
    if X.storage is Storage.STREAMED:  # With so many rows, one fold's terms are held at a time.
        by_fold = lax.map(lambda fold: _at_rest(problem.only(fold), eta)[:3], jnp.arange(len(coef)))
        baseline, intercept, has_minimum = jax.tree.map(lambda leaf: leaf[:, 0], by_fold)
        return baseline, problem.evaluate(coef[:, None], intercept[:, None]), has_minimum
    baseline, intercept, has_minimum, (value, slope, second) = _at_rest(problem, eta)
    intercept_gradient = jnp.where(problem.fit_intercept, slope.sum(-1), 0)
    gradient = X.transposed_times(slope)
    null = Point(
        coef, intercept, value.sum(-1), gradient, intercept_gradient, jnp.abs(second).sum(-1)
    )
    return baseline, jax.tree.map(lambda leaf: leaf[:, None], null), has_minimum


def _at_rest(
    problem: SingleOutput, eta: Float[Array, " n"]
) -> tuple[Baseline, Array, Array, RowTerms]:
    """The baseline, the best intercept, whether there is one, and the rows' terms there."""
    weights = problem.weights
    eta = jnp.broadcast_to(eta, weights.shape)
    intercept, has_minimum = best_intercept(problem, eta)
    terms = problem.terms(eta + intercept[:, None])
    perfect = problem.perfect_terms().sum(-1)
    height = jnp.abs(terms.value.sum(-1) - perfect)
    slope_size = jnp.sqrt(safe_divide(terms.slope**2, weights).sum(-1))
    baseline = Baseline(perfect, height, slope_size, robustness(problem, terms))
    return baseline, intercept, has_minimum, terms


def _joint_null(
    problem: MultiOutput, coef: Array, fit_intercept: Array
) -> tuple[Baseline, Point, Array]:
    coef, has_minimum = problem.with_best_intercepts(coef, fit_intercept)
    terms = jax.vmap(problem.terms)(coef, *problem.folds)
    gradient = jax.vmap(problem.transposed_times)(terms.slope, problem.centre).reshape(coef.shape)
    loss, perfect = terms.value.sum(-1), problem.perfect_loss()
    zero = jnp.zeros_like(loss)
    null = Point(coef, zero, loss, gradient, zero, terms.curvature.sum(-1).mean(-1))
    slope_size = jnp.sqrt(safe_divide((terms.slope**2).sum(1), problem.weights).sum(-1))
    baseline = Baseline(perfect, jnp.abs(loss - perfect), slope_size)
    return baseline, jax.tree.map(lambda leaf: leaf[:, None], null), has_minimum
