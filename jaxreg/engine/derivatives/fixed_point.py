"""Derivatives of a fit with any penalty, as the fixed point of a proximal gradient step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, epsilon, safe_divide
from jaxreg.engine.derivatives.rules import Map, as_root
from jaxreg.engine.objective.batch import spread_of
from jaxreg.engine.objective.multi_output import MultiOutput
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.penalties import Penalty
from jaxreg.penalties.selective import Selective

# In exact arithmetic conjugate gradients would need one step for each unit of rank.
STEPS_PER_RANK, EXTRA_STEPS = 20, 200


def at_fixed_point(
    problem: SingleOutput,
    fold: Array,
    variance: Array,
    regularizer: Regularizer,
    alpha: Array,
    found: tuple[Array, Array],
) -> tuple[Array, Array]:
    """One lane's coefficients and intercept, `found`, as functions of the other arguments."""
    curvature = problem.terms_in(fold, problem.eta(*found)).curvature
    steps = jnp.append(*_steps(regularizer, variance, jnp.abs(curvature).sum()))
    # In these units the prox has a symmetric Jacobian.
    unit = lax.stop_gradient(jnp.sqrt(steps))

    def descent(z: Array) -> Array:
        params = unit * z
        eta = problem.eta(params[:-1], params[-1])
        slope = problem.terms_in(fold, eta).slope
        return z - steps * jnp.append(problem.X.transposed_times(slope), slope.sum()) / unit

    def prox(z: Array) -> Array:
        params = unit * z
        coef = regularizer.prox(params[:-1], steps[:-1], alpha)
        return jnp.append(coef, jnp.where(problem.fit_intercept, params[-1], 0)) / unit

    start = jnp.append(*found) / unit
    params = unit * fixed_point(descent, prox, start, min(problem.X.shape))
    return params[:-1], params[-1]


def joint_fixed_point(
    problem: MultiOutput,
    fold: Array,
    variance: Array,
    regularizer: Regularizer,
    alpha: Array,
    found: tuple[Array, Array],
) -> tuple[Array, Array]:
    """As `at_fixed_point`, for a model whose intercepts are among its coefficients."""
    (weights, centre, width), (coef, unused) = problem.fold(fold), found
    curvature = problem.terms(coef, weights, centre, width).curvature.sum(-1).mean()
    steps, _ = _steps(regularizer, variance, curvature)
    unit = lax.stop_gradient(jnp.sqrt(steps))

    def descent(z: Array) -> Array:
        slope = problem.terms(unit * z, weights, centre, width).slope
        return z - steps * problem.transposed_times(slope, centre).ravel() / unit

    def prox(z: Array) -> Array:
        return regularizer.prox(unit * z, steps, alpha) / unit

    rank = min(len(weights) * problem.outputs, len(coef))
    return unit * fixed_point(descent, prox, coef / unit, rank), unused


def _steps(regularizer: Regularizer, variance: Array, curvature: Array) -> tuple[Array, Array]:
    """For the coefficients, and for the intercept."""
    rate = lax.stop_gradient(safe_divide(1, curvature, 1))
    penalty = regularizer.penalty
    if not (penalty.convex or isinstance(penalty, Selective)):
        rate /= 4 * len(variance)  # Its fixed points depend on the step, but survive a shorter one.
    # The prox needs steps that follow the scales as they change.
    scale = regularizer.scale
    steps = lax.stop_gradient(rate * (scale / regularizer.metric(spread_of(variance))) ** 2)
    if isinstance(penalty, Selective):
        steps = jnp.minimum(steps, lax.stop_gradient(penalty._longest_step))
    return steps / scale**2, rate


def fixed_point(descent: Map, prox: Map, found: Array, rank: int) -> Array:
    """`found`, as the solution of `z = prox(descent(z))`. Both maps have symmetric Jacobians.

    With those written `D` and `P`, the inverse of `1 - P D` is `1 + K D`, where
    `K = P (P - P D P)^+ P`. The matrix in the middle is positive semi-definite at a minimum.
    `rank` bounds that of the smooth part's Hessian.
    """
    max_steps = STEPS_PER_RANK * rank + EXTRA_STEPS

    def jacobians() -> tuple[Map, Map]:
        descended, D = jax.linearize(descent, found)
        P = jax.linearize(prox, descended)[1]

        def middle(v: Array) -> Array:
            projected = P(v)
            return projected - P(D(projected))

        return D, lambda v: P(_conjugate_gradients(middle, P(v), max_steps))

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


class _Search(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    best: Array  # On a singular system the iterates run away after their best one.
    least: Array
    steps_left: Array


def _conjugate_gradients(times: Map, right: Array, max_steps: int) -> Array:
    size = jnp.max(jnp.abs(right))
    right = safe_divide(right, size)  # So that its square neither overflows nor vanishes.
    initial = dot(right, right)

    def step(search: _Search) -> _Search:
        bent, before = times(search.direction), dot(search.residual, search.residual)
        length = before / dot(search.direction, bent)
        x, residual = search.x + length * search.direction, search.residual - length * bent
        after = dot(residual, residual)
        return _Search(
            x,
            residual,
            residual + after / before * search.direction,
            jnp.where(after < search.least, x, search.best),
            jnp.fmin(after, search.least),
            jnp.where(jnp.isfinite(after), search.steps_left - 1, 0),
        )

    zeros = jnp.zeros_like(right)
    search = lax.while_loop(
        lambda search: (search.least > epsilon(right) ** 1.6 * initial) & (search.steps_left > 0),
        step,
        _Search(zeros, right, right, zeros, initial, jnp.array(max_steps, jnp.int32)),
    )
    return size * search.best
