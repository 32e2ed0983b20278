"""Many classes with many columns in use: conjugate steps, and pivoting where they are slow."""

import numpy as np
import pytest
import support
from multi_output_reference import MultiOutputModel, assert_optimal, simulate_outputs
from scipy import sparse

import jaxreg
from jaxreg.engine import plan, route
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.subproblem.fista import FirstOrder

CLASSES = simulate_outputs(n=150, p=12, outputs=4)
ALPHAS = np.geomspace(0.1, 0.003, 8)
RNG = np.random.default_rng(2)


@pytest.fixture
def hasty(monkeypatch):
    """Whether each round was."""
    rounds, propose = [], Rounds._propose

    def recorded(self, method, *given):
        rounds.append(isinstance(method, FirstOrder) and method.hasty)
        return propose(self, method, *given)

    monkeypatch.setattr(Rounds, "_propose", recorded)
    return rounds


def price_pivoting(monkeypatch, steps):
    monkeypatch.setattr(plan.Plan, "steps_per_pivoting", lambda *_: steps)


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
def test_the_steps_reach_the_minimum(model, hasty, monkeypatch):
    price_pivoting(monkeypatch, np.inf)
    assert_optimal(model, support.fit_path(model, ALPHAS))
    assert all(hasty)


def test_pivoting_takes_over_once_the_steps_cost_more(hasty, monkeypatch):
    price_pivoting(monkeypatch, route.TYPICAL_STEPS + 1)
    alike = CLASSES.but(X=CLASSES.X + 5 * CLASSES.X[:, :1], l1_ratio=0.9)
    assert_optimal(alike, support.fit_path(alike, ALPHAS))
    assert hasty == sorted(hasty, reverse=True)
    assert set(hasty) == {True, False}


@pytest.mark.parametrize(
    ("model", "alphas", "tol"),
    [
        (CLASSES, ALPHAS, 1e-10),
        (CLASSES, [0.01], 1e-6),
        (CLASSES.but(bounds=(-0.1, 1)), ALPHAS, 1e-6),
    ],
)
def test_tight_lone_and_bounded_fits_are_not_hurried(model, alphas, tol, hasty, monkeypatch):
    price_pivoting(monkeypatch, np.inf)
    assert_optimal(model, support.fit_path(model, alphas, tol=tol), tol)
    assert not any(hasty)


@pytest.mark.slow
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_large_support_is_hurried_unasked(storage, hasty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 260)) * (rng.random((1500, 260)) < 0.1)
    y = np.argmax(X @ rng.normal(size=(260, 8)) / 4 + rng.gumbel(size=(1500, 8)), 1)
    path = jaxreg.fit_path(storage(X), y, 12, loss="multinomial", alpha_ratio=0.03)
    assert_optimal(MultiOutputModel(X, y), path[-2:])
    assert not hasty[0]
    assert hasty[-1]
