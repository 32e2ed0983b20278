"""scikit-learn's quick routes to k-fold ridge errors.

`RidgeCV` with folds refits at every alpha, and without them gives leave-one-out errors. One
target for each alpha, all equal, lets a single fit share its factorization or Gram matrix.
"""

from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ridge_regression
from sklearn.preprocessing import KernelCenterer

from bench.contenders.folds import fit_centred, on_all_cores, prepared, run_paths
from bench.problem import Answer, Array, Problem


def solve(problem: Problem, variant: str, tolerance: float, path: int | None) -> Answer:
    """The solves are direct, so `tolerance` plays no part."""
    if variant == "kernel":
        return _through_kernel(problem)

    def ridge(X: Array, y: Array) -> Array:
        return ridge_regression(X, _repeat(problem, y), problem.alphas * len(y), solver=variant)

    return run_paths(problem, path, partial(fit_centred, problem, ridge))


def _through_kernel(problem: Problem) -> Answer:
    """All folds share one `X X'`, and are scored without forming their coefficients."""
    kernel = problem.X @ problem.X.T

    def fit(path: int) -> tuple[KernelCenterer, KernelRidge]:
        rows = problem.training_rows(path)
        y, centerer = problem.y[rows], KernelCenterer()
        centred = centerer.fit_transform(kernel[np.ix_(rows, rows)])
        model = KernelRidge(alpha=problem.alphas * len(y), kernel="precomputed")
        return centerer, model.fit(centred, _repeat(problem, y - y.mean()))

    def dual_coef_or_errors(path: int) -> Array:
        centerer, model = fit(path)
        if path == 0:
            return np.asarray(model.dual_coef_)
        rows = problem.training_rows(path)
        predicted = model.predict(centerer.transform(kernel[np.ix_(~rows, rows)]))
        return np.mean((predicted + problem.y[rows].mean() - problem.y[~rows, None]) ** 2, axis=0)

    dual_coef, *errors = on_all_cores(dual_coef_or_errors, problem.n_paths)
    centre = problem.X.mean(axis=0)
    coef = dual_coef.T @ (problem.X - centre)
    return Answer(coef[None], (problem.y.mean() - coef @ centre)[None], np.array(errors))


def _repeat(problem: Problem, y: Array) -> Array:
    return np.tile(y[:, None], len(problem.alphas))


prepare = partial(prepared, solve)
