"""Minimize a multi-output ridge model by conjugate gradients, which never forms its Hessian.

    solve  (H + alpha diag(l2)) d = -gradient - alpha l2 w,        with `kronecker.py` for `M`

What remains is about `r'M r / 2` over the least eigenvalue of `M A`. It stops once four times that
is under a quarter of the target, or under 3% of the gain so far, since the next round's model is
better (an inexact Newton method; Dembo, Eisenstat and Steihaug, 1982).
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import dot
from jaxreg._runtime.hardware import LARGEST_SIDE
from jaxreg.engine.hessian.kronecker import kronecker_inverse
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.subproblem.base import Minimizers, Models, Subsolver
from jaxreg.solvers.conjugate_gradients import Search, conjugate_gradients

CG_FORCING = 0.03  # By timing.
CG_CAUTION = 4  # The least eigenvalue is known only from the steps so far. By trial.


@dataclass(frozen=True)
class KroneckerCG(Subsolver):
    steps_per_round: int

    @classmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self:
        return cls(None, plan.steps_per_round(plan.n))

    def window(self, plan: Plan) -> int:
        """The outputs fill the matrix products, and a near start is worth more."""
        return 1

    def numbers(self, plan: Plan) -> int:
        """Some for each row and output, and the eigenvectors over the outputs and the columns."""
        sides = (plan.outputs or 1) ** 2 + min(plan.columns, LARGEST_SIDE) ** 2
        return 4 * (plan.etas + sides)

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        assert isinstance(hessian, MultiOutputHessian)
        regularizer, strength = models.regularizer, models.alphas / models.stiffness
        l2, movable = regularizer.l2, regularizer.lower < regularizer.upper
        precondition = kronecker_inverse(hessian, fold, regularizer, jnp.max(strength))

        def for_lane(i: Array, strength: Array, stiffness: Array, limit: Array) -> Minimizers:
            def times(move: Array) -> Array:
                return jnp.where(movable, hessian.times(fold, move) + strength * l2 * move, 0)

            def left(search: Search) -> Array:
                return CG_CAUTION * search.longest * search.size / 2

            def unfinished(search: Search) -> Array:
                enough = jnp.maximum(CG_FORCING * search.gain, models.target[i] / stiffness / 4)
                # One step shows how well the preconditioner measures, so at least that is taken.
                return (left(search) > enough * (search.n_steps > 0)) & (search.n_steps < limit)

            w = models.coef[i]
            downhill = jnp.where(movable, -models.gradient[i] / stiffness - strength * l2 * w, 0)
            end = conjugate_gradients(times, downhill, unfinished, partial(precondition, strength))
            curvature = jnp.maximum(2 * end.gain - strength * dot(l2, end.x**2), 0)
            return Minimizers(w + end.x, curvature, end.n_steps, left(end) * stiffness)

        limits = models.limits(self.steps_per_round)
        return jax.vmap(for_lane)(jnp.arange(len(limits)), strength, models.stiffness, limits)
