"""Edits that need no new program, and what happens while one is awaited."""

import time
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import simulate
from scipy.sparse import csr_array

import jaxreg
from jaxreg import losses, penalties
from jaxreg._runtime import program
from jaxreg._runtime.programs import compiling, dispatch
from jaxreg.engine.hessian.shared import in_float32
from jaxreg.inputs.placement import padded_shape
from jaxreg.sweep import reporting


def assert_minima(model, path):
    for own in path:
        assert model.violation(own.coef, own.intercept, float(own.alpha)) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("storage", [np.asarray, csr_array])
def test_fewer_rows_columns_alphas_or_folds_share_the_programs(storage):
    whole = simulate("logistic", n=70, p=600, l1_ratio=0.5)
    options = {"alpha_ratio": 0.6}
    support.cross_validate(whole.but(X=storage(whole.X)), 30, folds=np.arange(70) % 6, **options)
    model, ids = whole.but(X=whole.X[2:, 1:], y=whole.y[2:]), support.fold_ids(68)
    with support.compilations() as compiled:
        cv = support.cross_validate(model.but(X=storage(model.X)), 17, keep=True, **options)
    # Screening may come to another width.
    unshared = {"jit(_set_up)", "jit(certify)"} if storage is csr_array else set(compiled)
    assert not unshared.intersection(compiled) - {"jit(score_folds)"}
    assert cv.fold_errors.shape == (4, 17)
    assert cv.fold_converged.all()
    assert_minima(model, cv.path)
    alone = support.fit_path(model.but(weight=ids != 3), cv.path.alpha, tol=1e-10)
    eta = alone.coef @ model.X[ids == 3].T + alone.intercept[:, None]
    assert_allclose(cv.out_of_fold[:, ids == 3], eta, atol=2e-2)


@pytest.mark.parametrize("size", [65, 100, 129, 255, 1000, 1025, 7129, 10**6 + 1])
def test_padding_is_slight(size):
    rows, columns = padded_shape(10**6, size)
    assert size <= columns <= size * (1 + (1 / 16 if size < 1024 else 1 / 32))
    assert 10**6 <= rows <= 10**6 * (1 + 1 / 32)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.Huber, lambda k, r: np.where(abs(r) <= k, r**2 / 2, k * (abs(r) - k / 2))),
        (lambda k: lambda eta, y: jnp.sqrt(k + (eta - y) ** 2), lambda k, r: np.sqrt(k + r**2)),
    ],
    ids=["built in", "a user's"],
)
def test_a_new_parameter_of_a_loss_compiles_nothing(loss, formula):
    model = simulate()
    support.fit(model, 0.1, loss=loss(1.3))
    with support.compilations() as compiled:
        fit = support.fit(model, 0.1, loss=loss(0.7))
    assert not compiled
    residuals = model.X @ fit.coef + fit.intercept - model.y
    assert_allclose(fit.objective, formula(0.7, residuals).mean() + 0.1 * abs(fit.coef).sum())


def test_minimize_reuses_its_programs_and_sees_what_has_changed():
    centre, scale = np.array([3.0, -2, 0.1], np.float32), 1.0

    def solve():
        def cost(w):
            return scale * jnp.sum((w - centre) ** 2) / 2

        return jaxreg.minimize(cost, jnp.zeros(3), 0.5, penalty=penalties.L1()).params

    assert_allclose(solve(), [2.5, -1.5, 0], atol=1e-3)
    centre[0] = 4
    with support.compilations() as compiled:
        assert_allclose(solve(), [3.5, -1.5, 0], atol=1e-3)
    assert not compiled
    scale = 2.0
    assert_allclose(solve(), [3.75, -1.75, 0], atol=1e-3)


def test_the_least_recently_used_program_is_released(monkeypatch):
    monkeypatch.setattr(dispatch, "_kept", OrderedDict())
    monkeypatch.setattr(dispatch, "MAX_PROGRAMS", 2)
    double = program()(lambda x: 2 * x)

    def compiles(size):
        with support.compilations() as compiled:
            double(np.ones(size))
        return bool(compiled)

    assert list(map(compiles, [1, 2, 1, 3, 1, 2])) == [True, True, False, True, False, True]


@pytest.mark.parametrize(("seconds", "said"), [(0, True), (1e6, False)])
def test_the_bar_tells_of_a_long_wait_for_the_compiler(monkeypatch, capsys, seconds, said):
    monkeypatch.setattr(reporting, "PROGRESS_DELAY_SECONDS", seconds)
    real = compiling._compile
    monkeypatch.setattr(compiling, "_compile", lambda *given: time.sleep(0.3) or real(*given))
    with reporting.progress_bar(True, 1) as report:
        program()(lambda x: x + 1)(np.ones(1))
        report(1)
    shown = capsys.readouterr().err
    assert ("compiling" in shown) is said
    assert "compiling" not in shown.split("\r")[-1]


def test_a_loaded_program_gives_the_types_of_a_compiled_one(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXREG_CACHE", str(tmp_path))
    for _ in range(2):
        monkeypatch.setattr(dispatch, "_kept", OrderedDict())
        with jax.enable_x64(True):
            found = in_float32(np.ones((7, 3, 5)))
        assert found.aval == jnp.ones((7, 3, 5), np.float32).aval
        assert list((tmp_path / "programs").iterdir())
