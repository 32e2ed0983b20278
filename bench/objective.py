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


def block_sizes(problem: Problem, coef: Array) -> Array:
    """What the penalty takes the absolute value of, for each fit along the first axis."""
    if problem.penalty == "multi-task":
        return np.linalg.norm(coef, axis=1)
    return np.linalg.norm(coef.reshape(len(coef), -1, problem.group_size), axis=2)


def objectives(problem: Problem, path: int, coef: Array, intercept: Array) -> Array:
    """The training objective of one target's path at each alpha."""
    rows, l1 = problem.training_rows(path), problem.l1_share
    sizes = block_sizes(problem, coef * penalty_scale(problem, rows))
    penalty = l1 * problem.group_size**0.5 * sizes + (1 - l1) * sizes**2 / 2
    eta = predict(problem, slice(None), coef, intercept)  # Taking rows first would copy X.
    losses = row_loss(problem.loss, eta, problem.y[:, None])[rows].mean(axis=0)
    return losses.reshape(len(coef), -1).sum(axis=1) + problem.alphas * penalty.sum(axis=1)


def held_out_errors(problem: Problem, path: int, coef: Array, intercept: Array) -> Array:
    """Mean deviance, at each alpha, of the rows that a fold's path was not trained on."""
    rows = ~problem.training_rows(path)
    eta = predict(problem, rows, coef, intercept)
    return 2 * row_loss(problem.loss, eta, problem.y[rows, None]).mean(axis=0)


def floor(problem: Problem, coef: Array, intercept: Array, alpha: float) -> float:
    """A lower bound on one target's minimum on all rows, from the dual point that any fit gives."""
    n, eta = len(problem.y), predict(problem, slice(None), coef[None], intercept[None])[:, 0]
    y = np.eye(eta.shape[1])[problem.y.astype(int)] if problem.loss == "multinomial" else problem.y
    slope = _balanced_mean(problem, eta, y) - y
    pull = -(problem.X.T @ slope).T / n / penalty_scale(problem, problem.training_rows(0))
    sizes = block_sizes(problem, np.maximum(pull, 0)[None] if problem.positive else pull[None])
    l1, l2 = alpha * problem.l1_share * problem.group_size**0.5, alpha * (1 - problem.l1_share)
    if l2:
        by_penalty = np.sum(np.maximum(sizes - l1, 0) ** 2) / (2 * l2)
        return -_loss_conjugate(problem.loss, slope, y).sum() / n - by_penalty
    return -_loss_conjugate(problem.loss, slope * l1 / max(sizes.max(), l1), y).sum() / n


def _balanced_mean(problem: Problem, eta: Array, y: Array) -> Array:
    """With an intercept, a dual point must predict the total of `y`. Newton's method finds it."""
    many_classes = problem.loss == "multinomial"
    for _ in range(5 * problem.fit_intercept):
        if many_classes:
            chance = softmax(eta, 1)
            hessian = np.diag(chance.sum(0)) - chance.T @ chance
            eta = eta + np.linalg.lstsq(hessian, (y - chance).sum(0), rcond=1e-12)[0]
        else:
            mean, variance = mean_and_variance(problem.loss, eta)
            eta = eta + (y - mean).sum(0) / variance.sum(0)
    return softmax(eta, 1) if many_classes else mean_and_variance(problem.loss, eta)[0]


def _loss_conjugate(loss: str, slope: Array, y: Array) -> Array:
    """Of `row_loss`."""
    mean = y + slope
    if loss == "squared":
        return slope * (slope / 2 + y)
    if loss == "poisson":
        return xlogy(mean, mean) - xlogy(y, y) - slope
    return xlogy(mean, mean) + (xlogy(1 - mean, 1 - mean) if loss == "logistic" else 0)
