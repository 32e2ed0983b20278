"""The objective that every fit minimizes, as a pure function."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import (
    AnyArray,
    hardware,
    is_concrete,
    moderate,
    namespace,
    program,
    spread_of,
    to_host,
)
from jaxreg.api.fitting import LASSO
from jaxreg.design import Design
from jaxreg.engine.objective.width import widths
from jaxreg.inputs import frames
from jaxreg.inputs.arrays import as_flag, as_floats, row_weights
from jaxreg.inputs.bounds import as_bounds
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.matrices import Matrix
from jaxreg.inputs.matrices.base import Order
from jaxreg.inputs.model import as_loss, as_penalty
from jaxreg.inputs.placement import rows_to_device, to_device
from jaxreg.inputs.responses.response import as_offset, count_outputs, response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, RowFunction
from jaxreg.losses.coupled import Coupled
from jaxreg.metrics import indicators
from jaxreg.penalties import MultiTask, Penalty
from jaxreg.results import prediction
from jaxreg.sweep.options import Options, read_columns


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
    missing: str = "error",
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
) -> AnyArray:
    """The weighted mean loss plus the penalty, and `inf` outside the bounds. Differentiable.

    `coef`, `intercept` and `alpha` may have the leading axes of a path. The keywords are those
    of `fit`.
    """
    return objective_of(
        coef, intercept, X, y, alpha, Options.of(locals() | {"fit_intercept": True})
    )


def objective_of(
    coef: Any, intercept: Any, X: Any, y: Any, alpha: Any, options: Options
) -> AnyArray:
    container, sample_weight, offset = Container.of(X), options.sample_weight, options.offset
    with container.scope():
        frames.check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset)
        unpenalized = is_concrete(alpha) and not as_alphas("alpha", alpha).any()
        matrix, names, options = read_columns(X, options, unpenalized)
        frames.check_order("coef", coef, names)
        (n, p), bounds, standardize = matrix.shape, options.bounds, options.standardize
        loss, penalty = as_loss(options.loss, n), as_penalty(options.penalty, p)
        weight, bounds = row_weights(sample_weight, n), as_bounds(bounds, p)
        output_names, (y, classes) = frames.output_names(y), response(y, loss, weight)
        offset = frames.match_outputs("offset", offset, output_names or classes)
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
        scale, width, shared = np.ones(p), None, None
        if standardize is not None and as_flag("standardize", standardize):
            scale = to_host(_spreads(*_on_device(matrix, container, weight)))
        if loss._traits.lacks_width and not loss._traits.coupled:
            placed = _on_device(matrix, container, weight, y.T, as_offset(offset, n, outputs))
            width = _widths(loss, *placed, multi_output=outputs is not None)
        if loss._traits.shift_free:  # All lanes have the same `y`.
            shared, y = cast(Coupled, loss)._arranged(y.T), None
            coef, eta = coef[..., None, :], eta[..., None, :]
        elif outputs is None:
            y = prediction.by_lane(y, eta.shape[:-1])
            coef, eta, y = (table[..., None, :] for table in (coef, eta, y))
        else:
            y = y.T if y.ndim == 2 else indicators(y, outputs).astype(float)
            y = namespace(y).broadcast_to(y, eta.shape)
        if width is not None:
            width = namespace(width).broadcast_to(width.squeeze(), alpha.shape)
        given = to_device(
            (scale, penalty, bounds, weight, shared, coef, alpha, eta, y, width), container
        )
        return container.deliver(_evaluate(loss, *given))


def _on_device(
    matrix: Matrix, container: Container, weight: AnyArray, *by_row: AnyArray
) -> list[Any]:
    """The design, and then the other arrays beside its rows."""
    container = matrix.housed(container)
    shape, block_bytes = matrix.padded_shape(rounded=False), hardware.for_array(None).block_bytes
    design = matrix.design(Order(matrix.centre(weight), weight, shape, block_bytes), container)
    return [design, *(rows_to_device(own, shape[0], container, 0) for own in (weight, *by_row))]


def _widths(
    loss: Loss, X: Design, weight: Array, y: Array, offset: Array, multi_output: bool
) -> AnyArray:
    """For each target, as a fit to these rows chooses it."""
    targets = [y] if multi_output or y.ndim == 1 else y
    found = [to_host(widths(loss, X, own, offset, weight[None])) for own in targets]
    return namespace(found).concatenate(found)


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


@program(static="loss")
def _evaluate(
    loss: Loss,
    scale: Array,
    penalty: Penalty,
    bounds: tuple[Array, Array],
    weight: Array,
    shared: Any,
    *by_lane: Any,
) -> Array:
    """Each lane has an axis of outputs. The penalty applies to `scale * coef`."""
    weight, scale = weight / weight.sum(), penalty._common_scales(scale)

    def one_lane(w: Array, alpha: Array, eta: Array, y: Array, width: Array | None) -> Array:
        def losses(eta: Array) -> Array:
            own = loss._at(width)
            return own(eta.T, y.T) if loss._traits.many_classes else jax.vmap(own)(eta, y).sum(0)

        if isinstance(loss, Coupled) and loss._traits.coupled:
            by_row = loss._terms(eta[0], y[0] if shared is None else shared, weight, True).value
        else:
            # A row of weight zero keeps its derivative in that weight, unless it overflows.
            live = (weight > 0) | moderate(losses(jax.lax.stop_gradient(eta)), abs(eta).max(0))
            by_row = weight * losses(jnp.where(live[None], eta, 0))
        if isinstance(penalty, MultiTask):
            cost = penalty.value(scale[None] * w, alpha)
        else:
            cost = jax.vmap(penalty.value, (0, None))(scale[None] * w, alpha).sum()
        feasible = jnp.all((w >= bounds[0][None]) & (w <= bounds[1][None]))
        return jnp.where(feasible, by_row.sum() + cost, jnp.inf)

    return prediction.over_lanes(one_lane, by_lane[1].ndim)(*by_lane)
