"""Drive several programs at once from the host, where each would leave cores idle."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from importlib import import_module
from threading import Event, Lock
from typing import Any, TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxreg._runtime.limits import cores
from jaxreg._runtime.settings import lenient

T = TypeVar("T")
R = TypeVar("R")

_caller_has_left: ContextVar[Event | None] = ContextVar("caller_has_left", default=None)
# The limit is the whole process's, so a second caller would take it for the one to restore.
_limiting_blas = Lock()


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """A thread for each item, with the caller's settings. Ctrl-C does not wait for them."""
    config: Any = jax.config
    x64, device, left = config.jax_enable_x64, config.jax_default_device, Event()

    def in_thread(item: T) -> R:
        _caller_has_left.set(left)
        with jax.enable_x64(x64), jax.default_device(device), lenient():
            return jax.block_until_ready(function(item))

    pool, contexts = ThreadPoolExecutor(len(items)), [copy_context() for _ in items]
    try:
        return list(pool.map(Context.run, contexts, [in_thread] * len(items), items))
    finally:
        left.set()
        pool.shutdown(wait=False)


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `in_threads`, but a lone item stays in the caller's thread, and so in its trace."""
    if len(items) == 1:
        return [function(items[0])]
    with _sparing_cores(len(items)):
        return in_threads(function, items)


@contextmanager
def _sparing_cores(n_threads: int) -> Iterator[None]:
    """Hold BLAS to one thread if ours have no more than a core each: its idle threads spin."""
    if cores() >= 2 * n_threads or not _limiting_blas.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting_blas.release()


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg")  # JAX factors with its LAPACK, and only a loaded one is found.
    return ThreadpoolController().select(user_api="blas")


def end_if_abandoned() -> None:
    """Ends a thread whose result nobody awaits any more."""
    if (left := _caller_has_left.get()) is not None and left.is_set():
        raise CancelledError
