"""Degrees of freedom, deviance explained, AIC and BIC, against formulas and R."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import row_curvatures, simulate
from scipy import stats
from scipy.special import expit
from support import ALPHAS, fit_path

import jaxreg
from jaxreg import losses, penalties

WEIGHT = np.random.default_rng(3).integers(0, 4, 60)

# glmnet 5.0's dev.ratio and df at ALPHAS. Then R's AIC and BIC of glm(y ~ x), less those of y ~ 1.
FROM_R = {
    "squared": (
        [0.6273477, 0.7622035, 0.7828669, 0.7855362, 0.7858785],
        [3, 3, 5, 6, 6],
        [-80.4821859, -67.9161185],
    ),
    "logistic": (
        [0.0061875, 0.3908898, 0.5606283, 0.6069622, 0.6187979],
        [1, 3, 3, 6, 6],
        [-38.5678570, -26.0017896],
    ),
    "poisson": (
        [0.7472575, 0.8006680, 0.8103490, 0.8112982, 0.8114162],
        [3, 5, 5, 6, 6],
        [-164.9147854, -152.3487181],
    ),
}


def criteria(model, alphas=ALPHAS, dispersion=None, **keywords):
    path, given = fit_path(model, alphas, tol=1e-10, **keywords), model.keywords | keywords
    del given["loss"], given["fit_intercept"]
    return jaxreg.information_criteria(path, model.X, model.y, dispersion=dispersion, **given)


@pytest.mark.parametrize("loss", FROM_R)
def test_agrees_with_r(loss):
    model, (explained, df, differences) = simulate(loss, standardize=True), FROM_R[loss]
    found = criteria(model)
    np.testing.assert_allclose(found.deviance_explained, explained, atol=1e-6)
    np.testing.assert_array_equal(found.df, df)
    ends = criteria(model, np.array([100, 1, 0.1, 0.01, 0]))
    np.testing.assert_allclose([a[-1] - a[0] for a in (ends.aic, ends.bic)], differences, atol=1e-5)


MODELS = {
    "ridge": simulate(l1_ratio=0.0),
    "weighted ridge": simulate(l1_ratio=0.0, weight=WEIGHT, standardize=True),
    "no intercept": simulate(l1_ratio=0.0, fit_intercept=False),
    "bounded elastic net": simulate(l1_ratio=0.5, upper=0.5),
    "logistic ridge": simulate("logistic", l1_ratio=0.0, weight=WEIGHT),
    "offset": simulate("poisson", l1_ratio=0.5, offset=np.linspace(-1, 1, 60)),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_df_is_the_trace_of_the_hat_matrix(model):
    X, _, v, _ = model.live()
    found, null = criteria(model), model.deviance(*model.but(lower=0, upper=0).solve(0))
    for place, alpha in enumerate(ALPHAS):
        coef, intercept = model.solve(alpha)
        moving = np.r_[(np.abs(coef) > 1e-12) & (coef < model.upper - 1e-12), model.fit_intercept]
        design = np.column_stack([X, np.ones(len(X))])[:, moving]
        curvature = v * row_curvatures(model.loss, model.eta(coef, intercept).astype(float))
        gram, ridge = (design.T * curvature) @ design, np.r_[model.strengths(alpha)[1], 0][moving]
        trace = np.trace(np.linalg.solve(gram + np.diag(ridge), gram))
        assert found.df[place] == pytest.approx(trace - model.fit_intercept, abs=1e-5)
        explained = 1 - model.deviance(coef, intercept) / null
        assert found.deviance_explained[place] == pytest.approx(explained, abs=1e-5)


def test_a_known_noise_variance_gives_mallows_cp():
    model = simulate()
    fits = [model.solve(alpha) for alpha in ALPHAS]
    cp = [60 * model.deviance(*f) / 0.36 + 2 * np.sum(np.abs(f[0]) > 1e-12) for f in fits]
    np.testing.assert_allclose(criteria(model, dispersion=0.36).aic, cp, rtol=1e-6)


def test_a_float32_coefficient_on_its_bound_is_not_free():
    model = simulate(lower=-0.3, upper=0.3)
    sizes = np.abs([model.solve(alpha)[0] for alpha in ALPHAS])
    free = np.sum((sizes > 1e-9) & (sizes < 0.3 - 1e-9), 1)
    np.testing.assert_array_equal(criteria(model.but(X=jax.numpy.asarray(model.X))).df, free)


def test_a_copied_column_counts_once():
    model = simulate()
    model = model.but(X=model.X[:, [0, 1, 2, 3, 4, 0]], l1_ratio=1 - 1e-6)
    assert np.count_nonzero(fit_path(model, tol=1e-10).coef[-1]) == 6
    assert criteria(model).df[-1] == pytest.approx(5, abs=1e-3)


def test_a_single_fit_targets_and_named_columns():
    model = simulate()
    frame = pd.DataFrame(model.X, columns=list("abcdef"))
    Y = np.column_stack([model.y, 5 + model.X[:, 4] + model.y / 1000])
    path = jaxreg.fit_path(frame, Y, ALPHAS)
    found = jaxreg.information_criteria(path, frame.iloc[:, ::-1], Y)
    np.testing.assert_array_equal(found.df, np.count_nonzero(path.coef, -1))
    residuals = Y[None] - path.predict(frame)
    np.testing.assert_allclose(found.deviance_explained, 1 - residuals.var(1) / Y.var(0))
    one = jaxreg.information_criteria(path[1, 0], frame, model.y)
    assert one.bic.shape == ()
    assert one.bic == pytest.approx(found.bic[1, 0])


@pytest.mark.slow
def test_df_of_the_group_lasso_is_the_divergence_of_its_fitted_values():
    model, penalty = simulate(), penalties.GroupLasso(np.array([0, 1, 0, 1, 2, 2]))

    def fitted(y):
        return fit_path(model.but(y=y), penalty=penalty, tol=1e-14).predict(model.X)

    nudges = 1e-2 * np.eye(60)
    slopes = [
        (fitted(model.y + d) - fitted(model.y - d))[:, i] / 2e-2 for i, d in enumerate(nudges)
    ]
    np.testing.assert_allclose(criteria(model, penalty=penalty).df, sum(slopes) - 1, atol=2e-3)


@pytest.mark.slow
def test_df_of_a_concave_penalty_counts_its_columns():
    model, penalty = simulate(), penalties.MCP()
    used = np.count_nonzero(fit_path(model, penalty=penalty, tol=1e-10).coef, 1)
    np.testing.assert_allclose(criteria(model, penalty=penalty).df, used, atol=1e-6)


@pytest.mark.slow
def test_under_jit():
    model = simulate(standardize=True)
    path, (explained, df, _) = fit_path(model), FROM_R["squared"]
    found = jax.jit(lambda X: jaxreg.information_criteria(path, X, model.y, standardize=True))(
        model.X
    )
    np.testing.assert_allclose(found.deviance_explained, explained, atol=1e-5)
    np.testing.assert_array_equal(found.df, df)


def assert_same_differences(found, log_likelihoods):
    for criterion, price in ((found.aic, 2), (found.bic, np.log(60))):
        expected = price * found.df - 2 * np.array(log_likelihoods)
        np.testing.assert_allclose(np.diff(criterion), np.diff(expected), atol=1e-3)


SIZES = np.random.default_rng(4).integers(1, 200, 60)


def test_exposure_and_trials_count_at_their_size():
    rng, model = np.random.default_rng(5), simulate()
    claims, wins = rng.poisson(SIZES * np.exp(model.y / 4)), rng.binomial(SIZES, expit(model.y))
    for loss, counts, density in (
        ("poisson", claims, lambda eta: stats.poisson.logpmf(claims, SIZES * np.exp(eta))),
        ("logistic", wins, lambda eta: stats.binom.logpmf(wins, SIZES, expit(eta))),
    ):
        rates = model.but(loss=loss, y=counts / SIZES, weight=SIZES)
        etas = [rates.eta(*rates.solve(alpha)).astype(float) for alpha in ALPHAS]
        assert_same_differences(criteria(rates), [density(eta).sum() for eta in etas])


@pytest.mark.parametrize("dispersion", [None, 30.0])
def test_weights_are_precisions_for_the_squared_loss(dispersion):
    model = simulate(weight=SIZES)

    def log_likelihood(alpha):
        residuals = model.y - model.eta(*model.solve(alpha)).astype(float)
        variance = dispersion or np.mean(SIZES * residuals**2)
        return stats.norm.logpdf(residuals, scale=np.sqrt(variance / SIZES)).sum()

    found = criteria(model, dispersion=dispersion)
    assert_same_differences(found, [log_likelihood(alpha) for alpha in ALPHAS])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [("squared", 1.0), ("squared", 0.0), ("logistic", 1.0), ("poisson", 1.0)]
)
def test_in_wide_data_the_least_is_not_the_interpolating_fit(loss, l1_ratio):
    model = simulate(loss, n=20, p=30, l1_ratio=l1_ratio)
    alphas = np.array([3, 0.3, 0.1, 0.01, 1e-4])
    found = criteria(model, alphas)
    assert found.deviance_explained[-1] > 0.999
    assert max(found.df[found.aic.argmin()], found.df[found.bic.argmin()]) < 10
    # Hurvich and Tsai's AICc.
    deviance, k = model.deviance(*model.solve(0.3)), found.df[1] + 1 + (loss == "squared")
    misfit = 20 * (np.log(deviance) if loss == "squared" else deviance)
    assert found.aic[1] == pytest.approx(misfit + 2 * k + 2 * k * (k + 1) / (19 - k), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [losses.Huber(1.0), losses.Quantile(0.5, 0.2)])
def test_gross_outliers_do_not_pass_for_dispersion(loss):
    model, wild = simulate(), np.arange(60) % 20 == 4
    both = model.but(y=np.column_stack([model.y, model.y + 1e4 * wild]))
    found = criteria(both, loss=loss)
    path = fit_path(both, loss=loss)[:, 1]
    usual = path.error(model.X[~wild], model.y[~wild])
    power = 2 if isinstance(loss, losses.Quantile) else 1  # The Laplace likelihood.
    expected = power * 60 * np.log(usual) + 2 * found.df[:, 1]
    np.testing.assert_allclose(found.aic[:, 1], expected, atol=0.1)
    assert found.df[found.bic[:, 1].argmin(), 1] >= 3


@pytest.mark.slow
def test_a_relaxed_fit_is_scored_only_under_the_lasso():
    X, y = simulate().X, simulate().y
    path = jaxreg.fit_path(X, y, ALPHAS, gamma=0)
    found = jaxreg.information_criteria(path, X, y)
    np.testing.assert_array_equal(found.df, np.count_nonzero(path.coef, 1))
    net = penalties.ElasticNet(0.5)
    path = jaxreg.fit_path(X, y, ALPHAS, gamma=0, penalty=net)
    with pytest.raises(ValueError, match="relaxed by gamma"):
        jaxreg.information_criteria(path, X, y, penalty=net)


def test_refusals():
    model = simulate()
    X, y, path = model.X, model.y, fit_path(model)
    for keywords in ({"penalty": penalties.L2()}, {"standardize": True}, {"sample_weight": WEIGHT}):
        with pytest.raises(ValueError, match="not fitted with these arguments"):
            jaxreg.information_criteria(path, X, y, **keywords)
    with pytest.raises(ValueError, match="dispersion"):
        jaxreg.information_criteria(path, X, y, dispersion=0)
    with pytest.raises(TypeError, match="Pass a Fit"):
        jaxreg.information_criteria(X, X, y)
    with pytest.raises(TypeError, match="one penalty at a time"):
        jaxreg.information_criteria(path, X, y, penalty=[penalties.L1()])
