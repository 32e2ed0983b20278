"""The objective that every fit minimizes, as a pure function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import hardware, prediction
from jaxreg._jax import AnyArray, namespace, program, to_host
from jaxreg.design import Design
from jaxreg.engine.batch import spread_of
from jaxreg.fitting import LASSO
from jaxreg.inputs import frames
from jaxreg.inputs.arrays import as_flag, as_floats, row_weights
from jaxreg.inputs.bounds import as_bounds
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.joint import count_outputs
from jaxreg.inputs.matrices import Matrix, as_matrix
from jaxreg.inputs.matrices.base import Order
from jaxreg.inputs.model import as_loss, as_penalty
from jaxreg.inputs.placement import rows_to_device, to_device
from jaxreg.inputs.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import indicators
from jaxreg.penalties import MultiTask, Penalty


@on_any_mesh
def objective(
    coef: Any,
    intercept: Any,
    X: Any,
    y: Any,
    alpha: Any,
    *,
    loss: str | Loss | RowFunction = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
) -> AnyArray:
    """The weighted mean loss plus the penalty, and `inf` outside the bounds. Differentiable.

    `coef`, `intercept` and `alpha` may have the leading axes of a path. The keywords are those
    of `fit`.
    """
    container = Container.of(X)
    with container.scope():
        frames.check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset)
        frames.check_column_options(names := frames.column_names(X), penalty, bounds)
        frames.check_order("coef", coef, names)
        matrix = as_matrix(X)
        n, p = matrix.shape
        loss, penalty = as_loss(loss, n), as_penalty(penalty, p)
        weight, bounds = row_weights(sample_weight, n), as_bounds(bounds, p)
        y, classes = response(y, loss, weight)
        if getattr(coef, "dtype", None) == "float32":  # Such a fit sits on a rounded bound.
            bounds = bounds[0].astype("float32"), bounds[1].astype("float32")
        coef, outputs = as_floats("coef", coef), count_outputs(y, classes, loss, penalty)
        if outputs is not None and coef.shape[-2:-1] != (outputs,):
            raise ValueError(
                f"y has {outputs} classes or tasks, but coef has shape {coef.shape}. Give coef a "
                "row for each. If y lacks a class, give it as one column of 0 and 1 for each class."
            )
        intercept = _spread_out("intercept", as_floats("intercept", intercept), coef, 1)
        alpha = _spread_out("alpha", as_alphas("alpha", alpha), coef, 2 if outputs else 1)
        eta = prediction.linear_predictor(coef, intercept, matrix, offset, container, outputs)
        scale = np.ones(p)
        if standardize is not None and as_flag("standardize", standardize):
            scale = _column_spreads(matrix, weight, matrix.housed(container))
        if outputs is None:
            y = prediction.by_lane(y, eta.shape[:-1])
            coef, eta, y = (table[..., None, :] for table in (coef, eta, y))
        else:
            y = y.T if y.ndim == 2 else indicators(y, outputs).astype(float)
            y = namespace(y).broadcast_to(y, eta.shape)
        given = to_device((scale, penalty, bounds, weight, coef, alpha, eta, y), container)
        return container.deliver(_evaluate(loss, *given))


def _column_spreads(matrix: Matrix, weight: AnyArray, container: Container) -> AnyArray:
    shape, block_bytes = matrix.padded_shape(rounded=False), hardware.for_array(None).block_bytes
    design = matrix.design(Order(matrix.centre(weight), weight, shape, block_bytes), container)
    return to_host(_spreads(design, rows_to_device(weight, shape[0], container, 0)))


@program()
def _spreads(X: Design, weight: Array) -> Array:
    return spread_of(X.mean_and_variance(weight / weight.sum())[1])


def _spread_out(name: str, values: AnyArray, coef: AnyArray, inner_axes: int) -> AnyArray:
    try:
        return namespace(values).broadcast_to(values, coef.shape[:-inner_axes])
    except ValueError as error:
        raise ValueError(
            f"{name} has shape {values.shape}, but coef has shape {coef.shape}. "
            "Give one number, or one for each vector of coefficients."
        ) from error


@program(static_argnames="loss")
def _evaluate(
    loss: Loss,
    scale: Array,
    penalty: Penalty,
    bounds: tuple[Array, Array],
    weight: Array,
    *by_lane: Array,
) -> Array:
    """Each lane has an axis of outputs. The penalty applies to `scale * coef`."""
    weight = weight / weight.sum()

    def one_lane(w: Array, alpha: Array, eta: Array, y: Array) -> Array:
        eta = jnp.where(weight[None] > 0, eta, 0)
        by_row = loss(eta.T, y.T) if loss._traits.many_classes else jax.vmap(loss)(eta, y).sum(0)
        if isinstance(penalty, MultiTask):
            cost = penalty.value(scale[None] * w, alpha)
        else:
            cost = jax.vmap(penalty.value, (0, None))(scale[None] * w, alpha).sum()
        feasible = jnp.all((w >= bounds[0][None]) & (w <= bounds[1][None]))
        return jnp.where(feasible, jnp.sum(weight * by_row) + cost, jnp.inf)

    return jnp.vectorize(one_lane, signature="(k,p),(),(k,n),(k,n)->()")(*by_lane)
