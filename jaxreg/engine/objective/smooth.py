"""The smooth part of the objective, `f(w, b) = sum_i v_i loss(x_i w + b + offset_i, y_i)`.

A fold is its row weights `v`, which sum to one. `Smooth` is all that the engine asks of `f`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import AnyArray, T, epsilon, parametrized, pick, pytree, safe_divide, static
from jaxreg.design import Design
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.losses import Loss

FULL_LIFT = 2.0**13  # The damping at which `flat_row_lift` is whole in float64: eps^(-1/4).


Operator = tuple[Callable[[Array], Array], Array]  # The product with a vector, and the diagonal.


class Point(NamedTuple):
    """Parameters, with the mean loss and its derivatives there. Usually for `(folds, lanes)`."""

    coef: Float[Array, "*lanes p"]
    intercept: Float[Array, "*lanes"]
    loss: Float[Array, "*lanes"]
    gradient: Float[Array, "*lanes p"]
    intercept_gradient: Float[Array, "*lanes"]  # Zero if it is not fitted.
    curvature: Float[Array, "*lanes"]  # The mean size of the second derivative in `eta`.


class Evaluator(Protocol):
    """A `Smooth`, or whatever else gives its points."""

    @property
    def resolution(self) -> float:
        """The relative rounding error of `evaluate`."""
        ...

    def only(self, fold: Array | int) -> "Evaluator": ...

    def evaluate(self, coef: Array, intercept: Array) -> Point: ...


class Hessian(ABC):
    """Of each fold's `f` in `w`, where `b` follows `w` so as to stay at its best."""

    mean: Float[Array, "folds p"]  # A move `d` takes `b` along by `-mean @ d`.
    total: Float[AnyArray, " folds"]  # The intercept's own curvature.
    reads_rows: ClassVar[bool] = False

    @abstractmethod
    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        """None takes all columns."""


@pytree
class FromRows(Hessian):
    """One that is formed only in part, by passes over `X`."""

    X: Design
    reads_rows: ClassVar[bool] = True

    @abstractmethod
    def times(self, fold: Array, move: Float[Array, " p"]) -> Array: ...

    @abstractmethod
    def operator(self, fold: Array, columns: Array | None) -> Operator:
        """Of a block that is not formed."""


class FoldScales(NamedTuple):
    """What a certificate needs of one fold."""

    regularizer: Regularizer
    mean: Float[Array, " p"]
    variance: Float[Array, " p"]
    slope: Float[Array, ""]  # As in `Baseline`.
    free_columns: Int[Array, " f"]  # Unpenalized, or so weakly that rounding spoils their gradient.
    expansion: Evaluator | None  # From Gram matrices, if there are any.


class Evidence(NamedTuple):
    """For one lane."""

    loss: Array
    gradient: Array
    intercept_gradient: Array
    dual: Array  # The dual objective at a feasible point: a lower bound on the minimum.
    size: Array  # Of the terms that were summed, which sets the rounding error.


@pytree
class Smooth(ABC):
    """Rows are the last axis of `y`, `offset` and `weights`."""

    X: Design
    y: Array
    offset: Array
    weights: Float[Array, "folds n"]
    fit_intercept: Bool[Array, ""]
    loss: Loss = parametrized()
    width: Float[Array, "folds ..."] | None = None  # As `Loss._at` takes it.
    centre: Float[Array, "folds p"] | None = None  # Only if `w` holds the intercepts too.
    outputs: int = static(default=1)
    every_row: bool = static(default=False)  # As in `row_terms`.

    @abstractmethod
    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """All lanes of all folds, in one pass."""

    @abstractmethod
    def null_model(self, coef: Float[Array, "folds p"]) -> tuple[Baseline, Point, Array]:
        """`coef` with its best intercepts, as one lane, and whether each fold has such a best."""

    @abstractmethod
    def hessian(
        self, baseline: Baseline, at: Point, damping: Array, costless: Bool[Array, "folds p"]
    ) -> FromRows:
        """At one point of each fold, made positive where the loss is concave or flat."""

    @abstractmethod
    def evidence(self, fold: FoldScales, alpha: Array, w: Array, b: Array) -> Evidence:
        """With a dual point. There must be only one fold."""

    def per_coefficient(self, scale: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        """From one of each for every fold and column of `X`."""
        return scale, mean, variance

    def packed(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Lanes of the first fold, from the shapes that the user sees."""
        return coef, intercept

    def unpacked(
        self, regularizer: Regularizer, alphas: Array, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        """Lanes of all folds, in the shapes that the user sees."""
        return coef, intercept

    @property
    def resolution(self) -> float:
        return max(epsilon(self.weights), self.X.resolution)

    @property
    def by_fold(self) -> dict[str, Any]:
        """The fields that have a leading axis of folds."""
        return {"weights": self.weights, "width": self.width, "centre": self.centre}

    def among(self, folds: AnyArray) -> Self:
        return replace(self, **pick(self.by_fold, folds))

    def only(self, fold: Array | int) -> Self:
        return replace(self, **pick(pick(self.by_fold, fold), None))

    def loss_in(self, fold: Array | int) -> Loss:
        return self.loss._at(None if self.width is None else self.width[fold])

    def sum_over_rows(self, term: Callable[[Self], T], width: int) -> T:
        """Add up `term` of the problems that blocks of rows make, in one pass."""

        def block(X: Design, weights: Array, y: Array, offset: Array) -> T:
            return term(replace(self, X=X, weights=weights, y=y, offset=offset))

        return self.X.sum_over_rows(block, self.weights, self.y, self.offset, width=width)

    def flat_row_lift(self, squared_slope: Array, height: Array, damping: Array) -> Array:
        """What each row's curvature gains when shorter steps fail too, as the Hessian is singular.

        It rises with the damping towards that of a parabola with the same slope and height.
        """
        lift = jnp.minimum(epsilon(height) * jnp.minimum(damping, FULL_LIFT) ** 4, 1)
        typical = safe_divide(safe_divide(squared_slope, self.weights).sum(-1), 2 * height, 1)
        return (lift * typical)[:, None] * self.weights


def take(vector: Array, columns: Array | None) -> Array:
    """Some columns of the last axis; None takes them all."""
    return vector if columns is None else vector[..., columns]
