"""Shift data to near zero before anything is squared or rounded, and check its magnitudes."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._jax import AnyArray, is_concrete, program, to_host
from jaxreg.inputs.arrays import check_finite
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import column_label

SAMPLE_ROWS, TRACED_SAMPLE_ROWS = 101, 16
# Beyond these, sums of squares overflow or vanish.
LARGEST, SMALLEST = 1e140, 1e-140
ALIGNMENT = 64  # Bytes. JAX takes over an array that starts on such a boundary without a copy.


def centre_of(values: AnyArray, weight: AnyArray) -> AnyArray:
    """A typical value of each column, among the rows of positive weight.

    A median is not dragged off by an outlier, and leaves a constant column exactly zero. Each fold
    subtracts its own mean later, so the median of a few rows will do.
    """
    if not is_concrete(weight):
        return _mean_about_a_row(values, weight)
    live, traced = np.flatnonzero(weight > 0), not is_concrete(values)
    count = min(len(live), TRACED_SAMPLE_ROWS if traced else SAMPLE_ROWS)
    rows = live[np.linspace(0, len(live) - 1, count).astype(int)]
    if traced:
        return _mean_about_a_row(values[rows], np.ones(count))
    with jax.ensure_compile_time_eval():
        sample = np.asarray(values[rows], np.float64)
    return np.sort(sample, axis=0)[len(sample) // 2]


def _mean_about_a_row(values: AnyArray, weight: AnyArray) -> Array:
    """Under a trace, where a sort would cost more than the fit of a small data set."""
    values, weight = jax.lax.stop_gradient((jnp.asarray(values, float), jnp.asarray(weight)))
    anchor = values[jnp.argmax(weight)]
    share = jnp.expand_dims(weight / weight.sum(), range(1, values.ndim))
    return anchor + jnp.sum(share * (values - anchor[None]), 0)


def centred(
    X: AnyArray,
    centre: AnyArray,
    weight: AnyArray,
    shape: tuple[int, int],
    container: Container,
    names: tuple[str, ...] | None = None,
) -> Array:
    """`X - centre` on the device, padded with zeros to `shape`. The user's array is not shared."""
    dtype, (n, p) = container.working_dtype, X.shape
    if isinstance(X, np.ndarray) and is_concrete(centre):
        padded = _aligned_zeros(shape)
        with np.errstate(all="ignore"):
            shifted = np.subtract(X, centre, out=padded[:n, :p], dtype=np.float64)
            squares = np.einsum("ij,ij->j", shifted, shifted)
        check_magnitudes("X", X, shifted, squares, weight, names)
        return jax.device_put(padded.astype(dtype, copy=False))
    shifted, squares = _shift_on_device(cast(Array, X), centre.astype(dtype), shape)
    if not container.traced:
        check_magnitudes("X", X, shifted, to_host(squares), weight)
    return shifted


@program(static_argnames="shape")
def _shift_on_device(X: Array, centre: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    shifted = X.astype(centre.dtype) - centre[None]
    padding = [(0, wanted - size) for wanted, size in zip(shape, X.shape, strict=True)]
    return jnp.pad(shifted, padding), jnp.sum(shifted**2, 0)


def _aligned_zeros(shape: tuple[int, int]) -> np.ndarray:
    size = shape[0] * shape[1]
    buffer = np.zeros(size + ALIGNMENT // 8)
    start = (-buffer.ctypes.data % ALIGNMENT) // 8
    return buffer[start : start + size].reshape(shape)


def check_magnitudes(
    name: str,
    given: AnyArray,
    shifted: AnyArray,
    squares: AnyArray,
    weight: AnyArray,
    names: tuple[str, ...] | None = None,
) -> None:
    """Only columns whose sum of `squares` is suspect are looked at again."""
    if not np.isfinite(squares).all():
        check_finite(name, np.asarray(given, np.float64))
    suspects = np.flatnonzero(~((squares < LARGEST**2) & (squares > SMALLEST**2)))
    if not suspects.size:
        return
    columns = np.asarray(shifted)[: len(weight), suspects]
    sizes = np.abs(columns[weight > 0] if is_concrete(weight) else columns).max(0)
    extreme = (sizes > LARGEST) | ((sizes > 0) & (sizes < SMALLEST))
    if extreme.any():
        where = f"Column {column_label(suspects[extreme][0], names)} of X" if name == "X" else name
        raise ValueError(
            f"{where} varies on a scale of {sizes[extreme][0]:.0e}, whose square float64 cannot "
            f"hold safely. Change its units to bring it between {SMALLEST:.0e} and {LARGEST:.0e}."
        )
