"""Fit each target on a few columns of its own, while the fits are sparse.

The steps are proximal gradient steps of Barzilai and Borwein's length. They are quick on a small,
well-conditioned Hessian but carry no guarantee, so the result is only a guess, to be checked.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, program, safe_divide, select
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.paths.many_targets.admm_matrices import Curvature
from jaxreg.engine.paths.many_targets.admm_state import Form, State, Terms, Trail
from jaxreg.engine.paths.many_targets.base import Nulls
from jaxreg.penalties.elastic_net import soft_threshold

GROWTH, SPARE_COLUMNS = 1.5, 24  # Room for those that enter, and for those that only seem to.
FIRST_LENGTH = 0.5  # The Hessian has a unit diagonal.


def width_for(n_used: int) -> int:
    """For fits that follow those with so many columns. A power of two, since each one compiles."""
    return 2 ** math.ceil(math.log2(GROWTH * n_used + SPARE_COLUMNS))


class _Progress(NamedTuple):
    coef: Array
    gradient: Array
    length: Array
    n_steps: Array


@program(static_argnames=("form", "width"))
def guess_narrowly(
    regularizer: Regularizer,
    curvature: Curvature,
    nulls: Nulls,
    alphas: AnyArray,
    trail: Trail,
    enough: AnyArray,
    max_steps: AnyArray,
    form: Form,
    width: int,
) -> tuple[State, Array]:
    """Also returns each target's steps. Its estimated excess is to be under `enough`."""
    terms, start = Terms.of(regularizer, curvature, nulls, alphas, form), trail.ahead()
    push = jax.vmap(regularizer.push)(start.gradient)
    pressure = jnp.where(trail.last.coef != 0, jnp.inf, jnp.where(push > 0, push / terms.l1, 0))
    columns = lax.top_k(pressure.astype(jnp.float32), width)[1]
    places = jnp.arange(len(columns))[:, None], columns

    def solve(target: tuple[Array, Terms, Array, Array]) -> tuple[Array, Array, Array]:
        columns, terms, coef, enough = target
        H = curvature.H[columns[:, None], columns[None]]
        return _solve(H, curvature.inflation[columns], terms, coef, enough, max_steps)

    own = jax.tree.map(lambda a: jnp.broadcast_to(a, pressure.shape)[places], (terms, start.coef))
    coef, dual, n_steps = lax.map(solve, (columns, *own, enough))
    zeros = jnp.zeros_like(start.coef)
    coef, dual = (zeros.at[places].set(a.astype(form.dtype)) for a in (coef, dual))
    return State(coef, dual, start.gradient), n_steps


def _solve(
    H: Array, inflation: Array, terms: Terms, start: Array, enough: Array, max_steps: AnyArray
) -> tuple[Array, Array, Array]:
    """One target's coefficients, a subgradient of its penalty there, and the steps taken."""

    def excess(now: _Progress) -> Array:
        """The bound of the check, but for the inverse Hessian's entries off its diagonal."""
        return jnp.sum(inflation * terms.least_subgradient(now.coef, now.gradient) ** 2) / 2

    def step(now: _Progress) -> _Progress:
        shrunk = soft_threshold(now.coef - now.length * now.gradient, now.length * terms.l1)
        coef = jnp.clip(shrunk / (1 + now.length * terms.l2), terms.low, terms.high)
        move = coef - now.coef
        change = dot(H, move)
        felt = jnp.where(move != 0, change, 0)
        length = safe_divide(jnp.sum(move * felt), jnp.sum(felt**2), FIRST_LENGTH)
        return _Progress(coef, now.gradient + change, length, now.n_steps + 1)

    start = jnp.clip(start.astype(H.dtype), terms.low, terms.high)
    gradient, length = terms.null_gradient + dot(H, start), jnp.asarray(FIRST_LENGTH, H.dtype)
    first = _Progress(start, gradient, length, jnp.int32(0))
    end = lax.while_loop(lambda at: (excess(at) > enough) & (at.n_steps < max_steps), step, first)
    coef, gradient = select(excess(end) < excess(first), end[:2], first[:2])
    return coef, terms.least_subgradient(coef, gradient) - gradient, end.n_steps
