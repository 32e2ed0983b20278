"""Synthetic jobs: a sparse linear signal in columns that follow an AR(1) process."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from bench.job import Array, Job

N_ALPHAS = 100
N_FOLDS = 10
SIGNAL_SPREAD = 3.0  # The standard deviation of the true linear predictor; the noise's is 1.


@dataclass(frozen=True)
class Recipe:
    rows: int
    columns: int
    correlation: float
    true_columns: int
    alpha_ratio: float
    loss: str = "squared"


RECIPES = {
    "tall": Recipe(50_000, 500, correlation=0.8, true_columns=50, alpha_ratio=1e-3),
    "logistic": Recipe(20_000, 200, 0.8, true_columns=30, alpha_ratio=1e-3, loss="logistic"),
    "wide": Recipe(200, 10_000, correlation=0.6, true_columns=20, alpha_ratio=1e-2),
    "square": Recipe(2_000, 2_000, correlation=0.8, true_columns=100, alpha_ratio=1e-2),
}


def generate(recipe: Recipe, seed: int = 0) -> Job:
    rng = np.random.default_rng(seed)
    return draw_job(recipe, draw_columns(recipe, rng), rng)


def draw_columns(recipe: Recipe, rng: np.random.Generator) -> Array:
    """Standardized, correlated columns. Built in place, since the largest `X` takes 8 GB."""
    series = rng.standard_normal((recipe.columns, recipe.rows))
    for previous, current in pairwise(series):
        current *= np.sqrt(1 - recipe.correlation**2)
        current += recipe.correlation * previous
    for column in series:
        column -= column.mean()
        column /= column.std()
    return np.ascontiguousarray(series.T)


def draw_job(recipe: Recipe, X: Array, rng: np.random.Generator) -> Job:
    """Draw the true model, the response and the folds, in that order."""
    chosen = rng.choice(recipe.columns, recipe.true_columns, replace=False)
    eta = X[:, chosen] @ rng.standard_normal(recipe.true_columns)
    eta *= SIGNAL_SPREAD / eta.std()
    if recipe.loss == "logistic":
        y = (rng.random(recipe.rows) < expit(eta)).astype(np.float64)
    else:
        y = eta + rng.standard_normal(recipe.rows)
    alphas = lasso_grid(X, y - y.mean(), recipe.alpha_ratio)
    return Job(X, y, alphas, draw_folds(recipe.rows, rng), recipe.loss)


def draw_folds(rows: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(rows) % N_FOLDS


def lasso_grid(X: Array, null_residual: Array, ratio: float) -> Array:
    """Log-spaced alphas, down from the smallest one that keeps every coefficient at zero."""
    top = np.abs(null_residual @ X).max() / len(X)
    return np.geomspace(top, top * ratio, N_ALPHAS)
