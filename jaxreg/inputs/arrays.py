"""Turn array-likes into arrays of real numbers, or say what is wrong with them."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg._runtime.series import as_series
from jaxreg.inputs import remedies
from jaxreg.inputs.columns import check_present, frame_numbers, is_real, series_numbers
from jaxreg.inputs.frames import as_frame
from jaxreg.inputs.sharding import ShardedRows, gather

ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def as_array(name: str, value: Any) -> AnyArray:
    """A JAX array as it is, and anything else as a NumPy array of any dtype, with none missing."""
    array = _converted(name, value)
    if not is_concrete(array) or not array.ndim:
        return array
    cells = np.asarray(array)
    if (bad := first(_missing(cells))) is None:
        return array
    if cells.dtype.kind == "f":
        raise not_finite(name, cells[bad], bad)
    raise ValueError(
        f"{name} has {cells[bad]}{locate(bad)}, a missing value. {remedies.for_missing(name)}"
    )


def _converted(name: str, value: Any) -> AnyArray:
    if isinstance(value, jax.Array):
        return value if not is_concrete(value) or value.is_fully_addressable else gather(value)
    if isinstance(value, ShardedRows):
        return gather(value)
    if issparse(value) or is_jax_sparse(value):
        method = "toarray" if issparse(value) else "todense"
        raise TypeError(f"{name} is sparse, but must be dense here. Pass {name}.{method}().")
    if (bad := _first_masked(value)) is not None:
        raise ValueError(f"{name} is masked{locate(bad)}. {remedies.for_missing(name)}")
    if not is_concrete(value):
        return jnp.asarray(value)
    if (series := as_series(value)) is not None:
        check_present(name, series)
    # NumPy would take such an object apart cell by cell, which may never end.
    elif hasattr(value, "shape") and not _offers_array(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which NumPy cannot read as an array. "
            "Convert it to a NumPy array, or if it is a sparse X, to a SciPy one."
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged. Give every row the same length.") from error
    if array.dtype.kind in "US" and not hasattr(value, "dtype"):
        # In a list that holds some text, NumPy has made text of the numbers and of NaN.
        cells = np.asarray(value, object)
        if not all(issubclass(kind, str | bytes) for kind in set(map(type, cells.flat))):
            return cells
    return array


def is_jax_sparse(value: Any) -> bool:
    module = sys.modules.get("jax.experimental.sparse")  # Whoever has such a matrix imported it.
    return module is not None and isinstance(value, module.JAXSparse)


def _offers_array(value: Any) -> bool:
    return isinstance(value, memoryview) or any(hasattr(value, name) for name in ARRAY_PROTOCOLS)


def _first_masked(value: Any) -> tuple[int, ...] | None:
    if not isinstance(value, list | tuple):
        return first(np.ma.getmaskarray(value)) if np.ma.is_masked(value) else None
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
        return None
    return first(np.array([np.ma.is_masked(row) for row in value]))


def _missing(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind in "OT":
        return np.fromiter(map(_is_missing, cells.flat), bool, cells.size).reshape(cells.shape)
    return np.isnan(cells) if cells.dtype.kind in "fmM" else np.zeros((), bool)


def _is_missing(cell: Any) -> bool:
    """NaN and NaT differ from themselves, and a comparison with pandas' NA gives NA."""
    if cell is None or isinstance(cell, str):
        return cell is None
    differs = cell != cell
    return bool(differs) if isinstance(differs, bool | np.bool_) else differs is cell


def as_real(name: str, value: Any) -> AnyArray:
    """An array of booleans, integers or floats, not yet converted or copied."""
    if (frame := as_frame(name, value)) is not None:
        return frame_numbers(name, frame)
    if (series := as_series(value)) is not None:
        return series_numbers(name, series)
    cells = _converted(name, value)
    if cells.dtype.kind in "biuf" or jnp.issubdtype(cells.dtype, jnp.floating):
        return cells
    if cells.dtype.kind == "c":
        remedy = "its real and imaginary parts as separate real columns"
        raise TypeError(f"{name} is complex. Pass {remedy if name in 'Xy' else 'real numbers'}.")
    cells = cells.astype(object) if cells.dtype.kind in "US" else cells
    # Judging each type once is fast.
    if wrong := {kind for kind in set(map(type, cells.flat)) if not is_real(kind)}:
        place = next(i for i, cell in enumerate(cells.flat) if type(cell) in wrong)
        index = np.unravel_index(place, cells.shape)
        if not cells.ndim:
            remedy = "Give an array." if name in remedies.BY_ROW else "Give a number."
        elif _is_missing(cells[index]):
            remedy = remedies.for_missing(name)
        else:
            remedy = remedies.for_stray(name, cells[index], cells[:, *index[1:]])
        raise TypeError(
            f"{name} has {cells[index]!r}{locate(index)}, which is not a real number. {remedy}"
        )
    return cells.astype(np.float64)


def as_numbers(name: str, value: Any) -> AnyArray:
    """As `as_floats`, but it may hold infinities and NaN."""
    array = as_real(name, value)
    return np.array(array, np.float64) if is_concrete(array) else array.astype(float)


def as_floats(name: str, value: Any) -> AnyArray:
    """A small array as finite NumPy float64, or as the traced array that it is."""
    array = as_real(name, value)
    if not is_concrete(array):
        return array.astype(float)
    array = np.array(array, np.float64)
    check_finite(name, array)
    return array


def check_finite(name: str, array: np.ndarray, first_row: Any = 0) -> None:
    """`array` may be a block of rows that starts at `first_row`."""
    if not (finite := np.isfinite(array)).all():
        bad = first(~finite) or ()
        raise not_finite(name, array[bad], bad and (first_row + bad[0], *bad[1:]))


def not_finite(name: str, value: Any, index: tuple[Any, ...]) -> ValueError:
    found = "NaN" if np.isnan(value) else value
    remedy = remedies.for_missing(name) if index else "Give a finite number."
    return ValueError(f"{name} must be finite, but has {found}{locate(index)}. {remedy}")


def per_row(name: str, value: Any, n_rows: int) -> AnyArray:
    array = as_floats(name, value)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {n_rows} rows. Give one value for each row."
        )
    return array.reshape(n_rows)


def row_weights(sample_weight: Any, n_rows: int) -> AnyArray:
    """Scaled to a largest value of one, so that their sum cannot overflow."""
    if sample_weight is None:
        return np.ones(n_rows)
    weight = per_row("sample_weight", sample_weight, n_rows)
    if is_concrete(weight):
        if (bad := first(weight < 0)) is not None:
            raise ValueError(
                f"sample_weight is {weight[bad]}{locate(bad)}. Weights must be non-negative; "
                "a weight of 0 drops a row."
            )
        if not weight.any():
            raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
    return nan_unless(weight >= 0, weight) / weight.max()


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}. Pass True or False; under jit, as a static value.")
    return bool(value)


def nan_unless(valid: AnyArray, values: AnyArray) -> AnyArray:
    """Under a trace nothing can be raised, so bad values are made to spoil the fit visibly."""
    return namespace(valid, values).where(valid, values, np.nan)


def first(flags: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first flag that is set."""
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape))) if flags.any() else None


def length(value: Any) -> int | None:
    """Of a list or of an array's first axis. None for anything else."""
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def locate(index: Any) -> str:
    places = [f"{axis} {place}" for axis, place in zip(("row", "column"), index, strict=False)]
    return " at " + ", ".join(places) if places else ""
