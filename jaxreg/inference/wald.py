"""Wald intervals for a fit without a penalty, from derivatives that JAX takes of its loss.

With `H` for the Hessian of the mean loss, `W` for the total weight, and `s_g` for the share of the
gradient that comes from the rows of group `g`, the covariance of `k` parameters is

    inv(H) dispersion / W,                                  if the loss is the model's likelihood
    inv(H) (sum_g s_g s_g') inv(H) G (n - 1) / ((G - 1) (n - k)),        whether it is or not.

The second is the sandwich (Huber, 1967; Liang and Zeger, 1986). Without groups, each row is one.
The dispersion is 1, or else Pearson's statistic over `n - k`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from jaxreg._runtime import dot, even_share, pick, program, to_host
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Point, Smooth
from jaxreg.inference.fitted import Fitted, by_student
from jaxreg.inputs.placement import check_memory, pad
from jaxreg.results.inference import Interval
from jaxreg.sweep import reporting
from jaxreg.sweep.request import WHOLE_ROWS

MOST_PARAMETERS = 6000
# On a unit diagonal, rounding leaves a smaller share of the largest eigenvalue under five digits.
LOST_EIGENVALUE, LOST_LOADING = 1e-11, 1e-5
MOST_STANDARD_ERRORS = 0.01  # Between a fit and the minimum.
PASS_NUMBERS = 2**22  # In each array of a pass over the rows.
OVERDISPERSION, OVERDISPERSION_CHANCE = 1.5, 1e-3


class Curvature(NamedTuple):
    """The Hessian at a fit, seen from the user's parameters: each output's `coef` and intercept."""

    step: np.ndarray  # Newton's, in them.
    decrement: float
    root: np.ndarray  # `root @ root.T` is their `inv(H)`.
    basis: np.ndarray  # The same for the engine's parameters.
    lost: np.ndarray  # Those that no data like this could identify.

    @property
    def rank(self) -> int:
        return self.root.shape[1]


def wald(fitted: Fitted, level: float, robust: bool) -> tuple[Interval, Interval | None]:
    """For the coefficients, and for any intercept."""
    fit, curvature = fitted.fit, curvature_of(fitted)
    std_error, df = std_errors(fitted, curvature, robust)
    moved = np.abs(curvature.step) / np.where(std_error > 0, std_error, np.inf)
    height = to_host(fitted.batch.baseline.height)[0]
    if (
        np.nanmax(moved) > MOST_STANDARD_ERRORS
        and curvature.decrement > np.finfo(fit.coef.dtype).eps * height
    ):
        raise ValueError(
            f"fit is {np.nanmax(moved):.2g} standard errors from the minimum, where its intervals "
            "are centred. Fit again with a smaller tol, such as 1e-12, and with solver=None."
        )
    estimate = np.concatenate([fit.coef, fit.intercept[..., None]], -1, dtype=float)
    found = by_student(estimate, std_error.reshape(estimate.shape), level, df)
    fitted.warn_of_lost(np.isnan(found.std_error[..., :-1]))
    return pick(found, np.s_[..., :-1]), pick(found, np.s_[..., -1]) if fit._has_intercept else None


def curvature_of(fitted: Fitted, held: np.ndarray | None = None) -> Curvature:
    """The columns that are `held` do not move, and nor do constant ones."""
    request, size = fitted.request, len(fitted.params)
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"This model has over {MOST_PARAMETERS:,} coefficients, too many to invert their "
            "Hessian. Merge rare levels or drop columns, or pass method='bootstrap'."
        )
    check_memory("The Hessian and its factors need", 6 * size**2, "Fit fewer columns.")
    problem, centre = _in_one_block(fitted.problem), np.asarray(request.centre)
    given = fitted.batch._replace(problem=problem), fitted.params, centre, _at_once(fitted)
    gradient, H, to_user = map(np.asarray, to_host(_derivatives(*given)))
    varies = to_host(fitted.batch.variance)[0] > 0
    if held is not None:
        varies[: len(held)] &= ~held
    moves = np.append(varies, True) & (np.diagonal(H) != 0)
    unit = 1 / np.sqrt(np.abs(np.diagonal(H)[moves]))
    values, vectors = np.linalg.eigh(H[moves][:, moves] * np.outer(unit, unit))
    least = LOST_EIGENVALUE * values.max(initial=0)
    if np.any(values < -least):
        raise ValueError(
            "The loss curves downwards at this fit, so that is no minimum and has no Wald "
            "intervals. Fit again from another init, or use a convex loss."
        )
    kept, scaled = values > least, to_user[:, moves] * unit[None]
    loading, length = (np.linalg.norm(own, axis=1) for own in (scaled @ vectors[:, ~kept], scaled))
    basis = np.zeros((size, kept.sum()))
    basis[moves] = unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])[None]
    root, along = to_user @ basis, gradient @ basis
    return Curvature(
        -root @ along, float(along @ along), root, basis, ~(loading < LOST_LOADING * length)
    )


def std_errors(fitted: Fitted, curvature: Curvature, robust: bool) -> tuple[np.ndarray, float]:
    """With their degrees of freedom. The rows' residuals are those of `fitted.params`."""
    n, k, traits = fitted.n_rows, curvature.rank, fitted.request.loss._traits
    if n <= k:
        raise ValueError(
            f"The fit has as many free coefficients as rows, {n}, so no residual is left to show "
            "the noise. Fit a lasso, for which infer gives debiased intervals."
        )
    estimates_noise = traits.variance_power is not None and not traits.likelihood
    df = n - k if estimates_noise else np.inf
    if robust:
        groups, count = np.arange(len(fitted.weight)), fitted.n_groups or n
        groups = pad(groups if fitted.groups is None else fitted.groups, fitted.request.plan.n)
        given = _in_one_block(fitted.problem), fitted.params, curvature.root @ curvature.basis.T
        variance = to_host(_sandwich(*given, groups, _at_once(fitted)))
        variance = variance * count * (n - 1) / ((count - 1) * (n - k))
        df = df if fitted.groups is None else count - 1
    else:
        dispersion = 1.0 if traits.variance_power is None else _pearson(fitted) / (n - k)
        if traits.likelihood:
            dispersion = _unit_dispersion(dispersion, n - k)
        variance = np.sum(curvature.root**2, 1) * dispersion / fitted.weight.sum()
    return np.where(curvature.lost, np.nan, np.sqrt(variance)), df


def _unit_dispersion(seen: float, df: int) -> float:
    if seen > OVERDISPERSION and special.chdtrc(df, seen * df) < OVERDISPERSION_CHANCE:
        reporting.warn(
            f"y varies {seen:.3g} times as much as Poisson counts do, so these intervals are too "
            "narrow. Pass method='robust', or fit with loss=losses.NegativeBinomial()."
        )
    return 1.0


def _pearson(fitted: Fitted) -> float:
    n, power = len(fitted.weight), fitted.request.loss._traits.variance_power
    y, mean = pick(to_host(_means(fitted.problem, fitted.params)), slice(n))
    live = fitted.weight > 0
    return float(fitted.weight[live] @ ((y - mean)[live] ** 2 / np.abs(mean[live]) ** power))


@program()
def _means(problem: Any, params: Any) -> tuple[Array, Array]:
    return problem.y, problem.loss.mean(problem.eta(params[:-1], params[-1]))


def _in_one_block(problem: Smooth) -> Smooth:
    """A reverse derivative would keep a copy of every block."""
    X: Any = problem.X
    return replace(problem, X=replace(X, block_bytes=WHOLE_ROWS))


def _at_once(fitted: Fitted) -> int:
    return even_share(len(fitted.params), PASS_NUMBERS // fitted.request.plan.etas)


def _point(problem: Smooth, params: Array) -> Point:
    return pick(problem.evaluate(params[None, None, :-1], params[None, None, -1]), (0, 0))


@program(static="at_once")
def _derivatives(batch: Batch, params: Any, centre: Any, at_once: int) -> tuple[Array, ...]:
    """The gradient, the Hessian, and the map from the engine's parameters to the user's."""

    def gradient(params: Array) -> Array:
        point = _point(batch.problem, params)
        return jnp.append(point.gradient, point.intercept_gradient)

    def as_given(params: Array) -> Array:
        lane = jnp.zeros(1), params[None, None, :-1], params[None, None, -1]
        coef, intercept = pick(batch.problem.unpacked(batch.regularizer, *lane), (0, 0))
        coef = coef[..., : len(centre)]
        return jnp.append(coef, (intercept - dot(coef, centre))[..., None], -1).ravel()

    at_fit, times = jax.linearize(gradient, params)
    H = lax.map(times, jnp.eye(len(params)), batch_size=at_once)
    return at_fit, (H + H.T) / 2, jax.jacfwd(as_given)(params)


@program(static="at_once")
def _sandwich(problem: Smooth, params: Any, directions: Any, groups: Any, at_once: int) -> Array:
    """A row's share of the gradient is its weight times the gradient's derivative in that."""

    def by_row(params: Array) -> Array:
        def loss(weights: Array) -> Array:
            return _point(replace(problem, weights=weights), params).loss

        return (problem.weights * jax.grad(loss)(problem.weights))[0]

    def variance(direction: Array) -> Array:
        return jnp.sum(jax.ops.segment_sum(shares(direction), groups, len(groups)) ** 2)

    _, shares = jax.linearize(by_row, params)
    return lax.map(variance, directions, batch_size=at_once)
