"""What a program depends on: as a key in this process, and as a name that any process finds.

A name is made without tracing, so it is only given to what jaxreg's own source defines. Any other
object might hold the user's data, or compute something else tomorrow.
"""

import hashlib
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from operator import itemgetter
from pathlib import Path
from types import FunctionType, NoneType
from typing import Any, NamedTuple

import jax
import jax.extend.backend
import jaxlib.version
import numpy as np
from jax.tree_util import PyTreeDef

from jaxreg._runtime.feeding import Feed
from jaxreg._runtime.formulas import Formula
from jaxreg._runtime.limits import cores

PACKAGE = Path(__file__).parents[2]
CPUINFO = Path("/proc/cpuinfo")
# The lines that say which CPU it is, on x86, Arm, POWER and RISC-V. Others change as it runs.
CPU_LINE = r"(?m)^(?:vendor_id|cpu family|model|model name|flags|Features|CPU \w+|cpu|isa)\s*:.*"
# JAX's settings that change no program.
NO_EFFECT = "_log|cache|traceback|dump|guard|pprint|pjrt_client"

_relevant = itemgetter(*sorted(n for n in jax.config.values if not re.search(NO_EFFECT, n)))


class Key(NamedTuple):
    function: Callable[..., Any]
    tree: Any  # Of the arguments, with the static ones.
    types: tuple[Any, ...]  # Of its leaves.
    places: tuple[Any, ...] | None  # Their shardings. None under a trace.
    settings: tuple[Any, ...]


def settings() -> tuple[Any, ...]:
    """JAX's, in this thread."""
    return jax.sharding.get_abstract_mesh(), *_relevant(jax.config.values)


def name(key: Key, device: Any) -> str | None:
    """None if the program may not be stored."""
    if not _FILES or _source_files() != _FILES:  # Or the code that runs is not what was hashed.
        return None
    types = [(own.shape, own.dtype, own.weak_type) for own in key.types]
    placed = [place is not None for place in key.places or ()]
    try:
        own = _text((key.function, key.tree, types, placed))
    except _Foreign:
        return None
    options = jax.extend.backend.get_compile_options(1, 1).SerializeAsString()
    compiler = jax.__version__, jaxlib.version.__version__, options, os.environ.get("XLA_FLAGS")
    runs_on = device.client.platform_version, device.device_kind, device.id, _machine()
    whole = _SOURCE, own, key.settings, compiler, runs_on, sys.version, np.__version__
    return hashlib.sha256(repr(whole).encode()).hexdigest()


class _Foreign(Exception):
    """Not defined by jaxreg's source alone."""


def _text(value: Any) -> str:
    match value:
        case Formula():
            return value.digest
        case Enum():
            return f"{_text(type(value))}.{value.name}"
        case None | int() | float() | str() | np.generic() | np.dtype():
            return repr(value)
        case type() | FunctionType():
            ours = value.__module__.startswith("jaxreg.") or value in (tuple, list, dict, NoneType)
            # A feed is a call back into this process.
            if ours and "<" not in value.__qualname__ and value is not Feed:
                return f"{value.__module__}.{value.__qualname__}"
        case partial():
            return _text((value.func, value.args, list(value.keywords.items())))
        case tuple() | list():
            return f"{_text(type(value))}({','.join(map(_text, value))})"
        case PyTreeDef():
            return _text((value.node_data(), value.children()))
        case _ if is_dataclass(value):
            return _text((type(value), *(getattr(value, own.name) for own in fields(value))))
    raise _Foreign


@cache
def _machine() -> tuple[Any, ...]:
    """Where the system does not describe the CPU, the host's name stands for it."""
    lines = re.findall(CPU_LINE, CPUINFO.read_text(errors="replace")) if CPUINFO.exists() else []
    return sorted(set(lines)) or platform.node(), platform.machine(), os.cpu_count(), cores()


def _source_files() -> list[tuple[Path, int, int]]:
    found = ((file, file.stat()) for file in sorted(PACKAGE.rglob("*.py")) if file.is_file())
    return [(file, status.st_size, status.st_mtime_ns) for file, status in found]


_FILES = _source_files()
_SOURCE = hashlib.sha256(b"\0".join(file.read_bytes() for file, *_ in _FILES)).hexdigest()
