"""The squared loss of every fold from Gram matrices, with no further pass over the rows.

A fold's Gram matrix is that of all rows less that of the rows it holds out, and a quadratic is its
own expansion about the null model. For a move `d` from there, with `G` bordered by the intercept:

    gradient = gradient_0 + G d,        f = f_0 + (gradient_0 + gradient)'d / 2.
"""

from dataclasses import replace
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

MAX_CANCELLATION = 1e4  # Of a column's variance, by that subtraction. It leaves 12 of 16 digits.


class HeldOut(NamedTuple):
    """Folds that hold out each row exactly once, after a first that holds out none."""

    rows: Int[Array, "folds m"]
    weights: Float[Array, "folds m"]  # As shares of the weight of all rows.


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

    def for_targets(self, batch: Batch) -> "Moments":
        """For a batch of these same folds, once for each of some targets."""
        grams = replace(self.grams, mean=batch.mean, total=np.ones(len(batch.mean)))
        return Moments(grams, batch.null, self.fit_intercept)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        null, mean = self.null, self.grams.mean[:, None]
        move, shift = coef - null.coef, intercept - null.intercept
        gradient = null.gradient + self.grams.uncentred_times(move) + mean * shift[..., None]
        by_intercept = null.intercept_gradient + shift + jnp.sum(mean * move, -1)
        by_intercept = jnp.where(self.fit_intercept, by_intercept, 0)
        change = jnp.sum((gradient + null.gradient) * move, -1)
        loss = null.loss + (change + (by_intercept + null.intercept_gradient) * shift) / 2
        return Point(coef, intercept, loss, gradient, by_intercept, jnp.ones_like(loss))


def stored_moments(batch: Batch, held_out: HeldOut | None) -> Moments | None:
    """None where they would lose accuracy."""
    mean, variance = to_host((batch.mean, batch.variance))
    if np.any((variance > 0) & (variance[0] + mean[0] ** 2 > MAX_CANCELLATION * variance)):
        return None
    if held_out is None or not batch.problem.X.costs.picks_rows:
        return _in_one_pass(batch, held_out is not None)
    return _from_held_out(batch, *held_out)


@program()
def _from_held_out(
    batch: Batch, rows: Int[Array, "folds m"], weights: Float[Array, "folds m"]
) -> Moments:
    X, p = batch.problem.X, batch.mean.shape[1]
    origin = jnp.zeros(p, weights.dtype)
    if rows.shape[1] < p:
        held_out = jax.vmap(lambda r, v: X.take_rows(r).weighted(v, origin))(rows, weights)
        whole = X.gram(batch.problem.weights[0], origin)
        return _without(batch, whole, held_out, weights.sum(-1))
    parts = lax.map(lambda f: X.take_rows(f[0]).gram(f[1], origin), (rows[1:], weights[1:]))
    return _without(batch, parts.sum(0), _after_zeros(parts), weights.sum(-1))


@program(static_argnames="partition")
def _in_one_pass(batch: Batch, partition: bool) -> Moments:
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


def _without(batch: Batch, whole: Array, held_out: Array, their_share: Array) -> Moments:
    grams = FoldGrams(whole, held_out, 1 - their_share, batch.mean, jnp.ones_like(their_share))
    return Moments(grams, batch.null, batch.problem.fit_intercept)


def _after_zeros(by_fold: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(by_fold[:1]), by_fold])


class GramHessian(Source):
    stores_matrix = True

    def __init__(self, plan: Plan, batch: Batch, goal: Goal, moments: Moments) -> None:
        self.evaluator, self._grams = moments, moments.grams

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, None]:
        return self._grams, None
