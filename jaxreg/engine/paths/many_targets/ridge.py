"""Ridge regression of many targets, in a basis where a fold's every lane is one division.

    w = B' diag(1 / (base + alpha growth)) B X'y,        for the bases of `subproblem/spectral.py`

Lanes stay in that basis: held-out rows are carried into it once, and coefficients are formed only
when asked for. So no lane is checked by its gradient. The basis is checked instead: if it leaves a
relative error `e` in the curvature, no lane is above its minimum by more than `e^2 / (1 - e)` of
the null model's loss. A target is accepted when that is under `0.3 tol objective` at every alpha.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxreg._runtime import AnyArray, dot, epsilon, linalg, program, safe_divide
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.paths.many_targets.base import (
    Block,
    Coordinates,
    Nulls,
    Solution,
    centred_rows,
    centred_targets,
    null_models,
    regularizer_of,
)
from jaxreg.engine.subproblem.spectral import common_basis
from jaxreg.engine.window import ESTIMATE_SHARE

# An unpenalized fit is left to QR unless this few of its digits are at risk.
MAX_UNPENALIZED_ERROR = 1e-9


class Spectrum(NamedTuple):
    """The curvature is `base + alpha * growth`, but for matrices with at most these norms."""

    base: Float[Array, " r"]
    growth: Float[Array, " r"]
    base_error: Float[Array, ""]
    growth_error: Float[Array, ""]

    def curvature(self, block: Block) -> Float[Array, "alphas r"]:
        """All targets have the same alphas, since a ridge grid depends on `X` alone."""
        return self.base[None] + block.alphas[:, :1] * self.growth[None]

    def explained(self, block: Block, along: Float[Array, "targets r"]) -> Array:
        return dot(1 / self.curvature(block), along.T**2) / 2

    def solution(self, block: Block, nulls: Nulls, along: Array, objective: Array) -> Solution:
        alphas, curvature = block.alphas, self.curvature(block)
        error = self.base_error + alphas * self.growth_error
        error = safe_divide(error, curvature.min(-1, keepdims=True), 1)
        excess = safe_divide(error**2 * nulls.loss[None], 1 - error, jnp.inf)
        within = excess <= nulls.baseline.allowance(objective.T, ESTIMATE_SHARE * block.aim).T
        within &= jnp.isfinite(objective) & ((alphas > 0) | (error <= MAX_UNPENALIZED_ERROR))
        coordinates = Coordinates(1 / curvature[:, None], along)
        n_iter = jnp.ones(alphas.shape, jnp.int32)
        return Solution(coordinates, nulls.intercept, alphas, n_iter, excess, within.all(0))


class ByColumns(NamedTuple):
    """For tall data: the Hessian and the penalty, diagonalized together."""

    spectrum: Spectrum
    basis: Float[Array, "r p"]

    @program()
    def solve(self, batch: Batch, fold: int, block: Block) -> Solution:
        nulls = null_models(batch, fold, block.y)
        along = -dot(nulls.gradient, self.basis.T)
        objective = nulls.loss[None] - self.spectrum.explained(block, along)
        return self.spectrum.solution(block, nulls, along, objective)

    @program()
    def features(self, batch: Batch, fold: int, rows: AnyArray) -> Array:
        return dot(centred_rows(batch, fold, rows), self.basis.T)

    @program()
    def coef(self, batch: Batch, fold: int, coordinates: Coordinates) -> Array:
        return jnp.tensordot(coordinates.full(), self.basis, 1, precision="highest")


@program(static="one_alpha")
def by_columns(batch: Batch, fold: int, H: Array, middle: AnyArray, one_alpha: bool) -> ByColumns:
    """`middle` is an alpha in the midst of those to come, or else the only one."""
    ridge = middle * regularizer_of(batch, fold).l2
    basis, share = common_basis(H, ridge, rotate=not one_alpha)
    if one_alpha:
        H, ridge, share = H + jnp.diag(ridge), 0 * ridge, 0 * share
    base_error = jnp.linalg.norm(dot(dot(basis, H), basis.T) - jnp.diag(1 - share))
    ridge_error = jnp.linalg.norm(dot(basis * ridge[None], basis.T) - jnp.diag(share))
    spectrum = Spectrum(
        1 - share, safe_divide(share, middle), base_error, safe_divide(ridge_error, middle)
    )
    return ByColumns(spectrum, jnp.where(batch.variance[fold][None] > 0, basis, 0))


class ByRows(NamedTuple):
    """For wide data with every column penalized: the eigenvectors of the fold's kernel."""

    spectrum: Spectrum
    vectors: Float[Array, "n r"]  # Each row times the root of its weight.
    kernel: Float[Array, "n n"]  # About the fold's mean, for held-out rows too.

    @program()
    def solve(self, batch: Batch, fold: int, block: Block) -> Solution:
        intercept, loss, residual = centred_targets(batch, fold, block.y)
        along = dot(residual, self.vectors)
        objective = block.alphas * self.spectrum.explained(block, along)
        return self.spectrum.solution(block, Nulls(intercept, loss, along), along, objective)

    @program()
    def features(self, batch: Batch, fold: int, rows: AnyArray) -> Array:
        return dot(self.kernel[rows], self.vectors)

    @program()
    def coef(self, batch: Batch, fold: int, coordinates: Coordinates) -> Array:
        by_row = jnp.tensordot(coordinates.full(), self.vectors, (-1, 1), precision="highest")
        coef = batch.problem.X.transposed_times(by_row)
        coef -= by_row.sum(-1, keepdims=True) * batch.mean[fold][None, None]
        softness = safe_divide(batch.variance[fold] > 0, regularizer_of(batch, fold).l2)
        return coef * softness[None, None]


@program()
def kernel_of(batch: Batch, fold: int) -> Float[Array, "n n"]:
    """Of all rows, in the fold's penalty. It serves any fold that has the same penalty."""
    softness = safe_divide(1, regularizer_of(batch, fold).l2)
    return batch.problem.X.kernel(jnp.ones_like(batch.problem.y), 0 * softness, softness)


@program()
def by_rows(batch: Batch, fold: int, kernel: Array) -> ByRows:
    weights = batch.problem.weights[fold]
    share, root = jnp.where(batch.problem.fit_intercept, weights, 0), jnp.sqrt(weights)
    # What was lost in forming the kernel, and is lost in moving its centre.
    rounding = 4 * epsilon(kernel) * dot(weights, jnp.diagonal(kernel))
    towards_mean = dot(kernel, share)
    kernel = kernel - towards_mean[None] - towards_mean[:, None] + dot(share, towards_mean)
    weighted = kernel * jnp.outer(root, root)
    values, vectors = linalg.eigh(weighted)
    values = jnp.maximum(values, 0)
    base_error = jnp.linalg.norm(dot(weighted, vectors) - vectors * values[None]) + rounding
    skew = jnp.linalg.norm(dot(vectors, vectors.T) - jnp.eye(len(values), dtype=values.dtype))
    spectrum = Spectrum(values, jnp.ones_like(values), base_error, skew)
    return ByRows(spectrum, root[:, None] * vectors, kernel)
