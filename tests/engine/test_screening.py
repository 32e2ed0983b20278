"""Wide sparse data is solved on its likely columns, and must be right on all of them."""

from contextlib import nullcontext

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import Model, assert_optimal, respond
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import ElasticNet, Lasso

import jaxreg

P = 900
ALPHAS = np.geomspace(2, 0.03, 19)


def with_a_hidden_column(loss="squared", **options):
    """The last column says nothing of `y` until the first is in use, and then cancels its noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, P)) * (rng.random((120, P)) < 0.1)
    y = respond(loss, 3 * (signal := rng.standard_normal(120)), rng)
    noise, known = rng.standard_normal(120), np.c_[np.ones(120), y]
    X[:, -1] = noise - known @ np.linalg.lstsq(known, noise)[0]
    X[:, 0] = signal + X[:, -1]
    return Model(X, y, loss, **options)


def stored(model):
    return model.but(X=sparse.csr_array(model.X))


@pytest.mark.slow
def test_a_column_that_was_left_out_is_found():
    model = with_a_hidden_column()
    path = support.fit_path(stored(model), ALPHAS)
    assert path.coef[-1, -1] < -1
    assert_optimal(model, path[::6])
    assert_allclose(path.coef, support.fit_path(model, ALPHAS).coef, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_folds_bounds_and_free_columns_give_the_dense_result(loss):
    limits = {"lower": np.r_[-9, 0.1, np.full(P - 2, -9)], "factor": np.r_[1, 1, 0, np.ones(P - 3)]}
    model = with_a_hidden_column(loss, l1_ratio=0.8, standardize=True, **limits)
    found, dense = (support.cross_validate(m, ALPHAS, tol=1e-10) for m in (stored(model), model))
    assert found.fold_converged.all()
    assert_optimal(model, found.path[::9])
    assert_allclose(found.path.coef, dense.path.coef, atol=1e-4)
    assert_allclose(found.fold_errors, dense.fold_errors, rtol=1e-4)


@pytest.mark.slow
def test_max_features_ends_the_path_where_it_ends_the_dense_one():
    model = with_a_hidden_column()
    found, dense = (support.fit_path(m, ALPHAS, max_features=1) for m in (stored(model), model))
    assert ALPHAS[-1] < found.alpha[-1] == dense.alpha[-1] < ALPHAS[0]
    assert_allclose(found.coef, dense.coef, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shrink", "within_reach"), [(0.3, True), (1e-3, True), (1e-5, False), (0.0, True)]
)
def test_convergence_is_reported_truly_for_a_large_support_of_twin_columns(shrink, within_reach):
    """A smaller copy of a column is of no use, but weight leaves it only along a flat direction."""
    n, rng = 4000, np.random.default_rng(0)
    half = sparse.random_array((n, 2500), density=0.004, rng=rng, data_sampler=rng.standard_normal)
    y = half @ rng.standard_normal(2500) + rng.standard_normal(n)
    alphas = np.abs((y - y.mean()) @ half).max() / n * np.geomspace(0.1, 0.03, 8)
    X = sparse.hstack([half, (1 - shrink) * half])
    with nullcontext() if within_reach else pytest.warns(jaxreg.ConvergenceWarning):
        last = jaxreg.fit_path(X, y, alphas, standardize=False, max_iter=3000)[-1]

    def objective(predicted, coef):
        return np.mean((y - predicted) ** 2) / 2 + alphas[-1] * np.abs(coef).sum()

    peer = Lasso(alphas[-1], tol=1e-10, max_iter=20_000).fit(half, y)
    least = objective(peer.predict(half), peer.coef_)
    excess = objective(X @ last.coef + last.intercept, last.coef) / least - 1
    assert np.count_nonzero(last.coef) > 1000
    assert last.converged == (abs(excess) <= 1e-6) == within_reach


def counts_and_signal():
    """Columns that differ in scale and in density, and are far from centred."""
    n, p, rng = 2000, 3000, np.random.default_rng(0)
    X = rng.poisson(np.geomspace(1, 0.01, p), (n, p)) * rng.lognormal(size=p)
    standardized = (X - X.mean(0)) / X.std(0)
    return X, standardized, standardized @ rng.standard_normal(p) / 20, rng


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.2])
def test_a_large_support_of_unlike_columns_is_at_the_minimum(l1_ratio):
    X, standardized, signal, rng = counts_and_signal()
    model = Model(X, respond("squared", signal, rng), l1_ratio=l1_ratio, standardize=True)
    path = support.fit_path(stored(model), np.geomspace(0.1, 0.03, 8) / l1_ratio)
    assert path.converged.all()
    assert np.count_nonzero(path.coef[-1]) > 600
    for fit in path[::7]:
        peer = ElasticNet(fit.alpha, l1_ratio=l1_ratio, tol=1e-10).fit(standardized, model.y)
        coef = peer.coef_ / X.std(0)
        least = model.objective(coef, peer.intercept_ - X.mean(0) @ coef, fit.alpha)
        assert model.objective(fit.coef, fit.intercept, fit.alpha) == pytest.approx(least, 1e-6)


@pytest.mark.slow
def test_a_large_logistic_support_is_within_the_bound_that_its_ridge_gives():
    X, standardized, signal, rng = counts_and_signal()
    model = Model(X, respond("logistic", signal, rng), "logistic", l1_ratio=0.5, standardize=True)
    path = support.fit_path(stored(model), np.geomspace(0.03, 0.01, 8))
    assert path.converged.all()
    assert np.count_nonzero(path.coef[-1]) > 600
    for fit in path:
        residual, w = expit(X @ fit.coef + fit.intercept) - model.y, fit.coef * X.std(0)
        half = fit.alpha / 2
        slope = residual @ standardized / len(X) + half * (w + np.sign(w))
        violation = np.maximum(np.abs(slope) - half * (w == 0), 0)
        excess = (violation @ violation + residual.mean() ** 2) / (2 * half)
        assert excess < 1e-6 * model.objective(fit.coef, fit.intercept, fit.alpha)
