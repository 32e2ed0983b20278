"""The smooth part of a multi-output model, whose outputs (classes or tasks) are fitted together.

The rounds see one long vector of coefficients and no intercept. For each output in turn it holds
that output's coefficients, and then its `eta` at the fold's centre, as an unpenalized column.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, epsilon, moderate, pytree, safe_divide, static
from jaxreg.design import Dense, Design
from jaxreg.engine.objective.intercept import best_intercept
from jaxreg.engine.objective.single_output import Point, SingleOutput, row_terms
from jaxreg.losses import Loss
from jaxreg.metrics import indicators

MAX_SCALINGS = 200
FEW_ROWS = 256


class OutputTerms(NamedTuple):
    """Weighted, as in `RowTerms`. A row's Hessian has the diagonal `curvature`, and elsewhere is
    minus the outer product of `coupling`."""

    value: Float[Array, " n"]
    slope: Float[Array, "outputs n"]
    curvature: Float[Array, "outputs n"]
    coupling: Float[Array, "outputs n"] | None


def output_terms(
    loss: Loss, eta: Float[Array, "outputs n"], y: Array, weights: Array, every_row: bool
) -> OutputTerms:
    """For one lane, as `row_terms`. `y` is `(outputs, n)`."""
    if not loss._traits.many_classes:
        of_task = partial(row_terms, loss, weights=weights, every_row=every_row)
        value, slope, second = jax.vmap(of_task)(eta, y)
        return OutputTerms(value.sum(0), slope, jnp.abs(second), None)
    assert loss.mean is not None
    live = (weights > 0) | moderate(eta).all(0) if every_row else weights > 0
    eta = jnp.where(live[None], eta, 0)
    value, pull_back = jax.vjp(lambda eta: weights * loss(eta.T, y.T), eta)
    (slope,), chance = pull_back(jnp.ones_like(value)), loss.mean(eta.T).T
    # Under the canonical link, a row's Hessian is the covariance of its outcome.
    variance = weights[None] * chance * (1 - chance)
    return OutputTerms(value, slope, variance, jnp.sqrt(lax.stop_gradient(weights))[None] * chance)


@pytree
class MultiOutput:
    """Stands in for a `SingleOutput`. `y` is each row's class, or `(outputs, n)`."""

    X: Design
    y: Array
    offset: Float[Array, "#outputs n"]
    weights: Float[Array, "folds n"]
    centre: Float[Array, "folds p"]
    loss: Loss = static()
    outputs: int = static()
    width: Float[Array, " folds"] | None = None
    every_row: bool = static(default=False)

    fit_intercept = np.False_  # The rounds' own, which these models do not use.

    @property
    def resolution(self) -> float:
        return epsilon(self.weights)

    @property
    def by_fold(self) -> dict[str, Any]:
        return {"weights": self.weights, "centre": self.centre, "width": self.width}

    @property
    def folds(self) -> tuple[Array, Array, Array | None]:
        """What `terms` needs of each."""
        return self.weights, self.centre, self.width

    def fold(self, fold: Array | int) -> tuple[Array, Array, Array | None]:
        return jax.tree.map(lambda leaf: leaf[fold], self.folds)

    def only(self, fold: Array | int) -> Self:
        return replace(self, **jax.tree.map(lambda leaf: leaf[fold][None], self.by_fold))

    def by_output(self, y: Array) -> Float[Array, "outputs n"]:
        return y if y.ndim == 2 else indicators(y, self.outputs).astype(y.dtype)

    def pack(self, coef: Array, intercept: Array, centre: Array) -> Float[Array, " P"]:
        return jnp.column_stack([coef, intercept + dot(coef, centre)]).ravel()

    def unpack(self, params: Array, centre: Array) -> tuple[Float[Array, "outputs p"], Array]:
        table = params.reshape(self.outputs, -1)
        return table[:, :-1], dot(table, jnp.append(-centre, 1))

    @property
    def _padded(self) -> Dense | None:
        """With a column of zeros for the intercepts, if copying `X` is cheaper than the lanes."""
        n, p = self.X.shape
        suits = isinstance(self.X, Dense) and n < min(p, FEW_ROWS)
        return cast(Dense, self.X).with_zero_column() if suits else None

    def times(self, params: Array, centre: Array) -> Float[Array, "outputs n"]:
        (coef, intercept), X = self.unpack(params, centre), self._padded
        product = self.X.times(coef) if X is None else X.times(params.reshape(self.outputs, -1))
        return product + intercept[:, None]

    def transposed_times(self, rows: Float[Array, "outputs n"], centre: Array) -> Array:
        total = rows.sum(-1)
        if (X := self._padded) is not None:
            return X.transposed_times(rows) + jnp.outer(total, jnp.append(-centre, 1))
        return jnp.column_stack([self.X.transposed_times(rows) - jnp.outer(total, centre), total])

    def terms(self, params: Array, weights: Array, centre: Array, width: Any) -> OutputTerms:
        """For one lane of the fold that has these weights, this centre and this width."""
        eta = self.times(params, centre) + self.offset
        return output_terms(
            self.loss._at(width), eta, self.by_output(self.y), weights, self.every_row
        )

    def evaluate(self, coef: Float[Array, "folds lanes P"], intercept: Array) -> Point:
        def block(X: Design, weights: Array, y: Array, offset: Array) -> list[Array]:
            part = replace(self, X=X, y=y, offset=offset)

            def in_lane(params: Array, weights: Array, centre: Array, width: Any) -> list[Array]:
                value, slope, curvature, _ = part.terms(params, weights, centre, width)
                gradient = part.transposed_times(slope, centre).ravel()
                return [value.sum(), gradient, curvature.sum() / self.outputs]

            return jax.vmap(jax.vmap(in_lane, (0, None, None, None)))(
                coef, weights, *self.folds[1:]
            )

        loss, gradient, curvature = self.X.sum_over_rows(
            block, self.weights, self.y, self.offset, width=intercept.size * self.outputs
        )
        return Point(coef, intercept, loss, gradient, jnp.zeros_like(loss), curvature)

    def perfect_loss(self) -> Float[Array, " folds"]:
        if self.y.ndim == 1:
            return jnp.zeros_like(self.weights[:, 0])
        if self.loss._traits.many_classes and self.loss.saturated is not None:
            return dot(self.weights, self.loss.saturated(self.y.T))
        return jax.vmap(lambda y: self._task(y, jnp.array(False)).perfect_terms().sum(-1))(
            self.y
        ).sum(0)

    def _task(self, y: Array, fit_intercept: Array) -> SingleOutput:
        """For callers that bring their own `eta`, so its offset is never read."""
        return SingleOutput(self.X, y, y, self.weights, fit_intercept, self.loss, self.width)

    def with_best_intercepts(
        self, params: Float[Array, "folds P"], fit_intercept: Array
    ) -> tuple[Array, Bool[Array, " folds"]]:
        """`params` with each output's best intercept, and whether all of those exist."""
        eta = jax.vmap(self.times)(params, self.centre) + self.offset[None]
        if self.loss._traits.many_classes:
            shift, exists = jax.vmap(self._match_class_shares)(eta, self.weights)
        else:

            def for_task(y: Array, eta: Array) -> tuple[Array, Array]:
                return best_intercept(self._task(y, fit_intercept), eta)

            shift, exists = jax.vmap(for_task, (0, 1), 1)(self.y, eta)
        table = params.reshape(len(params), self.outputs, -1)
        table = table.at[..., -1].add(jnp.where(fit_intercept, shift, 0))
        return table.reshape(params.shape), exists.all(-1) | ~fit_intercept

    def _match_class_shares(self, eta: Array, weights: Array) -> tuple[Array, Array]:
        """Iterative scaling, which is exact after one step unless `eta` varies between rows."""
        shares = dot(self.by_output(self.y), weights)
        # A class that the fold lacks is given half a row, so that its scores stay finite.
        half_a_row = jnp.min(weights, where=weights > 0, initial=1) / 2
        wanted = jnp.where(shares > 0, shares, half_a_row)
        wanted, eta = jnp.log(wanted / wanted.sum()), jnp.where(weights[None] > 0, eta, 0)

        def rescale(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            shift, _, count = state
            log_chance = jax.nn.log_softmax(eta + shift[:, None], 0)
            move = wanted - jax.nn.logsumexp(log_chance, 1, b=weights[None])
            return (
                shift + move,
                safe_divide(jnp.abs(move).max(), 1 + jnp.abs(shift).max()),
                count + 1,
            )

        shift, _, _ = lax.while_loop(
            lambda state: (state[1] > 64 * self.resolution) & (state[2] < MAX_SCALINGS),
            rescale,
            (jnp.zeros_like(wanted), jnp.ones_like(wanted[0]), jnp.array(0)),
        )
        return shift, shares > 0
