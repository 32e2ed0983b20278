"""Targets that share their work on `X`, against the reference solver on each of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import pairs_of, simulate
from support import ALPHAS

import jaxreg
from jaxreg.engine import route
from jaxreg.engine.paths.many_targets import admm
from jaxreg.sweep import driver

N_TARGETS = 5
RNG = np.random.default_rng(1)
OPTIONS = {
    "plain": {},
    "weights and offset": {"weight": RNG.integers(0, 4, 60), "offset": RNG.normal(size=60)},
    "standardized": {"standardize": True, "factor": np.linspace(0.5, 2, 6)},
    "no intercept": {"fit_intercept": False},
}
RARER = {
    "free columns": {"factor": np.array([0, 1, 1, 0, 1, 1])},
    "bounds": {"lower": 0.0, "upper": 0.5},
}
WIDE = {"n": 24, "p": 300}


@pytest.fixture(autouse=True)
def few_targets_are_enough(monkeypatch):
    monkeypatch.setattr(route, "MIN_ADMM_TARGETS", 2)
    monkeypatch.setattr(route, "MIN_ADMM_COEFFICIENTS", 2)


@pytest.fixture
def alone(monkeypatch):
    """The targets that were left to the rounds."""
    indices, sweep = [], driver.sweep_targets

    def watched(group, left, *rest):
        indices.extend(left)
        return sweep(group, left, *rest)

    monkeypatch.setattr(driver, "sweep_targets", watched)
    return indices


def with_targets(model):
    """Of different signals, levels and units."""
    rng, (n, p) = np.random.default_rng(2), model.X.shape
    coef = rng.normal(size=(p, N_TARGETS)) * (rng.random((p, N_TARGETS)) < 3 / p)
    Y = model.X @ coef + rng.normal(size=(n, N_TARGETS))
    return model.but(y=Y * [1, 0.3, 20, 1, 2] + [0, 5, -3, 1e6, 0])


def each_target(model):
    return enumerate(model.but(y=y) for y in model.y.T)


def assert_optimal_and_certified(model, path, tol=1e-6):
    assert path.converged.all()
    for target, own in each_target(model):
        for fit in path[:, target]:
            least = own.minimum(fit.alpha)
            reached = own.objective(fit.coef, fit.intercept, fit.alpha)
            assert abs(reached - least) <= tol * least
            assert np.all((fit.coef >= model.lower) & (fit.coef <= model.upper))
            assert fit.objective == pytest.approx(reached, rel=1e-9)
            assert reached - least - 1e-12 * least <= fit.gap <= tol * least


def assert_fold_errors(model, cv, pairs, targets=(1, 3)):
    assert cv.fold_converged.all()
    for target in targets:
        expected = model.but(y=model.y[:, target]).fold_errors(cv.path.alpha[:, target], pairs)
        assert_allclose(cv.fold_errors[..., target], expected, rtol=1e-4)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize(
    "name", [*OPTIONS, *(pytest.param(name, marks=pytest.mark.slow) for name in RARER)]
)
def test_shared_fits_are_those_of_each_target(name, l1_ratio, alone):
    model = with_targets(simulate(l1_ratio=l1_ratio, **(OPTIONS | RARER)[name]))
    cv = support.cross_validate(model, 5, keep=True)
    assert not alone
    assert_optimal_and_certified(model, cv.path)
    assert_fold_errors(model, cv, pairs_of(support.fold_ids(60)))
    assert_array_equal(cv.best.coef, cv.path.coef[cv.mean_error.argmin(0), np.arange(N_TARGETS)])
    squares = (cv.out_of_fold - model.y) ** 2
    assert_allclose(np.average(squares, 1, model.weight), cv.mean_error, rtol=1e-8)
    if l1_ratio and name != "bounds":
        assert_allclose(cv.path.alpha[0], [own.alpha_max() for _, own in each_target(model)])
        assert not np.any(cv.path.coef[0] * model.factor)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.5, "standardize": True},
        pytest.param(RARER["free columns"], marks=pytest.mark.slow),
    ],
    ids=["lasso", "elastic net", "free columns"],
)
def test_the_rounded_steps_of_large_problems_meet_the_tolerance(monkeypatch, options, alone):
    monkeypatch.setattr(admm, "MAX_POLISHED_PRODUCT", 0)
    model = with_targets(simulate(**options))
    model = model.but(X=model.X * np.geomspace(0.2, 5, 6), y=model.y * [1e-60, 1, 1e60, 1, 1])
    cv = support.cross_validate(model, 5, keep=True)
    assert not alone
    assert_optimal_and_certified(model, cv.path)
    assert not np.any(cv.path.coef[0] * model.factor)


@pytest.fixture
def precisions(monkeypatch):
    """Those of the products in the steps, on a problem that is treated as a large one."""
    seen, descend = set(), admm.descend

    def watched(regularizer, curvature, coupling, *rest):
        seen.add(coupling.inverse.others.dtype.name)
        return descend(regularizer, curvature, coupling, *rest)

    support.tune(monkeypatch, fast_bfloat16=True)
    monkeypatch.setattr(admm, "MAX_POLISHED_PRODUCT", 0)
    monkeypatch.setattr(admm, "descend", watched)
    return seen


def with_alike_columns(correlation, **options):
    """Neighbouring columns have this correlation."""
    X = np.random.default_rng(3).normal(size=(300, 40))
    for j in range(1, X.shape[1]):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return with_targets(simulate(n=300, p=40, **options).but(X=X))


def path_of(model, alpha_ratio=1e-3):
    return support.fit_path(model, 8, alpha_ratio=alpha_ratio)


@pytest.mark.parametrize(("correlation", "precision"), [(0.8, "bfloat16"), (0.995, "float32")])
def test_steps_are_coarse_unless_columns_are_too_alike(correlation, precision, precisions, alone):
    model = with_alike_columns(correlation)
    assert_optimal_and_certified(model, path_of(model))
    assert (precisions, alone) == ({precision}, [])


def test_steps_stay_in_float32_where_bfloat16_is_emulated(monkeypatch, precisions, alone):
    support.tune(monkeypatch, fast_bfloat16=False)
    model = with_alike_columns(0.8)
    assert_optimal_and_certified(model, path_of(model))
    assert (precisions, alone) == ({"float32"}, [])


def test_coarse_steps_end_exactly_on_bounds_that_float32_rounds(precisions, alone):
    model = with_alike_columns(0.8, lower=-0.1, upper=0.3)
    path = path_of(model)
    assert_optimal_and_certified(model, path)
    assert (precisions, alone) == ({"bfloat16"}, [])
    for bound in (-0.1, 0.3):
        assert set(path.coef[np.abs(path.coef - bound) < 1e-6]) == {bound}


def test_nearly_exact_fits_are_finished_finely(precisions, alone):
    model = with_alike_columns(0.8)
    model = model.but(y=model.X[:, :N_TARGETS] - model.X[:, -N_TARGETS:] + 1e-6 * model.y)
    assert_optimal_and_certified(model, path_of(model, 1e-5))
    assert (precisions, alone) == ({"bfloat16", "float32"}, [])


@pytest.mark.parametrize("factor", [-30, np.nan], ids=["diverging", "not a number"])
def test_coarse_steps_that_go_astray_are_taken_again(monkeypatch, factor, precisions, alone):
    shifted_inverse = admm.shifted_inverse

    def spoiled(H, rho, dtype):
        inverse = shifted_inverse(H, rho, dtype)
        return inverse._replace(others=inverse.others * (factor if dtype == jnp.bfloat16 else 1))

    monkeypatch.setattr(admm, "shifted_inverse", spoiled)
    model = with_alike_columns(0.8)
    assert_optimal_and_certified(model, path_of(model))
    assert (precisions, alone) == ({"bfloat16", "float32"}, [])


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(admm, "MAX_POLISHED_PRODUCT", 0)


def with_few_signals(**options):
    """Each target depends on four of 100 columns, whose neighbours are correlated."""
    rng = np.random.default_rng(4)
    Z = rng.normal(size=(300, 101))
    X = Z[:, 1:] + 0.7 * Z[:, :-1]
    coef = rng.permuted(np.tile(np.r_[1, -1, 2, 0.5, np.zeros(96)], (N_TARGETS, 1)), axis=1)
    Y = (X @ coef.T + rng.normal(size=(300, N_TARGETS))) * [1, 1e-3, 20, 1, 2]
    return simulate(n=300, p=100, **options).but(X=X * np.geomspace(0.5, 2, 100), y=Y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"factor": np.arange(100) % 40 > 0},
        {"l1_ratio": 0.9, "standardize": True, "lower": 0.0, "upper": 0.6},
    ],
    ids=["lasso", "free columns", "bounded elastic net"],
)
def test_sparse_fits_are_exact_at_the_top_of_the_grid(options, large, alone):
    model = with_few_signals(**options)
    model = model.but(y=model.y / model.y.std(0)) if "l1_ratio" in options else model
    path = support.fit_path(model, 4, alpha_ratio=0.2)
    assert_optimal_and_certified(model, path)
    assert not alone
    assert not np.any(path.coef[0] * model.factor)


def test_a_path_from_sparse_fits_to_dense_ones(large, alone):
    model = with_few_signals()
    assert_optimal_and_certified(model, support.fit_path(model, 6, alpha_ratio=1e-3))
    assert not alone


def test_a_column_that_only_the_fit_reveals_comes_into_use(large, alone):
    """Column 1 is uncorrelated with the targets, but takes the noise out of column 0."""
    model = with_few_signals()
    X, Y = model.X.copy(), model.X[:, [50]] + 0.1 * model.y / model.y.std(0)
    centred = Y - Y.mean(0)
    X[:, 1] -= centred @ np.linalg.lstsq(centred, X[:, 1])[0]
    X[:, 0], X[:, 50] = X[:, 50] + X[:, 1], 0
    model = model.but(X=X, y=Y)
    path = support.fit_path(model, [10, 0.1])
    assert_optimal_and_certified(model, path)
    assert np.all(path.coef[1, :, 1] < 0)
    assert not alone


@pytest.mark.parametrize("noise", [1, 0.03])
def test_a_large_hessian_is_inverted_by_halves(noise):
    """The columns share ten factors, and their number does not halve evenly."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(2000, 10)) @ rng.normal(size=(10, 1003))
    H = np.corrcoef(X + 3 * noise * rng.normal(size=X.shape), rowvar=False)
    with jax.enable_x64():
        curvature, _ = admm.analyse(H, np.ones(len(H)))
        diagonal, others = admm.shifted_inverse(curvature.H, 0.1, np.dtype("float32"))
    whitener = np.asarray(curvature.whitener, float)
    assert_allclose(whitener @ H @ whitener.T, np.eye(len(H)), atol=1e-5)
    assert_allclose(curvature.inflation, np.diag(np.linalg.inv(H)), rtol=1e-6)
    expected = np.linalg.inv(H / 0.1 + np.eye(len(H)))
    assert_allclose(np.diag(diagonal) + np.asarray(others), expected, atol=1e-4)


def ridge(X, y, alpha, standardize):
    """In the dual, since the reference solver is slow on many columns."""
    scale = X.std(0) if standardize else np.ones(X.shape[1])
    Z = (X - X.mean(0)) / scale
    coef = Z.T @ np.linalg.solve(Z @ Z.T + alpha * len(X) * np.eye(len(X)), y - y.mean(0))
    return (coef := coef.T / scale), y.mean(0) - coef @ X.mean(0)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("many", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_wide_ridge_equals_its_closed_form_in_every_fold(many, standardize, alone):
    model = simulate(**WIDE, l1_ratio=0.0, standardize=standardize)
    model, alphas = with_targets(model) if many else model, np.array([0.1, 1e3, 1e-4, 10, 10])
    cv = support.cross_validate(model, alphas)
    assert not alone
    X, y = model.X, model.y
    for place, alpha in enumerate(alphas):
        assert_allclose(cv.path.coef[place], ridge(X, y, alpha, standardize)[0], atol=1e-8)
        for fold, (train, test) in enumerate(pairs_of(support.fold_ids(24))):
            coef, intercept = ridge(X[train], y[train], alpha, standardize)
            expected = np.mean((X[test] @ coef.T + intercept - y[test]) ** 2, 0)
            assert_allclose(cv.fold_errors[fold, place], expected, rtol=1e-7)
    assert np.all(cv.path.gap <= 1e-6 * cv.path.objective)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_a_tight_tolerance_is_reached_in_any_order_of_alphas(l1_ratio, alone):
    model, alphas = with_targets(simulate(l1_ratio=l1_ratio)), np.array([0.1, 0, 3, 0.1, 0.003])
    cv = support.cross_validate(model, alphas, tol=1e-10, keep=True)
    assert not alone
    assert_array_equal(cv.path.alpha[:, 2], alphas)
    assert_optimal_and_certified(model, cv.path, 1e-10)
    assert_fold_errors(model, cv, pairs_of(support.fold_ids(60)))


def test_targets_that_the_shared_route_cannot_finish_are_solved_alone(monkeypatch, alone):
    monkeypatch.setattr(admm, "PATH_STEPS", 1)
    model = with_targets(simulate())
    model = model.but(y=model.y * [1, 1e-4, 1, 1e-4, 1e-4])  # These stay at the null model.
    cv = support.cross_validate(model, keep=True)
    assert alone == [0, 2]
    assert cv.path.converged.all()
    for target, own in each_target(model):
        assert_allclose(cv.path.objective[:, target], [own.minimum(a) for a in ALPHAS], rtol=1e-6)
    assert_fold_errors(model, cv, pairs_of(support.fold_ids(60)), (0, 1))


def test_max_iter_is_not_passed_off_as_convergence():
    model = with_targets(simulate())
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
        cv = support.cross_validate(model, max_iter=1, keep=True)
    for target, own in each_target(model):
        for fit in cv.path[:, target]:
            assert not fit.converged or fit.objective <= own.minimum(fit.alpha) * (1 + 1e-6)


def test_each_target_stops_at_its_own_alpha(alone):
    model = with_targets(simulate())
    whole, cv = (support.cross_validate(model, 5, keep=True, max_features=k) for k in (None, 4))
    last = np.argmax(np.count_nonzero(whole.path.coef, axis=-1) > 4, 0) - 1
    assert not alone and last.min() >= 0 and len(set(last)) > 1
    assert_array_equal(
        cv.path.alpha, np.maximum(whole.path.alpha, whole.path.alpha[last, range(5)])
    )
    assert_optimal_and_certified(model, cv.path)
    assert_fold_errors(model, cv, pairs_of(support.fold_ids(60)))
    with pytest.raises(ValueError, match="fit to target 2 uses more than max_features=4"):
        loud = model.but(y=model.y * [1e-3, 1e-3, 1e3, 1e-3, 1e-3])
        support.cross_validate(loud, keep=True, max_features=4)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
@pytest.mark.parametrize("trouble", ["twins", "near twins", "constant", "scales", "far row"])
def test_awkward_data_is_solved_by_one_route_or_the_other(trouble, l1_ratio):
    model = with_targets(simulate(l1_ratio=l1_ratio))
    X, Y = model.X.copy(), model.y.copy()
    match trouble:
        case "twins" | "near twins":
            X[:, 1] = X[:, 0] + (trouble == "near twins") * 1e-6 * X[:, 1]
        case "constant":
            X[:, 1], X[:, 2], Y[:, 0] = 7, np.arange(60) == 0, 3
        case "scales":
            X, Y = X * np.geomspace(1e-6, 1e6, 6), Y * [1e-60, 1, 1e60, 1, 1]
        case "far row":
            X[0] *= 1e5
    model = model.but(X=X, y=Y)
    cv = support.cross_validate(model, 5, keep=True)
    assert cv.path.converged.all() and cv.fold_converged.all()
    for target, own in each_target(model):
        for fit in cv.path[:, target]:
            least = own.minimum(fit.alpha)
            excess = own.objective(fit.coef, fit.intercept, fit.alpha) - least
            assert excess <= min(1e-6 * least, fit.gap + 1e-12 * least)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_a_small_budget_splits_targets_and_folds(monkeypatch, l1_ratio, alone):
    support.tune(monkeypatch, lane_bytes=20_000)
    model = with_targets(simulate(l1_ratio=l1_ratio))
    pairs = [(np.arange(end), np.arange(end + 2, end + 10)) for end in (20, 30, 40, 50)]
    cv = support.cross_validate(model, 5, folds=pairs)
    assert not alone
    assert_optimal_and_certified(model, cv.path)
    assert_fold_errors(model, cv, pairs, (1, 4))


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.0, 0.05])
def test_a_lone_fit_is_as_exact_as_that_of_one_target(alpha, alone):
    model = with_targets(simulate())
    fits = support.fit(model, alpha)
    assert not alone
    for target, own in each_target(model):
        assert_allclose(fits.coef[target], own.solve(alpha)[0], atol=1e-6 * own.y.std())


@pytest.mark.slow
def test_dependent_columns_without_a_penalty_get_the_shortest_solution():
    model = with_targets(simulate())
    X = np.column_stack([model.X, model.X[:, 0]])
    expected = np.linalg.lstsq(X - X.mean(0), model.y - model.y.mean(0))[0].T
    assert_allclose(jaxreg.fit(X, model.y, 0).coef, expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_large_data_in_a_jax_array_with_an_own_metric(l1_ratio, alone):
    """Large enough that the folds' Hessians come from stored Gram matrices."""
    model = with_targets(simulate(n=5000, p=20, l1_ratio=l1_ratio))
    X = jnp.asarray(model.X, jnp.float32)
    model, ids = model.but(X=np.asarray(X, float)), support.fold_ids(5000)

    def worst(eta, y, weight):
        return (abs(eta - y) * (weight > 0)).max()

    cv = support.cross_validate(model.but(X=X), metric=worst)
    assert not alone
    assert cv.best.coef.dtype == jnp.float32
    expected = model.but(y=model.y[:, 2]).fold_errors(ALPHAS, pairs_of(ids), worst)
    assert_allclose(cv.fold_errors[..., 2], expected, rtol=1e-3)
