"""Degrees of freedom, deviance explained, AIC and BIC along a path.

With `D` for the mean deviance of `n` rows, whose weights sum to `W`:

    misfit = W D / dispersion, or n log(D) if each fit estimates its own
    aic = misfit + 2 cost,  bic = misfit + log(n) cost

The cost is `df`. But a fit that can interpolate would drive the misfit to its least, so in wide
data it is `k n / (n - k - 1)`, as in AICc, where `k` counts `df`, intercept and dispersion.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg._runtime import (
    AnyArray,
    epsilon,
    is_concrete,
    namespace,
    program,
    to_host,
)
from jaxreg.api.fitting import LASSO
from jaxreg.api.objective import objective_of
from jaxreg.engine.objective.batch import Task
from jaxreg.engine.objective.intercept import best_intercept
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.objective.width import with_widths
from jaxreg.inputs.arrays import as_real, per_row, row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree, select_columns
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.model import check_one
from jaxreg.inputs.placement import to_device
from jaxreg.inputs.responses.class_weights import ClassWeights
from jaxreg.inputs.responses.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.penalties import Penalty
from jaxreg.results import Criteria, Fit
from jaxreg.selection.influence import ridge_spectrum
from jaxreg.selection.influence.leverage import influence
from jaxreg.selection.std_error import far_rows
from jaxreg.sweep.axes import stack
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare

RELAXED_RESIDUAL = 0.05  # A converged fit that is so far from optimal is a blend.


@on_any_mesh
def information_criteria(
    path: Fit,
    X: Any,
    y: Any,
    *,
    dispersion: float | None = None,
    penalty: Penalty | Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool | None = None,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
) -> Criteria:
    """Score a fit or a path on the rows that it was fitted to.

    Args:
        dispersion: For the squared loss, the variance of the noise in a row of weight one. None is
            1 for the logistic and Poisson losses, and for any other each fit's own estimate.
        sample_weight, offset: As in the fit, whose data they are.

    `path` knows the other arguments, unless it is from a file of version 1 or was saved with a
    penalty of your own. A plain call checks that they and the data give its objective.
    """
    if not isinstance(path, Fit):
        raise TypeError(f"path is a {type(path).__name__}. Pass a Fit, such as cv.path.")
    if path._outputs is not None:
        raise ValueError(
            "information_criteria does not serve multinomial or multi-task models. Choose alpha "
            "by cross_validate; path.error(X, y) gives their mean deviance."
        )
    _check_dispersion(dispersion)
    check_one(penalty=penalty)
    settings = {"penalty": penalty, "standardize": standardize, "bounds": bounds}
    settings["fit_intercept"] = fit_intercept
    found = _of_each_model(path, X, y, dispersion, sample_weight, offset, settings)
    return replace(found, alpha=path.alpha, _axes=tuple(n for n in path._axes if n != "batch"))


def _of_each_model(path: Fit, X: Any, *given: Any) -> Criteria:
    if not (axes := path._differing_axes()):
        return _of_one_model(path, X, *given)
    size, container = path.alpha.shape[axes[0]], Container.of(X)
    parts = [_of_each_model(path._take(axes[0], k), X, *given) for k in range(size)]
    with container.scope():
        return container.deliver(stack(container.local(parts), axes[0]))


def _as_fitted(path: Fit, given: dict[str, Any], traced: bool) -> dict[str, Any]:
    """Each setting as it is given, or else as `path` has it."""
    found = {name: getattr(path, name) if own is None else own for name, own in given.items()}
    if path._model is None:
        has_intercept = traced or bool(np.any(to_host(path.intercept)))
        usual = {"penalty": LASSO, "fit_intercept": has_intercept}
        return found | {name: own for name, own in usual.items() if found[name] is None}
    if found["penalty"] is None:
        raise ValueError("path has lost its penalty, which was your own. Pass it as penalty.")
    if given["bounds"] is None and (sides := found["bounds"]) is not None:
        # `vmap` repeats them, and only the objective can show that they differ.
        n_batch = path._axes.count("batch")
        found["bounds"] = tuple(side[(0,) * n_batch] for side in to_host(sides))
    return found


def _with_class_weights(path: Fit, y: Any, sample_weight: Any) -> AnyArray:
    n, loss = len(y), path._stored_loss
    weight = row_weights(sample_weight, n)
    by_class: Any = ClassWeights.of(path.class_weight, *response(y, loss, weight), loss)
    at_their_size = weight if sample_weight is None else per_row("sample_weight", sample_weight, n)
    return at_their_size * by_class.by_row(weight)


def _of_one_model(
    path: Fit,
    X: Any,
    y: Any,
    dispersion: Any,
    sample_weight: Any,
    offset: Any,
    given: dict[str, Any],
) -> Criteria:
    X, container = select_columns(X, path._sources), Container.of(X)
    y = path._in_order("y", y)
    if path.class_weight is not None:
        check_rows_agree(X, y=y, sample_weight=sample_weight)
        sample_weight = _with_class_weights(path, y, sample_weight)
    # Under a trace the fits cannot be seen to agree on the values that a loss closed over.
    alike = container.traced and isinstance(path._loss_values, dict) and path.alpha.ndim
    model = _as_fitted(path, given, container.traced) | {
        "loss": (path[(0,) * path.alpha.ndim] if alike else path).loss,
        "sample_weight": sample_weight,
        "offset": offset,
    }
    fit_intercept = model.pop("fit_intercept")
    options = Options.of(model | {"fit_intercept": fit_intercept, "encoding": path._encoding})
    with container.scope():
        request = prepare(X, y, Grid(1, np.ones(1)), options, container, whole=True)
    if request.plan.coupled:
        raise ValueError(
            f"information_criteria does not serve {request.loss!r}, which couples the rows. Choose "
            "alpha by cross_validate; path.error(X, y) gives the mean deviance."
        )
    reached = objective_of(path.coef, path._exact_intercept, X, y, path.alpha, options)
    deviance = path.error(X, y, sample_weight=sample_weight, offset=offset)
    with container.scope():
        if not container.traced:
            path, reached, deviance = to_host((path, reached, deviance))
        shape, n_targets = path.alpha.shape, len(request.targets)
        nulls = [_null_deviance(request, index) for index in range(n_targets)]
        xp = namespace(path, deviance, nulls)
        deviance, null = deviance.reshape(-1, n_targets), xp.stack(nulls)[None]
        if not container.traced:
            _check_same_model(request, path, reached, null)
            _check_not_relaxed(request, path)
            path = _back_on_bounds(request, path)
        df = _degrees_of_freedom(request, path)
        aic, bic = _criteria(request, df, deviance, dispersion)
        explained = xp.where(null > 0, 1 - deviance / xp.where(null > 0, null, 1), 0)
    traits = request.loss._traits
    if traits.of_residual and not traits.least_squares and dispersion is None:
        usual = _usual_deviance(request, path, bic, X, offset)
        with container.scope():
            aic, bic = _criteria(request, df, usual, None)
    with container.scope():
        found = Criteria(df, explained, aic, bic)
        return container.deliver(jax.tree.map(lambda leaf: leaf.reshape(shape), found))


def _back_on_bounds(request: Request, path: Fit) -> Fit:
    """Rounding to float32 moves a coefficient off its bound, where it would count as free."""
    coef = path.coef.astype(np.float64)
    for bound in to_host(request.bounds):
        coef = np.where(path.coef == bound.astype(path.coef.dtype), bound, coef)
    return path._replace(coef=coef, intercept=path._exact_intercept)


def _degrees_of_freedom(request: Request, path: Fit) -> AnyArray:
    """`(fits, targets)`."""
    n_targets, container = len(request.targets), request.container
    if ridge_spectrum.is_plain_ridge(request):
        spectrum = ridge_spectrum.decompose(request, rescaled=False)
        alphas = to_device(path.alpha.reshape(-1), container)
        trace = ridge_spectrum.degrees_of_freedom(spectrum, alphas).reshape(-1, n_targets)
        trace = container.local(trace)
    else:
        axes = path.alpha.ndim
        table = jax.tree.map(lambda leaf: leaf.reshape(-1, n_targets, *leaf.shape[axes:]), path)
        traces = [
            influence(request, index, table[:, index], leaving_one_out=False).leverage.sum(1)
            for index in range(n_targets)
        ]
        trace = namespace(traces).stack(traces, 1)
    xp = namespace(trace)
    df = xp.maximum(trace - bool(request.options.fit_intercept), 0)
    return xp.round(df) if request.plan.penalty.is_lasso else df


def _criteria(
    request: Request, df: AnyArray, deviance: AnyArray, dispersion: Any
) -> tuple[AnyArray, AnyArray]:
    """AIC and BIC, from the mean `deviance`."""
    weight, name, y = request.weight, request.loss._traits.name, request.targets.responses.y
    xp = namespace(df, deviance, weight, y, dispersion)
    n, p = xp.count_nonzero(weight), request.shape[1]
    given = request.options.sample_weight  # The request's own are rescaled.
    total = n if given is None else per_row("sample_weight", given, len(weight)).sum()
    k = df + bool(request.options.fit_intercept)
    if dispersion is not None:
        misfit, wide = total * deviance / dispersion, False
    elif request.loss._traits.likelihood:
        # Two classes can be separated by half as many columns as it takes to interpolate.
        binary = xp.all((y == 0) | (y == 1) | (weight == 0)[None], 1)
        labels = binary & request.loss._traits.two_class
        misfit, wide = total * deviance, xp.where(labels, p > n / 2, p >= n)[None]
    else:
        # A quantile's deviance is in the units of `y`, and any other in their square.
        with np.errstate(divide="ignore"):  # A perfect fit has a likelihood without bound.
            misfit = (2 if name == "quantile" else 1) * n * xp.log(deviance)
        k, wide = k + 1, p > n / 2
    spare = n - k - 1
    cost = xp.where(wide, k * n / xp.where(spare > 0, spare, 1), df)
    misfit = xp.where(wide & (spare <= 0), np.inf, misfit)
    return misfit + 2 * cost, misfit + xp.log(n) * cost


def _usual_deviance(request: Request, path: Fit, bic: AnyArray, X: Any, offset: Any) -> AnyArray:
    """Without the gross outliers of the fit of least BIC, which would pass for dispersion."""
    found = []
    for index, y in enumerate(request.targets.responses.y):
        own = path[..., index] if request.has_targets else path
        eta = own.linear_predictor(X, offset, unseen="baseline").reshape(len(bic), -1)
        with request.container.scope():
            eta = request.container.local(eta)
            eta = namespace(eta, bic).asarray(eta)[bic[:, index].argmin()]
            weight = request.weight * ~far_rows(eta, y, request.weight)
        found.append(own.error(X, y, sample_weight=weight, offset=offset).reshape(-1))
    found = request.container.local(found)
    return namespace(found).stack(found, 1)


def _null_deviance(request: Request, index: int) -> AnyArray:
    weights = PathGroup(request).weights()
    found = _intercept_alone(with_widths(request.targets[index].task, weights), weights)
    return request.container.local(found)


@program()
def _intercept_alone(task: Task, weights: Array) -> Array:
    weights = weights / weights.sum()
    problem = SingleOutput(
        task.X, task.y, task.offset, weights, task.fit_intercept, task.loss, task.width
    )
    # At its minimum the deviance does not respond to the intercept.
    fixed, eta = jax.lax.stop_gradient((problem, task.offset[None]))
    intercept, _ = best_intercept(fixed, fixed.terms, eta)
    value = problem.terms(task.offset[None] + intercept[:, None]).value
    return 2 * (value.sum() - problem.perfect_terms().sum())


def _check_dispersion(dispersion: Any) -> None:
    if dispersion is None:
        return
    value = as_real("dispersion", dispersion)
    if value.ndim or (is_concrete(value) and not 0 < value < np.inf):
        raise ValueError(f"dispersion is {dispersion!r}. Give one positive number, or None.")


def _check_not_relaxed(request: Request, path: Fit) -> None:
    """Only where `df` counts the columns in use does it hold for their refit too."""
    counts = request.plan.penalty.is_lasso or not request.task.penalty.convex
    if not counts and np.any(path.converged & (path.residual > RELAXED_RESIDUAL)):
        raise ValueError(
            "path is far from this penalty's minimum, where its degrees of freedom are unknown. "
            "If it was relaxed by gamma, choose by cross_validate. If not, fit with a smaller tol."
        )


def _check_same_model(request: Request, path: Fit, reached: np.ndarray, null: np.ndarray) -> None:
    """A `Fit` does not keep its data, but its objective tells them apart."""
    stored, reached = (np.reshape(a, (-1, null.size)) for a in (path.objective, reached))
    allowed = epsilon(stored) ** (1 / 3) * (np.abs(stored) + null)
    if stored.dtype != np.float64:  # Rounding may have moved a fit just outside a constraint.
        reached = np.where(np.isinf(reached), stored, reached)
    with np.errstate(invalid="ignore"):
        differs = np.any(np.abs(reached - stored) > allowed)
    if differs or (not request.options.fit_intercept and np.any(path.intercept)):
        raise ValueError(
            "path was not fitted with these arguments, as they give it another objective. Pass "
            "the same X, y, sample_weight and offset, and no other penalty or settings."
        )
