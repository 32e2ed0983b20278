"""Elastic nets of many targets by ADMM (Boyd et al., 2011). `admm_steps.py` has the update.

With `s` for the least subgradient at a fresh gradient, a fit is above its minimum by at most
`s' inv(H) s / 2`. It is accepted when that, with its rounding, is under `0.9 tol objective`. If `H`
is too near to singular, the KKT bound of `regularizer.py` takes its place.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, epsilon, program, to_host
from jaxreg._runtime.hardware import Tuning
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.paths.many_targets.admm_matrices import (
    MAX_INVERSE_TRACE,
    Curvature,
    Inverse,
    analyse,
    coarsened,
    shifted_inverse,
)
from jaxreg.engine.paths.many_targets.admm_state import Form, Trail, first_state
from jaxreg.engine.paths.many_targets.admm_steps import Check, Coupling, descend
from jaxreg.engine.paths.many_targets.base import (
    Block,
    Coordinates,
    Solution,
    at_rest,
    centred_rows,
    null_models,
    regularizer_of,
)
from jaxreg.engine.plan import Plan

# All of these are by timing, on 2 CPU cores.
# The coupling `rho` suits the curvature that the columns at rest have, given those in use. So it
# falls as the support grows, by rungs, since each value costs an inverse.
TOP_RHO, RUNG = 1.0, 3.0
RELAXATION = 1.9, 1.65  # With no column in use, and with all.
STEPS_PER_CHECK = 40
# The bound must be under the first share of the tolerance. Steps aim for the second share of that,
# since a check costs several of them.
ACCEPTED, STEP_MARGIN = 0.9, 0.5
MAX_POLISHED_PRODUCT = 1e6  # Steps with fewer multiplications cost little, so fits are refined.
MIN_FLOAT32_AIM = 1e-7  # For a tighter one, only the product is in float32.
# A walk starts coarse, with checks in float32 and, where that is faster, steps in bfloat16, unless
# its columns are too alike. It goes on finely from the first alpha that needs too many checks, or
# at which an objective is so small a share of the null model's that float32 would blur it.
MAX_COARSE_INFLATION, MAX_COARSE_CHECKS, MIN_COARSE_OBJECTIVE = 100, 4, 1e-3
# Beyond these, pivoting on the unfinished targets is cheaper: the steps at one alpha, if no target
# of the block is finished, and the steps for a whole path.
ALPHA_STEPS, PATH_STEPS = 4000, 10_000


@program()
def _collect(path: list[Array], kept: AnyArray | None) -> Array:
    stacked = jnp.stack(path)
    return stacked if kept is None else jnp.take_along_axis(stacked, kept[..., None], 0)


@dataclass(frozen=True)
class ADMM:
    """One fold's Hessian, and those of its inverses that have been needed so far."""

    H: Array
    curvature: Curvature
    inflation: np.ndarray
    least_rho: float
    regularizer: Regularizer
    free_columns: np.ndarray
    is_lasso: bool
    tuning: Tuning
    inverses: dict[tuple[float, np.dtype], Inverse] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, batch: Batch, fold: int, H: Array) -> Self:
        curvature, least_rho = analyse(H, to_host(batch.variance)[fold])
        facts = np.asarray(curvature.inflation), float(least_rho), regularizer_of(batch, fold)
        is_lasso = plan.penalty.is_lasso and not plan.bounded
        return cls(H, curvature, *facts, plan.penalty.free_columns, is_lasso, plan.tuning)

    @cached_property
    def coarse_curvature(self) -> Curvature:
        return coarsened(self.curvature, self.tuning.fast_bfloat16)

    def features(self, batch: Batch, fold: int, rows: AnyArray) -> Array:
        return centred_rows(batch, fold, rows)

    def coef(self, batch: Batch, fold: int, coordinates: Coordinates) -> Array:
        return coordinates.by_alpha

    def coupling(self, in_use: float, dtype: np.dtype) -> Coupling:
        """For fits that use this share of the columns."""
        fall = np.log(TOP_RHO / self.least_rho) * in_use
        rho = TOP_RHO / RUNG ** round(fall / np.log(RUNG))
        if (rho, dtype) not in self.inverses:
            self.inverses[rho, dtype] = shifted_inverse(self.curvature.H, rho, dtype)
        relaxation = float(np.interp(in_use, (0, 1), RELAXATION))
        return Coupling(self.inverses[rho, dtype], rho, relaxation)

    def solve(self, batch: Batch, fold: int, block: Block) -> Solution:
        walk, alphas, solved = _Walk(self, batch, fold, block), block.alphas.copy(), block.wanted
        n_iter, excess, path = np.zeros(alphas.shape, np.int32), np.zeros(alphas.shape), []
        for index, alpha in enumerate(alphas):
            live = solved & (index == 0 or alpha != alphas[index - 1])
            if live.any():
                n_iter[index], excess[index], within = walk.to(alpha, _onward(alphas, index), live)
                solved = solved & (within | ~live)
                if (stop := block.limits.stop) is not None:
                    over = live & stop.exceeded(to_host(walk.coef))
                    alphas[index:, over] = alphas[max(index - 1, 0), over]
                    solved &= ~over | (index > 0)
            path.append(walk.coef)
        # A repeated alpha gets the fit of its first place.
        is_new = np.diff(alphas, axis=0, prepend=np.inf) != 0
        kept = np.maximum.accumulate(is_new * np.arange(len(alphas))[:, None])
        n_iter, excess = (np.take_along_axis(a, kept, 0) for a in (n_iter, excess))
        coordinates = Coordinates(_collect(path, None if is_new.all() else kept), np.ones((1, 1)))
        return Solution(coordinates, walk.nulls.intercept, alphas, n_iter, excess, solved)


def _onward(alphas: np.ndarray, index: int) -> np.ndarray:
    """The next change in alpha as a share of the last, but at most all of it."""
    last, coming = np.diff(alphas[np.maximum(index + np.arange(-2, 1), 0)], axis=0)
    return np.divide(np.maximum(coming, last), last, out=np.zeros_like(last), where=last < 0)


class _Walk:
    """A block of targets on its way down their grids."""

    def __init__(self, admm: ADMM, batch: Batch, fold: int, block: Block) -> None:
        self.admm, self.limits = admm, block.limits
        self.nulls = null_models(batch, fold, block.y)
        H, inflation, tol = admm.H, admm.inflation, block.limits.tol
        aim = tol**2 if len(block.y) * H.size <= MAX_POLISHED_PRODUCT else block.aim
        # Without a bound by curvature, the gradient must be as small as the tolerance itself.
        definite = bool(inflation.sum() <= MAX_INVERSE_TRACE)
        self.aim = aim if definite else tol
        rough = definite and self.aim >= MIN_FLOAT32_AIM
        self.coarse = rough and inflation.mean() <= MAX_COARSE_INFLATION
        self.form = Form(admm.is_lasso, definite, np.float32 if rough else np.float64)
        self.coef, gradient = at_rest(H, self.nulls, admm.free_columns)
        spread = admm.curvature.spread
        self.state = first_state(spread, self.nulls, self.coef, gradient, self.form)
        self.before = self.state
        self.height = self.objective = to_host(self.nulls.loss)
        self.in_use, self.spare_steps = 0.0, PATH_STEPS
        # The start is checked as it is, since a step's rounding could spoil its exact zeros.
        self.steps_per_check = 0
        # The excess that a unit of stride foretells, as a share of the null model's objective.
        self.foresight = 1.0

    @property
    def curvature(self) -> Curvature:
        return self.admm.coarse_curvature if self.coarse else self.admm.curvature

    def _allowance(self, tol: float) -> np.ndarray:
        return np.maximum(ACCEPTED * tol * self.objective, 4 * epsilon(self.height) * self.height)

    def _learn(self, check: Check, live: np.ndarray, aim: float) -> None:
        """From the worst of each, since the last target to finish is the only one that matters."""
        telling = live & (self.height > 0) & np.isfinite(check.excess + check.stride)
        allowance = self._allowance(aim)[telling]
        excess = np.max(check.excess[telling] / allowance, initial=0)
        stride = np.max(check.stride[telling] * self.height[telling] / allowance, initial=0)
        if excess > 0 and stride > 0:
            self.foresight = excess / stride

    def to(
        self, alphas: np.ndarray, onward: np.ndarray, live: np.ndarray
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """The steps taken, each target's excess, and whether that is within the tolerance."""
        trail, self.before = Trail(self.before, self.state, onward), self.state
        n_steps = 0
        if self.coarse:
            # Kept, since coarse steps may end anywhere.
            known = self.objective, self.in_use, self.foresight, self.steps_per_check
            n_steps, excess, within = self._descend(alphas, trail, live, n_steps)
            if np.all((within & (self.objective >= MIN_COARSE_OBJECTIVE * self.height))[live]):
                return n_steps, excess, within
            self.objective, self.in_use, self.foresight, self.steps_per_check = known
            self.coarse = False
        return self._descend(alphas, trail, live, n_steps)

    def _descend(
        self, alphas: np.ndarray, trail: Trail, live: np.ndarray, n_steps: int
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """Step until every live target passes its check."""
        admm, limits, before, n_checks = self.admm, self.limits, n_steps, 0
        aim = self.aim if self.spare_steps > PATH_STEPS / 2 else limits.tol
        left = min(limits.max_iter, max(self.spare_steps, 1))
        while True:
            coupling = admm.coupling(self.in_use, self.curvature.whitener.dtype)
            wanted, enough = STEP_MARGIN * self._allowance(aim), np.full(len(live), np.inf)
            foretold = np.fmax(self.foresight * self.height, wanted)
            np.divide(wanted, foretold, out=enough, where=live & (self.height > 0))
            self.state, self.coef, check = descend(
                *(admm.regularizer, self.curvature, coupling, self.nulls, alphas, trail, enough),
                *(np.int32(min(left - n_steps, self.steps_per_check)), self.form),
            )
            check, self.steps_per_check = to_host(check), STEPS_PER_CHECK
            self.objective = np.where(np.isfinite(check.objective), check.objective, 0)
            self.in_use, trail = float(check.in_use[live].mean()), trail.ending_at(self.state)
            self._learn(check, live, aim)
            n_steps, n_checks = n_steps + int(check.n_steps), n_checks + 1
            unfinished = live & ~(check.excess <= self._allowance(aim))
            patience = before + max(ALPHA_STEPS * unfinished.mean(), 5 * STEPS_PER_CHECK)
            stalled = self.coarse and n_checks == MAX_COARSE_CHECKS
            if stalled or not unfinished.any() or n_steps >= min(left, patience):
                self.spare_steps -= n_steps - before
                return max(n_steps, 1), check.excess, check.excess <= self._allowance(limits.tol)
