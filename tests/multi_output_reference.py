"""Multinomial and multi-task models in plain NumPy, solved by an accelerated proximal method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from jaxreg import penalties


@dataclass(frozen=True)
class MultiOutputModel:
    X: np.ndarray
    y: np.ndarray  # Classes counted from zero, or a column for each output.
    loss: str = "multinomial"
    l1_ratio: float = 1.0
    tied: bool = False  # The penalty is on the length of each column.
    factor: object = 1.0
    weight: object = None
    offset: object = None
    standardize: bool = False
    fit_intercept: bool = True
    bounds: object = None

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def keywords(self):
        kind = penalties.MultiTask if self.tied else penalties.ElasticNet
        return {
            "loss": self.loss,
            "penalty": kind(self.l1_ratio, self.factor),
            "sample_weight": self.weight,
            "offset": self.offset,
            "standardize": self.standardize,
            "fit_intercept": self.fit_intercept,
            "bounds": self.bounds,
        }

    @property
    def table(self):
        return self.y if self.y.ndim == 2 else np.eye(self.y.max() + 1)[self.y]

    @property
    def shares(self):
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return weight / weight.sum()

    @property
    def spread(self):
        return np.sqrt(self.shares @ (self.X - self.shares @ self.X) ** 2)

    def eta(self, coef, intercept):
        return self.X @ coef.T + intercept + (0 if self.offset is None else self.offset)

    def row_losses(self, eta):
        if self.loss == "multinomial":
            return logsumexp(eta, 1) - np.sum(self.table * eta, 1)
        if self.loss == "logistic":
            return np.sum(np.logaddexp(0, eta) - self.y * eta, 1)
        return np.sum((eta - self.y) ** 2, 1) / 2

    def mean(self, eta):
        if self.loss == "multinomial":
            return softmax(eta, 1)
        return expit(eta) if self.loss == "logistic" else eta

    def objective(self, coef, intercept, alpha):
        w = coef * (self.spread if self.standardize else 1)
        sizes = np.linalg.norm(w, axis=0) if self.tied else np.abs(w)
        cost = np.sum(self.factor * (self.l1_ratio * sizes + (1 - self.l1_ratio) * sizes**2 / 2))
        return self.shares @ self.row_losses(self.eta(coef, intercept)) + alpha * cost

    def solve(self, alpha):
        """On columns of unit spread, with the intercept as one more."""
        spread, centre = self.spread, self.fit_intercept * self.shares @ self.X
        Z = np.column_stack([(self.X - centre) / spread, np.full(len(self.y), self.fit_intercept)])
        step = 1 / np.linalg.norm(np.sqrt(self.shares)[:, None] * Z, 2) ** 2
        units = 1 if self.standardize else 1 / spread
        l1 = step * alpha * self.factor * self.l1_ratio * units
        l2 = step * alpha * self.factor * (1 - self.l1_ratio) * units**2
        lower, upper = (spread * bound for bound in self.bounds or (-np.inf, np.inf))
        offset, table = 0 if self.offset is None else self.offset, self.table
        weighted = self.shares[:, None] * Z
        here = ahead = np.zeros((table.shape[1], Z.shape[1]))
        count = 0
        for _ in range(200_000):
            new = ahead - step * (self.mean(Z @ ahead.T + offset) - table).T @ weighted
            w = new[:, :-1]
            sizes = np.linalg.norm(w, axis=0) if self.tied else np.abs(w)
            w *= np.maximum(1 - l1 / np.maximum(sizes, 1e-300), 0) / (1 + l2)
            np.clip(w, lower, upper, out=w)
            if np.abs(new - ahead).max() < 1e-11:
                coef = w / spread
                return coef, new[:, -1] - coef @ centre
            count = 0 if np.sum((ahead - new) * (new - here)) > 0 else count + 1
            here, ahead = new, new + count / (count + 3) * (new - here)
        raise AssertionError("The reference did not converge.")


def simulate_outputs(loss="multinomial", n=60, p=6, outputs=3, **options):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = Z[:, :3] @ rng.normal(size=(3, outputs))
    y = {
        "multinomial": np.argmax(eta + rng.gumbel(size=eta.shape), 1),
        "logistic": (eta + rng.logistic(size=eta.shape) > 0).astype(float),
        "squared": eta + rng.normal(size=eta.shape) + 10 * np.arange(outputs),
    }[loss]
    return MultiOutputModel(Z * np.linspace(0.5, 3, p) + 2, y, loss, **options)


def assert_optimal(model, fits, tol=1e-6):
    assert np.all(fits.converged)
    for fit in fits:
        least = model.objective(*model.solve(fit.alpha), fit.alpha)
        reached = model.objective(fit.coef, fit.intercept, fit.alpha)
        np.testing.assert_allclose(fit.objective, reached, rtol=1e-10)
        assert reached - least <= min(tol * least, fit.gap + 1e-13)
        assert np.isfinite(fit.gap)
