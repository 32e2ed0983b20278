"""The benchmark's jobs, by name and by group."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.job import Job
from bench.workloads import N_ALPHAS, RECIPES, draw_folds, generate, lasso_grid

REAL_LOSSES = {
    "gasoline": "squared",
    "riboflavin": "squared",
    "ames": "squared",
    "california_housing": "squared",
    "leukemia": "logistic",
    "arcene": "logistic",
    "spam": "logistic",
    "car_claims": "poisson",
}
GROUPS = {
    "workloads": list(RECIPES),
    "ridge": ["ridge-tall", "ridge-wide"],
    "real": list(REAL_LOSSES),
    "small": ["diabetes"],
}
GROUP_OF = {name: group for group, names in GROUPS.items() for name in names}


def build(name: str, data_folder: Path | None) -> Job:
    """Raises `FileNotFoundError` for a real set that is not at hand."""
    match GROUP_OF[name]:
        case "workloads":
            return generate(RECIPES[name])
        case "ridge":
            lasso = generate(RECIPES[name.removeprefix("ridge-")])
            return replace(lasso, penalty="ridge", alphas=np.geomspace(1e3, 1e-3, N_ALPHAS))
        case "real":
            if data_folder is None:
                raise FileNotFoundError(f"pass --data with a folder that holds {name}.npz")
            return _real_set(data_folder / f"{name}.npz", REAL_LOSSES[name])
        case _:
            return _diabetes()


def _real_set(file: Path, loss: str) -> Job:
    with np.load(file) as arrays:
        X, y, offset = arrays["X"], arrays["y"].astype(np.float64), arrays.get("offset")
    if loss == "logistic":
        y = (y == y.max()).astype(np.float64)
    # Only the Poisson set has an offset, so the null model's mean is proportional to exposure.
    exposure = np.ones_like(y) if offset is None else np.exp(offset)
    null_residual = y - exposure * y.mean() / exposure.mean()
    varying = X[:, np.ptp(X, axis=0) > 0]
    ratio = 1e-2 if X.shape[1] > len(X) else 1e-4
    alphas = lasso_grid(varying / varying.std(axis=0), null_residual, ratio)
    folds = draw_folds(len(X), np.random.default_rng(0))
    return Job(np.ascontiguousarray(X), y, alphas, folds, loss, standardize=True, offset=offset)


def _diabetes() -> Job:
    from sklearn.datasets import load_diabetes  # A slow import that no other job needs.

    X, y = load_diabetes(return_X_y=True)
    alphas = lasso_grid(X, y - y.mean(), 1e-3)
    return Job(X, y, alphas, draw_folds(len(X), np.random.default_rng(0)))
