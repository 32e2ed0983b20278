"""The fits of a block of targets and their penalties, in the units that the steps work in.

Those are each column's spread and each target's size, which bring any data within float32.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, program, spread_of
from jaxreg.engine.objective.regularizer import Regularizer, descent_rates
from jaxreg.engine.paths.many_targets.admm_matrices import Curvature
from jaxreg.engine.paths.many_targets.base import Nulls


class State(NamedTuple):
    coef: Float[Array, "targets p"]
    dual: Float[Array, "targets p"]  # A subgradient of the penalty at `coef`.
    gradient: Float[Array, "targets p"]  # Of the loss there.


class Trail(NamedTuple):
    """A lasso's path is linear in alpha between changes in its support, so it is carried on."""

    before: State
    last: State
    onward: Float[AnyArray, " targets"]  # As a share of the way between them.

    def ahead(self) -> State:
        onward = self.onward.astype(self.last.coef.dtype)[:, None]
        return jax.tree.map(lambda then, now: now + onward * (now - then), self.before, self.last)

    def ending_at(self, state: State) -> "Trail":
        return Trail(state, state, 0 * self.onward)


class Form(NamedTuple):
    """What a step and its check may leave out."""

    is_lasso: bool  # With no bounds.
    definite: bool
    dtype: type


class Terms(NamedTuple):
    """Each target's objective but for the Hessian, in the Hessian's precision."""

    null_gradient: Float[Array, "targets p"]
    l1: Float[Array, "targets p"]
    l2: Array  # A lasso has one number for this and for each bound.
    low: Array
    high: Array

    @classmethod
    def of(
        cls,
        regularizer: Regularizer,
        curvature: Curvature,
        nulls: Nulls,
        alphas: AnyArray,
        form: Form,
    ) -> Self:
        spread, size = curvature.spread[None], spread_of(nulls.loss)[:, None]
        # These few numbers are found once, and not again for each element that uses them.
        by_column = regularizer.l1[None] / spread, regularizer.l2[None] / spread**2, 1 / spread
        unit_l1, unit_l2, per_spread, per_size = lax.optimization_barrier((*by_column, 1 / size))
        scaled = [nulls.gradient * per_spread * per_size, (alphas[:, None] * per_size) * unit_l1]
        if form.is_lasso:
            scaled += [0, -jnp.inf, jnp.inf]
        else:
            bounds = regularizer.lower[None], regularizer.upper[None]
            scaled += [alphas[:, None] * unit_l2, *(end * spread * per_size for end in bounds)]
        return cls(*(jnp.asarray(a, curvature.H.dtype) for a in scaled))

    def least_subgradient(self, coef: Array, gradient: Array) -> Array:
        """Of the objective, given the gradient of the loss."""
        up, down = descent_rates(coef, -gradient - self.l2 * coef, self.l1, self.low, self.high)
        return jnp.maximum(down, 0) - jnp.maximum(up, 0)


@program(static="form")
def first_state(spread: Array, nulls: Nulls, coef: Array, gradient: Array, form: Form) -> State:
    spread, size = spread[None], spread_of(nulls.loss)[:, None]
    gradient = gradient / spread / size
    return State(*(a.astype(form.dtype) for a in (coef * spread / size, -gradient, gradient)))
