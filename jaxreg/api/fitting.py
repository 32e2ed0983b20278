"""Fit a linear model at one alpha, or along a grid of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreg.api.assembling import Assembly
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid, many_alphas, one_alpha
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, RowFunction
from jaxreg.penalties import L1, Penalty
from jaxreg.results import Fit
from jaxreg.sweep import reporting
from jaxreg.sweep.collect import collect
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import prepare_each

LASSO = L1()
Losses = str | Loss | RowFunction | Sequence[str | Loss | RowFunction]


@on_any_mesh
def fit(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    gamma: Any = None,
    loss: Losses = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing: str = "error",
    fit_intercept: bool = True,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
    solver: Any = None,
    init: Fit | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Minimize the weighted mean of `loss(X @ w + b + offset, y)` plus `penalty(w, alpha)`.

    Args:
        X: `(rows, columns)`. A JAX array gives JAX results of its dtype, on its device. Anything
            else gives NumPy float64. A frame's text and categories get an indicator for each level.
        y: `(rows,)`, or `(rows, targets)` to fit each target on its own.
        alpha: The strength of the penalty.
        gamma: The relaxed lasso: `gamma` times the fit, plus `1 - gamma` times an unpenalized
            refit on its columns. A list gives the result an axis.
        loss: A name such as `"squared"` or `"logistic"`, a `losses.Loss`, or a smooth JAX function
            `(eta, y) -> loss per row`. A list gives the result an axis.
        penalty: One of `penalties`, or any pytree with `value` and `prox`. A list gives the
            result an axis. They come in the order `(losses, penalties, gammas, alphas, targets)`.
        sample_weight: One for each row. Only their ratios matter.
        class_weight: `"balanced"`, to give every class the same total weight among the training
            rows, or a mapping from labels to weights. It multiplies `sample_weight`.
        offset: A known term of each row's linear predictor, or one for all.
        missing: `"fill"` gives a gap in `X` its column's median and an indicator, or in a column of
            text a level of its own. Otherwise a gap is an error.
        fit_intercept: The intercept is never penalized.
        standardize: Penalize each coefficient on the scale of its column. Results stay in the
            units of `X`. None is False, with a warning if spreads differ over 100-fold.
        bounds: `(lower, upper)` on the coefficients, each a number or one for each column.
            None is no bound. A list with such a pair for each column is taken too, and so is a
            mapping from the names of some columns to their pairs.
        solver: One of `solvers`. None picks the fast route.
        init: An earlier `Fit` to start from.
        tol: The objective's allowed error, relative to its height above a perfect fit. None is
            1e-6, or 1e-5 under a float32 trace.
        max_iter: The most solver steps for each fit.
        progress: None shows a bar on a terminal or in a notebook once a call has run for 2 s.
    """
    options = Options.of(locals())
    return _fit_grid(X, y, one_alpha(alpha), options, single=True)


@on_any_mesh
def fit_path(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    alpha_ratio: float | None = None,
    max_features: int | None = None,
    gamma: Any = None,
    loss: Losses = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing: str = "error",
    fit_intercept: bool = True,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
    solver: Any = None,
    init: Fit | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """`fit` for a whole grid of alphas at once. The result has a leading axis for them.

    Args:
        alphas: An array, answered in its own order, or a count of alphas to space evenly in log
            from the largest useful one downwards. Each loss, penalty and target has its own grid.
        alpha_ratio: With a count, the smallest alpha over the largest. None is 1e-3, or 1e-2 with
            more columns than rows; a ridge grid spans the scales of `X`.
        max_features: Stop before the first fit that uses more penalized columns than this. The
            path keeps its shape: each smaller alpha gives way to a copy of the last fit kept.

    The other arguments are those of `fit`.
    """
    options = Options.of(locals())
    return _fit_grid(X, y, many_alphas(alphas, alpha_ratio), options, single=False)


def _fit_grid(X: Any, y: Any, grid: Grid, options: Options, single: bool) -> Fit:
    container = Container.of(X)
    with container.scope():
        requests = prepare_each(X, y, grid, options, container)
        (found,) = collect(requests, [(requests[0].weight, None)])
        if not container.traced:
            reporting.warn_if_unconverged(np.array([paths.status for paths in found]))
        return Assembly(requests, found, alphas=not single).path()
