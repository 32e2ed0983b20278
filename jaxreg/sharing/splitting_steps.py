"""The steps of ADMM for many targets, each one product of them all with one inverse.

They are written as Douglas-Rachford splitting, on a Hessian scaled to a unit diagonal. The product
is in float32, but gives only the change since an exact gradient, so any accuracy is in reach.
"""

from collections.abc import Callable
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
from jaxreg.sharing.targets import Nulls

LEAST_RHO = 1e-3
# Up to this trace of the inverse, rounding alters a length in its metric by under this share.
MAX_INVERSE_TRACE, INVERSE_ERROR = 1e7, 0.05


class Curvature(NamedTuple):
    H: Float[Array, "p p"]
    whitener: Float[Array, "p p"]  # The inverse of the scaled Hessian's Cholesky factor.
    definite: Array
    least_rho: Array  # The curvature of a typical column, given all the others.


class State(NamedTuple):
    """In units of each column's spread and each target's size, to be within float32."""

    coef: Float[Array, "targets p"]
    dual: Float[Array, "targets p"]  # A subgradient of the penalty at `coef`.
    gradient: Float[Array, "targets p"]  # Of the loss there.


class Coupling(NamedTuple):
    inverse: Float[Array, "p p"]  # Of the scaled Hessian plus `rho`, times `rho`.
    rho: float
    relaxation: float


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
    return symmetric(upper_panels(_inverse_factor(H, rho, jnp.float32))) * jnp.float32(rho)


class Form(NamedTuple):
    """What a step may leave out."""

    is_lasso: bool  # With no bounds.
    dtype: type


def _units(H: Array, nulls: Nulls) -> tuple[Float[Array, "1 p"], Float[Array, "targets 1"]]:
    return spread_of(jnp.diagonal(H))[None], spread_of(nulls.loss)[:, None]


@program(static_argnames="form")
def first_state(H: Array, nulls: Nulls, coef: Array, gradient: Array, form: Form) -> State:
    spread, size = _units(H, nulls)
    gradient = gradient / spread / size
    return State(*(a.astype(form.dtype) for a in (coef * spread / size, -gradient, gradient)))


@program(static_argnames="form")
def descend(
    regularizer: Regularizer,
    curvature: Curvature,
    coupling: Coupling,
    nulls: Nulls,
    alphas: AnyArray,
    trail: tuple[State, State, AnyArray],
    enough: AnyArray,
    max_steps: AnyArray,
    form: Form,
) -> tuple[State, Array, Check]:
    """Step until each stride is short `enough`. Also returns the coefficients in their own units.

    The start is a share of the way beyond the last two states of the `trail`, since a lasso's
    path is linear in alpha between the changes in its support.
    """
    (spread, size), rho = _units(curvature.H, nulls), coupling.rho
    lower, upper = regularizer.lower[None], regularizer.upper[None]
    # A push that beats the penalty only by rounding moves nothing.
    slack = max(64 * epsilon(spread), 8 * float(jnp.finfo(form.dtype).eps))
    # These few numbers are found once, and not again for each element that uses them.
    by_column = regularizer.l1[None] / spread, regularizer.l2[None] / spread**2, 1 / spread
    unit_l1, unit_l2, per_spread, per_size = lax.optimization_barrier((*by_column, 1 / size))
    threshold = ((1 + slack) / rho * alphas[:, None] * per_size) * unit_l1
    shrinkage = 1 if form.is_lasso else 1 / (1 + alphas[:, None] / rho * unit_l2)
    scaled = threshold, shrinkage, lower * spread * per_size, upper * spread * per_size
    edge, kept, low, high = (jnp.asarray(a, form.dtype) for a in scaled)

    def prox(point: Array) -> Array:
        coef = soft_threshold(point, edge)
        return coef if form.is_lasso else jnp.clip(coef * kept, low, high)

    onward = trail[2].astype(form.dtype)[:, None]
    start: State = jax.tree.map(lambda then, now: now + onward * (now - then), *trail[:2])
    point, stride, n_steps = _steps(prox, coupling, start, enough, max_steps)

    coef = soft_threshold(point, edge) * shrinkage * size * per_spread
    coef = coef if form.is_lasso else jnp.clip(coef, lower, upper)
    gradient = nulls.gradient + dot(coef, curvature.H)
    in_units = gradient * per_spread * per_size
    state = State(prox(point), rho * (point - prox(point)), in_units.astype(form.dtype))

    l1 = alphas[:, None] * regularizer.l1[None]
    ridge = 0 if form.is_lasso else alphas[:, None] * regularizer.l2[None] * coef
    terms = (gradient + nulls.gradient + ridge) * coef / 2 + l1 * jnp.abs(coef)
    objective = nulls.loss + terms.sum(-1)

    # For any subgradient `s`, the objective is at most `s @ inv(H) @ s / 2` above its minimum.
    up, down = pull(coef, -gradient - ridge, l1, lower, upper)
    least = (jnp.maximum(down, 0) - jnp.maximum(up, 0)) * per_spread * per_size

    def by_curvature() -> Array:
        whitened = dot(least.astype(jnp.float32), curvature.whitener.T).astype(coef.dtype) * size
        return jnp.sum(whitened**2, -1) * (1 + INVERSE_ERROR) / 2

    def by_penalty() -> Array:
        bounds = jax.vmap(regularizer.excess_bounds)(coef, gradient, alphas, jnp.abs(objective))
        return bounds.sum(-1)

    excess = lax.cond(curvature.definite, by_curvature, by_penalty)
    moving = (coef != 0) & (coef > lower) & (coef < upper)
    in_use = moving.sum(-1) / jnp.maximum(jnp.sum(lower < upper), 1)
    return state, coef, Check(objective, excess, stride, n_steps, in_use)


def _steps(
    prox: Callable[[Array], Array],
    coupling: Coupling,
    start: State,
    enough: AnyArray,
    max_steps: AnyArray,
) -> tuple[Array, Array, Array]:
    """The point whose prox is the fit, the last stride and the number of steps."""
    inverse, rho, relaxation = coupling
    balance = start.coef + start.gradient * (1 / rho)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, _, n_steps = carry
        coef = prox(point)
        push = (2 * coef - point - balance).astype(inverse.dtype)
        move = dot(push, inverse.T) + (start.coef - coef)
        return point + relaxation * move, jnp.sum(move**2, -1).astype(enough.dtype), n_steps + 1

    first = start.coef + start.dual * (1 / rho), jnp.full_like(enough, jnp.inf), jnp.int32(0)
    return lax.while_loop(
        lambda carry: jnp.any(carry[1] > enough) & (carry[2] < max_steps), step, first
    )
