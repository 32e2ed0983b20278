"""Check the bounds on the coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg._runtime.series import as_series
from jaxreg.inputs.arrays import as_numbers, first, length, nan_unless
from jaxreg.inputs.frames import as_frame
from jaxreg.penalties.columns import Columns

Sides = tuple[AnyArray, AnyArray]


def bounds_by_position(bounds: Any, columns: Columns) -> Any:
    """In place of names, or of an entry for each column of a raw frame."""
    if isinstance(bounds, Mapping):
        if bad := [name for name, pair in bounds.items() if length(pair) != 2]:
            raise ValueError(
                f"bounds is {bounds[bad[0]]!r} for {bad[0]!r}. Give a pair, such as (0, None)."
            )
        bounds = tuple({name: pair[k] for name, pair in bounds.items()} for k in (0, 1))
    elif columns.sources and bounds is not None:
        lengths = [length(side) for side in bounds] if length(bounds) == 2 else [length(bounds)]
        if len(columns.sources) in lengths and len(columns.sources) != columns.size:
            bounds = _read(bounds, len(columns.sources))
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        return bounds

    def spread(side: Any, free: float) -> Any:
        if isinstance(side, Mapping):
            side = {name: free if limit is None else limit for name, limit in side.items()}
        return columns.spread("bounds", side, free, to_gaps=False)

    sides = spread(bounds[0], -np.inf), spread(bounds[1], np.inf)
    return bounds if sides[0] is bounds[0] and sides[1] is bounds[1] else sides


def as_bounds(bounds: Any, n_columns: int) -> Sides:
    """From `(lower, upper)`, or from such a pair for each column."""
    lower, upper = _read((None, None) if bounds is None else bounds, n_columns)
    valid = leave_room(lower, upper)
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"bounds leave column {bad[0]} no value: lower is {lower[bad]} and upper is "
            f"{upper[bad]}. Give lower <= upper, with None, -inf or inf for no bound."
        )
    return nan_unless(valid, lower), upper


def _read(bounds: Any, n_columns: int) -> Sides:
    if as_frame("bounds", bounds) is not None:
        raise TypeError("bounds is a data frame. Pass two of its series, as (lower, upper).")
    may_be_pairs = length(bounds) == n_columns and all(length(item) == 2 for item in bounds)
    if length(bounds) == 2:
        return _two_by_two(bounds) if may_be_pairs else _sides(bounds, n_columns)
    if may_be_pairs:
        return _pairs(bounds)
    raise ValueError(
        "bounds must be a pair, (lower, upper), each a number or one a column, or else a list "
        f"with such a pair of numbers for each of the {n_columns} columns."
    )


def _two_by_two(bounds: Any) -> Sides:
    """Two sides for two columns look just like a pair for each."""
    sides, pairs = _sides(bounds, 2), _pairs(bounds)
    has_tuples, known = any(isinstance(item, tuple) for item in bounds), is_concrete(sides)
    # Equal lists, read as sides, would leave nothing to fit.
    repeats = known and isinstance(next(iter(bounds)), list) and np.array_equal(*sides)
    if isinstance(bounds, tuple) and not has_tuples and not repeats:
        return sides
    if known:
        if not leave_room(*sides).all() or np.array_equal(sides, pairs):
            return pairs
        if not leave_room(*pairs).all():
            # In a list of tuples that is a slip, which the other reading would hide.
            return pairs if isinstance(bounds, list) and has_tuples else sides
    raise ValueError(
        "X has two columns, so bounds may be (lower, upper) or a pair for each column. Say which "
        "with a tuple of two arrays: (np.array([lower_0, lower_1]), np.array([upper_0, upper_1]))."
    )


def _pairs(bounds: Any) -> Sides:
    return _sides(zip(*bounds, strict=True), len(bounds))


def _sides(bounds: Any, n_columns: int) -> Sides:
    def side(name: str, value: Any, free: float) -> AnyArray:
        if (series := as_series(value)) is not None:
            value = series.to_list()
        elif isinstance(value, np.ndarray) and value.dtype == object:
            value = value.tolist()
        if isinstance(value, list | tuple):
            value = [free if limit is None else limit for limit in value]
        array = as_numbers(f"The {name} of bounds", free if value is None else value)
        if array.shape not in ((), (n_columns,)):
            raise ValueError(
                f"The {name} of bounds has shape {array.shape}, but X has {n_columns} columns. "
                "Give one number, or one for each column."
            )
        return namespace(array).broadcast_to(array, (n_columns,))

    lower, upper = bounds
    return side("lower", lower, -np.inf), side("upper", upper, np.inf)


def leave_room(lower: AnyArray, upper: AnyArray) -> AnyArray:
    return (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
