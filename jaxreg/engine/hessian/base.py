"""What a source of Hessians provides, and the two plainest."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import pick, program
from jaxreg.engine.objective.batch import Batch, constant_hessian
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Evaluator, FromRows, Hessian, Point
from jaxreg.engine.plan import Plan
from jaxreg.engine.window import Goal, RoundSummary, Trial, Window


class Reference(NamedTuple):
    """The lane at which each fold's Hessian was taken."""

    is_own: Bool[Array, "folds lanes"]
    curvature: Float[Array, " folds"]


class Source(ABC):
    """Gives each round a Hessian for every fold. It may keep things from round to round."""

    evaluator: Evaluator  # Of the trial points.
    stores_matrix: ClassVar[bool] = False

    def __init__(self, plan: Plan, batch: Batch, goal: Goal, moments: Any) -> None:
        self.plan, self.batch, self.goal, self.evaluator = plan, batch, goal, batch.problem

    @abstractmethod
    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference | None]:
        """There is no reference for one that is the same everywhere."""

    def evaluated(self, window: Window, trials: list[Trial], summary: RoundSummary) -> Point | None:
        """The trial points, if the source has a use of its own for that pass."""
        return None

    def leave(self, window: Window) -> Window:
        """The window, fit for another source to take over."""
        return window


class ConstantHessian(Source):
    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, None]:
        return constant_hessian(self.batch), None


class OwnHessian(Source):
    """Each fold's, at one of its lanes, anew in every round."""

    def hessian(self, window: Window, summary: RoundSummary) -> tuple[Hessian, Reference | None]:
        hessian, reference = _without_data(self.batch, self.goal, window)
        return replace(hessian, X=self.batch.problem.X), reference


@program()
def _without_data(batch: Batch, goal: Goal, window: Window) -> tuple[FromRows, Reference]:
    """A program copies whatever it returns."""
    active, lane = window.active(goal), window.hessian_lane(goal)
    point, damping = pick((window.point, window.damping), (jnp.arange(len(lane)), lane))
    largest = jnp.max(window.alphas(goal) * active, 1)
    costless = jax.vmap(Regularizer.costless)(goal.regularizer, largest)
    hessian = batch.problem.hessian(batch.baseline, point, damping, costless)
    is_own = jnp.arange(active.shape[1])[None] == lane[:, None]
    return replace(hessian, X=None), Reference(is_own, point.curvature)


def submatrix(matrix: Array, columns: Array | None) -> Array:
    return matrix if columns is None else matrix[columns][:, columns]
