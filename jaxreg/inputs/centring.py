"""Shift data to near zero before anything is squared or rounded, and check its magnitudes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, is_concrete, namespace, program, to_host
from jaxreg.inputs.arrays import check_finite
from jaxreg.inputs.frames import column_label

SAMPLE_ROWS = 101  # Their median is within about an eighth of a standard deviation.
# Beyond these, sums of squares overflow or vanish.
LARGEST, SMALLEST = 1e140, 1e-140


def centre_of(values: AnyArray, weight: AnyArray) -> AnyArray:
    """A typical value of each column, among the rows of positive weight.

    A median is not dragged off by an outlier, and leaves a constant column exactly zero. Each fold
    subtracts its own mean later, so the median of a few rows will do.
    """
    if not is_concrete(values, weight):
        return median_of_medians(jnp.asarray(values, float)[nine_rows(weight)])
    with jax.ensure_compile_time_eval():
        return median_row(np.asarray(values[sample_rows(weight, SAMPLE_ROWS)], np.float64))


def anchors_of(X: AnyArray) -> AnyArray:
    """The point of each column's range that is nearest to zero."""
    xp = namespace(X)
    anchors = xp.clip(0, X.min(0), X.max(0))
    anchors = xp.where(xp.isfinite(anchors), anchors, 0)
    return anchors if xp is np else jax.lax.stop_gradient(anchors)


def sample_rows(weight: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced among those of positive weight."""
    live = np.flatnonzero(weight > 0)
    return live[np.linspace(0, len(live) - 1, min(len(live), most)).astype(int)]


def median_row(sample: np.ndarray) -> np.ndarray:
    return np.sort(sample, axis=0)[len(sample) // 2]


def nine_rows(weight: AnyArray) -> AnyArray:
    """As `sample_rows`, for weights that may be traced."""
    xp = np if is_concrete(weight) else jnp
    n_live = xp.cumsum(xp.asarray(weight) > 0)
    ranks = (np.linspace(0, 1, 9) * n_live[-1]).astype(n_live.dtype).clip(0, n_live[-1] - 1)
    return xp.argmax(n_live[None] > ranks[:, None], 1)


def median_of_medians(nine: Array) -> Array:
    """Under a trace, where a sort would cost more than the fit of a small data set."""

    def median(a: Array, b: Array, c: Array) -> Array:
        return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))

    return median(*median(*jax.lax.stop_gradient(nine).reshape(3, 3, *nine.shape[1:])))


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
    live = weight > 0 if is_concrete(weight) else np.ones(len(weight), bool)
    sizes = np.zeros(len(squares))
    if isinstance(shifted, Array):
        live = np.pad(live, (0, len(shifted) - len(live)))
        sizes[suspects] = to_host(_largest(shifted, live))[suspects]
    else:
        sizes[suspects] = np.abs(shifted[: len(weight), suspects][live]).max(0)
    check_sizes(name, sizes, names)


@program(once=True)
def _largest(values: Array, live: AnyArray) -> Array:
    return jnp.max(jnp.abs(values), 0, where=live[:, None], initial=0)


def check_sizes(name: str, sizes: np.ndarray, names: tuple[str, ...] | None = None) -> None:
    """`sizes` are each column's largest distance from its centre."""
    extreme = np.flatnonzero((sizes > LARGEST) | ((sizes > 0) & (sizes < SMALLEST)))
    if extreme.size:
        where = f"Column {column_label(extreme[0], names)} of X" if name == "X" else name
        raise ValueError(
            f"{where} varies on a scale of {sizes[extreme[0]]:.0e}, whose square float64 cannot "
            f"hold safely. Change its units to bring it between {SMALLEST:.0e} and {LARGEST:.0e}."
        )
