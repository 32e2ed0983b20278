"""The smooth part of a model whose outputs, classes or tasks, are fitted together.

The rounds see one long vector of coefficients, laid out as in `multi_output_hessian.py`, in which
the intercepts are unpenalized columns.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import dot, pick, program, pytree, safe_divide
from jaxreg.engine.objective import duality
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.intercept import best_intercept
from jaxreg.engine.objective.multi_output_hessian import (
    MultiOutputHessian,
    stacked_eta,
    stacked_gradient,
    unpack,
)
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.objective.smooth import Evidence, FoldScales, FromRows, Point, Smooth
from jaxreg.losses.terms import OutputTerms, output_terms
from jaxreg.metrics import indicators

MAX_SCALINGS = 200  # A guard: the rounds finish what an extreme offset leaves undone.


@pytree
class MultiOutput(Smooth):
    """`y` is each row's class, or `(outputs, n)`. `offset` is `(outputs, n)` or `(1, n)`."""

    @property
    def _folds(self) -> tuple[Array, Any, Any]:
        return self.weights, self.centre, self.width

    @property
    def _by_output(self) -> Float[Array, "outputs n"]:
        y = self.y
        return y if y.ndim == 2 else indicators(y, self.outputs).astype(y.dtype)

    def _terms(self, params: Array, weights: Array, centre: Array, width: Any) -> OutputTerms:
        """For one lane of one of `_folds`."""
        eta = stacked_eta(self.X, params, centre) + self.offset
        return output_terms(self.loss._at(width), eta, self._by_output, weights, self.every_row)

    def evaluate(self, coef: Float[Array, "folds lanes P"], intercept: Array) -> Point:
        def block(part: MultiOutput) -> list[Array]:
            def in_lane(params: Array, weights: Array, centre: Array, width: Any) -> list[Array]:
                value, slope, curvature, _ = part._terms(params, weights, centre, width)
                gradient = stacked_gradient(part.X, slope, centre).ravel()
                return [value.sum(), gradient, curvature.sum() / self.outputs]

            return jax.vmap(jax.vmap(in_lane, (0, None, None, None)))(coef, *part._folds)

        loss, gradient, curvature = self.sum_over_rows(block, intercept.size * self.outputs)
        return Point(coef, intercept, loss, gradient, jnp.zeros_like(loss), curvature)

    def null_model(self, coef: Float[Array, "folds P"]) -> tuple[Baseline, Point, Array]:
        weights, centre, _ = self._folds
        eta = jax.vmap(partial(stacked_eta, self.X))(coef, centre) + self.offset[None]
        if self.loss._traits.many_classes:
            shift, exists = jax.vmap(self._match_class_shares)(eta, weights)
            perfect = jnp.zeros_like(weights[:, 0])
            if self.y.ndim == 2:
                perfect = dot(weights, self.loss._perfect(self.y.T))
        else:
            shift, exists, perfect = jax.vmap(self._null_task, (0, 1), 1)(self.y, eta)
            perfect = perfect.sum(-1)
        table = coef.reshape(len(coef), self.outputs, -1)
        coef = table.at[..., -1].add(jnp.where(self.fit_intercept, shift, 0)).reshape(coef.shape)
        terms = jax.vmap(self._terms)(coef, *self._folds)
        gradient = jax.vmap(partial(stacked_gradient, self.X))(terms.slope, centre)
        loss, zero = terms.value.sum(-1), jnp.zeros_like(perfect)
        curvature = terms.curvature.sum(-1).mean(-1)
        null = Point(coef, zero, loss, gradient.reshape(coef.shape), zero, curvature)
        slope_size = jnp.sqrt(safe_divide((terms.slope**2).sum(1), weights).sum(-1))
        baseline = Baseline(perfect, jnp.abs(loss - perfect), slope_size)
        return baseline, pick(null, np.s_[:, None]), exists.all(-1) | ~self.fit_intercept

    def _null_task(self, y: Array, eta: Float[Array, "folds n"]) -> tuple[Array, Array, Array]:
        task = SingleOutput(
            self.X, y, 0 * y, self.weights, self.fit_intercept, self.loss, self.width
        )
        return *best_intercept(task, task.terms, eta), task.perfect_terms().sum(-1)

    def _match_class_shares(self, eta: Array, weights: Array) -> tuple[Array, Array]:
        """Iterative scaling, which is exact after one step unless `eta` varies between rows."""
        shares = dot(self._by_output, weights)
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

    def hessian(self, baseline: Baseline, at: Point, damping: Array, costless: Array) -> FromRows:
        value, slope, curvature, coupling = jax.vmap(self._terms)(at.coef, *self._folds)
        height = jnp.abs(value.sum(-1) - baseline.perfect)
        curvature += self.flat_row_lift((slope**2).sum(1), height, damping)[:, None]
        by_fold = self._folds[1], curvature, coupling, None if coupling is None else costless
        return MultiOutputHessian(self.X, *by_fold, constant=self.loss._traits.least_squares)

    def evidence(self, fold: FoldScales, alpha: Array, w: Array, b: Array) -> Evidence:
        """As `duality.from_rows`, with the intercepts among the unpenalized columns."""
        (weights, centre, width), X = pick(self._folds, 0), self.X
        terms, conjugate = self._terms(w, weights, centre, width), self.loss_in(0)._traits.conjugate
        loss, gradient = terms.value.sum(), stacked_gradient(X, terms.slope, centre).ravel()
        if conjugate is None:
            return Evidence(loss, gradient, 0 * loss, jnp.full_like(loss, -jnp.inf), jnp.abs(loss))
        free = jnp.append(fold.free_columns, jnp.arange(len(centre), len(w), len(centre) + 1))
        hessian = MultiOutputHessian(X, *pick((centre, terms.curvature, terms.coupling), None))
        inside, penalty_slope = pick(fold.regularizer.on_smooth_piece(w, alpha), free)
        step = duality.newton_step(hessian.block(0, free), gradient[free] + penalty_slope, inside)
        slope = terms.slope - hessian.row_products(0, (0 * w).at[free].set(step))
        dual_gradient = stacked_gradient(X, slope, centre).ravel()
        dual_gradient = duality.without_noise(fold, dual_gradient, free, penalty_slope)
        shrink, penalty_conjugate = fold.regularizer.conjugate(-dual_gradient, alpha)
        # A penalty other than the elastic net is never shown the intercepts.
        balanced = ~jnp.any((dual_gradient[free] != 0) & inside & (penalty_slope == 0))
        slope = shrink * slope
        by_row = conjugate(safe_divide(slope, weights[None]).T, self._by_output.T)
        rows = jnp.where(weights > 0, weights * by_row.reshape(len(weights), -1).sum(-1), 0)
        rows -= jnp.sum(slope * self.offset, 0)
        dual = jnp.where(balanced, -rows.sum() - penalty_conjugate, -jnp.inf)
        return Evidence(loss, gradient, 0 * loss, dual, jnp.sum(abs(rows) + abs(terms.value)))

    def per_coefficient(self, scale: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        scale, variance = (
            jnp.tile(jnp.pad(by_column, ((0, 0), (0, 1)), constant_values=1), (1, self.outputs))
            for by_column in (scale, variance)
        )
        return scale, jnp.zeros_like(scale), variance

    @program()
    def packed(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        at_centre = intercept + dot(coef, self._folds[1][0])
        packed = jnp.append(coef, at_centre[..., None], -1).reshape(len(coef), -1)
        return packed, jnp.zeros_like(packed[:, 0])

    @program()
    def unpacked(
        self, regularizer: Regularizer, alphas: Array, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        def in_lane(regularizer: Regularizer, centre: Array, alpha: Array, w: Array) -> Any:
            if not self.loss._traits.many_classes:
                return unpack(w, centre)
            # A shift of all classes changes no chance. It is zero unless the penalty decides it.
            table = w.reshape(self.outputs, -1)
            common = dot(jnp.full(len(table), 1 / len(table), w.dtype), table)[None]
            costless = regularizer.costless(alpha).reshape(table.shape)
            coef, intercept = unpack(jnp.where(costless, table - common, table), centre)
            return coef, intercept - intercept.mean()

        over_lanes = jax.vmap(jax.vmap(in_lane, (None, None, 0, 0)), (0, 0, None, 0))
        return over_lanes(regularizer, self._folds[1], alphas, coef)
