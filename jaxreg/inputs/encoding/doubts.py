"""Refuse a column of text that is more likely a slip than a set of levels."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.inputs.columns import is_real
from jaxreg.inputs.encoding.cells import Cells, label_of, likeness
from jaxreg.inputs.remedies import NUMERAL, is_date

# Identifiers: at least this share of the cells, and so many, are alone in their level.
LONELY_SHARE, LEAST_LONELY = 0.8, 20
AS_CATEGORY = "X.astype({%r: 'category'}) in pandas, or a cast to pl.Categorical of text"
AS_DECLARED = "declare them, as an ordered pandas Categorical or a polars Enum"


def check_text(cells: Cells) -> None:
    """For a column that is not declared categorical."""
    where = f"The column {cells.name!r} of X"
    if (others := _exceptions(cells, is_date)) is not None:
        raise TypeError(
            f"{where} holds dates, such as {cells.shown(_rest(cells, others)[:2])}. Turn dates "
            "and durations into numbers, such as days, or make the column categorical."
        )
    if (others := _exceptions(cells, _is_numeral)) is not None:
        codes = f"If these are codes, make the column categorical: {AS_CATEGORY % cells.name}."
        if others:
            raise TypeError(
                f"{where} looks like numbers, except for {cells.shown(others)}. Correct those "
                "cells, or read them as missing (na_values in pandas, null_values in polars), so "
                f"that the column is numeric. {codes}"
            )
        texts = [k for k, value in enumerate(cells.values) if isinstance(value, str)]
        texts.sort(key=lambda k: cells.values[k].strip().isdecimal())  # The odd ones first.
        raise TypeError(
            f"{where} looks like numbers, but holds text: {cells.shown(texts)}. Convert it, or "
            f"read the file with its own decimal mark and thousands separator. {codes}"
        )
    if others := [k for k, value in enumerate(cells.values) if not isinstance(value, str)]:
        raise TypeError(
            f"{where} mixes text with other values: {cells.shown(others)}. Correct those cells, or "
            "turn them into text."
        )


def check_levels(cells: Cells, declared: bool) -> None:
    """Levels that were `declared` one by one are meant, as long as their labels differ."""
    alike, counts = defaultdict(list), cells.counts()
    for place, value in enumerate(cells.values):
        alike[label_of(value) if declared else likeness(label_of(value))].append(place)
    lonely = np.flatnonzero(counts == 1)
    many = len(lonely) >= max(LONELY_SHARE * counts.sum(), LEAST_LONELY)
    if not declared and (many or len(lonely) == len(cells.codes) > 2):
        raise ValueError(
            f"The column {cells.name!r} of X looks like identifiers: {len(lonely):,} of its "
            f"{counts.sum():,} cells have a value of their own, such as {cells.shown(lonely)}. "
            f"Drop it, or make it the index. If these are levels, {AS_DECLARED}."
        )
    if twins := [places for places in alike.values() if len(places) > 1]:
        raise ValueError(
            f"The column {cells.name!r} of X has levels that differ only in case, spaces or "
            f"leading zeros: {cells.shown([k for places in twins for k in places])}. Spell each "
            f"level one way, as with .str.strip().str.lower(). If they do differ, {AS_DECLARED}."
        )


def _is_numeral(value: Any) -> bool:
    return bool(NUMERAL.fullmatch(value)) if isinstance(value, str) else is_real(type(value))


def _exceptions(cells: Cells, holds: Callable[[Any], bool]) -> list[int] | None:
    """The values of which it does not hold, if it does of most cells or of most values."""
    found, counts = np.array([holds(value) for value in cells.values], bool), cells.counts()
    mostly = 2 * counts[found].sum() > counts.sum() or 2 * found.sum() > len(found)
    return np.flatnonzero(~found).tolist() if mostly else None


def _rest(cells: Cells, places: list[int]) -> np.ndarray:
    return np.setdiff1d(np.arange(len(cells.values)), places)
