"""Objectives and held-out errors in plain NumPy, so that no solver grades its own work."""

import numpy as np
from scipy.special import expit, xlogy

from bench.job import Array, Job, Mask


def row_loss(loss: str, eta: Array, y: Array) -> Array:
    """Each row's loss above that of a perfect fit: half its deviance."""
    if loss == "squared":
        return (eta - y) ** 2 / 2
    if loss == "logistic":
        return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta
    return np.exp(eta) - y * eta - (y - xlogy(y, y))


def mean_and_variance(loss: str, eta: Array) -> tuple[Array, Array]:
    """The loss's derivatives in `eta` are `mean - y` and `variance`."""
    if loss == "squared":
        return eta, np.ones_like(eta)
    if loss == "logistic":
        return expit(eta), expit(eta) * expit(-eta)
    return np.exp(eta), np.exp(eta)


def penalty_scale(job: Job, rows: Mask) -> Array:
    """What each coefficient is multiplied by inside the penalty."""
    if not job.standardize:
        return np.ones(job.X.shape[1])
    X = job.X[rows]
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def objectives(job: Job, path: int, coef: Array, intercept: Array) -> Array:
    """The training objective of one path at each alpha; `coef` is (alphas, columns)."""
    rows = job.training_rows(path)
    scaled = coef * penalty_scale(job, rows)
    penalty = np.abs(scaled) if job.penalty == "lasso" else scaled**2 / 2
    # Selecting rows after the product avoids a copy of X.
    losses = _losses(job, slice(None), coef, intercept)[rows]
    return losses.mean(axis=0) + job.alphas * penalty.sum(axis=1)


def held_out_errors(job: Job, path: int, coef: Array, intercept: Array) -> Array:
    """Mean deviance, at each alpha, of the rows that a fold's path was not trained on."""
    return 2 * _losses(job, ~job.training_rows(path), coef, intercept).mean(axis=0)


def _losses(job: Job, rows: Mask | slice, coef: Array, intercept: Array) -> Array:
    eta = job.X[rows] @ coef.T + intercept
    if job.offset is not None:
        eta += job.offset[rows, None]
    return row_loss(job.loss, eta, job.y[rows, None])
