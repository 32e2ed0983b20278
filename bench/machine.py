"""The machine that a run was made on."""

import os
import platform
import timeit
from pathlib import Path

from bench.problem import Record

CPU_INFO = Path("/proc/cpuinfo")
# One model name can cover CPUs whose matrix products differ severalfold in speed.
VECTOR_INSTRUCTIONS = "avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve", "bf16"


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_hardware(size: float) -> Record:
    import jax  # The peers' processes use this file too, and may have no JAX.

    def gigaflops(dtype: str) -> float:
        side = max(round(size * (2048 if jax.default_backend() == "cpu" else 8192)), 1)
        with jax.enable_x64(True):
            a = jax.numpy.ones((side, side), dtype)
            multiply = jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest"))
            seconds = timeit.repeat(lambda: multiply(a).block_until_ready(), number=1, repeat=6)
        return 2 * side**3 / min(seconds) / 1e9

    features = (proc_field(CPU_INFO, "flags") or proc_field(CPU_INFO, "Features") or "").split()
    return {
        "cpu": proc_field(CPU_INFO, "model name") or platform.machine(),
        "instructions": [name for name in VECTOR_INSTRUCTIONS if name in features],
        "cores": core_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "device": jax.devices()[0].device_kind,
        "platform": jax.default_backend(),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "product_gflops": {dtype: gigaflops(dtype) for dtype in ("float32", "float64")},
    }


def proc_field(file: Path, name: str) -> str | None:
    """A value from one of Linux's `name: value` files; None on other systems."""
    if file.exists():
        for line in file.read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return None
