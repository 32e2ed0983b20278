"""SciPy's sparse matrices, as people really have them."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import assert_optimal
from scipy import sparse
from storages import awkward

import jaxreg
from jaxreg import penalties


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok"])
def test_every_format_is_taken(layout, kind):
    model = awkward()
    stored = getattr(sparse, f"{layout}_{kind}")(model.X)
    assert_optimal(model, support.fit_path(model.but(X=stored)))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_every_type_of_number_is_taken(dtype):
    model = awkward()
    values = np.minimum(np.abs(50 * model.X), 200).astype(dtype)
    path = support.fit_path(model.but(X=sparse.csr_array(values)))
    assert_optimal(model.but(X=values.astype(float)), path)


def test_repeated_unsorted_and_zero_entries_are_read_rightly_and_left_alone():
    model = awkward()
    n, p = model.X.shape
    halves = np.tile(model.X[:, ::-1] / 2, 2).ravel()
    parts = halves, np.tile(np.arange(p)[::-1], 2 * n), 2 * p * np.arange(n + 1)
    untidy = sparse.csr_array(tuple(part.copy() for part in parts), (n, p))
    assert_optimal(model, support.fit_path(model.but(X=untidy)))
    np.testing.assert_equal((untidy.data, untidy.indices, untidy.indptr), parts)


def test_a_matrix_with_no_entries_gives_the_mean():
    model = awkward()
    fit = jaxreg.fit(sparse.csr_array(model.X.shape), model.y, 0.1)
    assert fit.converged
    assert not fit.coef.any()
    assert fit.intercept == pytest.approx(model.y.mean())


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_a_matrix_that_would_take_320_gb_if_dense_meets_the_optimality_conditions(l1_ratio):
    n, rng = 200_000, np.random.default_rng(0)
    X = sparse.random_array((n, n), density=2 / n, rng=rng, format="csr")
    y = X[:, :4000].sum(1) + 0.1 * rng.standard_normal(n)
    alpha = 0.3 * np.abs((y - y.mean()) @ X).max() / n
    fit = jaxreg.fit(X, y, alpha, penalty=penalties.ElasticNet(l1_ratio), standardize=False)

    residual = y - X @ fit.coef - fit.intercept
    pull, used = residual @ X / (n * alpha) - (1 - l1_ratio) * fit.coef, fit.coef != 0
    assert fit.converged
    assert used.sum() > 100
    assert abs(residual.mean()) < 1e-9
    assert_allclose(pull[used], l1_ratio * np.sign(fit.coef[used]), atol=1e-5)
    assert np.abs(pull[~used]).max() <= l1_ratio + 1e-5


@pytest.mark.slow
def test_gradients_go_through_a_fit_to_a_matrix_that_is_closed_over():
    model, alpha, step = awkward(), 0.05, 1e-6
    X = sparse.csr_array(model.X)
    above, below = (model.eta(*model.solve(alpha + h))[0] for h in (step, -step))
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda a: jaxreg.fit(X, model.y, a).predict(X)[0]))(alpha)
    assert float(slope) == pytest.approx((above - below) / (2 * step), rel=1e-4)


def test_a_dense_copy_that_cannot_fit_is_refused_with_a_remedy():
    X, y = sparse.eye_array(10**6), np.arange(1e6)
    with pytest.raises(ValueError, match=r"X is sparse.*GB.*positive alphas"):
        jaxreg.fit(X, y, 0.0)
    with pytest.raises(ValueError, match=r"X is sparse.*GB.*count of folds"):
        jaxreg.cross_validate(X, y, [1.0], penalty=penalties.L2(), folds="loo")
