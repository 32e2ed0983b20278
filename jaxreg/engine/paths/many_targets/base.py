"""Many targets under the squared loss, as lanes of one fold: null models, grids and certificates.

The fold's Hessian is the same for all of them. A target differs only in its null model, about
which its loss is an exact quadratic. Zero must lie within the bounds.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, dot, epsilon, linalg, pick, program, safe_divide, spread_of
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.grid import grid_ends
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Hessian, Point
from jaxreg.engine.paths.base import Limits


class Nulls(NamedTuple):
    """Each target's model with no columns, in one fold."""

    intercept: Float[Array, " *targets"]
    loss: Float[Array, " *targets"]
    gradient: Float[Array, "*targets p"]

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


class Coordinates(NamedTuple):
    """Fits in the basis of the method that found them, as a product that is formed only in part."""

    by_alpha: Float[Array, " alphas #targets r"]
    common: Float[AnyArray, "#targets #r"]

    def full(self) -> Float[Array, "alphas targets r"]:
        return self.by_alpha * self.common[None]


class Solution(NamedTuple):
    """One fold's fits to a block of targets. Their `eta` at the fold's mean is the null model's."""

    coordinates: Coordinates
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

    def coef(self, batch: Batch, fold: int, coordinates: Coordinates) -> Array: ...


@program()
def regularizer_of(batch: Batch, fold: Array | int) -> Regularizer:
    return pick(batch.regularizer, fold)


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
    return batch._replace(baseline=pick(null.baseline, None), null=pick(point, (None, None)))


@program()
def at_rest(H: Array, nulls: Nulls, free_columns: Int[AnyArray, " f"]) -> tuple[Array, Array]:
    """The fits with only the unpenalized columns, which must be unbounded, and their gradients."""
    coef = jnp.zeros_like(nulls.gradient)
    if not len(free_columns):
        return coef, nulls.gradient
    rows = H[free_columns]
    unit = 1 / spread_of(jnp.diagonal(H))[free_columns][None]
    inverse = linalg.pseudo_inverse(rows[:, free_columns] * unit * unit.T)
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


@program(static="alphas_at_once")
def certify_targets(
    batch: Batch,
    H: Float[Array, "p p"] | None,
    y: Float[Array, "targets n"],
    alphas: Float[Array, "alphas targets"],
    coef: Float[Array, "alphas targets p"],
    excess: Float[Array, "alphas targets"],
    alphas_at_once: int,
) -> tuple[Array, Array, Array, Array]:
    """The first fold's intercepts, objectives, residuals and gaps: from `H`, or else the rows.

    The gap is the method's own `excess`, which is far tighter than a duality gap.
    """
    X, weights, mean = batch.problem.X, batch.problem.weights[0], batch.mean[0]
    nulls, regularizer = null_models(batch, 0, y), regularizer_of(batch, 0)
    spread, slope = jnp.sqrt(batch.variance[0]), nulls.baseline.slope
    per_spread = safe_divide(1, spread)[None]

    def for_alpha(lanes: tuple[Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        alphas, coef, excess = lanes
        intercept = nulls.intercept - dot(coef, mean)
        # The residuals are differences of terms this large, and Gram matrices square them first.
        reach = dot(jnp.abs(coef), spread) + slope
        if H is None:
            error = jnp.where(weights[None] > 0, X.times(coef) + intercept[:, None] - y, 0)
            loss, gradient = dot(error**2, weights) / 2, X.transposed_times(error * weights[None])
            size = (reach + jnp.abs(intercept)) * jnp.sqrt(2 * loss)
        else:
            gradient, size = nulls.gradient + dot(coef, H), reach**2
            loss = jnp.maximum(nulls.loss + jnp.sum((gradient + nulls.gradient) * coef, -1) / 2, 0)
        objective = loss + jax.vmap(regularizer.value)(coef, alphas)
        violation = jax.vmap(regularizer.violation)(coef, gradient, alphas)
        residual = jnp.max(violation * per_spread, -1) / jnp.where(slope > 0, slope, 1)
        return intercept, objective, residual, excess + 8 * epsilon(coef) * (size + objective)

    return lax.map(for_alpha, (alphas, coef, excess), batch_size=alphas_at_once)
