"""Paths and single fits against independent solvers and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, assert_optimal, simulate
from sklearn.linear_model import enet_path
from support import ALPHAS

import jaxreg
from jaxreg import penalties, solvers

WIDE = {"n": 24, "p": 300}


def normal_equation(X, y, alpha):
    """The intercept, then the coefficients."""
    A = np.column_stack([np.ones(len(X)), X])
    ridge = alpha * len(X) * np.diag(np.r_[0, np.ones(X.shape[1])])
    return np.linalg.solve(A.T @ A + ridge, A.T @ y)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_path_is_optimal_and_certified(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio)
    path = support.fit_path(model)
    assert_optimal(model, path)
    assert np.all(path.gap < 1e-3)
    for fit in path:
        assert fit.objective == pytest.approx(model.objective(fit.coef, fit.intercept, fit.alpha))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_tight_tolerance_is_reached(loss, l1_ratio):
    model = simulate(loss, p=12, l1_ratio=l1_ratio)
    assert_optimal(model, support.fit_path(model, tol=1e-10), tol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_default_grid_and_path_match_scikit_learn(l1_ratio):
    model = simulate(p=12, l1_ratio=l1_ratio)
    X, y = model.X - model.X.mean(0), model.y - model.y.mean()
    alphas, coef, _ = enet_path(X, y, l1_ratio=l1_ratio, alphas=5, tol=1e-14)
    path = support.fit_path(model, 5, tol=1e-10)
    assert_allclose(path.alpha, alphas, rtol=1e-12)
    assert_allclose(path.coef, coef.T, atol=1e-5)
    assert_array_equal(path.coef == 0, np.abs(coef.T) < 1e-14)


def test_the_default_call_is_a_lasso_path_of_100_alphas():
    model = simulate()
    path = jaxreg.fit_path(model.X, model.y)
    assert_allclose(path.alpha, model.alpha_max() * np.geomspace(1, 1e-3, 100))
    assert_optimal(model, path)


def test_a_grid_longer_than_the_window_is_optimal_throughout():
    model = simulate("logistic", l1_ratio=0.8)
    assert_optimal(model, support.fit_path(model, 100))


@pytest.mark.parametrize(("n", "ratio", "expected"), [(60, 0.2, 0.2), (9, None, 1e-2)])
def test_alpha_ratio_sets_the_end_of_the_grid(n, ratio, expected):
    model = simulate(n=n, p=12)
    path = support.fit_path(model, 5, alpha_ratio=ratio)
    assert_allclose(path.alpha, model.alpha_max() * np.geomspace(1, expected, 5))


@pytest.mark.parametrize(("loss", "l1_ratio"), [("squared", 1.0), ("logistic", 0.5)])
def test_wide_path_is_optimal(loss, l1_ratio):
    model = simulate(loss, **WIDE, l1_ratio=l1_ratio)
    assert_optimal(model, support.fit_path(model, 5))


@pytest.mark.parametrize("solver", [None, solvers.NormalEquation()], ids=["default", "named"])
@pytest.mark.parametrize("shape", [{}, {"n": 9, "p": 14}, WIDE], ids=["tall", "wide", "very wide"])
def test_ridge_equals_the_normal_equation(shape, solver):
    model = simulate(**shape, l1_ratio=0.0)
    path = support.fit_path(model, np.geomspace(1e3, 1e-4, 5), solver=solver)
    expected = [normal_equation(model.X, model.y, alpha) for alpha in path.alpha]
    assert_allclose(np.column_stack([path.intercept, path.coef]), expected, atol=1e-8)


def test_the_objective_is_flat_at_the_ridge_solution():
    model = simulate(l1_ratio=0.0)
    path = support.fit_path(model)

    def total(coef, intercept):
        given = coef, intercept, model.X, model.y, ALPHAS
        return jaxreg.objective(*given, penalty=penalties.L2()).sum()

    with jax.enable_x64(True):
        gradients = jax.grad(total, (0, 1))(jnp.asarray(path.coef), jnp.asarray(path.intercept))
        assert max(np.abs(gradient).max() for gradient in gradients) < 1e-10
        away, _ = jax.grad(total, (0, 1))(jnp.zeros_like(path.coef), jnp.zeros(5))
        assert_allclose(away[0], -model.X.T @ model.y / len(model.y))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_objective_is_the_formula(loss, standardize):
    rng = np.random.default_rng(1)
    options = {"weight": rng.random(60), "offset": rng.random(60), "factor": rng.random(6)}
    model = simulate(loss, l1_ratio=0.3, standardize=standardize, lower=-2.0, **options)
    coef, intercept = rng.uniform(-1, 1, (5, 6)), rng.normal(size=5)
    expected = [model.objective(*lane) for lane in zip(coef, intercept, ALPHAS, strict=True)]
    coef[4, 0], expected[4] = -3, np.inf
    keywords = {name: value for name, value in model.keywords.items() if name != "fit_intercept"}
    found = jaxreg.objective(coef, intercept, model.X, model.y, ALPHAS, **keywords)
    assert_allclose(found, expected, rtol=1e-12)


def test_objective_takes_a_batch_of_one_class():
    value = jaxreg.objective([0.5], 0.0, [[2.0]], [1], 0.1, loss="logistic")
    assert value == pytest.approx(np.log1p(np.exp(-1)) + 0.05)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_target_is_fitted_on_its_own(loss):
    model = simulate(loss)
    Y = np.column_stack([model.y, model.y[::-1], np.roll(model.y, 1)])
    path = support.fit_path(model.but(y=Y), 5)
    assert path.coef.shape == (5, 3, 6)
    assert path.alpha.shape == path.intercept.shape == path.gap.shape == (5, 3)
    for target in range(3):
        alone = model.but(y=Y[:, target])
        assert path.alpha[0, target] == pytest.approx(alone.alpha_max())
        assert_optimal(alone, path[:, target])


@pytest.mark.parametrize("loss", LOSSES)
def test_starting_at_the_answer_saves_steps(loss):
    model = simulate(loss)
    cold = support.fit(model, 0.003)
    warm = support.fit(model, 0.003, init=cold)
    assert_optimal(model, warm)
    assert warm.n_iter < cold.n_iter


@pytest.mark.parametrize("loss", LOSSES)
def test_a_poor_start_does_not_change_the_answer(loss):
    model = simulate(loss, upper=0.5)
    start = support.fit_path(simulate("squared", seed=5).but(y=1e3 * model.y))
    assert_optimal(model, support.fit(model, 0.01, init=start))
    assert_optimal(model, support.fit_path(model, init=start[-1]))
    origin = model.but(fit_intercept=False)
    assert_optimal(origin, support.fit(origin, 0.01, init=start[0]))


def test_a_float32_coefficient_on_a_rounded_bound_is_within_it():
    X, y, coef = np.eye(2), np.zeros(2), np.float32([0.3, -0.3])
    assert float(coef[0]) > 0.3
    found = jaxreg.objective(coef, 0.0, X, y, 1.0, bounds=(-0.3, 0.3))
    assert found == pytest.approx(0.3**2 / 2 + 0.6)
