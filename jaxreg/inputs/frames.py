"""Read the names and labels of data frames and series, of any library that narwhals knows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

SHOWN_NAMES = 5


class Names(tuple[str, ...]):
    """Column names that recall their frame's library, so that `table` can answer in it."""

    library: str | None

    def __new__(cls, names: Iterable[str], library: str | None = None) -> Self:
        self = super().__new__(cls, names)
        self.library = library
        return self


def as_frame(name: str, value: Any) -> nw.DataFrame[Any] | None:
    """`value` with distinct names that are all text, or None if it is no data frame."""
    if is_pandas_like_dataframe(value):
        names = [str(label) for label in value.columns]
        if repeated := [label for label, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{name} has more than one column named {listed(repeated)}. "
                "Rename them, or drop the copies."
            )
        value = value.set_axis(names, axis=1)
    frame = nw.from_native(value, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame, which holds no data yet. Pass {name}.collect().")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(value: Any) -> nw.Series[Any] | None:
    series = nw.from_native(value, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def column_names(X: Any) -> tuple[str, ...] | None:
    frame = as_frame("X", X)
    return None if frame is None else Names(frame.columns, frame.implementation.value)


def select_columns(X: Any, names: tuple[str, ...] | None) -> Any:
    """A frame's columns of these names, in their order. Anything else is taken by position."""
    frame = None if names is None else as_frame("X", X)
    if frame is None or names is None or tuple(frame.columns) == names:
        return X
    places = {name: place for place, name in enumerate(frame.columns)}
    if missing := [name for name in names if name not in places]:
        known = set(names)
        others = [name for name in places if name not in known]
        raise ValueError(
            f"X lacks {len(missing)} of the {len(names)} columns that were fitted: "
            f"{listed(missing)}. "
            + (f"It has others instead: {listed(others)}. " if others else "")
            + "Encode, add or rename them. The indicator of a category that these rows lack is all "
            "zeros. To match columns by position instead, pass X.to_numpy()."
        )
    return frame[:, [places[name] for name in names]].to_native()


def check_rows_agree(X: Any, **by_row: Any) -> None:
    """Rows are paired by position, so pandas indexes must not pair them otherwise."""
    for name, value in by_row.items():
        if isinstance(value, str) and value in (column_names(X) or ()) and name != "folds":
            raise TypeError(
                f"{name} is the name of a column. Pass the column itself, X[{value!r}], "
                "and drop it from X."
            )
    indexes = [
        (name, value.index)
        for name, value in {"X": X, **by_row}.items()
        if is_pandas_like_dataframe(value) or is_pandas_like_series(value)
    ]
    for place, (name, index) in enumerate(indexes):
        for other, earlier in indexes[:place]:
            if (row := _first_conflict(earlier, index)) is not None:
                here, there = (labels[row : row + 1].tolist()[0] for labels in (earlier, index))
                raise ValueError(
                    f"{other} and {name} have different indexes: row {row} is {here!r} in {other} "
                    f"and {there!r} in {name}. Pass {name}.loc[{other}.index] to pair rows by "
                    f"label, or {name}.to_numpy() to pair them by position."
                )


def _first_conflict(first: Any, second: Any) -> int | None:
    # Unequal lengths get the message about shapes.
    if len(first) != len(second) or first.equals(second):
        return None
    ours, theirs, plain = first.tolist(), second.tolist(), list(range(len(first)))
    # An index of 0, 1, ... only counts rows, unless the other holds those numbers in another order.
    if plain in (ours, theirs) and set(ours) != set(theirs):
        return None
    return next((row for row in plain if not _same(ours[row], theirs[row])), None)


def _same(first: Any, second: Any) -> bool:
    """Sets compare labels without asking pandas.NA for a truth value."""
    return first in {second}


def check_column_options(names: tuple[str, ...] | None, penalty: Any, bounds: Any) -> None:
    """Values for each column go by position, so a series must not label them otherwise."""
    penalties = penalty if isinstance(penalty, list | tuple) else [penalty]
    by_column: list[tuple[str, Any]] = [
        (f"The penalty's {field}", getattr(each, field, None))
        for each in penalties
        for field in ("factor", "groups")
    ]
    by_column += [("bounds", side) for side in bounds] if isinstance(bounds, list | tuple) else []
    for name, value in by_column:
        if names is None or not is_pandas_like_series(value) or len(value) != len(names):
            continue
        labels = tuple(str(label) for label in value.index)
        counts_only = np.array_equal(value.index, range(len(names))) and set(labels) != set(names)
        if labels != names and not counts_only:
            place = next(j for j, label in enumerate(labels) if label != names[j])
            raise ValueError(
                f"{name} has the label {labels[place]!r} where X has the column {names[place]!r}. "
                "Put it in the order of X with .loc[X.columns], or pass its .to_numpy()."
            )


def column_label(place: int, names: Sequence[str] | None) -> str:
    """How a message refers to a column."""
    return str(place) if names is None else repr(names[place])


def listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - SHOWN_NAMES} more" if len(names) > SHOWN_NAMES else ""
    return ", ".join(map(repr, names[:SHOWN_NAMES])) + more
