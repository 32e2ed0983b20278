"""The squared loss of every fold from Gram matrices, with no further pass over the rows.

A fold's Gram matrix is that of all rows less that of the rows it holds out, and a quadratic is its
own expansion about the null model. For a move `d` from there, with `G` bordered by the intercept:

    gradient = gradient_0 + G d,        f = f_0 + (gradient_0 + gradient)'d / 2.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, dot, epsilon, pick, program, pytree, to_host
from jaxreg.design import Design
from jaxreg.design.gram import transposed
from jaxreg.engine.hessian.base import Source, submatrix
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Hessian, Point, take
from jaxreg.engine.plan import Plan
from jaxreg.engine.window import Goal, RoundSummary, Window

CANCELLED_DIGITS = 1 / 4  # The share that a column's variance may lose by that subtraction.


class HeldOut(NamedTuple):
    """Folds that hold out each row once in each repeat, after a first that holds out none."""

    rows: Int[Array, "folds m"]
    weights: Float[Array, "folds m"]  # As shares of the weight of all rows.


class FoldSums(NamedTuple):
    """The first fields of `FoldGrams`, which depend on `X` and the folds alone."""

    whole: Array
    held_out: Array
    share: Array

    def moments(self, batch: Batch) -> "Moments":
        """For a batch of these folds, once for each of some targets."""
        grams = FoldGrams(*self, batch.mean, np.ones(len(batch.mean), batch.mean.dtype))
        return Moments(grams, batch.null, batch.problem.fit_intercept)


@pytree
class FoldGrams(Hessian):
    """`held_out` is kept as a matrix or as the rows themselves, whichever is smaller.

    It and `share` are for one target's folds, and serve every target's.
    """

    whole: Float[Array, "p p"]
    held_out: Float[Array, "folds p p"] | Float[Array, "folds m p"]
    share: Float[Array, " folds"]  # Of the total weight that each fold trains on.
    mean: Float[Array, "folds p"]
    total: Float[AnyArray, " folds"]

    @property
    def _keeps_rows(self) -> bool:
        return self.held_out.shape[1] < len(self.whole)

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        own = fold % len(self.share)
        if self._keeps_rows:
            rows = take(self.held_out[own], columns)
            held_out = dot(transposed(rows), rows)
        else:
            held_out = submatrix(self.held_out[own], columns)
        mean = take(self.mean[fold], columns)
        kept = submatrix(self.whole, columns) - held_out
        return kept / self.share[own] - jnp.outer(mean, mean)

    def uncentred_times(self, coef: Float[Array, "folds lanes p"]) -> Array:
        by_target = coef.reshape(-1, len(self.share), *coef.shape[1:])
        lanes = by_target.swapaxes(0, 1).reshape(len(self.share), -1, coef.shape[-1])
        inner = dot(lanes, self.held_out.mT) if self._keeps_rows else lanes
        whole = jnp.tensordot(lanes, self.whole, 1, precision="highest")
        product = (whole - dot(inner, self.held_out)) / self.share[:, None, None]
        return product.reshape(len(lanes), -1, *coef.shape[1:]).swapaxes(0, 1).reshape(coef.shape)


class Moments(NamedTuple):
    """An `Evaluator`."""

    grams: FoldGrams
    null: Point
    fit_intercept: Bool[Array, ""]

    @property
    def resolution(self) -> float:
        return epsilon(self.null.loss)

    def only(self, fold: Array | int) -> "Moments":
        grams = self.grams
        held_out, share = pick(pick((grams.held_out, grams.share), fold % len(grams.share)), None)
        mean, total, null = pick(pick((grams.mean, grams.total, self.null), fold), None)
        return Moments(
            FoldGrams(grams.whole, held_out, share, mean, total), null, self.fit_intercept
        )

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        null, mean = self.null, self.grams.mean[:, None]
        move, shift = coef - null.coef, intercept - null.intercept
        gradient = null.gradient + self.grams.uncentred_times(move) + mean * shift[..., None]
        by_intercept = null.intercept_gradient + shift + jnp.sum(mean * move, -1)
        by_intercept = jnp.where(self.fit_intercept, by_intercept, 0)
        change = jnp.sum((gradient + null.gradient) * move, -1)
        loss = null.loss + (change + (by_intercept + null.intercept_gradient) * shift) / 2
        return Point(coef, intercept, loss, gradient, by_intercept, jnp.ones_like(loss))


def keeps_digits(batch: Batch) -> AnyArray:
    """Whether no fold's Gram matrix would cancel."""
    mean, variance = to_host((batch.mean, batch.variance))
    most = epsilon(mean) ** -CANCELLED_DIGITS * variance
    return ~((variance > 0) & (variance[:1] + mean[:1] ** 2 > most)).any()


def fold_sums(X: Design, weights: Float[Array, "folds n"], held_out: HeldOut | None) -> FoldSums:
    if held_out is None or not X.costs.picks_rows:
        return _in_one_pass(X, weights, held_out is not None)
    return _from_held_out(X, weights, *held_out)


@program()
def _from_held_out(
    X: Design, weights: Array, rows: Int[Array, "folds m"], shares: Float[Array, "folds m"]
) -> FoldSums:
    origin, kept = jnp.zeros(X.shape[1], weights.dtype), 1 - shares.sum(-1)
    if rows.shape[1] < len(origin):
        held_out = jax.vmap(lambda r, v: X.take_rows(r).weighted(v, origin))(rows, shares)
        return FoldSums(X.gram(weights[0] / weights[0].sum(), origin), held_out, kept)
    parts = lax.map(lambda f: X.take_rows(f[0]).gram(f[1], origin), (rows[1:], shares[1:]))
    return FoldSums(parts.sum(0) / jnp.round(shares.sum()), _after_zeros(parts), kept)


@program(static="partition")
def _in_one_pass(X: Design, weights: Array, partition: bool) -> FoldSums:
    """In a `partition`, the folds after the first hold out each row once in each repeat."""
    origin = jnp.zeros(X.shape[1], weights.dtype)

    def of_rows(X: Design, weights: Array) -> tuple[Array, Array]:
        return X.gram(weights, origin), weights.sum()

    def by_fold(X: Design, weights: Array) -> tuple[Array, Array]:
        if not partition:
            return lax.map(partial(of_rows, X), weights)
        held_out = jnp.where(weights[1:] > 0, 0, weights[:1])
        return lax.map(partial(X.sum_over_live_rows, of_rows), held_out)

    grams, shares = X.sum_over_rows(by_fold, weights / weights.sum(-1, keepdims=True), width=1)
    if partition:
        return FoldSums(
            grams.sum(0) / jnp.round(shares.sum()), _after_zeros(grams), 1 - _after_zeros(shares)
        )
    return FoldSums(grams[0], grams[:1] - grams, jnp.ones_like(shares))


def _after_zeros(by_fold: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(by_fold[:1]), by_fold])


class GramHessian(Source):
    stores_matrix = True

    def __init__(self, plan: Plan, batch: Batch, goal: Goal, moments: Moments) -> None:
        # In float32, the expansion would lose the loss of a close fit.
        self.evaluator = moments if batch.mean.dtype == np.float64 else batch.problem
        self._grams = moments.grams

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, None]:
        return self._grams, None
