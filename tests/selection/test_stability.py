"""Stability selection: its counts against separate fits, and its error control by simulation."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import simulate
from support import ALPHAS, assert_same

import jaxreg
from jaxreg import penalties
from jaxreg.selection.stability import halves


def select(model, alphas=ALPHAS, **keywords):
    keywords = {"subsamples": 4, "max_false": np.inf} | model.keywords | keywords
    return jaxreg.stability_selection(model.X, model.y, alphas, **keywords)


@pytest.mark.parametrize(
    "model",
    [
        simulate(),
        simulate("logistic", standardize=True, weight=np.arange(60) % 5),
        simulate(factor=np.array([1, 1, 1, 1, 1, 0.0])),
    ],
    ids=["lasso", "weighted logistic", "unpenalized column"],
)
def test_frequencies_and_bound_match_a_separate_fit_to_each_half(model):
    weight = np.ones(60) if model.weight is None else model.weight
    drawn = halves(4, 0, model.y, weight, many_labels=False)
    parts = [model.rows(drawn.training_counts(k)) for k in range(4)]
    used = np.array([[np.abs(part.solve(a)[0]) > 1e-12 for a in ALPHAS] for part in parts])
    penalized = np.broadcast_to(model.factor, 6) > 0
    q = np.array([used[:, : k + 1].any(1)[:, penalized].sum(1).mean() for k in range(5)])
    bound = q**2 / ((2 * 0.9 - 1) * penalized.sum())

    found = select(model, ALPHAS[::-1], threshold=0.9, max_false=bound[1] + 1e-9, tol=1e-10)
    np.testing.assert_array_equal(found.alpha, ALPHAS)
    np.testing.assert_array_equal(found.frequency, used.mean(0))
    np.testing.assert_allclose(found.false_bound, bound)
    assert found.n_alphas_used == np.sum(bound <= bound[1])
    expected = used.mean(0)[: found.n_alphas_used].max(0) >= 0.9
    np.testing.assert_array_equal(found.selected, expected)


def test_halves_are_complementary_stratified_and_distinct():
    y, weight = (np.arange(61) < 10).astype(float), np.r_[np.ones(60), 0]
    drawn = halves(100, 0, y, weight, many_labels=False)
    rows = np.array([drawn.training_counts(k)[:60] for k in range(len(drawn))])
    assert len(np.unique(rows, axis=0)) == 100
    assert np.all(rows[::2] != rows[1::2])
    assert set(rows.sum(1)) == {30}
    assert set(rows[:, :10].sum(1)) == {5}


def test_the_seed_decides_and_names_are_kept():
    model = simulate()
    assert_same(select(model), select(model))
    assert np.any(select(model, seed=1).frequency != select(model).frequency)
    named = select(
        model.but(X=pd.DataFrame(model.X, columns=list("abcdef"))), ALPHAS * 100**0.25, max_false=4
    )
    assert set(named.selected_names) == {"abcdef"[j] for j in np.flatnonzero(named.selected)}
    assert "'a'" in repr(named)


def test_warns_of_a_grid_that_misses_the_bound():
    with pytest.warns(UserWarning, match="Nothing is selected"):
        assert not select(simulate(), max_false=0.01).selected.any()
    with pytest.warns(UserWarning, match="smaller alphas"):
        select(simulate(), max_false=100)


@pytest.mark.slow
@pytest.mark.parametrize("n_true", [0, 4])
def test_false_selections_stay_within_the_bound(n_true):
    """The control, which breaks the bound, follows the same frequencies down the whole grid."""
    rng, (n, p), counts = np.random.default_rng(0), (100, 120), []
    for seed in range(25):
        X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
        y = X[:, :n_true] @ (-1.0) ** np.arange(n_true) + rng.normal(size=n)
        alphas = np.geomspace(1, 0.05, 15)
        found = jaxreg.stability_selection(
            X, y, alphas, subsamples=40, seed=seed, threshold=0.6, max_false=2
        )
        assert 0 < found.false_bound[found.n_alphas_used - 1] <= 2
        control = found.frequency.max(0) >= 0.6
        counts.append([*map(np.sum, np.split(found.selected, [n_true])), control[n_true:].sum()])
    true, false, false_in_control = np.mean(counts, 0)
    assert false <= 2 < false_in_control
    assert true >= 0.85 * n_true


@pytest.mark.slow
def test_a_joint_model_selects_a_column_that_any_output_uses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 16))
    labels = np.array(list("abc"))[np.argmax(X[:, :3], 1)]
    found = jaxreg.stability_selection(
        X, labels, 10, subsamples=10, max_false=3, loss="multinomial"
    )
    assert sorted(found.selected_names) == ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"subsamples": 5}, "even"),
        ({"threshold": 0.5}, "above 0.5"),
        ({"threshold": "high"}, "threshold"),
        ({"max_false": 0}, "positive"),
        ({"seed": -1}, "seed"),
        ({"penalty": penalties.L2()}, "selects nothing"),
        ({"penalty": [penalties.L1()]}, "one penalty"),
        ({"sample_weight": np.arange(60) < 3}, "Each half"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        select(simulate(), **keywords)


def test_targets_and_traces_are_refused():
    model = simulate()
    with pytest.raises(ValueError, match="one target at a time"):
        select(model.but(y=model.X[:, :2]))
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda X: select(model.but(X=X)))(model.X)
