"""Targets of any loss and shape as lanes of one batch, against the reference on each of them."""

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import assert_optimal, pairs_of, respond, simulate
from scipy import sparse
from storages import Sliced, stream_in_blocks_of
from support import ALPHAS

import jaxreg
from jaxreg.engine import budgets, route
from jaxreg.engine.hessian.fused import SharedFusedPass
from jaxreg.engine.hessian.grams import GramHessian
from jaxreg.engine.hessian.shared import SharedHessian
from jaxreg.engine.paths.proximal_newton import Rounds

N_TARGETS = 3
RNG = np.random.default_rng(4)
slow = pytest.mark.slow


def with_targets(model):
    rng = np.random.default_rng(5)
    etas = model.X[:, :3] @ rng.normal(size=(3, N_TARGETS)) * [0.6, 0.2, 0.4] + [0, 0.5, -0.5]
    return model.but(y=np.stack([respond(model.loss, eta, rng) for eta in etas.T], 1))


def assert_each_optimal(model, path):
    for target, y in enumerate(model.y.T):
        own, fits = model.but(y=y), path[:, target]
        assert_optimal(own, fits)
        assert_allclose(fits.objective, [own.objective(f.coef, f.intercept, f.alpha) for f in fits])


def assert_each_validated(model, cv):
    assert_each_optimal(model, cv.path)
    assert cv.fold_converged.all()
    pairs = pairs_of(support.fold_ids(len(model.y)))
    for target, y in enumerate(model.y.T):
        expected = model.but(y=y).fold_errors(cv.path.alpha[:, target], pairs)
        assert_allclose(cv.fold_errors[..., target], expected, rtol=2e-3)


@pytest.fixture
def batches(monkeypatch):
    """The count of targets in each batch that went through the rounds."""
    counts, run = [], Rounds.run

    def watched(self, *given):
        counts.append(self.plan.n_joined)
        return run(self, *given)

    monkeypatch.setattr(Rounds, "run", watched)
    return counts


@pytest.mark.parametrize(
    "model",
    [
        simulate("logistic", weight=RNG.integers(1, 4, 60), standardize=True),
        pytest.param(simulate("poisson", offset=RNG.normal(size=60) / 3, l1_ratio=0.0), marks=slow),
        pytest.param(simulate("huber", factor=np.array([0, 1, 1, 1, 1, 1])), marks=slow),
        pytest.param(simulate(n=24, p=300, offset=RNG.normal(size=24)), marks=slow),
    ],
    ids=["logistic", "poisson ridge", "huber with a free column", "wide"],
)
def test_each_target_has_its_own_grid_and_fits(model, batches):
    model = with_targets(model)
    cv = support.cross_validate(model, 5, alpha_ratio=0.05)
    assert set(batches) == {N_TARGETS}
    assert_each_validated(model, cv)
    if model.l1_ratio == 1 and np.ndim(model.factor) == 0:
        assert_allclose(cv.path.alpha[0], [model.but(y=y).alpha_max() for y in model.y.T])


@slow
def test_the_last_batch_is_padded(monkeypatch, batches):
    monkeypatch.setattr(budgets, "MAX_FOLDS", 2)
    model = with_targets(simulate("logistic"))
    assert_each_optimal(model, support.fit_path(model))
    assert batches == [2, 2]


@slow
@pytest.mark.parametrize(
    ("loss", "storage", "source"),
    [
        ("squared", np.asarray, GramHessian),
        ("logistic", np.asarray, SharedHessian),
        ("logistic", Sliced, SharedFusedPass),
        ("logistic", sparse.csr_array, SharedHessian),
    ],
)
def test_a_target_shares_among_its_own_folds(loss, storage, source, monkeypatch, routes, batches):
    for name in (
        "MIN_GRAM_ENTRIES",
        "SHARED_HESSIAN_MIN_ENTRIES",
        "SHARED_HESSIAN_ROWS_PER_COLUMN",
    ):
        monkeypatch.setattr(route, name, 1)
    stream_in_blocks_of(50, monkeypatch, 6)
    model = with_targets(simulate(loss, n=200))
    assert_each_validated(model, support.cross_validate(model.but(X=storage(model.X))))
    assert routes()[0].hessian is source
    assert batches == [N_TARGETS]


@slow
def test_each_target_stops_on_its_own():
    model = with_targets(simulate("logistic"))
    path = support.fit_path(model, max_features=2)
    for target, y in enumerate(model.y.T):
        sizes = [np.count_nonzero(model.but(y=y).solve(alpha)[0]) for alpha in ALPHAS]
        assert path.alpha[-1, target] == ALPHAS[np.argmax(np.array(sizes) > 2) - 1]
    assert_each_optimal(model, path)


@slow
def test_a_target_with_no_minimum_spoils_no_other():
    model = with_targets(simulate("logistic", factor=np.array([0, 1, 1, 1, 1, 1])))
    model.y[:, 1] = model.X[:, 0] > 0
    with pytest.warns(jaxreg.ConvergenceWarning):
        path = support.fit_path(model)
    assert not path.converged[:, 1].any()
    for target in (0, 2):
        assert_optimal(model.but(y=model.y[:, target]), path[:, target])
