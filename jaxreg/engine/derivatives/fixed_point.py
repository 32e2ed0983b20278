"""Derivatives of a fit with any penalty, as the fixed point of a proximal gradient step.

    z = prox(z - steps gradient(z))

With `D` and `P` for the Jacobians of the step and the prox, both symmetric, the implicit function
theorem needs `inv(1 - P D) = 1 + K D`, where `K = P pinv(P - P D P) P` (Blondel et al., 2022). The
matrix in the middle is positive semi-definite at a minimum, so conjugate gradients apply `K`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, pick, safe_divide, spread_of
from jaxreg.engine.derivatives.rules import as_root
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Point, Smooth
from jaxreg.penalties import Penalty
from jaxreg.solvers.conjugate_gradients import Map, Search, conjugate_gradients

# In exact arithmetic one step for each unit of rank would do. The rest is for rounding.
STEPS_PER_RANK, EXTRA_STEPS = 20, 200


def at_fixed_point(
    problem: Smooth,
    fold: Array,
    variance: Array,
    regularizer: Regularizer,
    alpha: Array,
    found: tuple[Array, Array],
) -> tuple[Array, Array]:
    """One lane's coefficients and intercept, `found`, as functions of the other arguments."""

    def point(params: Array) -> Point:
        lane = params[None, None]
        return pick(problem.only(fold).evaluate(lane[..., :-1], lane[..., -1]), (0, 0))

    regularizer, smoothing = regularizer.split()
    start, has_intercept = jnp.append(*found), problem.fit_intercept & (problem.centre is None)
    curvature = point(start).curvature
    if smoothing is not None:
        variance += safe_divide(alpha * smoothing.diagonal(), curvature)
    steps = jnp.append(*_steps(regularizer, variance, curvature))
    unit = lax.stop_gradient(jnp.sqrt(steps))  # In these units the prox has a symmetric Jacobian.

    def descent(z: Array) -> Array:
        here = point(unit * z)
        gradient = here.gradient + (0 if smoothing is None else alpha * smoothing.times(here.coef))
        return z - steps * jnp.append(gradient, here.intercept_gradient) / unit

    def prox(z: Array) -> Array:
        coef = regularizer.prox((unit * z)[:-1], steps[:-1], alpha)
        return jnp.append(coef / unit[:-1], jnp.where(has_intercept, z[-1], 0))

    rank = min(problem.X.shape[0] * problem.outputs, len(variance))
    params = unit * fixed_point(descent, prox, start / unit, rank)
    return params[:-1], params[-1]


def _steps(regularizer: Regularizer, variance: Array, curvature: Array) -> tuple[Array, Array]:
    """For the coefficients, and for the intercept."""
    rate = lax.stop_gradient(safe_divide(1, curvature, 1))
    penalty = regularizer.penalty
    if not (penalty.convex or regularizer.scores_columns):
        rate /= 4 * len(variance)  # Its fixed points depend on the step, but survive a shorter one.
    # The prox needs steps that follow the scales as they change.
    scale = regularizer.scale
    steps = lax.stop_gradient(rate * (scale / regularizer.metric(spread_of(variance))) ** 2)
    return jnp.minimum(steps, lax.stop_gradient(penalty._longest_step)) / scale**2, rate


def fixed_point(descent: Map, prox: Map, found: Array, rank: int) -> Array:
    """`found`, as the root of `z - prox(descent(z))`. `rank` bounds that of the loss's Hessian."""
    max_steps = STEPS_PER_RANK * rank + EXTRA_STEPS

    def jacobians() -> tuple[Map, Map]:
        descended, D = jax.linearize(descent, found)
        P = jax.linearize(prox, descended)[1]

        def middle(v: Array) -> Array:
            projected = P(v)
            return projected - P(D(projected))

        return D, lambda v: P(_solve(middle, P(v), max_steps))

    def solve(_: Any, right: Array) -> Array:
        D, K = jacobians()
        return right + K(D(right))

    def transpose_solve(_: Any, right: Array) -> Array:
        D, K = jacobians()
        return right + D(K(right))

    return as_root(lambda z: z - prox(descent(z)), found, solve, transpose_solve=transpose_solve)


def penalty_stand_in(penalty: Penalty, w: Array, alpha: Array) -> Array:
    """The penalty's value, with finite derivatives.

    A norm's derivative is NaN at zero, even along a tangent of zero. So the part that comes
    through `w` is taken a hair away from there.
    """
    size = jnp.max(jnp.abs(w), initial=0)
    hair = lax.stop_gradient(epsilon(w) * jnp.where(size > 0, size, 1))
    nearby = w + jnp.where(w == 0, hair, 0)

    def value(u: Array) -> Array:
        return jnp.asarray(penalty.value(u, alpha), w.dtype)

    return value(lax.stop_gradient(w)) + value(nearby) - value(lax.stop_gradient(nearby))


def _solve(times: Map, right: Array, max_steps: int) -> Array:
    size = jnp.max(jnp.abs(right))
    right = safe_divide(right, size)  # So that its square neither overflows nor vanishes.
    enough = epsilon(right) ** 1.6 * dot(right, right)

    def unfinished(search: Search) -> Array:
        return (search.least > enough) & jnp.isfinite(search.size) & (search.n_steps < max_steps)

    return size * conjugate_gradients(times, right, unfinished, convex=False).best
