"""One fold's quadratic models, and what a subsolver provides.

For each lane, with one Hessian `H` for all of them, the subproblem of a round is

    minimize over d:    gradient'd + stiffness d'H d / 2 + regularizer(coef + d, alpha).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Hessian
from jaxreg.engine.plan import Plan, Progress
from jaxreg.engine.window import RoundSummary

ENDLESS = 2**30  # Steps.
MATRIX_COPIES = 6  # Of a fold's block of the Hessian, while it is summed and factored.


class Models(NamedTuple):
    """Only the `active` lanes are to be solved."""

    coef: Float[Array, "lanes k"]
    gradient: Float[Array, "lanes k"]
    stiffness: Float[Array, " lanes"]
    alphas: Float[Array, " lanes"]
    active: Bool[Array, " lanes"]
    max_steps: Int[Array, " lanes"]
    target: Float[Array, " lanes"]  # How near the minimum, in the objective, is near enough.
    height: Float[Array, "*lanes"]  # Of the fold's null model: the scale of the objective.
    regularizer: Regularizer
    # Those alphas, over their stiffness, that one factorization must serve. If it is the whole
    # grid, it depends on no lane's progress, and so under `vmap` targets can share it.
    served: Float[Array, " m"]

    def limits(self, most: int) -> Int[Array, " lanes"]:
        """On each lane's steps in this round."""
        return jnp.where(self.active, jnp.minimum(self.max_steps, most), 0)

    def with_unit_diagonal(self, H: Array, ridge: Array | float = 0) -> tuple[Array, Self, Array]:
        """`H`, and the models over their stiffness, for coefficients times the last result.

        Those are powers of two, which bring the diagonal near one, and give bounds back exactly.
        """
        diagonal, regularizer, stiffness = jnp.diagonal(H) + ridge, self.regularizer, self.stiffness
        exponent = jnp.frexp(jnp.where(diagonal > 0, diagonal, 1))[1] // 2
        unit = jnp.ldexp(jnp.ones_like(diagonal), exponent)
        bounds = {"lower": regularizer.lower * unit, "upper": regularizer.upper * unit}
        scaled = self._replace(
            coef=self.coef * unit[None],
            gradient=self.gradient / (stiffness[:, None] * unit[None]),
            stiffness=jnp.ones_like(stiffness),
            alphas=self.alphas / stiffness,
            target=self.target / stiffness,
            height=self.height / stiffness,
            regularizer=replace(regularizer, scale=regularizer.scale / unit, **bounds),
        )
        return H * jnp.outer(1 / unit, 1 / unit), scaled, unit


class Minimizers(NamedTuple):
    coef: Float[Array, "lanes k"]
    step_curvature: Float[Array, " lanes"]  # `d @ H @ d`.
    n_steps: Int[Array, " lanes"]
    suboptimality: Float[Array, " lanes"]  # How far above the model's minimum `coef` may be.


@dataclass(frozen=True)
class Subsolver(ABC):
    """A new one needs `sized`, `minimize` and a row in `route.SUBSOLVERS`."""

    working_set: int | None  # How many columns it takes at a time; None for all.
    serial: ClassVar[bool] = False  # It keeps one core busy, so folds should go side by side.
    exact_ridge: ClassVar[bool] = False  # Lanes may differ in their ridge terms by any factor.
    certifies: ClassVar[bool] = False  # Under the squared loss, no round need confirm its estimate.
    rounds_data: ClassVar[bool] = False  # It multiplies in float32, and polishes only slowly.

    @classmethod
    @abstractmethod
    def sized(cls, plan: Plan, progress: Progress) -> Self | None:
        """For the coming round. None if that is too large for it."""

    @abstractmethod
    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers: ...

    def cost(self, plan: Plan, progress: Progress) -> float:
        """Of a fold's round, in the units of `costs.py`. It decides between equal ranks."""
        return np.inf

    def window(self, plan: Plan) -> int:
        """The most lanes that it should be given."""
        return plan.window

    def numbers(self, plan: Plan) -> int:
        """That it holds for each fold, beside the lanes."""
        return MATRIX_COPIES * (self.working_set or plan.p) ** 2

    def folds_at_once(self, plan: Plan) -> int:
        """That it should solve as one batch. They take at most half the budget."""
        return max(min(plan.tuning.folds_at_once, plan.budget // (16 * self.numbers(plan))), 1)

    def patience(self, plan: Plan, alternative: float) -> int:
        """The steps that it may take in a round, where the next best subsolver has that cost."""
        return ENDLESS

    def revised(self, plan: Plan, seen: Progress, summary: RoundSummary, patience: int) -> Progress:
        """After a round of it. A working set never shrinks, as each size compiles."""
        seen = seen._replace(age=int(summary.age), entering=0, last=self)
        seen = seen._replace(straggled=seen.straggled if seen.age else 0)
        support = max(seen.support, int(summary.support))
        return seen._replace(support=support, was_slow=seen.was_slow or seen.slow)

    @classmethod
    def holding(cls, plan: Plan, support: int, slow: bool) -> Self | None:
        """With the smallest working set for that support."""
        size = plan.working_set(support, slow)
        return None if size is None else cls(size if size < plan.p else None)
