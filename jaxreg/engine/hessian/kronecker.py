"""The inverse of a multi-output ridge model's Hessian, if every row's were a multiple of their mean.

It is then the product of a matrix over outputs and a Gram matrix over columns, and one basis for
each serves every strength of the penalty.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, linalg, program, safe_divide, to_host
from jaxreg.engine.objective.multi_output_hessian import ColumnBasis, MultiOutputHessian
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.paths.acceptance import RoundSummary
from jaxreg.engine.window import Goal

# A basis is replaced once alpha has fallen by this factor, or a lane has reached this age.
REFRESH_FALL, REFRESH_AGE = 10, 5


def kronecker_inverse(
    hessian: MultiOutputHessian, fold: Array, regularizer: Regularizer, typical: Array
) -> Callable[[Array, Array], Array]:
    """A function of the penalty's strength and a vector."""
    if hessian.bases is None:
        basis = _column_basis(hessian, fold, regularizer, typical)
    else:
        basis = jax.tree.map(lambda leaf: leaf[fold], hessian.bases)
    among = jnp.diag(hessian.curvature[fold].sum(-1))
    if hessian.coupling is not None:
        across = dot(hessian.coupling[fold], hessian.coupling[fold].T)
        among -= across - jnp.diag(jnp.diagonal(across))
    by_output, rotation = linalg.eigh(among / basis.curvature)

    def apply(strength: Array, residual: Array) -> Array:
        table = dot(rotation.T, residual.reshape(len(among), -1))
        ridge = safe_divide(strength, basis.strength) * basis.share
        curvature = jnp.outer(by_output, 1 - basis.share) + ridge[None]
        curvature = jnp.maximum(curvature, epsilon(table) ** 0.5)
        if basis.rows.ndim == 1:
            return dot(rotation, table * basis.rows[None] ** 2 / curvature).ravel()
        return dot(rotation, dot(dot(table, basis.rows.T) / curvature, basis.rows)).ravel()

    return apply


def _column_basis(
    hessian: MultiOutputHessian, fold: Array, regularizer: Regularizer, strength: Array
) -> ColumnBasis:
    ridge, movable = (
        leaf.reshape(hessian.problem.outputs, -1)[0]
        for leaf in (strength * regularizer.l2, regularizer.lower < regularizer.upper)
    )
    curvature = hessian.curvature[fold].sum(-1).mean()
    gram = hessian.gram(fold) if hessian.affords_gram else None
    diagonal = hessian.diagonal(fold).mean(0) if gram is None else jnp.diagonal(gram)
    unit = jnp.where(movable, safe_divide(1, jnp.sqrt(diagonal + ridge)), 0)
    if gram is None:
        return ColumnBasis(unit, ridge * unit**2, strength, curvature)
    scaled = gram * jnp.outer(unit, unit) + jnp.diag(ridge * unit**2 + epsilon(gram) ** 0.5)
    rows = linalg.solve_lower(linalg.cholesky(scaled), jnp.diag(unit))
    share, vectors = linalg.eigh(dot(rows * ridge[None], rows.T))
    return ColumnBasis(dot(vectors.T, rows), jnp.clip(share, 0, 1), strength, curvature)


@program()
def _column_bases(
    hessian: MultiOutputHessian, regularizer: Regularizer, alphas: Array
) -> ColumnBasis:
    folds = jnp.arange(len(hessian.curvature)), regularizer, alphas
    return lax.map(lambda each: _column_basis(hessian, *each), folds)


class KeptBases:
    """A basis costs more than a round's other work and changes slowly, so it serves several."""

    def __init__(self, goal: Goal) -> None:
        self._regularizer, self._alphas = goal.regularizer, to_host(goal.alphas)
        self._bases: ColumnBasis | None = None
        self._taken_at = np.inf

    def added_to(self, hessian: Any, summary: RoundSummary) -> MultiOutputHessian:
        alphas = self._alphas[:, summary.cursor]
        if np.any(REFRESH_FALL * alphas <= self._taken_at) or summary.age >= REFRESH_AGE:
            self._bases, self._taken_at = _column_bases(hessian, self._regularizer, alphas), alphas
        return hessian._replace(bases=self._bases)
