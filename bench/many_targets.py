"""Time cross-validation of many targets: ridge beside himalaya, the lasso beside scikit-learn.

jaxreg is timed warm. Ridge is graded on a few targets, against a direct solve. The lasso is graded
on every target, against scikit-learn at a tight tolerance. The peers do less: himalaya refits all
rows at the best alpha only, and neither gives a certificate for each fit.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.linear_model import lasso_path
from sklearn.model_selection import PredefinedSplit
from threadpoolctl import threadpool_limits

import jaxreg
from bench.accuracy import MAX_EXCESS
from bench.job import Array, Record
from bench.machine import core_count, describe_hardware
from bench.timing import MAX_FOLD_ERROR_DEVIATION
from bench.workloads import SIGNAL_SPREAD, Recipe, draw_columns

T = TypeVar("T")

ROWS, COLUMNS, RIDGE_TARGETS, LASSO_TARGETS, TRUE_COLUMNS = 5000, 1000, 2000, 100, 50
N_ALPHAS, N_FOLDS, LASSO_RATIO, GRADED_TARGETS = 20, 5, 1e-3, 2
RIDGE_ALPHAS = np.geomspace(1e2, 1e-4, N_ALPHAS)
PEER_TOLERANCES = 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7
TIGHT_TOLERANCE = 1e-9
PEER_SECONDS = 60  # Then the loop over targets is cut short, and its time is scaled up.


@dataclass(frozen=True)
class Data:
    X: Array
    Y: Array
    folds: np.ndarray

    def first(self, n_targets: int) -> "Data":
        return replace(self, Y=np.ascontiguousarray(self.Y[:, :n_targets]))


class Moments(NamedTuple):
    """Of one path's training rows, about their means, and not divided by their number."""

    gram: Array
    Xy: Array  # (targets, columns)
    y: Array  # (targets, rows)
    X_out: Array
    y_out: Array


def draw(scale: float, correlation: float) -> Data:
    """Each target has its own sparse signal, and the noise's spread is one."""
    rows, columns, targets = (round(scale * size) for size in (ROWS, COLUMNS, RIDGE_TARGETS))
    rows -= rows % N_FOLDS
    rng = np.random.default_rng(0)
    X = draw_columns(Recipe(rows, columns, correlation, TRUE_COLUMNS, LASSO_RATIO), rng)
    in_use = np.arange(columns) < max(TRUE_COLUMNS * scale, 2)
    in_use = rng.permuted(np.tile(in_use, (targets, 1)), axis=1)
    eta = X @ (rng.standard_normal(in_use.shape) * in_use).T
    Y = eta * (SIGNAL_SPREAD / eta.std(0)) + rng.standard_normal(eta.shape)
    return Data(X, Y, rng.permutation(rows) % N_FOLDS)


def timed(run: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def deviation(found: Array, expected: Array) -> float:
    return float(np.max(np.abs(found / expected - 1)))


def moments_of(data: Data) -> list[Moments]:
    """All rows, then each fold as the total less its held-out rows."""
    X, Y = data.X, data.Y
    gram, XY, sums, found = X.T @ X, Y.T @ X, X.sum(0), []
    for fold in range(-1, N_FOLDS):
        out = data.folds == fold
        X_out, y, n = X[out], Y[~out].T, np.sum(~out)
        centre, level = (sums - X_out.sum(0)) / n, y.mean(1, keepdims=True)
        own_gram = gram - X_out.T @ X_out - n * np.outer(centre, centre)
        Xy = XY - Y[out].T @ X_out - n * level * centre
        centred = np.ascontiguousarray(y - level)
        found.append(Moments(own_gram, Xy, centred, X_out - centre, Y[out].T - level))
    return found


def held_out_errors(fold: Moments, target: int, coef: Array) -> Array:
    return np.mean((coef @ fold.X_out.T - fold.y_out[target]) ** 2, -1)


def objectives(data: Data, target: int, coef: Array, penalty: Array) -> Array:
    """With the best intercept."""
    return np.var(data.Y[:, target] - coef @ data.X.T, -1) / 2 + penalty


def time_jaxreg(data: Data, alphas: Any, **keywords: Any) -> tuple[jaxreg.CrossValidation, Record]:
    def run() -> jaxreg.CrossValidation:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*end of the grid")
            return jaxreg.cross_validate(data.X, data.Y, alphas, folds=data.folds, **keywords)

    first_seconds, seconds = timed(run)[1], timed(run)[1]
    cv, again = timed(run)
    converged = bool(cv.path.converged.all() and cv.fold_converged.all())
    facts = {"first_seconds": first_seconds, "seconds": min(seconds, again)}
    return cv, facts | {"converged": converged}


def graded(excess: float, error_deviation: float) -> Record:
    accurate = excess <= MAX_EXCESS and error_deviation <= MAX_FOLD_ERROR_DEVIATION
    return {"worst_excess": excess, "error_deviation": error_deviation, "accurate": accurate}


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
    cv, ours = time_jaxreg(data, RIDGE_ALPHAS, penalty=jaxreg.penalties.L2(), progress=False)
    worst = max(excess(t, fit.coef, fit.alpha) for t in few for fit in cv.path[:, t])
    results = {"jaxreg": ours | graded(worst, deviation(cv.fold_errors[..., few], errors))}

    # himalaya's alpha multiplies a sum over rows, so on all rows it is a little weaker than ours.
    alphas = RIDGE_ALPHAS * folds[0].y.shape[1]
    splitter: Any = PredefinedSplit(data.folds)
    settings = {"n_targets_batch": 500, "n_alphas_batch": 5, "n_targets_batch_refit": 500}
    for dtype in ("float64", "float32"):
        X, Y = data.X.astype(dtype), data.Y.astype(dtype)
        model: Any = RidgeCV(alphas, fit_intercept=True, cv=splitter, solver_params=settings)
        _, seconds = timed(lambda model=model, X=X, Y=Y: model.fit(X, Y))
        chosen = model.best_alphas_.astype(float)
        worst = max(excess(t, model.coef_[:, t], chosen[t] / len(X)) for t in few)
        least_errors = -model.cv_scores_[few]
        places = np.abs(np.log(chosen[:, None] / alphas)).argmin(1)
        results[f"himalaya {dtype}"] = {
            "seconds": seconds,
            **graded(worst, deviation(least_errors, errors.mean(0).min(0))),
            "same_choice": float(np.mean(places == cv.best_index)),
            "jaxreg_speedup": seconds / ours["seconds"],
        }
    return {"targets": data.Y.shape[1], **results}


def lasso_of(path: Moments, target: int, alphas: Array, tol: float) -> Array:
    # With a Gram matrix at hand, only the shape of X is read.
    X = np.broadcast_to(0.0, (path.y.shape[1], len(path.gram)))
    given: dict[str, Any] = {"precompute": path.gram, "Xy": path.Xy[target], "alphas": alphas}
    settings: dict[str, Any] = {"tol": tol, "max_iter": 10**6, "check_input": False}
    return lasso_path(X, path.y[target], copy_X=False, **given, **settings)[1].T


def sklearn_loop(data: Data, alphas: Array, tol: float) -> tuple[list[tuple[Array, Array]], float]:
    """Each target's path and fold errors, on all cores, and the seconds that all targets take."""
    paths, set_up = timed(lambda: moments_of(data))
    started = time.perf_counter()

    def for_target(target: int) -> tuple[Array, Array] | None:
        if target >= GRADED_TARGETS and time.perf_counter() - started > PEER_SECONDS:
            return None
        coef, *by_fold = (lasso_of(path, target, alphas[:, target], tol) for path in paths)
        folds = zip(paths[1:], by_fold, strict=True)
        return coef, np.array([held_out_errors(fold, target, own) for fold, own in folds])

    with threadpool_limits(1), ThreadPoolExecutor(core_count()) as pool:
        found = [own for own in pool.map(for_target, range(alphas.shape[1])) if own is not None]
    return found, set_up + (time.perf_counter() - started) * alphas.shape[1] / len(found)


def measure_lasso(data: Data) -> Record:
    cv, ours = time_jaxreg(data, N_ALPHAS, alpha_ratio=LASSO_RATIO, progress=False)
    alphas, whole = cv.path.alpha, moments_of(data)[0]
    exact, _ = sklearn_loop(data, alphas, TIGHT_TOLERANCE)
    targets = range(len(exact))

    def excess(target: int, coef: Array) -> float:
        reached, least = (
            objectives(data, target, own, alphas[:, target] * np.abs(own).sum(1))
            for own in (coef, exact[target][0])
        )
        return float(np.max(reached / least - 1))

    def grade(found: list[tuple[Array, Array]]) -> Record:
        both = list(zip(targets, found, strict=False))
        worst = max(excess(t, coef) for t, (coef, _) in both)
        worst_error = max(deviation(errors, exact[t][1]) for t, (_, errors) in both)
        return graded(worst, worst_error) | {"targets_graded": len(both)}

    tol = next(
        tol
        for tol in (*PEER_TOLERANCES, TIGHT_TOLERANCE)
        if all(excess(t, lasso_of(whole, t, alphas[:, t], tol)) <= MAX_EXCESS for t in targets)
    )
    found, seconds = min((sklearn_loop(data, alphas, tol) for _ in range(2)), key=itemgetter(1))
    peer = {"seconds": seconds, "tolerance": tol, "targets_timed": len(found), **grade(found)}
    return {
        "targets": data.Y.shape[1],
        "jaxreg": ours | grade([(cv.path.coef[:, t], cv.fold_errors[..., t]) for t in targets]),
        "sklearn": peer | {"jaxreg_speedup": seconds / ours["seconds"]},
    }


def measure(scale: float, correlation: float, models: list[str]) -> Record:
    data = draw(scale, correlation)
    results = {"hardware": describe_hardware(), "shape": data.X.shape, "correlation": correlation}
    if "ridge" in models:
        results["ridge"] = measure_ridge(data)
    if "lasso" in models:
        results["lasso"] = measure_lasso(data.first(max(round(scale * LASSO_TARGETS), 16)))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of all sizes; 0.1 for a smoke run")
    parser.add_argument("--correlation", type=float, default=0.8, help="of neighbouring columns")
    parser.add_argument(
        "--models", nargs="+", choices=["ridge", "lasso"], default=["ridge", "lasso"]
    )
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
