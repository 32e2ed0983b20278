"""adelie's path functions, looped by hand: its own cross-validation cannot take given folds."""

from functools import partial

import adelie
import numpy as np

from bench.contenders.folds import PathFit, prepared, run_paths, shared_gram, training_data
from bench.problem import Answer, Array, Problem


def solve(problem: Problem, variant: str, tolerance: float, path: int | None) -> Answer:
    settings = {"lmda_path": problem.alphas, "tol": tolerance, "max_iters": 10**8}
    settings |= {"early_exit": False, "progress_bar": False}

    def from_gram(gram: Array, Xy: Array, y: Array, _: Array) -> Array:
        # The transpose of a symmetric matrix is its column-major form, without a copy.
        return adelie.gaussian_cov(gram.T / len(y), Xy / len(y), **settings).betas.toarray()

    def from_rows(path: int) -> PathFit:
        whole = problem.column_major, problem.y
        X, y = training_data(problem, path) if problem.folds.size else whole
        firsts = np.arange(0, X.shape[1], problem.group_size)
        family = adelie.glm.gaussian if problem.loss == "squared" else adelie.glm.binomial
        state = adelie.grpnet(X, family(y), groups=firsts, irls_tol=tolerance, **settings)
        return state.betas.toarray(), state.intercepts

    fit = shared_gram(problem, from_gram) if variant == "shared-gram" else from_rows
    return run_paths(problem, path if problem.folds.size else 0, fit)


prepare = partial(prepared, solve)
