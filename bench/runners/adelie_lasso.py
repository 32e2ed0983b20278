"""adelie's path functions, looped by hand: its own cross-validation cannot take given folds."""

from functools import partial

import adelie

from bench.job import Array, Job
from bench.runners.folds import Answer, PathFit, SharedGram, prepare, run_paths, training_data

__all__ = ["prepare", "solve"]


def solve(job: Job, variant: str, tolerance: float, path: int | None) -> Answer:
    settings = {
        "lmda_path": job.alphas,
        "tol": tolerance,
        "max_iters": 10**8,
        "early_exit": False,
        "progress_bar": False,
    }

    def from_gram(gram: Array, Xy: Array, y: Array) -> Array:
        # The transpose of a symmetric matrix is its column-major form, without a copy.
        return adelie.gaussian_cov(gram.T / len(y), Xy / len(y), **settings).betas.toarray()

    def from_rows(path: int) -> PathFit:
        X, y = training_data(job, path)
        family = adelie.glm.gaussian if job.loss == "squared" else adelie.glm.binomial
        state = adelie.grpnet(X, family(y), irls_tol=tolerance, **settings)
        return state.betas.toarray(), state.intercepts

    if variant == "shared-gram":
        return run_paths(job, path, partial(SharedGram(job).fit, solve=from_gram))
    return run_paths(job, path, from_rows)
