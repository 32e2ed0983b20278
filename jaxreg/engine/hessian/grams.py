"""The squared loss of every fold from Gram matrices, with no further pass over the rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxreg._runtime import epsilon, program
from jaxreg.engine.hessian.base import FoldGrams, fold_grams, fold_grams_in_one_pass
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.single_output import Point


class Moments(NamedTuple):
    """Stands in for a `SingleOutput`: a quadratic is its own expansion about the null model."""

    grams: FoldGrams
    null: Point
    fit_intercept: Bool[Array, ""]

    @property
    def resolution(self) -> float:
        return epsilon(self.null.loss)

    def only(self, fold: Array | int) -> "Moments":
        grams, null = jax.tree.map(lambda leaf: leaf[fold][None], (self.grams[1:], self.null))
        return Moments(FoldGrams(self.grams.whole, *grams), null, self.fit_intercept)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        null, mean = self.null, self.grams.mean[:, None]
        move, shift = coef - null.coef, intercept - null.intercept
        gradient = null.gradient + self.grams.uncentred_times(move) + mean * shift[..., None]
        intercept_gradient = jnp.where(
            self.fit_intercept, null.intercept_gradient + shift + jnp.sum(mean * move, -1), 0
        )
        change = (
            jnp.sum((gradient + null.gradient) * move, -1)
            + (intercept_gradient + null.intercept_gradient) * shift
        )
        return Point(
            coef,
            intercept,
            null.loss + change / 2,
            gradient,
            intercept_gradient,
            jnp.ones_like(intercept_gradient),
        )


@program()
def moments(batch: Batch, held_out_rows: Array, held_out_weights: Array) -> Moments:
    grams = fold_grams(batch, held_out_rows, held_out_weights)
    return Moments(grams, batch.null, batch.problem.fit_intercept)


@program(static_argnames="partition")
def moments_in_one_pass(batch: Batch, partition: bool) -> Moments:
    grams = fold_grams_in_one_pass(batch, partition)
    return Moments(grams, batch.null, batch.problem.fit_intercept)
