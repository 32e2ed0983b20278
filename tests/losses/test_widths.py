"""Huber's delta and a quantile's smoothing, when they are taken from the data."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.sparse import csr_array
from storages import Sliced, stream_in_blocks_of

import jaxreg
from jaxreg import losses, penalties

rng = np.random.default_rng(0)
N, COEF = 100, np.array([20, -10, 5, 0, 0, 0.0])
X = rng.normal(size=(N, 6)) + rng.normal(size=(N, 1))
NOISE = rng.normal(size=N)
CLEAN = X @ COEF + NOISE
DIRTY = np.where(np.arange(N) < 7, 1e6, CLEAN)
TALL = rng.normal(size=(5000, 3))
COSTS = np.exp(7 + 0.3 * TALL[:, 0] + 1.5 * rng.normal(size=5000))


def huber(X, y, alpha=0.01, **keywords):
    return jaxreg.fit(X, y, alpha, loss="huber", **keywords)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_huber_takes_its_delta_from_the_noise_in_any_units(unit):
    fit = huber(X, unit * DIRTY, unit * 0.01)
    assert fit.converged
    assert_allclose(fit.loss.delta, 1.345 * unit * NOISE.std(), rtol=0.2)
    assert_allclose(fit.coef / unit, COEF, atol=0.35)
    assert_allclose(fit.coef / unit, huber(X, DIRTY).coef, atol=1e-6)


def test_the_result_shows_the_delta_and_is_the_fit_with_it(tmp_path):
    fit = huber(X, DIRTY)
    delta, size = fit.loss.delta, np.abs(DIRTY - fit.predict(X))
    by_row = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    objective = by_row.mean() + 0.01 * np.abs(fit.coef).sum()
    assert f"huber(delta={delta:.4g})" in repr(fit) and fit.loss == losses.Huber(delta)
    assert_allclose(fit.objective, objective)
    assert_allclose(fit.error(X, DIRTY), 2 * by_row.mean())
    assert_allclose(
        jaxreg.objective(fit.coef, fit.intercept, X, DIRTY, 0.01, loss="huber"), objective
    )
    fit.save(tmp_path / "fit.npz")
    support.assert_same(jaxreg.load(tmp_path / "fit.npz"), fit)


def test_each_target_has_its_own_delta(tmp_path):
    Y = np.c_[DIRTY, 100 * DIRTY]
    fit = huber(X, Y, 0.0)
    assert_allclose(fit[1].loss.delta, 100 * fit[0].loss.delta)
    assert_allclose(fit.error(X, Y)[1], 1e4 * fit.error(X, Y)[0])
    fit.save(tmp_path / "fit.npz")
    support.assert_same(jaxreg.load(tmp_path / "fit.npz"), fit)
    with pytest.raises(ValueError, match="takes its width from the data"):
        fit.loss(Y, Y)


def test_a_weight_is_as_good_as_copies_of_its_row():
    counts = np.arange(N) % 3
    copies = huber(np.repeat(X, counts, 0), np.repeat(DIRTY, counts))
    assert_allclose(huber(X, DIRTY, sample_weight=counts).loss.delta, copies.loss.delta, rtol=1e-6)


@pytest.mark.slow
def test_a_fold_takes_its_delta_from_its_training_rows_alone():
    held_out = support.fold_ids(N) == 0
    y = np.where(held_out, CLEAN + 30 * NOISE, CLEAN)
    cv = jaxreg.cross_validate(
        X, y, [10.0, 0.03, 0.0], loss="huber", folds=support.fold_ids(N), keep=True, tol=1e-10
    )
    alone = huber(X[~held_out], y[~held_out], 0.03)
    assert_allclose(cv.out_of_fold[1, held_out], alone.predict(X[held_out]), atol=1e-4)
    size, delta = np.abs(y - cv.out_of_fold[1]), cv.best.loss.delta
    assert_allclose(
        cv.mean_error[1], np.where(size < delta, size**2, delta * (2 * size - delta)).mean()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "y",
    [X @ COEF, np.ones(N), np.where(NOISE > 0.5, np.abs(CLEAN), 0), np.round(CLEAN / 40)],
    ids=["no noise", "constant", "mostly zeros", "a few values"],
)
@pytest.mark.parametrize("loss", [losses.Huber(), losses.Quantile(0.3)], ids=repr)
def test_degenerate_residuals_still_give_a_width(y, loss):
    assert jaxreg.fit_path(X, y, 5, loss=loss).converged.all()


@pytest.mark.slow
def test_wide_data_is_not_interpolated():
    wide = rng.normal(size=(N, 600))
    delta = huber(wide, 3 * wide[:, :3].sum(1) + NOISE, 0.3).loss.delta
    assert 0.5 < delta / 1.345 < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.1, 0.5, 0.95])
def test_a_quantile_fit_is_near_the_linear_programs(level):
    y = np.exp(CLEAN / 30 + NOISE)
    constraints = np.c_[X, np.ones(N), np.eye(N), -np.eye(N)]
    costs = np.r_[np.zeros(7), np.repeat([level, 1 - level], N) / N]
    least = linprog(
        costs, A_eq=constraints, b_eq=y, bounds=[(None, None)] * 7 + [(0, None)] * 2 * N
    )
    fit = jaxreg.fit(X, y, 0, loss=losses.Quantile(level))
    residual = y - fit.predict(X)
    assert fit.converged
    assert np.mean(residual * (level - (residual < 0))) <= 1.002 * least.fun


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.01, 0.1, 0.9])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_skewed_costs_lie_under_their_quantile_as_often_as_it_says(level, unit):
    fit = jaxreg.fit(TALL, unit * COSTS, 0, loss=losses.Quantile(level))
    assert fit.converged
    assert_allclose(np.mean(unit * COSTS < fit.predict(TALL)), level, atol=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("store", [csr_array, Sliced, jaxreg.shard_rows])
def test_every_storage_gives_the_same_delta(store, monkeypatch):
    stream_in_blocks_of(1000, monkeypatch, columns=3)
    with jax.enable_x64(True):
        found = huber(store(TALL), COSTS).loss.delta
    assert_allclose(found, huber(TALL, COSTS).loss.delta, rtol=1e-8)


@pytest.mark.slow
def test_the_delta_follows_the_data_under_grad():
    with jax.enable_x64(True):
        coef = jax.jit(jax.jacfwd(lambda unit: huber(X, unit * DIRTY, 0.0).coef))(1.0)
    assert_allclose(coef, huber(X, DIRTY, 0.0).coef, atol=1e-6)  # The fit is linear in the unit.


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords", [{"solver": jaxreg.solvers.ProximalGradient()}, {"penalty": penalties.MultiTask()}]
)
def test_other_routes_use_it_too(keywords):
    y = CLEAN[:, None] + np.where(np.arange(N) < 7, 30, 0)[:, None]
    fit = huber(X, y, **keywords)
    assert_allclose(fit.coef[0], huber(X, y[:, 0]).coef, atol=1e-2)
