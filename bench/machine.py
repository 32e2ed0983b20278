"""The hardware that a run was made on."""

import os
import platform
from pathlib import Path

from bench.job import Record


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_hardware() -> Record:
    return {
        "cpu": proc_field(Path("/proc/cpuinfo"), "model name") or platform.machine(),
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
