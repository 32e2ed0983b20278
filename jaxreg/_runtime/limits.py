"""The memory and the cores that this process may use, which can be less than the machine's."""

import math
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

AMPLE = 2**40  # Bytes, where the system does not say.
ROOT = Path("/")


def total_memory() -> int:
    """In bytes, with what is in use."""
    return min(limit for limit, _ in _memory_limits())


def memory_left() -> int:
    """In bytes: the least of the limits, each less this process's use of it."""
    used = _status()
    return max(min(limit - used.get(field, 0) for limit, field in _memory_limits()), 0)


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(math.ceil(min(allowed, cgroup_cores(ROOT))), 1)


def _memory_limits() -> list[tuple[int, str]]:
    """Each with the field of /proc/self/status that counts against it."""
    if sys.platform == "win32":
        return [(AMPLE, "")]
    import resource

    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Pages of mapped files do not count, as the system drops them when it must.
    limits = [(int(min(physical, cgroup_memory(ROOT))), "RssAnon")]
    for kind, field in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((limit, field))
    return limits


def _status() -> dict[str, int]:
    sizes = re.findall(r"\n([VR]\w+):\s+(\d+) kB", _read(ROOT / "proc/self/status"))
    return {field: 1024 * int(size) for field, size in sizes}


@cache
def cgroup_memory(root: Path) -> float:
    """In bytes, or infinite. Version 2 of cgroups has the first file, and version 1 the second."""
    names = "memory.max", "memory.limit_in_bytes"
    texts = (_read(group / name) for group in _groups(root, "memory") for name in names)
    return min((int(text) for text in texts if text.isdigit()), default=math.inf)


@cache
def cgroup_cores(root: Path) -> float:
    """A quota of CPU time over its period, or infinite."""
    least = math.inf
    for group in _groups(root, "cpu"):
        version_1 = [_read(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        quota, period = _read(group / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():  # No quota is "max" or -1.
            least = min(least, int(quota) / int(period))
    return least


def _groups(root: Path, controller: str) -> list[Path]:
    """The process's own cgroup and those above it. In a container only the top may be there."""
    groups = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            groups += [top / part for part in (own, *own.parents)]
    return groups


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
