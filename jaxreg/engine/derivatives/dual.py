"""Derivatives of a fit with more columns in use than rows, from its dual conditions.

There the Hessian has the eigenvalue `alpha` on all that the rows do not span, and solving with it
costs twice the digits of `1 / alpha`. The conditions on `a = slope / alpha`, one for each row, stay
well conditioned. With `F` for the intercept and the unpenalized columns:

    w = -(X'a + l1 sign(w)) / l2,        alpha a - slope(X w + X_F w_F) = 0,        X_F'a = 0.

For the rows' curvatures `C` and `K = X diag(1 / l2) X'`, their Jacobian in `(a, w_F)` is

    [[alpha I + C K,  -C X_F],  [X_F',  0]].
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, epsilon, linalg, moderate, safe_divide
from jaxreg.engine.derivatives.rules import as_root
from jaxreg.engine.objective.single_output import SingleOutput


class DualLanes(NamedTuple):
    """Each leaf has the leading axes `(folds, lanes)`."""

    alpha: Array
    softness: Float[Array, "*lanes p"]  # `1 / l2` for a penalized coefficient that moves, or zero.
    base: Float[Array, "*lanes p"]  # The coefficients at `a = 0` and `w_F = 0`.
    free: Bool[Array, "*lanes f"]  # Which of `F` move. The intercept is last.


def by_dual(
    problem: SingleOutput, free_columns: np.ndarray, lanes: DualLanes, found: tuple[Array, Array]
) -> tuple[Array, Array]:
    """`found`, the coefficients and intercepts, as functions of the other arguments."""
    X, n = problem.X, problem.X.shape[0]
    terms_at = jax.vmap(problem.terms, 1, 1)

    def placed(z: Array) -> tuple[Array, Array]:
        coef = lanes.base - lanes.softness * X.transposed_times(z[..., :n])
        own = jnp.where(lanes.free, z[..., n:], 0)
        return coef.at[..., free_columns].add(own[..., :-1]), own[..., -1]

    def conditions(z: Array) -> Array:
        a, slope = z[..., :n], terms_at(problem.eta(*placed(z))).slope
        balance = jnp.append(X.transposed_times(a)[..., free_columns], a.sum(-1)[..., None], -1)
        stationarity = lanes.alpha[..., None] * a - slope
        return jnp.append(stationarity, jnp.where(lanes.free, balance, z[..., n:]), -1)

    eta = problem.eta(*found)
    terms = terms_at(eta)
    curvature = terms.curvature
    if problem.loss._traits.least_squares:  # Then targets can share a factorization.
        curvature = jnp.broadcast_to(problem.weights[:, None], eta.shape)

    def solve(transposed: bool, right: Array) -> Array:
        def for_lane(lane: Any) -> Array:
            inverse = _inverse(problem, free_columns, *lane[:-1])
            return dot(lane[-1], inverse) if transposed else dot(inverse, lane[-1])

        by_lane = lanes.alpha, lanes.softness, lanes.free, curvature, right
        flat = tuple(leaf.reshape(-1, *leaf.shape[2:]) for leaf in by_lane)
        return lax.map(for_lane, flat).reshape(right.shape)

    # The slopes themselves are too small to divide by alpha, so a Newton step finds the root.
    zero = jnp.zeros((*eta.shape[:2], n + lanes.free.shape[-1]), eta.dtype)
    move = jnp.where(curvature != 0, problem.eta(*placed(zero)) - eta, 0)
    right = zero.at[..., :n].set(terms.slope + curvature * move)
    curvature, right = lax.stop_gradient((curvature, right))
    root = as_root(
        conditions,
        lax.stop_gradient(solve(False, right)),
        lambda _, right: solve(False, right),
        transpose_solve=lambda _, right: solve(True, right),
    )
    return placed(root)


def _inverse(problem: SingleOutput, free_columns: np.ndarray, *lane: Array) -> Array:
    """Of one lane's Jacobian."""
    X, (alpha, softness, free, curvature) = lax.stop_gradient((problem.X, lane))
    ones, eps = jnp.ones_like(curvature), epsilon(curvature)
    K = X.kernel(ones, 0 * softness, softness)
    F = X.take_columns(jnp.asarray(free_columns)).to_dense() if len(free_columns) else K[:, :0]
    F = jnp.where(free[None], jnp.column_stack([F, ones]), 0)
    # A row of weight zero may be too large to square, and then has no derivative.
    live = curvature != 0
    kept = live | moderate(jnp.diagonal(K))
    K, F = jnp.where(kept[None] & kept[:, None], K, 0), jnp.where(kept[:, None], F, 0)

    rows = jnp.diag(alpha * ones) + curvature[:, None] * K
    # A trace of ridge lets dependent free columns count once.
    stiffness = dot(jnp.abs(curvature), F**2) / jnp.mean(jnp.abs(jnp.diagonal(rows)))
    corner = jnp.where(free & (stiffness > 0), eps * stiffness, 1)
    J = jnp.block([[rows, -curvature[:, None] * F], [F.T, jnp.diag(corner)]])
    # A row without curvature is its own pivot, however large its entries in the others are.
    lift = safe_divide(1024 * jnp.abs(J[:, : len(K)]).max(0), alpha, 1)
    lift = jnp.append(jnp.where(live, 1, lift), jnp.ones_like(corner))
    return linalg.inverse(lift[:, None] * J) * lift[None]
