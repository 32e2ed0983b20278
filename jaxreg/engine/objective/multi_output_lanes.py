"""Between a multi-output model's one long vector, and its coefficients and intercept for each output."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxreg._runtime import dot, program
from jaxreg.engine.objective.batch import Batch, Lanes
from jaxreg.engine.objective.regularizer import Regularizer


def costless(regularizer: Regularizer, alpha: Array) -> Bool[Array, " P"]:
    """The coefficients that neither the penalty nor a bound holds back."""
    free = (alpha == 0) | ~regularizer.penalty._penalized(len(regularizer.scale))
    return free & jnp.isinf(regularizer.lower) & jnp.isinf(regularizer.upper)


@program()
def by_output(batch: Batch, alphas: Array, lanes: Lanes) -> Lanes:
    """With the shapes `(folds, lanes, outputs, p)` and `(folds, lanes, outputs)`."""
    problem = batch.problem

    def in_lane(
        regularizer: Regularizer, centre: Array, alpha: Array, w: Array
    ) -> tuple[Array, ...]:
        if problem.loss._traits.many_classes:
            # A shift of all classes changes no chance. It is zero unless the penalty decides it.
            table = w.reshape(problem.outputs, -1)
            common = dot(jnp.full(len(table), 1 / len(table), w.dtype), table)[None]
            w = jnp.where(costless(regularizer, alpha).reshape(table.shape), table - common, table)
        coef, intercept = problem.unpack(w, centre)
        if problem.loss._traits.many_classes:
            intercept -= intercept.mean()
        return coef, intercept

    over_lanes = jax.vmap(jax.vmap(in_lane, (None, None, 0, 0)), (0, 0, None, 0))
    coef, intercept = over_lanes(batch.regularizer, problem.centre, alphas, lanes.coef)
    return lanes._replace(coef=coef, intercept=intercept)


@program()
def as_one_vector(
    batch: Batch, coef: Float[Array, "lanes outputs p"], intercept: Array
) -> tuple[Float[Array, "lanes P"], Float[Array, " lanes"]]:
    """As the first fold sees it, with the rounds' own intercept."""
    packed = jax.vmap(batch.problem.pack, (0, 0, None))(coef, intercept, batch.problem.centre[0])
    return packed, jnp.zeros_like(packed[:, 0])
