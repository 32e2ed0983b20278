"""Regression by stochastic gradient descent, with scikit-learn's schedules and `partial_fit`."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse
from sklearn import linear_model as theirs

from jaxreg.inputs.frames import check_order
from jaxreg.linear_model._base import Regressor, Sparsifiable, fitting, parameters
from jaxreg.linear_model._data import dense, training_data
from jaxreg.linear_model._sgd_descent import Descent, Point, Reached
from jaxreg.linear_model._sgd_pass import Rows


@parameters
class SGDRegressor(Sparsifiable, Regressor):
    """Stochastic gradient descent, a row at a time, as `sklearn.linear_model.SGDRegressor`.

    The losses, penalties, schedules and update rule are scikit-learn's. `fit` goes on until passes
    gain under a thousandth of `tol`, and keeps the pass of least objective. With `tol=None` or
    `early_stopping` it stops as scikit-learn does, and keeps the last. `verbose` has no effect.
    """

    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float | None = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = 0.1
    random_state: Any = None
    learning_rate: str = "invscaling"
    eta0: float = 0.01
    power_t: float = 0.25
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False

    _parameter_constraints = theirs.SGDRegressor._parameter_constraints

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Descend from zeros, from the given start, or with `warm_start` from the last fit."""
        with fitting(self), jax.enable_x64(True):
            warm = self.warm_start and hasattr(self, "coef_")
            data = self._rows(X, y, sample_weight, reset=not warm)
            check_order("coef_init", coef_init, getattr(self, "_columns", None))
            if warm:
                coef_init = self.coef_ if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            start = _as_point(coef_init, intercept_init, data.X.shape[1])
            descent = Descent(self, data, Reached(start, start), time=1.0)
            return self._keep_descent(descent, descent.to_the_end(), time=1.0)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass over these rows, which resumes the schedule where the last call left it."""
        with fitting(self), jax.enable_x64(True):
            if self.early_stopping:
                raise ValueError("partial_fit makes one pass. Set early_stopping=False to use it.")
            data = self._rows(X, y, sample_weight, reset=not hasattr(self, "coef_"))
            so_far = getattr(self, "coef_", None), getattr(self, "intercept_", None)
            answer, time = _as_point(*so_far, data.X.shape[1]), getattr(self, "t_", 1.0)
            moving = Point(*getattr(self, "_moving", answer)) if self.average else answer
            descent = Descent(self, data, Reached(answer, moving), time)
            return self._keep_descent(descent, descent.one_pass(), time)

    def _rows(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Rows:
        if self.learning_rate == "optimal" and self.alpha == 0:
            raise ValueError("learning_rate='optimal' divides by alpha. Give an alpha above zero.")
        if self.learning_rate in ("pa1", "pa2") and self.loss != "epsilon_insensitive":
            raise ValueError(
                f"learning_rate={self.learning_rate!r} needs loss='epsilon_insensitive'."
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio. Give a number in [0, 1].")
        X, y, weight = training_data(self, X, y, sample_weight, y_numeric=True, reset=reset)
        return Rows(dense("X", X), y, weight)

    def _keep_descent(self, descent: Descent, reached: Reached, time: float) -> Self:
        X, (coef, intercept) = descent.data.X, reached.answer
        self.coef_, self.intercept_ = np.array(coef, X.dtype), np.array([intercept])
        self.n_iter_, self.t_ = descent.n_passes, time + descent.n_passes * len(X)
        self._moving = tuple(reached.moving)  # A pickle then names no internal class.
        return self


def _as_point(coef: Any, intercept: Any, n_columns: int) -> Point:
    coef = coef.toarray() if sparse.issparse(coef) else coef
    coef = np.zeros(n_columns) if coef is None else np.array(coef, float).reshape(-1)
    intercept = np.array(0 if intercept is None else intercept, float)
    fits = len(coef) == n_columns and intercept.size == 1
    if not fits or not np.isfinite(np.append(coef, intercept)).all():
        raise ValueError(
            f"The start has {len(coef)} coefficients and {intercept.size} intercept(s). Give "
            f"coef_init {n_columns} finite numbers, one a column of X, and intercept_init one."
        )
    return Point(coef, intercept.reshape(()))
