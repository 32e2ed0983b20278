"""The Hessian of a multi-output model's mean loss: as a block of a working set, or as an operator."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, safe_divide
from jaxreg.design import Design, Storage
from jaxreg.design.gram import symmetric, transposed, upper_panels
from jaxreg.engine.objective.multi_output import MultiOutput

MAX_GRAM_COLUMNS = 2048


class ColumnBasis(NamedTuple):
    """Rows in which the columns' Gram matrix and a ridge term are diagonal, and sum to one."""

    rows: Float[Array, "p+1 p+1"] | Float[Array, " p+1"]  # Just their diagonal, for wide data.
    share: Float[Array, " p+1"]  # The ridge term's.
    strength: Array  # Of that term.
    curvature: Array  # The total weight of the Gram matrix.


class MultiOutputHessian(NamedTuple):
    """From each row's Hessian over the outputs, as `OutputTerms` gives it."""

    problem: MultiOutput
    curvature: Float[Array, "folds outputs n"]
    coupling: Float[Array, "folds outputs n"] | None
    bases: ColumnBasis | None = None  # For each fold, if kept from an earlier round.
    # Where a shift of all classes changes nothing, so that the Hessian is singular along it.
    shiftable: Bool[Array, "folds P"] | None = None

    @classmethod
    def at(
        cls, problem: MultiOutput, params: Float[Array, "folds P"], lift: Array, perfect: Array
    ) -> "MultiOutputHessian":
        """`lift` raises flat rows, as in `row_hessian`."""
        value, slope, curvature, coupling = jax.vmap(problem.terms)(params, *problem.folds)
        size = safe_divide((slope**2).sum(1), problem.weights).sum(-1)
        typical = safe_divide(size, 2 * jnp.abs(value.sum(-1) - perfect), 1)
        lifted = (lift * typical)[:, None] * problem.weights
        return cls(problem, curvature + lifted[:, None], coupling)

    @property
    def mean(self) -> Array:
        """With `total`, what the rounds would need for an intercept of their own."""
        folds, p = self.problem.centre.shape
        return jnp.zeros((folds, self.problem.outputs * (p + 1)), self.curvature.dtype)

    @property
    def total(self) -> Array:
        return jnp.ones_like(self.problem.weights[:, 0])

    @property
    def affords_gram(self) -> bool:
        n, p = self.problem.X.shape
        return p <= min(n, MAX_GRAM_COLUMNS)

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        X, centre = self.problem.X, self.problem.centre[fold]
        p = len(centre)
        columns = jnp.arange(self.problem.outputs * (p + 1)) if columns is None else columns
        output, column = jnp.divmod(columns, p + 1)
        inner = jnp.minimum(column, p - 1)
        own_centre = centre[inner]

        def scaled(chosen: Design, factor: Float[Array, "outputs m"]) -> Float[Array, "m k"]:
            values = chosen.weighted(jnp.ones_like(factor[0]), own_centre)
            return jnp.where(column[None] == p, 1, values) * factor[output].T

        def gram(factor: Array) -> Array:
            def of_rows(part: Design, factor: Array) -> list[Array]:
                return upper_panels(scaled(part, factor))

            return symmetric(X.sum_over_rows(of_rows, factor, width=len(columns), columns=inner))

        def with_every_column(part: Design, curvature: Array) -> Float[Array, "k p+1"]:
            return replace(self.problem, X=part).transposed_times(
                transposed(scaled(part.take_columns(inner), curvature)), centre
            )

        across = 0 if self.coupling is None else -gram(self.coupling[fold])
        if 2 * p < len(columns):  # The outputs repeat few columns.
            every = jnp.arange(p) if X.storage is Storage.SPARSE else None  # In dense blocks.
            within = X.sum_over_rows(
                with_every_column, self.curvature[fold], width=len(columns), columns=every
            )[:, column]
        else:
            within = gram(jnp.sqrt(self.curvature[fold]))
        H = jnp.where(output[:, None] == output[None], within, across)
        if self.shiftable is None:
            return H
        # The gradient has no part along a shift, so curvature there only picks one of equal steps.
        size = jnp.where(self.shiftable[fold, columns], jnp.sqrt(jnp.diagonal(H)), 0)
        return H + jnp.where(column[:, None] == column[None], jnp.outer(size, size), 0)

    def bend_rows(self, fold: Array | int, move: Float[Array, "outputs n"]) -> Array:
        """Each row's Hessian times its move in `eta`."""
        bent = self.curvature[fold] * move
        if self.coupling is None:
            return bent
        coupled = self.coupling[fold] * move
        return bent - self.coupling[fold] * (coupled.sum(0, keepdims=True) - coupled)

    def gram(self, fold: Array) -> Float[Array, "p+1 p+1"]:
        """Of the centred columns and the intercept's, under the outputs' mean curvature."""
        problem, weights = self.problem, self.curvature[fold].mean(0)
        edge = problem.transposed_times(weights[None], problem.centre[fold])[0]
        gram = jnp.pad(problem.X.gram(weights, problem.centre[fold]), (0, 1))
        return gram.at[-1].set(edge).at[:, -1].set(edge)

    def diagonal(self, fold: Array) -> Float[Array, "outputs p+1"]:
        curvature = self.curvature[fold]
        squares = self.problem.X.squares_about(curvature, self.problem.centre[fold])
        return jnp.column_stack([squares, curvature.sum(-1)])

    def times(self, fold: Array, move: Float[Array, " P"]) -> Array:
        problem, centre = self.problem, self.problem.centre[fold]
        bent = self.bend_rows(fold, problem.times(move, centre))
        return problem.transposed_times(bent, centre).ravel()

    def operator(self, fold: Array) -> tuple[Callable[[Array], Array], Array]:
        """The product with a vector, and the diagonal."""
        diagonal = self.diagonal(fold).ravel()
        if not (self.problem.loss._traits.least_squares and self.affords_gram):
            return lambda move: self.times(fold, move), diagonal
        gram = self.gram(fold)  # Every task has the same one.
        return lambda move: dot(move.reshape(-1, len(gram)), gram).ravel(), diagonal
