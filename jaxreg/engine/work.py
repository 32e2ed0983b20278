"""Count the arithmetic in a call's large matrix products, for the benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Work:
    flops: float = 0.0


_current: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def counting() -> Iterator[Work]:
    work = Work()
    token = _current.set(work)
    try:
        yield work
    finally:
        _current.reset(token)


def count_product(rows: float, inner: float, columns: float) -> None:
    if (work := _current.get()) is not None:
        work.flops += 2.0 * rows * inner * columns
