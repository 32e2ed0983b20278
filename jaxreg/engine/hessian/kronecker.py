"""A preconditioner for multi-output ridge, exact if every row's Hessian were a multiple of `C`.

    H + alpha diag(l2)  ~  kron(C, G) + alpha kron(I, diag(l2))

`C` is the rows' mean Hessian over the outputs, and `G` the columns' Gram matrix. In the
eigenvectors of `C`, and in a basis that diagonalizes `G` and `l2` together, that is diagonal for
every alpha (as in K-FAC; Martens and Grosse, 2015).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, linalg, pick, program, safe_divide, to_host
from jaxreg.engine.hessian.base import OwnHessian, Reference
from jaxreg.engine.objective.multi_output_hessian import ColumnBasis, MultiOutputHessian
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.window import RoundSummary, Window

# By timing: a basis is replaced once alpha has fallen by this factor, or a lane is this old.
BASIS_FALL, BASIS_AGE = 10, 5


def kronecker_inverse(
    hessian: MultiOutputHessian, fold: Array, regularizer: Regularizer, typical: Array
) -> Callable[[Array, Array], Array]:
    """A function of the penalty's strength and a vector."""
    if hessian.bases is None:
        basis = _column_basis(hessian, fold, regularizer, typical)
    else:
        basis = pick(hessian.bases, fold)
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
        leaf.reshape(hessian.outputs, -1)[0]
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


class PreconditionedHessian(OwnHessian):
    """A basis costs more than a round's other work and changes slowly, so it serves several."""

    _bases: ColumnBasis | None = None
    _taken_at: Any = np.inf

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference | None]:
        hessian, reference = cast(Any, super().hessian(window, summary))
        alphas = to_host(self.goal.alphas)[:, summary.cursor]
        if np.any(BASIS_FALL * alphas <= self._taken_at) or summary.age >= BASIS_AGE:
            self._bases = _column_bases(hessian, self.goal.regularizer, alphas)
            self._taken_at = alphas
        return replace(hessian, bases=self._bases), reference
