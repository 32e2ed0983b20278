"""Minimize ridge models in closed form: one factorization serves every lane of a fold.

    d = -inv(H + alpha L) (gradient + alpha L w),        L = diag(l2), or a given matrix

By columns, a basis with `B (H + m L) B' = I` and `B m L B' = diag(s)`, for a middling alpha `m`,
makes the inverse `B' diag(1 / (1 - s + s alpha / m)) B` (Golub and Van Loan, section 8.7). By rows,
with `H = R'R`, it comes from the Woodbury identity and the eigenvectors of `R inv(L) R'`.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax, vmap

from jaxreg._runtime import dot, epsilon, linalg, run_if, safe_divide
from jaxreg.design import Root
from jaxreg.engine.objective.single_output import RowHessian
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import ALWAYS_ALL_COLUMNS, MAX_WINDOW, WORKING_SETS, Plan, Progress
from jaxreg.engine.subproblem import costs
from jaxreg.engine.subproblem.base import MATRIX_COPIES, Minimizers, Models, Subsolver

# Unpenalized columns get a ridge term this much too weak to matter; the next round removes it.
FREE_COLUMN_DOMINANCE = 1e3
TRIANGLE_COST, EIGENVECTOR_COST = 5, 25  # For each cube of the side, by timing.
MAX_FACTORED = 6016  # The side of the largest matrix that is diagonalized: 6,000 when padded.


@dataclass(frozen=True)
class Spectral(Subsolver):
    """`by_rows` factors an `n x n` kernel in place of the `p x p` Hessian."""

    by_rows: bool
    exact_ridge: ClassVar[bool] = True

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        side = (
            plan.p
            if plan.costs.rows_apart or plan.coupled or plan.penalty.matrix
            else min(plan.n, plan.p)
        )
        if side > (WORKING_SETS[-1] if plan.costs.per_entry else MAX_FACTORED):
            return None
        return cls(None, plan.p > max(side, ALWAYS_ALL_COLUMNS))

    def cost(self, plan: Plan, progress: Progress) -> float:
        side, other = (plan.n, plan.p) if self.by_rows else (plan.p, plan.n)
        matrix = costs.GRAM * other * side**2 if self.by_rows else costs.hessian_block(plan, side)
        one_alpha = plan.n_alphas == 1 and not self.by_rows
        return matrix + (TRIANGLE_COST if one_alpha else EIGENVECTOR_COST) * side**3

    def window(self, plan: Plan) -> int:
        return MAX_WINDOW if plan.least_squares and not plan.stops else plan.window

    def numbers(self, plan: Plan) -> int:
        if not self.by_rows:
            return super().numbers(plan)
        return MATRIX_COPIES * plan.n**2 + 2 * plan.n * plan.p

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        zero = jnp.zeros_like(models.target)
        idle = Minimizers(models.coef, zero, jnp.zeros(len(zero), jnp.int32), zero)
        return run_if(models.active.any(), lambda: self._solve(models, hessian, fold), idle)

    def _solve(self, models: Models, hessian: Hessian, fold: Array) -> Minimizers:
        regularizer = models.regularizer
        movable, (_, smoothing) = regularizer.lower < regularizer.upper, regularizer.split()
        l2 = regularizer.l2 if smoothing is None else smoothing.to_dense()
        strength = (models.alphas / models.stiffness)[:, None]
        pull = models.coef * l2[None] if smoothing is None else vmap(smoothing.slope)(models.coef)
        gradient = models.gradient / models.stiffness[:, None] + strength * pull
        gradient = jnp.where(movable[None], gradient, 0)
        if self.by_rows:
            assert isinstance(hessian, RowHessian)
            move, step_curvature, suboptimality = _by_rows(
                hessian.root(fold), movable, l2, strength, gradient, models.served
            )
        else:
            H = jnp.where(movable[None] & movable[:, None], hessian.block(fold, None), 0)
            move, step_curvature, suboptimality = _by_columns(
                H, l2, strength, gradient, models.served
            )
        coef = models.coef + jnp.where(movable[None], move, 0)
        return Minimizers(
            coef,
            step_curvature,
            jnp.ones(len(step_curvature), jnp.int32),
            models.stiffness * suboptimality,
        )


def _times(rows: Array, ridge: Array) -> Array:
    """A ridge term is its diagonal, or else a matrix."""
    return rows * ridge[None] if ridge.ndim == 1 else dot(rows, ridge)


def common_basis(
    H: Array, ridge: Array, rotate: bool, jitter: Array | None = None
) -> tuple[Array, Array]:
    """Rows in which `H + ridge` is the identity, and the ridge's share of each.

    That is accurate whatever the columns' scales. The ridge is diagonal there only if `rotate`.
    """
    spread = _spread(H, ridge)
    jitter = least_jitter(H, spread) if jitter is None else jitter
    scaled = (H + (jnp.diag(ridge) if ridge.ndim == 1 else ridge)) / jnp.outer(spread, spread)
    factor = linalg.cholesky(scaled + jnp.diag(jitter + 0 * spread))
    basis = linalg.solve_lower(factor, jnp.diag(1 / spread))
    if not rotate:
        return basis, jnp.zeros_like(spread)
    eigenvalues, vectors = linalg.eigh(dot(_times(basis, ridge), basis.T))
    return dot(vectors.T, basis), jnp.clip(eigenvalues, 0, 1)


def _spread(H: Array, ridge: Array) -> Array:
    diagonal = jnp.diagonal(H) + (ridge if ridge.ndim == 1 else jnp.diagonal(ridge))
    return jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))


def least_jitter(H: Array, spread: Array) -> Array:
    """Outweighs the rounding of `H`, so that dependent columns can be factored.

    It holds back each step along a flatter direction, and real data has those in float32. So there
    it is no more than it must be.
    """
    rounding = jnp.asarray(len(H) ** 0.5 * epsilon(H), H.dtype)
    if H.dtype == jnp.float64:
        return 8 * rounding
    scaled, identity = H / jnp.outer(spread, spread), jnp.eye(len(H), dtype=H.dtype)

    def too_small(jitter: Array) -> Array:
        return jnp.isnan(linalg.cholesky(scaled + jitter / 2 * identity)[-1, -1]) & (jitter < 1)

    return lax.while_loop(too_small, lambda jitter: 2 * jitter, rounding)


def _by_columns(
    H: Array, l2: Array, strength: Array, gradient: Array, served: Array
) -> tuple[Array, Array, Array]:
    eps, top = epsilon(H), jnp.max(served)
    middle = jnp.sqrt(top) * jnp.sqrt(jnp.min(served, where=served > 0, initial=top))
    spread = _spread(H, middle * l2)
    jitter = least_jitter(H, spread)
    basis, share = common_basis(H, middle * l2, len(strength) > 1, jitter)
    curvature = jnp.maximum(1 - share[None] + safe_divide(strength, middle) * share[None], 8 * eps)
    move = -dot(dot(gradient, basis.T) / curvature, basis)
    # Where the jitter held a step back, the true minimum may lie much further on.
    held_back = jitter * jnp.sum((spread[None] * move) ** 2, -1)
    return move, jnp.sum(dot(move, H) * move, -1), eps**-0.25 * held_back


def _by_rows(
    root: Root, movable: Array, l2: Array, strength: Array, gradient: Array, served: Array
) -> tuple[Array, Array, Array]:
    diagonal = jnp.where(movable, root.column_squares(), 0)
    largest = jnp.sum(safe_divide(diagonal, l2)) + jnp.max(served)
    softness = jnp.where(
        l2 > 0, safe_divide(1, l2), safe_divide(FREE_COLUMN_DOMINANCE * largest, diagonal)
    )
    softness = jnp.where(movable, softness, 0)
    eigenvalues, vectors = linalg.eigh(root.kernel(softness))
    eigenvalues = jnp.maximum(eigenvalues, 0)[None]
    # A weaker ridge would amplify rounding error. Later rounds make up the difference.
    floored = jnp.maximum(strength, epsilon(l2) ** 0.75 * jnp.max(eigenvalues))
    floored = jnp.where(floored > 0, floored, 1)
    fitted = dot(root.times(gradient * softness[None]), vectors) / (eigenvalues + floored)
    move = (root.transposed_times(dot(fitted, vectors.T)) - gradient) * softness[None] / floored
    gain = jnp.abs(jnp.sum(gradient * move, -1))
    suboptimality = gain * (safe_divide(floored, strength, jnp.inf)[:, 0] - 1)
    return move, jnp.sum(fitted**2, -1), jnp.where(gain > 0, suboptimality, 0)
