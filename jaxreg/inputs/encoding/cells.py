"""Read a column of text or categories as its distinct values, and one code for each row."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.columns import is_plain, is_real
from jaxreg.inputs.frames import SHOWN_NAMES, as_frame


class Cells(NamedTuple):
    name: str
    values: list[Any]  # In the order of their first rows.
    codes: np.ndarray  # Each row's place among them, or -1 for a gap.

    def counts(self, live: Any = True) -> np.ndarray:
        """Of each value, among the `live` rows."""
        return np.bincount(self.codes[(self.codes >= 0) & live], minlength=len(self.values))

    def shown(self, places: Sequence[int] | np.ndarray) -> str:
        """Some values, each with its first row."""
        some = (
            f"{self.values[k]!r} at row {np.argmax(self.codes == k)}" for k in places[:SHOWN_NAMES]
        )
        return ", ".join(some) + f" and {len(places) - SHOWN_NAMES:,} more" * (
            len(places) > SHOWN_NAMES
        )


def is_category(series: nw.Series[Any]) -> bool:
    return series.dtype in (nw.Categorical, nw.Enum)


def holds_levels(series: nw.Series[Any]) -> bool:
    if is_plain(series.dtype) or series.dtype.is_temporal():
        return False
    if is_category(series) or series.dtype == nw.String:
        return not series.is_null().all()
    return any(issubclass(kind, str) for kind in set(map(type, series.to_list())))


def cells_of(series: nw.Series[Any]) -> Cells:
    """A blank cell is a gap, as spreadsheets and readers disagree on which it is."""
    present, cells = ~series.is_null().to_numpy().astype(bool), series.drop_nulls().to_list()
    try:
        distinct = dict.fromkeys(cells, -1)
    except TypeError as error:
        raise TypeError(
            f"The column {series.name!r} of X holds lists or the like. Give each cell one number "
            "or one label, or drop the column."
        ) from error
    values = [value for value in distinct if not _is_gap(value)]
    distinct.update((value, place) for place, value in enumerate(values))
    codes = np.full(len(series), -1, np.int32)
    codes[present] = np.fromiter(map(distinct.__getitem__, cells), np.int32, len(cells))
    return Cells(series.name, values, codes)


def _is_gap(value: Any) -> bool:
    return (
        not value.strip()
        if isinstance(value, str)
        else isinstance(value, float) and math.isnan(value)
    )


def label_of(value: Any) -> str:
    """A whole number has one label, though a gap may have made floats of its column."""
    is_whole = is_real(type(value)) and not isinstance(value, bool | np.bool_) and value % 1 == 0
    return str(int(value) if is_whole else value)


def likeness(label: str) -> str:
    """The same for labels that differ only in case, in spaces, or in how a number is written."""
    bare = "".join(unicodedata.normalize("NFKC", label).casefold().split())
    return bare.lstrip("0") if bare.isdecimal() else bare


def sources_of(X: Any) -> nw.DataFrame[Any] | np.ndarray | None:
    """A frame, or a NumPy array whose columns go by position. None for any other kind of `X`."""
    if (frame := as_frame("X", X)) is not None:
        return frame
    is_array = type(X) is np.ndarray or isinstance(X, list | tuple | np.ma.MaskedArray)
    return _with_gaps(X) if is_array else None


def _with_gaps(X: Any) -> np.ndarray:
    cells: Any = np.ma.array(X, dtype=None if hasattr(X, "dtype") else object)
    if cells.dtype.kind not in "biuf":
        cells = np.where(
            np.equal(cells.data, np.array(None)), np.nan, cells.astype(object).filled(np.nan)
        )
        return np.asarray(as_real("X", cells))
    return cells.astype(np.float64, copy=False).filled(np.nan)
