"""Minimize a multi-output ridge model by conjugate gradients, which never forms its Hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, safe_divide
from jaxreg.engine.hessian.base import Hessian
from jaxreg.engine.hessian.kronecker import kronecker_inverse
from jaxreg.engine.objective.multi_output_hessian import MultiOutputHessian
from jaxreg.engine.subproblem.base import Minimizers, Models

FORCING = 0.03  # A model is left once this share of its decrease remains, as the next is better.
CAUTION = 4  # On the estimate of what remains.


class _Search(NamedTuple):
    move: Array
    residual: Array
    direction: Array
    size: Array  # Of the residual, squared, as the preconditioner measures it.
    gain: Array
    longest: Array  # Of the step lengths: a lower bound on the inverse of the least eigenvalue.
    n_steps: Array

    @property
    def suboptimality(self) -> Array:
        return CAUTION * self.longest * self.size / 2


@dataclass(frozen=True)
class ConjugateGradients:
    steps_per_round: int
    working_set: None = None

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        assert isinstance(hessian, MultiOutputHessian)
        regularizer, strength = models.regularizer, models.alphas / models.stiffness
        l2, movable = regularizer.l2, regularizer.lower < regularizer.upper
        precondition = kronecker_inverse(hessian, fold, regularizer, jnp.max(strength))

        def for_lane(strength: Array, w: Array, gradient: Array, *limits: Array) -> Minimizers:
            def times(move: Array) -> Array:
                return jnp.where(movable, hessian.times(fold, move) + strength * l2 * move, 0)

            push = jnp.where(movable, -gradient - strength * l2 * w, 0)
            search = _search(times, partial(precondition, strength), push, *limits)
            bend = jnp.maximum(2 * search.gain - strength * dot(l2, search.move**2), 0)
            return Minimizers(w + search.move, bend, search.n_steps, search.suboptimality)

        found = jax.vmap(for_lane)(
            strength,
            models.coef,
            models.gradient / models.stiffness[:, None],
            models.target / models.stiffness,
            jnp.where(models.active, jnp.minimum(models.max_steps, self.steps_per_round), 0),
        )
        return found._replace(suboptimality=found.suboptimality * models.stiffness)


def _search(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    push: Array,
    target: Array,
    limit: Array,
) -> _Search:
    def step(search: _Search) -> _Search:
        bent = times(search.direction)
        length = safe_divide(search.size, dot(search.direction, bent))
        residual = search.residual - length * bent
        steered = precondition(residual)
        size = dot(residual, steered)
        return _Search(
            search.move + length * search.direction,
            residual,
            steered + size / search.size * search.direction,
            size,
            search.gain + length * search.size / 2,
            jnp.maximum(search.longest, length),
            search.n_steps + 1,
        )

    def unfinished(search: _Search) -> Array:
        # One step shows how well the preconditioner measures, so at least that is taken.
        enough = jnp.where(search.n_steps > 0, jnp.maximum(FORCING * search.gain, target / 4), 0)
        return (search.suboptimality > enough) & (search.n_steps < limit)

    steered, zero = precondition(push), jnp.zeros_like(target)
    size, none = dot(push, steered), jnp.zeros((), jnp.int32)
    start = _Search(jnp.zeros_like(push), push, steered, size, zero, zero + 1, none)
    return lax.while_loop(unfinished, step, start)
