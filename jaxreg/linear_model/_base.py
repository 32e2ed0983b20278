"""What the estimators share: their parameters, their input, and the terms they give jaxreg."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
import sklearn.exceptions
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model._base import LinearModel
from sklearn.utils import Tags
from sklearn.utils.validation import _check_sample_weight, validate_data

from jaxreg import reporting
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.request import DEFAULT_MAX_ITER
from jaxreg.results import Fit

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

    estimator._validate_params()
    token = reporting.rewrite.set(rewritten)
    try:
        yield
    finally:
        reporting.rewrite.reset(token)


def training_data(
    estimator: Any, X: Any, y: Any, sample_weight: Any, **checks: Any
) -> tuple[Any, np.ndarray, np.ndarray]:
    """`X` of floats, dense or CSR, `y`, and float64 weights in the user's own scale."""
    floats = [np.float64, np.float32]
    X, y = validate_data(estimator, X, y, accept_sparse="csr", dtype=floats, **checks)
    y = dense("y", y)
    y = y.astype(np.float64) if checks.get("y_numeric") else y
    weight = _check_sample_weight(sample_weight, X, dtype=np.float64)
    row_weights(weight, len(y))  # Refuses negative ones before their sum is relied on.
    return X, y, weight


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


class Regressor(RegressorMixin, LinearModel, Estimator):
    """Inherits `predict` and `score`."""

    fit: Callable[..., Any]  # `LinearModel` declares one that returns nothing.
    fit_intercept: bool

    def _keep(self, coef: np.ndarray, intercept: np.ndarray, dtype: np.dtype) -> None:
        """As in scikit-learn, a lone target loses its axis in `coef_`, but not in `intercept_`."""
        self.coef_ = np.array(coef[0] if coef.shape[:-1] == (1,) else coef, dtype)
        self.intercept_ = np.array(intercept, dtype)[()] if self.fit_intercept else 0.0
