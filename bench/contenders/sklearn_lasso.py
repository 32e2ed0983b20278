"""scikit-learn's lasso and L1 logistic regression: its own cross-validation, or a loop by hand."""

from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, lasso_path
from sklearn.model_selection import PredefinedSplit

from bench.contenders.folds import PathFit, fit_centred, prepared, run_paths, shared_gram
from bench.machine import core_count
from bench.problem import Answer, Array, Problem

MAX_ITER = 1_000_000  # So that the tolerance alone decides.
# liblinear, the only other L1 solver, penalizes the intercept and cannot warm start.
LOGISTIC_SETTINGS = {"solver": "saga", "max_iter": MAX_ITER, "random_state": 0}


def solve(problem: Problem, variant: str, tolerance: float, path: int | None) -> Answer:
    if variant == "cv" and path is None:
        return Answer(fold_errors=_cross_validate(problem, tolerance))
    if problem.loss == "logistic":
        return run_paths(problem, path, partial(_logistic_path, problem, tolerance))

    def lasso(X: Array, y: Array, alphas: Array = problem.alphas, **given: object) -> Array:
        settings = {"alphas": alphas, "tol": tolerance, "max_iter": MAX_ITER}
        return lasso_path(X, y, check_input=False, copy_X=False, **settings, **given)[1].T

    if variant == "shared-gram":

        def from_gram(gram: Array, Xy: Array, y: Array, alphas: Array) -> Array:
            # With a Gram matrix at hand, only the shape and type of X are read.
            X = np.broadcast_to(gram.dtype.type(0), (len(y), len(Xy)))
            return lasso(X, y, alphas, precompute=gram, Xy=Xy)

        return run_paths(problem, path, shared_gram(problem, from_gram))
    precompute = {"cv": "auto", "fold-gram": True, "columns": False}[variant]
    from_rows = partial(lasso, precompute=precompute)
    return run_paths(problem, path, partial(fit_centred, problem, from_rows))


def _cross_validate(problem: Problem, tolerance: float) -> Array:
    """These estimators refit all rows at the best alpha only: less work than the job asks."""
    settings = {"cv": PredefinedSplit(problem.folds), "tol": tolerance, "n_jobs": core_count()}
    if problem.loss == "squared":
        lasso = LassoCV(alphas=problem.alphas, max_iter=MAX_ITER, **settings)
        return lasso.fit(problem.column_major, problem.y).mse_path_.T
    logistic = LogisticRegressionCV(
        Cs=1 / (problem.alphas * problem.training_rows(1).sum()),
        l1_ratios=[1.0],
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        **LOGISTIC_SETTINGS,
        **settings,
    )
    return -2 * logistic.fit(problem.X, problem.y).scores_[:, 0]


def _logistic_path(problem: Problem, tolerance: float, path: int) -> PathFit:
    rows = problem.training_rows(path)
    X, y = problem.X[rows], problem.y[rows]
    model = LogisticRegression(l1_ratio=1.0, tol=tolerance, warm_start=True, **LOGISTIC_SETTINGS)
    coef, intercept = np.empty((len(problem.alphas), X.shape[1])), np.empty(len(problem.alphas))
    for i, alpha in enumerate(problem.alphas):
        model.set_params(C=1 / (alpha * len(y))).fit(X, y)
        coef[i], intercept[i] = model.coef_[0], model.intercept_[0]
    return coef, intercept


prepare = partial(prepared, solve)
