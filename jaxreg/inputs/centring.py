"""Shift data to near zero before anything is squared or rounded, and check its magnitudes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._jax import AnyArray, is_concrete
from jaxreg.inputs.arrays import check_finite
from jaxreg.inputs.frames import column_label

SAMPLE_ROWS, TRACED_SAMPLE_ROWS = 101, 16
# Beyond these, sums of squares overflow or vanish.
LARGEST, SMALLEST = 1e140, 1e-140


def centre_of(values: AnyArray, weight: AnyArray) -> AnyArray:
    """A typical value of each column, among the rows of positive weight.

    A median is not dragged off by an outlier, and leaves a constant column exactly zero. Each fold
    subtracts its own mean later, so the median of a few rows will do.
    """
    if not is_concrete(weight):
        return _mean_about_a_row(values, weight)
    if not is_concrete(values):
        rows = sample_rows(weight, TRACED_SAMPLE_ROWS)
        return _mean_about_a_row(values[rows], np.ones(len(rows)))
    with jax.ensure_compile_time_eval():
        return median_row(np.asarray(values[sample_rows(weight, SAMPLE_ROWS)], np.float64))


def sample_rows(weight: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced among those of positive weight."""
    live = np.flatnonzero(weight > 0)
    return live[np.linspace(0, len(live) - 1, min(len(live), most)).astype(int)]


def median_row(sample: np.ndarray) -> np.ndarray:
    return np.sort(sample, axis=0)[len(sample) // 2]


def _mean_about_a_row(values: AnyArray, weight: AnyArray) -> Array:
    """Under a trace, where a sort would cost more than the fit of a small data set."""
    values, weight = jax.lax.stop_gradient((jnp.asarray(values, float), jnp.asarray(weight)))
    return mean_about(values[jnp.argmax(weight)], values, weight)


def mean_about(anchor: Array, values: Array, weight: Array) -> Array:
    """Exactly the anchor, in a constant column."""
    share = jnp.expand_dims(weight / weight.sum(), range(1, values.ndim))
    return anchor + jnp.sum(share * (values - anchor[None]), 0)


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
    sizes = np.zeros(len(squares))
    sizes[suspects] = np.abs(columns[weight > 0] if is_concrete(weight) else columns).max(0)
    check_sizes(name, sizes, names)


def check_sizes(name: str, sizes: np.ndarray, names: tuple[str, ...] | None = None) -> None:
    """`sizes` are each column's largest distance from its centre."""
    extreme = np.flatnonzero((sizes > LARGEST) | ((sizes > 0) & (sizes < SMALLEST)))
    if extreme.size:
        where = f"Column {column_label(extreme[0], names)} of X" if name == "X" else name
        raise ValueError(
            f"{where} varies on a scale of {sizes[extreme[0]]:.0e}, whose square float64 cannot "
            f"hold safely. Change its units to bring it between {SMALLEST:.0e} and {LARGEST:.0e}."
        )
