"""Put arrays where the work is done, in rounded shapes, and check beforehand that they will fit.

Data of similar shapes then shares its compiled programs. An added row has weight zero and an added
column is constant, so neither changes a fit.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, limits, namespace
from jaxreg.inputs.container import Container
from jaxreg.inputs.sharding import put

# Data this small costs far less to fit, however padded, than to compile for.
SMALL_ROWS = (128, 256, 512, 1024)
SMALL_COLUMNS = (16, 32, 64)
FINER_FROM = 1024  # A side of larger data is rounded in steps of 1 / 16, and from here of 1 / 32.
LEAST_STEP = 8
SLIGHT_ENTRIES = 2**17  # The most that this least step may add, when it is a step of columns.


def padded_shape(n: int, p: int) -> tuple[int, int]:
    if n <= SMALL_ROWS[-1] and p <= SMALL_COLUMNS[-1]:
        return min(r for r in SMALL_ROWS if r >= n), min(c for c in SMALL_COLUMNS if c >= p)
    rows = _rounded_up(n, LEAST_STEP)
    return rows, _rounded_up(p, min(LEAST_STEP, _power_of_two(SLIGHT_ENTRIES // rows)))


def _rounded_up(size: int, least_step: int) -> int:
    step = max(_power_of_two(size) // (16 if size < FINER_FROM else 32), least_step)
    return -(-size // step) * step


def _power_of_two(most: int) -> int:
    return 2 ** (max(most, 1).bit_length() - 1)


def pad(array: AnyArray, size: int, fill: float | None = None) -> AnyArray:
    """Lengthen the last axis with `fill`, or with copies of its last entry."""
    if array.shape[-1] == size:
        return array
    widths = [(0, 0)] * (np.ndim(array) - 1) + [(0, size - array.shape[-1])]
    how = {"mode": "edge"} if fill is None else {"constant_values": fill}
    return namespace(array).pad(array, widths, **how)


def to_device(tree: Any, container: Container) -> Any:
    """Copies in the working precision. If the work is spread, every device gets them whole."""
    tree = jax.tree.map(lambda leaf: _in_precision(leaf, container, copy=True), tree)
    if (layout := container.layout) is None:
        return jax.device_put(tree, container.device)
    return jax.tree.map(lambda leaf: put(leaf, layout.everywhere), tree)


def rows_to_device(
    by_row: AnyArray, n_rows: int, container: Container, fill: float | None = None
) -> Array:
    """Beside the design's `n_rows` rows, padded as by `pad`. It may not be a copy."""
    by_row = _in_precision(by_row, container, copy=None)
    if container.layout is None:
        return jax.device_put(pad(by_row, n_rows, fill), container.device)
    return container.layout.spread(np.asarray(by_row), fill)


def _in_precision(leaf: Any, container: Container, copy: bool | None) -> AnyArray:
    leaf = leaf if isinstance(leaf, jax.Array) else np.array(leaf, copy=copy)
    wrong = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype != container.working_dtype
    return leaf.astype(container.working_dtype) if wrong else leaf


def check_fits_in_memory(what: str, n_numbers: int, fewer: str) -> None:
    check_memory(
        f"The result is too large: {what} alone need", n_numbers, f"Ask for fewer {fewer}."
    )


def check_memory(cause: str, n_numbers: int, remedy: str) -> None:
    if (size := 8 * n_numbers) > (left := limits.memory_left()):
        raise ValueError(
            f"{cause} {size / 1e9:,.1f} GB of memory, and this process has {left / 1e9:,.1f} GB "
            f"left. {remedy}"
        )
