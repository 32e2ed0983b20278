"""Decide which categorical columns give up their first level as a baseline.

A column's indicators sum to one, as the intercept's does. A penalty decides between such equal
fits, and treats all levels alike. Where there is none, one indicator must go.
"""

from typing import Any

import numpy as np

from jaxreg._runtime import is_concrete
from jaxreg.inputs.arrays import length
from jaxreg.inputs.encoding.terms import Encoding
from jaxreg.inputs.model import as_penalty
from jaxreg.penalties import Penalty
from jaxreg.penalties.base import by_position


def with_baselines(
    encoding: Encoding, penalties: list[Any] | None, fit_intercept: bool
) -> Encoding:
    """Without an intercept, the first such column keeps all its levels and stands in for it."""
    free = np.array([term.levels is not None for term in encoding.terms])
    for penalty in penalties or ():
        free &= _unpenalized(encoding, penalty)
    free[np.argmax(free)] &= fit_intercept
    both = zip(encoding.terms, free.tolist(), strict=True)
    return Encoding(tuple(term._replace(has_baseline=own) for term, own in both))


def _unpenalized(encoding: Encoding, penalty: Any) -> np.ndarray:
    """For each term. An earlier fit's penalty has no entry for a baseline."""
    columns = encoding.columns
    size = length(getattr(penalty, "groups", None)) or length(getattr(penalty, "factor", None))
    if not (isinstance(penalty, Penalty) and size and len(encoding.terms) < size < columns.size):
        penalty, size = by_position(penalty, columns), columns.size
    shrunk = as_penalty(penalty, size)._shrunk(size)
    if not is_concrete(shrunk):
        return np.zeros(len(encoding.terms), bool)
    found, start = [], 0
    for term in encoding.terms:
        fewer = size < columns.size and term.levels is not None
        width = term.size - (fewer and not np.any(shrunk[start : start + term.size - 1]))
        found.append(not np.any(shrunk[start : start + width]))
        start += width
    return np.array(found)
