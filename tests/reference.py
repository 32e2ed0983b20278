"""The objective, its optimality conditions and a solver for it, in NumPy and SciPy alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import expit, gammaln, xlogy

from jaxreg import losses
from jaxreg.penalties import ElasticNet

LOSSES = ("squared", "logistic", "poisson")
DELTA, LEVEL, SMOOTHING, POWER, THETA = 0.5, 0.8, 0.2, 1.4, 2.5
MORE_LOSSES = {
    "huber": losses.Huber(DELTA),
    "quantile": losses.Quantile(LEVEL, SMOOTHING),
    "gamma": losses.gamma,
    "tweedie": losses.Tweedie(POWER),
}


def row_losses(loss, eta, y):
    with np.errstate(over="ignore", invalid="ignore"):
        r = y - eta
        match loss:
            case "squared":
                return r**2 / 2
            case "logistic":
                return y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
            case "poisson":
                return np.exp(eta) - y * eta
            case "huber":
                return np.where(np.abs(r) < DELTA, r**2 / 2, DELTA * np.abs(r) - DELTA**2 / 2)
            case "quantile":
                return LEVEL * r + SMOOTHING * np.logaddexp(0, -r / SMOOTHING)
            case "gamma":
                return y * np.exp(-eta) + eta - np.log(y) - 1
            case "tweedie":
                a, b = 1 - POWER, 2 - POWER
                return y**b / (a * b) - y * np.exp(a * eta) / a + np.exp(b * eta) / b
            case "probit":
                return -y * stats.norm.logcdf(eta) - (1 - y) * stats.norm.logsf(eta)
            case "negativebinomial":
                chance = (y + THETA) * np.logaddexp(eta, np.log(THETA)) - y * eta
                count = gammaln(THETA) - gammaln(y + THETA) - THETA * np.log(THETA)
                return chance + count + xlogy(y, y) - y
    raise KeyError(loss)


def perfect_losses(loss, y):
    y = np.asarray(y, float)
    if loss == "logistic":
        return -xlogy(y, y) - xlogy(1 - y, 1 - y)
    if loss == "quantile":
        return SMOOTHING * perfect_losses("logistic", LEVEL) + 0 * y
    return y - xlogy(y, y) if loss == "poisson" else 0 * y


def mean_response(loss, eta):
    if loss in ("poisson", "gamma", "tweedie", "negativebinomial"):
        return np.exp(eta)
    return expit(eta) if loss == "logistic" else np.positive(eta)


def mills(eta):
    return np.exp(stats.norm.logpdf(eta) - stats.norm.logcdf(eta))


def row_slopes(loss, eta, y):
    if loss == "probit":
        return (1 - y) * mills(-eta) - y * mills(eta)
    if loss == "negativebinomial":
        return THETA * (np.exp(eta) - y) / (THETA + np.exp(eta))
    if loss == "quantile":
        return expit((eta - y) / SMOOTHING) - LEVEL
    error = mean_response(loss, eta) - y
    if loss in ("gamma", "tweedie"):
        return error * np.exp((1 - (2 if loss == "gamma" else POWER)) * eta)
    return np.clip(error, -DELTA, DELTA) if loss == "huber" else error


def row_curvatures(loss, eta, y=None):
    """`y` is needed only for `MORE_LOSSES`."""
    match loss:
        case "logistic":
            return expit(eta) * expit(-eta)
        case "poisson":
            return np.exp(eta)
        case "probit":
            return y * mills(eta) * (mills(eta) + eta) + (1 - y) * mills(-eta) * (mills(-eta) - eta)
        case "negativebinomial":
            return (y + THETA) * row_curvatures("logistic", eta - np.log(THETA))
        case "huber":
            return 1.0 * (np.abs(y - eta) < DELTA)
        case "quantile":
            return row_curvatures("logistic", (eta - y) / SMOOTHING) / SMOOTHING
        case "gamma":
            return y * np.exp(-eta)
        case "tweedie":
            return ((2 - POWER) * np.exp(eta) + (POWER - 1) * y) * np.exp((1 - POWER) * eta)
    return np.ones_like(eta)


def deviance(loss, eta, y, weight=None):
    return 2 * np.average(row_losses(loss, eta, y) - perfect_losses(loss, y), weights=weight)


@dataclass(frozen=True)
class Model:
    """An elastic-net model and its data: everything that defines a fit, but for alpha."""

    X: np.ndarray
    y: np.ndarray
    loss: str = "squared"
    l1_ratio: float = 1.0
    factor: object = 1.0
    weight: object = None
    offset: object = None
    fit_intercept: bool = True
    standardize: bool = False
    lower: object = -np.inf
    upper: object = np.inf

    @property
    def keywords(self):
        """The same model in jaxreg's terms."""
        return {
            "loss": MORE_LOSSES.get(self.loss, self.loss),
            "penalty": ElasticNet(self.l1_ratio, self.factor),
            "sample_weight": self.weight,
            "offset": self.offset,
            "fit_intercept": self.fit_intercept,
            "standardize": self.standardize,
            "bounds": (self.lower, self.upper),
        }

    def but(self, **changes):
        return replace(self, **changes)

    def rows(self, index):
        by_row = {name: getattr(self, name) for name in ("X", "y", "weight", "offset")}
        return self.but(**{name: a[index] for name, a in by_row.items() if a is not None})

    def live(self):
        """`X`, `y`, normalized weights and offsets of the rows that count."""
        n = len(self.y)
        v = np.ones(n) if self.weight is None else np.asarray(self.weight, float)
        offset = np.zeros(n) if self.offset is None else self.offset
        X, y, offset = (np.asarray(a, float)[v > 0] for a in (self.X, self.y, offset))
        return X, y, v[v > 0] / v.sum(), offset

    def moments(self):
        """Each column's mean and standard deviation, the latter one if it is constant."""
        X, _, v, _ = self.live()
        shifted = X - X[0]
        spread = np.sqrt(v @ (shifted - v @ shifted) ** 2)
        return X[0] + v @ shifted, np.where(spread > 0, spread, 1)

    def strengths(self, alpha):
        """The multipliers of `|w|` and of `w^2 / 2`."""
        scale = self.moments()[1] if self.standardize else np.ones(self.X.shape[1])
        strength = alpha * np.asarray(self.factor, float)
        return strength * self.l1_ratio * scale, strength * (1 - self.l1_ratio) * scale**2

    def eta(self, coef, intercept):
        """On the live rows, in extended precision."""
        X, _, _, offset = self.live()
        return X.astype(np.longdouble) @ coef + intercept + offset

    def objective(self, coef, intercept, alpha):
        _, y, v, _ = self.live()
        l1, l2 = self.strengths(alpha)
        penalty = l1 @ np.abs(coef) + l2 @ np.square(coef) / 2
        return float(v @ row_losses(self.loss, self.eta(coef, intercept), y) + penalty)

    def perfect(self):
        _, y, v, _ = self.live()
        return v @ perfect_losses(self.loss, y)

    def deviance(self, coef, intercept):
        _, y, v, _ = self.live()
        return float(deviance(self.loss, self.eta(coef, intercept), y, v))

    def gradient(self, coef, intercept):
        """Of the mean loss in `coef` and in the intercept."""
        X, y, v, _ = self.live()
        slope = v * row_slopes(self.loss, self.eta(coef, intercept).astype(float), y)
        centre = self.moments()[0] if self.fit_intercept else 0
        return slope @ (X - centre), slope.sum() * self.fit_intercept

    def violation(self, coef, intercept, alpha):
        """The worst miss of an optimality condition, for columns of unit spread."""
        gradient, tilt = self.gradient(coef, intercept)
        l1, l2 = self.strengths(alpha)
        smooth = gradient + l2 * coef
        rising = np.where(coef < self.upper, -smooth - np.where(coef >= 0, l1, -l1), 0)
        falling = np.where(coef > self.lower, smooth - np.where(coef <= 0, l1, -l1), 0)
        return max(np.max(np.maximum(rising, falling) / self.moments()[1]), abs(tilt))

    def solve(self, alpha, start=None):
        """`(coef, intercept)` by damped Newton steps, with `w` split into its two signs."""
        X, y, v, offset = self.live()
        p = X.shape[1]
        centre = self.moments()[0] if self.fit_intercept else np.zeros(p)
        X = np.where(np.ptp(X, axis=0) > 0, X - centre, 0) if self.fit_intercept else X
        level = v @ (y - offset) if self.fit_intercept and self.loss == "squared" else 0
        y = y - level
        A = np.column_stack([X, -X, np.ones(len(y))])
        l1, l2 = self.strengths(alpha)
        l1, l2 = np.r_[l1, l1, 0], np.r_[l2, l2, 0]
        lower, upper = np.broadcast_to(self.lower, p), np.broadcast_to(self.upper, p)
        reach = np.inf if self.fit_intercept else 0
        low = np.r_[np.maximum(lower, 0), np.maximum(-upper, 0), -reach]
        high = np.r_[np.maximum(upper, 0), np.maximum(-lower, 0), reach]

        def value(z):
            eta = A.astype(np.longdouble) @ z + offset
            return v @ row_losses(self.loss, eta, y) + l1 @ z + l2 @ z**2 / 2

        w, b = (np.zeros(p), level) if start is None else (start[0], start[1] + centre @ start[0])
        z = np.clip(np.r_[w, -w, b - level], low, high)
        for _ in range(200):
            eta, before = A @ z + offset, value(z)
            gradient = A.T @ (v * row_slopes(self.loss, eta, y)) + l1 + l2 * z
            curvature = v * (row_curvatures(self.loss, eta, y) + 1e-14)
            hessian = (A.T * curvature) @ A + np.diag(l2)
            step = _box_qp(hessian, gradient, low - z, high - z)
            if abs(gradient @ step) <= 1e-18 * abs(before):
                break
            trials = (np.clip(z + step / 2**k, low, high) for k in range(60))
            better = next((trial for trial in trials if value(trial) < before), None)
            if better is None:
                break
            z = better
        coef = z[:p] - z[p:-1]
        return coef, z[-1] + level - centre @ coef

    def minimum(self, alpha):
        return self.objective(*self.solve(alpha), alpha)

    def alpha_max(self):
        """For an L1 part and no bounds: the largest pull on a penalized column at rest."""
        free = np.broadcast_to(self.factor, self.X.shape[1]) == 0
        reach = np.where(free, np.inf, 0)
        gradient, _ = self.gradient(*self.but(lower=-reach, upper=reach).solve(0))
        return np.max(np.abs(gradient[~free]) / self.strengths(1)[0][~free])

    def fold_errors(self, alphas, pairs, metric=None):
        """By a separate fit for each `(train, test)` pair and each alpha."""

        def errors(train, test):
            model, found = self.rows(train), None
            return [error(found := model.solve(alpha, found), self.rows(test)) for alpha in alphas]

        def error(found, held_out):
            if metric is None:
                return held_out.deviance(*found)
            _, y, v, _ = held_out.live()
            return metric(held_out.eta(*found).astype(float), y, v)

        return np.array([errors(*pair) for pair in pairs])


def _box_qp(hessian, gradient, low, high):
    """Minimize `gradient @ d + d @ hessian @ d / 2` in a box around zero, by active sets."""
    scale = np.sqrt(np.where(np.diag(hessian) > 0, np.diag(hessian), 1))
    H = hessian / np.outer(scale, scale) + 1e-13 * np.eye(len(scale))
    g, low, high = gradient / scale, low * scale, high * scale
    d, free = np.zeros(len(g)), (low < 0) & (high > 0)
    for _ in range(10 * len(g)):
        move = np.zeros(len(g))
        move[free] = -np.linalg.solve(H[np.ix_(free, free)], (g + H @ d)[free])
        edge = np.where(move > 0, high, low)
        room = np.divide(edge - d, move, out=np.full(len(g), np.inf), where=move != 0)
        j = np.argmin(room)
        if room[j] < 1:
            d += room[j] * move
            d[j], free[j] = edge[j], False
            continue
        d += move
        push = -(g + H @ d)
        gain = np.where(~free & np.where(push > 0, d < high, d > low), np.abs(push), 0)
        if gain.max() <= 1e-14 * np.abs(g).max():
            break
        free[np.argmax(gain)] = True
    return d / scale


def simulate(loss="squared", n=60, p=6, seed=0, **options):
    """Correlated columns, of which the first three matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    eta = 0.3 + X[:, :3] @ np.array([0.9, -0.7, 0.4])[:p]
    return Model(X, respond(loss, eta, rng), loss, **options)


def respond(loss, eta, rng):
    if loss == "squared":
        return eta + 0.6 * rng.normal(size=len(eta))
    if loss in ("huber", "quantile"):
        return eta + 0.6 * rng.standard_t(2, size=len(eta))
    if loss in ("gamma", "tweedie"):
        shape = 3 if loss == "gamma" else rng.poisson(2, len(eta))
        return rng.gamma(shape, np.exp(eta) / 2)
    drawn = (
        rng.random(len(eta)) < expit(2 * eta)
        if loss in ("logistic", "probit")
        else rng.poisson(np.exp(eta))
    )
    return drawn.astype(float)


def pairs_of(fold_ids):
    return [(np.flatnonzero(fold_ids != k), np.flatnonzero(fold_ids == k)) for k in set(fold_ids)]


def assert_optimal(model, fits, tol=1e-6):
    """Each fit is converged, within its bounds, and within `tol` of the reference's objective."""
    for fit in fits if np.ndim(fits.alpha) else [fits]:
        least = model.minimum(fit.alpha)
        reached = model.objective(fit.coef, fit.intercept, fit.alpha)
        assert fit.converged
        assert np.all((fit.coef >= model.lower) & (fit.coef <= model.upper))
        # Two-sided, so that a reference that fell short cannot pass a bad fit.
        assert abs(reached - least) <= tol * (least - model.perfect())
