"""Nested cross-validation, against two loops of separate fits."""

import jax
import numpy as np
import pytest
from reference import pairs_of, simulate
from sklearn.model_selection import TimeSeriesSplit
from support import ALPHAS, GRID_END, assert_same, fold_ids

import jaxreg
from jaxreg import penalties

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{GRID_END}")

OUTER, INNER = np.arange(60) // 20, fold_ids(60)
RNG = np.random.default_rng(3)
BY_ROW = {"weight": RNG.integers(0, 4, 60), "offset": RNG.normal(size=60) / 4}


def nested(model, alphas=ALPHAS, **keywords):
    keywords = {"outer_folds": OUTER, "folds": INNER, "tol": 1e-10} | model.keywords | keywords
    return jaxreg.nested_cross_validate(model.X, model.y, alphas, **keywords)


def total_weight(model):
    return len(model.y) if model.weight is None else model.weight.sum()


def by_loops(models, outer=None, inner=lambda rows: pairs_of(INNER[rows])):
    """Each outer fold's error, after choosing among `models` and the alphas."""
    errors = []
    for train, test in outer or pairs_of(OUTER):
        pairs, parts = list(inner(train)), [model.rows(train) for model in models]
        weights = [total_weight(parts[0].rows(held_out)) for _, held_out in pairs]
        means = [np.average(part.fold_errors(ALPHAS, pairs), 0, weights) for part in parts]
        which, place = np.unravel_index(np.argmin(means), np.shape(means))
        errors.append(models[0].rows(test).deviance(*parts[which].solve(ALPHAS[place])))
    return np.array(errors)


@pytest.mark.parametrize(
    "model",
    [simulate(), simulate("poisson", standardize=True, **BY_ROW)],
    ids=["plain", "weighted"],
)
def test_matches_two_loops(model):
    found, expected = nested(model), by_loops([model])
    np.testing.assert_allclose(found.fold_errors, expected, rtol=1e-5)
    weights = [total_weight(model.rows(test)) for _, test in pairs_of(OUTER)]
    mean = np.average(expected, weights=weights)
    std = np.sqrt(np.average((expected - mean) ** 2, weights=weights) / 2)
    np.testing.assert_allclose([found.mean_error, found.std_error], [mean, std], rtol=1e-4)


def test_held_out_rows_touch_neither_the_grid_nor_the_choice():
    model = simulate(standardize=True)
    X, y = model.X.copy(), model.y.copy()
    X[:20], y[:20] = 50 * X[:20], 100 - y[:20]
    first, second = (nested(m, 5, folds=4) for m in (model, model.but(X=X, y=y)))
    assert_same(first.inner[0], second.inner[0])
    assert second.fold_errors[0] > 100 * first.fold_errors[0]


def test_the_choice_covers_a_list_of_penalties():
    found = nested(simulate(), penalty=[penalties.L2(), penalties.L1()])
    expected = by_loops([simulate(l1_ratio=0.0), simulate()])
    np.testing.assert_allclose(found.fold_errors, expected, rtol=1e-5)


def test_best_1se_and_targets():
    model = simulate()
    Y = np.column_stack([model.y, model.y[::-1]])
    found = nested(model.but(y=Y), choice="best_1se")
    for fold, (train, test) in enumerate(pairs_of(OUTER)):
        for target, alpha in enumerate(found.inner[fold].best_1se.alpha):
            own = model.but(y=Y[:, target])
            expected = own.rows(test).deviance(*own.rows(train).solve(alpha))
            assert found.fold_errors[fold, target] == pytest.approx(expected, rel=1e-5)
    assert found.mean_error.shape == (2,)
    assert "outer folds=3" in repr(found)


def test_an_inner_splitter_sees_only_the_outer_training_rows():
    model, outer, inner = simulate(), TimeSeriesSplit(2), TimeSeriesSplit(4)
    expected = by_loops([model], list(outer.split(model.X)), inner.split)
    found = nested(model, outer_folds=outer, folds=inner)
    np.testing.assert_allclose(found.fold_errors, expected, rtol=1e-5)


def test_inner_leave_one_out():
    model = simulate(l1_ratio=0.0)
    expected = by_loops([model], inner=lambda rows: pairs_of(np.arange(len(rows))))
    np.testing.assert_allclose(nested(model, folds="loo").fold_errors, expected, rtol=1e-6)


@pytest.mark.slow
def test_on_pure_noise_it_is_honest_where_the_least_inner_error_is_not():
    rng, outer, inner = np.random.default_rng(0), [], []
    for seed in range(40):
        X, y = rng.normal(size=(40, 60)), rng.permutation(["a", "b"] * 20)
        found = jaxreg.nested_cross_validate(
            X, y, 10, outer_folds=2, folds=5, seed=seed, loss="logistic", metric="misclassification"
        )
        outer.append(found.mean_error)
        inner.append(np.mean([cv.mean_error.min() for cv in found.inner]))
    margin = 3 * np.std(outer) / np.sqrt(40)
    assert abs(np.mean(outer) - 0.5) < margin
    assert np.mean(inner) < 0.5 - margin


@pytest.mark.slow
def test_under_jit():
    model = simulate()
    found = jax.jit(lambda X: nested(model.but(X=X), tol=None).fold_errors)(model.X)
    np.testing.assert_allclose(found, by_loops([model]), rtol=1e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"choice": "worst"}, "best_1se"),
        ({"outer_folds": 1}, "outer_folds"),
        ({"folds": pairs_of(INNER)}, "pairs cannot"),
        ({"fold": 3}, "fold"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nested(simulate(), **keywords)
