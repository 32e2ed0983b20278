"""The symmetric matrix of a quadratic penalty: an array, or the entries of a sparse one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxreg._runtime import AnyArray, dot, is_concrete, namespace, pytree, static, to_host
from jaxreg._runtime.hardware import LARGEST_SIDE

ASYMMETRY, NEGATIVITY = 1e-6, 1e-6  # As shares of the largest entry: what float32 may leave.


@pytree
class Entries:
    """Repeated ones add up."""

    values: AnyArray
    rows: AnyArray
    columns: AnyArray
    shape: tuple[int, int] = static()

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From SciPy's, or from JAX's `BCOO`."""
        if sparse.issparse(matrix):
            own: Any = sparse.coo_array(matrix)
            return cls(own.data, own.row.astype(np.int32), own.col.astype(np.int32), own.shape)
        rows, columns = matrix.indices.T
        stored = rows < matrix.shape[0]  # Padding lies outside it.
        return cls(matrix.data * stored, rows * stored, columns * stored, tuple(matrix.shape))


Symmetric = AnyArray  # An array, or `Entries`.


def times(matrix: Symmetric, w: Array) -> Array:
    if not isinstance(matrix, Entries):
        return dot(matrix, w)
    return jax.ops.segment_sum(matrix.values * w[matrix.columns], matrix.rows, len(w))


def careful_times(matrix: Symmetric, w: Array) -> Array:
    """`times`, with a millionth of its rounding error, which a large alpha would magnify.

    A smooth `w` nearly cancels. Its leading bits and the matrix's have an exact product, and all
    that is rounded is the small rest (Ozaki et al., 2012).
    """
    bits = (jnp.finfo(w.dtype).nmant - len(w).bit_length()) // 2

    def leading(values: AnyArray) -> Array:
        values = lax.stop_gradient(jnp.asarray(values, w.dtype))
        top = jnp.max(jnp.abs(values), initial=jnp.finfo(w.dtype).tiny ** 0.5)
        unit = top / jnp.frexp(top)[0] * 2.0**-bits
        return jnp.round(values / unit) * unit

    coarse, head = with_values(matrix, leading), leading(w)
    fine = with_values(matrix, lambda values: values - leading(values))
    return times(coarse, head) + (times(matrix, w - head) + times(fine, head))


def with_values(matrix: Symmetric, change: Callable[[AnyArray], Array]) -> Symmetric:
    if isinstance(matrix, Entries):
        return replace(matrix, values=change(matrix.values))
    return change(matrix)


def largest_row_sum(matrix: Symmetric) -> Array:
    """Of the entries' sizes. No eigenvalue is larger."""
    sizes = with_values(matrix, jnp.abs)
    return times(sizes, jnp.ones_like(diagonal(sizes))).max()


def diagonal(matrix: Symmetric) -> AnyArray:
    if not isinstance(matrix, Entries):
        return namespace(matrix).diagonal(matrix)
    on_it = matrix.values * (matrix.rows == matrix.columns)
    if namespace(matrix) is np:
        return np.bincount(matrix.rows, on_it, matrix.shape[0])
    return jax.ops.segment_sum(on_it, matrix.rows, matrix.shape[0])


def to_dense(matrix: Symmetric) -> AnyArray:
    if not isinstance(matrix, Entries):
        return matrix
    if namespace(matrix) is np:
        return _for_scipy(matrix).toarray()
    return (
        jnp.zeros(matrix.shape, matrix.values.dtype)
        .at[matrix.rows, matrix.columns]
        .add(matrix.values)
    )


def summed(parts: list[tuple[Symmetric, np.ndarray]], size: int) -> Symmetric:
    """Of matrices on some places each. It stays sparse only where it is large."""
    if len(parts) == 1 and np.array_equal(parts[0][1], np.arange(size)):
        whole = parts[0][0]
    else:
        each = zip(*(_placed(*part) for part in parts), strict=True)
        values, rows, columns = (namespace(own).concatenate(own) for own in each)
        whole = Entries(values, rows, columns, (size, size))
    return to_dense(whole) if size <= LARGEST_SIDE else whole


def _placed(matrix: Symmetric, places: np.ndarray) -> tuple[AnyArray, AnyArray, AnyArray]:
    if not isinstance(matrix, Entries):
        return matrix.ravel(), np.repeat(places, len(places)), np.tile(places, len(places))
    places = namespace(matrix.rows).asarray(places)
    return matrix.values, places[matrix.rows], places[matrix.columns]


def _for_scipy(matrix: Entries) -> Any:
    return sparse.csc_array((matrix.values, (matrix.rows, matrix.columns)), matrix.shape)


def check_semidefinite(matrix: Symmetric) -> None:
    """A traced one cannot be checked."""
    if not is_concrete(matrix):
        return
    matrix = to_host(matrix)
    own = _for_scipy(matrix) if isinstance(matrix, Entries) else matrix
    if not np.isfinite(largest := abs(own).max()):
        raise ValueError("Quadratic's matrix has NaN or infinite entries. Give finite numbers.")
    if abs(own - own.T).max() > ASYMMETRY * largest:
        raise ValueError(
            "Quadratic's matrix is not symmetric. For a penalty on D @ w, such as differences, "
            "pass D.T @ D."
        )
    if largest and not _is_definite(own + NEGATIVITY * largest * sparse.eye_array(own.shape[0])):
        raise ValueError(
            "Quadratic's matrix has a negative eigenvalue, so the penalty would reward some "
            "coefficients for growing. For a graph, pass its Laplacian and not its adjacency "
            "matrix."
        )


def _is_definite(matrix: Any) -> bool:
    """Without pivoting, the signs of the pivots are those of the eigenvalues."""
    try:
        if not sparse.issparse(matrix):
            return bool(np.linalg.cholesky(matrix).size)
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    except (np.linalg.LinAlgError, RuntimeError):
        return False
    return bool(np.all(factors.U.diagonal() > 0))
