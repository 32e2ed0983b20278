"""himalaya's `RidgeCV`. It refits all rows at the best alpha only: less work than the job asks."""

from collections.abc import Callable

from himalaya.ridge import RidgeCV
from sklearn.model_selection import PredefinedSplit

from bench.problem import Answer, Problem

BATCHES = {"n_targets_batch": 500, "n_alphas_batch": 5, "n_targets_batch_refit": 500}


def prepare(problem: Problem, dtype: str) -> Callable[..., Answer]:
    problem, folds = problem.in_precision(dtype), PredefinedSplit(problem.folds)
    # Its alpha multiplies a sum over rows, so on all rows it is a little weaker than ours.
    alphas = problem.alphas * problem.training_rows(1).sum()

    def solve(*_: object) -> Answer:
        model = RidgeCV(alphas, fit_intercept=True, cv=folds, solver_params=BATCHES)
        model.fit(problem.X, problem.y)
        fits = model.coef_.T[None, None], model.intercept_[None, None]
        chosen = model.best_alphas_[None] / len(problem.y)
        return Answer(*fits, alphas=chosen, least_error=-model.cv_scores_)

    return solve
