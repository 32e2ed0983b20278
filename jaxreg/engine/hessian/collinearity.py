"""Find the directions that a Gram matrix has lost, as between the start and end of an event.

With columns of unit spread, forming `H = X'X` blurs each eigenvalue by about `eps`. A direction `v`
is *lost* if its curvature `c = |X v|^2` is under `eps^0.6`, but above the rounding of `X` itself.
The loss falls along it by at most `sqrt(c)` times the size of the rows' slopes. So it can matter
only among *weak* columns, whose penalty is no steeper than that and no more curved than `c`.

A second pass over the rows recovers `c`, as in CholeskyQR2 (Yamamoto et al., 2015):

    H ~ V diag(s^2) V',    T = V / s,    T'X'X T = U diag(m) U',
    X'X = R'R    with    R = sqrt(m) U' inv(T).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxreg._runtime import (
    AnyArray,
    dot,
    epsilon,
    linalg,
    namespace,
    pick,
    program,
    run_if,
    safe_divide,
    spread_of,
    to_host,
)
from jaxreg._runtime.hardware import LARGEST_SIDE
from jaxreg.engine.hessian.grams import Moments, keeps_digits
from jaxreg.engine.objective.batch import Batch, Lanes, Status, constant_hessian
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import FromRows, Hessian

LOST_POWER = 0.6  # Of eps: 4e-10 in float64, where `H` still gives six digits, and 7e-5 in float32.
EXACT_IN_EPSILONS = 256  # A shorter `X v` is rounding: the columns are exactly dependent.
MAX_EXAMINED_IF_WIDE_AND_TRACED = 64  # There the weak ones cannot be counted beforehand.
# Limits on the work, which is small beside that of the fit.
DIRECTIONS_PER_PASS = 8
PROBED_DIRECTIONS, PROBED_STRIDES = 4, np.outer([1, -1], 0.25 ** np.arange(8)).ravel()


class Lost(NamedTuple):
    """Each fold's directions among some columns of `X`."""

    columns: Int[AnyArray, " k"]
    directions: Float[Array, "folds k k"]  # Rows, in the units of `X`.
    curvature: Float[Array, "folds k"]  # Zero for a direction that is not lost.
    blur: Float[Array, "folds k"]  # The most that `|X v|` may be, where it passes for zero.


class Factors(NamedTuple):
    """Of a Hessian's block, scaled to a unit diagonal."""

    spread: Float[Array, " k"]
    root: Float[Array, "k k"]  # `R`.
    conjugate: Float[Array, "k k"]  # The columns of `T U`, along which the curvature is `m`.
    m: Float[Array, " k"]


def accurate_factors(
    hessian: FromRows, fold: Array, columns: Array, used: Bool[Array, " k"]
) -> Factors:
    """A column that is not `used` is cut loose from the others."""
    H, spread = _scaled_block(hessian, fold, columns, used)
    k, eps = len(H), epsilon(H)
    values, V = linalg.eigh(H)
    s = jnp.sqrt(jnp.maximum(values, eps))
    T, unit, size = V / s[None], jnp.where(used, 1 / spread, 0), min(DIRECTIONS_PER_PASS, k)
    blurred = values < eps**0.5  # The others keep half their digits, and need no second pass.

    def from_rows(t: Array) -> Array:
        move = jnp.zeros_like(hessian.mean[0]).at[columns].add(unit * t)
        return dot(unit * hessian.times(fold, move)[columns], T)

    def for_block(index: Array, M: Array) -> Array:
        rows = jax.vmap(from_rows)(lax.dynamic_slice_in_dim(T.T, index * size, size))
        return lax.dynamic_update_slice_in_dim(M, rows, index * size, 0)

    identity = jnp.eye(k, dtype=H.dtype)
    M = lax.fori_loop(0, -(-blurred.sum() // size), for_block, identity)
    M = jnp.where(blurred[:, None], M, jnp.where(blurred[None], M.T, identity))
    m, U = linalg.eigh(M)
    m = jnp.maximum(m, 0)
    return Factors(spread, jnp.sqrt(m)[:, None] * dot(U.T * s[None], V.T), dot(T, U), m)


def _scaled_block(
    hessian: Hessian, fold: Array, columns: Array, used: Array
) -> tuple[Array, Array]:
    H = hessian.block(fold, columns)
    spread, used = spread_of(jnp.diagonal(H)), used & (jnp.diagonal(H) > 0)
    scaled = H / jnp.outer(spread, spread)
    return jnp.where(used[None] & used[:, None], scaled, jnp.eye(len(H), dtype=H.dtype)), spread


def lost_directions(batch: Batch, regularizer: Regularizer, alpha: float) -> Lost | None:
    """Those that matter at alphas down to this one, in a plain call. Usually there are none."""
    hold = _hold(_first_fold(batch, regularizer), alpha)[: batch.problem.X.shape[1]]
    count = min(np.count_nonzero(hold < 1), batch.problem.X.shape[0], LARGEST_SIDE)
    if count < 2:
        return None
    size = min(max(2 ** int(count - 1).bit_length(), 16), len(hold))  # Each size compiles once.
    weak = np.argsort(hold, kind="stable")[:size], np.arange(size) < count
    if not to_host(_may_have_lost(batch, constant_hessian(batch), *weak)):
        return None
    lost = _examine(batch, *weak)
    return lost if to_host(lost.curvature).any() else None


def doubt_under_trace(
    batch: Batch, alphas: Array, tol: Array, lanes: Lanes, moments: Moments | None
) -> Lanes:
    """As `doubt`, where the lost directions cannot be known beforehand."""
    n, p = batch.problem.X.shape
    size = min(p, LARGEST_SIDE) if p <= n else min(n // 2, MAX_EXAMINED_IF_WIDE_AND_TRACED)
    if size < 2:
        return lanes
    hold = _hold(_first_fold(batch, batch.regularizer), alphas.min())[:p]
    columns = jnp.argsort(hold)[:size]
    # Factorizations that could run side by side can deadlock, so these wait for the solver's.
    used = (hold[columns] < 1) & jnp.any(lanes.status == Status.CONVERGED)
    hessian = constant_hessian(batch) if moments is None else moments.grams
    blurred = False if moments is None else ~keeps_digits(batch)
    suspect = run_if(
        used.sum() > 1,
        lambda: _may_have_lost(batch, hessian, columns, used) | blurred,
        jnp.array(False),
    )
    status = run_if(
        suspect,
        lambda: doubt(batch, alphas, tol, lanes, _examine(batch, columns, used)).status,
        lanes.status,
    )
    return lanes._replace(status=status)


def _first_fold(batch: Batch, regularizer: Regularizer) -> tuple[Regularizer, Array, Array, Array]:
    by_fold = regularizer, batch.variance, batch.baseline.slope, batch.null.curvature
    return pick(to_host(by_fold), 0)


def _hold(fold: tuple[Regularizer, AnyArray, AnyArray, AnyArray], alpha: AnyArray) -> AnyArray:
    """Each column's penalty over the most that a lost direction can offer: under one if weak."""
    regularizer, variance, slope, curvature = fold
    xp, least = namespace(variance), epsilon(variance) ** LOST_POWER
    l1, l2 = regularizer.l1, regularizer.l2
    with np.errstate(all="ignore"):
        by_slope = alpha * l1 / (slope * xp.sqrt(least * variance))
        hold = xp.maximum(by_slope, alpha * l2 / (curvature[0] * least * variance))
    return xp.where((variance > 0) & (regularizer.lower < regularizer.upper), hold, np.inf)


@program()
def _may_have_lost(batch: Batch, hessian: Hessian, columns: AnyArray, used: AnyArray) -> Array:
    def for_fold(fold: Array) -> Array:
        H, _ = _scaled_block(hessian, fold, columns, used)
        shift = epsilon(H) ** LOST_POWER * jnp.eye(len(H), dtype=H.dtype)
        return jnp.isnan(linalg.cholesky(H - shift)[-1, -1])

    return batch.problem.X.map(for_fold, jnp.arange(len(batch.mean))).any()


@program()
def _examine(batch: Batch, columns: AnyArray, used: AnyArray) -> Lost:
    hessian, folds = constant_hessian(batch), jnp.arange(len(batch.mean))

    def for_fold(fold: Array) -> tuple[Array, Array, Array]:
        varies = used & (batch.variance[fold, columns] > 0)
        spread, _, conjugate, m = accurate_factors(hessian, fold, columns, varies)
        length, eps = jnp.linalg.norm(conjugate, axis=0), epsilon(m)
        c = m / length**2
        exact = c <= (EXACT_IN_EPSILONS * eps) ** 2
        directions = jnp.where(varies[None], conjugate.T / jnp.outer(length, spread), 0)
        return (
            directions,
            jnp.where((c < eps**LOST_POWER) & ~exact, c, 0),
            jnp.where(exact, jnp.sqrt(c) + 4 * eps, 0),
        )

    return Lost(columns, *hessian.X.map(for_fold, folds))


def _may_hide_a_gain(
    fold: Batch, alpha: Array, columns: Array, directions: Array, blur: Array
) -> Array:
    """In float32, columns that seem dependent may have differed before they were rounded.

    With no penalty, true dependence is too common to doubt, unless whole numbers were lost.
    """
    regularizer, _, slope, curvature = _first_fold(fold, fold.regularizer)
    l1, l2 = regularizer.l1[columns], regularizer.l2[columns]
    by_l1 = alpha * dot(jnp.abs(directions), l1) < blur * slope
    by_l2 = alpha * dot(directions**2, l2) < blur**2 * curvature[0]
    huge = jnp.abs(directions).sum(1) < 16 * epsilon(blur)
    return jnp.any(by_l1 & by_l2 & (huge | (alpha > 0)))


@program()
def doubt(batch: Batch, alphas: AnyArray, tol: AnyArray, lanes: Lanes, lost: Lost) -> Lanes:
    """Mark as stalled each converged lane that a step along a lost direction would improve."""
    outputs = batch.problem.outputs
    places = lanes.coef.shape[-1] // outputs * jnp.arange(outputs)[:, None] + lost.columns[None]

    def for_lane(fold: Array, alpha: Array, w: Array, b: Array) -> Array:
        own, c = batch.only(fold), lost.curvature[fold]
        regularizer = pick(own.regularizer, 0)
        point = pick(own.problem.evaluate(w[None, None], b[None, None]), (0, 0))
        gradient, penalty = (
            point.gradient - point.intercept_gradient * own.mean[0],
            regularizer.value(w, alpha),
        )
        slope = dot(gradient[places], lost.directions[fold].T)
        newton = safe_divide(-slope, point.curvature * c[None])

        def gain(place: Array, stride: Array) -> Array:
            output, which = jnp.divmod(place, len(c))
            moved = w.at[places[output]].add(
                stride * newton[output, which] * lost.directions[fold, which]
            )
            trial = regularizer.clip(moved)
            # A bound may undo only so little of the move that the loss would not notice.
            undone = jnp.sum((moved - trial) ** 2 * own.variance[0]) * point.curvature
            fall = -stride * (1 - stride / 2) * (slope * newton)[output, which]
            return fall - undone - (regularizer.value(trial, alpha) - penalty)

        _, steepest = lax.top_k(-(slope * newton).ravel(), min(PROBED_DIRECTIONS, slope.size))
        strides = jnp.asarray(PROBED_STRIDES, w.dtype)
        gains = jax.vmap(jax.vmap(gain, (None, 0)), (0, None))(steepest, strides)
        improves = jnp.any(gains > own.baseline.allowance((point.loss + penalty)[None, None], tol))
        if w.dtype == jnp.float64:
            return improves
        return improves | _may_hide_a_gain(
            own, alpha, lost.columns, lost.directions[fold], lost.blur[fold]
        )

    folds = jnp.broadcast_to(jnp.arange(len(alphas))[:, None], alphas.shape)
    flat = (a.reshape(-1, *a.shape[2:]) for a in (folds, alphas, lanes.coef, lanes.intercept))
    improvable = batch.problem.X.map(lambda lane: for_lane(*lane), tuple(flat))
    doubted = improvable.reshape(alphas.shape) & (lanes.status == Status.CONVERGED)
    return lanes._replace(status=jnp.where(doubted, jnp.int32(Status.STALLED), lanes.status))
