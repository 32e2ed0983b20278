"""The hardware that a run was made on."""

import os
import platform
from pathlib import Path

from bench.job import Record

CPU_INFO = Path("/proc/cpuinfo")
VECTOR_INSTRUCTIONS = "avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve", "bf16"


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def vector_instructions() -> list[str]:
    """One model name can cover CPUs whose matrix products differ severalfold in speed."""
    features = proc_field(CPU_INFO, "flags") or proc_field(CPU_INFO, "Features") or ""
    return [name for name in VECTOR_INSTRUCTIONS if name in features.split()]


def describe_hardware() -> Record:
    return {
        "cpu": proc_field(CPU_INFO, "model name") or platform.machine(),
        "instructions": vector_instructions(),
        "cores": core_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
    }


def proc_field(file: Path, name: str) -> str | None:
    """A value from one of Linux's `name: value` files; None on other systems."""
    if file.exists():
        for line in file.read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return None
