"""Many classes with many columns in use: proximal CG, and pivoting where that is slow."""

import numpy as np
import pytest
import support
from multi_output_reference import MultiOutputModel, assert_optimal, simulate_outputs
from scipy import sparse

import jaxreg
from jaxreg.engine.plan import TYPICAL_STEPS, Progress
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.proximal_cg import ProximalCG

CLASSES = simulate_outputs(n=150, p=12, outputs=4)
ALPHAS = np.geomspace(0.1, 0.003, 8)
RNG = np.random.default_rng(2)


@pytest.fixture
def by_cg(routes):
    return lambda: [isinstance(route.subsolver, ProximalCG) for route in routes()]


def price_pivoting(monkeypatch, steps):
    def cost(self, plan, progress):
        return ProximalCG.sized(plan, progress).cost(plan, Progress(steps=steps))

    monkeypatch.setattr(ActiveSet, "cost", cost)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        CLASSES,
        CLASSES.but(l1_ratio=0.5, weight=RNG.integers(0, 4, 150) / 1, standardize=True),
        CLASSES.but(offset=RNG.normal(size=(150, 4))),
        CLASSES.but(X=np.tile(CLASSES.X[:, :6], 2)),
        CLASSES.but(X=1e3 + CLASSES.X * np.geomspace(1e-2, 1e2, 12), standardize=True),
    ],
)
def test_the_steps_reach_the_minimum(model, by_cg, monkeypatch):
    price_pivoting(monkeypatch, 1e9)
    assert_optimal(model, support.fit_path(model, ALPHAS))
    assert all(by_cg())


@pytest.mark.slow
def test_pivoting_takes_over_once_the_steps_cost_more(by_cg, monkeypatch):
    price_pivoting(monkeypatch, TYPICAL_STEPS + 1)
    alike = CLASSES.but(X=CLASSES.X + 5 * CLASSES.X[:, :1], l1_ratio=0.9)
    assert_optimal(alike, support.fit_path(alike, ALPHAS))
    assert by_cg() == sorted(by_cg(), reverse=True)
    assert set(by_cg()) == {True, False}


@pytest.mark.parametrize(
    ("model", "alphas", "tol"),
    [
        (CLASSES, ALPHAS, 1e-10),
        (CLASSES, [0.01], 1e-6),
        (CLASSES.but(bounds=(-0.1, 1)), ALPHAS, 1e-6),
    ],
)
def test_tight_lone_and_bounded_fits_keep_float64(model, alphas, tol, by_cg, monkeypatch):
    price_pivoting(monkeypatch, 1e9)
    assert_optimal(model, support.fit_path(model, alphas, tol=tol), tol)
    assert not any(by_cg())


@pytest.mark.slow
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_large_support_takes_the_steps_unasked(storage, by_cg):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 260)) * (rng.random((1500, 260)) < 0.1)
    y = np.argmax(X @ rng.normal(size=(260, 8)) / 4 + rng.gumbel(size=(1500, 8)), 1)
    path = jaxreg.fit_path(storage(X), y, 12, loss="multinomial", alpha_ratio=0.03)
    assert_optimal(MultiOutputModel(X, y), path[-2:])
    assert not by_cg()[0]
    assert by_cg()[-1]
