"""Check a first-order solver's claim of convergence against the loss's curvature."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxreg._runtime import dot, epsilon
from jaxreg.engine.objective.batch import Status
from jaxreg.engine.paths.given_lane import Lane, Run


def second_opinion(lane: Lane, run: Run) -> Array:
    """The status of a converged lane, after a Newton step on whatever is unpenalized.

    With no penalty to limit it, a small gradient can hide a distant minimum, or none at all.
    """
    regularizer, params = lane.fold.regularizer, run.state.params
    penalized = regularizer.penalty._penalized(len(params) - 1)
    inside = (params[:-1] > regularizer.lower) & (params[:-1] < regularizer.upper)
    free = jnp.append((lane.alpha * penalized == 0) & inside, True)
    shift, terms = lane.fold.mean - lane.centre, lane.terms(params)

    def uncentred(scaled: Array) -> Array:
        move = jnp.where(free, scaled / lane.spread, 0)
        return move.at[-1].add(-dot(shift, move[:-1]))

    zero = jnp.zeros_like(params)
    _, along = jax.linearize(lambda scaled: lane.predictor(uncentred(scaled)), zero)
    back = jax.linear_transpose(along, zero)
    # Keeps rounding error out of the directions in which columns are exactly dependent.
    ridge = 16 * epsilon(params) * terms.curvature.sum() / lane.stiffness
    gradient = back(terms.slope)[0]
    newton, _ = cg(
        lambda v: back(jnp.abs(terms.curvature) * along(v))[0] + ridge * v,
        -gradient,
        tol=epsilon(params) ** 0.5,
        maxiter=min(4 * len(params), 1000),
    )
    # Where the loss only tends to its infimum, it flattens markedly within one Newton step.
    squares = along(newton) ** 2
    halfway = lane.terms(params + uncentred(newton) / 2).curvature
    recedes = jnp.sum(halfway * squares) < 0.8 * jnp.sum(terms.curvature * squares)
    is_close = -jnp.sum(gradient * newton) / 2 <= lane.allowance(run.objective)
    verdict = jnp.where(
        recedes, Status.NO_MINIMUM, jnp.where(is_close, Status.CONVERGED, Status.STALLED)
    )
    return jnp.where(run.status == Status.CONVERGED, verdict, run.status).astype(jnp.int32)
