"""Elastic nets of many targets by ADMM: each step is one product of all targets with one inverse.

It is written as Douglas-Rachford splitting, on a Hessian scaled to a unit diagonal. The product is
in float32, but gives only the change since the last exact gradient, so any accuracy is in reach.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from jaxreg._jax import AnyArray, dot, epsilon, program, to_host
from jaxreg.design.gram import symmetric, upper_panels
from jaxreg.engine import work
from jaxreg.engine.batch import Batch, spread_of
from jaxreg.engine.regularizer import pull
from jaxreg.engine.targets import (
    Block,
    Nulls,
    Solution,
    at_rest,
    centred_rows,
    null_models,
    regularizer_of,
)
from jaxreg.engine.window import SAFETY
from jaxreg.penalties.elastic_net import soft_threshold

RELAXATION = 1.85
# The coupling `rho` suits the curvature that the columns at rest have, given those in use. So it
# falls as the support grows, by rungs, since each value costs an inverse.
TOP_RHO, RUNG, LEAST_RHO = 1.2, 2.5, 1e-3
STEPS_PER_CHECK = 40
MARGIN = 0.5  # Steps aim this far inside the tolerance, since a check costs several of them.
# Beyond these, pivoting on the unfinished targets is cheaper: the steps at one alpha, if no target
# of the block is finished, and the steps for a whole path.
ALPHA_STEPS, PATH_STEPS = 4000, 10_000
# Up to this trace of the inverse, rounding alters a length in its metric by under this share.
MAX_INVERSE_TRACE, INVERSE_ERROR = 1e7, 0.05


class Curvature(NamedTuple):
    H: Float[Array, "p p"]
    whitener: Float[Array, "p p"]  # The inverse of the scaled Hessian's Cholesky factor.
    definite: Array
    least_rho: Array  # The curvature of a typical column, given all the others.


class State(NamedTuple):
    coef: Float[Array, "targets p"]
    dual: Float[Array, "targets p"]  # A subgradient of the penalty at `coef`.


class Check(NamedTuple):
    """What the exact gradient says of each target's fit."""

    objective: AnyArray
    excess: AnyArray
    stride: AnyArray  # The squared length of the last step, which foretells `excess`.
    n_steps: AnyArray
    in_use: AnyArray  # The share of the columns that are free to move.


def _inverse_factor(H: Array, shift: Array | float, dtype: type) -> Array:
    spread, identity = spread_of(jnp.diagonal(H)), jnp.eye(len(H), dtype=dtype)
    scaled = (H / jnp.outer(spread, spread) + shift * identity).astype(dtype)
    factor = jnp.linalg.cholesky(scaled, symmetrize_input=False)
    return solve_triangular(factor, identity, lower=True)


@program()
def _analyse(H: Array, variance: AnyArray) -> tuple[Array, Array, Array]:
    whitener = _inverse_factor(H, 1e-3 / MAX_INVERSE_TRACE, jnp.float64)
    inflation = jnp.sum(whitener**2, 0)
    typical = jnp.exp(jnp.mean(jnp.log(jnp.fmin(inflation, 1 / LEAST_RHO)), where=variance > 0))
    least_rho = jnp.fmin(1 / typical, 1)
    return whitener.astype(jnp.float32), inflation.sum() <= MAX_INVERSE_TRACE, least_rho


@program()
def _shifted_inverse(H: Array, rho: float) -> Array:
    return symmetric(upper_panels(_inverse_factor(H, rho, jnp.float32)))


@program()
def _extrapolate(state: State, before: State, ratio: AnyArray) -> State:
    """A lasso's path is linear in alpha between the changes in its support."""
    pairs = zip(state, before, strict=True)
    return State(*(now + ratio[:, None] * (now - then) for now, then in pairs))


@program()
def _descend(
    batch: Batch,
    fold: int,
    curvature: Curvature,
    inverse: Array,
    rho: float,
    nulls: Nulls,
    alphas: AnyArray,
    start: State,
    anchor: tuple[Array, Array],
    enough: AnyArray,
    max_steps: AnyArray,
) -> tuple[State, Array, Check]:
    """Step until each stride is short `enough`. `anchor` is a point and its exact gradient."""
    regularizer, spread = regularizer_of(batch, fold), spread_of(jnp.diagonal(curvature.H))
    size = spread_of(nulls.loss)[:, None]  # Keeps any units of `y` within the range of float32.
    stiffness, alpha = (rho * spread**2)[None], alphas[:, None]
    l1, l2 = alpha * regularizer.l1[None], alpha * regularizer.l2[None]
    lower, upper = regularizer.lower[None], regularizer.upper[None]
    # A push that beats the penalty only by rounding moves nothing.
    threshold = (1 + 64 * epsilon(spread)) * l1 / stiffness
    shrinkage, balance = 1 / (1 + l2 / stiffness), anchor[0] + anchor[1] / stiffness
    inward, outward = rho * spread[None] / size, size / spread[None]

    def prox(point: Array) -> Array:
        return jnp.clip(soft_threshold(point, threshold) * shrinkage, lower, upper)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, _, n_steps = carry
        coef = prox(point)
        push = ((2 * coef - point - balance) * inward).astype(inverse.dtype)
        move = dot(push, inverse) * outward + (anchor[0] - coef)
        return point + RELAXATION * move, jnp.sum((move * spread[None]) ** 2, -1), n_steps + 1

    point, stride, n_steps = lax.while_loop(
        lambda carry: (carry[2] == 0) | (jnp.any(carry[1] > enough) & (carry[2] < max_steps)),
        step,
        (start.coef + start.dual / stiffness, enough, jnp.zeros((), jnp.int32)),
    )
    coef = prox(point)
    gradient = nulls.gradient + dot(coef, curvature.H)
    terms = (gradient + nulls.gradient + l2 * coef) * coef / 2 + l1 * jnp.abs(coef)
    objective = nulls.loss + terms.sum(-1)

    # For any subgradient `s`, the objective is at most `s @ inv(H) @ s / 2` above its minimum.
    up, down = pull(coef, -gradient - l2 * coef, l1, lower, upper)
    least = (jnp.maximum(down, 0) - jnp.maximum(up, 0)) / (spread[None] * size)
    whitened = dot(least.astype(jnp.float32), curvature.whitener.T).astype(coef.dtype) * size
    by_curvature = jnp.sum(whitened**2, -1) * (1 + INVERSE_ERROR) / 2
    by_penalty = jax.vmap(regularizer.excess_bounds)(coef, gradient, alphas, jnp.abs(objective))
    excess = jnp.fmin(jnp.where(curvature.definite, by_curvature, jnp.inf), by_penalty.sum(-1))

    moving = (coef != 0) & (coef > lower) & (coef < upper)
    in_use = moving.sum(-1) / jnp.maximum(jnp.sum(lower < upper), 1)
    check = Check(objective, excess, stride, n_steps, in_use)
    return State(coef, (point - coef) * stiffness), gradient, check


@program()
def _collect(path: list[Array], kept: AnyArray) -> Array:
    return jnp.take_along_axis(jnp.stack(path), kept[..., None], 0)


@dataclass(frozen=True)
class Splitting:
    """One fold's Hessian, and those of its inverses that have been needed so far."""

    curvature: Curvature
    free_columns: np.ndarray
    inverses: dict[float, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch, fold: int, H: Array, free_columns: np.ndarray) -> Self:
        return cls(Curvature(H, *_analyse(H, to_host(batch.variance)[fold])), free_columns)

    def features(self, batch: Batch, fold: int, rows: AnyArray) -> Array:
        return centred_rows(batch, fold, rows)

    def coef(self, batch: Batch, fold: int, coordinates: Array) -> Array:
        return coordinates

    def inverse(self, in_use: float) -> tuple[Array, float]:
        """With its `rho`, for fits that use this share of the columns."""
        fall = np.log(TOP_RHO / float(self.curvature.least_rho)) * in_use**0.75
        rho = TOP_RHO / RUNG ** round(fall / np.log(RUNG))
        if rho not in self.inverses:
            self.inverses[rho] = _shifted_inverse(self.curvature.H, rho)
        return self.inverses[rho], rho

    def solve(self, batch: Batch, fold: int, block: Block) -> Solution:
        walk, alphas, solved = _Walk(self, batch, fold, block), block.alphas.copy(), block.wanted
        n_iter, excess, path = np.zeros(alphas.shape, np.int32), np.zeros(alphas.shape), []
        for index, alpha in enumerate(alphas):
            live = solved & (index == 0 or alpha != alphas[index - 1])
            if live.any():
                n_iter[index], excess[index], within = walk.to(alpha, _onward(alphas, index), live)
                solved = solved & (within | ~live)
                if (stop := block.limits.stop) is not None:
                    over = live & stop.exceeded(to_host(walk.state.coef))
                    alphas[index:, over] = alphas[max(index - 1, 0), over]
                    solved &= ~over | (index > 0)
            path.append(walk.state.coef)
        # A repeated alpha gets the fit of its first place.
        is_new = np.diff(alphas, axis=0, prepend=np.inf) != 0
        kept = np.maximum.accumulate(is_new * np.arange(len(alphas))[:, None])
        n_iter, excess = (np.take_along_axis(a, kept, 0) for a in (n_iter, excess))
        return Solution(_collect(path, kept), walk.nulls.intercept, alphas, n_iter, excess, solved)


def _onward(alphas: np.ndarray, index: int) -> np.ndarray:
    """The next change in alpha as a share of the last, but at most all of it."""
    last, coming = np.diff(alphas[np.maximum(index + np.arange(-2, 1), 0)], axis=0)
    return np.divide(np.maximum(coming, last), last, out=np.zeros_like(last), where=last < 0)


class _Walk:
    """A block of targets on its way down their grids."""

    def __init__(self, splitting: Splitting, batch: Batch, fold: int, block: Block) -> None:
        self.splitting, self.batch, self.fold, self.block = splitting, batch, fold, block
        self.nulls = null_models(batch, fold, block.y)
        coef, self.gradient = at_rest(splitting.curvature.H, self.nulls, splitting.free_columns)
        self.state = self.before = State(coef, jax.device_put(-to_host(self.gradient)))
        self.height = self.objective = to_host(self.nulls.loss)
        self.in_use, self.spare_steps = 0.0, PATH_STEPS
        self.foresight = np.ones_like(self.height)  # The excess that a unit of stride foretells.

    def _allowance(self, tol: float) -> np.ndarray:
        return np.maximum(SAFETY * tol * self.objective, 4 * epsilon(self.height) * self.height)

    def to(
        self, alphas: np.ndarray, onward: np.ndarray, live: np.ndarray
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """The steps taken, each target's excess, and whether that is within the tolerance."""
        limits, curvature, n_steps = self.block.limits, self.splitting.curvature, 0
        aim = self.block.aim if curvature.definite else limits.tol
        start, self.before = _extrapolate(self.state, self.before, onward), self.state
        left = min(limits.max_iter, max(self.spare_steps, 1))
        while True:
            enough = np.where(live, MARGIN * self._allowance(aim) / self.foresight, np.inf)
            self.state, self.gradient, check = _descend(
                *(self.batch, self.fold, curvature, *self.splitting.inverse(self.in_use)),
                *(self.nulls, alphas, start, (self.state.coef, self.gradient), enough),
                np.int32(min(left - n_steps, STEPS_PER_CHECK)),
            )
            start, check = self.state, to_host(check)
            work.count_product(len(live) * (check.n_steps + 2), *curvature.H.shape)
            n_steps += int(check.n_steps)
            self.objective, self.in_use = check.objective, float(check.in_use[live].mean())
            telling = (check.excess > 0) & np.isfinite(check.excess) & (check.stride > 0)
            np.divide(check.excess, check.stride, out=self.foresight, where=telling)
            unfinished = live & ~(check.excess <= self._allowance(aim))
            patience = max(ALPHA_STEPS * unfinished.mean(), 5 * STEPS_PER_CHECK)
            if not unfinished.any() or n_steps >= min(left, patience):
                self.spare_steps -= n_steps
                return n_steps, check.excess, check.excess <= self._allowance(limits.tol)
