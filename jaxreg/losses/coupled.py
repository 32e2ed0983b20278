"""Losses with estimates of their own, such as thresholds or a baseline hazard.

Each is a *profile* likelihood, `f(eta) = min_t sum_i v_i loss(eta_i, y_i, t)`. The best `t` depends
on every row, so the rows are coupled. At that `t` the slope of `f` is that of the rows' own losses,
and their curvature bounds its Hessian from above.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import MAX_NEWTON_STEPS, AnyArray, dot, epsilon, linalg, with_derivatives
from jaxreg.losses.base import BuiltIn
from jaxreg.losses.terms import RowTerms, row_terms

LONGEST_PROFILE_STEP = 3.0  # The estimates are logs or logits.


class Coupled(BuiltIn):
    """Methods take one lane. `y` is as `_arranged` gives it, and only ratios of `weights` count."""

    def _arranged(self, y: AnyArray) -> Any:
        """Whatever can be worked out from `y` once for all folds. Rows are its last axis."""
        return y

    def _estimates(self, eta: Array, y: Any, weights: Array) -> Array:
        """As `_at` takes them, and a fit keeps them."""
        raise NotImplementedError

    def _shifted(self, estimates: AnyArray, shift: AnyArray) -> AnyArray:
        """Those for `eta + shift`, of a loss that is free of shifts. Both have the lanes' axes."""
        raise NotImplementedError

    def _terms(self, eta: Array, y: Any, weights: Array, every_row: bool = False) -> RowTerms:
        return row_terms(self._at(self._estimates(eta, y, weights)), eta, y, weights, every_row)

    def _has_minimum(self, y: Any, weights: Array) -> Array:
        return jnp.array(True)


def needs_all_rows(*_: Any) -> NoReturn:
    raise ValueError(
        "This loss takes estimates from all rows, so it has no value for a single one. Use "
        "jaxreg.objective or fit.error, or give it its parameters."
    )


def minimizer(f: Callable[..., Array], start: Array, moves: Any, *data: Array) -> Array:
    """Of `f(t, *data)` by Newton's method, with derivatives in `data`; `start` unless `moves`."""
    fixed, start = lax.stop_gradient((data, start))

    def expansion(t: Array) -> tuple[Array, Array, Array]:
        def with_value(t: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(f)(t, *fixed)
            return gradient, (value, gradient)

        H, (value, gradient) = jax.jacfwd(with_value, has_aux=True)(t)
        return value, gradient, _positive_inverse(H)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, move, least, inverse, _, count = state
        value, gradient, own = expansion(t + move)
        newton, noise = -dot(own, gradient), 16 * epsilon(t) * jnp.abs(value)
        # The next step would gain only the square of this one's share.
        done = -dot(gradient, newton) <= epsilon(t) ** 0.75 * jnp.abs(value)
        newton *= jnp.minimum(LONGEST_PROFILE_STEP / jnp.max(jnp.abs(newton)), 1)
        better = (value <= least + noise) & jnp.isfinite(newton).all()
        kept, halved = (t + move, newton, value, own, done), (t, move / 2, least, inverse, False)
        return *(jnp.where(better, *pair) for pair in zip(kept, halved, strict=True)), count + 1

    zero = jnp.zeros((len(start), len(start)), start.dtype)
    first = start, 0 * start, zero[0, 0] + jnp.inf, zero, ~jnp.asarray(moves), jnp.array(0)
    t, move, _, inverse, done, _ = lax.while_loop(
        lambda s: ~s[4] & (s[5] < MAX_NEWTON_STEPS), step, first
    )
    root = stand_in = t + jnp.where(done, move, 0)
    for _ in range(2):  # The loop has no reverse mode. Each step at the root carries a derivative.
        stand_in = with_derivatives(root, stand_in - dot(inverse, jax.grad(f)(stand_in, *data)))
    return stand_in


def _positive_inverse(H: Array) -> Array:
    """Only a function of one estimate may be concave."""
    if len(H) == 1:
        return 1 / jnp.maximum(jnp.abs(H), jnp.finfo(H.dtype).tiny ** 0.5)
    return linalg.cholesky_solve(linalg.cholesky(H), jnp.eye(len(H), dtype=H.dtype))
