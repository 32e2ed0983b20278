"""Find a frame's levels, gaps and medians, among its rows of positive weight."""

from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg._runtime import is_concrete
from jaxreg._runtime.series import category_order
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.columns import frame_numbers, is_plain
from jaxreg.inputs.encoding.cells import cells_of, holds_levels, is_category, label_of, sources_of
from jaxreg.inputs.encoding.doubts import check_levels, check_text
from jaxreg.inputs.encoding.terms import Encoding, Term
from jaxreg.inputs.frames import as_frame, listed
from jaxreg.inputs.matrices import as_matrix


def learn(X: Any, missing: Any, sample_weight: Any) -> Encoding | None:
    """With an indicator for every level. None if `X` holds only numbers, which are not filled."""
    if missing is not None and (not isinstance(missing, str) or missing not in ("error", "fill")):
        raise ValueError(f"missing is {missing!r}. Pass 'error' or 'fill'.")
    fills = missing == "fill"
    given = sources_of(X) if fills else as_frame("X", X)
    if given is None and fills:
        as_matrix(X)
        raise TypeError(
            f"missing='fill' takes a data frame or a NumPy array, but X is a {type(X).__name__}. "
            "Fill its gaps first, or convert it."
        )
    if given is None or len(given.shape) != 2 or 0 in given.shape:
        return None
    if isinstance(given, np.ndarray):
        names, labelled = [f"x{j}" for j in range(given.shape[1])], {}
    else:
        unusual = (given.get_column(c) for c, kind in given.schema.items() if not is_plain(kind))
        names, labelled = given.columns, {own.name: own for own in unusual if holds_levels(own)}
    if not (fills or labelled):
        return None
    weight = row_weights(sample_weight, len(given))
    weight = weight if is_concrete(weight) else np.ones(len(given))
    terms = {name: _of_levels(series, weight > 0, fills) for name, series in labelled.items()}
    if fills:
        places = [place for place, name in enumerate(names) if name not in labelled]
        numbers = (
            given if isinstance(given, np.ndarray) else frame_numbers("X", given[:, places], True)
        )
        for place, values in zip(places, numbers.T, strict=True):
            terms[names[place]] = _of_numbers(names[place], values, weight)
    encoding = Encoding(tuple(terms.get(name, Term(name)) for name in names))
    if repeated := [name for name, count in Counter(encoding.names).items() if count > 1]:
        raise ValueError(
            f"Two columns of the encoded X would be named {listed(repeated)}. "
            "Rename that column or that level."
        )
    return encoding


def _of_levels(series: nw.Series[Any], live: np.ndarray, fills: bool) -> Term:
    cells, declared = cells_of(series), category_order(series.to_native())
    if not is_category(series):
        check_text(cells)
    check_levels(cells, declared is not None)
    seen = [value for value, count in zip(cells.values, cells.counts(live), strict=True) if count]
    # A pandas categorical has an order even if it is not ordered, by which users pick a baseline.
    order = declared
    if order is None and is_category(series) and series.implementation.is_pandas_like():
        order = series.cat.get_categories().to_list()
    labels, numeric = set(map(label_of, seen)), all(isinstance(own, int | float) for own in seen)
    levels = [
        own for own in map(label_of, sorted(seen) if order is None else order) if own in labels
    ]
    has_gaps = fills and bool(np.any(live & (cells.codes < 0)))
    return Term(series.name, tuple(levels), has_gaps, ordered=declared is not None or numeric)


def _of_numbers(name: str, values: np.ndarray, weight: np.ndarray) -> Term:
    known = np.isfinite(values) & (weight > 0)
    has_gaps = bool(np.any(np.isnan(values) & (weight > 0)))
    median = _median(values[known], weight[known]) if known.any() else 0.0
    return Term(name, None, has_gaps, median)


def _median(values: np.ndarray, weight: np.ndarray) -> float:
    """That of rows repeated by their weights."""
    if np.all(weight == weight[0]):
        return float(np.median(values))
    order = np.argsort(values)
    shares = np.cumsum(weight[order]) / weight.sum()
    return float(values[order[np.searchsorted(shares, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())
