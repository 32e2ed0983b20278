"""The columns of a model as users name them, for what is given column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, namespace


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
            starts = np.flatnonzero(np.diff(self.source_of, prepend=-1))
            found |= zip(self.sources, np.split(np.arange(len(names)), starts[1:]), strict=True)
        return found

    @property
    def source_names(self) -> list[str]:
        """For each column."""
        if self.sources is None:
            return list(self._known)
        return [self.sources[k] for k in self.source_of[self.kept]]

    def places(self, what: str, name: Any, with_gaps: bool = True) -> np.ndarray:
        """Those of a source, or of one column. A number that names none counts the sources."""
        found, sources = self._known.get(str(name)), self.sources or list(self._known)
        if found is None and isinstance(name, int | np.integer) and abs(name + 0.5) < len(sources):
            found = self._known[sources[name]]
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

    def spread(self, what: str, given: Any, usual: float, to_gaps: bool = True) -> Any:
        """One value for each column, from one for some names or for each source.

        Any other is left as it is. Unless `to_gaps`, a number's indicator of gaps gets the `usual`.
        """
        size = (
            len(given) if isinstance(given, list | tuple) else (*getattr(given, "shape", ()), 0)[0]
        )
        if _has_names(given) and (isinstance(given, Mapping) or size != self._n_sources):
            return self._from_names(what, dict(given.items()), usual, to_gaps)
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
