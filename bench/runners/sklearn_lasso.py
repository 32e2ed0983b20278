"""scikit-learn's lasso and L1 logistic regression: its own cross-validation, or a loop by hand."""

from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, lasso_path
from sklearn.model_selection import PredefinedSplit

from bench.job import NOTHING, Array, Job, Solution
from bench.machine import core_count
from bench.runners.folds import Answer, PathFit, SharedGram, fit_centred, prepare, run_paths

__all__ = ["prepare", "solve"]

MAX_ITER = 1_000_000  # So that the tolerance alone decides.
# liblinear, the only other L1 solver, penalizes the intercept and cannot warm start.
LOGISTIC_SETTINGS = {"solver": "saga", "max_iter": MAX_ITER, "random_state": 0}


def solve(job: Job, variant: str, tolerance: float, path: int | None) -> Answer:
    if variant == "cv" and path is None:
        return Solution(NOTHING, NOTHING, _cross_validate(job, tolerance)), {}
    if job.loss == "logistic":
        return run_paths(job, path, partial(_logistic_path, job, tolerance))

    def lasso(X: Array, y: Array, **given: object) -> Array:
        settings = {"alphas": job.alphas, "tol": tolerance, "max_iter": MAX_ITER}
        return lasso_path(X, y, check_input=False, copy_X=False, **settings, **given)[1].T

    if variant == "shared-gram":

        def from_gram(gram: Array, Xy: Array, y: Array) -> Array:
            # With a Gram matrix at hand, only the shape of X is read.
            return lasso(np.broadcast_to(0.0, (len(y), len(Xy))), y, precompute=gram, Xy=Xy)

        return run_paths(job, path, partial(SharedGram(job).fit, solve=from_gram))
    precompute = {"cv": "auto", "fold-gram": True, "columns": False}[variant]
    from_rows = partial(lasso, precompute=precompute)
    return run_paths(job, path, partial(fit_centred, job, solve=from_rows))


def _cross_validate(job: Job, tolerance: float) -> Array:
    """These estimators refit all rows at the best alpha only: less work than the job asks."""
    settings = {"cv": PredefinedSplit(job.folds), "tol": tolerance, "n_jobs": core_count()}
    if job.loss == "squared":
        lasso = LassoCV(alphas=job.alphas, max_iter=MAX_ITER, **settings)
        return lasso.fit(job.column_major, job.y).mse_path_.T
    logistic = LogisticRegressionCV(
        Cs=1 / (job.alphas * job.training_rows(1).sum()),
        l1_ratios=[1.0],
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        **LOGISTIC_SETTINGS,
        **settings,
    )
    return -2 * logistic.fit(job.X, job.y).scores_[:, 0]


def _logistic_path(job: Job, tolerance: float, path: int) -> PathFit:
    rows = job.training_rows(path)
    X, y = job.X[rows], job.y[rows]
    model = LogisticRegression(l1_ratio=1.0, tol=tolerance, warm_start=True, **LOGISTIC_SETTINGS)
    coef, intercept = np.empty((len(job.alphas), X.shape[1])), np.empty(len(job.alphas))
    for i, alpha in enumerate(job.alphas):
        model.set_params(C=1 / (alpha * len(y))).fit(X, y)
        coef[i], intercept[i] = model.coef_[0], model.intercept_[0]
    return coef, intercept
