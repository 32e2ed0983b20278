"""The objective that every fit minimizes, as a pure function."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import prediction
from jaxreg._jax import AnyArray
from jaxreg.design import Dense
from jaxreg.engine.batch import column_moments, spread_of
from jaxreg.fitting import LASSO
from jaxreg.inputs.arrays import as_floats, as_matrix, row_weights
from jaxreg.inputs.centring import centre_of, centred
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import as_alphas
from jaxreg.inputs.model import as_bounds, as_loss, as_penalty
from jaxreg.inputs.request import WHOLE_ROWS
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
        row_loss, checked_penalty = as_loss(loss, n), as_penalty(penalty, p)
        weight = row_weights(sample_weight, n)
        weight = weight / weight.sum()
        lower, upper = as_bounds(bounds, p)
        coef, intercept = as_floats("coef", coef), as_floats("intercept", intercept)
        eta = prediction.linear_predictor(coef, intercept, X, offset, container)
        y = prediction.by_lane(response(y, row_loss, weight)[0], eta.shape[:-1])
        scale = np.ones(p)
        if standardize:
            design = Dense(centred(X, centre_of(X, weight), weight, (n, p), container), WHOLE_ROWS)
            scale = spread_of(column_moments(design, jnp.asarray(weight)[None])[2][0])

        def one_lane(w: Array, alpha: Array, eta: Array, y: Array) -> Array:
            mean_loss = jnp.sum(weight * row_loss(jnp.where(weight > 0, eta, 0), y))
            feasible = jnp.all((w >= lower) & (w <= upper))
            return jnp.where(feasible, mean_loss + checked_penalty.value(scale * w, alpha), jnp.inf)

        lanes = jnp.vectorize(one_lane, signature="(p),(),(n),(n)->()")
        return container.deliver(lanes(coef, as_alphas("alpha", alpha), eta, y))
