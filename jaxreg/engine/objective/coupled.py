"""The smooth part of a model whose loss couples its rows, and so takes them all at once.

Its Hessian is `X' C X`, where `C` is not diagonal. A product with `C` is a derivative of the rows'
slopes, and costs about as much as they do.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import even_share, padded_rows, pytree
from jaxreg.design import Root
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.objective.smooth import FromRows, Operator, Point
from jaxreg.losses.coupled import Coupled
from jaxreg.losses.terms import RowTerms

COUPLED_NUMBERS = 2**20  # In each array of the lanes or columns that are taken together.


@pytree
class CoupledRows(SingleOutput):
    """`y` is as the loss has arranged it, and is the same in all folds."""

    @property
    def _coupled(self) -> Coupled:
        return cast(Coupled, self.loss)

    @property
    def _y_by_fold(self) -> bool:
        return False

    def _terms(self, eta: Array, weights: Array, width: Array | None, y: Any) -> RowTerms:
        return self._coupled._terms(eta, y, weights, self.every_row)

    def perfect_terms(self) -> Float[Array, "folds n"]:
        return jnp.zeros_like(self.weights)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        def in_fold(fold: tuple[Array, Array, Array]) -> list[Array]:
            weights, *lanes = fold
            return replace(self, weights=weights[None])._sums(*(own[None] for own in lanes))

        at_once = even_share(len(coef), COUPLED_NUMBERS // (coef.shape[1] * self.X.shape[0]))
        sums = lax.map(in_fold, (self.weights, coef, intercept), batch_size=at_once)
        return self._point(coef, intercept, *(own[:, 0] for own in sums))

    def null_model(self, coef: Float[Array, "folds p"]) -> tuple[Baseline, Point, Array]:
        baseline, null, has_minimum = super().null_model(coef)
        own = jax.vmap(self._coupled._has_minimum, (None, 0))(self.y, self.weights)
        return baseline, null, has_minimum & own

    def estimates(self, fold: Array | int, eta: Float[Array, " n"]) -> Array:
        return self._coupled._estimates(eta, self.y, self.weights[fold])

    def hessian(self, baseline: Baseline, at: Point, damping: Array, costless: Array) -> FromRows:
        if not self.loss._traits.shift_free:  # A dispersion hardly responds to the mean.
            return super().hessian(baseline, at, damping, costless)
        eta = self.eta(at.coef, at.intercept)
        terms = self.terms(eta)
        lift = self.flat_row_lift(terms.slope**2, jnp.abs(terms.value.sum(-1)), damping)
        return CoupledHessian(self.X, replace(self, X=None), eta, terms.curvature, lift)


@pytree
class CoupledHessian(FromRows):
    """Of a loss that is free of shifts, so that there is no intercept to follow."""

    rows: CoupledRows  # Without its `X`.
    eta: Float[Array, "folds n"]
    curvature: Float[Array, "folds n"]  # A diagonal matrix that is no less than `C`.
    lift: Float[Array, "folds n"]
    mean: ClassVar[Any] = property(
        lambda self: jnp.zeros((len(self.eta), self.X.shape[1]), self.eta.dtype)
    )
    total: ClassVar[Any] = property(lambda self: jnp.ones_like(self.eta[:, 0]))

    def _by_rows(self, fold: Array | int) -> Callable[[Array], Array]:
        _, times = jax.linearize(lambda eta: self.rows.terms_in(fold, eta).slope, self.eta[fold])
        return lambda move: times(move) + self.lift[fold] * move

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        X, by_rows = self.X.take_columns(columns), self._by_rows(fold)
        n, k = X.shape

        def for_columns(some: Array) -> Array:
            return X.transposed_times(jax.vmap(by_rows)(X.take_columns(some).to_dense().T))

        some = padded_rows(k, even_share(k, max(COUPLED_NUMBERS // n, 8)))
        H = lax.map(for_columns, some).reshape(-1, k)[:k]
        return (H + H.T) / 2

    def times(self, fold: Array, move: Float[Array, " p"]) -> Array:
        return self.X.transposed_times(self._by_rows(fold)(self.X.times(move)))

    def operator(self, fold: Array, columns: Array | None) -> Operator:
        X, by_rows, weights = (
            self.X.take_columns(columns),
            self._by_rows(fold),
            jnp.abs(self.curvature[fold]),
        )
        diagonal = Root(X, weights, X.transposed_times(weights) / weights.sum()).column_squares()
        return lambda move: X.transposed_times(by_rows(X.times(move))), diagonal
