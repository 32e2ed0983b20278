"""Programs of functions that call a user's code, which may compute something else each time.

Such a function is traced at every call. Its program is known by the operations that this shows, and
the arrays that it closes over are passed in, so that the program keeps none of them alive.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.core

from jaxreg._runtime.programs.dispatch import program
from jaxreg._runtime.snapshots import constants, digest_of


@dataclass(frozen=True)
class _Operations:
    digest: object
    jaxpr: Any = field(compare=False, repr=False)


def as_it_is_now(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`function`, compiled for arguments like these."""
    traced, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*examples)
    text, inner = str(traced), [traced.jaxpr.outvars]
    inner += [(eqn.invars, eqn.params) for eqn in traced.jaxpr.eqns]
    # No text shows what a call back into Python does.
    digest = object() if "callback" in text else digest_of(text, constants(inner))
    operations, consts = _Operations(digest, traced.jaxpr), jax.device_put(list(traced.consts))
    tree = jax.tree.structure(shapes)
    return lambda *given: tree.unflatten(_evaluate(operations, consts, jax.tree.leaves(given)))


@program(static="operations")
def _evaluate(operations: _Operations, consts: list[Any], leaves: list[Any]) -> list[Any]:
    return jax.core.eval_jaxpr(operations.jaxpr, consts, *leaves)
