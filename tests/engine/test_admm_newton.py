"""An accelerator's subsolver for elastic nets, which moves all lanes at once."""

from functools import partial

import jax
import numpy as np
import pytest
import support
from reference import assert_optimal, pairs_of, simulate

import jaxreg
from jaxreg._runtime.programs import dispatch
from jaxreg.engine.subproblem import admm_newton
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.admm_newton import ADMMNewton

TALL, WIDE = simulate(), simulate(n=12, p=16)
RNG = np.random.default_rng(5)


@pytest.fixture(autouse=True)
def on_a_card(gpu_settings):
    gpu_settings()


@pytest.fixture
def kinds(routes_taken):
    return lambda: [type(route.subsolver) for route in routes_taken()]


@pytest.mark.parametrize(
    "model",
    [
        TALL,
        TALL.but(standardize=True, weight=RNG.integers(0, 4, 60) / 1, offset=RNG.normal(size=60)),
        TALL.but(factor=np.array([0, 1, 2, 0.5, 0, 1])),
        TALL.but(lower=-0.2, upper=0.5),
        TALL.but(lower=0.1, fit_intercept=False),
        TALL.but(X=np.tile(TALL.X[:, :3], 2)),
        TALL.but(X=1e3 + TALL.X * np.geomspace(1e-3, 1e3, 6)),
        TALL.but(X=TALL.X[:, :1] + 0.01 * TALL.X),
        TALL.but(l1_ratio=0.3),
        TALL.but(l1_ratio=0.0, lower=0.0),
        WIDE,
        simulate("logistic"),
    ],
    ids=[
        *("lasso", "weighted", "free columns", "bounds", "away from zero", "twins", "scales"),
        *("alike", "net", "positive ridge", "wide", "logistic"),
    ],
)
def test_it_reaches_the_minimum(model, kinds):
    assert_optimal(model, support.fit_path(model), 1e-6 if model.loss == "logistic" else 1e-9)
    assert kinds()[-1] is ADMMNewton


def test_a_lone_fit_meets_the_kkt_conditions_to_rounding(kinds):
    fit = support.fit(WIDE, 0.01)
    assert WIDE.violation(fit.coef, fit.intercept, 0.01) < 1e-11
    assert set(kinds()) == {ADMMNewton}


def test_it_takes_no_more_steps_than_it_may():
    with pytest.warns(jaxreg.ConvergenceWarning):
        path = support.fit_path(WIDE, max_iter=3)
    assert path.n_iter.max() == 3
    assert not path.converged.any()


@pytest.mark.slow
def test_few_newton_steps_at_a_time_serve_all_folds(monkeypatch, routes_taken):
    monkeypatch.setattr(admm_newton, "NEWTON_FLOPS", 0)
    cv = support.cross_validate(WIDE)
    assert_optimal(WIDE, cv.path)
    expected = WIDE.fold_errors(support.ALPHAS, pairs_of(support.fold_ids(12)))
    np.testing.assert_allclose(cv.fold_errors, expected, rtol=1e-4)
    assert {route.subsolver for route in routes_taken()} == {ADMMNewton(None, 2)}


@pytest.mark.slow
def test_pivoting_finishes_the_stragglers(monkeypatch, kinds):
    monkeypatch.setattr(admm_newton, "BLOCK_STEPS", 1)
    monkeypatch.setattr(admm_newton, "MOST_BLOCKS", 1)
    monkeypatch.setattr(dispatch, "_kept", type(dispatch._kept)())
    monkeypatch.setenv("JAXREG_CACHE", "off")
    assert_optimal(WIDE, support.fit_path(WIDE))
    assert kinds() == [ADMMNewton, ADMMNewton, ActiveSet]


@pytest.mark.slow
def test_it_serves_each_item_under_vmap():
    models = [WIDE.but(y=RNG.permutation(WIDE.y)) for _ in range(3)]
    with jax.enable_x64(True):
        fit_all = jax.jit(jax.vmap(partial(jaxreg.fit_path, WIDE.X, alphas=support.ALPHAS)))
        paths = jax.device_get(fit_all(np.stack([model.y for model in models])))
    for k, model in enumerate(models):
        assert_optimal(model, jax.tree.map(lambda leaf, k=k: leaf[k], paths))
