"""Minimize models by FISTA, for any penalty with a prox and for supports too large to pivot on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._jax import dot, safe_divide
from jaxreg.engine.batch import spread_of
from jaxreg.engine.curvature import FromRows, Hessian
from jaxreg.engine.model import Minimizers, Models
from jaxreg.solvers.base import Composite, iterate
from jaxreg.solvers.proximal_gradient import ProximalGradient, State


def excess_estimate(params: Array, subgradient: Array, metric: Array, height: Array) -> Array:
    """How far above its minimum a convex objective with this subgradient can be.

    At most the subgradient's length times the distance to the minimum. That is taken to be no
    more than the length of `params` plus that of a step which would explain all of `height`.
    """
    distance = jnp.linalg.norm(params * metric) + jnp.sqrt(2 * height)
    return jnp.linalg.norm(subgradient / metric) * distance


@dataclass(frozen=True)
class FirstOrder:
    matrix_free: bool
    steps_per_round: int
    steps_per_check: int
    working_set: None = None

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        if self.matrix_free and isinstance(hessian, FromRows):
            times, diagonal = hessian.operator(fold)
        else:
            H = hessian.block(fold, None)
            times, diagonal = partial(dot, H), jnp.diagonal(H)
        limits = jnp.where(models.active, jnp.minimum(models.max_steps, self.steps_per_round), 0)
        solve = partial(self._solve_lane, models, times, spread_of(diagonal))
        return jax.vmap(solve)(jnp.arange(len(limits)), limits)

    def _solve_lane(
        self, models: Models, times: Callable[[Array], Array], spread: Array, i: Array, limit: Array
    ) -> Minimizers:
        regularizer, start, alpha = models.regularizer, models.coef[i], models.alphas[i]
        stiffness = models.stiffness[i]

        def smooth(w: Array) -> Array:
            # Only its gradient is used, which this way costs one product and not two.
            bent = jax.lax.stop_gradient(stiffness * times(w - start))
            return jnp.sum((models.gradient[i] + bent) * (w - start))

        def shortfall(state: State) -> Array:
            estimate = excess_estimate(state.params, state.optimality, metric, models.height)
            if not regularizer.is_elastic_net:
                return estimate
            by_ridge = safe_divide(state.optimality**2, 2 * alpha * regularizer.l2, jnp.inf)
            return jnp.fmin(estimate, jnp.sum(by_ridge))

        metric = regularizer.metric(spread * jnp.sqrt(stiffness))
        problem = Composite(smooth, lambda w, steps: regularizer.prox(w, steps, alpha), metric)
        solver = ProximalGradient()
        state, n_steps = iterate(
            solver,
            problem,
            solver.init(problem, start),
            lambda state: shortfall(state) <= models.target[i] / 2,
            limit,
            self.steps_per_check,
        )
        move = state.params - start
        return Minimizers(state.params, jnp.sum(move * times(move)), n_steps, shortfall(state))
