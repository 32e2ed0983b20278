"""From a raw frame, with text, categories and gaps, to a matrix of numbers with named columns."""

from typing import Any, NamedTuple

from jaxreg.inputs import frames
from jaxreg.inputs.encoding.applying import encoded
from jaxreg.inputs.encoding.baselines import with_baselines
from jaxreg.inputs.encoding.learning import learn
from jaxreg.inputs.encoding.terms import Encoding
from jaxreg.inputs.matrices import Matrix, as_matrix
from jaxreg.penalties.columns import Columns

__all__ = ["Encoding", "Inputs", "as_fitted", "encoding_for", "read"]


class Inputs(NamedTuple):
    matrix: Matrix
    names: tuple[str, ...] | None
    columns: Columns


def encoding_for(
    X: Any, missing: Any, sample_weight: Any, penalties: list[Any] | None, fit_intercept: Any
) -> Encoding | None:
    """None where `X` needs none. `penalties` is None where no alpha is above zero."""
    encoding = learn(X, missing, sample_weight)
    return encoding and with_baselines(encoding, penalties, bool(fit_intercept))


def read(X: Any, encoding: Encoding | None, sample_weight: Any) -> Inputs:
    """The rows to fit. Those of weight zero may have levels that no other row has."""
    names = frames.column_names(X)
    if encoding is None:
        matrix = as_matrix(X)
        return Inputs(matrix, names, Columns(matrix.shape[1], names))
    matrix = encoded(X, encoding, "error", sample_weight)
    return Inputs(
        matrix, frames.Names(encoding.names, getattr(names, "library", None)), encoding.columns
    )


def as_fitted(
    X: Any,
    names: tuple[str, ...] | None,
    encoding: Encoding | None,
    unseen: Any,
    sample_weight: Any,
) -> Matrix:
    """New rows, for a fit with these `names` and this `encoding`."""
    if not isinstance(unseen, str) or unseen not in ("error", "baseline"):
        raise ValueError(f"unseen is {unseen!r}. Pass 'error' or 'baseline'.")
    if encoding is None:
        return as_matrix(frames.select_columns(X, names))
    return encoded(X, encoding, unseen, sample_weight)
