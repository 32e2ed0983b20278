"""The smooth part of the objective: each fold's weighted mean loss, and its derivatives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import T, epsilon, moderate, pytree, static
from jaxreg.design import Design
from jaxreg.losses import Loss


class Point(NamedTuple):
    """Parameters, with the mean loss and its derivatives there."""

    coef: Float[Array, "folds lanes p"]
    intercept: Float[Array, "folds lanes"]
    loss: Float[Array, "folds lanes"]
    gradient: Float[Array, "folds lanes p"]
    intercept_gradient: Float[
        Array, "folds lanes"
    ]  # The intercept's gradient; zero if it is not fitted.
    curvature: Float[Array, "folds lanes"]  # The mean size of the second derivative in `eta`.


class Smooth(Protocol):
    """What a round needs of a `SingleOutput`, or of whatever stands in for one."""

    @property
    def resolution(self) -> float: ...

    def evaluate(self, coef: Array, intercept: Array) -> Point: ...


class RowTerms(NamedTuple):
    """Each row's weight times its loss, and times that loss's two derivatives in `eta`."""

    value: Array
    slope: Array
    curvature: Array


def row_terms(
    loss: Loss, eta: Array, y: Array, weights: Array, every_row: bool = False
) -> RowTerms:
    """For one lane. Rows of weight zero give exact zeros, even where their loss would overflow.

    With `every_row`, those that do not overflow keep their derivatives in the weights.
    """

    def total(eta: Array) -> tuple[Array, Array]:
        values = loss(eta, y).astype(eta.dtype)
        return jnp.sum(values), values

    def unweighted(eta: Array) -> tuple[Array, Array, Array]:
        # Rows are independent, so the Hessian is diagonal and one tangent of ones reads it.
        slope, second, value = jax.jvp(
            jax.grad(total, has_aux=True), (eta,), (jnp.ones_like(eta),), has_aux=True
        )
        return value, slope, second

    live = weights > 0
    if every_row:
        live |= moderate(eta, *unweighted(lax.stop_gradient(eta)))
    terms = unweighted(jnp.where(live, eta, 0))
    return RowTerms(*(jnp.where(live, weights * term, 0) for term in terms))


@pytree
class SingleOutput:
    """Centred data, and the weight that each fold gives each row. A fold's weights sum to one."""

    X: Design
    y: Float[Array, " n"]
    offset: Float[Array, " n"]
    weights: Float[Array, "folds n"]
    fit_intercept: Bool[Array, ""]
    loss: Loss = static()
    width: Float[Array, " folds"] | None = None  # Of a loss that lacks one.
    every_row: bool = static(default=False)  # As in `row_terms`.

    outputs: ClassVar[int] = 1

    @property
    def by_fold(self) -> dict[str, Any]:
        """The fields that have a leading axis of folds."""
        return {"weights": self.weights, "width": self.width}

    def only(self, fold: Array | int) -> Self:
        return replace(self, **jax.tree.map(lambda leaf: leaf[fold][None], self.by_fold))

    def loss_in(self, fold: Array | int) -> Loss:
        return self.loss._at(None if self.width is None else self.width[fold])

    def eta(self, coef: Float[Array, "*lanes p"], intercept: Float[Array, "*lanes"]) -> Array:
        product = self.X.times(coef)
        return product + intercept[..., None] + jnp.broadcast_to(self.offset, product.shape)

    def terms(self, eta: Float[Array, "folds n"]) -> RowTerms:
        """For one lane of each fold."""
        return jax.vmap(self._terms)(eta, self.weights, self.width)

    def terms_in(self, fold: Array | int, eta: Float[Array, " n"]) -> RowTerms:
        return row_terms(self.loss_in(fold), eta, self.y, self.weights[fold], self.every_row)

    def _terms(self, eta: Array, weights: Array, width: Array | None) -> RowTerms:
        return row_terms(self.loss._at(width), eta, self.y, weights, self.every_row)

    def perfect_terms(self) -> Float[Array, "folds n"]:
        """Each row's weight times the loss of a perfect fit."""

        def in_fold(weights: Array, width: Array | None) -> Array:
            return weights * self.loss._at(width)._perfect(self.y)

        return jax.vmap(in_fold)(self.weights, self.width)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """One pass for all lanes, in the data's precision, and summed in that of `coef`."""
        rounded = coef.astype(self.y.dtype), intercept.astype(self.y.dtype)

        def block(part: SingleOutput) -> list[Array]:
            over_folds = jax.vmap(jax.vmap(part._terms, (0, None, None)))
            value, slope, second = over_folds(part.eta(*rounded), part.weights, part.width)
            gradient = part.X.transposed_times(slope)
            sums = value.sum(-1), gradient, slope.sum(-1), jnp.abs(second).sum(-1)
            return [total.astype(coef.dtype) for total in sums]

        loss, gradient, intercept_gradient, curvature = self.sum_over_rows(
            block, width=intercept.size
        )
        intercept_gradient = jnp.where(self.fit_intercept, intercept_gradient, 0)
        return Point(coef, intercept, loss, gradient, intercept_gradient, curvature)

    def sum_over_rows(self, term: Callable[[Self], T], width: int) -> T:
        """Add up `term` of the problems that blocks of rows make, in one pass."""

        def block(X: Design, weights: Array, y: Array, offset: Array) -> T:
            return term(replace(self, X=X, weights=weights, y=y, offset=offset))

        return self.X.sum_over_rows(block, self.weights, self.y, self.offset, width=width)

    @property
    def resolution(self) -> float:
        """The relative rounding error of `evaluate`."""
        return epsilon(self.y)
