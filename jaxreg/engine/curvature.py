"""Hessians of the mean loss, with the intercept eliminated: computed from rows, or stored."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg._jax import AnyArray, dot, epsilon, safe_divide
from jaxreg.design import Dense
from jaxreg.design.gram import transposed
from jaxreg.engine.batch import Batch
from jaxreg.engine.joint import JointProblem
from jaxreg.engine.joint_curvature import JointHessian
from jaxreg.engine.problem import Problem

FULL_LIFT = 2.0**13  # The damping at which the lift reaches one in float64.


def take(vector: Array, columns: Array | None) -> Array:
    """Some columns of the last axis; None takes them all."""
    return vector if columns is None else vector[..., columns]


def _submatrix(matrix: Array, columns: Array | None) -> Array:
    return matrix if columns is None else matrix[columns][:, columns]


class RowHessian(NamedTuple):
    """`(X - mean).T @ diag(weights) @ (X - mean)` for each fold, formed only in part."""

    X: Dense
    weights: Float[Array, "folds n"]
    mean: Float[Array, "folds p"]
    total: AnyArray  # The intercept's own curvature.

    def block(self, fold: Array, columns: Array | None) -> Float[Array, "k k"]:
        return self.X.gram(self.weights[fold], take(self.mean[fold], columns), columns)

    def root(self, fold: Array) -> Float[Array, "n p"]:
        return self.X.weighted(self.weights[fold], self.mean[fold])

    def times(self, fold: Array, w: Float[Array, " p"]) -> Array:
        rows = self.weights[fold] * (self.X.times(w) - dot(self.mean[fold], w))
        return self.X.transposed_times(rows) - self.mean[fold] * rows.sum()

    def operator(self, fold: Array) -> tuple[Callable[[Array], Array], Array]:
        """The product with a vector, and the diagonal."""
        return partial(self.times, fold), jnp.sum(self.root(fold) ** 2, 0)


class SharedHessian(NamedTuple):
    """One matrix that stands in for every fold's."""

    matrix: Float[Array, "p p"]
    mean: Float[Array, "folds p"]
    total: Float[Array, " folds"]

    def block(self, fold: Array, columns: Array | None) -> Float[Array, "k k"]:
        return _submatrix(self.matrix, columns)


class FoldGrams(NamedTuple):
    """Each fold's Gram matrix, as that of all rows less that of the rows it holds out.

    The second is kept as a matrix or as the rows themselves, whichever is smaller.
    """

    whole: Float[Array, "p p"]
    held_out: Float[Array, "folds p p"] | Float[Array, "folds m p"]
    share: Float[Array, " folds"]  # Of the total weight that each fold trains on.
    mean: Float[Array, "folds p"]
    total: Float[Array, " folds"]

    @property
    def _keeps_rows(self) -> bool:
        return self.held_out.shape[1] < len(self.whole)

    def block(self, fold: Array, columns: Array | None) -> Float[Array, "k k"]:
        if self._keeps_rows:
            rows = take(self.held_out[fold], columns)
            held_out = dot(transposed(rows), rows)
        else:
            held_out = _submatrix(self.held_out[fold], columns)
        mean = take(self.mean[fold], columns)
        kept = _submatrix(self.whole, columns) - held_out
        return kept / self.share[fold] - jnp.outer(mean, mean)

    def uncentred_times(self, coef: Float[Array, "folds lanes p"]) -> Array:
        inner = dot(coef, self.held_out.mT) if self._keeps_rows else coef
        whole = jnp.tensordot(coef, self.whole, 1, precision="highest")
        return (whole - dot(inner, self.held_out)) / self.share[:, None, None]


Hessian = RowHessian | SharedHessian | FoldGrams | JointHessian


class Reference(NamedTuple):
    """The lane at which each fold's Hessian was taken."""

    is_own: Bool[Array, "folds lanes"]
    curvature: Float[Array, " folds"]


def constant_hessian(batch: Batch) -> RowHessian:
    """That of the squared loss."""
    problem = batch.problem
    return RowHessian(
        problem.X, problem.weights, batch.mean, np.ones(len(batch.mean), batch.mean.dtype)
    )


def row_hessian(
    batch: Batch, coef: Float[Array, "folds p"], intercept: Array, damping: Array
) -> RowHessian | JointHessian:
    """At one point of each fold, made positive where the loss is concave or flat."""
    problem, baseline = batch.problem, batch.baseline
    # When shorter steps fail too, the Hessian is singular. Then flat rows are lifted towards the
    # curvature of a parabola with the same slope and height.
    lift = jnp.minimum(epsilon(coef) * jnp.minimum(damping, FULL_LIFT) ** 4, 1)
    if isinstance(problem, JointProblem):
        return JointHessian.at(problem, coef, lift, baseline.perfect)
    value, slope, second = problem.terms(problem.eta(coef, intercept))
    height = jnp.abs(value.sum(-1) - baseline.perfect)
    typical = safe_divide(safe_divide(slope**2, problem.weights).sum(-1), 2 * height, 1)
    return weighted_hessian(problem, jnp.abs(second) + (lift * typical)[:, None] * problem.weights)


def weighted_hessian(problem: Problem, weights: Float[Array, "folds n"]) -> RowHessian:
    """`weights` are the rows' curvatures, times their weights in each fold."""
    total = weights.sum(-1)
    mean = safe_divide(problem.X.transposed_times(weights), total[:, None])
    return RowHessian(problem.X, weights, jnp.where(problem.fit_intercept, mean, 0), total)


def fold_grams(
    batch: Batch, rows: Int[Array, "folds m"], weights: Float[Array, "folds m"]
) -> FoldGrams:
    """From the rows that each fold holds out and their weights. The first fold holds out none."""
    X, p = batch.problem.X, batch.mean.shape[1]
    origin = jnp.zeros(p, weights.dtype)
    if rows.shape[1] < p:
        held_out = jax.vmap(lambda r, v: X.take_rows(r).weighted(v, origin))(rows, weights)
        whole = X.gram(batch.problem.weights[0], origin)
    else:
        parts = jax.lax.map(lambda f: X.take_rows(f[0]).gram(f[1], origin), (rows[1:], weights[1:]))
        whole, held_out = parts.sum(0), jnp.pad(parts, ((1, 0), (0, 0), (0, 0)))
    share = 1 - weights.sum(-1)
    return FoldGrams(whole, held_out, share, batch.mean, jnp.ones_like(share))
