"""Fits inside `jit`, `vmap` and `scan` agree with plain calls, with x64 on and off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import simulate
from support import ALPHAS, GRID_END, N_FOLDS, compilations

import jaxreg
from jaxreg import penalties, solvers

N, P = 48, 5


def data_sets(*leading):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(*leading, N, P)) * np.linspace(0.5, 2, P) + 3
    y = X[..., 0] - X[..., 1] + rng.normal(size=(*leading, N))
    return X, y, rng.uniform(0.5, 2, (*leading, N))


@pytest.mark.slow
@pytest.mark.parametrize("traced_weight", [None, np.arange(60) != 1])
def test_an_outlier_costs_the_folds_without_it_no_digits_in_float32(traced_weight):
    model, pairs = simulate(), [(np.arange(20, 40), np.arange(40, 60))]
    X, y = model.X.copy(), model.y.copy()
    X[0, 0] = y[0] = 1e7

    @jax.jit
    def errors(X, y, weight):
        return jaxreg.cross_validate(X, y, ALPHAS, folds=pairs, sample_weight=weight).fold_errors

    with jax.enable_x64(False):
        assert_allclose(errors(X, y, traced_weight), model.fold_errors(ALPHAS, pairs), rtol=1e-4)


def test_fit_in_vmap_in_scan_in_jit_with_x64():
    X, y, weight = data_sets(3)

    def fit(X, y, weight, alpha, l1_ratio, factor):
        penalty = penalties.ElasticNet(l1_ratio, factor)
        return jaxreg.fit(X, y, alpha, penalty=penalty, sample_weight=weight, standardize=True)

    @jax.jit
    def program(X, weight, alphas, *penalty):
        fit_all = jax.vmap(fit, (0, 0, 0, None, None, None))
        return jax.lax.scan(lambda _, a: (None, fit_all(X, y, weight, a, *penalty)), None, alphas)[
            1
        ]

    def check(weight, alphas, *penalty):
        with jax.enable_x64(True), compilations() as compiled:
            found = jax.device_get(program(X, weight, alphas, *penalty))
        assert found.coef.dtype == np.float64
        assert found.converged.all()
        for step, k in np.ndindex(2, 3):
            plain = fit(X[k], y[k], weight[k], alphas[step], *penalty)
            for name in ("coef", "intercept", "objective"):
                assert_allclose(getattr(found, name)[step, k], getattr(plain, name), atol=1e-6)
        return compiled

    assert check(weight, np.array([0.2, 0.0]), 0.5, np.ones(P))
    other_weight = weight[::-1] * (np.arange(N) > 3)
    assert not check(other_weight, np.array([0.01, 0.4]), 0.8, np.linspace(0.5, 2, P))

    # Nothing can be raised under a trace, so bad values show in the result, and only in their own.
    X[1, 0, 0], weight[2, 0] = np.nan, -1
    with jax.enable_x64(True):
        found = program(X, weight, np.array([0.1, -0.1]), 0.5, np.ones(P))
        assert_array_equal(found.converged, [[True, False, False], [False] * 3])
        assert not program(X, weight, np.array([np.inf, np.nan]), 0.5, np.ones(P)).converged.any()
        assert not program(X, weight, np.array([0.1, 0.2]), 1.5, np.ones(P)).converged.any()


@pytest.mark.slow
@pytest.mark.filterwarnings(f"ignore:.*{GRID_END}")
def test_cross_validate_in_vmap_in_scan_in_jit_without_x64():
    X, y, _ = data_sets(2, 2)

    def validate(X, y):
        return jaxreg.cross_validate(X, y > 0, 5, loss="logistic", folds=N_FOLDS, keep=True)

    def step(_, data):
        return None, jax.vmap(validate)(*data)

    with jax.enable_x64(False):
        found = jax.jit(lambda *data: jax.lax.scan(step, None, data)[1])(X, y)
    assert found.mean_error.dtype == found.best.coef.dtype == np.float32
    assert found.fold_converged.all()
    for index in np.ndindex(2, 2):
        plain = validate(X[index], y[index])
        own = jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], found)
        assert own.best_index == plain.best_index
        assert_allclose(own.path.alpha, plain.path.alpha, rtol=1e-5)
        assert_allclose(own.path.objective, plain.path.objective, rtol=1e-5)
        # An error of 1e-5 in the objective allows about its square root in the coefficients.
        assert_allclose(own.fold_errors, plain.fold_errors, rtol=1e-2)
        assert_allclose(own.out_of_fold, plain.out_of_fold, rtol=1e-2, atol=1e-2)


@pytest.mark.slow
def test_fit_path_with_a_recording_solver_and_two_targets_without_x64():
    X, y, weight = data_sets(2)
    X, y = X[0], np.column_stack([y[0], weight[0]])
    solver, alphas = solvers.ProximalGradient(record=True), ALPHAS[[2, 0, 4, 1, 3]]

    def fit_path(alphas):
        path = jaxreg.fit_path(X, y, alphas, solver=solver, max_iter=200)
        return path, path.predict(X)

    with jax.enable_x64(False):
        found, predicted = jax.device_get(jax.jit(fit_path)(alphas))
    plain = jaxreg.fit_path(X, y, alphas)
    assert found.converged.all()
    assert found.history.shape == (5, 2, 201)
    assert_allclose(found.history[..., -1], plain.objective, rtol=1e-5)
    assert_allclose(found.objective, plain.objective, rtol=1e-5)
    assert_allclose(predicted, plain.predict(X), atol=1e-2)


@pytest.mark.parametrize(("x64", "dtype"), [(False, np.float16), (True, np.float32)])
def test_a_traced_path_keeps_single_precision(x64, dtype):
    def fit_path(X, y):
        return jaxreg.fit_path(X, y, 5, loss="logistic")

    with jax.enable_x64(x64):
        shapes = jax.eval_shape(fit_path, jnp.zeros((N, P), dtype), jnp.zeros(N, int))
    assert shapes.coef.shape == (5, P)
    assert shapes.coef.dtype == shapes.objective.dtype == np.float32


def test_mistakes_of_shape_are_still_raised_under_a_trace():
    with pytest.raises(ValueError, match="y has shape"):
        jax.jit(jaxreg.fit)(np.ones((4, 2)), np.ones(3), 0.1)
    with pytest.raises(TypeError, match="static"):
        jax.jit(jaxreg.fit)(np.ones((4, 2)), np.ones(4), 0.1, fit_intercept=True)
