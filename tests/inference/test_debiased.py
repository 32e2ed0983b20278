"""The debiased lasso covers what it should."""

import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg.inference import nodewise
from jaxreg.inputs.container import Container

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")


def correlated(rng, n, p, rho=0.8):
    apart = np.abs(np.arange(p)[:, None] - np.arange(p))
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(rho**apart).T


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_intervals_cover_the_coefficients_of_wide_data(loss):
    rng, covered, found = np.random.default_rng(0), [], []
    for _ in range(4):
        X, truth = correlated(rng, 100, 500), np.zeros(500)
        truth[rng.choice(500, 3, replace=False)] = 2
        y = (
            X @ truth + rng.normal(size=100)
            if loss == "squared"
            else X @ truth > rng.logistic(size=100)
        )
        own = jaxreg.infer(jaxreg.cross_validate(X, y, 20, folds=4, loss=loss), X, y)
        covered.append((own.lower <= truth) & (truth <= own.upper))
        found.append(own.p_value[truth != 0] < 0.05)
    assert own.method == "debiased"
    assert 0.92 <= np.mean(covered) <= 0.99
    assert np.mean(found) > 0.8


def test_each_residual_is_that_of_a_lasso_on_the_other_columns():
    Z = correlated(np.random.default_rng(1), 40, 60)
    Z = (Z - Z.mean(0)) / Z.std(0)
    Z[:, 7] = -Z[:, 8]
    with (container := Container.of(Z)).scope():
        found = nodewise.residuals(Z, container, False)
    assert np.flatnonzero(np.isnan(found).any(1)).tolist() == [7, 8]
    for j in 0, 30, 59:
        others = np.delete(Z, j, 1)
        peer = Lasso(
            np.abs(found[j] @ others).max() / 40, fit_intercept=False, tol=1e-10, max_iter=10**5
        )
        assert_allclose(found[j], Z[:, j] - peer.fit(others, Z[:, j]).predict(others), atol=0.02)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_on_tall_data_it_is_the_fit_to_all_columns_with_levels_from_the_commonest(loss):
    sm, rng = pytest.importorskip("statsmodels.api"), np.random.default_rng(2)
    town, numbers = rng.choice(list("abc"), 120, p=[0.2, 0.5, 0.3]), rng.normal(size=(120, 2))
    frame = pd.DataFrame({"town": town, "u": numbers[:, 0], "v": numbers[:, 1]})
    y = numbers[:, 0] + (town == "b") + rng.normal(size=120)
    y, peer = (y, sm.OLS) if loss == "squared" else (1 * (y > 0.5), sm.Logit)
    fit = jaxreg.fit(frame, y, 0.1, loss=loss)
    assert fit.coef[-1] == 0
    found = jaxreg.infer(fit, frame, y)
    peer = peer(y, np.c_[np.ones(120), town == "a", town == "c", numbers]).fit(disp=0)
    for ours, theirs in (found.coef, peer.params), (found.std_error, peer.bse):
        assert_allclose(ours, np.insert(theirs[1:], 1, 0), rtol=1e-6)


@pytest.mark.slow
def test_groups_widen_the_intervals_of_rows_that_repeat():
    rng = np.random.default_rng(3)
    X = correlated(rng, 50, 500)
    X, y, groups = (
        np.repeat(own, 2, 0) for own in (X, 2 * X[:, 0] + rng.normal(size=50), np.arange(50))
    )
    fit = jaxreg.fit(X, y, 0.5)
    plain, grouped = jaxreg.infer(fit, X, y), jaxreg.infer(fit, X, y, groups=groups)
    assert np.median(grouped.std_error / plain.std_error) == pytest.approx(2**0.5, rel=0.1)


def test_a_fit_that_interpolates_is_refused():
    rng = np.random.default_rng(4)
    X, y = correlated(rng, 40, 60), rng.normal(size=40)
    with pytest.raises(ValueError, match="degrees of freedom on 40 rows"):
        jaxreg.infer(jaxreg.fit(X, y, 1e-3), X, y)
