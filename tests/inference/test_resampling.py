"""The bootstrap and the permutation test equal loops of separate fits, and keep their levels."""

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Lasso, LassoCV, Ridge
from sklearn.model_selection import PredefinedSplit

import jaxreg
from jaxreg import penalties
from jaxreg.inference import permutation
from jaxreg.inference.bootstrap import Resamples
from jaxreg.selection.shuffling import independent_seeds

N = 60
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 5))
Y = X @ [1, -0.5, 0.15, 0, 0] + rng.normal(size=N)


def separate_fits(estimator, units, count):
    drawn = Resamples(independent_seeds(0, count), units)
    rows = (np.repeat(np.arange(N), drawn.training_counts(k)) for k in range(count))
    fits = (estimator(len(own)).fit(X[own], Y[own]) for own in rows)
    return np.array([np.append(fit.coef_, fit.intercept_) for fit in fits])


@pytest.mark.parametrize("groups", [None, np.arange(N) ** 2 % 23])
def test_ridge_resamples_are_separate_fits(groups, tmp_path):
    fit = jaxreg.fit(X, Y, 0.2, penalty=penalties.L2())
    jaxreg.infer(fit, X, Y, level=0.8, groups=groups, resamples=40).save(tmp_path / "found.npz")
    found = jaxreg.load(tmp_path / "found.npz")
    units = np.arange(N) if groups is None else np.unique(groups, return_inverse=True)[1]
    peers = separate_fits(lambda n: Ridge(0.2 * n), units, 40)
    assert found.method == "bootstrap"
    assert_allclose(found.std_error, peers.std(0, ddof=1)[:-1], rtol=1e-6)
    assert_allclose(
        [found.lower, found.upper], np.quantile(peers, [0.1, 0.9], 0)[:, :-1], atol=1e-7
    )
    predicted, by_peers = found.predict(X[:3]), peers @ np.c_[X[:3], np.ones(3)].T
    assert_allclose(
        [predicted.lower, predicted.upper], np.quantile(by_peers, [0.1, 0.9], 0), atol=1e-7
    )
    assert_array_equal(predicted.estimate, fit.predict(X[:3]))


def test_a_sparse_fit_gets_frequencies_and_no_intervals():
    found = jaxreg.infer(jaxreg.fit(X, Y, 0.15), X, Y, "bootstrap", resamples=40)
    peers = separate_fits(lambda _: Lasso(0.15, tol=1e-12), np.arange(N), 40)
    assert_array_equal(found.frequency, np.mean(peers[:, :-1] != 0, 0))
    assert np.isnan([found.lower, found.upper, found.p_value]).all()


def test_targets_keep_their_axis():
    targets = np.c_[Y, -2 * Y]
    fit = jaxreg.fit(X, targets, 0.2, penalty=penalties.L2())
    found = jaxreg.infer(fit, X, targets, resamples=40)
    predicted = found.predict(X[:3])
    assert_allclose(found.lower[1], -2 * found.upper[0])
    assert_allclose(predicted.lower[:, 1], -2 * predicted.upper[:, 0])


@pytest.mark.slow
def test_bootstrap_intervals_cover_ridges_own_target():
    rng, truth, covered = np.random.default_rng(1), np.array([1, -0.5, 0.15, 0, 0]), []
    target = truth / 1.2  # For independent columns of unit variance.
    for _ in range(40):
        rows = rng.normal(size=(128, 5))
        y = rows @ truth + rng.normal(size=128)
        found = jaxreg.infer(
            jaxreg.fit(rows, y, 0.2, penalty=penalties.L2()), rows, y, resamples=200
        )
        mean = found.predict(X[:5])
        ends = (
            np.r_[found.lower, mean.lower],
            np.r_[target, X[:5] @ target],
            np.r_[found.upper, mean.upper],
        )
        covered.append((ends[0] <= ends[1]) & (ends[1] <= ends[2]))
    assert 0.9 <= np.mean(covered) <= 0.98


@pytest.fixture
def orders(monkeypatch):
    """Gains each order of the rows that is tried."""
    found, real = [], permutation._Shuffle.order
    monkeypatch.setattr(
        permutation._Shuffle, "order", lambda *given: found.append(real(*given)) or found[-1]
    )
    return found


@pytest.mark.parametrize("weighted", [False, True])
def test_each_permutation_chooses_its_own_alpha(orders, weighted, tmp_path):
    ids, weight = support.fold_ids(N), 1 + weighted * (np.arange(N) // 4 % 2)
    found = jaxreg.permutation_test(
        X, Y, 5, permutations=7, folds=ids, sample_weight=weight, tol=1e-10
    )
    errors = []
    for order in orders:
        peer = LassoCV(alphas=5, cv=PredefinedSplit(ids), tol=1e-12)
        peer.fit(X, Y[order], sample_weight=weight[order])
        errors.append(np.average(peer.mse_path_, 1, np.bincount(ids, weight[order])).min())
    assert_allclose(found.table("pandas")["error"], errors, rtol=1e-5)
    assert found.p_value == 1 / 8 and len(set(errors)) == 8
    found.save(tmp_path / "test.npz")
    support.assert_same(jaxreg.load(tmp_path / "test.npz"), found)


def test_groups_limit_what_may_trade_places(orders):
    groups = np.arange(N) // 3
    jaxreg.permutation_test(X, Y, 5, permutations=7, folds=4, groups=groups)
    assert_array_equal(groups[orders[1]], groups)
    jaxreg.permutation_test(X, Y[groups], 5, permutations=7, folds=4, groups=groups)
    moved = groups[orders[-1]].reshape(-1, 3)
    assert np.all(moved == moved[:, :1]) and sorted(moved[:, 0]) == list(range(20)) != list(
        moved[:, 0]
    )


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_p_values_are_uniform_without_a_signal(loss):
    rng, found = np.random.default_rng(2), []
    for seed in range(100):
        y = rng.normal(size=N)
        y = y if loss == "squared" else y > 0.3
        keywords = {"permutations": 19, "folds": 4, "loss": loss, "seed": seed, "alpha_ratio": 0.05}
        found.append(jaxreg.permutation_test(X, y, 5, **keywords).p_value)
    counts = np.histogram(np.array(found) - 0.01, 5, (0, 1))[0]
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"permutations": 0}, "permutations is 0"),
        ({"folds": "loo"}, "folds='loo'"),
        ({"loss": ["squared", "huber"]}, "one loss at a time"),
        ({"y": np.c_[Y, Y]}, "one at a time"),
    ],
)
def test_slips_are_refused(keywords, message):
    support.refused(message, jaxreg.permutation_test, **{"X": X, "y": Y} | keywords)
