"""Cox fits agree with R's survival and glmnet."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import support
from cox_peers import (
    ALPHAS,
    CASES,
    CLUSTER,
    EVENT,
    FOLD,
    OFFSET,
    START,
    STORED,
    STRATA,
    TIME,
    TIMES,
    WEIGHT,
    N,
    X,
    in_r,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import StratifiedKFold
from support import refused

import jaxreg
from jaxreg import losses, penalties
from jaxreg.inference import permutation

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
Y, BY_R = jaxreg.survival(TIME, EVENT), json.loads(STORED.read_text())
cases = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "efron with everything"))
        for name in CASES
    ],
)


def posed(name):
    ties, starts, strata, weighted = CASES[name]
    y = jaxreg.survival(TIME, EVENT, START if starts else None, STRATA if strata else None)
    return y, losses.Cox(ties), {"sample_weight": WEIGHT, "offset": OFFSET} if weighted else {}


def loss_by_loops(eta, weight=1):
    """Efron's, without starts or strata."""
    total, weight = 0, weight * np.ones(N)
    for time in np.unique(TIME[EVENT & (weight > 0)]):
        tied, risk = EVENT & (time == TIME) & (weight > 0), weight * np.exp(eta)
        shares = np.arange(tied.sum()) / tied.sum()
        inside = risk[time <= TIME].sum() - shares * risk[tied].sum()
        total += weight[tied].mean() * np.log(inside / (weight[tied].sum() * (1 - shares))).sum()
    return (total - np.sum(weight * EVENT * eta)) / weight.sum()


@cases
def test_hazard_ratios_and_curves_agree_with_coxph(name, tmp_path):
    (y, loss, data), theirs = posed(name), BY_R[name]
    jaxreg.fit(X, y, 0, loss=loss, **data).save(tmp_path / "fit.npz")
    fit = jaxreg.load(tmp_path / "fit.npz")
    assert fit.converged and fit.intercept == 0 and fit.loss == loss
    assert_allclose(fit.coef, theirs["coef"], rtol=1e-7)
    table = jaxreg.infer(fit, X, y, **data).table("pandas")
    assert_allclose(
        table[["exp(coef)", "std_error"]].T, [np.exp(theirs["coef"]), theirs["std_error"]], 1e-6
    )
    correction = 23 * (N - 1) / (22 * (N - 5))  # R makes none for few groups.
    clustered = jaxreg.infer(fit, X, y, groups=CLUSTER, **data).std_error
    assert_allclose(clustered, correction**0.5 * np.array(theirs["clustered"]), rtol=1e-6)
    assert_allclose(1 - fit.error(X, y, "concordance", **data), theirs["concordance"][0])
    offset = OFFSET[:3] if data else None
    curves = fit.survival(X[:3], TIMES, y.strata and STRATA[:3], offset)
    assert_allclose(curves, [theirs[f"curve{i}"] for i in (1, 2, 3)], rtol=1e-6, atol=1e-12)
    assert_allclose(fit.predict(X[:3], offset), np.exp(X[:3] @ fit.coef + (offset if data else 0)))


@cases
def test_a_cross_validated_lasso_agrees_with_glmnet(name):
    (y, loss, data), theirs = posed(name), BY_R[name]
    cv = jaxreg.cross_validate(X, y, ALPHAS, folds=FOLD, loss=loss, tol=1e-10, **data)
    assert cv.fold_converged.all()
    assert_allclose(cv.path.coef.ravel(), theirs["path"], atol=1e-5)
    if loss.ties == "breslow":  # Under Efron's rule, glmnet measures from another constant.
        assert_allclose(cv.mean_error, theirs["errors"], rtol=1e-5)


@pytest.mark.slow
def test_held_out_errors_follow_their_formulas():
    metrics = ["deviance", "concordance", lambda eta, y, weight: weight @ (y[0] * eta)]
    cv = jaxreg.cross_validate(
        X, Y, ALPHAS, folds=FOLD, loss="cox", metric=metrics, keep=True, tol=1e-10
    )
    test = FOLD == 1
    path = jaxreg.fit_path(X[~test], Y[~test], ALPHAS, loss="cox", tol=1e-10)
    assert_allclose(cv.out_of_fold[:, test], path.linear_predictor(X[test]), atol=1e-4)
    for place, eta in enumerate(path.linear_predictor(X)):
        added = N * loss_by_loops(eta) - np.sum(~test) * loss_by_loops(eta, ~test)
        assert_allclose(cv.fold_errors[1, place], 2 * added / test.sum(), rtol=1e-5)
        later = (TIME[:, None] < TIME) | ((TIME[:, None] == TIME) & ~EVENT)
        pairs = later & (EVENT & test)[:, None] & test
        wrong = np.mean((1 + np.sign(eta - eta[:, None]))[pairs]) / 2
        assert_allclose(cv.by_metric["concordance"].fold_errors[1, place], wrong)
    expected = [loss_by_loops(X @ own.coef) + own.alpha * abs(own.coef).sum() for own in cv.path]
    assert_allclose(cv.path.objective, expected)
    assert_allclose(jaxreg.objective(cv.path.coef, 0, X, Y, ALPHAS, loss="cox"), expected)


def test_the_default_grid_shifts_and_scikit_survivals_array():
    y = np.rec.fromarrays([EVENT, 1.7e9 + TIME], names="dead,days")
    path = jaxreg.fit_path(X + 1e6, y, 5, loss="cox", tol=1e-10)
    assert not path.coef[0].any()
    plain = jaxreg.fit_path(X, Y, path.alpha * [0.99, 1, 1, 1, 1], loss="cox", tol=1e-10)
    assert plain.coef[0].any()
    assert_allclose(path.coef[1:], plain.coef[1:], atol=1e-6)
    curves = path[1:].survival(X[:2] + 1e6, 1.7e9 + np.array(TIMES))
    assert_allclose(curves, plain[1:].survival(X[:2], TIMES), atol=1e-5)


@pytest.mark.slow
def test_jit_and_grad():
    def outputs(alpha, offset, y):
        fit = jaxreg.fit(X, y, alpha, loss="cox", offset=offset, tol=1e-12)
        return fit.coef[0] + fit.objective + fit.survival(X[:1], 3.0, "a", 0.0)[0]

    y, along = jaxreg.survival(TIME, EVENT, START, STRATA), np.cos(np.arange(N))
    with jax.enable_x64(True):
        value, (by_alpha, by_offset) = jax.jit(jax.value_and_grad(outputs, (0, 1)))(0.05, OFFSET, y)
    assert_allclose(value, outputs(0.05, OFFSET, y))
    ends = [outputs(0.05 + h, OFFSET + h * along, y) for h in (1e-5, -1e-5)]
    assert_allclose(by_alpha + np.asarray(by_offset) @ along, (ends[0] - ends[1]) / 2e-5, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty", [penalties.L1(), penalties.L2(), penalties.GroupLasso(np.arange(300) // 3)]
)
def test_wide_fits_are_stationary(penalty):
    wide = np.c_[X, np.random.default_rng(1).normal(size=(N, 295))]
    fit = jaxreg.fit_path(wide, Y, [0.2, 0.1], loss="cox", penalty=penalty, tol=1e-10)[-1]
    eta, steps = wide @ fit.coef, 1e-5 * np.eye(N)
    gradient = (
        np.array([loss_by_loops(eta + h) - loss_by_loops(eta - h) for h in steps]) / 2e-5 @ wide
    )
    with jax.enable_x64(True):
        assert_allclose(penalty.prox(fit.coef - gradient, 1.0, 0.1), fit.coef, atol=1e-5)


@pytest.mark.slow
def test_the_other_ways_to_choose_take_it():
    frame = pd.DataFrame(X[:, :3]).assign(arm=STRATA)
    keywords = {"loss": "cox", "folds": 4}
    assert jaxreg.permutation_test(frame, Y, 5, permutations=9, **keywords).p_value == 0.1
    nested = jaxreg.nested_cross_validate(
        frame, Y, 5, outer_folds=2, metric="concordance", **keywords
    )
    assert nested.mean_error < 0.35
    found = jaxreg.infer(jaxreg.fit(frame, Y, 0.05, loss="cox"), frame, Y, "bootstrap", resamples=4)
    assert found.frequency[0] == 1


@pytest.mark.slow
def test_an_inner_splitter_is_given_the_events():
    seen = []

    class Splitter(StratifiedKFold):
        def split(self, X, y, groups=None):
            seen.append(y)
            return super().split(X, y)

    outer = np.arange(N) % 2
    jaxreg.nested_cross_validate(X, Y, 5, loss="cox", outer_folds=outer, folds=Splitter(2))
    for fold in 0, 1:
        assert any(np.array_equal(y, EVENT[outer != fold]) for y in seen)


@pytest.mark.slow
def test_permutations_stay_within_strata(monkeypatch):
    orders, real = [], permutation._Shuffle.order
    monkeypatch.setattr(
        permutation._Shuffle, "order", lambda *given: orders.append(real(*given)) or orders[-1]
    )
    y = jaxreg.survival(TIME, EVENT, strata=STRATA)
    jaxreg.permutation_test(X, y, 5, loss="cox", folds=4, permutations=3)
    assert len(orders) == 4 and (np.array(orders[1:]) != np.arange(N)).mean() > 0.5
    assert (STRATA[orders] == STRATA).all()


def test_a_column_that_orders_the_events_has_no_minimum():
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        assert not jaxreg.fit(np.c_[X[:, :4], TIME < 3], Y, 0, loss="cox").converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxreg.fit(X, jaxreg.survival(TIME, 0 * EVENT), 0, loss="cox"), "no event"),
        (lambda: jaxreg.survival(TIME, EVENT, np.r_[0, TIME[1:]]), "Row 1|not before its time"),
        (lambda: jaxreg.survival(TIME, EVENT + 1), "event is 2|0 or False"),
        (lambda: jaxreg.survival(TIME, EVENT[1:]), "event has shape (99,)"),
        (lambda: jaxreg.survival([1, np.nan], [1, 1]), "time|NaN at row 1"),
        (lambda: jaxreg.fit(X, np.c_[TIME, EVENT], 0, loss="cox"), "jaxreg.survival(time, event)"),
        (lambda: jaxreg.fit(X, Y, 0), "censored|loss='cox'"),
        (lambda: jaxreg.fit(X, Y, 0, loss=["cox"]), "Pass it alone"),
        (lambda: jaxreg.cross_validate(X, Y, loss="cox", metric="mae"), "'concordance'"),
        (lambda: jaxreg.cross_validate(X, Y, loss="cox", folds="loo"), "couples the rows"),
        (lambda: jaxreg.cross_validate(X, TIME, metric="concordance"), "is for loss='cox'"),
        (
            lambda: jaxreg.fit(
                pd.DataFrame(X), jaxreg.survival(pd.Series(TIME)[::-1], EVENT), 0, loss="cox"
            ),
            "different indexes",
        ),
    ],
)
def test_slips_are_refused(call, message):
    refused(message, call)


@pytest.mark.parametrize(
    "loss",
    [
        lambda eta, y: y * (jax.numpy.log(jax.numpy.cumsum(jax.numpy.exp(eta))) - eta),
        lambda eta, y: (eta - y / y.std()) ** 2,
        lambda eta, y: (eta[np.arange(N)[::-1]] - y) ** 2,
    ],
    ids=["a running sum", "a statistic of y", "an order of its own"],
)
def test_a_users_loss_that_couples_rows_is_refused(loss):
    with pytest.raises(ValueError, match=r"depends on other rows.*loss='cox'"):
        jaxreg.fit(X, 1.0 * EVENT, 0.1, loss=loss)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R, with survival and glmnet")
def test_the_data_sets_that_ship_with_r():
    theirs = in_r("""
        X <- with(heart, cbind(age, year, surgery, transplant == 1))
        show("X", t(X)); show("y", t(heart[c("stop", "event", "start")]))
        f <- coxph(Surv(start, stop, event) ~ X, heart)
        show("coef", coef(f)); show("std_error", sqrt(diag(vcov(f))))
        data(CoxExample); show("X2", t(CoxExample$x)); show("y2", t(CoxExample$y))
        f <- glmnet(CoxExample$x, CoxExample$y, "cox", nlambda = 10, cox.ties = "efron",
            control = list(thresh = 1e-16))
        show("alphas", f$lambda); show("path", f$beta)
    """)
    X, y = np.reshape(theirs["X"], (-1, 4)), jaxreg.survival(*np.reshape(theirs["y"], (-1, 3)).T)
    found = jaxreg.infer(jaxreg.fit(X, y, 0, loss="cox"), X, y)
    assert_allclose([found.coef, found.std_error], [theirs["coef"], theirs["std_error"]], rtol=1e-6)
    X, y = np.reshape(theirs["X2"], (-1, 30)), jaxreg.survival(*np.reshape(theirs["y2"], (-1, 2)).T)
    path = jaxreg.fit_path(X, y, theirs["alphas"], loss="cox", standardize=True, tol=1e-10)
    assert_allclose(path.coef.ravel(), theirs["path"], atol=1e-5)
    assert_array_equal(path.coef[1:].ravel() == 0, np.array(theirs["path"][30:]) == 0)
