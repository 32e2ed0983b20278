"""A user's own loss or penalty gets paths and cross-validation, with no derivative written."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_optimal, pairs_of, simulate
from scipy.optimize import minimize
from support import ALPHAS, fold_ids

import jaxreg
from jaxreg.losses import Loss
from jaxreg.penalties import L2, Penalty

IDS = fold_ids(60)


def pseudo_huber(eta, y):
    return (1 + (y - eta) ** 2) ** 0.5 - 1


def gamma(eta, y):
    return y * jnp.exp(-eta) + eta


def least(objective, size):
    return minimize(objective, np.zeros(size), method="BFGS", jac="3-point", tol=1e-10)


def test_own_loss_matches_a_general_minimizer_on_the_path_and_the_folds():
    model = simulate(l1_ratio=0.0)
    model.y[:3] += 40
    cv = support.cross_validate(model, loss=pseudo_huber, tol=1e-10)
    assert cv.fold_converged.all()
    assert cv.path.converged.all()
    assert_array_equal(cv.path.gap, np.inf)

    def mean_loss(theta, rows):
        return pseudo_huber(model.X[rows] @ theta[1:] + theta[0], model.y[rows]).mean()

    def solve(rows, alpha):
        return least(lambda theta: mean_loss(theta, rows) + alpha * theta[1:] @ theta[1:] / 2, 7)

    assert_allclose(cv.path.objective, [solve(slice(None), a).fun for a in ALPHAS], rtol=1e-9)
    errors = [[2 * mean_loss(solve(a, x).x, b) for x in ALPHAS] for a, b in pairs_of(IDS)]
    assert_allclose(cv.fold_errors, errors, rtol=1e-4)
    with pytest.raises(ValueError, match="linear_predictor"):
        cv.best.predict(model.X)


def test_own_loss_with_a_link_meets_the_lasso_conditions_on_hard_input():
    loss = Loss(gamma, mean=jnp.exp, saturated=lambda y: 1 + jnp.log(y))
    X, rng = simulate().X, np.random.default_rng(0)
    y = rng.gamma(3, 1e4 * np.exp(X[:, 0] - X[:, 1] / 2))
    X = np.column_stack([X, X[:, 0], np.full(60, 0.1), 1.6e9 + np.arange(60)])
    X[0], y[0] = -1e12, 0  # This row has no weight, and neither a finite loss nor a perfect fit.
    weight = np.r_[0, np.ones(59)]
    path = jaxreg.fit_path(X, y, 5, loss=loss, sample_weight=weight, standardize=True, tol=1e-10)
    assert path.converged.all()
    X, y = X[1:], y[1:]
    ratio = y / path.predict(X)
    assert_allclose(ratio.mean(1), 1, atol=1e-5)
    varies = np.ptp(X, 0) > 0
    pull = (ratio - 1) @ ((X - X.mean(0))[:, varies] / X.std(0)[varies]) / 59
    signs, alpha = np.sign(path.coef[:, varies]), path.alpha[:, None]
    assert np.all(np.where(signs == 0, np.abs(pull) - alpha, np.abs(pull - alpha * signs)) < 1e-5)
    assert np.abs(pull[0]).max() == pytest.approx(path.alpha[0])
    assert_allclose(path.error(X, y), 2 * np.mean(ratio - 1 - np.log(ratio), 1))


def test_own_loss_may_close_over_a_value_for_each_row():
    weight = np.linspace(0.5, 1.5, 60)
    model = simulate()
    cv = support.cross_validate(model, loss=lambda eta, y: weight * (y - eta) ** 2 / 2, tol=1e-10)
    assert_optimal(model.but(weight=weight), cv.path)
    train, test = pairs_of(IDS)[1]
    coef, intercept = model.but(weight=weight).rows(train).solve(ALPHAS[2] / weight[train].mean())
    expected = np.mean((weight * (model.y - model.X @ coef - intercept) ** 2)[test])
    assert cv.fold_errors[1, 2] == pytest.approx(expected, rel=1e-4)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnLasso(Penalty):
    factor: float = 1.0
    separable = convex = True

    def value(self, w, alpha):
        return alpha * self.factor * jnp.abs(w).sum()

    def prox(self, w, step, alpha):
        return jnp.sign(w) * jnp.maximum(jnp.abs(w) - step * alpha * self.factor, 0)

    def alpha_max(self, gradient):
        return jnp.abs(gradient).max() / self.factor

    def conjugate(self, slope, alpha):
        return jnp.where(self.alpha_max(slope) <= alpha, 0, jnp.inf)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_own_penalty_with_every_trait_gets_a_grid_a_gap_and_bounds(loss):
    model = simulate(loss, factor=2.0, standardize=True)
    model = model.but(X=model.X * [1e3, 1, 1e-3, 1, 1, 1] + 50)
    cv = support.cross_validate(model, 5, penalty=OwnLasso(2.0))
    assert cv.path.alpha[0] == pytest.approx(model.alpha_max())
    assert_optimal(model, cv.path)
    excess = cv.path.objective - [model.minimum(alpha) for alpha in cv.path.alpha]
    assert np.all((excess <= cv.path.gap + 1e-12) & (cv.path.gap < 1e-3))
    assert_allclose(cv.fold_errors, model.fold_errors(cv.path.alpha, pairs_of(IDS)), rtol=1e-2)

    bounded = model.but(lower=-0.2, upper=0.3)
    assert_optimal(bounded, support.cross_validate(bounded, penalty=OwnLasso(2.0)).path)


class Length:
    """The Euclidean norm: neither separable, nor a pytree, nor a `Penalty`."""

    def value(self, w, alpha):
        return alpha * jnp.linalg.norm(w)

    def prox(self, w, step, alpha):
        return w * jnp.maximum(1 - step * alpha / jnp.linalg.norm(w), 0)


def test_own_penalty_needs_only_value_and_prox():
    model = simulate()
    path = support.fit_path(model, np.r_[9, ALPHAS[:4]], penalty=Length(), tol=1e-10)
    assert path.converged.all()
    assert_array_equal(path.coef[0], 0)
    for fit in path[1:]:
        gradient, _ = model.gradient(fit.coef, fit.intercept)
        assert_allclose(-gradient, fit.alpha * fit.coef / np.linalg.norm(fit.coef), atol=1e-6)


def test_a_subclass_of_a_built_in_penalty_keeps_its_own_methods():
    class Doubled(L2):
        def value(self, w, alpha):
            return super().value(w, 2 * alpha)

    value = jaxreg.objective([3.0], 0, [[0.0]], [0], 1, penalty=Doubled())
    assert value == pytest.approx(9)
