"""Objectives and held-out errors in plain NumPy, so that no solver grades its own work."""

import numpy as np
from scipy.special import expit, logsumexp, softmax, xlogy

from bench.problem import Array, Mask, Problem


def row_loss(loss: str, eta: Array, y: Array) -> Array:
    """Each row's loss above that of a perfect fit: half its deviance."""
    if loss == "squared":
        return (eta - y) ** 2 / 2
    if loss == "logistic":
        return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta
    if loss == "multinomial":
        return logsumexp(eta, -1) - np.take_along_axis(eta, y.astype(int)[..., None], -1)[..., 0]
    return np.exp(eta) - y * eta - (y - xlogy(y, y))


def mean_and_variance(loss: str, eta: Array) -> tuple[Array, Array]:
    """The loss's derivatives in `eta` are `mean - y` and `variance`."""
    if loss == "squared":
        return eta, np.ones_like(eta)
    if loss == "logistic":
        return expit(eta), expit(eta) * expit(-eta)
    return np.exp(eta), np.exp(eta)


def penalty_scale(problem: Problem, rows: Mask) -> Array:
    """What each coefficient is multiplied by inside the penalty."""
    if not problem.standardize:
        return np.ones(problem.X.shape[1])
    X = problem.X[rows]
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def predict(problem: Problem, rows: Mask | slice, coef: Array, intercept: Array) -> Array:
    """Linear predictors, with the rows before the axes of `intercept`."""
    eta = problem.X[rows] @ coef.reshape(-1, coef.shape[-1]).T
    if problem.offset.size:
        eta += problem.offset[rows, None]
    return eta.reshape(-1, *intercept.shape) + intercept


def objectives(problem: Problem, path: int, coef: Array, intercept: Array) -> Array:
    """The training objective of one target's path at each alpha."""
    rows = problem.training_rows(path)
    scaled = (coef * penalty_scale(problem, rows)).reshape(len(coef), -1)
    penalty = np.abs(scaled) if problem.penalty == "lasso" else scaled**2 / 2
    eta = predict(problem, slice(None), coef, intercept)  # Taking rows first would copy X.
    losses = row_loss(problem.loss, eta, problem.y[:, None])[rows]
    return losses.mean(axis=0) + problem.alphas * penalty.sum(axis=1)


def held_out_errors(problem: Problem, path: int, coef: Array, intercept: Array) -> Array:
    """Mean deviance, at each alpha, of the rows that a fold's path was not trained on."""
    rows = ~problem.training_rows(path)
    eta = predict(problem, rows, coef, intercept)
    return 2 * row_loss(problem.loss, eta, problem.y[rows, None]).mean(axis=0)


def multinomial_floor(problem: Problem, coef: Array, intercept: Array, alpha: float) -> float:
    """A lower bound on the minimum on all rows, from the dual point that any fit gives."""
    n, y = len(problem.y), problem.y.astype(int)
    eta = problem.X @ coef.T + intercept
    chance, counts = softmax(eta, 1), np.bincount(y)
    for _ in range(5):  # A dual point must predict each class as often as it occurs.
        hessian = np.diag(chance.sum(0)) - chance.T @ chance
        eta += np.linalg.lstsq(hessian, counts - chance.sum(0), rcond=1e-12)[0]
        chance = softmax(eta, 1)
    slope = chance.copy()
    slope[np.arange(n), y] -= 1
    gradient = slope.T @ problem.X / n / penalty_scale(problem, problem.training_rows(0))
    if problem.penalty == "ridge":
        return -xlogy(chance, chance).sum() / n - np.sum(gradient**2) / (2 * alpha)
    chance = min(1, alpha / np.abs(gradient).max()) * slope
    chance[np.arange(n), y] += 1
    return -xlogy(chance, chance).sum() / n
