"""Apply fitted coefficients to data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._jax import AnyArray, namespace, program, to_host
from jaxreg.inputs.container import Container
from jaxreg.inputs.joint import as_offset
from jaxreg.inputs.matrices import Matrix
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.metrics import Metric, score


def linear_predictor(
    coef: AnyArray,
    intercept: AnyArray,
    matrix: Matrix,
    offset: Any,
    container: Container,
    outputs: int | None = None,
) -> AnyArray:
    """`X @ coef + intercept + offset` in the working precision, with rows on the last axis."""
    n, p = matrix.shape
    if coef.shape[-1:] != (p,):
        raise ValueError(
            f"X has {p} columns, but the coefficients have shape {coef.shape}. "
            "Pass the columns that were fitted, in the same order."
        )
    offset = as_offset(offset, n, outputs)
    if not container.traced:
        check_fits_in_memory("the predictions", coef.size // p * n, "rows or fits at a time")
    if container.traced:
        eta = matrix.times(coef, container) + jnp.asarray(intercept, float)[..., None]
        return eta + jnp.broadcast_to(offset, eta.shape)
    coef, intercept = (np.asarray(a, np.float64) for a in to_host((coef, intercept)))
    return to_host(matrix.times(coef, container)) + intercept[..., None] + offset


def by_lane(y: AnyArray, lanes: tuple[int, ...]) -> AnyArray:
    """`y` for each lane, with rows last. The last lane axis is that of a 2-D `y`'s targets."""
    if y.ndim == 2 and lanes[-1:] != y.shape[1:] and y.shape[1] != 1:
        raise ValueError(
            f"y has {y.shape[1]} targets, but the coefficients have the leading shape {lanes}. "
            "Give one column of y for each target that was fitted."
        )
    rows_last = y.T if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)
    return namespace(y).broadcast_to(rows_last, (*lanes, len(y)))


def joint_response(y: AnyArray, classes: object, outputs: int) -> AnyArray:
    """`y` of a joint model, as `response` gives it, with rows last."""
    if y.shape[1:] != (outputs,) and not (y.ndim == 1 and classes is not None):
        raise ValueError(
            f"y has shape {y.shape}, but the fit has {outputs} classes or tasks. "
            "Give y one column for each."
        )
    return y.T


@program(static_argnames="metric")
def joint_errors(metric: Metric, eta: Array, y: Array, weight: Array) -> Array:
    def one_lane(eta: Array) -> Array:
        return jnp.asarray(score(metric, eta, y, weight), eta.dtype)

    return jnp.vectorize(one_lane, signature="(k,n)->()")(eta)


@program(static_argnames="metric")
def errors(metric: Metric, eta: Array, y: Array, weight: Array) -> Array:
    def one_lane(eta: Array, y: Array) -> Array:
        return jnp.asarray(score(metric, eta, y, weight), eta.dtype)

    return jnp.vectorize(one_lane, signature="(n),(n)->()")(eta, y)
