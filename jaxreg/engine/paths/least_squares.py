"""Unpenalized least squares by orthogonal factorizations, since `X'X` loses half the digits.

    [X y] = Q [R z],        w = inv(R) z

If the SVD of `R` shows dependent columns, `w` is the solution of least norm in the penalty's units
(Golub and Van Loan, section 5.5).
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import dot, epsilon, linalg, program, run_if, safe_divide, spread_of
from jaxreg.design import Design
from jaxreg.engine.objective.batch import Batch, Lanes, Status


@program()
def solve_unpenalized(batch: Batch, alphas: Array, lanes: Lanes) -> Lanes:
    """Put the solution of least norm in every lane whose alpha is zero."""
    problem, regularizer = batch.problem, batch.regularizer

    def for_fold(fold: Array) -> tuple[Array, Array]:
        weights, mean, level = (
            problem.weights[fold],
            batch.mean[fold],
            batch.null.intercept[fold, 0],
        )
        varies, spread = batch.variance[fold] > 0, spread_of(batch.variance[fold])

        def rows(X: Design, weights: Array, y: Array) -> Array:
            scaled = jnp.where(varies[None], X.weighted(weights, mean), 0) / spread[None]
            return jnp.column_stack([scaled, jnp.sqrt(weights) * (y - level)])

        both = problem.X.condensed(rows, weights, problem.y)
        design, response = both[:, :-1], both[:, -1]
        if len(design) > len(mean):
            # A row for each constant column holds it at zero, without the loss of rank.
            design = jnp.vstack([design, jnp.diag(~varies).astype(design.dtype)])
            response = jnp.pad(response, (0, len(mean)))
        units = spread / regularizer.scale[fold]
        coef = _least_norm(design, response, units, len(weights)) / spread
        coef = jnp.where(varies, coef, 0)
        return coef, level - dot(mean, coef)

    def replace_zeros() -> Lanes:
        coef, intercept = problem.X.map(for_fold, jnp.arange(len(batch.mean)))
        status = jnp.where(jnp.isfinite(intercept), Status.CONVERGED, Status.DIVERGED)
        found = Lanes(coef, intercept, jnp.ones_like(status), status)

        def merge(new: Array, old: Array) -> Array:
            chosen = jnp.expand_dims(alphas == 0, range(2, old.ndim))
            return jnp.where(chosen, new[:, None].astype(old.dtype), old)

        return jax.tree.map(merge, found, lanes)

    return run_if(jnp.any(alphas == 0), replace_zeros, lanes)


def _least_norm(design: Float[Array, "n p"], response: Array, units: Array, n_rows: int) -> Array:
    """Among the best fits `z`, the one with the least `|z / units|`. `design` stands for `n_rows`.

    Rank is judged on columns of equal length, so that small units do not pass for dependence.
    """
    n, p = design.shape
    cutoff = 4 * max(n, p, n_rows) ** 0.5 * epsilon(design)
    if n > p:
        triangle = linalg.qr_triangle(jnp.column_stack([design, response]))
        design, response = triangle[:p, :p], triangle[:p, p]
    left, singular, right = linalg.svd(design)
    kept = singular > cutoff * singular[0]
    along = safe_divide(dot(response, left), jnp.where(kept, singular, 0))

    # The least-norm point lies in the span of the kept directions, once they are in user units.
    # Householder QR is accurate on such graded rows if the largest come first.
    order = jnp.argsort(-units)
    span, factor = linalg.qr((units[:, None] * right.T * kept[None])[order])
    factor += jnp.diag(~kept).astype(factor.dtype)
    shortest = dot(span, linalg.solve_lower(factor.T, along))[jnp.argsort(order)] * units
    if n <= p:
        return shortest
    return jnp.where(kept.all(), linalg.solve_upper(design, response), shortest)
