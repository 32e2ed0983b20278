"""Round a shape up, so that data of similar shapes shares its compiled programs.

An added row has weight zero and an added column is constant, so neither changes a fit.
"""

import numpy as np

from jaxreg._jax import AnyArray, namespace

SMALL_ROWS = (128, 256, 512, 1024)
SMALL_COLUMNS = (16, 32, 64)
STEPS_PER_DOUBLING = 32  # For larger data, whose rows then grow by at most 3%.


def padded_shape(n: int, p: int) -> tuple[int, int]:
    if n <= SMALL_ROWS[-1] and p <= SMALL_COLUMNS[-1]:
        return min(r for r in SMALL_ROWS if r >= n), min(c for c in SMALL_COLUMNS if c >= p)
    step = max(2 ** (n.bit_length() - 1) // STEPS_PER_DOUBLING, 8)
    return -(-n // step) * step, p


def pad(array: AnyArray, size: int, fill: float | None = None) -> AnyArray:
    """Lengthen the last axis with `fill`, or with copies of its last entry."""
    if array.shape[-1] == size:
        return array
    widths = [(0, 0)] * (np.ndim(array) - 1) + [(0, size - array.shape[-1])]
    how = {"mode": "edge"} if fill is None else {"constant_values": fill}
    return namespace(array).pad(array, widths, **how)
