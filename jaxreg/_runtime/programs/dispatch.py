"""Find the program for a call of a block, and keep those that were used most recently.

On a CPU a program holds about a hundred memory mappings. Linux allows a process 65,530 by default,
and beyond that the compiler crashes it. JAX's own caches are far too large to prevent this.
"""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import wraps
from threading import Lock
from typing import Any, TypeVar, cast

import jax
import jax.core
import jax.extend.core

from jaxreg._runtime.feeding import run_fed
from jaxreg._runtime.programs.compiling import Program
from jaxreg._runtime.programs.keys import Key, settings
from jaxreg._runtime.pytrees import Fixed
from jaxreg._runtime.threads import end_if_abandoned

F = TypeVar("F", bound=Callable[..., Any])

MAX_PROGRAMS = 256  # Under half of that limit, to leave room for the user's own.

_kept: OrderedDict[Key, Program] = OrderedDict()  # From the least recently used.
_keeping = Lock()


def program(
    static: str | Sequence[str] = (), donate: str | Sequence[str] = (), once: bool = False
) -> Callable[[F], F]:
    """As `jax.jit`, with the names of the static arguments and of the donated ones.

    A block that runs `once` for a batch, and not in every round, is not optimized for small data.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        names = list(signature.parameters)
        fixed, donated = (
            [names.index(name) for name in ([own] if isinstance(own, str) else own)]
            for own in (static, donate)
        )

        def find(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, list[Any]]:
            if kwargs or len(args) != len(names):
                (bound := signature.bind(*args, **kwargs)).apply_defaults()
                args = bound.args
            given = [Fixed(arg) if place in fixed else arg for place, arg in enumerate(args)]
            leaves, tree = jax.tree.flatten(given)
            places = None if is_tracing() else tuple(map(_place, leaves))
            key = Key(function, tree, tuple(map(_type, leaves)), places, settings())
            return _recalled(key, donated, once), leaves

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            end_if_abandoned()
            found, leaves = find(args, kwargs)
            if is_tracing() or cast(Any, jax.config).jax_disable_jit:
                return found.jitted(*leaves)
            compiled = found.compiled(leaves)
            return run_fed(lambda: compiled(*leaves), args)

        def trace(*args: Any, **kwargs: Any) -> jax.stages.Traced:
            found, leaves = find(args, kwargs)
            return found.jitted.trace(*leaves)

        def begin(*args: Any, **kwargs: Any) -> Any:
            found, leaves = find(args, kwargs)
            return found.begin(leaves)

        vars(call).update(trace=trace, begin=begin)
        return cast(F, call)

    return decorate


def ahead(block: F) -> F:
    """Starts to compile what a call would run, and gives the shapes that the call would return."""
    return cast(Any, block).begin


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`, even with concrete arguments."""
    here = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return here != jax.extend.core.get_opaque_trace_state()


def release_beyond(most: int) -> None:
    """The least recently used programs, and none of the user's."""
    with _keeping:
        released = [_kept.popitem(last=False)[1] for _ in range(len(_kept) - most)]
    for each in released:
        cast(Any, each.jitted).clear_cache()


def _recalled(key: Key, donated: list[int], once: bool) -> Program:
    with _keeping:
        if (found := _kept.get(key)) is not None:
            _kept.move_to_end(found.key)
            return found
        _kept[key] = found = Program(key, donated, once)
    release_beyond(MAX_PROGRAMS)
    return found


def _type(leaf: Any) -> Any:
    """An array's own is several times quicker to get."""
    return getattr(leaf, "aval", None) or jax.typeof(leaf)


def _place(leaf: Any) -> jax.sharding.Sharding | None:
    """None for one that goes wherever the others are."""
    placed = isinstance(leaf, jax.ShapeDtypeStruct) or getattr(leaf, "committed", False)
    return leaf.sharding if placed else None
