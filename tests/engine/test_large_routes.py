"""Routes that only larger or unusual shapes reach, against an independent solver."""

import numpy as np
import pytest
from fold_fits import fit_folds
from reference import Model, respond
from sklearn.linear_model import Lasso


def assert_optimal(model, fit):
    least = model.objective(*model.solve(fit.alpha, (fit.coef, fit.intercept)), fit.alpha)
    assert fit.converged
    assert model.objective(fit.coef, fit.intercept, fit.alpha) <= least * (1 + 1e-6)


@pytest.mark.slow
def test_a_working_set_grows_with_the_support_on_downdated_gram_matrices():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((640, 520)) + rng.standard_normal((640, 1))
    y = respond("squared", X[:, :150] @ rng.standard_normal(150), rng)
    folds = np.arange(len(y)) % 4
    fits = fit_folds(X, y, np.geomspace(3, 0.005, 5), folds=folds)

    assert np.count_nonzero(fits.coef[0, -1]) > 256
    for path in (0, 3):
        rows, fit = folds != path - 1, fits[path, -1]
        peer = Lasso(fit.alpha, precompute=True, tol=1e-11, max_iter=100_000).fit(X[rows], y[rows])
        model = Model(X[rows], y[rows], "squared", 1.0)
        least = model.objective(peer.coef_, peer.intercept_, fit.alpha)
        assert fit.converged
        assert fit.objective == pytest.approx(least, rel=1e-8)
        assert model.objective(fit.coef, fit.intercept, fit.alpha) <= least * (1 + 1e-6)
        assert fit.gap <= 1e-6 * least


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_an_outlier_held_out_of_tall_data_does_not_reach_that_fold(loss):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((25_000, 20))
    y = respond(loss, X[:, 0] - X[:, 1] / 2, rng)
    X[2, 0], y[2] = 1e9, 1
    folds = np.arange(len(y)) % 4
    fits = fit_folds(X, y, np.geomspace(0.3, 0.003, 5), folds=folds, loss=loss, standardize=False)

    assert_optimal(Model(X, y, loss, 1.0).rows(folds != 2), fits[3, -1])
