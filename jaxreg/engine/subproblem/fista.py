"""Minimize models by proximal steps: for any penalty, and for supports too large to pivot on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import dot, epsilon, safe_divide, single_precision
from jaxreg.engine.hessian.base import FromRows, Hessian
from jaxreg.engine.objective.batch import spread_of
from jaxreg.engine.subproblem.base import Minimizers, Models
from jaxreg.engine.subproblem.proximal_cg import ConjugateSteps, Sloped, State
from jaxreg.engine.window import SAFETY
from jaxreg.solvers import proximal_gradient
from jaxreg.solvers.base import Composite, iterate
from jaxreg.solvers.proximal_gradient import ProximalGradient

# A hasty solve takes no direction to curve by less than this share of the flattest it has seen.
FLATTEST = 1e-3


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
    hasty: bool = False  # Conjugate steps in single precision, not FISTA, and a sharper estimate.
    forcing: float = 0  # They stop once what may remain is this share of what they have gained.
    working_set: None = None

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        if not self.hasty:
            return self._solve_lanes(models, hessian, fold)
        # Rounded coefficients can stall short of `tol`. Where many rounds are due, only the
        # products are rounded, and their error shrinks with each round's move.
        stepped = models if self.forcing else single_precision(models)
        found = self._solve_lanes(stepped, single_precision(hessian), fold)
        dtype = models.coef.dtype
        coef, bend, suboptimality = (
            a.astype(dtype) for a in (found.coef, found.bend, found.suboptimality)
        )
        return Minimizers(coef, bend, found.n_steps, suboptimality)

    def _solve_lanes(self, models: Models, hessian: Hessian, fold: Array) -> Minimizers:
        if self.matrix_free and isinstance(hessian, FromRows):
            times, diagonal = hessian.operator(fold)
        else:
            H = hessian.block(fold, None)
            times, diagonal = partial(dot, H), jnp.diagonal(H)
        limits = jnp.where(models.active, jnp.minimum(models.max_steps, self.steps_per_round), 0)

        def product(move: Array) -> Array:
            return times(move.astype(diagonal.dtype)).astype(move.dtype)

        spread = spread_of(diagonal).astype(models.coef.dtype)
        solve = partial(self._solve_lane, models, product, spread)
        return jax.vmap(solve)(jnp.arange(len(limits)), limits)

    def _solve_lane(
        self, models: Models, times: Callable[[Array], Array], spread: Array, i: Array, limit: Array
    ) -> Minimizers:
        regularizer, start, alpha = models.regularizer, models.coef[i], models.alphas[i]
        gradient, stiffness = models.gradient[i], models.stiffness[i]

        def smooth(w: Array) -> Array:
            # Only its gradient is used, which this way costs one product and not two.
            bent = jax.lax.stop_gradient(stiffness * times(w - start))
            return jnp.sum((gradient + bent) * (w - start))

        def suboptimality(params: Array, optimality: Array) -> Array:
            estimate = excess_estimate(params, optimality, metric, models.height)
            if not regularizer.is_elastic_net:
                return estimate
            by_ridge = safe_divide(optimality**2, 2 * alpha * regularizer.l2, jnp.inf)
            return jnp.fmin(estimate, jnp.sum(by_ridge))

        def by_fista() -> tuple[Sloped, Array, Array]:
            def finished(state: proximal_gradient.State) -> Array:
                return suboptimality(state.params, state.optimality) <= target

            solver = ProximalGradient()
            first = solver.init(problem, start)._replace(gradients=(gradient, gradient))
            state, n_steps = iterate(solver, problem, first, finished, limit, self.steps_per_check)
            assert state.gradients is not None
            found = Sloped(state.params, state.gradients[0])
            return found, n_steps, suboptimality(state.params, state.optimality)

        def in_haste() -> tuple[Sloped, Array, Array]:
            def left(state: State) -> Array:
                usual = suboptimality(state.best.params, state.optimality)
                return jnp.fmin(usual, _sharper_estimate(state, metric))

            def enough(found: Sloped) -> Array:
                if not self.forcing:
                    return target
                rise = jnp.sum((found.params - start) * (found.gradient + gradient)) / 2
                rise += regularizer.value(found.params, alpha) - regularizer.value(start, alpha)
                return jnp.fmax(target, -self.forcing * rise)

            def finished(state: State) -> Array:
                rounding = 2 * epsilon(start) * jnp.linalg.norm(state.best.params * metric)
                lost = jnp.linalg.norm(state.optimality / metric) < rounding
                return (left(state) <= enough(state.best)) | lost

            solver = ConjugateSteps(alpha * regularizer.l1, alpha * regularizer.l2)
            first = solver.init(Sloped(start, gradient))
            state, n_steps = iterate(solver, problem, first, finished, limit, self.steps_per_check)
            return state.best, n_steps, left(state)

        metric, target = regularizer.metric(spread * jnp.sqrt(stiffness)), models.target[i] / 2
        problem = Composite(smooth, partial(regularizer.prox, alpha=alpha), metric)
        found, n_steps, remaining = in_haste() if self.hasty else by_fista()
        bend = jnp.sum((found.params - start) * (found.gradient - gradient)) / stiffness
        return Minimizers(found.params, jnp.maximum(bend, 0), n_steps, remaining)


def _sharper_estimate(state: State, metric: Array) -> Array:
    """The excess of a strongly convex model, unless shifting weight between twins could gain more.

    Curvature is read along the moves, which gather in the flattest directions. Twin columns leave
    one with none, but along it no coefficient can give up more than itself.
    """
    curvature = FLATTEST * jnp.maximum(state.flattest, 0)
    curved = safe_divide(jnp.sum((state.optimality / metric) ** 2), 2 * curvature, jnp.inf)
    # The second is a worst case, so it needs no margin of safety.
    return jnp.maximum(curved, SAFETY * jnp.sum(jnp.abs(state.optimality * state.best.params)))
