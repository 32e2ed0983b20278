"""The inner steps for large models, on quadratics that are small enough to check."""

from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

from jaxreg import penalties
from jaxreg.engine.objective.regularizer import NetRegularizer
from jaxreg.engine.subproblem.conjugate_steps import Descent, conjugate_step
from jaxreg.engine.subproblem.fista import Sloped


def correlated(p, correlation):
    rng = np.random.default_rng(0)
    X = correlation**0.5 * rng.normal(size=(60, 1))
    X = (X + (1 - correlation) ** 0.5 * rng.normal(size=(60, p))) * rng.uniform(0.5, 2, p)
    return X, X[:, :3] @ [2, -2, 1] + rng.normal(size=60)


def best_points(X, y, l1, l2, n_steps):
    H, b, ones = X.T @ X / len(y), X.T @ y / len(y), np.ones(X.shape[1])
    with jax.enable_x64():
        net = penalties.ElasticNet(l1 / (l1 + l2 or 1), (l1 + l2) * ones)
        regularizer = NetRegularizer(net, ones, -np.inf * ones, np.inf * ones)
        model = lambda move: move @ H, regularizer, np.diag(H), 1.0, y.var() / 2
        step = jax.jit(lambda state: conjugate_step(*model, state, jnp.array(True)))
        first = Descent.at(Sloped(jnp.zeros(len(b)), jnp.asarray(-b)), float)
        states = accumulate(range(n_steps), lambda state, _: step(state), initial=first)
        return np.array([state.best.params for state in states])


def test_without_kinks_it_ends_after_a_step_for_each_column():
    X, y = correlated(6, 0.3)
    # One more step reaches the point to which the last led.
    assert_allclose(best_points(X, y, 0, 0, 7)[-1], np.linalg.lstsq(X, y)[0], atol=1e-10)


@pytest.mark.parametrize(("p", "correlation"), [(20, 0.0), (20, 0.99), (150, 0.7)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_it_never_climbs_and_reaches_the_minimum(p, correlation, l1_ratio):
    X, y = correlated(p, correlation)
    l1, l2 = 0.05 * l1_ratio, 0.05 * (1 - l1_ratio)
    points = best_points(X, y, l1, l2, 2000)
    objectives = np.mean((y - points @ X.T) ** 2, 1) / 2
    objectives += l1 * np.abs(points).sum(1) + l2 * (points**2).sum(1) / 2
    assert np.diff(objectives).max() < 1e-13
    peer = ElasticNet(0.05, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-14, max_iter=10**6)
    assert_allclose(points[-1], peer.fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize("shrink", [1e-2, 1e-3])
def test_weight_drains_from_a_smaller_copy_of_each_column(shrink):
    X, y = correlated(20, 0.0)
    found = best_points(np.hstack([X, (1 - shrink) * X]), y, 0.05, 0, 4000)[-1]
    peer = ElasticNet(0.05, l1_ratio=1, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(X, y)
    assert_allclose(found, np.r_[peer.coef_, np.zeros(20)], atol=1e-8)
