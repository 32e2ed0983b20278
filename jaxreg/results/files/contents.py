"""The header and the arrays of a file, and checked ways to read them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Fields = dict[str, Any]


class Inconsistent(Exception):
    """The parts of a result do not fit together."""


@dataclass
class Contents:
    header: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def put(self, prefix: str, values: Fields) -> None:
        """A value of None has no array."""
        self.arrays |= {prefix + k: np.asarray(v) for k, v in values.items() if v is not None}

    def take(self, prefix: str, kinds: dict[str, str]) -> Fields:
        """`kinds` holds each array's kinds of dtype, and then a `?` if it may be absent."""
        found = {}
        for name, kind in kinds.items():
            array = self.arrays.get(prefix + name)
            if array is None and kind.endswith("?"):
                continue
            if not isinstance(array, np.ndarray) or array.dtype.kind not in kind:
                raise Inconsistent(f"{prefix}{name} is missing or has the wrong dtype")
            found[name] = array.astype(array.dtype.newbyteorder("="), copy=False)[()]
        return found


def entry(mapping: Any, key: str, kind: Any, *default: Any) -> Any:
    """With a `default` it may be absent, as in an earlier version."""
    require(isinstance(mapping, dict), f"the header has no valid {key!r}")
    if default and key not in mapping:
        return default[0]
    require(key in mapping and isinstance(mapping[key], kind), f"the header has no valid {key!r}")
    return mapping[key]


def texts(mapping: Any, key: str, length: int | None = None) -> tuple[str, ...] | None:
    """None if it is null or absent."""
    if (found := entry(mapping, key, list | None, None)) is None:
        return None
    valid = length in (None, len(found)) and all(isinstance(own, str) for own in found)
    require(valid, f"{key} does not hold one name each")
    return tuple(found)


def require_shape(found: Fields, names: list[str], shape: tuple[int, ...]) -> None:
    for name in names:
        if name in found and found[name].shape != shape:
            raise Inconsistent(f"{name} has shape {found[name].shape} instead of {shape}")


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise Inconsistent(otherwise)
