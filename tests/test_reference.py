"""The reference solver, on which most other tests rest, against scikit-learn and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import simulate
from scipy.optimize import lsq_linear
from sklearn import linear_model

ALPHA, N = 0.03, 60


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "peer"),
    [
        ("squared", 1.0, linear_model.Lasso(ALPHA, tol=1e-14)),
        ("squared", 0.4, linear_model.ElasticNet(ALPHA, l1_ratio=0.4, tol=1e-14)),
        ("poisson", 0.0, linear_model.PoissonRegressor(alpha=ALPHA, tol=1e-12)),
        (
            "logistic",
            0.5,
            linear_model.LogisticRegression(
                C=1 / (ALPHA * N), l1_ratio=0.5, solver="saga", tol=1e-12, max_iter=10**5
            ),
        ),
    ],
)
def test_agrees_with_scikit_learn(loss, l1_ratio, peer):
    weight = np.tile([0.5, 1.5], N // 2)
    model = simulate(loss, N, l1_ratio=l1_ratio, weight=weight)
    coef, intercept = model.solve(ALPHA)
    peer.fit(model.X, model.y, sample_weight=weight)
    assert_allclose(np.r_[coef, intercept], np.r_[peer.coef_.ravel(), peer.intercept_], atol=1e-6)
    assert model.violation(coef, intercept, ALPHA) < 1e-8
    assert model.violation(coef + 0.01, intercept, ALPHA) > 1e-3


def test_bounds_agree_with_scipy():
    model = simulate(lower=0.05, upper=0.5, fit_intercept=False)
    expected = lsq_linear(model.X, model.y, (0.05, 0.5), method="bvls").x
    assert_allclose(model.solve(0)[0], expected, atol=1e-10)
