"""Ridge's exact leave-one-out residuals and degrees of freedom, from one SVD of `X`.

    hat = U diag(s^2 / (s^2 + alpha)) U',    df = trace(hat),    left out: r_i / (1 - hat_ii)

That is Allen's PRESS (1974), with `X = U diag(s) V'` after its unpenalized part is projected out.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float

from jaxreg._runtime import (
    AnyArray,
    dot,
    epsilon,
    is_concrete,
    linalg,
    program,
    safe_divide,
    spread_of,
)
from jaxreg.engine.objective.batch import Task, column_moments
from jaxreg.engine.objective.regularizer import regularize
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.request import Request

BLOCK_NUMBERS = 2**20  # In each array of the rows that are corrected side by side.


class Spectrum(NamedTuple):
    """Of the weighted design, less its unpenalized part, in units in which the penalty is plain."""

    weights: Float[Array, " n"]
    free: Float[Array, "n f"]  # An orthonormal basis of the intercept and the unpenalized columns.
    left: Float[Array, "n r"]  # Zero where `singular` is.
    singular: Float[Array, " r"]
    outside: Float[Array, " n"]  # One less each row's leverage at an alpha of zero.
    stuck: Bool[Array, " n"]  # The formulas do not hold for these rows.
    right: Float[Array, "r p"] | None  # These two only with `standardize`.
    lost: Float[Array, "n p"] | None  # The share of each column's spread that goes with each row.


def is_plain_ridge(request: Request) -> bool:
    return request.plan.least_squares and request.plan.is_plain_ridge


def decompose(request: Request, rescaled: bool) -> Spectrum:
    """`rescaled` prepares for each left-out row to change the columns' scales in the penalty."""
    weights, free = PathGroup(request).weights(), request.plan.penalty.free_columns
    return _decompose(request.task, weights, free, rescaled)


@program(static="rescaled")
def _decompose(task: Task, weights: Array, free_columns: AnyArray, rescaled: bool) -> Spectrum:
    weights = weights / weights.sum()
    mean, mean_square, variance = (moment[0] for moment in column_moments(task.X, weights))
    weights, eps = weights[0], epsilon(weights)
    design = task.X.weighted(weights, jnp.where(task.fit_intercept, mean, 0))
    size = jnp.where(task.fit_intercept, variance, mean_square)
    design = jnp.where(size[None] > 0, design, 0)

    unit_columns = design[:, free_columns] / spread_of(size[free_columns])[None]
    free = _svd(jnp.column_stack([jnp.sqrt(weights) * task.fit_intercept, unit_columns]))[0]
    scale = jnp.where(task.standardize, spread_of(variance), 1)
    l2 = regularize(task.penalty, scale, task.lower, task.upper).l2
    l2 = jnp.where(l2 > 0, l2, eps**0.75 * spread_of(size) ** 2)  # Traced factors may hide zeros.
    design = design.at[:, free_columns].set(0) / jnp.sqrt(l2)[None]
    left, singular, right = _svd(design - dot(free, dot(free.T, design)))

    rounding = 64 * len(weights) ** 0.5 * eps
    unexplained = 1 - jnp.sum(free**2, 1)
    outside = unexplained - jnp.sum(left**2, 1)
    outside, stuck = jnp.where(outside > rounding, outside, 0), unexplained <= rounding
    if not rescaled:
        return Spectrum(weights, free, left, singular, outside, stuck, None, None)
    lost = safe_divide(task.X.weighted(weights, mean) ** 2, variance[None]) / (1 - weights[:, None])
    lost = jnp.where(variance[None] > 0, lost, weights[:, None])
    # A column that only one row moves is constant without it. Beside an intercept any penalty
    # then holds it at zero. With none, its scale jumps to one.
    alone = lost > 1 - eps**0.75
    stuck |= ~task.fit_intercept & jnp.any(alone, 1)
    return Spectrum(weights, free, left, singular, outside, stuck, right, jnp.where(alone, 0, lost))


def _svd(matrix: Array) -> tuple[Array, Array, Array]:
    left, singular, right = linalg.svd(matrix)
    kept = singular > 4 * max(matrix.shape) ** 0.5 * epsilon(matrix) * singular[0]
    return left * kept[None], singular * kept, right


@program()
def degrees_of_freedom(spectrum: Spectrum, alphas: Array) -> Array:
    """The trace of the hat matrix, the intercept's part included."""
    squares = spectrum.singular[None] ** 2
    shares = safe_divide(squares, squares + alphas[:, None])
    return jnp.round(jnp.sum(spectrum.free**2)) + shares.sum(1)


def has_equal_weights(request: Request) -> bool:
    weight = request.weight
    return is_concrete(weight) and bool(np.all((weight == weight.max()) | (weight == 0)))


@program(static="equal_weights")
def left_out_residuals(
    spectrum: Spectrum, y: Array, alphas: Array, equal_weights: bool
) -> Float[Array, "alphas n"]:
    """Each row's `y` less its prediction from the other rows; NaN where it is `stuck`."""
    weights, free, left, singular, outside, stuck, right, _ = spectrum
    response = jnp.sqrt(weights) * y
    response -= dot(free, dot(response, free))
    along = dot(response, left)
    unreached = jnp.where(outside > 0, response - dot(left, along), 0)
    # At zero, the limit from above is the fit of least norm.
    smallest = jnp.min(singular, where=singular > 0, initial=1) ** 2
    alphas = jnp.maximum(alphas, epsilon(y) * smallest)

    def shrinkage(strength: Array) -> Array:
        return strength[:, None] / (singular[None] ** 2 + strength[:, None])

    def for_each_row(alpha: Array) -> tuple[Array, Array]:
        shrunk = left * shrinkage(alpha * (1 - weights))
        return dot(shrunk, along), jnp.sum(shrunk * left, 1)

    # Without row `i` the other weights grow to sum to one, as if alpha shrank by `1 - v_i`. With
    # `standardize` the columns' variances grow alike, and cancel that.
    if right is not None or equal_weights:
        shrunk = shrinkage(alphas if right is not None else alphas * (1 - weights.max()))
        missed, slack = dot(shrunk * along[None], left.T), dot(shrunk, left.T**2)
    else:
        missed, slack = lax.map(for_each_row, alphas)
    slack += outside[None]
    residuals = safe_divide(unreached[None] + missed, slack)
    if right is not None:
        residuals = lax.map(
            lambda lane: _rescaled(spectrum, along, *lane), (alphas, residuals, slack)
        )
    return jnp.where(stuck[None], jnp.nan, safe_divide(residuals, jnp.sqrt(weights)[None]))


def _rescaled(
    spectrum: Spectrum, along: Array, alpha: Array, residuals: Array, slack: Array
) -> Array:
    """The weighted residuals once each row takes its share of the columns' spreads with it.

    That changes the penalty by a diagonal of full rank, which no formula inverts. But the shares
    are about `1 / n`, so conjugate gradients take only a few steps.
    """
    singular, right, lost = spectrum.singular, spectrum.right, spectrum.lost
    assert right is not None and lost is not None
    gain = singular / (singular**2 + alpha)
    coef = dot(gain * along, right)

    def for_row(row: tuple[Array, ...]) -> Array:
        left, lost, residual, slack = row
        effect = dot(gain * left, right)  # On the coefficients, by a unit of this row's residual.
        root, boost = jnp.sqrt(lost), safe_divide(alpha, slack)

        def system(q: Array) -> Array:
            u = root * q
            shrunk = u - dot(singular * gain * dot(right, u), right)
            return q - root * (shrunk + boost * dot(effect, u) * effect)

        solution, _ = cg(system, root * (coef - residual * effect), tol=epsilon(coef) ** 0.5)
        return residual - boost * dot(effect, root * solution)

    at_once = min(max(BLOCK_NUMBERS // len(coef), 1), len(lost))
    return lax.map(for_row, (spectrum.left, lost, residuals, slack), batch_size=at_once)
