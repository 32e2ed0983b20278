"""Time calls within this process."""

import resource
import time
from collections.abc import Callable
from typing import Any

from bench.job import Record


def timed(call: Callable[[], Any]) -> tuple[Any, Record]:
    started, cpu = time.perf_counter(), time.process_time()
    result = call()
    seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}
    return result, seconds


def time_jaxreg(call: Callable[[], Any], once_above: float = 60) -> tuple[Any, Record]:
    """A call of more than `once_above` seconds is timed once, compiling included."""
    result, first = timed(call)
    result, warm = timed(call) if first["seconds"] < once_above else (result, first)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return result, warm | {"first_seconds": first["seconds"], "peak_mb": peak}
