"""Separate float64 fits, solved to rounding error in NumPy. They share no code with any contender.

The peers cannot play this part: coordinate descent needs many minutes to get this close on the
badly conditioned sets. They still check it, since none may find a lower objective.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bench.objective import mean_and_variance, penalty_scale, row_loss
from bench.problem import Array, Problem

RELATIVE_GAIN = 1e-13  # Stop once a Newton step promises less than this share of the objective.
MAX_STEPS = 500
NEW_COLUMNS_A_STEP = 20


def solve_path(
    problem: Problem, path: int, alphas: Array, start: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Coefficients and intercepts on one path's rows. A `start` for each alpha only saves time."""
    rows = problem.training_rows(path)
    X, y = problem.X[rows], problem.y[rows]
    centre, scale = X.mean(axis=0), penalty_scale(problem, rows)
    X -= centre
    X /= scale
    if problem.penalty == "ridge":
        coef, intercept = _ridge(X, y - y.mean(), alphas), y.mean()
    else:
        lasso = _Lasso(X, y, problem.offset[rows] if problem.offset.size else 0.0, problem.loss)
        points = np.empty((len(alphas), 1 + X.shape[1]))
        for i, alpha in enumerate(alphas):
            if start is not None:
                lasso.move_to(np.append(start[1][i] + start[0][i] @ centre, start[0][i] * scale))
            points[i] = lasso.minimize(alpha)
        coef, intercept = points[:, 1:], points[:, 0]
    coef = coef / scale
    return coef, intercept - coef @ centre


def _ridge(X: Array, y: Array, alphas: Array) -> Array:
    tall = len(X) > X.shape[1]
    values, vectors = np.linalg.eigh(X.T @ X if tall else X @ X.T)
    solved = ((y @ X if tall else y) @ vectors / (values + len(X) * alphas[:, None])) @ vectors.T
    return solved if tall else solved @ X


class _Lasso:
    """Proximal Newton from wherever the last fit ended. A point is the intercept, then `coef`."""

    def __init__(self, X: Array, y: Array, offset: Array | float, loss: str) -> None:
        self.X, self.y, self.offset, self.loss = X, y, offset, loss
        self.modelled = np.empty(0, int)  # The entries of a point that `hessian` covers.
        self.hessian = np.empty((0, 0))
        self.move_to(np.zeros(1 + X.shape[1]))

    def move_to(self, point: Array, eta: Array | None = None) -> None:
        self.point = point
        self.eta = self._predict(point) + self.offset if eta is None else eta
        mean, self.variance = mean_and_variance(self.loss, self.eta)
        slope = (mean - self.y) / len(self.y)
        self.gradient = np.append(slope.sum(), slope @ self.X)

    def minimize(self, alpha: float) -> Array:
        thresholds = np.append(0.0, np.full(self.X.shape[1], alpha))
        last_gain, stale = np.inf, False
        for _ in range(MAX_STEPS):
            self._update_hessian(thresholds, stale)
            at, step = self.modelled, np.zeros_like(self.point)
            step[at] = _lasso_step(self.hessian, self.gradient[at], self.point[at], thresholds[at])
            shrinkage = thresholds @ (np.abs(self.point) - np.abs(self.point + step))
            gain = shrinkage - self.gradient @ step
            value = self._objective(self.point, self.eta, thresholds)
            if gain <= RELATIVE_GAIN * value:
                return self.point
            stale, last_gain = self.loss != "squared" and gain > 1e-3 * last_gain, gain
            eta_step = self._predict(step)
            ceiling = value * (1 + RELATIVE_GAIN)  # Rounding error is no reason to damp a step.
            while self._objective(self.point + step, self.eta + eta_step, thresholds) > ceiling:
                step, eta_step = step / 2, eta_step / 2
            self.move_to(self.point + step, self.eta + eta_step)
        raise RuntimeError(f"The exact fit at alpha={alpha:.3g} did not converge.")

    def _predict(self, point: Array) -> Array:
        return self.X @ point[1:] + point[0]

    def _objective(self, point: Array, eta: Array, thresholds: Array) -> float:
        return row_loss(self.loss, eta, self.y).mean() + thresholds @ np.abs(point)

    def _update_hessian(self, thresholds: Array, stale: bool) -> None:
        rows, columns = self.X.shape
        needed = np.flatnonzero((self.point != 0) | (np.abs(self.gradient) >= thresholds))
        if not stale and np.isin(needed, self.modelled).all():
            return
        self.modelled = needed if columns > 2 * rows else np.arange(1 + columns)
        root = np.sqrt(self.variance / rows)
        weighted = (self.X[:, needed[1:] - 1] if columns > 2 * rows else self.X) * root[:, None]
        edge = root @ weighted
        self.hessian = np.block([[root @ root, edge], [edge[:, None], weighted.T @ weighted]])


def _lasso_step(hessian: Array, gradient: Array, point: Array, thresholds: Array) -> Array:
    """The step that minimizes the quadratic model plus the penalty, by an active-set method."""
    target, signs = point.copy(), np.sign(point)
    unpenalized = thresholds == 0
    for _ in range(100 * MAX_STEPS):
        free = np.flatnonzero((signs != 0) | unpenalized)
        slope = gradient + hessian @ (target - point) + thresholds * signs
        block = hessian[np.ix_(free, free)]
        # Dependent columns make the block singular; the step then runs to a sign change.
        block[np.diag_indices(len(free))] *= 1 + 1e-11
        direction = -cho_solve(cho_factor(block, check_finite=False), slope[free])
        flipped = ((target[free] + direction) * signs[free] < 0) & ~unpenalized[free]
        if flipped.any():
            distances = -target[free][flipped] / direction[flipped]
            target[free] += distances.min() * direction
            dropped = free[flipped][distances == distances.min()]
            target[dropped] = signs[dropped] = 0
            continue
        target[free] += direction
        slope = gradient + hessian @ (target - point)
        violation = np.abs(slope) - thresholds * (1 + 1e-8)
        violation[free] = 0
        worst = np.argsort(-violation)[:NEW_COLUMNS_A_STEP]
        entering = worst[violation[worst] > 0]
        if not entering.size:
            return target - point
        signs[entering] = -np.sign(slope[entering])
    raise RuntimeError("The active set did not settle.")
