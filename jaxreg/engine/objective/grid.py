"""The default grid of alphas, from the model in which every penalized coefficient is at rest.

With weights on `|w|`, the top is the least alpha at which the KKT conditions hold there:
`max_j |gradient_j| / l1_j` (Friedman, Hastie and Tibshirani, 2010). Ridge has no such alpha. It
shrinks each eigenvector of the Hessian `H` by its eigenvalue against alpha, so its grid runs from
`100 sum_j H_jj / l2_j`, which is above them all, to well under the least of those terms.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import AnyArray, epsilon, pick, program, safe_divide, spread_of
from jaxreg.engine.objective.batch import Batch

# At the top of a ridge grid the coefficients are at most this share of their unpenalized size.
# That, and the ratios below, are conventions: those of the lasso are scikit-learn's and glmnet's.
RIDGE_TOP_SHRINKAGE = 1e-2


@program()
def each_grid_ends(batch: Batch, leads: AnyArray, wide: bool) -> tuple[Array, Array]:
    return jax.vmap(lambda fold: grid_ends(batch.only(fold), wide))(leads)


@program(once=True)
def grid_ends(batch: Batch, wide: bool) -> tuple[Array, Array]:
    """The largest useful alpha for the first fold, and the default ratio of the smallest to it."""
    null = batch.null
    ratio = jnp.where(wide, 1e-2, 1e-3).astype(null.loss.dtype)
    regularizer, variance = pick((batch.regularizer, batch.variance), 0)
    coef, gradient = null.coef[0, 0], null.gradient[0, 0]
    noise = 64 * epsilon(gradient) * spread_of(variance) * batch.baseline.slope[0]
    if not regularizer.has_weights:
        gradient = jnp.where(jnp.abs(gradient) > noise, gradient, 0)
        diagonal = null.curvature[0, 0] * variance / regularizer.scale**2
        penalty, gradient = regularizer.penalty, gradient / regularizer.scale
        ends = penalty._grid_ends(gradient, diagonal) or (penalty.alpha_max(gradient), ratio)
        top, ratio = (jnp.asarray(end, ratio.dtype) for end in ends)
        # Just above the threshold, or rounding could let a block in with coefficients of 1e-17.
        return jnp.where(top == 0, 1, top * (1 + 16 * epsilon(top))), ratio

    violation = regularizer.violation(coef, gradient, jnp.zeros_like(ratio))
    resistance = jnp.where(regularizer.l1 > 0, regularizer.l1 + regularizer.l2 * jnp.abs(coef), 0)
    top = jnp.max(safe_divide(jnp.where(violation > noise, violation, 0), resistance))

    diagonal = safe_divide(null.curvature[0, 0] * variance, regularizer.l2)
    ridge_top = jnp.sum(diagonal) / batch.problem.outputs / RIDGE_TOP_SHRINKAGE
    weakest = jnp.min(diagonal, where=diagonal > 0, initial=jnp.inf)
    ridge_ratio = safe_divide(weakest * jnp.where(wide, 1e-2, 1e-4), ridge_top)
    is_ridge = jnp.all(regularizer.l1 == 0) & (ridge_top > 0)
    top = jnp.where(is_ridge, ridge_top, top)
    # With nothing to explain every alpha gives the same fit, so any grid will do.
    return jnp.where(top == 0, 1, top), jnp.where(is_ridge, ridge_ratio, ratio)
