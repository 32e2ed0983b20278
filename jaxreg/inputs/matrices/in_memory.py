"""A dense array that fits on one device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, even_share, hardware, is_concrete, program, to_host
from jaxreg._runtime.limits import cores
from jaxreg._runtime.threads import in_threads, side_by_side
from jaxreg.design import Dense
from jaxreg.inputs.arrays import check_finite
from jaxreg.inputs.centring import anchors_of, centre_of, check_magnitudes
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices.base import Matrix, Order

ALIGNMENT = 64  # Bytes. JAX takes over an array that starts on such a boundary without a copy.
THREAD_ENTRIES = 2**21  # Fewer do not pay for a thread.
SENT_BYTES, SENDERS = 2**25, 8  # Not timed. Each block passes through a buffer on the host.


class InMemory(Matrix):
    costs = Dense.costs

    def nearer_to_zero(self) -> tuple["InMemory", AnyArray]:
        X = self.given.astype(float)
        anchors = anchors_of(X)
        return InMemory(X - anchors[None]), anchors

    def centre(self, weight: AnyArray) -> AnyArray:
        return centre_of(self.given, weight)

    def design(self, order: Order, container: Container) -> Dense:
        X, dtype, (n, p) = self.given, container.working_dtype, self.shape
        far = not (container.traced or hardware.for_array(X).is_host)
        if isinstance(X, np.ndarray) and far and X.size >= THREAD_ENTRIES:
            shifted, squares = _sent(X, order.centre, order.shape)
            check_magnitudes("X", X, shifted, squares, order.weight, order.names)
        elif isinstance(X, np.ndarray) and is_concrete(order.centre):
            padded = _aligned_zeros(order.shape)
            squares = _shift_into(shifted := padded[:n, :p], X, order.centre)
            check_magnitudes("X", X, shifted, squares, order.weight, order.names)
            shifted = padded.astype(dtype, copy=False)
        else:
            shifted, squares = _shift(X, order.centre.astype(dtype), order.shape)
            if not container.traced:
                check_magnitudes("X", X, shifted, to_host(squares), order.weight)
        return Dense(jax.device_put(shifted, container.device), order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        X = self.given
        if isinstance(X, np.ndarray) or not (container.traced or to_host(_is_finite(X))):
            check_finite("X", np.asarray(X))
        if container.traced or isinstance(X, Array):
            return _product(*(jnp.asarray(a, container.working_dtype) for a in (coef, X)))
        return coef @ X.astype(np.float64, copy=False).T


@program()
def _product(coef: Array, X: Array) -> Array:
    return jnp.tensordot(coef, X, (-1, 1), precision="highest")


@program()
def _is_finite(X: Array) -> Array:
    return jnp.isfinite(X).all()


def _sent(X: np.ndarray, centre: np.ndarray, shape: tuple[int, int]) -> tuple[Array, np.ndarray]:
    """As `_shift`, for an accelerator. Rows go as they are stored, a few blocks at a time."""
    size = even_share(len(X), SENT_BYTES // (X.itemsize * X.shape[1]))
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    # The last block reaches back into the one before it.
    starts = np.minimum(np.arange(0, len(X), size), len(X) - size).astype(np.int32)
    shifted, squares, origin = _zeros(shape), [], jax.device_put(centre)

    def send(start: int) -> Array:
        return jax.device_put(np.ascontiguousarray(X[start : start + size], dtype))

    at_once = min(cores(), SENDERS)
    for first in range(0, len(starts), at_once):
        own = starts[first : first + at_once].tolist()
        for start, rows in zip(own, in_threads(send, own), strict=True):
            shifted, part = _put_shifted(shifted, rows, np.int32(start), origin)
            squares.append(part)
    with np.errstate(all="ignore"):
        return shifted, np.sum(to_host(squares), 0)


@program(static="shape")
def _zeros(shape: tuple[int, int]) -> Array:
    return jnp.zeros(shape)


@program(donate="whole")
def _put_shifted(whole: Array, rows: Array, start: AnyArray, centre: Array) -> tuple[Array, Array]:
    shifted, squares = _shift(rows, centre, (len(rows), whole.shape[1]))
    return jax.lax.dynamic_update_slice_in_dim(whole, shifted, start, 0), squares


@program(static="shape")
def _shift(X: AnyArray, centre: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    shifted = X.astype(centre.dtype) - centre[None]
    padding = [(0, wanted - size) for wanted, size in zip(shape, X.shape, strict=True)]
    return jnp.pad(shifted, padding), jnp.sum(shifted**2, 0)


def _shift_into(shifted: np.ndarray, X: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Returns each column's sum of squares. The cores share the copy's page faults."""

    def of_rows(rows: slice) -> np.ndarray:
        with np.errstate(all="ignore"):
            own = np.subtract(X[rows], centre, out=shifted[rows], dtype=np.float64)
            return np.einsum("ij,ij->j", own, own)

    size = even_share(len(X), max(-(-len(X) // cores()), THREAD_ENTRIES // X.shape[1]))
    parts = [slice(first, first + size) for first in range(0, len(X), size)]
    with np.errstate(all="ignore"):
        return np.sum(side_by_side(of_rows, parts), 0)


def _aligned_zeros(shape: tuple[int, int]) -> np.ndarray:
    size = shape[0] * shape[1]
    buffer = np.zeros(size + ALIGNMENT // 8)
    start = (-buffer.ctypes.data % ALIGNMENT) // 8
    return buffer[start : start + size].reshape(shape)
