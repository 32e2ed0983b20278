"""Drive several programs at once from the host, where each would leave cores idle."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from threading import Event
from typing import Any, TypeVar

import jax

T = TypeVar("T")
R = TypeVar("R")

_caller_has_left: ContextVar[Event | None] = ContextVar("caller_has_left", default=None)


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """A thread for each item, with the caller's settings. Ctrl-C does not wait for them."""
    config: Any = jax.config
    x64, device, left = config.jax_enable_x64, config.jax_default_device, Event()

    def in_thread(item: T) -> R:
        _caller_has_left.set(left)
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(item))

    pool, contexts = ThreadPoolExecutor(len(items)), [copy_context() for _ in items]
    try:
        return list(pool.map(Context.run, contexts, [in_thread] * len(items), items))
    finally:
        left.set()
        pool.shutdown(wait=False)


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `in_threads`, but a lone item stays in the caller's thread, and so in its trace."""
    return [function(items[0])] if len(items) == 1 else in_threads(function, items)


def end_if_abandoned() -> None:
    """Ends a thread whose result nobody awaits any more."""
    if (left := _caller_has_left.get()) is not None and left.is_set():
        raise CancelledError
