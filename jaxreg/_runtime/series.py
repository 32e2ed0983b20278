"""One column of any data frame library that narwhals knows."""

from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow

PLAIN = np.ndarray | jax.Array | int | float | None  # narwhals is slow to rule these out.


def as_series(value: Any) -> nw.Series[Any] | None:
    if isinstance(value, PLAIN):
        return None
    if (pyarrow := get_pyarrow()) is not None and isinstance(value, pyarrow.Array):
        value = pyarrow.chunked_array([value])
    series = nw.from_native(value, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def category_order(column: Any) -> list[Any] | None:
    """The labels of an ordered categorical or an enum, first to last. None for other kinds."""
    kind: Any = getattr(column, "dtype", None)
    if getattr(kind, "ordered", False):  # Of pandas: a series, an index or a bare Categorical.
        return kind.categories.tolist()
    if (series := as_series(column)) is None:
        return None
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    arrow = getattr(kind, "pyarrow_dtype", None) or getattr(series.to_native(), "type", None)
    return series.cat.get_categories().to_list() if getattr(arrow, "ordered", False) else None
