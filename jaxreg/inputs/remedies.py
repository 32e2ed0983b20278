"""Choose the advice for a value that is missing or is no number, by its cause."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from itertools import islice
from typing import Any

import numpy as np

BY_ROW = (
    "X",
    "y",
    "sample_weight",
    "offset",
    "folds",
    "outer_folds",
    "rows",
    "time",
    "event",
    "start",
    "strata",
)
# A number as a spreadsheet writes it: "1,200.50", "$120", "(3.5)", "12%" or "70 kg".
NUMERAL = re.compile(
    r"\s*\(?[-+]?([A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )?\s*[-+]?\.?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?"
    r"\s*([%$€£¥₹kKM]|(?<=\s)[^\W\d]{1,4})?\)?\s*"
)
WRITTEN_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4})([ T].*)?")
FOR_CLASSES = "For classes, pass loss='logistic' or 'multinomial'. Other losses take numbers."
LOOKED_AT = 100  # Cells that tell what a column of text holds.


def for_missing(name: str) -> str:
    if name == "X":
        return (
            "Drop the rows with missing or infinite values, or fill those values in. For gaps, fit "
            "with missing='fill': a number gets its column's median and an indicator, and a "
            "category a level of its own."
        )
    if name.partition("[")[0] in BY_ROW:
        return "Drop the rows with missing or infinite values, or fill those values in."
    return "Give a value in its place."


def for_stray(name: str, value: Any, column: Iterable[Any]) -> str:
    """`value` is in `column`, and is neither missing nor a real number."""
    if is_date(value):
        return "Turn dates and durations into numbers, such as days."
    if isinstance(value, Mapping | np.void):
        return "Make a pandas or polars data frame of these records."
    if not isinstance(value, str | bytes) and not is_interval(value):
        return "Give each cell one real number."
    if are_mostly_numerals(column):
        if are_mostly_numerals([value]):
            remedy = "This text looks like numbers: strip any symbols and separators"
        else:
            remedy = "The rest of its column looks like numbers: correct it or drop its row"
        return f"{remedy}, and convert the column, as pandas.to_numeric does."
    if name == "y":
        return FOR_CLASSES
    if name.startswith("X"):
        return "Give numbers there. Text and categories are fitted only from a data frame."
    return "Give numbers."


def is_date(value: Any) -> bool:
    if isinstance(value, str):
        return bool(WRITTEN_DATE.fullmatch(value))
    return isinstance(value, date | time | timedelta | np.datetime64 | np.timedelta64)


def is_interval(value: Any) -> bool:
    """As `pandas.cut` makes them."""
    return all(hasattr(value, part) for part in ("left", "right", "closed"))


def are_mostly_numerals(column: Iterable[Any]) -> bool:
    """As a column is when one cell of a file says "n/a", or its numbers have commas."""
    cells = [c.decode("latin-1") if isinstance(c, bytes) else c for c in islice(column, LOOKED_AT)]
    return 2 * sum(bool(NUMERAL.fullmatch(str(cell))) for cell in cells) > len(cells)
