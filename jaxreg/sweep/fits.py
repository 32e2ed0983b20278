"""Between the engine's lanes, on the centred and padded problem, and the user's fits."""

from typing import Any, cast

import jax
import numpy as np
from jax import Array, lax

from jaxreg._runtime import (
    AnyArray,
    dot,
    is_concrete,
    namespace,
    pick,
    program,
    rounding,
    to_host,
    with_derivatives,
)
from jaxreg.engine import budgets
from jaxreg.engine.derivatives.rules import without_derivatives
from jaxreg.engine.objective.batch import Batch, Lanes, Status, Task, smooth_of
from jaxreg.engine.objective.certificate import Certificate, certify, certify_each
from jaxreg.engine.objective.coupled import CoupledRows
from jaxreg.engine.paths.base import Job, Start
from jaxreg.engine.plan import Plan
from jaxreg.engine.route import fuses_passes
from jaxreg.inputs.placement import pad, to_device
from jaxreg.losses import recorded
from jaxreg.losses.coupled import Coupled
from jaxreg.results import Fit
from jaxreg.sweep.groups import Posed, Solved
from jaxreg.sweep.request import Request

# A column whose centre is nearer to zero than this many spreads costs float32 at most one digit.
FAR_SPREADS = 10


def to_fit(solved: Solved, path: int = 0) -> tuple[Fit, AnyArray]:
    """One path of a batch in the user's units and order, with its certificate and its status."""
    group, request, batch = solved.group, solved.group.request, solved.batch
    plan, local = group.plan, request.container.local
    lanes, free = _of_path(request, solved.lanes, path), plan.penalty.free_columns
    if solved.lost is not None and plan.penalty.is_net:
        starts = np.arange(0, plan.p, plan.p // batch.problem.outputs)
        free = np.union1d(free, starts[:, None] + to_host(solved.lost.columns))
    tol = namespace(request.limits.tol).asarray(request.limits.tol, request.container.working_dtype)
    given = batch, path, solved.alphas, *lanes[:2], free, tol
    if solved.certificate is not None and path == 0:
        objective, residual, gap, proven = solved.certificate
    elif solved.objective is None:
        objective, residual, gap, proven = to_host(certify(*given, _at_once(plan), solved.moments))
    else:
        certificate = without_derivatives(lambda: certify(*given, _at_once(plan)))
        objective, residual, gap, proven = certificate
        objective = with_derivatives(objective, solved.objective[path])
    xp = namespace(objective)
    provable = (lanes.status != Status.NO_MINIMUM) & (lanes.status != Status.ROUNDED)
    status = xp.where(proven & provable & (not solved.relaxed), Status.CONVERGED, lanes.status)
    # A relaxed fit is meant to leave a ball, and there its objective is infinite.
    left_ball = xp.isposinf(objective) & (solved.relaxed and request.task.penalty._may_be_infinite)
    status = xp.where(xp.isfinite(objective) | left_ball, status, Status.DIVERGED)
    lanes = _of_path(request, solved.fitted, path)._replace(status=status)
    found = solved.alphas, objective, residual, gap, pick(local(solved.task.width), path)
    fit, order = as_fit(request, batch, lanes, solved.target.level.T, *found), group.restore
    if plan.coupled:
        own = solved.task, solved.weights, path, *_of_path(request, solved.lanes, path)[:2]
        fit = _with_estimates(fit, local(_estimates(*own, _at_once(plan))))
    return jax.tree.map(lambda leaf: namespace(leaf, order).asarray(leaf)[order], (fit, status))


@program(static="lanes_at_once", once=True)
def _estimates(
    task: Task, weights: Array, path: int, coef: Any, intercept: Any, lanes_at_once: int
) -> Array:
    problem = cast(CoupledRows, smooth_of(task, weights))
    return lax.map(
        lambda lane: problem.estimates(path, problem.eta(*lane)),
        (coef, intercept),
        batch_size=lanes_at_once,
    )


def _with_estimates(fit: Fit, estimates: AnyArray) -> Fit:
    """Those of a loss that is free of shifts take over what the centring left as an intercept."""
    loss, zero = cast(Coupled, fit._stored_loss), namespace(fit).zeros_like(fit.intercept)
    if not loss._traits.shift_free:
        return fit._replace(_loss_values=estimates)
    estimates = loss._shifted(estimates, -fit.intercept)
    return fit._replace(intercept=zero, _remainder=zero, _loss_values=estimates)


def _of_path(request: Request, lanes: Lanes, path: int) -> Lanes:
    """The other paths stay on an accelerator."""
    if request.plan.tuning.is_host or namespace(lanes) is np:
        return pick(request.container.local(lanes), path)
    return request.container.local(_picked(lanes, np.int32(path)))


_picked = program()(pick)


def certify_targets_together(
    request: Request, job: Job, leads: np.ndarray, lanes: Lanes
) -> Certificate:
    """The fits to all rows of each target in the batch."""
    given = job.batch, leads, job.alphas[leads], *lanes[:2], job.plan.penalty.free_columns
    tol = np.asarray(job.limits.tol, request.container.working_dtype)
    return to_host(certify_each(*given, tol, _at_once(job.plan), job.moments))


def _at_once(plan: Plan) -> int:
    if fuses_passes(plan):
        return plan.n_alphas * plan.n_joined
    return budgets.lanes_per_pass(plan, plan.n_joined)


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
        _encoding=request.options.encoding,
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


def start_from_init(part: Posed) -> Start | None:
    """For each alpha, the fit in `init` whose alpha is nearest."""
    request, alphas = part.group.request, part.group.alphas
    init, p = request.options.init, request.shape[1]
    if init is None:
        return None
    init = request.container.local(init)
    if init._has_targets and init.alpha.shape[-1] == len(request.targets):
        init = init[..., part.index]
    xp = namespace(init, alphas)
    nearest = xp.argmin(xp.abs(alphas[:, None] - init.alpha.reshape(1, -1)), axis=1)
    outputs = init.intercept.shape[init.alpha.ndim :]
    coef = xp.reshape(init.coef, (-1, *outputs, p))[nearest]
    intercept = xp.reshape(init.intercept, (-1, *outputs))[nearest] - part.target.level.T
    start = Start(pad(coef, request.plan.columns, 0), intercept + _times(coef, request.centre))
    return Start(*part.batch.problem.packed(*to_device(start, request.container)))


def _times(coef: AnyArray, centre: AnyArray) -> AnyArray:
    if namespace(coef, centre) is np:
        return np.einsum("...j,j->...", coef, centre)
    return dot(coef, centre)
