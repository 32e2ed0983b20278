"""Time jaxreg, and grade any solver."""

import warnings
from typing import Any

import numpy as np

import jaxreg
from bench.accuracy import MAX_EXCESS
from bench.job import Array, Record
from bench.many_targets.data import Data
from bench.stopwatch import timed
from bench.timing import MAX_FOLD_ERROR_DEVIATION


def cross_validate(data: Data, alphas: Any, **keywords: Any) -> jaxreg.CrossValidation:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*end of the grid")
        given = data.X, data.Y, alphas
        return jaxreg.cross_validate(*given, folds=data.folds, progress=False, **keywords)


def time_jaxreg(data: Data, alphas: Any, **keywords: Any) -> tuple[jaxreg.CrossValidation, Record]:
    def run() -> jaxreg.CrossValidation:
        return cross_validate(data, alphas, **keywords)

    first, second = timed(run)[1], timed(run)[1]
    cv, third = timed(run)
    return cv, {
        "first_seconds": first["seconds"],
        "seconds": min(second["seconds"], third["seconds"]),
        "converged": bool(cv.path.converged.all() and cv.fold_converged.all()),
    }


def deviation(found: Array, expected: Array) -> float:
    return float(np.max(np.abs(found / expected - 1)))


def graded(excess: float, error_deviation: float) -> Record:
    accurate = excess <= MAX_EXCESS and error_deviation <= MAX_FOLD_ERROR_DEVIATION
    return {"worst_excess": excess, "error_deviation": error_deviation, "accurate": accurate}
