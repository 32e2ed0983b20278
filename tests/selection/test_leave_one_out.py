"""`folds="loo"` against a separate fit without each row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import simulate
from scipy import sparse
from scipy.special import expit
from support import ALPHAS, cross_validate

import jaxreg
from jaxreg import losses, penalties
from jaxreg.selection.influence import doubts, leave_one_out

RIDGE = simulate(l1_ratio=0.0)
WEIGHT = np.random.default_rng(1).uniform(0.2, 3, 60) * (np.arange(60) % 25 != 3)
OFFSET = 0.2 * np.random.default_rng(2).normal(size=60)
RARE = np.column_stack([RIDGE.X[:, :5], np.arange(60) == 7])  # Only one row moves the last column.
LAST_FREE = np.array([1, 1, 1, 1, 1, 0.0])


def each_row(model):
    n = len(model.y)
    rows = range(n) if model.weight is None else np.flatnonzero(model.weight)
    return [(np.delete(np.arange(n), row), np.array([row])) for row in rows]


def brute_force(model, alphas=ALPHAS, metric=None):
    return model.fold_errors(alphas, each_row(model), metric)


@pytest.fixture
def steps_alone(monkeypatch, small_rounds):
    monkeypatch.setattr(doubts, "ALL_ROWS_MAY_MISS", np.inf)
    monkeypatch.setattr(doubts, "ONE_ROW_MAY_MISS", np.inf)


@pytest.fixture
def small_rounds(monkeypatch):
    """Sixty rows are treated as many are."""
    monkeypatch.setattr(leave_one_out, "FEW_ROWS", 0)
    monkeypatch.setattr(leave_one_out, "FEW_TRACED_ROWS", 0)
    monkeypatch.setattr(leave_one_out, "ROUND", 4)
    monkeypatch.setattr(leave_one_out, "TRACED_ROUND", 4)


@pytest.fixture
def refitted(monkeypatch):
    rows, original = [], leave_one_out.holding_out
    monkeypatch.setattr(
        leave_one_out, "holding_out", lambda own, n: rows.extend(own) or original(own, n)
    )
    return rows


EXACT = {
    "plain": RIDGE,
    "weights and offset": RIDGE.but(weight=WEIGHT, offset=OFFSET),
    "standardized": RIDGE.but(standardize=True, weight=WEIGHT),
    "no intercept": RIDGE.but(standardize=True, fit_intercept=False),
    "rare column": RIDGE.but(X=RARE, standardize=True),
    "rare and unpenalized column": RIDGE.but(X=RARE, factor=LAST_FREE),
    "far from zero": RIDGE.but(X=RIDGE.X + 1e6, y=RIDGE.y - 1e5),
}


@pytest.mark.parametrize("model", EXACT.values(), ids=EXACT)
def test_ridge_is_exact(model):
    cv, expected = cross_validate(model, folds="loo"), brute_force(model)
    np.testing.assert_allclose(cv.fold_errors, expected, atol=1e-7)
    weights = None if model.weight is None else model.weight[model.weight > 0]
    np.testing.assert_allclose(cv.mean_error, np.average(expected, 0, weights), rtol=1e-7)
    assert cv.best_index == np.average(expected, 0, weights).argmin()
    assert cv.fold_converged.all()


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_is_exact_with_more_columns_than_rows(standardize):
    model = simulate(n=20, p=30, l1_ratio=0.0, standardize=standardize)
    found = cross_validate(model, folds="loo").fold_errors
    np.testing.assert_allclose(found, brute_force(model), atol=1e-7)


def test_no_penalty_gives_the_press_residuals():
    alphas = np.array([0.01, 0, 1, 0.1, 10])
    design = np.column_stack([np.ones(60), RIDGE.X])
    hat = design @ np.linalg.pinv(design)
    press = (RIDGE.y - hat @ RIDGE.y) / (1 - np.diag(hat))
    cv = cross_validate(RIDGE, alphas, folds="loo", keep=True)
    np.testing.assert_allclose(RIDGE.y - cv.out_of_fold[1], press, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [simulate(), simulate(l1_ratio=0.5, weight=WEIGHT, upper=0.5)],
    ids=["lasso", "weighted and bounded elastic net"],
)
def test_the_step_is_exact_for_squared_loss_while_the_support_stands(model, steps_alone):
    def pattern(coef):
        return np.sign(coef.round(12)) + np.isclose(coef, model.upper, atol=1e-12)

    # With unequal weights, a ridge term's curvature is that for a row of typical weight.
    tolerance = 1e-7 if model.weight is None else 1e-3
    whole = [(alpha, pattern(model.solve(alpha)[0])) for alpha in ALPHAS]
    stands = np.array(
        [
            [np.all(pattern(model.rows(train).solve(a)[0]) == own) for a, own in whole]
            for train, _ in each_row(model)
        ]
    )
    found = cross_validate(model, folds="loo").fold_errors
    assert stands.mean() > 0.5
    np.testing.assert_allclose(found[stands], brute_force(model)[stands], atol=tolerance)


LASSO = simulate()
SENTINEL = np.where((np.arange(60) == 9)[:, None] & (np.arange(6) == 0), 1e3, LASSO.X)
APPROXIMATE = {
    "lasso": LASSO,
    "skewed columns": LASSO.but(X=np.exp(2 * LASSO.X), standardize=True),
    "a row that hides a column": LASSO.but(X=SENTINEL, standardize=True),
    "logistic ridge": simulate("logistic", l1_ratio=0.0),
    "nearly separated": simulate("logistic", weight=WEIGHT),
    "poisson": simulate("poisson", l1_ratio=0.5, weight=WEIGHT, offset=OFFSET, standardize=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", APPROXIMATE.values(), ids=APPROXIMATE)
def test_the_mean_is_within_five_percent_of_refitting_every_row(model, small_rounds):
    weights = None if model.weight is None else model.weight[model.weight > 0]
    expected = np.average(brute_force(model), 0, weights)
    np.testing.assert_allclose(cross_validate(model, folds="loo").mean_error, expected, rtol=0.05)


def test_a_metric_that_jumps(small_rounds):
    model = simulate("logistic")
    expected = brute_force(model, metric=lambda eta, y, weight: np.mean((eta > 0) != y))
    found = cross_validate(model, folds="loo", metric="misclassification").mean_error
    np.testing.assert_allclose(found, expected.mean(0), rtol=0.05)


def test_few_rows_are_all_refitted():
    cv = cross_validate(LASSO, folds="loo", keep=True)
    np.testing.assert_allclose(cv.fold_errors, brute_force(LASSO), atol=1e-7)
    np.testing.assert_allclose((cv.out_of_fold - LASSO.y) ** 2, cv.fold_errors.T, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_many_rows_are_refitted_only_where_one_dominates_a_column(container, refitted):
    model = simulate(n=2000, standardize=True)
    X = model.X.copy()
    X[:, 5] = np.arange(2000) == 3  # Constant without its row, so it cannot come into use.
    model.y[3] = model.eta(*model.solve(ALPHAS[-1]))[3]  # Nor is it in use with it.
    cross_validate(model.but(X=container(X)), folds="loo")
    assert not refitted
    X[9, 0] = 1e6
    found = cross_validate(model.but(X=container(X)), folds="loo").fold_errors[9]
    expected = model.but(X=X).fold_errors(ALPHAS, each_row(model)[9:10])[0]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert len(refitted) == leave_one_out.ROUND


def test_a_row_that_alone_decides_a_coefficient_is_refitted(steps_alone):
    model = simulate(factor=LAST_FREE).but(X=RARE)
    found = cross_validate(model, folds="loo").fold_errors[7]
    np.testing.assert_allclose(found, brute_force(model)[7], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [("squared", 1.0), ("squared", 0.3), ("logistic", 1.0), ("poisson", 1.0)]
)
def test_more_columns_than_rows(loss, l1_ratio, small_rounds):
    model = simulate(loss, n=20, p=30, l1_ratio=l1_ratio)
    found = cross_validate(model, folds="loo").mean_error
    np.testing.assert_allclose(found, brute_force(model).mean(0), rtol=0.05)


def test_another_metric_and_each_target():
    def absolute(eta, y, weight):
        return (weight * abs(y - eta)).sum() / weight.sum()

    other = RIDGE.but(y=RIDGE.y[::-1] + 3)
    cv = cross_validate(RIDGE.but(y=np.column_stack([RIDGE.y, other.y])), folds="loo", metric="mae")
    expected = np.stack([brute_force(model, metric=absolute) for model in (RIDGE, other)], -1)
    np.testing.assert_allclose(cv.fold_errors, expected, atol=1e-7)


def test_a_list_of_penalties():
    cv = cross_validate(RIDGE, folds="loo", penalty=[penalties.L1(), penalties.L2()])
    np.testing.assert_allclose(cv.fold_errors[:, 1], brute_force(RIDGE), atol=1e-7)
    np.testing.assert_allclose(cv.mean_error[0], brute_force(simulate()).mean(0), rtol=0.03)


def test_max_features_limits_the_choice():
    model = simulate(factor=LAST_FREE).but(X=RARE)
    cv = cross_validate(model, folds="loo", max_features=3)
    assert np.count_nonzero(cv.path.coef[:, :5], 1).max() == 3
    np.testing.assert_allclose(cv.fold_errors[7], brute_force(model, cv.path.alpha)[7], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"penalty": penalties.GroupLasso(np.array([0, 1, 0, 1, 2, 2]))},
        {"penalty": penalties.Lp(1.5)},
        {"loss": losses.Huber(1.0), "penalty": penalties.L2()},
    ],
    ids=["group lasso", "Lp", "Huber"],
)
def test_other_convex_models_agree_with_a_fold_for_each_row(keywords, small_rounds):
    model = simulate()
    expected = cross_validate(model, folds=np.arange(60), **keywords).mean_error
    found = cross_validate(model, folds="loo", **keywords).mean_error
    np.testing.assert_allclose(found, expected, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [RIDGE, simulate("logistic", l1_ratio=0.0)], ids=["ridge", "refits"]
)
def test_under_jit_and_grad(model):
    def error(alpha):
        cv = jaxreg.cross_validate(model.X, model.y, alpha[None], folds="loo", **model.keywords)
        return cv.mean_error[0]

    below, here, above = brute_force(model, [0.299, 0.3, 0.301]).mean(0)
    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(error))(jnp.array(0.3))
    np.testing.assert_allclose([value, slope], [here, (above - below) / 0.002], rtol=5e-3)


@pytest.mark.slow
def test_a_trace_gives_nan_where_its_one_round_of_refits_is_too_few(steps_alone):
    model, alphas = simulate(n=20, p=30), np.array([9, 0.003])  # The second interpolates.

    def run(scale):
        cv = jaxreg.cross_validate(model.X, scale * model.y, alphas, folds="loo", **model.keywords)
        return cv.mean_error[0], cv

    with jax.enable_x64(True):
        slope, cv = jax.device_get(jax.jit(jax.grad(run, has_aux=True))(1.0))
    expected = brute_force(model, alphas[:1]).mean(0)
    np.testing.assert_allclose([cv.mean_error[0], slope / 2], expected[0], rtol=1e-6)
    assert np.isnan(cv.mean_error[1])
    assert cv.fold_converged.sum(0).tolist() == [20, 4]


@pytest.mark.parametrize(("n", "p"), [(60, 6), pytest.param(20, 30, marks=pytest.mark.slow)])
def test_the_step_is_newtons_on_the_objective_without_the_row(n, p, steps_alone):
    model = simulate("logistic", n=n, p=p, l1_ratio=0.0)
    design, ridge = np.column_stack([model.X, np.ones(n)]), np.r_[np.ones(p), 0]

    def stepped(alpha):
        start = np.append(*model.solve(alpha))
        for train, (row,) in each_row(model):
            A, mean = design[train], expit(design[train] @ start)
            gradient = (mean - model.y[train]) @ A / (n - 1) + alpha * ridge * start
            hessian = (A.T * mean * (1 - mean)) @ A / (n - 1) + alpha * np.diag(ridge)
            yield design[row] @ (start - np.linalg.solve(hessian, gradient))

    found = cross_validate(model, folds="loo", keep=True, tol=1e-14).out_of_fold
    np.testing.assert_allclose(found, [list(stepped(alpha)) for alpha in ALPHAS], atol=1e-5)


@pytest.mark.slow
def test_a_loss_that_closes_over_a_value_for_each_row(small_rounds):
    def shifted(eta, y):
        return (y - eta - OFFSET) ** 2 / 2

    found = cross_validate(RIDGE, folds="loo", loss=shifted).fold_errors
    np.testing.assert_allclose(found, brute_force(RIDGE.but(offset=OFFSET)), atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"penalty": penalties.MCP()}, "convex"),
        ({"loss": "multinomial"}, "multinomial"),
        ({"metric": "auc"}, "both classes"),
        ({"gamma": 0.5}, "gamma"),
        ({"folds": "LOO"}, "'loo'"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cross_validate(simulate("logistic"), **{"folds": "loo"} | keywords)
