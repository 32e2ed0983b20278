"""Turn a data frame or a series into numbers, or name the column that holds something else."""

import numbers
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg.inputs.frames import listed
from jaxreg.inputs.remedies import (
    LOOKED_AT,
    NUMERAL,
    are_mostly_numerals,
    for_missing,
    for_stray,
    is_date,
)

MAX_SPELLED_OUT = 60  # Names in a line of code that a message offers.


def is_real(kind: type) -> bool:
    return issubclass(kind, numbers.Real | Decimal | np.bool_) and kind is not np.timedelta64


def frame_numbers(name: str, frame: nw.DataFrame[Any], given: Any) -> np.ndarray:
    """Finite float64, which may be a view of the frame. `given` is the user's own object."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    unusual = [frame.get_column(c) for c, kind in frame.schema.items() if not _is_plain(kind)]
    if strays := {series.name: found for series in unusual if (found := _first_stray(series))}:
        raise TypeError(_describe_strays(name, frame, strays, given))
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
    _check_complete(name, array, frame.columns)
    return array


def series_numbers(name: str, series: nw.Series[Any]) -> np.ndarray:
    check_present(name, series)
    if not _is_plain(series.dtype) and (stray := _first_stray(series, categories=False)):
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


def _is_plain(kind: Any) -> bool:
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
    name: str, frame: nw.DataFrame[Any], strays: dict[str, tuple[int, Any]], given: Any
) -> str:
    column, (row, value) = next(iter(strays.items()))
    schema = frame.schema
    categories = [c for c in strays if schema[c] in (nw.Categorical, nw.Enum)]
    dates = [c for c, (_, found) in strays.items() if c not in categories and is_date(found)]
    labels = [
        c
        for c, (_, found) in strays.items()
        if c in categories or (isinstance(found, str | bytes) and c not in dates)
    ]
    what = "a category" if schema[column] in (nw.Categorical, nw.Enum) else "not a real number"
    parts = [f"{name} has {value!r}{_locate(row, column, frame.columns)}, which is {what}."]
    if len(strays) > 1:
        parts.append(f"In all, {len(strays)} columns are not numeric: {listed(list(strays))}.")
    if labels and name != "X" and (name != "y" or _is_mostly_numerals(frame.get_column(labels[0]))):
        cells = _first_cells(frame.get_column(labels[0]))
        parts.append(for_stray(name, strays[labels[0]][1], cells))
    elif labels and name == "y":
        parts.append("For classes, pass one column, with loss='logistic' or 'multinomial'.")
    elif labels:
        parts += _label_remedies(name, frame, labels, given)
    if dates:
        parts.append(f"Turn dates and durations ({listed(dates)}) into numbers, such as days.")
    if len(labels) + len(dates) < len(strays):
        parts.append("Give each cell one real number, or drop the column.")
    return " ".join(parts)


def _label_remedies(
    name: str, frame: nw.DataFrame[Any], labels: list[str], given: Any
) -> list[str]:
    looked_at = {c: frame.get_column(c) for c in labels[:MAX_SPELLED_OUT]}
    numerals = [c for c, series in looked_at.items() if _is_mostly_numerals(series)]
    keys = [
        c
        for c, series in looked_at.items()
        if c not in numerals and len(set(map(str, series.to_list()))) == len(frame) > 2
    ]
    remedies = []
    if numerals:
        remedies.append(
            f"Text in {listed(numerals)} looks like numbers: convert it, or if these are codes, "
            "encode them with sklearn.preprocessing.OneHotEncoder."
        )
    if keys:
        remedies.append(f"Each row has its own value of {listed(keys)}: drop such identifiers.")
    to_encode = [c for c in labels if c not in keys + numerals]
    if frame.implementation.is_pandas_like() and hasattr(given, "columns"):
        own_label = dict(zip(frame.columns, given.columns, strict=True))
        to_encode = [own_label[c] for c in to_encode]
    if to_encode:
        columns = repr(to_encode) if len(to_encode) <= MAX_SPELLED_OUT else "[...]"
        call = (
            f"{name}.to_dummies({columns})"
            if frame.implementation.is_polars()
            else f"pandas.get_dummies({name}, columns={columns})"
        )
        remedies.append(
            f"Encode text and categories with `{call}`, or with sklearn.preprocessing."
            "OneHotEncoder, which recalls the categories for new rows."
        )
    return remedies


def _is_mostly_numerals(series: nw.Series[Any]) -> bool:
    is_category = series.dtype in (nw.Categorical, nw.Enum)
    return not is_category and are_mostly_numerals(_first_cells(series))


def _first_cells(series: nw.Series[Any]) -> list[Any]:
    return series.drop_nulls().head(LOOKED_AT).to_list()


def _check_complete(name: str, array: np.ndarray, names: list[str]) -> None:
    bad = ~np.isfinite(array)
    if not bad.any():
        return
    row, place = np.unravel_index(np.argmax(bad), bad.shape)
    found = "a missing value (NaN)" if np.isnan(array[row, place]) else array[row, place]
    affected = [names[j] for j in np.flatnonzero(bad.any(0))]
    raise ValueError(
        f"{name} must be finite, but has {found}{_locate(row, names[place], names)}. "
        f"In all, that affects {bad.any(1).sum()} of {len(array)} rows, in {listed(affected)}. "
        + for_missing(name)
    )


def _locate(row: Any, column: str, names: list[str]) -> str:
    return f" at row {row}, column {names.index(column)} ({column!r})"
