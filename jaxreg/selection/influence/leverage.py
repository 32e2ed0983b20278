"""How a finished fit responds to each of its rows, from its quadratic model at the minimum.

For the Hessian `H` of the objective on the coefficients that can move, and a row's weighted slope
`g_i` and curvature `c_i`, one Newton step leaves the row out (Rad and Maleki, 2020):

    leverage_i = c_i x_i' inv(H) x_i,        eta_i <- eta_i + g_i x_i' inv(H) x_i / (1 - leverage_i)
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxreg._runtime import (
    AnyArray,
    dot,
    epsilon,
    linalg,
    namespace,
    program,
    rounding,
    safe_divide,
    spread_of,
    to_host,
    with_derivatives,
)
from jaxreg.engine.objective.batch import Task, column_moments
from jaxreg.engine.objective.regularizer import Regularizer, regularize
from jaxreg.engine.objective.width import with_widths
from jaxreg.inputs.placement import pad, to_device
from jaxreg.losses.terms import row_terms
from jaxreg.results import Fit
from jaxreg.sweep.axes import stack
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.request import Request

FEWEST_COLUMNS = 16  # Supports are padded to a power of two, as each size compiles once.


class Influence(NamedTuple):
    """For each row, and with a leading axis for each alpha."""

    eta: AnyArray
    leverage: AnyArray  # The diagonal of the hat matrix.
    step: AnyArray  # Over `1 - leverage`, Newton's change in a row's `eta` when it is left out.
    residual: AnyArray  # The slope of its loss, over the mean curvature: its residual, if squared.


def influence(request: Request, index: int, path: Fit, leaving_one_out: bool) -> Influence:
    """For the fits of one target, along one axis."""
    plan, target, container = request.plan, request.targets[index], request.container
    path = container.local(path)
    xp = namespace(path, request.centre, target.level)
    intercept = path.intercept - target.level + xp.sum(path.coef * request.centre[None], 1)
    if container.working_dtype == np.float32 and path._remainder is not None:
        terms = [path.intercept, path._remainder, -target.level]
        exact = rounding.accurate_sum(jnp.asarray(path.coef), request.centre, terms)
        intercept = with_derivatives(exact[0] + exact[1], jnp.asarray(intercept))
    lanes = to_device((pad(path.coef, plan.p, 0), intercept, path.alpha), container)
    weights = PathGroup(request).weights()
    task = with_widths(target.task, weights)
    setting, moving = _setting(task, weights, lanes[0], lanes[2])

    def for_lane(lane: tuple[Array, ...], size: int) -> Influence:
        coef, intercept, alpha, moving = lane
        return _influence(task, setting, coef, intercept, alpha, moving, size, leaving_one_out)

    if container.traced:
        size = min(plan.n, plan.p) if plan.penalty.is_lasso else plan.p
        found = lax.map(lambda lane: for_lane(lane, size), (*lanes, moving))
    else:
        by_lane = []
        for lane in zip(*to_host((*lanes, moving)), strict=True):
            size = max(2 ** int(lane[3].sum() - 1).bit_length(), FEWEST_COLUMNS)
            by_lane.append(to_host(for_lane(lane, min(size, plan.p))))
        found = stack(by_lane, 0)
    found = jax.tree.map(lambda leaf: leaf[:, : request.shape[0]], found)
    return found._replace(eta=found.eta + (target.level + request.offset)[None])


class _Setting(NamedTuple):
    weights: Float[Array, " n"]
    spread: Float[Array, " p"]
    regularizer: Regularizer


@program()
def _setting(
    task: Task, weights: Array, coef: Array, alphas: Array
) -> tuple[_Setting, Bool[Array, "lanes p"]]:
    """Also which coefficients can move: those at a bound, or at a kink at zero, cannot."""
    weights = weights / weights.sum()
    spread = spread_of(column_moments(task.X, weights)[2][0])
    scale = jnp.where(task.standardize, spread, 1)
    regularizer = regularize(task.penalty, scale, task.lower, task.upper)
    moving = coef != 0
    if regularizer.has_weights:
        moving |= jnp.outer(alphas, regularizer.l1) == 0
    moving &= (coef > task.lower[None]) & (coef < task.upper[None])
    return _Setting(weights[0], spread, regularizer), moving


@program(static=("size", "leaving_one_out"))
def _influence(
    task: Task,
    setting: _Setting,
    coef: Array,
    intercept: Array,
    alpha: Array,
    moving: Array,
    size: int,
    leaving_one_out: bool,
) -> Influence:
    """`eta` comes back without the offset. At most `size` coefficients may be `moving`."""
    weights, regularizer = setting.weights, setting.regularizer
    eta = task.X.times(coef) + intercept
    loss = task.loss._at(None if task.width is None else task.width[0])
    _, slope, curvature = row_terms(loss, eta + task.offset, task.y, weights)
    curvature = jnp.maximum(curvature, 0)

    columns = lax.top_k(moving.astype(jnp.float32), size)[1]
    design = task.X.take_columns(columns).to_dense()
    design = jnp.where(moving[columns][None] & (weights > 0)[:, None], design, 0)
    # Centring by the curvature eliminates the intercept.
    by_intercept = jnp.where(task.fit_intercept, safe_divide(1, curvature.sum()), 0)
    design -= by_intercept * dot(curvature, design)[None]
    if regularizer.has_weights:
        ridge = alpha * regularizer.l2[columns]
    elif not regularizer.penalty.convex:
        ridge = jnp.zeros(size, coef.dtype)  # Each column in use counts in full.
    else:
        gradient = task.X.transposed_times(slope)
        steps = safe_divide(1, curvature.sum(), 1) / regularizer.metric(setting.spread) ** 2
        point = coef - steps * gradient
        design, ridge = _along_axes_of_prox(
            regularizer, point, steps, alpha, design, columns, moving
        )
    if leaving_one_out:
        # The other rows' weights grow to sum to one, which is the same as a weaker penalty.
        ridge *= 1 - jnp.sum(weights**2)

    whitened = _whitened(design, curvature, ridge)
    reach = by_intercept + jnp.sum(whitened**2, 1)
    # The row's own slope goes, and the weaker penalty lets go of that share of everyone's.
    step = reach * slope - weights * dot(whitened, dot(slope, whitened))
    residual = safe_divide(safe_divide(slope, weights), curvature.sum(), jnp.inf)
    return Influence(eta, curvature * reach, step, residual)


def _along_axes_of_prox(
    regularizer: Regularizer,
    point: Array,
    steps: Array,
    alpha: Array,
    design: Array,
    columns: Array,
    moving: Array,
) -> tuple[Array, Array]:
    """The design in coordinates in which the penalty's Hessian is diagonal, and that diagonal.

    Where the penalty curves by `b`, the Jacobian of its prox is `1 / (1 + b)`. Unlike the Hessian,
    that Jacobian exists at kinks and on constraints too, where it is zero.
    """
    _, jacobian = jax.linearize(lambda u: regularizer.prox(u, steps, alpha), point)
    unit, moving = jnp.sqrt(steps[columns]), moving[columns]
    design = design * unit[None]
    if regularizer.penalty.separable:
        passed = jnp.where(moving, jacobian(jnp.ones_like(point))[columns], 0)
    else:
        basis = jax.nn.one_hot(columns, len(point), dtype=point.dtype) * unit[:, None]
        block = jax.vmap(jacobian)(basis)[:, columns] / unit[None]
        passed, axes = linalg.eigh(jnp.where(moving[None] & moving[:, None], block, 0))
        design = dot(design, axes)
    return design, 1 / jnp.clip(passed, epsilon(point) ** 2, 1) - 1


def _whitened(design: Float[Array, "n k"], curvature: Array, ridge: Array) -> Array:
    """The `T` for which `T @ T.T` is `design @ inv(Hessian) @ design.T`, on its smaller side."""
    (n, k), eps = design.shape, epsilon(design)
    # A trace of ridge lets dependent columns count once. The kernel can bear less contrast.
    least = eps ** (1 / 2 if k > n else 2 / 3) * dot(curvature, design**2)
    ridge = jnp.maximum(ridge, least)
    design = design * lax.rsqrt(jnp.where(ridge > 0, ridge, 1))[None]
    if k > n:
        kernel = dot(design, design.T)
        jitter = 8 * n**0.5 * eps * jnp.diagonal(kernel)
        design = linalg.cholesky(kernel + jnp.diag(jnp.where(jitter > 0, jitter, eps)))
    hessian = dot(design.T * curvature[None], design) + jnp.eye(min(n, k), dtype=design.dtype)
    return linalg.solve_lower(linalg.cholesky(hessian), design.T).T
