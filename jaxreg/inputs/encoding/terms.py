"""What a fit recalls of a raw frame, so that it can read new rows in the same way."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxreg.penalties.columns import Columns

GAP = "(missing)"


class Term(NamedTuple):
    """One column of the frame."""

    name: str
    levels: tuple[str, ...] | None = None  # None for numbers.
    has_gaps: bool = False  # Then they have an indicator, which comes last.
    median: float | None = None  # Of numbers, if their gaps are filled.
    has_baseline: bool = False  # The first level has no indicator.
    ordered: bool = False  # The order of its levels was given, and is no mere sorting of text.

    @property
    def all_names(self) -> list[str]:
        """Of its columns, with that of a baseline."""
        own = [self.name] if self.levels is None else [f"{self.name}={k}" for k in self.levels]
        return own + [f"{self.name}={GAP}"] * self.has_gaps

    @property
    def size(self) -> int:
        """With a baseline."""
        return (1 if self.levels is None else len(self.levels)) + self.has_gaps


@dataclass(frozen=True)
class Encoding:
    terms: tuple[Term, ...]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for term in self.terms for name in term.all_names[term.has_baseline :])

    @property
    def baselines(self) -> list[str]:
        return [term.all_names[0] for term in self.terms if term.has_baseline]

    @property
    def spans(self) -> list[range]:
        """The columns of each term."""
        ends = np.cumsum([term.size - term.has_baseline for term in self.terms]).tolist()
        return list(map(range, [0, *ends], ends))

    @property
    def columns(self) -> Columns:
        terms, sizes = self.terms, np.array([term.size for term in self.terms])
        kept, gaps = np.ones(sizes.sum(), bool), np.zeros(sizes.sum(), bool)
        kept[np.cumsum(sizes) - sizes] = [not term.has_baseline for term in terms]
        gaps[np.cumsum(sizes) - 1] = [term.has_gaps for term in terms]
        return Columns(
            int(kept.sum()),
            tuple(name for term in terms for name in term.all_names),
            self.sources,
            np.repeat(np.arange(len(terms)), sizes),
            kept,
            gaps,
            {term.name: term.ordered for term in terms if term.levels is not None},
        )
