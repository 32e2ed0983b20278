"""Models with group or concave penalties, in NumPy alone."""

from dataclasses import dataclass

import numpy as np
from reference import Model, row_curvatures, row_losses, row_slopes

from jaxreg import penalties


@dataclass(frozen=True)
class _Unbounded(Model):
    def scale(self):
        return self.moments()[1] if self.standardize else np.ones(self.X.shape[1])

    def objective(self, coef, intercept, alpha):
        mean_loss = super().objective(coef, intercept, 0)
        return mean_loss + self.penalty(self.scale() * coef, alpha)

    def violation(self, coef, intercept, alpha):
        gradient, tilt = self.gradient(coef, intercept)
        scale = self.scale()
        least = self.least_subgradient(scale * coef, gradient / scale, alpha)
        return max(np.max(np.abs(least) * scale / self.moments()[1]), abs(tilt))


@dataclass(frozen=True)
class Grouped(_Unbounded):
    """`factor` is for each group, in sorted order."""

    groups: object = None

    @property
    def keywords(self):
        penalty = penalties.SparseGroupLasso(self.groups, self.l1_ratio, self.factor)
        if isinstance(self.l1_ratio, int | float) and self.l1_ratio == 0:
            penalty = penalties.GroupLasso(self.groups, self.factor)
        return Model.keywords.fget(self) | {"penalty": penalty}

    def strengths(self, alpha):
        return np.zeros((2, self.X.shape[1]))

    def blocks(self, alpha):
        """Each group's columns, and the multipliers of its two norms."""
        labels = np.unique(self.groups)
        for label, factor in zip(labels, np.broadcast_to(self.factor, len(labels)), strict=True):
            at = np.flatnonzero(np.asarray(self.groups) == label)
            yield at, *alpha * factor * np.r_[self.l1_ratio, (1 - self.l1_ratio) * len(at) ** 0.5]

    def penalty(self, w, alpha):
        norm = np.linalg.norm
        return sum(a * norm(w[at], 1) + b * norm(w[at]) for at, a, b in self.blocks(alpha))

    def least_subgradient(self, w, gradient, alpha):
        least = np.empty_like(w)
        for at, a, b in self.blocks(alpha):
            u, g = w[at], gradient[at]
            g = g + np.where(u == 0, np.clip(-g, -a, a), a * np.sign(u))
            if u.any():
                least[at] = g + b * u / np.linalg.norm(u)
            else:
                least[at] = g * (1 - b / np.linalg.norm(g)) if np.linalg.norm(g) > b else 0
        return least

    def solve(self, alpha, start=None):
        """By damped Newton steps, while each norm's corner is rounded off ever less."""
        X, y, v, offset = self.live()
        (centre, spread), p = self.moments(), X.shape[1]
        if self.fit_intercept:
            X = np.where(np.ptp(X, axis=0) > 0, X - centre, 0)
        A = np.column_stack([X / spread, np.full(len(y), 1.0 * self.fit_intercept)])
        # Each row holds the weights of the squares under one root.
        squares = np.eye(p, p + 1) * (self.scale() / spread)[:, None] ** 2
        roots = [b**2 * squares[at].sum(0) for at, _, b in self.blocks(alpha)]
        roots = np.vstack(roots + [a**2 * squares[at] for at, a, _ in self.blocks(alpha)])
        roots = roots[roots.any(1)]

        def value(z, rounding):
            mean_loss = v @ row_losses(self.loss, A.astype(np.longdouble) @ z + offset, y)
            return mean_loss + np.sqrt(roots @ z.astype(np.longdouble) ** 2 + rounding**2).sum()

        z = np.zeros(p + 1)
        for rounding in 10.0 ** np.arange(0, -14, -1):
            for _ in range(100):
                eta, lengths = A @ z + offset, np.sqrt(roots @ z**2 + rounding**2)
                slopes = roots * z / lengths[:, None]
                gradient = A.T @ (v * row_slopes(self.loss, eta, y)) + slopes.sum(0)
                H = (A.T * v * (row_curvatures(self.loss, eta, y) + 1e-12)) @ A
                H += np.diag((1 / lengths) @ roots) - (slopes.T / lengths) @ slopes
                step = -np.linalg.solve(H + np.diag(1e-14 * np.diag(H) + 1e-300), gradient)
                before, trials = value(z, rounding), (z + step / 2**k for k in range(60))
                if abs(gradient @ step) < 1e-3 * rounding:
                    break
                z, last = next((t for t in trials if value(t, rounding) < before), z), z
                if z is last:
                    break
        coef = z[:-1] / spread
        return coef, (z[-1] - centre @ coef) * self.fit_intercept


@dataclass(frozen=True)
class Concave(_Unbounded):
    name: str = "MCP"
    gamma: float = 3.0

    @property
    def keywords(self):
        penalty = getattr(penalties, self.name)(self.gamma, self.factor)
        return Model.keywords.fget(self) | {"penalty": penalty}

    def penalty(self, w, alpha):
        a, t, gamma = alpha * np.asarray(self.factor), np.abs(w), self.gamma
        if self.name == "MCP":
            return np.where(t <= gamma * a, a * t - t**2 / (2 * gamma), gamma * a**2 / 2).sum()
        middle = (2 * gamma * a * t - t**2 - a**2) / (2 * (gamma - 1))
        return np.select([t <= a, t <= gamma * a], [a * t, middle], a**2 * (gamma + 1) / 2).sum()

    def least_subgradient(self, w, gradient, alpha):
        a, t, gamma = alpha * np.asarray(self.factor), np.abs(w), self.gamma
        if self.name == "MCP":
            slope = np.maximum(a - t / gamma, 0)
        else:
            slope = np.where(t <= a, a, np.maximum(gamma * a - t, 0) / (gamma - 1))
        return gradient + np.where(w == 0, np.clip(-gradient, -a, a), slope * np.sign(w))


def with_penalty(kind, model, **fields):
    """`model` as a `Grouped` or a `Concave`."""
    return kind(**vars(model) | fields)
