"""Keep derivatives out of a computation, and give its result those of another."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.core
from jax import Array, lax

from jaxreg._runtime import T
from jaxreg.solvers.conjugate_gradients import Map


def without_derivatives(compute: Callable[[], T]) -> T:
    """`compute()`, with no tangent entering it.

    Stopping the gradients of its arguments would miss the values that a user's function closes
    over. As a jaxpr it lists those too.
    """
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()
    inputs = [lax.stop_gradient(a) if isinstance(a, jax.core.Tracer) else a for a in traced.consts]
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, inputs))


def as_root(
    conditions: Map, root: Array, solve: Callable[[Any, Array], Array], **how: Any
) -> Array:
    """`root`, with the derivatives that keep `conditions` at zero.

    `solve(_, b)` inverts their Jacobian, and `how` tells `lax.custom_linear_solve` of its
    transpose. Neither is ever differentiated: higher derivatives come from `conditions` too.
    """

    def tangent_solve(jacobian: Map, b: Array) -> Array:
        return lax.custom_linear_solve(jacobian, b, solve, **how)

    return lax.custom_root(conditions, root, lambda _, found: found, tangent_solve)


def has_derivatives(function: Map, at: Array) -> bool:
    """One with a `while_loop` or a callback has none, yet must still work under `jit`."""
    try:
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), at)
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refuse_derivatives(culprit: str, value: Any, inputs: Any) -> Any:
    """`value`, or an error if a derivative with respect to any of `inputs` is asked for."""
    return value


@refuse_derivatives.defjvp
def _(culprit: str, primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(
        f"A fit's derivatives need those of {culprit}, which jax.grad cannot take. Write it "
        "without while_loop and callbacks, or give it a rule with jax.custom_jvp."
    )
