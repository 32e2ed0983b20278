"""The generated targets, and the sums over each fold's rows that peers and references use."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bench.job import Array
from bench.workloads import SIGNAL_SPREAD, Recipe, draw_columns

ROWS, COLUMNS, RIDGE_TARGETS, LASSO_TARGETS, TRUE_COLUMNS = 5000, 1000, 2000, 100, 50
N_ALPHAS, N_FOLDS, LASSO_RATIO = 20, 5, 1e-3
PRECISIONS = "float64", "float32"  # Each peer is run in both.


@dataclass(frozen=True)
class Data:
    X: Array
    Y: Array
    folds: np.ndarray

    def first(self, n_targets: int) -> "Data":
        return replace(self, Y=np.ascontiguousarray(self.Y[:, :n_targets]))

    def in_precision(self, dtype: str) -> "Data":
        return replace(self, X=self.X.astype(dtype), Y=self.Y.astype(dtype))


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


def moments_of(data: Data) -> list[Moments]:
    """All rows, then each fold as the total less its held-out rows."""
    X, Y = data.X, data.Y
    gram, XY, sums, found = X.T @ X, Y.T @ X, X.sum(0), []
    for fold in range(-1, N_FOLDS):
        out = data.folds == fold
        X_out, y, n = X[out], Y[~out].T, int(np.sum(~out))
        centre, level = (sums - X_out.sum(0)) / n, y.mean(1, keepdims=True)
        own_gram = gram - X_out.T @ X_out - n * np.outer(centre, centre)
        Xy = XY - Y[out].T @ X_out - n * level * centre
        centred = np.ascontiguousarray(y - level)
        found.append(Moments(own_gram, Xy, centred, X_out - centre, Y[out].T - level))
    return found


def held_out_errors(fold: Moments, target: int, coef: Array) -> Array:
    return np.mean((coef @ fold.X_out.T - fold.y_out[target]) ** 2, -1)
