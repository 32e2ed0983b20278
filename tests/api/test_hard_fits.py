"""Single fits to input that regression solvers are known to get wrong, one rule a test."""

import copy

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, Model, assert_optimal, respond, simulate
from scipy.special import logit

import jaxreg

every_loss = pytest.mark.parametrize("loss", LOSSES)
every_penalty = pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
either_scaling = pytest.mark.parametrize("standardize", [False, True])
LINKS = {"squared": float, "logistic": logit, "poisson": np.log}
WEIGHT = np.random.default_rng(0).uniform(0.1, 4, 60)


def solved(model, alpha):
    fit = support.fit(model, alpha)
    assert_optimal(model, fit)
    return fit


def with_columns(model, *columns):
    extra = [np.broadcast_to(column, len(model.y)) for column in columns]
    return model.but(X=np.column_stack([model.X, *extra]))


def assert_no_minimum(model, alpha):
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        fit = support.fit(model, alpha)
    assert not fit.converged
    assert np.isfinite([*fit.coef, fit.intercept, fit.objective]).all()


# Degenerate data


@pytest.mark.parametrize("alpha", [0.1, 0])
@every_penalty
@pytest.mark.parametrize(("loss", "value"), [("squared", -4.1), ("logistic", 0.3), ("poisson", 6)])
def test_a_constant_response_is_fitted_by_the_intercept(loss, value, l1_ratio, alpha):
    model = simulate(loss, l1_ratio=l1_ratio, weight=WEIGHT).but(y=np.full(60, value))
    fit = support.fit(model, alpha)
    assert fit.converged
    assert_allclose(fit.coef, 0, atol=0 if alpha * l1_ratio else 1e-12)
    assert fit.intercept == pytest.approx(LINKS[loss](value))


@every_penalty
@every_loss
def test_one_column_is_an_ordinary_design(loss, l1_ratio):
    assert solved(simulate(loss, p=1, l1_ratio=l1_ratio), 0.02).coef.shape == (1,)


@either_scaling
@every_loss
def test_one_row_is_fitted_by_the_intercept(loss, standardize):
    model = Model(np.array([[3.0, -1, 8]]), np.array([0.7]), loss, 0.5, standardize=standardize)
    fit = support.fit(model, 0.2)
    assert fit.converged
    assert_array_equal(fit.coef, 0)
    assert fit.intercept == pytest.approx(LINKS[loss](0.7))


@pytest.mark.parametrize("alpha", [0.02, 0])
@either_scaling
@every_penalty
@every_loss
def test_a_constant_column_gets_no_coefficient(loss, l1_ratio, standardize, alpha):
    weight = np.r_[0, WEIGHT[1:]]
    model = simulate(loss, l1_ratio=l1_ratio, standardize=standardize, weight=weight)
    constant_where_it_counts = np.r_[5, np.full(59, 0.7)]
    fit = solved(with_columns(model, 0.3, 0, -1e8 / 7, constant_where_it_counts), alpha)
    assert_array_equal(fit.coef[6:], 0)


@either_scaling
@every_loss
def test_without_an_intercept_a_constant_column_is_a_feature(loss, standardize):
    model = simulate(loss, offset=np.full(60, -2.0), fit_intercept=False, standardize=standardize)
    fit = solved(with_columns(model, 3.0), 0.02)
    assert fit.intercept == 0
    assert fit.coef[-1] > 0.3


# Shifts and scales


@either_scaling
@every_penalty
@every_loss
def test_shifting_a_column_changes_only_the_intercept(loss, l1_ratio, standardize):
    model = simulate(loss, l1_ratio=l1_ratio, standardize=standardize, weight=WEIGHT)
    model, shift = model.but(X=np.round(8 * model.X)), np.array([1.6e12, 0, -2e9, 0, 0, 0])
    coef, intercept = model.solve(0.05)
    fit = support.fit(model.but(X=model.X + shift), 0.05)
    assert fit.converged
    assert_allclose(fit.coef, coef, atol=1e-6)
    assert fit.intercept + shift @ fit.coef == pytest.approx(intercept, abs=1e-3)


@every_loss
def test_a_shifted_column_is_standardized_by_its_spread_without_an_intercept(loss):
    model = simulate(loss, fit_intercept=False, standardize=True, offset=np.full(60, -3.0))
    timestamps = 1.6e9 + 30.0 * np.arange(60)
    model = with_columns(model, timestamps).but(factor=np.r_[np.ones(6), 2e7])
    assert solved(model, 0.01).coef[-1] > 0


@pytest.mark.parametrize("scale", [1e-60, 1e-12, 1e60])
def test_scaling_y_and_alpha_together_scales_the_lasso(scale):
    model = simulate()
    coef, intercept = model.solve(0.05)
    fit = support.fit(model.but(y=scale * model.y), scale * 0.05)
    assert fit.converged
    assert_allclose(np.r_[fit.coef, fit.intercept] / scale, np.r_[coef, intercept], rtol=1e-7)


@every_penalty
def test_shifting_y_changes_only_the_intercept(l1_ratio):
    model = simulate(l1_ratio=l1_ratio)
    model = model.but(y=np.round(64 * model.y) / 64)  # So that the shift is exact.
    coef, intercept = model.solve(0.05)
    fit = support.fit(model.but(y=model.y - 2.0**40), 0.05)
    assert fit.converged
    assert_allclose(fit.coef, coef, atol=1e-7)
    assert fit.intercept + 2.0**40 == pytest.approx(intercept, abs=1e-3)


@every_loss
def test_a_large_offset_changes_only_the_intercept(loss):
    model = simulate(loss)
    coef, intercept = model.solve(0.05)
    fit = support.fit(model.but(offset=np.full(60, 2000.0)), 0.05)
    assert_allclose(np.r_[fit.coef, fit.intercept + 2000], np.r_[coef, intercept], atol=1e-6)


@pytest.mark.parametrize(("alpha", "standardize"), [(0, False), (0.02, True)])
@every_penalty
@every_loss
def test_small_units_are_not_mistaken_for_dependence(loss, l1_ratio, alpha, standardize):
    model = simulate(loss, l1_ratio=l1_ratio, standardize=standardize)
    units = np.array([1e-12, 1e9, 1, 1e-3, 1e4, 1e-7])
    fit = support.fit(model.but(X=model.X * units), alpha)
    assert fit.converged
    assert_allclose(fit.coef * units, model.solve(alpha)[0], atol=1e-6)


@every_penalty
@every_loss
def test_wild_scales_need_no_standardizing(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio)
    solved(model.but(X=model.X * [1e-4, 1e7, 1, 1e-9, 1e3, 1e5] + [0, 1e9, 0, 0, 0, 0]), 1e-5)


# Wide and collinear designs


@pytest.mark.parametrize(("loss", "l1_ratio"), [("squared", 1.0), ("logistic", 0.5)])
def test_wide_data_converges_at_small_alphas(loss, l1_ratio):
    model = simulate(loss, n=24, p=300, l1_ratio=l1_ratio)
    assert_optimal(model, support.fit_path(model, np.geomspace(1e-2, 1e-4, 5)))


@pytest.mark.parametrize("alpha", [0.02, 1e-7, 0])
@every_penalty
@every_loss
def test_dependent_columns_reach_the_optimal_objective(loss, l1_ratio, alpha):
    model = simulate(loss, l1_ratio=l1_ratio)
    a, b, c = model.X.T[:3]
    solved(with_columns(model, a, a, -b, 2 * c, (a - b) / 2, a > 0, a <= 0), alpha)


@pytest.mark.parametrize("n", [7, 60])
@every_penalty
def test_deficient_least_squares_has_the_least_norm(l1_ratio, n):
    model = simulate(n=n, p=10, l1_ratio=l1_ratio, weight=WEIGHT[:n])
    model = with_columns(model, 5 * model.X[:, 0] + 3, model.X[:, 1] - 0.1 * model.X[:, 2])
    X, y, v, _ = model.live()
    coef = np.linalg.pinv(np.sqrt(v)[:, None] * (X - v @ X), 1e-10) @ (np.sqrt(v) * (y - v @ y))
    fit = support.fit(model, 0)
    assert fit.converged
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, v @ (y - X @ coef)], atol=1e-10)


@pytest.mark.parametrize(("loss", "l1_ratio"), [("squared", 1.0), ("logistic", 0.5)])
def test_a_column_that_matters_only_beside_another_is_found(loss, l1_ratio):
    rng = np.random.default_rng(2)
    y = np.tile([0.0, 1.0], 12)
    nuisance = np.repeat(rng.normal(size=12), 2)  # The same in both classes, so uncorrelated.
    X = 0.01 * rng.normal(size=(24, 300))
    X[:, 0], X[:, -1] = y + 2 * nuisance, nuisance
    model = Model(X, y, loss, l1_ratio)
    path = support.fit_path(model, np.geomspace(0.03, 0.01, 5))
    assert_optimal(model, path)
    assert np.all(path.coef[:, -1] < 0)


# Overflow, and objectives without a minimum


@pytest.mark.parametrize("log_mean", [9, 20])
@every_penalty
def test_large_counts_do_not_overflow(l1_ratio, log_mean):
    model = simulate("poisson", l1_ratio=l1_ratio)
    y = respond("poisson", log_mean + model.X[:, 0] - model.X[:, 1], np.random.default_rng(1))
    solved(model.but(X=model.X * [500, 0.01, 1, 70, 1, 1] + 2000, y=y), 2.0)


def separable(**options):
    model = simulate("logistic", **options)
    return model.but(y=(model.X[:, 0] > 0.2) * 1.0)


@every_penalty
def test_separation_without_a_penalty_is_reported(l1_ratio):
    assert_no_minimum(separable(l1_ratio=l1_ratio), 0)
    assert_no_minimum(separable(l1_ratio=l1_ratio, factor=[0, 1, 1, 1, 1, 1]), 0.1)


@every_penalty
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_separation_of_only_some_rows_is_reported(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio)
    model = with_columns(model, np.isin(np.arange(60), np.flatnonzero(model.y == 0)[:3]))
    assert_no_minimum(model, 0)
    assert_no_minimum(model.but(factor=np.r_[np.ones(6), 0]), 0.1)
    solved(model, 0.001)
    solved(model.but(lower=-3.0), 0)


@pytest.mark.parametrize("alpha", [1e-3, 1e-7])
@every_penalty
def test_any_penalty_makes_separable_classes_solvable(l1_ratio, alpha):
    model = separable(l1_ratio=l1_ratio)
    model.X[np.argmax(model.X[:, 0])] *= 200
    fit = solved(model, alpha)
    assert fit.linear_predictor(model.X).max() > 800
    assert np.isfinite(fit.gap)


@every_penalty
@pytest.mark.parametrize(("loss", "value"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_a_single_outcome_is_reported(loss, value, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio).but(y=np.full(60, value))
    assert_no_minimum(model, 0.1)
    others_do_not_count = np.r_[0, np.ones(59)]
    assert_no_minimum(model.but(y=np.r_[1 - value, model.y[1:]], weight=others_do_not_count), 0.1)
    solved(model.but(fit_intercept=False), 0.01)


# Weights, factors and bounds


@either_scaling
@every_penalty
@every_loss
def test_integer_weights_are_repeated_rows(loss, l1_ratio, standardize):
    counts = np.arange(60) % 4
    model = simulate(loss, l1_ratio=l1_ratio, standardize=standardize)
    fit = support.fit(model.but(weight=counts), 0.03)
    assert_optimal(model.rows(np.repeat(np.arange(60), counts)), fit)


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_only_the_ratios_of_weights_matter(scale):
    model = simulate(weight=WEIGHT)
    assert_optimal(model, support.fit(model.but(weight=scale * WEIGHT), 0.03))


@pytest.mark.parametrize("alpha", [0.03, 0])
@pytest.mark.parametrize("size", [1e6, 1e300])
@every_penalty
@every_loss
def test_a_row_of_weight_zero_is_a_deleted_row(loss, l1_ratio, size, alpha):
    model = simulate(loss, l1_ratio=l1_ratio, standardize=True, offset=np.zeros(60))
    model.X[0], model.y[0], model.offset[0] = size, -size, size
    fit = support.fit(model.but(weight=np.r_[0, np.ones(59)]), alpha)
    assert_optimal(model.rows(slice(1, None)), fit)
    assert np.isfinite([fit.objective, fit.residual]).all()
    assert np.isfinite(fit.gap) or alpha == 0


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@every_loss
def test_a_column_enters_just_below_alpha_max(loss, l1_ratio):
    options = {"factor": np.array([0, 3, 1, 0.5, 1, 2]), "offset": np.sin(np.arange(60))}
    model = simulate(loss, l1_ratio=l1_ratio, weight=WEIGHT, **options)
    top = model.alpha_max()
    assert support.fit_path(model, 5).alpha[0] == pytest.approx(top, rel=1e-7)
    assert np.count_nonzero(solved(model, 1.001 * top).coef) == 1
    assert np.count_nonzero(solved(model, 0.999 * top).coef) == 2


@pytest.mark.parametrize("alpha", [10, 0.02, 0])
@every_penalty
@every_loss
def test_bounds_hold_in_the_units_of_x_even_if_they_exclude_zero(loss, l1_ratio, alpha):
    lower = np.array([-np.inf, 0, -np.inf, 0.03, -7, -np.inf, 0.5])
    upper = np.array([0.01, np.inf, np.inf, 1, -7, -0.1, 2])
    model = simulate(loss, l1_ratio=l1_ratio, standardize=True, lower=lower, upper=upper)
    fit = solved(with_columns(model.but(X=model.X * [40, 0.2, 1, 7, 0.01, 1]), 4.0), alpha)
    assert fit.coef[4] == -7
    assert fit.coef[6] == 0.5


@pytest.mark.parametrize("seed", range(4))
@every_penalty
@every_loss
def test_all_the_rules_hold_together(loss, l1_ratio, seed):
    model = simulate(loss, seed=seed, l1_ratio=l1_ratio, standardize=seed % 2 == 0)
    a, b = model.X.T[:2]
    model = with_columns(model, a, a + b, 0.1, 1.6e9 + np.arange(60), 1e-8 * b)
    model.X[5] *= 1e9
    model = model.but(
        weight=np.where(np.arange(60) == 5, 0, WEIGHT),
        offset=50 + np.cos(np.arange(60)),
        factor=np.r_[1, 1, 0, 2, 1, 1, 1, 0.5, 0, 1, 1],
        lower=np.r_[-np.inf, -0.3, np.full(9, -np.inf)],
    )
    assert_optimal(model, support.fit_path(model, [0.1, 0, 1e-6, 3, 0.01]))


# Dtypes and layouts

BITS = (np.random.default_rng(4).random((60, 6)) < 0.4) * 1.0


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        *[lambda a, t=t: a.astype(t) for t in ("?", "u1", "i1", "i8", "f2", "f4", "g", ">f8", "O")],
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.masked_invalid,
        read_only,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a[::-1].copy()[::-1],
    ],
)
@every_loss
def test_dtype_and_layout_do_not_change_the_answer(loss, convert):
    model = Model(BITS[:, 1:], BITS[:, 0], loss, 0.5, weight=WEIGHT, offset=WEIGHT / 10)
    expected = solved(model, 0.01)
    fit = support.fit(model.but(X=convert(model.X), y=convert(model.y)), 0.01)
    assert_array_equal(np.r_[fit.coef, fit.intercept], np.r_[expected.coef, expected.intercept])
    assert_allclose(fit.predict(convert(model.X), WEIGHT), expected.predict(model.X, WEIGHT))


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_small_integers_do_not_wrap_around(loss, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-128, 128, (60, 4), np.int8), rng.integers(0, 256, 60, np.uint8)
    solved(Model(X, y, loss, 0.5, weight=y[::-1], fit_intercept=fit_intercept), 1.0)


@every_loss
def test_float32_far_from_zero_is_summed_in_float64(loss):
    model = simulate(loss, n=128)
    solved(model.but(X=read_only(np.asfortranarray(model.X + 3e4, np.float32))), 0.02)


@every_loss
def test_a_column_of_y_is_one_target(loss):
    model = simulate(loss, n=12, p=12, l1_ratio=0.5)
    fit = support.fit(model.but(y=model.y[:, None]), 0.05)
    assert fit.coef.shape == (1, 12)
    assert fit.predict(model.X).shape == (12, 1)
    assert_optimal(model, fit[0])


@every_loss
def test_inputs_are_neither_changed_nor_shared(loss):
    by_column = {"factor": np.arange(6.0), "lower": np.full(6, -0.5), "upper": np.ones(6)}
    model = simulate(loss, weight=np.r_[0, WEIGHT[1:]], offset=WEIGHT / 9, **by_column)
    given = model.but(standardize=True), np.array([0.01, 0.3, 0.1, 1, 0.03]), support.fold_ids(60)
    before = copy.deepcopy(given)
    cv = support.cross_validate(given[0], given[1], folds=given[2])
    np.testing.assert_equal((vars(given[0]), *given[1:]), (vars(before[0]), *before[1:]))
    assert not np.shares_memory(cv.path.alpha, given[1])
