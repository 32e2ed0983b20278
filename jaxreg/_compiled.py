"""Bound the number of compiled programs that a process keeps.

On a CPU a program holds about a hundred memory mappings. Linux allows a process 65,530 by default,
and beyond that the compiler crashes it. JAX's own caches are far too large to prevent this.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

MAX_PROGRAMS = 256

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
