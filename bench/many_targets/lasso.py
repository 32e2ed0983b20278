"""The lasso beside a scikit-learn loop that shares each fold's Gram matrix among the targets."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.linear_model import lasso_path
from threadpoolctl import threadpool_limits

from bench.accuracy import MAX_EXCESS
from bench.calibration import rungs_from
from bench.job import Array, Record
from bench.machine import core_count
from bench.many_targets.data import (
    LASSO_RATIO,
    N_ALPHAS,
    N_FOLDS,
    PRECISIONS,
    Data,
    Moments,
    held_out_errors,
    moments_of,
)
from bench.many_targets.runs import cross_validate, deviation, graded, time_jaxreg
from bench.peers import LOOSEST
from bench.stopwatch import timed
from bench.timing import MAX_SCORING_DEVIATION
from jaxreg.selection.scoring import FoldScorer

PEER_TOLERANCES = [tol for tol in rungs_from(LOOSEST["scikit-learn"]) if tol >= 1e-7]
TIGHT_TOLERANCE, PEER_SWEEPS = 1e-9, 10**5
PEER_SECONDS = 90  # Then the loop over targets is cut short, and its time is scaled up.
ROUNDS = 5  # Each times every solver in turn, since a machine's speed drifts over minutes.


class LassoFits(NamedTuple):
    """Of one target. The path on all rows comes before those of the folds."""

    coef: Array  # (paths, alphas, columns)
    errors: Array  # (folds, alphas)


def lasso_of(path: Moments, target: int, alphas: Array, tol: float) -> Array:
    # With a Gram matrix at hand, only the shape and type of X are read.
    X = np.broadcast_to(path.gram.dtype.type(0), (path.y.shape[1], len(path.gram)))
    given: dict[str, Any] = {"precompute": path.gram, "Xy": path.Xy[target], "alphas": alphas}
    settings: dict[str, Any] = {"tol": tol, "max_iter": PEER_SWEEPS, "check_input": False}
    return lasso_path(X, path.y[target], copy_X=False, **given, **settings)[1].T


def lasso_fits(paths: list[Moments], target: int, coef: Array) -> LassoFits:
    folds = zip(paths[1:], coef[1:], strict=True)
    return LassoFits(coef, np.array([held_out_errors(fold, target, own) for fold, own in folds]))


def sklearn_fits(paths: list[Moments], target: int, alphas: Array, tol: float) -> LassoFits:
    coef = np.array([lasso_of(path, target, alphas[:, target], tol) for path in paths])
    return lasso_fits(paths, target, coef)


def sklearn_loop(data: Data, alphas: Array, tol: float) -> tuple[list[LassoFits], float]:
    """In the precision of the data and on all cores. Also the seconds that all targets take."""
    paths, set_up = timed(lambda: moments_of(data))
    started = time.perf_counter()

    def for_target(target: int) -> LassoFits | None:
        if target and time.perf_counter() - started > PEER_SECONDS:
            return None
        return sklearn_fits(paths, target, alphas, tol)

    with threadpool_limits(1), ThreadPoolExecutor(core_count()) as pool:
        found = [own for own in pool.map(for_target, range(alphas.shape[1])) if own is not None]
    per_target = (time.perf_counter() - started) / len(found)
    return found, set_up["seconds"] + per_target * alphas.shape[1]


def jaxreg_lasso_coef(data: Data) -> Array:
    """`(targets, paths, alphas, columns)`. The folds' fits are seen on their way to be scored."""
    score = FoldScorer.of_block
    with mock.patch.object(FoldScorer, "of_block", autospec=True, side_effect=score) as scoring:
        path = cross_validate(data, N_ALPHAS, alpha_ratio=LASSO_RATIO).path
    coef = np.full((1 + N_FOLDS, *path.coef.shape), np.nan)
    coef[0] = path.coef
    for (_, _, fold, targets, _, found), _ in scoring.call_args_list:
        coef[1 + fold][:, targets] = found.coordinates.by_alpha
    return np.moveaxis(coef, 2, 0)


class LassoJudge:
    """Holds fits to the accuracy rule on every path, against scikit-learn at a tight tolerance."""

    def __init__(self, data: Data, alphas: Array) -> None:
        self.data, self.alphas, self.paths = data, alphas, moments_of(data)
        self.exact, _ = sklearn_loop(data, alphas, TIGHT_TOLERANCE)

    def excess(self, target: int, fits: LassoFits) -> float:
        def objectives(path: Moments, coef: Array) -> Array:
            y, coef = path.y[target], coef.astype(float)
            squares = y @ y + np.sum((coef @ path.gram - 2 * path.Xy[target]) * coef, 1)
            return squares / (2 * len(y)) + self.alphas[:, target] * np.abs(coef).sum(1)

        reached, least = (
            np.array(list(map(objectives, self.paths, own.coef)))
            for own in (fits, self.exact[target])
        )
        return float(np.max(reached / least - 1))

    def grade(self, found: list[LassoFits]) -> Record:
        both = list(zip(found, self.exact, strict=False))
        worst = np.max([self.excess(target, fits) for target, (fits, _) in enumerate(both)])
        worst_error = np.max([deviation(fits.errors, exact.errors) for fits, exact in both])
        return graded(float(worst), float(worst_error)) | {"targets_graded": len(both)}

    def loosest_tolerance(self, dtype: str) -> float | None:
        paths, targets = moments_of(self.data.in_precision(dtype)), range(len(self.exact))
        for tol in PEER_TOLERANCES:
            excess = (self.excess(t, sklearn_fits(paths, t, self.alphas, tol)) for t in targets)
            if all(own <= MAX_EXCESS for own in excess):
                return tol
        return None


def measure_lasso(data: Data) -> Record:
    cv, ours = time_jaxreg(data, N_ALPHAS, alpha_ratio=LASSO_RATIO)
    judge = LassoJudge(data, alphas := cv.path.alpha)
    fits = [lasso_fits(judge.paths, *own) for own in enumerate(jaxreg_lasso_coef(data))]
    ours |= judge.grade(fits)
    scoring = deviation(cv.fold_errors, np.stack([own.errors for own in fits], -1))
    ours["accurate"] &= scoring <= MAX_SCORING_DEVIATION  # So the timed fits are the graded ones.
    tolerances = {dtype: judge.loosest_tolerance(dtype) for dtype in PRECISIONS}
    rounds = {dtype: [] for dtype, tol in tolerances.items() if tol is not None}
    ours["rounds"], found = [], {}
    for _ in range(ROUNDS):
        _, took = timed(lambda: cross_validate(data, N_ALPHAS, alpha_ratio=LASSO_RATIO))
        ours["rounds"].append(took["seconds"])
        for dtype, times in rounds.items():
            found[dtype], seconds = sklearn_loop(
                data.in_precision(dtype), alphas, tolerances[dtype]
            )
            times.append(seconds)
    ours["seconds"] = median(ours["rounds"])
    results = {"targets": data.Y.shape[1], "jaxreg": ours}
    for dtype, tol in tolerances.items():
        peer: Record = {"tolerance": tol, "accurate": False}
        if tol is not None:
            speedups = np.divide(rounds[dtype], ours["rounds"]).tolist()
            peer |= {"targets_timed": len(found[dtype]), **judge.grade(found[dtype])}
            peer |= {"seconds": median(rounds[dtype]), "rounds": rounds[dtype]}
            peer |= {"jaxreg_speedup": median(speedups), "speedups": speedups}
        results[f"sklearn {dtype}"] = peer
    return results
