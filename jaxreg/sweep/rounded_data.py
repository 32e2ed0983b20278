"""Mark the fits whose data a float32 trace has rounded down to a few values."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import AnyArray, dot, epsilon, is_concrete, pick
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.sweep.request import Request
from jaxreg.sweep.targets import Target

FEWEST_STEPS = 16  # Of rounding, in a standard deviation. With fewer, it is over 1% noise.


def marked(request: Request, target: Target, batch: Batch, alphas: Array, lanes: Lanes) -> Lanes:
    """Data that is not traced has been centred before it was rounded, and has lost nothing."""
    if request.container.working_dtype != np.float32:
        return lanes
    rounded = jnp.zeros(lanes.status.shape, bool)
    if not is_concrete(request.matrix.given):
        rounded |= _by_columns(request, batch, alphas)
    if request.loss._traits.of_residual and not request.targets.responses.exact:
        y, weights = lax.stop_gradient(target.y).reshape(-1, request.shape[0]), request.weight
        rounded |= jax.vmap(_by_response, (0, None))(y, weights / weights.sum()).any()
    doubted = rounded & (lanes.status != Status.DIVERGED)
    return lanes._replace(status=jnp.where(doubted, jnp.int32(Status.ROUNDED), lanes.status))


def _is_coarse(step: Array, variance: Array) -> Array:
    """A constant is taken to be meant, until whole numbers can no longer be told apart."""
    return jnp.where(variance > 0, variance < (FEWEST_STEPS * step) ** 2, step >= 2)


def _by_response(y: Array, weights: AnyArray) -> Array:
    anchor = y[jnp.argmax(weights)]
    apart = jnp.where(weights > 0, y - anchor, 0)
    return _is_coarse(epsilon(y) * jnp.abs(anchor), dot(weights, apart**2))


def _by_columns(request: Request, batch: Batch, alphas: Array) -> Array:
    """For each alpha. A column is harmless where its penalty would hold any such column at zero."""
    p, alphas = request.shape[1], lax.stop_gradient(alphas)
    regularizer, variance = pick((batch.regularizer, batch.variance), 0)
    step = epsilon(variance) * jnp.abs(lax.stop_gradient(request.centre) + batch.mean[0, :p])
    coarse = _is_coarse(step, variance[:p]) & (request.bounds[0] < request.bounds[1])
    if not regularizer.has_weights:
        return coarse.any()
    spread = jnp.sqrt(variance[:p]) + step
    by_l1 = spread * batch.baseline.slope[0] / regularizer.l1[:p]
    by_l2 = spread**2 * batch.null.curvature[0, 0] / (request.limits.tol * regularizer.l2[:p])
    return alphas[None] < jnp.max(jnp.fmin(by_l1, by_l2), where=coarse, initial=0)
