"""The scikit-learn estimator that a user would call for one fit, at one alpha."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge

from bench.problem import Answer, Problem

MAX_ITER = 100_000  # So that the tolerance alone decides.
LIBLINEAR_ITER = 20  # It has the answer by then, but may not notice until its limit.


def prepare(problem: Problem, variant: str) -> Callable[..., Answer]:
    """Only the squared loss takes all targets in one call."""
    at_once = problem.loss == "squared" or not problem.has_targets

    def solve(tolerance: float, _: int | None) -> Answer:
        ys = [problem.y] if at_once else problem.y.T
        fits = [_estimator(problem, tolerance).fit(problem.X, y) for y in ys]
        shape = 1, 1, *problem.y.shape[1:]
        coef, intercept = zip(*((fit.coef_, fit.intercept_) for fit in fits), strict=True)
        return Answer(np.reshape(coef, (*shape, -1)), np.reshape(intercept, shape))

    return solve


def _estimator(problem: Problem, tolerance: float) -> Any:
    (alpha,), rows = problem.alphas, len(problem.y)
    common = {"tol": tolerance, "max_iter": MAX_ITER, "fit_intercept": problem.fit_intercept}
    match problem.loss, problem.penalty:
        case "squared", "lasso":
            return Lasso(alpha, positive=problem.positive, **common)
        case "squared", "ridge":
            return Ridge(alpha * rows, positive=problem.positive, **common)
        case "poisson", "ridge":
            return PoissonRegressor(alpha=alpha, **common)
        case "logistic", "ridge":
            return LogisticRegression(C=1 / (alpha * rows), **common)
        case "logistic", "lasso":
            common |= {"solver": "liblinear", "max_iter": LIBLINEAR_ITER, "random_state": 0}
            return LogisticRegression(C=1 / (alpha * rows), l1_ratio=1, **common)
    raise ValueError(f"No estimator fits the {problem.loss} loss with a {problem.penalty} penalty.")
