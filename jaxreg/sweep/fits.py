"""Between the engine's lanes, on the centred and padded problem, and the user's fits."""

import jax
import numpy as np

from jaxreg._runtime import (
    AnyArray,
    dot,
    is_concrete,
    namespace,
    rounding,
    to_host,
    with_derivatives,
)
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.certificate import Certificate, certify
from jaxreg.engine.objective.multi_output_lanes import as_one_vector
from jaxreg.engine.paths.solve import Start
from jaxreg.engine.plan import Kind
from jaxreg.inputs.placement import pad, to_device
from jaxreg.losses import recorded
from jaxreg.results import Fit
from jaxreg.sweep.groups import Solved
from jaxreg.sweep.request import Request
from jaxreg.sweep.targets import Target

# A column whose centre is nearer to zero than this many spreads costs float32 at most one digit.
FAR_SPREADS = 10


def to_fit(request: Request, target: Target, solved: Solved, path: int = 0) -> tuple[Fit, AnyArray]:
    """One path of a batch in the user's units and order, with its certificate and its status."""
    plan, dtype = request.plan, request.container.working_dtype
    lanes = jax.tree.map(lambda leaf: leaf[path], local(request, solved.lanes))
    free_columns: AnyArray = np.zeros(0, int) if plan.free_columns is None else plan.free_columns
    if solved.lost is not None and plan.kind != Kind.CUSTOM:
        width = plan.p // (plan.outputs or 1)
        weak = width * np.arange(plan.outputs or 1)[:, None] + to_host(solved.lost.columns)
        free_columns = np.union1d(free_columns, weak)
    tol = namespace(request.limits.tol).asarray(request.limits.tol, dtype)
    fits = solved.alphas, lanes.coef, lanes.intercept

    def certificate() -> Certificate:
        at_once = plan.lanes_per_certificate
        return certify(solved.batch, path, *fits, free_columns, tol, at_once, solved.moments)

    if solved.objective is None:
        objective, residual, gap, proven = to_host(certificate())
    else:
        objective, residual, gap, proven = without_derivatives(certificate)
        objective = with_derivatives(objective, solved.objective[path])
    xp = namespace(objective)
    provable = (lanes.status != Status.NO_MINIMUM) & (lanes.status != Status.ROUNDED)
    proven = proven & provable & (not solved.blended)
    status = xp.where(proven, Status.CONVERGED, lanes.status)
    status = xp.where(xp.isfinite(objective), status, Status.DIVERGED)
    if request.outputs is not None:
        lanes = jax.tree.map(lambda leaf: leaf[path], local(request, solved.fitted))
    width = solved.width
    if width is not None and solved.paths[path]:
        width = local(request, solved.batch.problem.width)[path]
    found = solved.alphas, objective, residual, gap
    fit = as_fit(
        request, solved.batch, lanes._replace(status=status), _level(target), *found, width
    )
    order = solved.restore
    return jax.tree.map(lambda leaf: namespace(leaf, order).asarray(leaf)[order], (fit, status))


def as_fit(
    request: Request,
    batch: Batch,
    lanes: Lanes,
    level: AnyArray,
    alphas: AnyArray,
    objective: AnyArray,
    residual: AnyArray,
    gap: AnyArray,
    width: AnyArray | None = None,
) -> Fit:
    """From the centred and padded problem to the user's."""
    coef = lanes.coef[..., : request.shape[1]]
    at_centre = [lanes.intercept, level]
    intercept = lanes.intercept + level - _times(coef, request.centre)
    if request.loss._traits.many_classes:
        at_centre.append(-intercept.mean(-1, keepdims=True))
        intercept = intercept + at_centre[-1]
    far: AnyArray = slice(None)
    if is_concrete(batch.variance, coef):
        spread = np.sqrt(to_host(batch.variance)[0, : request.shape[1]])
        far = np.flatnonzero(np.abs(request.centre) > FAR_SPREADS * spread)
    loss, values = recorded.without_tracers(request.loss)

    def by_lane(value: AnyArray) -> AnyArray:
        return namespace(value).broadcast_to(value, (*alphas.shape, *value.shape))

    return Fit(
        coef=coef,
        intercept=intercept,
        alpha=alphas,
        objective=objective,
        n_iter=lanes.n_iter,
        converged=lanes.status == Status.CONVERGED,
        residual=residual,
        gap=gap,
        loss=loss,
        history=lanes.history,
        classes=request.classes,
        feature_names=request.feature_names,
        _has_offset=request.options.offset is not None,
        _output_names=request.output_names,
        _remainder=rounding.remainder(intercept, coef[..., far], request.centre[far], at_centre),
        _loss_values=jax.tree.map(by_lane, values if width is None else width),
    )


def check_init(request: Request) -> None:
    init, p = request.options.init, request.shape[1]
    if init is None:
        return
    if not isinstance(init, Fit):
        raise TypeError(f"init is a {type(init).__name__}. Pass an earlier Fit, such as cv.best.")
    if init._outputs != request.outputs:
        raise ValueError(
            f"init has {init._outputs or 'no'} jointly fitted classes or tasks, but this model has "
            f"{request.outputs or 'none'}. Start from a fit of the same kind."
        )
    if init.coef.shape[-1] != p:
        raise ValueError(
            f"init has {init.coef.shape[-1]} coefficients, but X has {p} columns. "
            "Start from a fit to the same columns."
        )


def start_from_init(request: Request, index: int, batch: Batch, alphas: AnyArray) -> Start | None:
    """For each alpha, the fit in `init` whose alpha is nearest."""
    init, p = request.options.init, request.shape[1]
    if init is None:
        return None
    init = local(request, init)
    if init._has_targets and init.alpha.shape[-1] == len(request.targets):
        init = init[..., index]
    xp = namespace(init, alphas)
    nearest = xp.argmin(xp.abs(alphas[:, None] - init.alpha.reshape(1, -1)), axis=1)
    outputs = init.intercept.shape[init.alpha.ndim :]
    coef = xp.reshape(init.coef, (-1, *outputs, p))[nearest]
    intercept = xp.reshape(init.intercept, (-1, *outputs))[nearest] - _level(request.targets[index])
    start = Start(pad(coef, request.plan.columns, 0), intercept + _times(coef, request.centre))
    start = to_device(start, request.container)
    return Start(*as_one_vector(batch, *start)) if outputs else start


def local(request: Request, tree: AnyArray) -> AnyArray:
    return tree if request.container.traced else to_host(tree)


def _level(target: Target) -> AnyArray:
    """To add to intercepts that have a leading axis of alphas."""
    return target.level.T


def _times(coef: AnyArray, centre: AnyArray) -> AnyArray:
    if namespace(coef, centre) is np:
        return np.einsum("...j,j->...", coef, centre)
    return dot(coef, centre)
