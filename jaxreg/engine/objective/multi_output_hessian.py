"""Products with a multi-output model's one long vector, and the Hessian that they make.

For each output in turn the vector holds that output's coefficients, and then its `eta` at the
fold's centre. So with `x_i` for a centred row and a one, and `C_i` for the row's Hessian over the
outputs, the whole Hessian is `sum_i kron(C_i, x_i x_i')`. In shapes, `q` is `p + 1`.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, pytree, static
from jaxreg._runtime.hardware import LARGEST_SIDE
from jaxreg.design import Design
from jaxreg.design.gram import symmetric, transposed, upper_panels
from jaxreg.engine.objective.smooth import FromRows, Operator

MAX_COPIED_ROWS = 256  # By timing: up to here, a copy of a wide `X` costs less than the lanes.


def _padded(X: Design) -> Design | None:
    """With a column of zeros for the intercepts, which then need not be sliced off each lane."""
    return X.with_zero_column() if X.shape[0] < min(X.shape[1], MAX_COPIED_ROWS) else None


def unpack(params: Array, centre: Array) -> tuple[Float[Array, "outputs p"], Array]:
    table = params.reshape(-1, len(centre) + 1)
    return table[:, :-1], dot(table, jnp.append(-centre, 1))


def stacked_eta(X: Design, params: Array, centre: Array) -> Float[Array, "outputs n"]:
    (coef, intercept), padded = unpack(params, centre), _padded(X)
    product = X.times(coef) if padded is None else padded.times(params.reshape(len(coef), -1))
    return product + intercept[:, None]


def stacked_gradient(X: Design, rows: Float[Array, "outputs n"], centre: Array) -> Array:
    """The transpose of `stacked_eta`, with a row for each output."""
    total = rows.sum(-1)
    if (padded := _padded(X)) is not None:
        return padded.transposed_times(rows) + jnp.outer(total, jnp.append(-centre, 1))
    return jnp.column_stack([X.transposed_times(rows) - jnp.outer(total, centre), total])


class ColumnBasis(NamedTuple):
    """Rows in which the columns' Gram matrix and a ridge term are diagonal, and sum to one."""

    rows: Float[Array, "*folds q q"] | Float[Array, "*folds q"]  # For wide data, the diagonal.
    share: Float[Array, "*folds q"]  # The ridge term's.
    strength: Array  # Of that term.
    curvature: Array  # The total weight of the Gram matrix.


@pytree
class MultiOutputHessian(FromRows):
    """`C_i` is as `OutputTerms` gives it. The rounds' own intercept is not used."""

    centre: Float[Array, "folds p"]
    curvature: Float[Array, "folds outputs n"]
    coupling: Float[Array, "folds outputs n"] | None
    # Where a shift of all classes changes nothing, so that the Hessian is singular along it.
    shiftable: Bool[Array, "folds P"] | None = None
    bases: ColumnBasis | None = None  # For each fold, if kept from an earlier round.
    constant: bool = static(default=False)  # Every task has the same one, as under squared loss.
    mean: ClassVar[Any] = property(lambda self: jnp.zeros_like(self.centre, shape=self._shape))
    total: ClassVar[Any] = property(lambda self: jnp.ones_like(self.centre[:, 0]))

    @property
    def outputs(self) -> int:
        return self.curvature.shape[1]

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.centre), self.outputs * (self.centre.shape[1] + 1)

    @property
    def affords_gram(self) -> bool:
        n, p = self.X.shape
        return p <= min(n, LARGEST_SIDE)

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        X, centre = self.X, self.centre[fold]
        p = len(centre)
        columns = jnp.arange(self.outputs * (p + 1)) if columns is None else columns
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

        def with_every_column(part: Design, curvature: Array) -> Float[Array, "k q"]:
            rows = transposed(scaled(part.take_columns(inner), curvature))
            return stacked_gradient(part, rows, centre)

        across = 0 if self.coupling is None else -gram(self.coupling[fold])
        if 2 * p < len(columns):  # The outputs repeat few columns.
            every = jnp.arange(p) if X.costs.per_entry else None  # In dense blocks.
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

    def row_products(self, fold: Array | int, move: Float[Array, " P"]) -> Array:
        """Each `C_i` times its row's move in `eta`."""
        eta = stacked_eta(self.X, move, self.centre[fold])
        if self.coupling is None:
            return self.curvature[fold] * eta
        coupled = self.coupling[fold] * eta
        others = coupled.sum(0, keepdims=True) - coupled
        return self.curvature[fold] * eta - self.coupling[fold] * others

    def gram(self, fold: Array) -> Float[Array, "q q"]:
        """Of the centred columns and the intercept's, under the outputs' mean curvature."""
        weights = self.curvature[fold].mean(0)
        edge = stacked_gradient(self.X, weights[None], self.centre[fold])[0]
        gram = jnp.pad(self.X.gram(weights, self.centre[fold]), (0, 1))
        return gram.at[-1].set(edge).at[:, -1].set(edge)

    def diagonal(self, fold: Array) -> Float[Array, "outputs q"]:
        squares = self.X.squares_about(self.curvature[fold], self.centre[fold])
        return jnp.column_stack([squares, self.curvature[fold].sum(-1)])

    def times(self, fold: Array, move: Float[Array, " P"]) -> Array:
        return stacked_gradient(self.X, self.row_products(fold, move), self.centre[fold]).ravel()

    def operator(self, fold: Array, columns: Array | None) -> Operator:
        assert columns is None
        diagonal = self.diagonal(fold).ravel()
        if not (self.constant and self.affords_gram):
            return partial(self.times, fold), diagonal
        gram = self.gram(fold)
        return lambda move: dot(move.reshape(-1, len(gram)), gram).ravel(), diagonal
