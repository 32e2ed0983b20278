"""`X` as the user keeps it. Each kind checks itself and makes its own design operator."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxreg._runtime import ARRAY_TYPES, hardware, is_tracing
from jaxreg._runtime.series import as_series
from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.frames import as_frame
from jaxreg.inputs.matrices.base import Matrix
from jaxreg.inputs.matrices.in_memory import InMemory
from jaxreg.inputs.matrices.jax_sparse import without_jax_sparse
from jaxreg.inputs.matrices.on_devices import OnDevices
from jaxreg.inputs.matrices.on_disk import OnDisk
from jaxreg.inputs.matrices.operators import Operator, is_operator
from jaxreg.inputs.matrices.sparse import SparseMatrix
from jaxreg.inputs.placement import check_memory
from jaxreg.inputs.sharding import ShardedRows, row_axes

__all__ = ["Matrix", "as_matrix"]

LEAST_VECTORS = 3  # As for weights, offsets and predictions, or coefficients and their bounds.


def as_matrix(X: Any) -> Matrix:
    """A large file is not read yet. A frame must hold only numbers: `encoding` reads others."""
    if as_series(X) is not None:
        raise ValueError(
            "X is a series, but must be 2-D: (rows, columns). For one column pass X.to_frame(), "
            "and for one row a slice of its frame, such as frame[3:4]."
        )
    if isinstance(X, Mapping) and not issparse(X):
        raise TypeError("X is a dict. Make a pandas or polars data frame of it.")
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"X is {X!r}, but jaxreg opens no files. Read the data first, as with "
            "pandas.read_csv, or with numpy.load(..., mmap_mode='r') if it is large."
        )
    if is_operator(X):
        _check_shape(X.shape)
        return Operator(X)
    if callable(X) and not hasattr(X, "shape"):
        raise TypeError(
            "X is a function, which does not say how many coefficients it takes. Pass "
            "jaxreg.linear_operator(X, n_columns)."
        )
    X = without_jax_sparse(X)
    stays = issparse(X) or isinstance(X, ShardedRows) or _is_sliceable(X) or row_axes(X)
    given: Any = X if stays else as_real("X", X)
    _check_shape(tuple(given.shape))
    n, p = map(int, given.shape)
    check_memory(
        f"X has shape {n, p}, and a few numbers for each row and each column already need",
        LEAST_VECTORS * (n + p),
        "Drop the empty columns, or take a sample of the rows.",
    )
    return _of_its_kind(given)


def _of_its_kind(X: Any) -> Matrix:
    if issparse(X):
        return SparseMatrix(X)
    if isinstance(X, ShardedRows) or row_axes(X):
        return OnDevices(X).unless_traced()
    if isinstance(X, jax.Array):
        return InMemory(X)
    settings, size = hardware.for_array(X), 8 * int(X.shape[0]) * int(X.shape[1])
    if not _is_sliceable(X):
        # An accelerator must also hold a float32 copy, and lanes of half the size twice over.
        most = settings.memory // (2 if settings.is_host else 3)
        return OnDisk(X) if size > most and not is_tracing() else InMemory(X)
    return OnDisk(X) if size > settings.read_whole_bytes and not is_tracing() else OnDisk(X).whole()


def _is_sliceable(X: Any) -> bool:
    """Whether it is an array whose rows may have to be fetched from somewhere."""
    if isinstance(X, ARRAY_TYPES):
        return isinstance(X, np.memmap)
    return hasattr(X, "shape") and hasattr(X, "__getitem__") and as_frame("X", X) is None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        remedy = "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        remedy = remedy if len(shape) < 2 else "Use X.reshape(len(X), -1) to flatten each row."
        raise ValueError(f"X has shape {shape}, but must be 2-D: (rows, columns). {remedy}")
    if not np.isfinite(np.array(shape, float)).all():
        raise ValueError(f"X has shape {shape}, which is not fully known. Compute its size first.")
    if 0 in shape:
        raise ValueError(f"X is empty, with shape {shape}. Give at least one row and one column.")
