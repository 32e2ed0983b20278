"""The relaxed lasso, against glmnet and against refits on each support."""

import jax
import numpy as np
import pytest
from reference import pairs_of, simulate
from support import ALPHAS, assert_same, cross_validate, fit, fit_path, fold_ids

import jaxreg
from jaxreg import penalties

GAMMAS = [0, 0.5, 1]

# From glmnet 5.0: cv.glmnet(x, y, family, lambda=ALPHAS, foldid=(0:59) %% 4 + 1, relax=TRUE,
# gamma=GAMMAS, thresh=1e-15). Its mean errors, and coef(s=0.1, gamma=0.5) with the intercept first.
GLMNET = {
    "squared": (
        [
            [0.5175129, 0.5208834, 0.5271199, 0.5271200, 0.5271201],
            [0.5852156, 0.5222139, 0.5204950, 0.5245241, 0.5263006],
            [0.8289654, 0.5435872, 0.5173585, 0.5223158, 0.5255160],
        ],
        [0.3511102, 0.7036212, -0.6485166, 0.4002817, 0, 0, 0],
    ),
    "logistic": (
        [
            [1.3035615, 0.8769252, 0.9088466, 0.9559525, 0.9678354],
            [1.2690051, 0.7825437, 0.7686542, 0.8399912, 0.9070325],
            [1.3743930, 0.9355696, 0.7058743, 0.7448681, 0.8505048],
        ],
        [0.7697123, 1.5521689, -1.0521110, 0.5604464, 0, 0, 0],
    ),
    "poisson": (
        [
            [1.0041678, 1.0207892, 1.0222243, 1.0263190, 1.0263191],
            [1.0069085, 0.9947522, 1.0081504, 1.0198460, 1.0242918],
            [1.1502827, 0.9900051, 0.9993901, 1.0140464, 1.0223259],
        ],
        [0.4686965, 0.7826406, -0.6377929, 0.4390634, 0.0566512, 0, -0.0715465],
    ),
}


def blend(model, alpha, gamma):
    coef, intercept = model.solve(alpha)
    used = np.abs(coef) > 1e-12
    pinned = model.but(lower=np.where(used, model.lower, 0), upper=np.where(used, model.upper, 0))
    refit = pinned.solve(0)
    return gamma * coef + (1 - gamma) * refit[0], gamma * intercept + (1 - gamma) * refit[1]


@pytest.mark.parametrize("loss", GLMNET)
def test_cross_validation_agrees_with_glmnet(loss):
    errors, coef = GLMNET[loss]
    cv = cross_validate(simulate(loss, standardize=True), gamma=GAMMAS, tol=1e-10)
    # For a gamma of zero, glmnet blends with 1e-5.
    np.testing.assert_allclose(cv.mean_error, errors, rtol=2e-5)
    np.testing.assert_allclose(np.r_[cv.path.intercept[1, 1], cv.path.coef[1, 1]], coef, atol=1e-5)
    assert cv.best_index == np.unravel_index(np.argmin(errors), (3, 5))
    assert cv.path.converged.all()
    assert cv.fold_converged.all()


RNG = np.random.default_rng(3)
BY_ROW = {"weight": RNG.integers(0, 4, 60), "offset": RNG.normal(size=60) / 4}
MODELS = {
    "weights and offset": simulate(**BY_ROW),
    "bounds": simulate(lower=-0.4, upper=0.6),
    "elastic net": simulate(l1_ratio=0.5, fit_intercept=False),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_fold_is_refitted_on_its_own_support(model):
    cv = cross_validate(model, gamma=0.3, tol=1e-10)
    expected = [
        [model.rows(test).deviance(*blend(model.rows(train), alpha, 0.3)) for alpha in ALPHAS]
        for train, test in pairs_of(fold_ids(60))
    ]
    np.testing.assert_allclose(cv.fold_errors, expected, rtol=1e-5)
    np.testing.assert_allclose(cv.path.coef, [blend(model, a, 0.3)[0] for a in ALPHAS], atol=1e-5)
    assert np.all((cv.path.coef >= model.lower) & (cv.path.coef <= model.upper))


def test_a_gamma_of_one_changes_nothing():
    relaxed, plain = fit_path(simulate(), gamma=1), fit_path(simulate())
    assert_same(relaxed._replace(_model=None), plain._replace(_model=None))
    assert np.all(relaxed.gamma == 1) and plain.gamma is None


def test_targets_and_alphas_in_any_order():
    model, alphas = simulate(), ALPHAS[[2, 0, 4, 1, 3]]
    other = model.but(y=model.X[:, 4] + model.y / 9)
    path = fit_path(model.but(y=np.column_stack([model.y, other.y])), alphas, gamma=[0, 0.5])
    expected = [[[blend(m, a, g)[0] for m in (model, other)] for a in alphas] for g in (0, 0.5)]
    np.testing.assert_allclose(path.coef, expected, atol=1e-5)


def test_a_refit_that_separates_the_classes_has_not_converged():
    model = simulate("logistic")
    model = model.but(y=(model.X[:, 0] > 0).astype(float))
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        path = fit_path(model, gamma=[0, 1])
    assert not path.converged[0].any()
    assert path.converged[1].all()
    assert np.isfinite(path.coef).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "keywords"),
    [
        (60, 6, {"penalty": penalties.GroupLasso(np.array([0, 0, 1, 1, 2, 2]))}),
        (60, 6, {"penalty": penalties.MCP()}),
        (60, 6, {"solver": jaxreg.solvers.ProximalGradient()}),
        (40, 300, {}),
        (40, 300, {"penalty": penalties.ElasticNet(0.1)}),
    ],
    ids=["group lasso", "MCP", "named solver", "wide", "more columns in use than rows"],
)
def test_the_refit_is_least_squares_on_the_support(n, p, keywords):
    model = simulate(n=n, p=p)
    used = fit(model, 0.15, **keywords).coef != 0
    refit = fit(model, 0.15, gamma=0, **keywords)
    design = np.column_stack([np.ones(n), model.X[:, used]])
    assert refit.converged
    assert 0 < used.sum() < p
    assert not refit.coef[~used].any()
    expected = design @ np.linalg.lstsq(design, model.y)[0]
    np.testing.assert_allclose(refit.predict(model.X), expected, atol=1e-6)


@pytest.mark.slow
def test_tall_data_whose_folds_share_one_gram_matrix():
    model = simulate(n=5000, p=20)
    train, test = pairs_of(fold_ids(5000))[0]
    expected = [model.rows(test).deviance(*blend(model.rows(train), a, 0)) for a in ALPHAS]
    np.testing.assert_allclose(cross_validate(model, gamma=0).fold_errors[0], expected, rtol=1e-6)


@pytest.mark.parametrize("gamma", [-0.1, 2, np.nan, [], [[0.5]], "half"])
def test_a_bad_gamma_is_refused(gamma):
    with pytest.raises((TypeError, ValueError), match="gamma"):
        fit_path(simulate(), gamma=gamma)


def test_joint_models_and_traces_are_refused():
    model = simulate("logistic")
    with pytest.raises(ValueError, match="multinomial"):
        fit_path(model, gamma=0.5, loss="multinomial")
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda X: fit_path(model.but(X=X), gamma=0.5))(model.X)
