"""Refuse to work in a forked child. It has none of JAX's threads, and would wait for ever."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax

FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC, among the flags in /proc/self/stat.

_started_in: int | None = None  # The process in which jaxreg has used JAX.


def check_not_forked() -> None:
    global _started_in
    if _started_in == (process := os.getpid()):
        return
    if _started_in is not None or _has_lost_threads(process):
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in such a child. "
            "Start workers by spawn, as with multiprocessing.get_context('spawn') or joblib's "
            "default backend, or fork before the first use of JAX or jaxreg."
        )
    _started_in = process


@cache
def _has_lost_threads(process: int) -> bool:
    """For a parent that used JAX without jaxreg. Only Linux tells."""
    with suppress(OSError):
        own = Path("/proc", str(process))
        if int((own / "stat").read_bytes().rpartition(b")")[2].split()[6]) & FORKED_WITHOUT_EXEC:
            before = set((own / "task").iterdir())
            jax.devices()  # Starts the threads, unless JAX believes that it has them.
            threads = set((own / "task").iterdir())
            named = any(b"XLA" in (thread / "comm").read_bytes() for thread in threads)
            return threads <= before and not named
    return False
