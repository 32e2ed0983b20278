"""One fold's quadratic models, and what a method that minimizes them gives back."""

from typing import NamedTuple, Protocol

from jax import Array
from jaxtyping import Bool, Float, Int

from jaxreg.engine.hessian.base import Hessian
from jaxreg.engine.objective.regularizer import Regularizer


class Models(NamedTuple):
    """For each lane, `gradient @ d + stiffness * d @ H @ d / 2 + penalty(coef + d, alpha)`.

    All lanes share one Hessian `H`. Only the `active` ones are to be solved.
    """

    coef: Float[Array, "lanes k"]
    gradient: Float[Array, "lanes k"]
    stiffness: Float[Array, " lanes"]
    alphas: Float[Array, " lanes"]
    active: Bool[Array, " lanes"]
    max_steps: Int[Array, " lanes"]
    target: Float[Array, " lanes"]  # How near the minimum, in the objective, is near enough.
    height: Float[Array, ""]  # Of the fold's null model: the scale of the objective.
    regularizer: Regularizer


class Minimizers(NamedTuple):
    coef: Float[Array, "lanes k"]
    bend: Float[Array, " lanes"]  # `d @ H @ d`.
    n_steps: Int[Array, " lanes"]
    suboptimality: Float[Array, " lanes"]  # How far above the model's minimum `coef` may be.


class Subsolver(Protocol):
    @property
    def working_set(self) -> int | None:
        """How many columns it takes at a time; None for all."""
        ...

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers: ...
