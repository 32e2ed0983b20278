"""An estimator's input: jaxreg's checks of names and gaps, and then scikit-learn's own."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg.inputs import frames
from jaxreg.inputs.arrays import as_array, as_real, check_finite, per_row, row_weights
from jaxreg.inputs.matrices.jax_sparse import without_jax_sparse
from jaxreg.inputs.remedies import FOR_CLASSES, is_interval
from jaxreg.inputs.responses.labels import as_labels


def training_data(
    estimator: Any, X: Any, y: Any, sample_weight: Any, reset: bool = True, **checks: Any
) -> tuple[Any, np.ndarray, np.ndarray]:
    """`X` of floats, dense or CSR, `y`, and float64 weights in the user's own scale."""
    frames.check_rows_agree(X, y=y, sample_weight=sample_weight)
    _check_response(estimator, y)
    if reset:
        estimator._columns, estimator._targets = _names("X", X), _names("y", y)
    floats = [np.float64, np.float32]
    X = _prepared(estimator, X)
    X, y = validate_data(estimator, X, y, reset, accept_sparse="csr", dtype=floats, **checks)
    y = dense("y", y)
    if checks.get("y_numeric"):
        check_finite("y", y := y.astype(np.float64))
    return X, y, _weights(sample_weight, len(y))


def new_rows(estimator: Any, X: Any, **by_row: Any) -> Any:
    """`X` for a fitted estimator to predict."""
    check_is_fitted(estimator, "coef_")
    frames.check_rows_agree(X, **by_row)
    return validate_data(estimator, _prepared(estimator, X), reset=False, accept_sparse="csr")


def scored_response(estimator: Any, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Any:
    """`y`, with its targets in the order in which they were fitted."""
    frames.check_rows_agree(X, y=y, sample_weight=sample_weight, **by_row)
    _check_response(estimator, y)
    if sample_weight is not None:
        row_weights(sample_weight, len(as_array("sample_weight", sample_weight)))
    return frames.match_outputs("y", y, getattr(estimator, "_targets", None))


def _names(name: str, value: Any) -> tuple[str, ...] | None:
    frame = frames.as_frame(name, value)
    return None if frame is None else tuple(frame.columns)


def _prepared(estimator: Any, X: Any) -> Any:
    """scikit-learn drops a mask, and compares only the names of a frame that are text."""
    X, is_list = without_jax_sparse(X), isinstance(X, list | tuple)
    if is_list or not hasattr(estimator, "feature_names_in_"):
        given, X = X, frames.select_columns(X, getattr(estimator, "_columns", None))
        if (is_list or X is not given) and (frame := frames.as_frame("X", X)) is not None:
            return frame.to_numpy()
    if is_list or np.ma.isMaskedArray(X) or (isinstance(X, np.ndarray) and X.dtype.kind != "f"):
        as_array("X", X)
    return X


def _check_response(estimator: Any, y: Any) -> None:
    if y is None or sparse.issparse(y):
        return
    given = as_array("y", y)
    if given.dtype.kind not in "OUST" or not given.size:
        return
    if not is_classifier(estimator):
        try:
            given.astype(np.float64)  # scikit-learn takes numbers that are written as text.
        except (TypeError, ValueError):
            _refuse_text(estimator, y)
    elif is_interval(as_labels(given).flat[0]):
        raise TypeError(
            "y holds intervals, which scikit-learn's tools do not take as labels. "
            "Pass y.astype(str), or use jaxreg.fit."
        )


def _refuse_text(estimator: Any, y: Any) -> None:
    """With `fit`'s row and remedy, but in the terms and the class of error of scikit-learn."""
    try:
        as_real("y", y)
    except TypeError as error:
        said = str(error)
        if not type(estimator).__name__.startswith("Generalized"):  # The others take no such loss.
            said = said.replace(FOR_CLASSES, "For classes, use LogisticRegression.")
        raise ValueError(said) from None


def _weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, 1 if sample_weight is None else sample_weight)
    weight = per_row("sample_weight", sample_weight, n_rows)
    row_weights(weight, n_rows)  # Refuses negative ones before their sum is relied on.
    return weight


def dense(name: str, array: Any) -> np.ndarray:
    """For the few steps that have no sparse form. A one-hot encoder's output is seldom large."""
    if not sparse.issparse(array):
        return array
    size, limit = 8 * math.prod(array.shape) / 2**20, get_config()["working_memory"]
    if size > limit:
        raise ValueError(
            f"{name} is sparse, but this model needs a dense copy, of {size:,.0f} MiB. "
            f"If there is room for twice that, pass {name}.toarray() or raise the limit of "
            f"{limit:,} MiB with sklearn.set_config(working_memory=...). Otherwise give "
            "the model a penalty and any cv a count of folds, as in Ridge, RidgeCV(cv=5) or Lasso."
        )
    return array.toarray()
