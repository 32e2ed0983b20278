"""The columns of a model as users name them, for what is given column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxreg._runtime import AnyArray, namespace

NEEDS_COLUMNS = (
    "This penalty depends on the columns of X, so it has a value only beside them. Pass it to "
    "jaxreg.fit or to jaxreg.objective."
)


class Span(NamedTuple):
    """A slice that can be hashed."""

    start: Any
    stop: Any
    step: Any


def as_selection(columns: Any) -> Any:
    """A tuple of names and places, from one of them, from a list or from a mask. Or a `Span`."""
    if columns is None or isinstance(columns, Span):
        return columns
    if isinstance(columns, slice):
        return Span(columns.start, columns.stop, columns.step)
    given = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    given = given.tolist() if hasattr(given, "tolist") else list(given)  # pyright: ignore[reportAttributeAccessIssue]
    given = [own.item() if isinstance(own, np.generic) else own for own in given]
    return tuple(np.flatnonzero(given).tolist() if set(map(type, given)) == {bool} else given)


@dataclass(frozen=True, eq=False)
class Columns:
    """A *source* is a column of `X` as it was given. Its encoding may have made several of it.

    The arrays also have an entry for each baseline, which the model lacks.
    """

    size: int
    names: Sequence[str] | None = None
    sources: Sequence[str] | None = None  # None if each column is its own.
    source_of: AnyArray = None
    kept: AnyArray = None  # False for a baseline.
    gaps: AnyArray = None  # True for the indicator of missing values.
    categorical: Mapping[str, bool] = field(default_factory=dict)  # With whether it is ordered.

    @cached_property
    def _known(self) -> dict[str, Any]:
        names = self.names or [f"x{j}" for j in range(self.size)]
        found: dict[str, Any] = {name: [place] for place, name in enumerate(names)}
        if self.sources is not None:
            ends = np.cumsum(np.bincount(self.source_of))[:-1]
            found |= zip(
                self.sources, np.split(np.argsort(self.source_of, kind="stable"), ends), strict=True
            )
        return found

    @cached_property
    def _sources(self) -> Sequence[str]:
        return self.sources or list(self._known)

    @property
    def source_names(self) -> list[str]:
        """For each column."""
        if self.sources is None:
            return list(self._known)
        return [self.sources[int(k)] for k in self.source_of[self.kept]]

    def places(self, what: str, name: Any, with_gaps: bool = True) -> np.ndarray:
        """Those of a source, or of one column. A number that names none counts the sources."""
        found, sources = self._known.get(str(name)), self._sources
        if found is None and isinstance(name, int | np.integer) and abs(name + 0.5) < len(sources):
            found = self._known[sources[int(name)]]
        if found is None:
            near = get_close_matches(str(name), sources, 1) or sources
            raise ValueError(
                f"{what} names {name!r}, but X has no such column. Use the name or the place of "
                f"one, such as {near[0]!r}."
            )
        found = np.asarray(found)
        if self.sources is None:
            return found
        if not with_gaps and len(found) > 1:
            found = found[~self.gaps[found]]
        return (np.cumsum(self.kept) - 1)[found[self.kept[found]]]

    def listed(self, selection: Any) -> Sequence[Any]:
        """From what `as_selection` gives. A slice counts the sources."""
        if not isinstance(selection, Span):
            return selection
        if not all(isinstance(own, int | None) for own in selection):
            raise TypeError("A slice of columns counts their places. Give names as a list.")
        return self._sources[slice(*selection)]

    def selected(self, what: str, selection: Any, with_gaps: bool) -> np.ndarray:
        """The places of `listed`, in its order."""
        each = [self.places(what, name, with_gaps) for name in self.listed(selection or ())]
        places = np.concatenate([np.zeros(0, int), *each])
        if not 0 < len(places) == len(set(places)):
            raise ValueError(
                f"{what} is given no column, or one twice. Name each of its columns once."
            )
        return places

    def subset(self, places: np.ndarray) -> "Columns":
        """For a penalty on just these."""
        if self.sources is None:
            return Columns(len(places), [self._sources[int(j)] for j in places])
        own, number = np.flatnonzero(self.kept)[places], {}
        source_of = np.array(
            [number.setdefault(self.sources[k], len(number)) for k in self.source_of[own]]
        )
        names = [(self.names or [])[int(j)] for j in own]
        return Columns(
            len(own),
            names,
            list(number),
            source_of,
            self.kept[own],
            self.gaps[own],
            self.categorical,
        )

    def has_baseline(self, source: str) -> bool:
        return not self.kept[self._known[source][0]]

    def spread(self, what: str, given: Any, usual: float, to_gaps: bool = True) -> Any:
        """One value for each column, from one for some names or for each source.

        Any other is left as it is. Unless `to_gaps`, a number's indicator of gaps gets the `usual`.
        """
        size = (
            len(given) if isinstance(given, list | tuple) else (*getattr(given, "shape", ()), 0)[0]
        )
        if _has_names(given) and (size != self._n_sources or self._are_known(given)):
            return self._from_names(what, dict(cast(Any, given).items()), usual, to_gaps)
        if (
            self.sources is None
            or size == self.size
            or size not in (self._n_sources, len(self.kept))
        ):
            return given
        values = given if isinstance(given, jax.Array) else np.array(list(given))
        if size == len(self.kept):
            return values[self.kept]
        of_numbers = ~np.isin(self.sources, list(self.categorical))[self.source_of]
        own = (to_gaps | ~(self.gaps & of_numbers))[self.kept]
        values = values[self.source_of[self.kept]]
        return values if own.all() else namespace(values).where(own, values, usual)

    def _are_known(self, given: Any) -> bool:
        """A series with an entry for each source may have labels that mean nothing here."""
        return isinstance(given, Mapping) or all(str(name) in self._known for name in given.keys())  # noqa: SIM118

    @property
    def _n_sources(self) -> int:
        return self.size if self.sources is None else len(self.sources)

    def _from_names(
        self, what: str, given: dict[Any, Any], usual: float, to_gaps: bool
    ) -> AnyArray:
        """A level's own value goes before that of its source."""
        which, values = np.zeros(self.size, int), [usual]
        found = {
            name: self.places(what, name, to_gaps or name in self.categorical) for name in given
        }
        for name in sorted(found, key=lambda name: -len(found[name])):
            if np.ndim(value := given[name]) or isinstance(value, str | None):
                raise TypeError(f"{what} is {value!r} for {name!r}. Give one number.")
            if not (to_gaps or len(found[name])):
                raise ValueError(
                    f"{what} names {name!r}, which is the baseline of its column and has no "
                    "coefficient. Name the other levels, or put another level first."
                )
            which[found[name]] = len(values)
            values.append(value)
        return namespace(values).asarray(values, float)[which]


def _has_names(given: Any) -> bool:
    """A mapping, or a pandas series whose index does more than count."""
    if not hasattr(given, "items"):
        return False
    return isinstance(given, Mapping) or list(given.keys()) != list(range(len(given)))
