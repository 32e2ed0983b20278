"""Fits agree with those that cvxpy, glmnet and skglm gave, and with scikit-learn's."""

import json

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from peers import AMOUNTS, CASES, SHARES, STORED, X
from reference import POWER, Model
from reference_penalties import Concave
from sklearn.linear_model import TweedieRegressor


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_path_agrees_with_the_stored_one(name):
    model, theirs = CASES[name], np.array(json.loads(STORED.read_text())[name])
    path = support.fit_path(model, tol=1e-10)
    assert path.converged.all()
    assert_allclose(np.column_stack([path.coef, path.intercept]), theirs, atol=1e-5)
    assert_array_equal(path.coef == 0, np.abs(theirs[:, :-1]) < 1e-7)
    least = [model.objective(t[:-1], t[-1], a) for t, a in zip(theirs, path.alpha, strict=True)]
    assert_allclose(path.objective, least, rtol=1e-9)
    assert np.all(path.gap == np.inf if isinstance(model, Concave) else path.gap < 1e-6)


def test_the_concave_cases_have_one_minimum():
    least_curvature = np.linalg.eigvalsh(np.cov(X.T, ddof=0))[0]
    assert least_curvature > 1 / min(CASES["skglm: MCP"].gamma, CASES["skglm: SCAD"].gamma - 1)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", POWER)])
def test_ridge_agrees_with_scikit_learn(loss, power):
    y = AMOUNTS * (1 if loss == "gamma" else SHARES > 0.3)
    for fit in support.fit_path(Model(X, y, loss, 0.0), tol=1e-10):
        peer = TweedieRegressor(power=power, alpha=fit.alpha, solver="newton-cholesky", tol=1e-12)
        assert_allclose(fit.predict(X), peer.fit(X, y).predict(X), rtol=1e-5)
