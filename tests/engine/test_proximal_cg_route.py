"""Large supports and smooth penalties: proximal CG, and exact methods where that is slow."""

import numpy as np
import pytest
import reference
import support
from multi_output_reference import MultiOutputModel, assert_optimal, simulate_outputs
from reference import simulate
from scipy import sparse
from sklearn.linear_model import ElasticNet

import jaxreg
from jaxreg.engine import plan
from jaxreg.engine.plan import Progress
from jaxreg.engine.subproblem.active_set import ActiveSet
from jaxreg.engine.subproblem.proximal_cg import TYPICAL_STEPS, ProximalCG
from jaxreg.engine.subproblem.spectral import Spectral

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
    monkeypatch.setattr(Spectral, "cost", cost)
    monkeypatch.setattr(plan, "LEAST_GAIN", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        CLASSES,
        CLASSES.but(l1_ratio=0.5, weight=RNG.integers(0, 4, 150) / 1, standardize=True),
        CLASSES.but(bounds=(-0.1, 1)),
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


def test_a_tight_tolerance_keeps_float64(by_cg, monkeypatch):
    price_pivoting(monkeypatch, 1e9)
    assert_optimal(CLASSES, support.fit_path(CLASSES, ALPHAS, tol=1e-10), 1e-10)
    assert not any(by_cg())


def twins(model):
    return model.but(X=np.hstack([model.X[:, :3], 0.999 * model.X[:, :3]]))


def noiseless(model):
    return model.but(y=1e3 * model.X[:, :3].sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.0, "standardize": True},
        {"l1_ratio": 0.5, "lower": -0.1, "upper": 0.3, "factor": np.array([0, 1, 2, 1, 1, 1])},
    ],
)
def test_a_lone_fit_by_the_steps_is_optimal(loss, options, by_cg, monkeypatch):
    price_pivoting(monkeypatch, 1e9)
    model = simulate(loss, weight=RNG.integers(0, 4, 60), **options)
    reference.assert_optimal(model, support.fit(model, 0.01))
    assert any(by_cg())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "alpha"),
    [
        (twins(simulate()), 0.01),
        (twins(simulate("logistic")), 0.01),
        (noiseless(simulate()), 1e-3),
        (noiseless(simulate(l1_ratio=0.0)), 1e-9),
        (simulate().but(X=simulate().X + 300 * simulate(seed=1).X[:, :1]), 1e-3),
    ],
    ids=[
        "twins",
        "logistic twins",
        "exact lasso",
        "exact ridge",
        "one common column",
    ],
)
def test_rounded_products_hide_no_error(model, alpha, by_cg, monkeypatch):
    price_pivoting(monkeypatch, 1e9)
    reference.assert_optimal(model, support.fit(model, alpha))
    assert by_cg()[0]


@pytest.mark.slow
@pytest.mark.parametrize("apart", [1e-3, 1e-4, 4e-5])
@pytest.mark.parametrize("effect", [0.003, 0.03, 0.3])
def test_a_difference_that_float32_blurs_is_still_fitted(apart, effect, by_cg):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 800))
    y = X[:, 2:6].sum(1) / 2 + effect * X[:, 1] + 0.1 * rng.normal(size=900)
    X[:, 1] = X[:, 0] + apart * X[:, 1]
    factor = np.where(np.arange(800) > 1, 1, 1e-8)
    model = reference.Model(X, y, l1_ratio=1e-9, factor=factor)
    stacked = np.vstack([(X - X.mean(0)) / 30, np.diag(factor**0.5)])
    coef = np.linalg.lstsq(stacked, np.append((y - y.mean()) / 30, np.zeros(800)))[0]
    least, fit = model.objective(coef, y.mean() - X.mean(0) @ coef, 1.0), support.fit(model, 1.0)
    assert fit.converged
    assert model.objective(fit.coef, fit.intercept, 1.0) == pytest.approx(least, rel=1e-6)
    assert any(by_cg())


@pytest.mark.slow
def test_a_support_beyond_the_rows_takes_the_steps_unasked(by_cg):
    model = simulate(n=40, p=1600, l1_ratio=0.01)
    path = support.fit_path(model, [3, 2, 1.2])
    assert np.count_nonzero(path.coef[-1]) > 400
    peer = ElasticNet(1.2, l1_ratio=0.01, tol=1e-12, max_iter=10**5).fit(model.X, model.y)
    least = model.objective(peer.coef_, peer.intercept_, 1.2)
    assert path.converged.all()
    assert model.objective(path.coef[-1], path.intercept[-1], 1.2) == pytest.approx(least, rel=1e-6)
    assert by_cg()[-1]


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
