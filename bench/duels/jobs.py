"""The duels. Each side returns numbers, and `verdict` says how the two sets compare.

A side imports its own package, as the peers may live in an environment without JAX.
"""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bench import data
from bench.data import N_ALPHAS, N_FOLDS, Source
from bench.machine import core_count
from bench.problem import Array

PERMUTATIONS, LEVELS = 200, 10_000
CLAIMS_COLUMNS = "veh_body", "veh_age", "gender", "area", "agecat"
GLMNET_COX = """
    suppressMessages({library(survival); library(glmnet)})
    read <- function(name) readBin(name, "double", file.size(name) / 8)
    y <- Surv(read("time"), read("event")); X <- matrix(read("X"), nrow(y))
    time <- system.time(cv <- cv.glmnet(X, y, lambda = read("alphas"), foldid = read("folds") + 1,
        family = "cox", cox.ties = "efron", standardize = FALSE))
    writeBin(c(time[["elapsed"]], as.matrix(cv$glmnet.fit$beta)), "found")
"""


class Timed(NamedTuple):
    """From a side that keeps its own clock."""

    seconds: float
    found: Array


class Duel(NamedTuple):
    peer: str
    data: Callable[[Source], dict[str, Any]]
    ours: Callable[..., Array]
    theirs: Callable[..., Array | Timed]
    verdict: Callable[..., str]  # Of our numbers and theirs, and then the data.


def _excess(ours: Array, theirs: Array) -> str:
    ratios = np.ravel(ours[: len(theirs)] / theirs)
    return (
        f"Objective above the other's: ours {ratios.max() - 1:.0e}, theirs {1 - ratios.min():.0e}"
    )


def _survival(source: Source, shape: tuple[int, int], alpha_ratio: float) -> dict[str, Any]:
    """Times are whole days, so many are tied. About a third are censored."""
    problem, rng = data.correlated(source, shape, 0.5, 20, alpha_ratio), np.random.default_rng(0)
    death, loss = rng.exponential([365 * np.exp(-problem.y / 3), np.full(len(problem.y), 800)])
    time, event = np.ceil(np.minimum(death, loss)), 1.0 * (death <= loss)
    order = np.argsort(time)
    hazard = np.cumsum(event[order] / np.arange(len(time), 0, -1))
    top = np.abs((event[order] - hazard) @ problem.X[order]).max() / len(time)
    alphas = top * np.geomspace(1, alpha_ratio, N_ALPHAS)
    return {"X": problem.X, "time": time, "event": event, "alphas": alphas, "folds": problem.folds}


def _cox(X: Array, time: Array, event: Array, alphas: Array, folds: Array) -> Array:
    import jaxreg

    y = jaxreg.survival(time, event)
    return jaxreg.cross_validate(X, y, alphas, folds=folds, loss="cox").path.coef


def _cox_by_glmnet(**arrays: Array) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            array.T.astype(float).tofile(Path(folder, name))
        subprocess.run(["Rscript", "-e", GLMNET_COX], cwd=folder, check=True)
        found = np.fromfile(Path(folder, "found"))
    return Timed(found[0], found[1:].reshape(-1, arrays["X"].shape[1]))


def _cox_verdict(
    *paths: Array, X: Array, time: Array, event: Array, alphas: Array, **_: Any
) -> str:
    import jaxreg

    y = jaxreg.survival(time, event)
    return _excess(*(jaxreg.objective(w, 0, X, y, alphas[: len(w)], loss="cox") for w in paths))


def _sorted_l1(source: Source, shape: tuple[int, int], alpha_ratio: float) -> dict[str, Any]:
    problem = data.correlated(source, shape, 0.5, 20, alpha_ratio)
    X, y, p = problem.X - problem.X.mean(0), problem.y - problem.y.mean(), problem.X.shape[1]
    weights = -special.ndtri(0.1 * np.arange(1, p + 1) / (2 * p))
    top = np.max(np.cumsum(np.sort(np.abs(y @ X))[::-1]) / np.cumsum(weights)) / len(y)
    alphas = top * np.geomspace(1, alpha_ratio, N_ALPHAS)
    return {"X": X, "y": y, "alphas": alphas, "weights": weights}


def _slope(X: Array, y: Array, alphas: Array, weights: Array) -> Array:
    import jaxreg

    return jaxreg.fit_path(X, y, alphas, penalty=jaxreg.penalties.SLOPE(weights=weights)).coef


def _slope_by_sortedl1(X: Array, y: Array, alphas: Array, weights: Array) -> Array:
    from sortedl1 import Slope  # pyright: ignore[reportMissingImports]

    path = Slope(weights, tol=1e-6).path(X, y, alphas, tol_dev_change=0, tol_dev_ratio=1)
    return np.reshape(path.coefs, (X.shape[1], -1)).T


def _slope_verdict(*paths: Array, X: Array, y: Array, alphas: Array, weights: Array) -> str:
    def objectives(w: Array) -> Array:
        penalty = np.sort(np.abs(w))[:, ::-1] @ weights
        return np.mean((y - w @ X.T) ** 2, 1) / 2 + alphas[: len(w)] * penalty

    return _excess(*map(objectives, paths))


def _many_levels(source: Source) -> dict[str, Any]:
    import pandas as pd

    rng, n, levels = np.random.default_rng(0), source.scaled(10**6), source.scaled(LEVELS)
    X, shop = (
        pd.DataFrame(rng.normal(size=(n, 5)), columns=[*"abcde"]),
        rng.integers(levels, size=n),
    )
    effects = rng.normal(size=levels) * (rng.random(levels) < 0.3) / 2
    y = rng.poisson(np.exp(0.3 * X["a"] + effects[shop] - 1))
    return {"X": X.assign(shop=pd.Categorical(shop)), "y": y, "offset": 0 * y, "alpha": 5 / n}


def _claims(source: Source) -> dict[str, Any]:
    """The set's indicators, turned back into its five categorical columns."""
    import pandas as pd

    arrays = dict(np.load(source.real_sets / "car_claims.npz"))
    X = pd.DataFrame({"veh_value": arrays["X"][:, 0]})
    for name in CLAIMS_COLUMNS:
        own = arrays["X"][:, np.char.startswith(arrays["feature_names"], name)]
        X[name] = pd.Categorical((own @ np.arange(1, own.shape[1] + 1)).astype(int))
    return {"X": X, "y": arrays["y"], "offset": arrays["offset"], "alpha": 1e-4}


def _counts(X: Any, y: Array, offset: Array, alpha: float) -> Array:
    import jaxreg

    fit = jaxreg.fit(X, y, alpha, loss="poisson", offset=offset, standardize=False)
    return np.r_[np.abs(fit.coef).sum(), fit.linear_predictor(X, offset)]


def _counts_by_glum(X: Any, y: Array, offset: Array, alpha: float) -> Array:
    from glum import GeneralizedLinearRegressor  # pyright: ignore[reportMissingImports]

    fit = GeneralizedLinearRegressor(alpha=alpha, l1_ratio=1, family="poisson")
    fit.fit(X, y, offset=offset)
    return np.r_[np.abs(fit.coef_).sum(), fit.linear_predictor(X, offset)]


def _counts_verdict(*found: Array, y: Array, alpha: float, **_: Any) -> str:
    def objective(own: Array) -> Array:
        return np.mean(special.kl_div(y, np.exp(own[1:])), keepdims=True) + alpha * own[0]

    return _excess(*map(objective, found))


def _real(source: Source, name: str) -> dict[str, Any]:
    problem = data.real_set(source, name, "squared")
    return {"X": (problem.X - problem.X.mean(0)) / problem.X.std(0), "y": problem.y}


def _debiased(X: Array, y: Array) -> Array:
    import jaxreg

    return jaxreg.infer(jaxreg.cross_validate(X, y, folds=5), X, y).coef


def _debiased_by_hidimstat(X: Array, y: Array) -> Array:
    from hidimstat import DesparsifiedLasso  # pyright: ignore[reportMissingImports]

    return DesparsifiedLasso(n_jobs=core_count(), random_state=0).fit_importance(X, y)


def _correlation(ours: Array, theirs: Array, **_: Any) -> str:
    return f"The estimates correlate at {np.corrcoef(ours, theirs)[0, 1]:.2f}"


def _permutations(X: Array, y: Array) -> Array:
    import jaxreg

    return jaxreg.permutation_test(X, y, permutations=PERMUTATIONS, folds=N_FOLDS).null_errors


def _permutations_by_sklearn(X: Array, y: Array) -> Array:
    from joblib import Parallel, delayed
    from sklearn.linear_model import LassoCV

    def least_error(y: Array) -> float:
        return (
            LassoCV(eps=1e-4 if len(X) > X.shape[1] else 1e-2, cv=N_FOLDS)
            .fit(X, y)
            .mse_path_.mean(1)
            .min()
        )

    rng = np.random.default_rng(0)
    each = [y, *(rng.permutation(y) for _ in range(PERMUTATIONS))]
    return np.array(Parallel(core_count())(map(delayed(least_error), each)))[1:]


def _null_errors(ours: Array, theirs: Array, **_: Any) -> str:
    return f"Mean error under no signal: ours {ours.mean():.4g}, theirs {theirs.mean():.4g}"


_COX, _SLOPE = (_cox, _cox_by_glmnet, _cox_verdict), (_slope, _slope_by_sortedl1, _slope_verdict)
_COUNTS = _counts, _counts_by_glum, _counts_verdict
_DEBIASED = _debiased, _debiased_by_hidimstat, _correlation
_PERMUTED = _permutations, _permutations_by_sklearn, _null_errors
DUELS = {
    "cox-tall": Duel("glmnet", partial(_survival, shape=(20_000, 100), alpha_ratio=1e-3), *_COX),
    "cox-wide": Duel("glmnet", partial(_survival, shape=(200, 5_000), alpha_ratio=5e-2), *_COX),
    "slope-tall": Duel(
        "sortedl1", partial(_sorted_l1, shape=(10_000, 200), alpha_ratio=1e-3), *_SLOPE
    ),
    "slope-wide": Duel(
        "sortedl1", partial(_sorted_l1, shape=(200, 5_000), alpha_ratio=2e-2), *_SLOPE
    ),
    "many-levels": Duel("glum", _many_levels, *_COUNTS),
    "claims": Duel("glum", _claims, *_COUNTS),
    "debiased": Duel("hidimstat", partial(_real, name="riboflavin"), *_DEBIASED),
    "permutations-tall": Duel("scikit-learn", partial(_real, name="diabetes"), *_PERMUTED),
    "permutations-wide": Duel("scikit-learn", partial(_real, name="eyedata"), *_PERMUTED),
}
