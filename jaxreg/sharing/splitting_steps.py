"""The steps of ADMM for many targets, each one product of them all with one inverse.

They are written as Douglas-Rachford splitting, on a Hessian scaled to a unit diagonal. The product
is in float32, but gives only the change since the last exact gradient, so any accuracy is in reach.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from jaxreg._jax import AnyArray, dot, epsilon, program
from jaxreg.design.gram import symmetric, upper_panels
from jaxreg.engine.batch import spread_of
from jaxreg.engine.regularizer import Regularizer, pull
from jaxreg.penalties.elastic_net import soft_threshold
from jaxreg.sharing.targets import (
    Nulls,
)

RELAXATION = 1.85
LEAST_RHO = 1e-3
# Up to this trace of the inverse, rounding alters a length in its metric by under this share.
MAX_INVERSE_TRACE, INVERSE_ERROR = 1e7, 0.05


class Curvature(NamedTuple):
    H: Float[Array, "p p"]
    whitener: Float[Array, "p p"]  # The inverse of the scaled Hessian's Cholesky factor.
    definite: Array
    least_rho: Array  # The curvature of a typical column, given all the others.


class State(NamedTuple):
    coef: Float[Array, "targets p"]
    dual: Float[Array, "targets p"]  # A subgradient of the penalty at `coef`.


class Check(NamedTuple):
    """What the exact gradient says of each target's fit."""

    objective: AnyArray
    excess: AnyArray
    stride: AnyArray  # The squared length of the last step, which foretells `excess`.
    n_steps: AnyArray
    in_use: AnyArray  # The share of the columns that are free to move.


def _inverse_factor(H: Array, shift: Array | float, dtype: type) -> Array:
    spread, identity = spread_of(jnp.diagonal(H)), jnp.eye(len(H), dtype=dtype)
    scaled = (H / jnp.outer(spread, spread) + shift * identity).astype(dtype)
    factor = jnp.linalg.cholesky(scaled, symmetrize_input=False)
    return solve_triangular(factor, identity, lower=True)


@program()
def analyse(H: Array, variance: AnyArray) -> tuple[Array, Array, Array]:
    whitener = _inverse_factor(H, 1e-3 / MAX_INVERSE_TRACE, jnp.float64)
    inflation = jnp.sum(whitener**2, 0)
    typical = jnp.exp(jnp.mean(jnp.log(jnp.fmin(inflation, 1 / LEAST_RHO)), where=variance > 0))
    least_rho = jnp.fmin(1 / typical, 1)
    return whitener.astype(jnp.float32), inflation.sum() <= MAX_INVERSE_TRACE, least_rho


@program()
def shifted_inverse(H: Array, rho: float) -> Array:
    """Of the scaled Hessian plus `rho`, times `rho`."""
    return symmetric(upper_panels(_inverse_factor(H, rho, jnp.float32))) * jnp.float32(rho)


@program()
def extrapolate(state: State, before: State, ratio: AnyArray) -> State:
    """A lasso's path is linear in alpha between the changes in its support."""
    pairs = zip(state, before, strict=True)
    return State(*(now + ratio[:, None] * (now - then) for now, then in pairs))


class Form(NamedTuple):
    """What a step may leave out."""

    is_lasso: bool  # With no bounds.
    dtype: type


@program(static_argnames="form")
def descend(
    regularizer: Regularizer,
    curvature: Curvature,
    inverse: Array,
    rho: float,
    nulls: Nulls,
    alphas: AnyArray,
    start: State,
    anchor: tuple[Array, Array],
    enough: AnyArray,
    max_steps: AnyArray,
    form: Form,
) -> tuple[State, Array, Check]:
    """Step until each stride is short `enough`. `anchor` is a point and its exact gradient."""
    # Steps are in units of each column's spread and each target's size, to be within float32.
    spread, size = spread_of(jnp.diagonal(curvature.H))[None], spread_of(nulls.loss)[:, None]
    unit, per_force = spread * (1 / size), (1 / (rho * spread)) * (1 / size)
    l1, l2 = alphas[:, None] * regularizer.l1[None], alphas[:, None] * regularizer.l2[None]
    lower, upper = regularizer.lower[None], regularizer.upper[None]
    # A push that beats the penalty only by rounding moves nothing.
    slack = max(64 * epsilon(spread), 8 * float(jnp.finfo(form.dtype).eps))
    threshold, shrinkage = (1 + slack) * l1 * per_force, 1 / (1 + l2 * (1 / (rho * spread**2)))
    scaled = (
        *(start.coef * unit + start.dual * per_force, threshold, shrinkage, lower * unit),
        *(upper * unit, anchor[0] * unit, anchor[0] * unit + anchor[1] * per_force),
    )
    point, edge, kept, low, high, base, balance = (a.astype(form.dtype) for a in scaled)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, _, n_steps = carry
        coef = soft_threshold(point, edge)
        coef = coef if form.is_lasso else jnp.clip(coef * kept, low, high)
        push = (2 * coef - point - balance).astype(inverse.dtype)
        move = dot(push, inverse.T) + (base - coef)
        return point + RELAXATION * move, jnp.sum(move**2, -1).astype(size.dtype), n_steps + 1

    point, stride, n_steps = lax.while_loop(
        lambda carry: jnp.any(carry[1] > enough) & (carry[2] < max_steps),
        step,
        (point, jnp.full_like(enough, jnp.inf), jnp.zeros((), jnp.int32)),
    )
    outward = size * (1 / spread)
    coef = jnp.clip(soft_threshold(point, edge) * shrinkage * outward, lower, upper)
    dual = (point * outward - coef) * (rho * spread**2)
    gradient = nulls.gradient + dot(coef, curvature.H)
    terms = (gradient + nulls.gradient + l2 * coef) * coef / 2 + l1 * jnp.abs(coef)
    objective = nulls.loss + terms.sum(-1)

    # For any subgradient `s`, the objective is at most `s @ inv(H) @ s / 2` above its minimum.
    up, down = pull(coef, -gradient - l2 * coef, l1, lower, upper)
    least = (jnp.maximum(down, 0) - jnp.maximum(up, 0)) * (rho * per_force)

    def by_curvature() -> Array:
        whitened = dot(least.astype(jnp.float32), curvature.whitener.T).astype(coef.dtype) * size
        return jnp.sum(whitened**2, -1) * (1 + INVERSE_ERROR) / 2

    def by_penalty() -> Array:
        bounds = jax.vmap(regularizer.excess_bounds)(coef, gradient, alphas, jnp.abs(objective))
        return bounds.sum(-1)

    excess = lax.cond(curvature.definite, by_curvature, by_penalty)

    moving = (coef != 0) & (coef > lower) & (coef < upper)
    in_use = moving.sum(-1) / jnp.maximum(jnp.sum(lower < upper), 1)
    check = Check(objective, excess, stride, n_steps, in_use)
    return State(coef, dual), gradient, check
