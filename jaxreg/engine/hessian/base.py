"""Hessians of the mean loss, with the intercept eliminated: computed from rows, or stored."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, dot, epsilon, safe_divide
from jaxreg.design import Design, Root
from jaxreg.design.gram import transposed
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.objective.single_output import SingleOutput

FULL_LIFT = 2.0**13  # The damping at which the lift reaches one in float64.


def take(vector: Array, columns: Array | None) -> Array:
    """Some columns of the last axis; None takes them all."""
    return vector if columns is None else vector[..., columns]


def _submatrix(matrix: Array, columns: Array | None) -> Array:
    return matrix if columns is None else matrix[columns][:, columns]


class RowHessian(NamedTuple):
    """`(X - mean).T @ diag(weights) @ (X - mean)` for each fold, formed only in part."""

    X: Design
    weights: Float[Array, "folds n"]
    mean: Float[Array, "folds p"]
    total: AnyArray  # The intercept's own curvature.

    def block(self, fold: Array, columns: Array | None) -> Float[Array, "k k"]:
        return self.X.gram(self.weights[fold], take(self.mean[fold], columns), columns)

    def root(self, fold: Array) -> Root:
        return Root(self.X, self.weights[fold], self.mean[fold])

    def times(self, fold: Array, w: Float[Array, " p"]) -> Array:
        rows = self.weights[fold] * (self.X.times(w) - dot(self.mean[fold], w))
        return self.X.transposed_times(rows) - self.mean[fold] * rows.sum()

    def operator(self, fold: Array) -> tuple[Callable[[Array], Array], Array]:
        """The product with a vector, and the diagonal."""
        return partial(self.times, fold), self.root(fold).column_squares()


class StoredHessian(NamedTuple):
    """A matrix for each fold, or one that stands in for every fold's."""

    matrices: Float[Array, "#folds p p"]
    mean: Float[Array, "folds p"]
    total: Float[Array, " folds"]

    def block(self, fold: Array, columns: Array | None) -> Float[Array, "k k"]:
        return _submatrix(self.matrices[fold if len(self.matrices) > 1 else 0], columns)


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


FromRows = RowHessian | MultiOutputHessian
Hessian = FromRows | StoredHessian | FoldGrams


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
) -> RowHessian | MultiOutputHessian:
    """At one point of each fold, made positive where the loss is concave or flat."""
    problem, baseline = batch.problem, batch.baseline
    # When shorter steps fail too, the Hessian is singular. Then flat rows are lifted towards the
    # curvature of a parabola with the same slope and height.
    lift = jnp.minimum(epsilon(coef) * jnp.minimum(damping, FULL_LIFT) ** 4, 1)
    if isinstance(problem, MultiOutput):
        return MultiOutputHessian.at(problem, coef, lift, baseline.perfect)
    value, slope, second = problem.terms(problem.eta(coef, intercept))
    height = jnp.abs(value.sum(-1) - baseline.perfect)
    typical = safe_divide(safe_divide(slope**2, problem.weights).sum(-1), 2 * height, 1)
    return weighted_hessian(problem, jnp.abs(second) + (lift * typical)[:, None] * problem.weights)


def weighted_hessian(problem: SingleOutput, weights: Float[Array, "folds n"]) -> RowHessian:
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
        return _without(batch, whole, held_out, weights.sum(-1))
    parts = lax.map(lambda f: X.take_rows(f[0]).gram(f[1], origin), (rows[1:], weights[1:]))
    return _without(batch, parts.sum(0), _after_zeros(parts), weights.sum(-1))


def fold_grams_in_one_pass(batch: Batch, partition: bool) -> FoldGrams:
    """In a `partition`, the folds after the first hold out each row once, so it is used once."""
    origin = jnp.zeros_like(batch.mean[0])

    def sums(X: Design, weights: Array) -> tuple[Array, Array]:
        return X.gram(weights, origin), weights.sum()

    def by_fold(X: Design, weights: Array) -> tuple[Array, Array]:
        if not partition:
            return lax.map(partial(sums, X), weights)
        held_out = jnp.where(weights[1:] > 0, 0, weights[:1])
        return lax.map(partial(X.sum_over_live_rows, sums), held_out)

    grams, shares = batch.problem.X.sum_over_rows(by_fold, batch.problem.weights, width=1)
    if partition:
        return _without(batch, grams.sum(0), _after_zeros(grams), _after_zeros(shares))
    return _without(batch, grams[0], grams[:1] - grams, 0 * shares)


def _without(batch: Batch, whole: Array, held_out: Array, their_share: Array) -> FoldGrams:
    return FoldGrams(whole, held_out, 1 - their_share, batch.mean, jnp.ones_like(their_share))


def _after_zeros(by_fold: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(by_fold[:1]), by_fold])
