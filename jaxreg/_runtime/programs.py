"""Compile the blocks that a call runs, and bound the number of them that a process keeps.

On a CPU a program holds about a hundred memory mappings. Linux allows a process 65,530 by default,
and beyond that the compiler crashes it. JAX's own caches are far too large to prevent this.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import jax.core
import jax.extend.core

from jaxreg._runtime.feeding import run_fed
from jaxreg._runtime.threads import end_if_abandoned

F = TypeVar("F", bound=Callable[..., Any])

# This release's older CPU code generator compiles in half the time. Later ones have dropped it.
COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else None
)

MAX_PROGRAMS = 256  # Under half of that limit, to leave room for the user's own.

_functions: list[Any] = []
_traced: list[str] = []  # The name of each program since the last release.


def bounded_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, for a function that lives as long as the process."""

    @wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        _traced.append(function.__name__)
        return function(*args, **kwargs)

    _functions.append(jitted := jax.jit(counted, **options))
    return jitted


def make_room() -> None:
    """Release all of jaxreg's programs, and none of the user's, if there are too many."""
    if len(_traced) >= MAX_PROGRAMS:
        _traced.clear()
        for function in _functions:
            function.clear_cache()


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`, even with concrete arguments."""
    here = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return here != jax.extend.core.get_opaque_trace_state()


def program(**jit_options: Any) -> Callable[[F], F]:
    """`jax.jit`, for one of the blocks that a plain call runs from the host."""

    def decorate(function: F) -> F:
        nested = bounded_jit(function, **jit_options)
        alone = bounded_jit(function, compiler_options=COMPILER_OPTIONS, **jit_options)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            end_if_abandoned()
            make_room()
            if is_tracing():
                return nested(*args, **kwargs)
            return run_fed(lambda: alone(*args, **kwargs), args)

        call.nested = nested  # pyright: ignore[reportAttributeAccessIssue]
        return cast(F, call)

    return decorate
