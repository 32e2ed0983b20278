"""Turn a data frame or a series into numbers, or name the column that holds something else."""

import numbers
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg.inputs.frames import listed
from jaxreg.inputs.remedies import FOR_CLASSES, LOOKED_AT, NUMERAL, for_missing, for_stray


def is_real(kind: type) -> bool:
    return issubclass(kind, numbers.Real | Decimal | np.bool_) and kind is not np.timedelta64


def frame_numbers(name: str, frame: nw.DataFrame[Any], keeps_gaps: bool = False) -> np.ndarray:
    """Float64, which may be a view of the frame. It is finite, but for any gaps that it keeps."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    unusual = [frame.get_column(c) for c, kind in frame.schema.items() if not is_plain(kind)]
    if strays := {series.name: found for series in unusual if (found := _first_stray(series))}:
        raise TypeError(_describe_strays(name, frame, strays))
    if unusual:
        backend = frame.implementation
        frame = frame.with_columns(
            nw.new_series(series.name, _with_nan(series), backend=backend) for series in unusual
        )
    if frame.implementation.is_pandas_like():
        # pandas converts whole blocks, where narwhals would take a wide frame column by column.
        array = frame.to_native().to_numpy(np.float64)
    else:
        array = frame.select(nw.all().cast(nw.Float64)).to_numpy()
    if not np.isfinite(array).all():
        if (infinite := np.isinf(array)).any():
            row, place = np.unravel_index(np.argmax(infinite), array.shape)
            raise ValueError(
                f"{name} must be finite, but has {array[row, place]} at row {row} of "
                f"{frame.columns[place]!r}. Correct that cell, or drop its row."
            )
        check_complete(name, np.isnan(array) & (not keeps_gaps), frame.columns)
    return array


def series_numbers(name: str, series: nw.Series[Any]) -> np.ndarray:
    check_present(name, series)
    if not is_plain(series.dtype) and (stray := _first_stray(series, categories=False)):
        row, value = stray
        remedy = for_stray(name, value, _first_cells(series))
        raise TypeError(
            f"{name} has {value!r} at row {row}{_of(series)}, which is not a real number. {remedy}"
        )
    return np.asarray(series.to_numpy(), np.float64)


def check_present(name: str, series: nw.Series[Any]) -> None:
    """Each library and dtype has its own mark for a gap, which NumPy might take for a label."""
    missing = series.is_null().to_numpy().astype(bool)
    if missing.any():
        raise ValueError(
            f"{name} has a missing value at row {missing.argmax()}{_of(series)}, and "
            f"{missing.sum()} in all. {for_missing(name)}"
        )


def _of(series: nw.Series[Any]) -> str:
    return "" if series.name in (None, "") else f" of {series.name!r}"


def is_plain(kind: Any) -> bool:
    return kind.is_numeric() or kind == nw.Boolean


def _with_nan(series: nw.Series[Any]) -> np.ndarray:
    present = ~series.is_null().to_numpy().astype(bool)
    values = np.full(len(series), np.nan)
    values[present] = series.drop_nulls().to_numpy()
    return values


def _first_stray(series: nw.Series[Any], categories: bool = True) -> tuple[int, Any] | None:
    """The first value that is no number, with its row. A category's number is only a label.

    One bad cell in a file turns its whole column into text, so numerals are blamed last.
    """
    is_category = categories and series.dtype in (nw.Categorical, nw.Enum)
    cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
    numeral = None
    for row, (value, missing) in enumerate(cells):
        if not missing and (is_category or not is_real(type(value))):
            if is_category or not (isinstance(value, str) and NUMERAL.fullmatch(value)):
                return row, value
            numeral = numeral or (row, value)
    return numeral


def _describe_strays(
    name: str, frame: nw.DataFrame[Any], strays: dict[str, tuple[int, Any]]
) -> str:
    column, (row, value) = next(iter(strays.items()))
    series = frame.get_column(column)
    what = "a category" if series.dtype in (nw.Categorical, nw.Enum) else "not a real number"
    parts = [f"{name} has {value!r} at row {row} of {column!r}, which is {what}."]
    if len(strays) > 1:
        parts.append(f"In all, {len(strays)} columns are not numeric: {listed(list(strays))}.")
    remedy = for_stray(name, value, _first_cells(series))
    if name == "y" and (remedy == FOR_CLASSES or what == "a category"):
        remedy = "For classes, pass one column, with loss='logistic' or 'multinomial'."
    elif what == "a category":
        remedy = "Give numbers in that column."
    return " ".join([*parts, remedy])


def _first_cells(series: nw.Series[Any]) -> list[Any]:
    return series.drop_nulls().head(LOOKED_AT).to_list()


def check_complete(name: str, gaps: np.ndarray, names: list[str]) -> None:
    if gaps.any():
        row, place = np.unravel_index(np.argmax(gaps), gaps.shape)
        affected = [names[j] for j in np.flatnonzero(gaps.any(0))]
        raise ValueError(
            f"{name} has a missing value (NaN) at row {row} of {names[place]!r}. In all, that "
            f"affects {gaps.any(1).sum()} of {len(gaps)} rows, in {listed(affected)}. "
            + for_missing(name)
        )
