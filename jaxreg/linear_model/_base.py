"""What the estimators share: parameters, predictions, and the terms that they give jaxreg."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import sklearn.exceptions
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted

from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.settings import lenient
from jaxreg.linear_model._data import new_rows, scored_response
from jaxreg.results import Fit
from jaxreg.sweep import reporting
from jaxreg.sweep.options import DEFAULT_MAX_ITER

T = TypeVar("T")

# Tighter than jaxreg's default, since people compare these coefficients digit by digit.
TOL = 1e-8


class ConvergenceWarning(reporting.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Matches a filter for the warning of either library."""


@dataclass_transform(eq_default=False)
def parameters(cls: type[T]) -> type[T]:
    """Write the `__init__` that scikit-learn asks for, which only stores its arguments."""
    return dataclass(eq=False, repr=False)(cls)


class Estimator(BaseEstimator):
    """One that fits within `fitting`, and takes its input through `training_data`."""

    # The three functions' advice, in terms of this estimator's parameters.
    _wording: ClassVar[dict[str, str]] = {
        "standardize=True": "a StandardScaler",
        r" (MCP and SCAD|With gamma)[^.]*\.": "",
    }
    _warns_of_grid: ClassVar[bool] = False
    _choices: ClassVar[dict[str, set[str]]] = {}  # For parameters that are given as text.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@contextmanager
def fitting(estimator: Estimator) -> Iterator[None]:
    """Check the estimator's parameters, and warn as a scikit-learn script expects."""

    def rewritten(warning: Warning) -> Warning | None:
        message = str(warning)
        if not isinstance(warning, reporting.ConvergenceWarning):
            return warning if estimator._warns_of_grid or "end of the grid" not in message else None
        for pattern, own in estimator._wording.items():
            message = re.sub(pattern, own, message)
        return ConvergenceWarning(message)

    check_not_forked()
    estimator._validate_params()
    for name, choices in estimator._choices.items():
        if isinstance(value := getattr(estimator, name), str) and value not in choices:
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} is {value!r}. "
                f"Choose from {', '.join(map(repr, sorted(choices)))}."
            )
    token = reporting.rewrite.set(rewritten)
    try:
        with lenient():
            yield
    finally:
        reporting.rewrite.reset(token)


def keywords(estimator: Any, **others: Any) -> dict[str, Any]:
    """For the three functions. scikit-learn's `tol` and `max_iter` may only ask for more."""
    return {
        "fit_intercept": estimator.fit_intercept,
        "bounds": (0, None) if getattr(estimator, "positive", False) else None,
        "standardize": False,
        "tol": min(getattr(estimator, "tol", TOL), TOL),
        "max_iter": max(getattr(estimator, "max_iter", None) or 0, DEFAULT_MAX_ITER),
        "progress": bool(getattr(estimator, "verbose", False)),
        **others,
    }


def warm_start(estimator: Any, coef_shape: tuple[int, ...]) -> Fit | None:
    """The last fit, if one is wanted and has the shape of the next."""
    last = getattr(estimator, "_last_fit", None)
    return last if estimator.warm_start and last and last.coef.shape == coef_shape else None


def linear_predictor(estimator: Any, X: Any) -> np.ndarray:
    X = new_rows(estimator, X)
    return safe_sparse_dot(X, estimator.coef_.T, dense_output=True) + estimator.intercept_


class Sparsifiable:
    """For the classes whose namesakes can store `coef_` as a sparse array."""

    coef_: Any

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR array, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return self


class Regressor(RegressorMixin, Estimator):
    fit_intercept: bool

    def predict(self, X: Any) -> np.ndarray:
        """`X @ coef_.T + intercept_`."""
        return linear_predictor(self, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared."""
        return float(super().score(X, scored_response(self, X, y, sample_weight), sample_weight))

    def _keep(self, coef: np.ndarray, intercept: np.ndarray, dtype: np.dtype) -> None:
        """As in scikit-learn, a lone target loses its axis in `coef_`, but not in `intercept_`."""
        self.coef_ = np.array(coef[0] if coef.shape[:-1] == (1,) else coef, dtype)
        self.intercept_ = np.array(intercept, dtype)[()] if self.fit_intercept else 0.0
