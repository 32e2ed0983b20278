"""The fast routes under `jit`, and the safe one that takes over if the data does not suit them."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import assert_optimal, pairs_of, simulate
from support import ALPHAS

from jaxreg.engine import route
from jaxreg.engine.hessian.base import ConstantHessian, OwnHessian
from jaxreg.engine.hessian.grams import GramHessian
from jaxreg.engine.hessian.shared import SharedHessian

pytestmark = pytest.mark.slow
N, P = 210, 7  # No other test has traced this shape on its usual route.


@pytest.fixture(autouse=True)
def small_data_is_large(monkeypatch):
    for name in (
        "MIN_GRAM_ENTRIES",
        "SHARED_HESSIAN_MIN_ENTRIES",
        "SHARED_HESSIAN_ROWS_PER_COLUMN",
    ):
        monkeypatch.setattr(route, name, 1)


def traced(call, model, **keywords):
    return jax.jit(lambda X, y: call(model.but(X=X, y=y), **keywords))


def assert_validated(model, cv, tol=1e-6):
    assert cv.fold_converged.all()
    assert_optimal(model, cv.path, tol)
    expected = model.fold_errors(ALPHAS, pairs_of(support.fold_ids(N)))
    assert_allclose(cv.fold_errors, expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("loss", "sources"),
    [("squared", [GramHessian, ConstantHessian]), ("logistic", [SharedHessian, OwnHessian])],
)
def test_one_program_serves_usual_data_and_an_outlier(loss, sources, routes):
    model = simulate(loss, N, P)
    outlying = model.but(X=model.X.copy())
    outlying.X[2, 0] = 1e8
    with jax.enable_x64():
        validate = traced(support.cross_validate, model)
        usual, unusual = jax.device_get([validate(own.X, own.y) for own in (model, outlying)])
    assert [own.hessian for own in routes()] == sources
    assert_validated(model, usual)
    assert unusual.fold_converged[2].all()
    without = outlying.fold_errors(ALPHAS, pairs_of(support.fold_ids(N))[2:3])
    assert_allclose(unusual.fold_errors[2:3], without, rtol=2e-3)


def test_gram_matrices_in_float32_keep_the_loss_of_a_close_fit():
    model = simulate(n=N, p=P)
    model = model.but(X=model.X.astype(np.float32))
    model = model.but(y=(30 * model.X[:, 0] + model.y).astype(np.float32))
    assert_validated(
        model, jax.device_get(traced(support.cross_validate, model)(model.X, model.y)), 1e-5
    )


def test_derivatives_pass_the_gram_matrices_by():
    model, direction = simulate(n=N, p=P), np.random.default_rng(0).normal(size=N)

    def error(weight):
        return support.cross_validate(model.but(weight=weight)).fold_errors[1, -1]

    def expected(shift):
        own = model.but(weight=2 + shift * direction)
        return own.fold_errors(ALPHAS[-1:], pairs_of(support.fold_ids(N)))[1, 0]

    with jax.enable_x64():
        found = np.asarray(jax.jit(jax.grad(error))(np.full(N, 2.0))) @ direction
    assert found == pytest.approx((expected(1e-4) - expected(-1e-4)) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_targets_share_the_work_on_X(l1_ratio):
    model = simulate(n=N, p=P, l1_ratio=l1_ratio)
    Y = np.stack([model.y, 3 * model.y[::-1], model.X[:, 4] - model.y], 1)
    with jax.enable_x64():
        cv = jax.device_get(traced(support.cross_validate, model)(model.X, Y))
    for target, y in enumerate(Y.T):
        assert_optimal(model.but(y=y), cv.path[:, target])
        expected = model.but(y=y).fold_errors(ALPHAS, pairs_of(support.fold_ids(N)))
        assert_allclose(cv.fold_errors[..., target], expected, rtol=1e-6)


def test_a_support_that_outgrows_one_stage_goes_on_in_the_next(routes):
    model, alphas = simulate(n=100, p=1100, l1_ratio=0.02), np.geomspace(40, 0.3, 12)
    with jax.enable_x64():
        path = jax.device_get(traced(support.fit_path, model, alphas=alphas)(model.X, model.y))
    assert np.count_nonzero(path.coef[-1]) > routes()[0].subsolver.working_set
    assert path.converged.all()
    assert_optimal(model, path[-1])
