"""Negative binomial, probit and ordinal fits agree with statsmodels and with their formulas."""

import jax
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from support import ALPHAS, assert_same, refused

import jaxreg
from jaxreg import losses, penalties

sm = pytest.importorskip("statsmodels.api")
pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")

N = 120
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4)) + np.array([0, 5, 0, 0])
ETA, OFFSET, WEIGHT = X @ [1, 0, -0.5, 0.1], rng.normal(size=N) / 3, rng.integers(0, 3, N)
RESPONSES = {
    "negative_binomial": rng.poisson(np.exp(1 + ETA) * rng.gamma(2, 1 / 2, N)),
    "probit": 1 * (ETA + rng.normal(size=N) > 0),
    "ordinal": np.digitize(2 * ETA + rng.logistic(size=N), [-2, 0, 1]),
}
COUNTS, EVENT, RANKS = RESPONSES.values()
every_loss = pytest.mark.parametrize("loss", RESPONSES)


def by_row(fit, X, y, offset=0):
    """Each row's loss, from SciPy's distributions."""
    eta = X @ fit.coef + fit.intercept + offset
    if fit.thresholds is not None:
        edges = np.r_[-np.inf, fit.thresholds, np.inf]
        return -np.log(special.expit(edges[y + 1] - eta) - special.expit(edges[y] - eta))
    if fit.loss == losses.probit:
        return -stats.norm.logcdf((2 * y - 1) * eta)
    theta = fit.loss.theta
    return stats.poisson.logpmf(y, y) - stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(eta)))


@every_loss
def test_estimates_and_standard_errors_agree_with_statsmodels(loss):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    y, A = RESPONSES[loss], np.c_[X, np.ones(N)]
    fit = jaxreg.fit(X, y, 0, loss=loss, offset=OFFSET)
    if loss == "ordinal":
        model = OrderedModel(y, X, OFFSET, distr="logit")
    else:
        model = (sm.Probit if loss == "probit" else sm.NegativeBinomial)(y, A, offset=OFFSET)
    peer = model.fit(model.fit(method="bfgs", disp=0).params, method="newton", disp=0)
    assert_allclose(fit.coef, peer.params[:4], atol=1e-6)
    # statsmodels takes the ordinal Hessian from differences.
    found = jaxreg.infer(fit, X, y, offset=OFFSET)
    assert_allclose(found.std_error, peer.bse[:4], rtol=1e-5 if loss == "ordinal" else 1e-6)
    assert_allclose(fit.predict(X, OFFSET), peer.predict(model.exog, offset=OFFSET), rtol=1e-5)
    assert ("exp(coef)" in found.table("pandas")) == (loss != "probit")
    if loss == "negative_binomial":
        assert_allclose(fit.loss.theta, 1 / peer.params[-1], rtol=1e-6)
    if loss == "ordinal":
        assert_allclose(
            fit.thresholds, model.transform_threshold_params(peer.params)[1:-1], atol=1e-6
        )


@every_loss
def test_a_cross_validation_equals_separate_fits_to_repeated_rows(loss, tmp_path):
    y, ids = RESPONSES[loss], support.fold_ids(N)
    model = {"loss": loss, "tol": 1e-11, "standardize": True}
    cv = jaxreg.cross_validate(X, y, 5, folds=ids, sample_weight=WEIGHT, offset=OFFSET, **model)
    assert cv.fold_converged.all() and not cv.path.coef[0].any() and cv.path.coef[1].any()
    rows, test = np.repeat(np.arange(N), WEIGHT * (ids != 2)), WEIGHT * (ids == 2)
    path = jaxreg.fit_path(X[rows], y[rows], cv.path.alpha, offset=OFFSET[rows], **model)
    errors = [2 * np.average(by_row(own, X, y, OFFSET), weights=test) for own in path]
    assert_allclose(cv.fold_errors[2], errors, rtol=1e-5)
    assert_allclose(path.error(X, y, sample_weight=test, offset=OFFSET), errors)
    cost = path.alpha * (np.abs(path.coef) @ X[rows].std(0))
    expected = [by_row(own, X, y, OFFSET)[rows].mean() for own in path] + cost
    assert_allclose(path.objective, expected)
    given = path.coef, path.intercept, X[rows], y[rows], path.alpha
    assert_allclose(
        jaxreg.objective(*given, loss=loss, offset=OFFSET[rows], standardize=True), expected
    )
    cv.save(tmp_path / "cv.npz")
    assert_same(jaxreg.load(tmp_path / "cv.npz"), cv)


@pytest.mark.slow
@every_loss
def test_a_penalized_fit_is_the_minimum_that_scipy_finds(loss):
    y = RESPONSES[loss]
    fit = jaxreg.fit(X, y, 0.1, loss=loss, penalty=penalties.L2())

    def objective(params):
        own = fit._replace(coef=params[:4], intercept=params[4] * (loss != "ordinal"))
        if loss != "probit":
            values = (
                np.cumsum([params[4], *np.exp(params[5:])])
                if loss == "ordinal"
                else np.exp(params[5])
            )
            own = own._replace(_loss_values=values)
        return by_row(own, X, y).mean() + 0.05 * params[:4] @ params[:4]

    peer = optimize.minimize(objective, np.zeros(7), tol=1e-8)
    assert_allclose(fit.objective, peer.fun, rtol=1e-9)
    assert_allclose(fit.coef, peer.x[:4], atol=1e-5)


@pytest.mark.slow
@every_loss
def test_jit_and_grad(loss):
    def output(alpha, weight):
        fit = jaxreg.fit(X, RESPONSES[loss], alpha, loss=loss, sample_weight=weight, tol=1e-12)
        return fit.error(X, RESPONSES[loss]) + fit.predict(X).ravel()[0]

    weight, along = WEIGHT + 0.5, np.cos(np.arange(N))
    with jax.enable_x64(True):
        value, (by_alpha, by_weight) = jax.jit(jax.value_and_grad(output, (0, 1)))(0.05, weight)
    assert_allclose(value, output(0.05, weight))
    ends = [output(0.05 + h, weight + h * along) for h in (1e-5, -1e-5)]
    assert_allclose(by_alpha + np.asarray(by_weight) @ along, (ends[0] - ends[1]) / 2e-5, rtol=1e-4)
    assert_allclose(jax.jit(output)(0.05, weight), value, rtol=1e-3)


@pytest.mark.parametrize("theta", [1e-3, 0.7, 7.9, 30, 1e5])
def test_the_negative_binomial_formula_and_its_conjugate(theta):
    y, eta = np.array([0, 1, 3, 7, 8, 50, 1e5]), np.array([-2, 4, 1, -9, 2, 4, 11.0])
    loss, mean = losses.NegativeBinomial(theta), np.exp(eta)
    expected = stats.poisson.logpmf(y, y) - stats.nbinom.logpmf(y, theta, theta / (theta + mean))
    slope = theta * (mean - y) / (theta + mean)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(loss)(eta, y), expected, rtol=1e-9, atol=1e-9)
        assert_allclose(
            jax.jit(loss._traits.conjugate)(slope, y), slope * eta - expected, 1e-8, 1e-8
        )


@pytest.mark.slow
def test_counts_that_vary_less_than_poisson_get_the_poisson_fit():
    y = np.round(np.exp(1 + ETA))
    fits = jaxreg.fit(X, y, 0.01, loss=["poisson", "negative_binomial", losses.NegativeBinomial(2)])
    assert fits.converged.all() and fits[1].loss.theta == pytest.approx(1e10) and fits.gap[2] < 1e-9
    assert_allclose(fits.predict(X)[1], fits.predict(X)[0], rtol=1e-6)
    assert_allclose(fits.error(X, y)[1], fits.error(X, y)[0], rtol=1e-6)


@pytest.mark.slow
def test_each_target_has_its_own_theta():
    both = np.c_[COUNTS, COUNTS[::-1]]
    path = jaxreg.fit_path(X, both, ALPHAS, loss="negative_binomial")
    alone = jaxreg.fit_path(X, both[:, 1], ALPHAS, loss="negative_binomial")
    assert_allclose(path[2, 1].loss.theta, alone[2].loss.theta, rtol=1e-4)


def test_ordered_labels_keep_their_order():
    labels = np.array(["poor", "fair", "good", "best"])
    fit = jaxreg.fit(X, pd.Categorical(labels[RANKS], labels, ordered=True), 0, loss="ordinal")
    likeliest = jaxreg.fit(X, RANKS, 0, loss="ordinal").predict(X).argmax(1)
    assert fit.classes == tuple(labels)
    assert_array_equal(fit.classify(X), labels[likeliest])
    assert_allclose(fit.error(X, labels[RANKS], "misclassification"), np.mean(likeliest != RANKS))
    refused("order is unknown|'best', 'fair'", jaxreg.fit, X, labels[RANKS], 0, loss="ordinal")


def test_a_fold_that_lacks_a_class_is_marked():
    y, ids = np.where(np.arange(N) == 0, 3, np.minimum(RANKS, 2)), support.fold_ids(N)
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        cv = jaxreg.cross_validate(X, y, 5, folds=ids, loss="ordinal")
    assert cv.fold_converged.all(1).tolist() == [False, True, True, True]
    assert np.isfinite(cv.fold_errors).all()


def test_the_estimator_gives_probit_chances():
    model = jaxreg.linear_model.GeneralizedLinearModel(alpha=0, loss="probit").fit(X, EVENT)
    peer = sm.Probit(EVENT, np.c_[X, np.ones(N)]).fit(disp=0)
    assert_allclose(model.predict_proba(X)[:, 1], peer.predict(), atol=1e-7)


def with_a_rare_rank(rows):
    return np.where(np.arange(N) < rows, 0, 1 + np.minimum(RANKS, 2))


def test_shuffled_folds_share_out_a_rare_rank():
    y = with_a_rare_rank(2)
    for seed in range(12):  # Unstratified, about one seed in four puts both rows in one fold.
        cv = jaxreg.cross_validate(X, y, 5, folds=4, seed=seed, loss="ordinal")
        assert cv.fold_converged.all()


def test_nested_folds_share_out_a_rare_rank():
    for seed in range(4):
        nested = jaxreg.nested_cross_validate(
            X, with_a_rare_rank(4), 5, outer_folds=2, folds=2, seed=seed, loss="ordinal"
        )
        assert all(cv.fold_converged.all() for cv in nested.inner)


def test_permutations_and_halves_share_out_a_rare_rank():
    """A fit to rows without it has no minimum, and would warn."""
    y = with_a_rare_rank(2)
    test = jaxreg.permutation_test(X, y, 5, permutations=12, folds=4, loss="ordinal")
    assert test.p_value == 1 / 13
    found = jaxreg.stability_selection(X, y, 5, subsamples=12, max_false=2, loss="ordinal")
    assert found.frequency[-1, 0] == 1
