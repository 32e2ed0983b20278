"""Wald intervals agree with statsmodels, and fits that have none are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same

import jaxreg
from jaxreg import losses, penalties

sm = pytest.importorskip("statsmodels.api")

N = 120
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4)) * [1, 10, 0.1, 1] + [0, 100, 0, 5]
A, ETA = sm.add_constant(X), 0.7 * X[:, 0] + 3 * X[:, 2]
Y, COUNTS, AMOUNTS = ETA + rng.normal(size=N), rng.poisson(np.exp(ETA)), rng.gamma(3, np.exp(ETA))
EVENT, CLUSTER, WEIGHT = 1 * (Y > 0), np.arange(N) % 17, rng.integers(1, 4, N)
OFFSET, SHARES = rng.normal(size=N) / 5, rng.binomial(WEIGHT, 1 / (1 + np.exp(-ETA))) / WEIGHT
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTER}, "use_t": True}
EACH_ROW = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(N)}, "use_t": False}
family = sm.families


def probit(eta, y):
    return -jax.scipy.special.log_ndtr((2 * y - 1) * eta)


def glm(y, kind, how=None, **given):
    return lambda: sm.GLM(y, A, kind, **given).fit(method="newton", tol=1e-13, **how or {})


# `y`, what both calls take, what only `fit` takes, what only `infer` takes, and the peer.
CASES = {
    "least squares": (Y, {}, {}, {}, lambda: sm.OLS(Y, A).fit()),
    "weighted": (Y, {"sample_weight": WEIGHT}, {}, {}, lambda: sm.WLS(Y, A, WEIGHT).fit()),
    "robust": (
        Y,
        {},
        {},
        {"method": "robust"},
        lambda: sm.OLS(Y, A).fit(cov_type="HC1", use_t=True),
    ),
    "clustered": (Y, {}, {}, {"groups": CLUSTER}, lambda: sm.OLS(Y, A).fit(**CLUSTERED)),
    "logistic": (EVENT, {}, {"loss": "logistic"}, {}, lambda: sm.Logit(EVENT, A).fit(disp=0)),
    "trials": (
        SHARES,
        {"sample_weight": WEIGHT},
        {"loss": "logistic"},
        {},
        glm(SHARES, family.Binomial(), var_weights=WEIGHT),
    ),
    "shares without trials": (
        SHARES,
        {},
        {"loss": "logistic"},
        {},
        glm(SHARES, family.Binomial(), EACH_ROW),
    ),
    "poisson": (
        COUNTS,
        {"offset": OFFSET},
        {"loss": "poisson"},
        {},
        glm(COUNTS, family.Poisson(), offset=OFFSET),
    ),
    "clustered poisson": (
        COUNTS,
        {},
        {"loss": "poisson"},
        {"groups": CLUSTER},
        glm(COUNTS, family.Poisson(), CLUSTERED),
    ),
    "gamma": (
        AMOUNTS,
        {},
        {"loss": "gamma"},
        {},
        glm(AMOUNTS, family.Tweedie(var_power=2), {"use_t": True}),
    ),
    "own likelihood": (
        EVENT,
        {},
        {"loss": probit},
        {"method": "wald"},
        lambda: sm.Probit(EVENT, A).fit(disp=0),
    ),
    "own loss": (
        EVENT,
        {},
        {"loss": probit},
        {},
        lambda: sm.Probit(EVENT, A).fit(disp=0, **EACH_ROW),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_intervals_agree_with_statsmodels(name):
    y, data, model, asked, peer = CASES[name]
    found = jaxreg.infer(jaxreg.fit(X, y, 0, **data, **model), X, y, level=0.9, **data, **asked)
    table, peer = found.table("pandas"), peer()
    assert list(table["feature"]) == ["(intercept)", "x0", "x1", "x2", "x3"]
    expected = np.c_[peer.params, peer.bse, peer.conf_int(0.1), peer.pvalues]
    assert_allclose(table.iloc[:, 1:6], expected, rtol=1e-6, atol=1e-10)
    assert_array_equal(found.std_error, table["std_error"][1:])
    if model.get("loss") in ("logistic", "poisson", "gamma"):
        assert_allclose(table["exp(coef)"], np.exp(peer.params), rtol=1e-6)
    else:
        assert "exp(coef)" not in table


@pytest.mark.slow
def test_many_classes_are_measured_from_their_mean():
    y = np.digitize(Y, [-0.5, 0.5])
    found, peer = (
        jaxreg.infer(jaxreg.fit(X, y, 0, loss="multinomial"), X, y),
        sm.MNLogit(y, A).fit(disp=0),
    )
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    expected = np.sqrt(np.diag(centring @ peer.cov_params() @ centring.T)).reshape(3, 5)
    assert_allclose(np.c_[found.intercept.std_error, found.std_error], expected, rtol=1e-6)


def test_targets_rows_of_weight_zero_and_no_intercept():
    weight, targets = 1.0 * (np.arange(N) >= 5), np.c_[Y, AMOUNTS]
    fit = jaxreg.fit(X, targets, 0, sample_weight=weight, fit_intercept=False)
    found = jaxreg.infer(fit, X, targets, sample_weight=weight)
    assert found.intercept is None
    assert_allclose(found.std_error, [sm.OLS(y[5:], X[5:]).fit().bse for y in targets.T], rtol=1e-6)


def test_a_float32_fit_has_float32_intervals():
    single = jnp.asarray(X)
    found = jaxreg.infer(jaxreg.fit(single, Y, 0), single, Y)
    assert found.lower.dtype == np.float32 and isinstance(found.lower, jax.Array)
    assert_allclose(found.std_error, sm.OLS(Y, A).fit().bse[1:], rtol=1e-4)


def test_only_the_columns_that_depend_on_each_other_lose_their_intervals():
    wider = np.c_[X, X[:, 0] - X[:, 1], np.full(N, 3)]
    with pytest.warns(UserWarning, match="4 of the 6 columns.*'x0', 'x1', 'x4', 'x5'"):
        found = jaxreg.infer(jaxreg.fit(wider, Y, 0), wider, Y)
    assert_allclose(
        found.std_error, np.r_[np.nan, np.nan, sm.OLS(Y, A).fit().bse[3:], np.nan, np.nan]
    )


def test_counts_that_vary_too_much_draw_a_warning():
    with pytest.warns(UserWarning, match="too narrow.*robust"):
        jaxreg.infer(jaxreg.fit(X, 5 * COUNTS, 0, loss="poisson"), X, 5 * COUNTS)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("y", "model", "asked", "message"),
    [
        (Y, {"alpha": 0.1}, {"method": "wald"}, "penalized, and a refit"),
        (Y, {"alpha": 0.1, "gamma": 0}, {}, "relaxed"),
        (Y, {"bounds": {1: (0, 0)}}, {}, "a bound holds 'x1'"),
        (Y, {}, {"method": "debiased"}, "not sparse"),
        (
            COUNTS,
            {"alpha": 0.1, "loss": "poisson"},
            {},
            "squared loss and for two classes.*bootstrap",
        ),
        (X[:, 0] > 0, {"loss": "logistic"}, {}, "not converged"),
        (Y, {"loss": losses.Huber(1.0)}, {"method": "wald"}, "no likelihood.*robust"),
        (Y, {"loss": losses.Huber(1e-3)}, {"method": "robust"}, "bend.*bootstrap"),
        (Y, {"sample_weight": WEIGHT}, {}, "not fitted to this data"),
        (Y, {}, {"groups": np.zeros(N)}, "one label"),
        (Y, {}, {"level": 95}, "level is 95"),
        (Y, {}, {"method": "exact"}, "method is 'exact'"),
    ],
)
def test_what_would_not_be_valid_is_refused(y, model, asked, message):
    fit = jaxreg.fit(X, y, **{"alpha": 0, "standardize": True} | model)
    with pytest.raises(ValueError, match=message):
        jaxreg.infer(fit, X, y, **asked)


def test_a_fit_that_stopped_short_is_refused():
    fit = jaxreg.fit(X, Y, 0)
    shift = np.array([0.005, 0, 0, 0])
    with pytest.raises(ValueError, match="standard errors from the minimum"):
        jaxreg.infer(fit._replace(coef=fit.coef + shift, objective=fit.objective + 1e-5), X, Y)


def test_factors_of_zero_are_no_penalty():
    found = jaxreg.infer(jaxreg.fit(X, Y, 1, penalty=penalties.L1(0)), X, Y)
    assert found.method == "wald"


def test_it_is_saved_and_drawn_with_its_names_as_text(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    frame = pd.DataFrame(X, columns=["$a$", "<b>", "c", "d"])
    found = jaxreg.infer(jaxreg.fit(frame, EVENT, 0, loss="logistic"), frame, EVENT)
    found.save(tmp_path / "found.npz")
    assert_same(jaxreg.load(tmp_path / "found.npz"), found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>'" not in found._repr_html_()
    ax = jaxreg.plot.forest(found)
    assert [own.get_text() for own in ax.get_yticklabels()] == list(frame)
    assert not any(own.get_parse_math() for own in ax.get_yticklabels())
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.exp(sm.Logit(EVENT, A).fit(disp=0).conf_int()[1:]), rtol=1e-6)
    pytest.importorskip("matplotlib.pyplot").close("all")
