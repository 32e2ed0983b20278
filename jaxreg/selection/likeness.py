"""Whether several sets of rows are alike enough to be lanes over one shifted copy of the data."""

import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, program, to_host
from jaxreg.design import Design
from jaxreg.engine.objective.batch import column_moments
from jaxreg.engine.paths.proximal_newton import spreads_are_alike
from jaxreg.engine.route import would_share_hessian
from jaxreg.inputs.placement import rows_to_device
from jaxreg.sweep.request import Request

MAX_SPREADS_FROM_CENTRE = 10  # Further out, as in data with a trend, rows would lose digits.


def rows_are_alike(request: Request, weights: list[np.ndarray]) -> bool:
    """`request` was prepared for the rows of all of `weights`."""
    shares = np.array([weight / weight.sum() for weight in weights])
    on_device = rows_to_device(shares, request.plan.n, request.container, 0)
    mean, variance = to_host(_moments(request.task.X, on_device))
    if would_share_hessian(request.plan) and not spreads_are_alike(variance):
        return False  # Each is faster alone, where its folds can share a Hessian.
    by_row = request.targets.responses.shifted
    return _is_centred(mean, variance) and all(
        _is_centred(level := by_row @ own, (by_row - level[..., None]) ** 2 @ own) for own in shares
    )


@program()
def _moments(X: Design, shares: Array) -> tuple[Array, Array]:
    mean, _, variance = column_moments(X, shares)
    return mean, variance


def _is_centred(mean: AnyArray, variance: AnyArray) -> bool:
    return bool(np.all(np.abs(mean) <= MAX_SPREADS_FROM_CENTRE * np.sqrt(variance)))
