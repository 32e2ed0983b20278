"""One Hessian for all folds of tall data, kept for several rounds, and passes in float32.

Folds of many rows have much the same Hessian, and it costs more than their gradients. A step from
another's Hessian converges linearly, and to the same point, as each gradient is the lane's own (the
chord method; Kelley, 1995). Rounding the pass blurs that gradient by far less than `tol`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, T, pick, program, pytree, single_precision
from jaxreg.engine.hessian.base import OwnHessian, Reference, submatrix
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Hessian, Smooth
from jaxreg.engine.plan import Plan
from jaxreg.engine.window import Goal, RoundSummary, Window

SHARED_REFRESH_AGE = 3  # By timing, as is the share of a window that one Hessian serves.
WINDOW_SERVED = 0.8


@pytree
class StoredHessian(Hessian):
    """A matrix for each fold, or one for each target, which stands in for all its folds'."""

    matrices: Float[Array, "matrices p p"]
    mean: Float[Array, "folds p"]
    total: Float[Array, " folds"]

    def block(self, fold: Array | int, columns: Array | None) -> Float[Array, "k k"]:
        return submatrix(self.matrices[fold // (len(self.mean) // len(self.matrices))], columns)


class KeptHessian(OwnHessian):
    """One that may serve several rounds."""

    stores_matrix = True
    kept: Any = None
    cursor: AnyArray = 0  # Where the window was when it was taken.

    def is_stale(self, summary: RoundSummary) -> AnyArray:
        moved_on = summary.cursor >= self.cursor + WINDOW_SERVED * self.plan.window
        return (self.kept is None) | moved_on | (summary.age >= SHARED_REFRESH_AGE)


class SharedHessian(KeptHessian):
    def __init__(self, plan: Plan, batch: Batch, goal: Goal, moments: Any) -> None:
        super().__init__(plan, batch, goal, moments)
        if plan.suits_float32 and not (plan.costs.per_entry or plan.costs.rereads or plan.coupled):
            self.evaluator = in_float32(batch.problem)

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference]:
        if not self.plan.traced and self.is_stale(summary):  # A trace has a loop that renews it.
            self.renew(window, summary)
        return self.kept

    def renew(self, window: Window, summary: RoundSummary) -> None:
        self.kept, self.cursor = (
            _shared_hessian(self.batch, window, self.plan.leads),
            summary.cursor,
        )

    def leave(self, window: Window) -> Window:
        return reevaluated(self.batch.problem, window)


@program()
def _shared_hessian(
    batch: Batch, window: Window, leads: AnyArray
) -> tuple[StoredHessian, Reference]:
    """That of each target's first fold, in the middle of the window."""
    n_folds, width = window.status.shape
    point, baseline = pick(window.point, (leads, (width - 1) // 2)), pick(batch.baseline, leads)
    own = batch.problem.among(leads).hessian(baseline, point, jnp.ones_like(point.loss), None)
    targets = np.repeat(np.arange(len(leads)), n_folds // len(leads))
    mean, total, curvature = pick((own.mean, own.total, point.curvature), targets)
    matrices = lax.map(lambda target: own.block(target, None), jnp.arange(len(leads)))
    return StoredHessian(matrices, mean, total), Reference(
        jnp.zeros((n_folds, width), bool), curvature
    )


def in_float32(tree: T) -> T:
    """What needs no rounding is not copied."""
    leaves, structure = jax.tree.flatten(tree)
    wide = [leaf if leaf.dtype == np.float64 else None for leaf in leaves]
    both = zip(leaves, _rounded(wide), strict=True)
    return structure.unflatten(leaf if rounded is None else rounded for leaf, rounded in both)


_rounded = program()(single_precision)


@program()
def reevaluated(problem: Smooth, window: Window) -> Window:
    return window._replace(point=problem.evaluate(window.point.coef, window.point.intercept))
