"""Columns whose difference matters, although a Gram matrix has lost it."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import Model, respond
from scipy.sparse import csr_array
from storages import Sliced, stream_in_blocks_of

import jaxreg
from jaxreg import penalties

ALPHA = 0.01


def events(loss="squared"):
    """Start and end times, and the same data with the wait in place of the end."""
    rng = np.random.default_rng(0)
    start, z = 1.7e9 + rng.integers(0, 10**8, 100), rng.normal(size=100)
    wait, others = np.round(30 + 3 * z), rng.normal(size=(100, 4))
    y = respond(loss, z + others[:, 0] / 2, rng)
    return np.c_[start, start + wait, others], np.c_[(start - 1.75e9) / 1e7, wait, others], y


def least_objective(easy, y, loss, l1_ratio, alpha=ALPHA):
    """The start's coefficient all but cancels the end's, so the wait is penalized twice."""
    model = Model(easy, y, loss, l1_ratio, factor=np.r_[0, 2, np.ones(4)])
    return model.objective(*model.solve(alpha), alpha)


@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [("squared", 1), ("squared", 0), ("squared", 0.5), ("logistic", 1)]
)
def test_start_and_end_times_are_solved(loss, l1_ratio):
    X, easy, y = events(loss)
    fit = support.fit(Model(X, y, loss, l1_ratio), ALPHA)
    assert fit.converged and fit.gap < 1e-4 * fit.objective
    assert_allclose(fit.objective, least_objective(easy, y, loss, l1_ratio), rtol=1e-6)


@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        *(pytest.param(s, marks=pytest.mark.slow) for s in (csr_array, Sliced, jaxreg.shard_rows)),
    ],
)
def test_a_cross_validation_solves_them_in_every_fold(store, monkeypatch):
    X, easy, y = events()
    stream_in_blocks_of(32, monkeypatch, columns=6)
    with jax.enable_x64(True):
        cv = support.cross_validate(Model(X, y).but(X=store(X)))
    assert cv.fold_converged.all() and cv.path.converged.all()
    expected = [least_objective(easy, y, "squared", 1, alpha) for alpha in support.ALPHAS]
    assert_allclose(cv.path.objective, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_many_targets_do_not_share_a_gram_matrix_that_has_lost_them(l1_ratio):
    X, easy, y = events()
    X = np.c_[X, np.zeros((100, 58))]
    fit = support.fit(Model(X, np.tile(y[:, None], 20), l1_ratio=l1_ratio), ALPHA)
    assert fit.converged.all()
    assert_allclose(fit.objective, least_objective(easy, y, "squared", l1_ratio), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_under_a_trace_they_are_solved_or_not_called_converged(x64):
    X, easy, y = events()
    with jax.enable_x64(x64):
        fit = jax.jit(lambda alpha: jaxreg.fit(X, y, alpha))(ALPHA)
    assert not fit.converged or fit.objective <= 1.0001 * least_objective(easy, y, "squared", 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize(
    "keywords",
    [
        {"penalty": penalties.GroupLasso(np.arange(6))},
        {"solver": jaxreg.solvers.ProximalGradient()},
    ],
)
def test_other_routes_solve_them_or_say_that_they_have_not(keywords):
    X, easy, y = events()
    fit = jaxreg.fit(X, y, ALPHA, standardize=False, max_iter=2000, **keywords)
    assert not fit.converged or fit.objective <= 1.00001 * least_objective(easy, y, "squared", 1)
