"""The objective that every fit minimizes, as a pure function."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg import prediction
from jaxreg._jax import AnyArray, namespace, program
from jaxreg.design import Dense
from jaxreg.engine.batch import column_moments, spread_of
from jaxreg.fitting import LASSO
from jaxreg.inputs.arrays import as_flag, as_floats, as_matrix, row_weights
from jaxreg.inputs.centring import centre_of, centred
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.model import as_bounds, as_loss, as_penalty
from jaxreg.inputs.request import WHOLE_ROWS, to_device
from jaxreg.inputs.response import response
from jaxreg.losses import Loss, RowFunction
from jaxreg.penalties import Penalty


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
        X = as_matrix(X)
        n, p = X.shape
        loss, penalty = as_loss(loss, n), as_penalty(penalty, p)
        weight, bounds = row_weights(sample_weight, n), as_bounds(bounds, p)
        y, _ = response(y, loss, weight)
        coef = as_floats("coef", coef)
        intercept = _for_each_lane("intercept", as_floats("intercept", intercept), coef)
        alpha = _for_each_lane("alpha", as_alphas("alpha", alpha), coef)
        eta = prediction.linear_predictor(coef, intercept, X, offset, container)
        design = None
        if standardize is not None and as_flag("standardize", standardize):
            design = Dense(centred(X, centre_of(X, weight), weight, (n, p), container), WHOLE_ROWS)
        y = prediction.by_lane(y, eta.shape[:-1])
        given = to_device((penalty, bounds, weight, coef, alpha, eta, y), container)
        return container.deliver(_evaluate(loss, design, *given))


def _for_each_lane(name: str, values: AnyArray, coef: AnyArray) -> AnyArray:
    try:
        return namespace(values).broadcast_to(values, coef.shape[:-1])
    except ValueError as error:
        raise ValueError(
            f"{name} has shape {values.shape}, but coef has shape {coef.shape}. "
            "Give one number, or one for each vector of coefficients."
        ) from error


@program(static_argnames="loss")
def _evaluate(
    loss: Loss,
    design: Dense | None,
    penalty: Penalty,
    bounds: tuple[Array, Array],
    weight: Array,
    *by_lane: Array,
) -> Array:
    """The penalty is on the scale of the columns of `design`, if there is one."""
    weight = weight / weight.sum()
    scale = 1 if design is None else spread_of(column_moments(design, weight[None])[2][0])

    def one_lane(w: Array, alpha: Array, eta: Array, y: Array) -> Array:
        mean_loss = jnp.sum(weight * loss(jnp.where(weight > 0, eta, 0), y))
        feasible = jnp.all((w >= bounds[0]) & (w <= bounds[1]))
        return jnp.where(feasible, mean_loss + penalty.value(scale * w, alpha), jnp.inf)

    return jnp.vectorize(one_lane, signature="(p),(),(n),(n)->()")(*by_lane)
