"""The smooth part of a model with one linear predictor."""

from dataclasses import replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, dot, pick, pytree, safe_divide
from jaxreg.design import Root
from jaxreg.engine.objective import duality
from jaxreg.engine.objective.baseline import Baseline, robust_curvature, robustness
from jaxreg.engine.objective.intercept import best_intercept
from jaxreg.engine.objective.smooth import (
    Evidence,
    FoldScales,
    FromRows,
    Operator,
    Point,
    Smooth,
    take,
)
from jaxreg.losses.terms import RowTerms, row_terms


@pytree
class RowHessian(FromRows):
    """`(X - mean).T @ diag(weights) @ (X - mean)` for each fold."""

    weights: Float[Array, "folds n"]
    mean: Float[Array, "folds p"]
    total: AnyArray

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        return self.X.gram(self.weights[fold], take(self.mean[fold], columns), columns)

    def root(self, fold: Array) -> Root:
        return Root(self.X, self.weights[fold], self.mean[fold])

    def times(self, fold: Array, move: Float[Array, " p"]) -> Array:
        rows = self.weights[fold] * (self.X.times(move) - dot(self.mean[fold], move))
        return self.X.transposed_times(rows) - self.mean[fold] * rows.sum()

    def operator(self, fold: Array, columns: Array | None) -> Operator:
        own = replace(self, X=self.X.take_columns(columns), mean=take(self.mean, columns))
        return partial(own.times, fold), own.root(fold).column_squares()


@pytree
class SingleOutput(Smooth):
    """`y` is `(n,)`, or `(folds, n)` where the folds belong to several targets."""

    @property
    def _y_by_fold(self) -> bool:
        return self.y.ndim == 2

    @property
    def _by_fold(self) -> tuple[int | None, ...]:
        """The axis of folds in `weights`, `width` and `y`."""
        return 0, 0, 0 if self._y_by_fold else None

    def among(self, folds: AnyArray) -> Self:
        return replace(super().among(folds), y=self.y[folds] if self._y_by_fold else self.y)

    def only(self, fold: Array | int) -> Self:
        return replace(super().only(fold), y=self.y[fold] if self._y_by_fold else self.y)

    def eta(self, coef: Float[Array, "*lanes p"], intercept: Float[Array, "*lanes"]) -> Array:
        product = self.X.times(coef)
        return product + intercept[..., None] + jnp.broadcast_to(self.offset, product.shape)

    def terms(self, eta: Float[Array, "folds n"]) -> RowTerms:
        """For one lane of each fold."""
        return jax.vmap(self._terms, (0, *self._by_fold))(eta, self.weights, self.width, self.y)

    def terms_in(self, fold: Array | int, eta: Float[Array, " n"]) -> RowTerms:
        return self._terms(eta, *pick((self.weights, self.width), fold), self.only(fold).y)

    def _terms(self, eta: Array, weights: Array, width: Array | None, y: Array) -> RowTerms:
        return row_terms(self.loss._at(width), eta, y, weights, self.every_row)

    def perfect_terms(self) -> Float[Array, "folds n"]:
        """Each row's weight times the loss of a perfect fit."""

        def in_fold(weights: Array, width: Array | None, y: Array) -> Array:
            return weights * self.loss._at(width)._perfect(y)

        return jax.vmap(in_fold, self._by_fold)(self.weights, self.width, self.y)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """One pass for all lanes, in the data's precision, and summed in that of `coef`."""
        sums = self.sum_over_rows(lambda part: part._sums(coef, intercept), width=intercept.size)
        return self._point(coef, intercept, *sums)

    def _sums(self, coef: Array, intercept: Array) -> list[Array]:
        eta = self.eta(coef.astype(self.offset.dtype), intercept.astype(self.offset.dtype))
        over_folds = jax.vmap(jax.vmap(self._terms, (0, None, None, None)), (0, *self._by_fold))
        value, slope, second = over_folds(eta, self.weights, self.width, self.y)
        sums = value.sum(-1), self.X.transposed_times(slope), slope.sum(-1), jnp.abs(second).sum(-1)
        return [total.astype(coef.dtype) for total in sums]

    def _point(self, coef: Array, intercept: Array, *sums: Array) -> Point:
        loss, gradient, by_intercept, curvature = sums
        by_intercept = jnp.where(self.fit_intercept, by_intercept, 0)
        return Point(coef, intercept, loss, gradient, by_intercept, curvature)

    def null_model(self, coef: Float[Array, "folds p"]) -> tuple[Baseline, Point, Array]:
        X, resting = self.X, coef[0]  # All folds have the same bounds.
        eta = self.offset + lax.cond(
            jnp.any(resting != 0), X.times, lambda _: jnp.zeros_like(self.offset), resting
        )
        if X.costs.rereads:  # With so many rows, one fold's terms are held at a time.
            by_fold = lax.map(lambda fold: self.only(fold)._at_rest(eta)[:3], jnp.arange(len(coef)))
            baseline, intercept, has_minimum = pick(by_fold, np.s_[:, 0])
            return baseline, self.evaluate(coef[:, None], intercept[:, None]), has_minimum
        baseline, intercept, has_minimum, (value, slope, second) = self._at_rest(eta)
        gradients = X.transposed_times(slope), jnp.where(self.fit_intercept, slope.sum(-1), 0)
        null = Point(coef, intercept, value.sum(-1), *gradients, jnp.abs(second).sum(-1))
        return baseline, pick(null, np.s_[:, None]), has_minimum

    def _at_rest(self, eta: Float[Array, " n"]) -> tuple[Baseline, Array, Array, RowTerms]:
        """The baseline, the best intercept, whether there is one, and the rows' terms there."""
        weights, traits, robust = self.weights, self.loss._traits, None
        eta = jnp.broadcast_to(eta, weights.shape)
        intercept, has_minimum = best_intercept(self, self.terms, eta)
        terms, perfect = self.terms(eta + intercept[:, None]), self.perfect_terms()
        if traits.of_residual and not traits.least_squares:
            peak = self.terms(jnp.broadcast_to(self.y, weights.shape)).curvature.sum(-1)
            robust = robustness(terms, weights, perfect, peak)
        height = jnp.abs(terms.value.sum(-1) - perfect.sum(-1))
        slope_size = jnp.sqrt(safe_divide(terms.slope**2, weights).sum(-1))
        return Baseline(perfect.sum(-1), height, slope_size, robust), intercept, has_minimum, terms

    def hessian(self, baseline: Baseline, at: Point, damping: Array, costless: Array) -> FromRows:
        terms = self.terms(self.eta(at.coef, at.intercept))
        if baseline.robust is None:
            height = jnp.abs(terms.value.sum(-1) - baseline.perfect)
            weights = jnp.abs(terms.curvature) + self.flat_row_lift(terms.slope**2, height, damping)
        else:
            weights = robust_curvature(terms, self.perfect_terms(), damping)
        total = weights.sum(-1)
        mean = safe_divide(self.X.transposed_times(weights), total[:, None])
        return RowHessian(self.X, weights, jnp.where(self.fit_intercept, mean, 0), total)

    def evidence(self, fold: FoldScales, alpha: Array, w: Array, b: Array) -> Evidence:
        if self.loss._traits.least_squares and not len(fold.free_columns):
            return duality.from_residual(self, fold, alpha, w, b)
        return duality.from_rows(self, lambda own: own.terms_in(0, own.eta(w, b)), fold, alpha, w)
