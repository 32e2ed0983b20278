"""Many targets under the squared loss, as lanes of one fold: null models, grids and certificates.

The fold's Hessian is the same for all of them. A target differs only in its null model, about
which its loss is an exact quadratic. Zero must lie within the bounds.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg._jax import AnyArray, dot, epsilon, program
from jaxreg.engine.batch import Baseline, Batch, spread_of
from jaxreg.engine.certificate import Certificate, certify
from jaxreg.engine.curvature import FoldGrams, Hessian
from jaxreg.engine.grid import grid_ends
from jaxreg.engine.moments import Moments
from jaxreg.engine.path import Limits
from jaxreg.engine.problem import Point
from jaxreg.engine.regularizer import Regularizer


class Nulls(NamedTuple):
    """Each target's model with no columns, in one fold."""

    intercept: Float[Array, " targets"]
    loss: Float[Array, " targets"]
    gradient: Float[Array, "targets p"]

    @property
    def baseline(self) -> Baseline:
        """With targets in the place of folds."""
        return Baseline(jnp.zeros_like(self.loss), self.loss, jnp.sqrt(2 * self.loss))


class Block(NamedTuple):
    """Targets that are solved side by side."""

    y: Float[Array, "targets n"]
    alphas: Float[AnyArray, "alphas targets"]  # From largest to smallest.
    wanted: Bool[AnyArray, " targets"]
    limits: Limits

    @property
    def aim(self) -> AnyArray:
        """As in the rounds, a lone fit is refined beyond its tolerance."""
        return self.limits.tol**2 if len(self.alphas) == 1 else self.limits.tol


class Solution(NamedTuple):
    """One fold's fits to a block of targets. Their `eta` at the fold's mean is the null model's."""

    coordinates: Float[Array, "alphas targets r"]  # In the basis of the method that found them.
    intercept: Float[Array, " targets"]
    alphas: Float[AnyArray, "alphas targets"]  # With repeats beyond any stop.
    n_iter: Int[AnyArray, "alphas targets"]
    excess: Float[AnyArray, "alphas targets"]  # A bound on the objective less its minimum.
    solved: Bool[AnyArray, " targets"]  # Every bound is within the tolerance.


class FoldSolver(Protocol):
    """The work on one fold's `X` that serves every target."""

    def solve(self, batch: Batch, fold: int, block: Block) -> Solution: ...

    def features(self, batch: Batch, fold: int, rows: AnyArray) -> Float[Array, "m r"]:
        """Rows of `X` about the fold's mean, in the basis of the coordinates."""
        ...

    def coef(self, batch: Batch, fold: int, coordinates: Array) -> Array: ...


def regularizer_of(batch: Batch, fold: Array | int) -> Regularizer:
    return jax.tree.map(lambda leaf: leaf[fold], batch.regularizer)


def centred_targets(batch: Batch, fold: Array | int, y: Array) -> tuple[Array, Array, Array]:
    """The null models' intercepts, losses and residuals."""
    weights = batch.problem.weights[fold]
    intercept = jnp.where(batch.problem.fit_intercept, dot(y, weights), 0)
    residual = jnp.where(weights[None] > 0, y - intercept[:, None], 0)
    return intercept, dot(residual**2, weights) / 2, residual


@program()
def centred_rows(batch: Batch, fold: Array | int, rows: AnyArray) -> Float[Array, "m p"]:
    mean = batch.mean[fold]
    return batch.problem.X.take_rows(rows).weighted(jnp.ones(len(rows), mean.dtype), mean)


@program()
def null_models(batch: Batch, fold: int, y: Float[Array, "targets n"]) -> Nulls:
    intercept, loss, residual = centred_targets(batch, fold, y)
    slope = -residual * batch.problem.weights[fold][None]
    gradient = batch.problem.X.transposed_times(slope) - jnp.outer(slope.sum(-1), batch.mean[fold])
    return Nulls(intercept, loss, jnp.where(batch.variance[fold][None] > 0, gradient, 0))


@program()
def fold_hessian(batch: Batch, hessian: Hessian, fold: int) -> Float[Array, "p p"]:
    """A constant column is cut loose from the others, and given a curvature of one."""
    varies = batch.variance[fold] > 0
    block = hessian.block(jnp.asarray(fold), None)
    return jnp.where(varies[None] & varies[:, None], block, jnp.eye(len(block), dtype=block.dtype))


def _for_target(batch: Batch, null: Nulls) -> Batch:
    """A batch of one fold, with the null model of one target."""
    zero = jnp.zeros_like(null.loss)
    point = Point(0 * null.gradient, null.intercept, null.loss, null.gradient, zero, zero + 1)
    return batch._replace(
        baseline=jax.tree.map(lambda leaf: leaf[None], null.baseline),
        null=jax.tree.map(lambda leaf: leaf[None, None], point),
    )


@program()
def at_rest(H: Array, nulls: Nulls, free_columns: Int[AnyArray, " f"]) -> tuple[Array, Array]:
    """The fits with only the unpenalized columns, which must be unbounded, and their gradients."""
    coef = jnp.zeros_like(nulls.gradient)
    if not len(free_columns):
        return coef, nulls.gradient
    rows = H[free_columns]
    unit = 1 / spread_of(jnp.diagonal(H))[free_columns][None]
    inverse = jnp.linalg.pinv(rows[:, free_columns] * unit * unit.T, hermitian=True)
    free = -dot(nulls.gradient[:, free_columns] * unit, inverse) * unit
    return coef.at[:, free_columns].set(free), nulls.gradient + dot(free, rows)


@program()
def target_grid_ends(
    batch: Batch, H: Array, y: Array, free_columns: AnyArray, wide: bool
) -> tuple[Array, Array]:
    """`grid_ends` for each target, in the first fold."""
    nulls, batch = null_models(batch, 0, y), batch.only(0)
    nulls = nulls._replace(gradient=at_rest(H, nulls, free_columns)[1])
    return jax.vmap(lambda null: grid_ends(_for_target(batch, null), wide))(nulls)


@program(static_argnames="alphas_at_once")
def certify_targets(
    batch: Batch,
    H: Float[Array, "p p"] | None,
    y: Float[Array, "targets n"],
    alphas: Float[Array, "alphas targets"],
    coef: Float[Array, "alphas targets p"],
    excess: Float[Array, "alphas targets"],
    free_columns: Int[AnyArray, " f"],
    alphas_at_once: int,
) -> tuple[Array, Certificate]:
    """The intercepts and certificates of the first fold, from `H` if given or else the rows."""
    nulls, batch = null_models(batch, 0, y), batch.only(0)
    mean, ones = batch.mean, jnp.ones(1, y.dtype)

    def for_target(null: Nulls, y: Array, alphas: Array, coef: Array) -> tuple[Array, Certificate]:
        own = _for_target(batch, null)._replace(problem=replace(batch.problem, y=y))
        intercept, moments = null.intercept - dot(coef, mean[0]), None
        if H is not None:
            whole, no_rows = H + jnp.outer(mean, mean), jnp.zeros((1, 0, len(H)), H.dtype)
            grams = FoldGrams(whole, no_rows, ones, mean, ones)
            moments = Moments(grams, own.null, batch.problem.fit_intercept)
        fits = alphas, coef, intercept
        return intercept, certify(own, 0, *fits, free_columns, ones[0], alphas_at_once, moments)

    intercept, found = jax.vmap(for_target, (0, 0, 1, 1), 1)(nulls, y, alphas, coef)
    # Away from an exact solution, the method's own bound is far tighter than the duality gap.
    reach = dot(jnp.abs(coef), spread_of(batch.variance[0])) + nulls.baseline.slope[None]
    rounding = 8 * epsilon(coef) * (reach**2 + found.objective)
    return intercept, found._replace(gap=jnp.fmin(found.gap, excess + rounding))
