"""Ridge beside himalaya. Both are graded on a few targets, against a direct solve."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit

import jaxreg
from bench.job import Array, Record
from bench.many_targets.data import N_ALPHAS, PRECISIONS, Data, Moments, held_out_errors, moments_of
from bench.many_targets.runs import deviation, graded, time_jaxreg
from bench.stopwatch import timed

RIDGE_ALPHAS = np.geomspace(1e2, 1e-4, N_ALPHAS)
GRADED_TARGETS = 2


def objectives(data: Data, target: int, coef: Array, penalty: Array) -> Array:
    """With the best intercept."""
    return np.var(data.Y[:, target] - coef @ data.X.T, -1) / 2 + penalty


def measure_ridge(data: Data) -> Record:
    from himalaya.ridge import RidgeCV  # pyright: ignore[reportMissingImports]

    whole, *folds = moments_of(data.first(GRADED_TARGETS))
    few = range(GRADED_TARGETS)

    def solve(path: Moments, alpha: float) -> Array:
        ridge = alpha * path.y.shape[1] * np.eye(len(path.gram))
        return np.linalg.solve(path.gram + ridge, path.Xy.T).T

    def excess(target: int, coef: Array, alpha: float) -> float:
        both = np.array([coef, solve(whole, alpha)[target]])
        reached, least = objectives(data, target, both, alpha * np.sum(both**2, 1) / 2)
        return float(reached / least - 1)

    def errors_in(fold: Moments) -> Array:
        coef = np.array([solve(fold, alpha) for alpha in RIDGE_ALPHAS])
        return np.array([held_out_errors(fold, t, coef[:, t]) for t in few]).T

    errors = np.array([errors_in(fold) for fold in folds])
    cv, ours = time_jaxreg(data, RIDGE_ALPHAS, penalty=jaxreg.penalties.L2())
    worst = max(excess(t, fit.coef, fit.alpha) for t in few for fit in cv.path[:, t])
    results = {"jaxreg": ours | graded(worst, deviation(cv.fold_errors[..., few], errors))}

    # himalaya's alpha multiplies a sum over rows, so on all rows it is a little weaker than ours.
    alphas = RIDGE_ALPHAS * folds[0].y.shape[1]
    splitter: Any = PredefinedSplit(data.folds)
    settings = {"n_targets_batch": 500, "n_alphas_batch": 5, "n_targets_batch_refit": 500}
    for dtype in PRECISIONS:
        own = data.in_precision(dtype)
        model: Any = RidgeCV(alphas, fit_intercept=True, cv=splitter, solver_params=settings)
        seconds = timed(partial(model.fit, own.X, own.Y))[1]["seconds"]
        chosen = model.best_alphas_.astype(float)
        worst = max(excess(t, model.coef_[:, t], chosen[t] / len(own.X)) for t in few)
        least_errors = -model.cv_scores_[few]
        places = np.abs(np.log(chosen[:, None] / alphas)).argmin(1)
        results[f"himalaya {dtype}"] = {
            "seconds": seconds,
            **graded(worst, deviation(least_errors, errors.mean(0).min(0))),
            "same_choice": float(np.mean(places == cv.best_index)),
            "jaxreg_speedup": seconds / ours["seconds"],
        }
    return {"targets": data.Y.shape[1], **results}
