"""Turn raw rows into the columns of an encoding."""

from typing import Any

import numpy as np

from jaxreg._runtime import is_concrete
from jaxreg.inputs.arrays import check_finite, row_weights
from jaxreg.inputs.columns import check_complete, frame_numbers
from jaxreg.inputs.encoding.cells import Cells, cells_of, label_of, likeness, sources_of
from jaxreg.inputs.encoding.terms import Encoding, Term
from jaxreg.inputs.frames import listed, select_columns
from jaxreg.inputs.matrices import Matrix, as_matrix
from jaxreg.inputs.matrices.coded import Coded, Codes

# Indicators are written out only where that takes little room, as dense products are then faster.
MOST_WRITTEN_ENTRIES, MOST_WRITTEN_GROWTH = 2**22, 3


def encoded(X: Any, encoding: Encoding, unseen: str, sample_weight: Any) -> Matrix:
    terms, spans = encoding.terms, encoding.spans
    numeric = [k for k, term in enumerate(terms) if term.levels is None]
    labelled = [k for k, term in enumerate(terms) if term.levels is not None]
    given = sources_of(select_columns(X, encoding.sources))
    if given is None and encoding.names == encoding.sources:
        return as_matrix(X)
    if given is None or (labelled and isinstance(given, np.ndarray)):
        raise TypeError(
            "This model was fitted to a frame with text, categories or gaps, but X is a "
            f"{type(X).__name__}. Pass a data frame with the columns {listed(encoding.sources)}."
        )
    if len(given.shape) != 2 or not len(given):
        return as_matrix(given if isinstance(given, np.ndarray) else np.empty(given.shape))
    if isinstance(given, np.ndarray):
        numbers, cells = _by_position(given, len(terms)), []
    else:
        numbers = (
            frame_numbers("X", given[:, numeric], True) if numeric else np.empty((len(given), 0))
        )
        cells = [cells_of(given.get_column(terms[k].name)) for k in labelled]
    gaps = np.isnan(numbers)
    if all(term.median is None and not term.has_gaps for term in terms):
        flags = np.column_stack([gaps, *(own.codes < 0 for own in cells)])
        excused = np.arange(len(terms)) >= (len(numeric) if unseen == "baseline" else len(terms))
        check_complete("X", flags & ~excused, [terms[k].name for k in numeric + labelled])
    if gaps.any():
        numbers = np.where(gaps, np.array([terms[k].median for k in numeric], float), numbers)
    marked = [place for place, k in enumerate(numeric) if terms[k].has_gaps]
    numbers = np.hstack([numbers, gaps[:, marked]]) if marked else numbers
    places = [spans[k][0] for k in numeric] + [spans[numeric[place]][1] for place in marked]
    codes, homes = np.empty((len(cells), len(given)), np.int32), np.zeros(spans[-1].stop, np.int32)
    live = row_weights(sample_weight, len(given)) > 0 if is_concrete(sample_weight) else True
    for home, (k, own) in enumerate(zip(labelled, cells, strict=True)):
        codes[home], homes[spans[k]] = _columns(terms[k], spans[k], own, unseen, live), home
    found = Codes(numbers, np.array(places, np.int32), codes, homes)
    n, p = found.shape
    written = n * p <= MOST_WRITTEN_ENTRIES or p <= MOST_WRITTEN_GROWTH * (len(places) + len(codes))
    return as_matrix(found.to_dense()) if written else Coded(found)


def _by_position(given: np.ndarray, n_sources: int) -> np.ndarray:
    if given.shape[1] != n_sources:
        raise ValueError(
            f"X has {given.shape[1]} columns, but {n_sources} were fitted. Pass the columns that "
            "were, in the same order, and without the indicators of their gaps."
        )
    check_finite("X", np.where(np.isnan(given), 0, given))
    return given


def _columns(term: Term, span: range, cells: Cells, unseen: str, live: Any) -> np.ndarray:
    """For each row, the indicator that is 1, or else -1."""
    levels, labels = term.levels or (), list(map(label_of, cells.values))
    columns = [-1] * term.has_baseline + list(span)
    column_of = dict(zip(levels, columns, strict=False))
    where, counts = f"The column {term.name!r} of X has", cells.counts(live)
    if new := [k for k, label in enumerate(labels) if counts[k] and label not in column_of]:
        known = {likeness(level): level for level in levels}
        if alike := [k for k in new if likeness(labels[k]) in known]:
            raise ValueError(
                f"{where} {cells.shown(alike)}, where the fit saw "
                f"{listed([known[likeness(labels[k])] for k in alike])}. Spell each level as it "
                "was fitted, with the same case, spaces and leading zeros."
            )
        if unseen != "baseline":
            raise ValueError(
                f"{where} {cells.shown(new)}, which the fit never saw. Its levels are "
                f"{listed(levels)}. Correct those cells, or pass unseen='baseline' to predict them "
                "with all of that column's indicators at zero."
            )
    gaps = (cells.codes < 0) & live
    if gaps.any() and not term.has_gaps and unseen != "baseline":
        raise ValueError(
            f"{where} a missing value at row {gaps.argmax()}, but had none when it was fitted. "
            "Fill it in, or pass unseen='baseline' to predict with that column's indicators at "
            "zero."
        )
    table = [column_of.get(label, -1) for label in labels] + [columns[-1] if term.has_gaps else -1]
    return np.array(table, np.int32)[cells.codes]
