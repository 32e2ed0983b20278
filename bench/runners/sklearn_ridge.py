"""scikit-learn's quick routes to k-fold ridge errors.

`RidgeCV` with folds refits at every alpha, and without them gives leave-one-out errors. One
target for each alpha, all equal, lets a single fit share its factorization or Gram matrix.
"""

from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ridge_regression
from sklearn.preprocessing import KernelCenterer

from bench.job import Array, Job, Solution
from bench.runners.folds import Answer, fit_centred, on_all_cores, prepare, run_paths

__all__ = ["prepare", "solve"]


def solve(job: Job, variant: str, tolerance: float, path: int | None) -> Answer:
    """The solves are direct, so `tolerance` plays no part."""
    if variant == "kernel":
        return _through_kernel(job), {}

    def ridge(X: Array, y: Array) -> Array:
        return ridge_regression(X, _repeat(job, y), job.alphas * len(y), solver=variant)

    return run_paths(job, path, partial(fit_centred, job, solve=ridge))


def _through_kernel(job: Job) -> Solution:
    """All folds share one `X X'`, and are scored without forming their coefficients."""
    kernel = job.X @ job.X.T

    def fit(path: int) -> tuple[KernelCenterer, KernelRidge]:
        rows = job.training_rows(path)
        y, centerer = job.y[rows], KernelCenterer()
        centred = centerer.fit_transform(kernel[np.ix_(rows, rows)])
        model = KernelRidge(alpha=job.alphas * len(y), kernel="precomputed")
        return centerer, model.fit(centred, _repeat(job, y - y.mean()))

    def dual_coef_or_errors(path: int) -> Array:
        centerer, model = fit(path)
        if path == 0:
            return np.asarray(model.dual_coef_)
        rows = job.training_rows(path)
        predicted = model.predict(centerer.transform(kernel[np.ix_(~rows, rows)]))
        return np.mean((predicted + job.y[rows].mean() - job.y[~rows, None]) ** 2, axis=0)

    dual_coef, *errors = on_all_cores(dual_coef_or_errors, job.n_paths)
    centre = job.X.mean(axis=0)
    coef = dual_coef.T @ (job.X - centre)
    return Solution(coef[None], (job.y.mean() - coef @ centre)[None], np.array(errors))


def _repeat(job: Job, y: Array) -> Array:
    return np.tile(y[:, None], len(job.alphas))
