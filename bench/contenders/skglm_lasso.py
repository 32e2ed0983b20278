"""skglm's solvers along the grid with warm starts, looped over the folds by hand."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from skglm.datafits import Logistic, Quadratic
from skglm.penalties import L1
from skglm.solvers import AndersonCD, ProxNewton

from bench.contenders.folds import (
    PathFit,
    Solve,
    fit_centred,
    prepared,
    run_paths,
    shared_gram,
    training_data,
)
from bench.problem import Answer, Array, Problem

MAX_ITER = 1_000  # So that the tolerance alone decides.


def prepare(problem: Problem, variant: str) -> Solve:
    """Compile on a corner of the job, so that Numba's time is never counted."""
    corner = replace(problem, X=problem.X[:100, :20], y=problem.y[:100], folds=problem.folds[:100])
    solve(corner, "columns", 1e-4, 0)
    return prepared(solve, problem, variant)


def solve(problem: Problem, variant: str, tolerance: float, path: int | None) -> Answer:
    def lasso(X: Array, y: Array) -> Array:
        solver = AndersonCD(max_iter=MAX_ITER, tol=tolerance, fit_intercept=False)
        return solver.path(X, y, Quadratic(), L1(problem.alphas[0]), problem.alphas)[1].T

    def from_gram(gram: Array, Xy: Array, y: Array, _: Array) -> Array:
        # `GramCD` would rebuild the Gram matrix at each alpha. A square `X` with the same moments
        # gives the same fits, and keeps the working sets too.
        root, share = np.linalg.cholesky(gram), np.sqrt(len(Xy) / len(y))
        return lasso(share * root.T, share * solve_triangular(root, Xy, lower=True))

    if problem.loss == "logistic":
        return run_paths(problem, path, partial(_logistic_path, problem, tolerance))
    if variant == "shared-gram":
        return run_paths(problem, path, shared_gram(problem, from_gram))
    return run_paths(problem, path, partial(fit_centred, problem, lasso))


def _logistic_path(problem: Problem, tolerance: float, path: int) -> PathFit:
    X, y = training_data(problem, path)
    solver = ProxNewton(max_iter=MAX_ITER, tol=tolerance, fit_intercept=True)
    point, eta = np.zeros(X.shape[1] + 1), np.zeros(len(y))  # The solver updates both in place.
    points = np.array(
        [
            solver.solve(X, 2 * y - 1, Logistic(), L1(a), point, eta)[0].copy()
            for a in problem.alphas
        ]
    )
    return points[:, :-1], points[:, -1]
