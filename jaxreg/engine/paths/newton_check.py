"""Check a given solver's claim of convergence, by a Newton step on whatever is unpenalized.

With no penalty to limit it, a small gradient can hide a distant minimum, or none at all. For the
step `d = -inv(H) gradient`, the claim stands if `-gradient'd / 2` is within the lane's allowance.
There is no minimum if the curvature along `d` has fallen under 0.8 of itself halfway there.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxreg._runtime import dot, epsilon
from jaxreg.engine.objective.batch import Status
from jaxreg.engine.paths.given_lane import GivenLane
from jaxreg.engine.paths.supervision import Run


def second_opinion(lane: GivenLane, run: Run) -> Array:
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
    squares = along(newton) ** 2
    halfway = lane.terms(params + uncentred(newton) / 2).curvature
    recedes = jnp.sum(halfway * squares) < 0.8 * jnp.sum(terms.curvature * squares)
    is_close = -jnp.sum(gradient * newton) / 2 <= lane.allowance(run.seen[0])
    verdict = jnp.where(
        recedes, Status.NO_MINIMUM, jnp.where(is_close, Status.CONVERGED, Status.STALLED)
    )
    return jnp.where(run.status == Status.CONVERGED, verdict, run.status).astype(jnp.int32)
