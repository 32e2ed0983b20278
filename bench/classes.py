"""Multinomial jobs for the benchmarks, and a judge of their accuracy in plain NumPy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax, xlogy


@dataclass(frozen=True)
class ClassJob:
    X: np.ndarray
    y: np.ndarray  # Classes counted from zero.
    alphas: np.ndarray
    ridge: bool  # Or else the lasso, on standardized columns.

    def objective_and_floor(self, coef: np.ndarray, b: np.ndarray, alpha: float) -> np.ndarray:
        """A fit's objective, and a lower bound on the minimum from the dual point that it gives."""
        n, rows = len(self.y), np.arange(len(self.y))
        eta = self.X @ coef.T + b
        loss = np.mean(logsumexp(eta, 1) - eta[rows, self.y])
        # A dual point must predict each class as often as it occurs.
        chance, counts = softmax(eta, 1), np.bincount(self.y)
        for _ in range(5):
            bend = np.diag(chance.sum(0)) - chance.T @ chance
            eta += np.linalg.lstsq(bend, counts - chance.sum(0), rcond=1e-12)[0]
            chance = softmax(eta, 1)
        slope = chance.copy()
        slope[rows, self.y] -= 1
        gradient = slope.T @ self.X / n
        if self.ridge:
            floor = -xlogy(chance, chance).sum() / n - np.sum(gradient**2) / (2 * alpha)
            return np.array([loss + alpha * np.sum(coef**2) / 2, floor])
        spread = self.X.std(0)
        chance = min(1, alpha / np.abs(gradient / spread).max()) * slope
        chance[rows, self.y] += 1
        return np.array(
            [loss + alpha * np.abs(coef * spread).sum(), -xlogy(chance, chance).sum() / n]
        )

    def grade(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """Objectives and floors along a path, as two rows."""
        return np.array(list(map(self.objective_and_floor, coef, intercept, self.alphas))).T


def independent_columns(rows: int, columns: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The easiest case for coordinate descent. A tenth of the coefficients are not zero."""
    rng, shape = np.random.default_rng(0), (columns, classes)
    X = rng.normal(size=(rows, columns))
    coef = rng.normal(size=shape) * (rng.random(shape) < 0.1) / 2
    return X, np.argmax(X @ coef + rng.gumbel(size=(rows, classes)), 1)


def embeddings(rows: int, columns: int, classes: int, n_alphas: int = 20) -> ClassJob:
    """Unit vectors with a decaying spectrum, in classes that overlap, as a network's features."""
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) % classes
    latent = rng.normal(size=(rows, columns))
    latent += 3.5 / columns**0.5 * rng.normal(size=(classes, columns))[y]
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    X = latent @ (rotation / np.sqrt(np.arange(1, columns + 1))[:, None]) + 0.05
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return ClassJob(X, y, np.geomspace(1e-2, 1e-6, n_alphas), ridge=True)
