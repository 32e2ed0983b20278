"""`tune` finds hyperparameters that a grid search confirms, or that no grid could."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, enet_path
from support import N_FOLDS, fold_ids

import jaxreg
from jaxreg import penalties

N, P = 60, 16
FOLDS = fold_ids(N)
GROUPS = np.repeat(["signal", "noise a", "noise b", "noise c"], 4)


def draw(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, P)) + 0.5 * rng.normal(size=(n, 1))
    return X, X[:, :4] @ [1.0, -1, 1, -1] + 5 + 1.5 * rng.normal(size=n)


def path_errors(X, y, X_test, y_test, alphas, l1_ratio):
    """Of scikit-learn's fits."""
    mean = X.mean(0)
    _, coef, _ = enet_path(X - mean, y - y.mean(), l1_ratio=l1_ratio, alphas=alphas, tol=1e-10)
    return np.mean(((X_test - mean) @ coef + (y.mean() - y_test)[:, None]) ** 2, 0)


def validated_errors(X, y, alphas, l1_ratio):
    held_out = [k == FOLDS for k in range(N_FOLDS)]
    errors = [path_errors(X[~h], y[~h], X[h], y[h], alphas, l1_ratio) for h in held_out]
    return np.mean(errors, 0)


def test_alpha_and_l1_ratio_together_match_a_dense_grid_search():
    X, y = draw(N, 0)
    tuned = jaxreg.tune(X, y, 2.0, penalty=penalties.ElasticNet(0.2), folds=FOLDS, steps=100)
    alpha, l1_ratio = tuned.best.alpha, tuned.penalty.l1_ratio
    assert tuned.history.shape == (101,)
    assert_allclose(tuned.history[0], validated_errors(X, y, [2.0], 0.2), rtol=1e-6)
    assert_allclose(tuned.mean_error, validated_errors(X, y, [alpha], l1_ratio), rtol=1e-6)
    alphas = np.geomspace(1, 0.01, 40)
    searched = min(validated_errors(X, y, alphas, r).min() for r in np.linspace(0.1, 1, 7))
    assert tuned.mean_error < 1.002 * searched < 0.9 * tuned.history[0]
    reference = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-12).fit(X, y)
    assert_allclose(tuned.best.coef, reference.coef_, atol=1e-6)


@pytest.mark.slow
def test_an_alpha_for_each_group_beats_every_single_alpha_on_new_data():
    X_test, y_test = draw(5000, 99)
    ours, single = [], []
    for seed in range(5):
        X, y = draw(N, seed)
        tuned = jaxreg.tune(X, y, groups=GROUPS, folds=FOLDS)
        ours.append(np.mean((tuned.best.predict(X_test) - y_test) ** 2))
        single.append(path_errors(X, y, X_test, y_test, np.geomspace(2, 1e-3, 100), 1).min())
        assert tuned.group_alphas[-1] < np.median(tuned.group_alphas[:-1])  # Labels are sorted.

        strengths = tuned.best.alpha * tuned.penalty.factor
        assert_allclose(strengths, np.repeat(tuned.group_alphas[[3, 0, 1, 2]], 4))
        assert_allclose(tuned.mean_error, validated_errors(X / strengths, y, [1.0], 1), rtol=1e-6)
    # The single alpha is even chosen on the test set.
    assert np.mean(ours) < 0.97 * np.mean(single)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"groups": [0, 1]}, ValueError, "one label for each column"),
        ({"groups": [None, 1] * 8}, ValueError, "missing"),
        ({"groups": GROUPS, "penalty": penalties.L1Ball()}, ValueError, "groups needs"),
        ({"alpha": 0}, ValueError, "positive"),
        ({"steps": 0}, ValueError, "steps"),
        ({"optimizer": "adam"}, TypeError, "optax"),
        ({"metric": "auc"}, ValueError, "no gradient"),
        ({"y": np.ones((N, 2))}, ValueError, "one target"),
    ],
)
def test_refuses_bad_input(change, error, words):
    X, y = draw(N, 0)
    with pytest.raises(error, match=words):
        jaxreg.tune(**{"X": X, "y": y} | change)


def test_refuses_a_trace():
    with pytest.raises(TypeError, match="mean_error"):
        jax.jit(jaxreg.tune)(*draw(N, 0))
