"""Minimize models by FISTA, for any penalty with a prox and for supports too large to pivot on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._jax import dot, safe_divide, single_precision
from jaxreg.engine.batch import spread_of
from jaxreg.engine.curvature import FromRows, Hessian, RowHessian
from jaxreg.engine.model import Minimizers, Models
from jaxreg.solvers.base import Composite, iterate
from jaxreg.solvers.proximal_gradient import ProximalGradient, State

# A hasty solve takes no direction to curve by less than this share of the last step's.
FLATTEST = 1e-3
SINGLE_PRECISION_FLOOR = 1e-6  # Of the subgradient, as a share of the distance moved.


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
    hasty: bool = False  # Products are in single precision, and curvature may end the steps.
    working_set: None = None

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        if self.matrix_free and isinstance(hessian, FromRows):
            times, diagonal = hessian.operator(fold)
            times = _in_single_precision(hessian, fold) if self.hasty else times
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
            if self.hasty:
                estimate = jnp.fmin(estimate, _excess_by_curvature(state, metric))
            if not regularizer.is_elastic_net:
                return estimate
            by_ridge = safe_divide(state.optimality**2, 2 * alpha * regularizer.l2, jnp.inf)
            return jnp.fmin(estimate, jnp.sum(by_ridge))

        def finished(state: State) -> Array:
            near = shortfall(state) <= models.target[i] / 2
            if not self.hasty:
                return near
            noise = SINGLE_PRECISION_FLOOR * jnp.linalg.norm((state.params - start) * metric)
            return near | (jnp.linalg.norm(state.optimality / metric) < noise)

        metric = regularizer.metric(spread * jnp.sqrt(stiffness))
        problem = Composite(smooth, partial(regularizer.prox, alpha=alpha), metric, quadratic=True)
        solver = ProximalGradient()
        first = solver.init(problem, start)
        state, n_steps = iterate(solver, problem, first, finished, limit, self.steps_per_check)
        move = state.params - start
        return Minimizers(state.params, jnp.sum(move * times(move)), n_steps, shortfall(state))


def _in_single_precision(hessian: FromRows, fold: Array) -> Callable[[Array], Array]:
    assert isinstance(hessian, RowHessian)
    rounded = single_precision(hessian)
    return lambda w: rounded.times(fold, w.astype(jnp.float32)).astype(w.dtype)


def _excess_by_curvature(state: State, metric: Array) -> Array:
    """As if the model were strongly convex. Momentum gathers along its flattest directions."""
    assert state.gradients is not None
    step, change = state.ahead - state.params, state.gradients[1] - state.gradients[0]
    curvature = safe_divide(jnp.sum(step * change), jnp.sum((step * metric) ** 2))
    return safe_divide(jnp.sum((state.optimality / metric) ** 2), 2 * FLATTEST * curvature, jnp.inf)
