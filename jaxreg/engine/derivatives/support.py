"""Derivatives of elastic-net fits: only coefficients on a smooth piece of the penalty respond.

On that set `S`, and for the intercept, the KKT conditions are equations:

    gradient_S + alpha (l1 sign(w) + l2 w)_S = 0.

By the implicit function theorem, a change in them moves `w_S` by `-inv(H_SS + alpha diag(l2))`
times that change (Bertrand et al., 2022).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, epsilon, linalg, run_if, safe_divide, select
from jaxreg.design import Design, Root
from jaxreg.engine.derivatives.dual import DualLanes, by_dual
from jaxreg.engine.derivatives.rules import as_root
from jaxreg.engine.objective.regularizer import Regularizer, over_lanes
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.plan import Plan

Params = tuple[Float[Array, "folds lanes p"], Float[Array, "folds lanes"]]


def on_support(
    plan: Plan,
    problem: SingleOutput,
    regularizer: Regularizer,
    varies: Bool[Array, "folds p"],
    alphas: Array,
    found: Params,
) -> Params:
    """`found`, the coefficients and intercepts, as functions of the other arguments."""
    plain_ridge, free_columns = plan.is_plain_ridge, plan.penalty.free_columns

    def classify(regularizer: Regularizer, alpha: Array, w: Array) -> tuple[Array, ...]:
        lower, upper = regularizer.lower, regularizer.upper
        smooth = (w > lower) & (w < upper) & ((w != 0) | (alpha * regularizer.l1 == 0))
        if plain_ridge:  # Then the Hessian does not depend on `w`, and targets can share it.
            smooth = jnp.ones(w.shape, bool)
        rest = jnp.where(w <= lower, lower, jnp.where(w >= upper, upper, w))
        return smooth, rest, alpha * regularizer.l1 * jnp.sign(w), alpha * regularizer.l2

    smooth, rest, l1_slope, ridge = over_lanes(classify, regularizer, alphas, found[0])
    moving = smooth & (varies[:, None] | (ridge > 0))

    if not _may_use_dual(plan, problem):
        return _by_primal(plan, problem, moving, rest, l1_slope, ridge, found)

    penalized = moving & (ridge > 0)
    wide = penalized.sum(-1) > jnp.sum(problem.weights > 0, -1)[:, None]
    always = plain_ridge and plan.positive
    used = wide | always
    # A lane that keeps its primal derivatives is given a harmless problem here.
    l1, l2 = jax.vmap(lambda own: (own.l1[None], own.l2[None]))(regularizer)
    softness = jnp.where(penalized & used[..., None], safe_divide(1, l2), 0)
    base = jnp.where(moving, 0 if plain_ridge else -softness * l1 * jnp.sign(found[0]), rest)
    free = _joined(moving[..., free_columns], used & problem.fit_intercept) & used[..., None]
    lanes = DualLanes(
        jnp.where(used, alphas, 1), softness, jnp.where(used[..., None], base, found[0]), free
    )
    dual = by_dual(problem, free_columns, lanes, found)
    if always:
        return dual
    return select(used, dual, _by_primal(plan, problem, moving, rest, l1_slope, ridge, found))


def _may_use_dual(plan: Plan, problem: SingleOutput) -> bool:
    """An elastic net would pay for both kinds, which float64 seldom needs."""
    needed = plan.penalty.quadratic and (plan.penalty.is_ridge or problem.y.dtype == jnp.float32)
    return needed and plan.p > plan.n and plan.penalty.free is not None


def _by_primal(
    plan: Plan,
    problem: SingleOutput,
    moving: Array,
    rest: Array,
    l1_slope: Array,
    ridge: Array,
    found: Params,
) -> Params:
    # The intercept goes last in one array, as a linear solve over two cannot always be transposed.
    free = _joined(moving, jnp.broadcast_to(problem.fit_intercept, found[1].shape))

    def placed(params: Array) -> Params:
        return _split(jnp.where(free, params, _joined(rest, jnp.zeros_like(found[1]))))

    def conditions(params: Array) -> Array:
        """What does not move gets the identity, so that the Jacobian is symmetric."""
        point = problem.evaluate(*placed(params))
        stationarity = _joined(
            point.gradient + l1_slope + ridge * point.coef, point.intercept_gradient
        )
        return jnp.where(free, stationarity, params)

    def solve(_: Any, right: Array) -> Array:
        folds = jnp.arange(len(right)), (found, moving, ridge, _split(right))
        moves = lax.map(lambda fold: _solve_fold(plan, problem, *fold), folds)
        return jnp.where(free, _joined(*moves), right)

    return placed(as_root(conditions, _joined(*found), solve, symmetric=True))


def _joined(coef: Array, intercept: Array) -> Array:
    return jnp.concatenate([coef, intercept[..., None]], -1)


def _split(params: Array) -> Params:
    return params[..., :-1], params[..., -1]


def _solve_fold(plan: Plan, problem: SingleOutput, fold: Array, lanes: Any) -> tuple[Array, Array]:
    """Apply each lane's inverse Hessian, with the intercept eliminated by centring."""
    X = problem.X
    n, p = X.shape

    def hessian(curvature: Array) -> tuple[Array, Array, Callable[[Array, Array, Array], Array]]:
        total = curvature.sum()
        mean = safe_divide(X.transposed_times(curvature), total)
        mean = jnp.where(problem.fit_intercept, mean, 0)
        if p > n:
            return total, mean, partial(_by_rows, X, curvature, mean, plan.penalty.quadratic)
        gram = X.gram(jnp.maximum(curvature, 0), mean)
        if problem.loss._traits.name is None:  # It may be concave in some rows.
            gram -= X.gram(jnp.maximum(-curvature, 0), mean)
        return total, mean, partial(_by_columns, gram)

    shared = hessian(problem.weights[fold]) if plan.least_squares else None

    def for_lane(lane: Any) -> tuple[Array, Array]:
        params, moving, ridge, (by_column, by_intercept) = lane
        total, mean, solve = shared or hessian(
            problem.terms_in(fold, problem.eta(*params)).curvature
        )
        move = solve(moving, ridge, jnp.where(moving, by_column - mean * by_intercept, 0))
        return move, safe_divide(by_intercept, total) - dot(mean, move)

    return lax.map(for_lane, lanes)


def _by_columns(gram: Array, moving: Array, ridge: Array, right: Array) -> Array:
    matrix = jnp.where(moving[None] & moving[:, None], gram + jnp.diag(ridge), 0)
    return jnp.where(moving, _factor(matrix)(right[:, None])[:, 0], 0)


def _by_rows(
    X: Design,
    curvature: Array,
    mean: Array,
    ridged: bool,
    moving: Array,
    ridge: Array,
    right: Array,
) -> Array:
    """For wide data, with no matrix larger than `n` by `n`.

    A unique minimum has at most `n` moving columns without a ridge term. The `n` with the weakest
    one are solved for directly, once the Woodbury identity has eliminated the others.
    """
    n, weights = X.shape[0], jnp.abs(curvature)
    signs = jnp.where(curvature < 0, -1, 1).astype(curvature.dtype)
    chosen = lax.top_k(jnp.where(moving, -ridge, -jnp.inf), n)[1]
    part = X.take_columns(chosen).weighted(weights, mean[chosen])
    solve_chosen = partial(_by_columns, moving=moving[chosen], ridge=ridge[chosen])
    if not ridged:
        move = solve_chosen(dot(part.T * signs[None], part), right=right[chosen])
        return jnp.zeros_like(right).at[chosen].set(move)

    root = Root(X, weights, mean)
    softness = jnp.where(moving, safe_divide(1, ridge), 0).at[chosen].set(0)
    solve_kernel = _factor(jnp.diag(signs) + root.kernel(softness))
    solved_part = solve_kernel(part)
    solved_right = solve_kernel(root.times(softness * right)[:, None])[:, 0]
    reduced = jnp.where(moving[chosen], right[chosen] - dot(solved_right, part), 0)
    move = solve_chosen(dot(part.T, solved_part), right=reduced)
    others = softness * (right - root.transposed_times(dot(solved_part, move) + solved_right))
    return others.at[chosen].set(move)


def _factor(matrix: Float[Array, "k k"]) -> Callable[[Float[Array, "k m"]], Array]:
    """A solver for a symmetric matrix: by Cholesky, or if it is singular by its pseudo-inverse."""
    diagonal, eps = jnp.abs(jnp.diagonal(matrix)), epsilon(matrix)
    scale = safe_divide(1, jnp.sqrt(diagonal))[:, None]
    scaled = matrix * scale * scale.T + jnp.diag(diagonal == 0).astype(matrix.dtype)
    lower = linalg.cholesky(scaled)
    regular = jnp.all(jnp.diagonal(lower) ** 2 > eps**0.5)

    def solve(right: Array) -> Array:
        def by_eigenvectors() -> Array:
            return dot(linalg.pseudo_inverse(scaled, 16), scale * right)

        return scale * run_if(
            ~regular, by_eigenvectors, linalg.cholesky_solve(lower, scale * right)
        )

    return solve
