"""Read the names and labels of data frames and series, of any library that narwhals knows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Number
from typing import Any, Self

import narwhals.stable.v2 as nw
from narwhals.dependencies import get_pandas, is_pandas_like_dataframe, is_pandas_like_series

from jaxreg._runtime.series import PLAIN, category_order
from jaxreg.penalties.base import Sum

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
    if isinstance(value, PLAIN):
        return None
    if name == "X" and _are_rows(value, is_pandas_like_series):
        value = get_pandas().DataFrame(list(value))  # Lines the rows up by their labels.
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


def _are_rows(value: Any, is_row: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(is_row, value))


def _as_given(value: Any) -> Any:
    """What was passed to `shard_rows` or to `survival`."""
    ours = type(value).__module__.startswith("jaxreg.")
    return vars(value).get("_given", value) if ours else value


def column_names(X: Any) -> tuple[str, ...] | None:
    frame = as_frame("X", _as_given(X))
    return None if frame is None else Names(frame.columns, frame.implementation.value)


def select_columns(X: Any, names: tuple[str, ...] | None) -> Any:
    """The columns of these names, in their order. Those without names are taken by position."""
    if names is None:
        return X
    if _as_given(X) is not X and column_names(X) not in (None, names):
        raise ValueError(
            f"X does not have just the columns that were fitted, in their order: {listed(names)}. "
            "Select them before shard_rows, as frame[list(fit.feature_names)]."
        )
    if _are_rows(X, lambda row: isinstance(row, tuple) and hasattr(row, "_fields")):
        places = {kind: _places(kind._fields, names) for kind in set(map(type, X))}
        return [[row[place] for place in places[type(row)]] for row in X]
    if (frame := as_frame("X", X)) is None or tuple(frame.columns) == names:
        return X
    return frame[:, _places(frame.columns, names)].to_native()


def _places(given: Sequence[str], names: tuple[str, ...]) -> list[int]:
    places = {name: place for place, name in enumerate(given)}
    if missing := [name for name in names if name not in places]:
        known = set(names)
        others = [name for name in places if name not in known]
        raise ValueError(
            f"X lacks {len(missing)} of the {len(names)} columns that were fitted: "
            f"{listed(missing)}. "
            + (f"It has others instead: {listed(others)}. " if others else "")
            + "Add or rename them. To match columns of numbers by position instead, pass "
            "X.to_numpy()."
        )
    return [places[name] for name in names]


def output_names(y: Any) -> tuple[str, ...] | None:
    """Of a frame's targets or classes, unless they only count its columns."""
    frame = as_frame("y", y)
    names = () if frame is None else tuple(frame.columns)
    return names if len(names) > 1 and not _are_places(names) else None


def _are_places(names: Sequence[str]) -> bool:
    return list(names) == [str(place) for place in range(len(names))]


def match_outputs(name: str, value: Any, labels: Sequence[Any] | None) -> Any:
    """A frame with a column for each class or target, in the order of their `labels`.

    An offset whose names are none of the labels says nothing about them, and is taken by position.
    """
    frame = None if labels is None else as_frame(name, value)
    if frame is None or labels is None or len(frame.columns) != len(labels):
        return value
    given, wanted = frame.columns, [str(label) for label in labels]
    if set(given) == set(wanted):
        return frame[:, [given.index(label) for label in wanted]].to_native()
    if (name == "y" or set(given) & set(wanted)) and not _are_places(given):
        raise ValueError(
            f"{name} has the columns {listed(given)}, but the classes or targets are "
            f"{listed(wanted)}. Rename them, or pass {name}.to_numpy() to match them by position."
        )
    return value


def check_rows_agree(X: Any, **by_row: Any) -> None:
    """Rows are paired by position, so pandas indexes must not pair them otherwise."""
    for name, value in by_row.items():
        if isinstance(value, str) and value in (column_names(X) or ()) and name != "folds":
            raise TypeError(
                f"{name} is the name of a column. Pass the column itself, X[{value!r}], "
                "and drop it from X."
            )
    given = {name: _as_given(value) for name, value in {"X": X, **by_row}.items()}
    indexes = [
        (name, value.index)
        for name, value in given.items()
        if is_pandas_like_dataframe(value) or is_pandas_like_series(value)
    ]
    for place, (name, index) in enumerate(indexes):
        for other, earlier in indexes[:place]:
            if (row := _first_conflict(earlier, index)) is not None:
                here, there = (labels[row : row + 1].tolist()[0] for labels in (earlier, index))
                by_label = (
                    f"Pass {name}.loc[{other}.index] to pair rows by label, or"
                    if index.is_unique and set(earlier.tolist()) <= set(index.tolist())
                    else "Their labels do not match one to one. Take the same rows of both, or pass"
                )
                raise ValueError(
                    f"{other} and {name} have different indexes: row {row} is {here!r} in {other} "
                    f"and {there!r} in {name}. {by_label} {name}.to_numpy() to pair them by "
                    "position."
                )


def _first_conflict(first: Any, second: Any) -> int | None:
    # Unequal lengths get the message about shapes.
    if len(first) != len(second) or first.equals(second):
        return None
    ours, theirs, plain = first.tolist(), second.tolist(), list(range(len(first)))
    # An index of 0, 1, ... only counts rows, unless all the other's labels are among its numbers.
    if plain in (ours, theirs) and len({*ours, *theirs}) > len(plain):
        return None
    if _counts_for(ours, theirs) or _counts_for(theirs, ours):
        return None
    return next((row for row in plain if not _same(ours[row], theirs[row])), None)


def _counts_for(numbers: list[Any], labels: list[Any]) -> bool:
    """What a fold leaves of 0, 1, ... still only counts rows, beside names or dates."""
    if set(map(type, numbers)) != {int} or any(isinstance(label, Number) for label in labels):
        return False
    return numbers == sorted(set(numbers)) and set(map(str, numbers)).isdisjoint(labels)


def _same(first: Any, second: Any) -> bool:
    """Sets compare labels without asking pandas.NA for a truth value."""
    return first in {second}


def check_column_options(names: tuple[str, ...] | None, penalty: Any, bounds: Any) -> None:
    """Values for each column go by position, so a series must not label them otherwise."""
    by_column: list[tuple[str, Any]] = []
    every = list(penalty) if isinstance(penalty, list | tuple) else [penalty]
    for each in every:
        every += each.terms if isinstance(each, Sum) else ()
        field = "groups" if hasattr(each, "groups") else "factor"  # A group's factor goes by name.
        by_column.append((f"The penalty's {field}", getattr(each, field, None)))
    if isinstance(bounds, list | tuple) and len(bounds) == 2:
        by_column += [("bounds", side) for side in bounds]
    elif is_pandas_like_series(bounds) and any(isinstance(b, list | tuple) for b in bounds):
        by_column.append(("bounds", bounds))
    owner = "X"
    for name, value in by_column:
        check_order(name, value, names, owner)
        if names is None and is_pandas_like_series(value) and not _only_counts(value.index):
            # `X` has no names, but these must still agree with one another.
            names, owner = tuple(map(str, value.index)), name.replace("The", "the")


def check_order(name: str, value: Any, names: Sequence[str] | None, owner: str = "X") -> None:
    """`value` has an entry for each of the columns of `owner`, which has these `names`."""
    if names is None or not is_pandas_like_series(value) or len(value) != len(names):
        return
    labels = [str(label) for label in value.index]
    if labels == list(names) or (_only_counts(value.index) and set(labels) != set(names)):
        return
    place = next(j for j, label in enumerate(labels) if label != names[j])
    if set(labels) != set(names):
        remedy = f"Give it the names that {owner} has"
    elif owner in ("X", "y"):
        remedy = f"Put it in the order of {owner} with .loc[{owner}.columns]"
    else:
        remedy = "Put both in the order of the columns of X"
    raise ValueError(
        f"{name} has the label {labels[place]!r} where {owner} has the column {names[place]!r}. "
        f"{remedy}, or pass its .to_numpy()."
    )


def _only_counts(index: Any) -> bool:
    return index.tolist() == list(range(len(index)))


def label_order(y: Any) -> list[Any] | None:
    """The `category_order` of a column, or the one that all columns of a frame share."""
    if (frame := as_frame("y", y)) is None:
        return category_order(y)
    orders = [category_order(frame.get_column(name).to_native()) for name in frame.columns]
    if any(order != orders[0] for order in orders):
        raise ValueError(
            "The columns of y put their labels in different orders, but one fit has one list of "
            "classes. Give them the same ordered type, or fit each on its own."
        )
    return orders[0] if orders else None


def column_label(place: int, names: Sequence[str] | None) -> str:
    """How a message refers to a column."""
    return str(place) if names is None else repr(names[place])


def listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - SHOWN_NAMES} more" if len(names) > SHOWN_NAMES else ""
    return ", ".join(map(repr, names[:SHOWN_NAMES])) + more
