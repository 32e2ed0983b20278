"""The steps of ADMM for many targets, each one product of them all with one inverse.

They are written as Douglas-Rachford splitting, on a Hessian scaled to a unit diagonal:

    w = prox(z, 1 / rho),    u = inv(H + rho) (rho (2 w - z) - gradient_0),
    z <- z + relaxation (u - w)

The product is rounded, to the precision of its matrix. But it gives only the change since the
gradient was last computed, so any accuracy is in reach.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, epsilon, program, spread_of
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.paths.many_targets.admm_matrices import INVERSE_ERROR, Curvature, Inverse
from jaxreg.engine.paths.many_targets.admm_state import Form, State, Terms, Trail
from jaxreg.engine.paths.many_targets.base import Nulls
from jaxreg.penalties.elastic_net import soft_threshold


class Coupling(NamedTuple):
    inverse: Inverse
    rho: float
    relaxation: float


class Check(NamedTuple):
    """What a fresh gradient says of each target's fit, allowing for its rounding."""

    objective: AnyArray
    excess: AnyArray
    stride: AnyArray  # The squared length of the last step, which foretells `excess`.
    n_steps: AnyArray
    in_use: AnyArray  # The share of the columns that are free to move.


def _times(rows: Array, matrix: Array) -> Array:
    """By its transpose, with sums in float32. `jnp.matmul` would widen both sides first."""
    last_axes = ((1,), (1,)), ((), ())
    return lax.dot_general(rows.astype(matrix.dtype), matrix, last_axes, "highest", jnp.float32)


@program(static="form")
def descend(
    regularizer: Regularizer,
    curvature: Curvature,
    coupling: Coupling,
    nulls: Nulls,
    alphas: AnyArray,
    trail: Trail,
    enough: AnyArray,
    max_steps: AnyArray,
    form: Form,
) -> tuple[State, Array, Check]:
    """Step until each stride is short `enough`. Also returns the unscaled coefficients."""
    spread, size, rho = curvature.spread[None], spread_of(nulls.loss)[:, None], coupling.rho
    lower, upper, check_dtype = regularizer.lower[None], regularizer.upper[None], curvature.H.dtype
    terms = Terms.of(regularizer, curvature, nulls, alphas, form)
    null_gradient, l1, l2, low, high = terms
    # A gradient that beats the penalty only by rounding moves nothing.
    slack = max(64 * epsilon(spread), 8 * float(jnp.finfo(form.dtype).eps))
    edge, kept = (l1 * ((1 + slack) / rho)).astype(form.dtype), 1 / (1 + l2 / rho)

    def prox(point: Array, dtype: AnyArray = form.dtype) -> Array:
        coef = soft_threshold(point, edge).astype(dtype)
        if form.is_lasso:
            return coef
        return jnp.clip(coef * kept.astype(dtype), low.astype(dtype), high.astype(dtype))

    point, _, _, stride, n_steps = _steps(prox, coupling, trail.ahead(), enough, max_steps)

    coef = prox(point, check_dtype)
    gradient = null_gradient + dot(coef, curvature.H.T)
    # A start that was carried on along the path has no subgradient of its own.
    dual = jnp.where(n_steps > 0, rho * (point - prox(point)), -gradient.astype(form.dtype))
    state = State(prox(point), dual, gradient.astype(form.dtype))
    per_spread = lax.optimization_barrier(1 / spread)
    unscaled, moving = coef * size * per_spread, (coef != 0) & (coef > low) & (coef < high)
    if not form.is_lasso:  # Whatever is at a rounded bound goes to the exact one.
        at_bound = jnp.where(coef < 0, lower, jnp.where(coef > 0, upper, 0))
        unscaled = jnp.where(moving, jnp.clip(unscaled, lower, upper), at_bound)

    by_column = (gradient + null_gradient + l2 * coef) * coef / 2 + l1 * jnp.abs(coef)
    objective = nulls.loss + by_column.sum(-1) * size[:, 0] ** 2
    if form.definite:
        least = terms.least_subgradient(coef, gradient)
        excess = _excess(curvature, least, coef, null_gradient) * size[:, 0] ** 2
    else:
        at_fit = unscaled, gradient * spread * size, alphas, jnp.abs(objective)
        excess = jax.vmap(regularizer.excess_bounds)(*at_fit).sum(-1)
    in_use = jnp.sum(moving, -1, jnp.float32) / jnp.maximum(jnp.sum(lower < upper), 1)
    return state, unscaled, Check(objective, excess, stride, n_steps, in_use)


def _excess(curvature: Curvature, subgradient: Array, coef: Array, null_gradient: Array) -> Array:
    """For any subgradient `s`, the objective is at most `s @ inv(H) @ s / 2` above its minimum."""
    _, H, whitener, inflation, row_square = curvature
    length = jnp.sqrt(jnp.sum(_times(subgradient, whitener) ** 2, -1))
    # Rounding errors add up as independent ones do: in the gradient's sums, then in the whitening.
    in_sums = inflation.sum() * jnp.sum(null_gradient**2 + row_square * coef**2, -1)
    in_whitening = jnp.sum(inflation[None] * subgradient**2, -1)
    rounding = (epsilon(H) * jnp.sqrt(in_sums) + epsilon(whitener) * jnp.sqrt(in_whitening)) / 2
    return (length + rounding) ** 2 * (1 + INVERSE_ERROR) / 2


class _Progress(NamedTuple):
    point: Array
    sent: Array  # The rounded rows that have been multiplied add up to this,
    image: Array  # and their products to the proximal map of the loss there.
    stride: Array
    n_steps: Array


def _steps(
    prox: Callable[[Array], Array],
    coupling: Coupling,
    start: State,
    enough: AnyArray,
    max_steps: AnyArray,
) -> _Progress:
    """Ends at a point whose prox is the fit."""
    inverse, rho, relaxation = coupling

    def step(progress: _Progress) -> _Progress:
        point, sent, image, _, n_steps = progress
        coef = prox(point)
        # Only the change is multiplied, so each step makes up for the rounding of the last.
        unsent = (2 * coef - point - sent).astype(inverse.others.dtype)
        change = unsent.astype(sent.dtype)
        image += _times(unsent, inverse.others) + change * inverse.diagonal[None]
        move = image - coef
        stride = jnp.sum(move**2, -1).astype(enough.dtype)
        return _Progress(point + relaxation * move, sent + change, image, stride, n_steps + 1)

    point, sent = (start.coef + slope * (1 / rho) for slope in (start.dual, start.gradient))
    first = _Progress(point, sent, start.coef, jnp.full_like(enough, jnp.inf), jnp.int32(0))
    return lax.while_loop(
        lambda now: jnp.any(now.stride > enough) & (now.n_steps < max_steps), step, first
    )
