"""Apply fitted coefficients to data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import metrics
from jaxreg._runtime import AnyArray, dot, namespace, program, rounding, to_host, with_derivatives
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices import Matrix
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.inputs.responses.response import as_offset
from jaxreg.metrics import Metric, score


def linear_predictor(
    coef: AnyArray,
    intercept: AnyArray,
    matrix: Matrix,
    offset: Any,
    container: Container,
    outputs: int | None = None,
    remainder: AnyArray | None = None,
    up_to_a_shift: bool = False,
) -> AnyArray:
    """`X @ coef + intercept + offset` in the working precision, with rows on the last axis.

    `remainder` is the intercept's, in float32. With `up_to_a_shift`, the outputs may all be off by
    one number, as the classes of a multinomial model can be.
    """
    n, p = matrix.shape
    if coef.shape[-1:] != (p,):
        raise ValueError(
            f"X has {p} columns, but the coefficients have shape {coef.shape}. "
            "Pass the columns that were fitted, in the same order."
        )
    offset = as_offset(offset, n, outputs)
    if not container.traced:
        check_fits_in_memory("the predictions", coef.size // p * n, "rows or fits at a time")
    single = container.working_dtype == np.float32
    terms = [intercept]
    if remainder is not None and (single or intercept.dtype == np.float32):
        terms.append(remainder)
    if not container.traced:
        coef, *terms = (np.asarray(a, np.float64) for a in to_host((coef, *terms)))
        return to_host(matrix.times(coef, container)) + sum(terms[1:], terms[0])[..., None] + offset
    coef, *terms = (jnp.asarray(a, float) for a in (coef, *terms))
    level = sum(terms[1:], terms[0])
    if single:
        matrix, anchors = matrix.nearer_to_zero()
        high, low = rounding.accurate_sum(coef, anchors, terms)
        high = high - high[..., :1] if up_to_a_shift else high
        level = with_derivatives(high + low, level + dot(coef, jnp.asarray(anchors, float)))
    eta = matrix.times(coef, container) + level[..., None]
    return eta + jnp.broadcast_to(offset, eta.shape)


def by_lane(y: AnyArray, lanes: tuple[int, ...]) -> AnyArray:
    """`y` for each lane, with rows last. The last lane axis is that of a 2-D `y`'s targets."""
    if y.ndim == 2 and lanes[-1:] != y.shape[1:] and y.shape[1] != 1:
        raise ValueError(
            f"y has {y.shape[1]} targets, but the coefficients have the leading shape {lanes}. "
            "Give one column of y for each target that was fitted."
        )
    rows_last = y.T if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)
    return namespace(y).broadcast_to(rows_last, (*lanes, len(y)))


def multi_output_response(y: AnyArray, classes: object, outputs: int) -> AnyArray:
    """`y` of a multi-output model, as `response` gives it, with rows last."""
    if y.shape[1:] != (outputs,) and not (y.ndim == 1 and classes is not None):
        raise ValueError(
            f"y has shape {y.shape}, but the fit has {outputs} classes or tasks. "
            "Give y one column for each."
        )
    return y.T


@program(static=("metric", "inner_axes"))
def shared_errors(
    metric: Metric, eta: Array, y: Array, weight: Array, loss_values: Any, inner_axes: int
) -> Array:
    """All lanes have the same `y`, and `eta` has so many axes in each."""

    def one_lane(eta: Array, values: Any) -> Array:
        return score(metrics.at(metric, values), eta, y, weight)

    return over_lanes(one_lane, eta.ndim - inner_axes)(eta, loss_values)


@program(static="metric")
def errors(metric: Metric, eta: Array, y: Array, weight: Array, loss_values: Any) -> Array:
    def one_lane(eta: Array, y: Array, values: Any) -> Array:
        return score(metrics.at(metric, values), eta, y, weight)

    return over_lanes(one_lane, eta.ndim - 1)(eta, y, loss_values)


def over_lanes(function: Callable[..., Array], n_axes: int) -> Callable[..., Array]:
    return function if not n_axes else jax.vmap(over_lanes(function, n_axes - 1))
