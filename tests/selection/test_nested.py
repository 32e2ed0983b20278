"""Nested cross-validation, against two loops of separate fits."""

from functools import partial

import jax
import numpy as np
import pytest
import support
from reference import assert_optimal, pairs_of, simulate
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit
from storages import Sliced, stream_in_blocks_of
from support import ALPHAS, GRID_END, fold_ids

import jaxreg
from jaxreg import penalties, solvers
from jaxreg.sweep import posing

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


@pytest.mark.parametrize("blow_up", [50, 1e12])
def test_held_out_rows_touch_neither_the_grid_nor_the_choice(blow_up):
    model = simulate(standardize=True)
    X, y = model.X.copy(), model.y.copy()
    X[:20], y[:20] = blow_up * X[:20], 100 - y[:20]
    first, second = (nested(m, 5, folds=4) for m in (model, model.but(X=X, y=y)))
    # All outer folds share one shift of `X`, so rounding errors do differ.
    same = partial(np.testing.assert_allclose, rtol=0, atol=1e-12)
    jax.tree.map(same, first.inner[0], second.inner[0])
    assert second.fold_errors[0] > 100 * first.fold_errors[0]


@pytest.fixture
def batches(monkeypatch):
    """The number of folds in each batch that went through the engine."""
    sizes, joined_batch = [], posing.joined_batch

    def watched(parts, container):
        sizes.append(sum(len(part.mean) for part in parts))
        return joined_batch(parts, container)

    monkeypatch.setattr(posing, "joined_batch", watched)
    return sizes


def with_unlike_outer_folds(model):
    """Their grids differ by far more than a step."""
    return model.but(X=model.X * np.array([1, 2, 8])[OUTER, None])


def assert_each_is_its_own_cross_validation(model, found, tol=1e-10):
    for cv, (train, _) in zip(found.inner, pairs_of(OUTER), strict=True):
        own = model.rows(train)
        if model.l1_ratio:
            assert cv.path.alpha[0] == pytest.approx(own.alpha_max(), rel=1e-6)
        assert_optimal(own, cv.path, tol=tol)
        expected = own.fold_errors(cv.path.alpha, pairs_of(INNER[train]))
        np.testing.assert_allclose(cv.fold_errors, expected, rtol=1e-4)


slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (simulate(), {}),
        (simulate("poisson", factor=[0, 1, 1, 1, 1, 1], **BY_ROW), {}),
        slow(simulate(l1_ratio=0.0), {}),
        slow(simulate("logistic", l1_ratio=0.5), {}),
        slow(simulate("quantile"), {}),
        slow(simulate(), {"solver": solvers.ProximalGradient(), "tol": 1e-13}),
    ],
    ids=["lasso", "poisson", "ridge", "logistic", "quantile", "solver"],
)
def test_outer_and_inner_folds_are_one_batch_on_their_own_grids(batches, model, keywords):
    model = with_unlike_outer_folds(model)
    found = nested(model, 5, **keywords)
    assert batches == [3 * (1 + 4)]
    assert_each_is_its_own_cross_validation(model, found)


@pytest.mark.slow
@pytest.mark.parametrize(("lane_bytes", "sizes"), [(170_000, [10, 10]), (50_000, [3] * 6)])
def test_a_small_budget_takes_fewer_folds_at_once(monkeypatch, batches, lane_bytes, sizes):
    support.tune(monkeypatch, lane_bytes=lane_bytes)
    model = with_unlike_outer_folds(simulate())
    assert_each_is_its_own_cross_validation(model, nested(model, 5))
    assert batches == sizes


@pytest.mark.slow
def test_streamed_outer_folds_share_their_passes(monkeypatch, batches):
    stream_in_blocks_of(16, monkeypatch, columns=6)
    model = with_unlike_outer_folds(simulate("logistic"))
    assert_each_is_its_own_cross_validation(model, nested(model.but(X=Sliced(model.X)), 5))
    assert batches == [15]


@pytest.mark.slow
def test_screened_columns_follow_every_grid(batches):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 700)) * (rng.random((60, 700)) < 0.2)
    model = with_unlike_outer_folds(simulate().but(X=X, y=X[:, :9].sum(1) + rng.normal(size=60)))
    found = nested(model.but(X=sparse.csr_array(model.X)), 20, alpha_ratio=0.1)
    assert batches == [15]
    for cv, (train, _) in zip(found.inner, pairs_of(OUTER), strict=True):
        for fit in cv.path:
            assert model.rows(train).violation(fit.coef, fit.intercept, fit.alpha) < 1e-6


def test_each_outer_fold_stops_at_its_own_alpha():
    model, alphas = with_unlike_outer_folds(simulate()), np.geomspace(30, 1e-3, 40)
    found, ends = nested(model, alphas, max_features=2), set()
    for cv, (train, _) in zip(found.inner, pairs_of(OUTER), strict=True):
        own = model.rows(train)
        over = next(i for i, a in enumerate(alphas) if np.count_nonzero(own.solve(a)[0]) > 2)
        np.testing.assert_array_equal(cv.path.alpha, np.maximum(alphas, alphas[over - 1]))
        assert_optimal(own, cv.path, tol=1e-10)
        ends.add(over)
    assert len(ends) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"loss": "multinomial"},
        {"loss": "multinomial", "penalty": penalties.L2()},
        {"penalty": penalties.GroupLasso(np.arange(100) // 4)},
        {"gamma": [0, 0.5, 1], "max_features": 8},
    ],
    ids=["classes", "ridge of classes", "groups", "relaxed"],
)
def test_it_is_as_if_the_held_out_rows_were_deleted(batches, keywords):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 100)) * np.array([1, 2, 8])[OUTER, None]
    y = np.argmax(X[:, :3] + rng.normal(size=(60, 3)), 1)
    keywords = {"alpha_ratio": 0.05, "tol": 1e-11} | keywords
    found = jaxreg.nested_cross_validate(X, y, 5, outer_folds=OUTER, folds=INNER, **keywords)
    assert batches == [15]
    for cv, (train, _) in zip(found.inner, pairs_of(OUTER), strict=True):
        alone = jaxreg.cross_validate(X[train], y[train], 5, folds=INNER[train], **keywords)
        np.testing.assert_allclose(cv.path.alpha, alone.path.alpha, rtol=1e-9)
        np.testing.assert_allclose(cv.fold_errors, alone.fold_errors, rtol=1e-4)


@pytest.mark.slow
def test_a_class_that_appears_late_is_unknown_to_the_earlier_outer_folds():
    X, y = simulate().X, np.r_[np.arange(40) % 3, np.arange(20) % 4]
    outer = [(np.arange(30), np.arange(30, 40)), (np.arange(55), np.arange(55, 60))]
    found = jaxreg.nested_cross_validate(
        X, y, ALPHAS, outer_folds=outer, folds=3, loss="multinomial"
    )
    assert [cv.best.classes for cv in found.inner] == [(0, 1, 2), (0, 1, 2, 3)]
    assert all(cv.fold_converged.all() for cv in found.inner)


WINDOWS = [(np.arange(20), np.arange(20, 25)), (np.arange(55), np.arange(55, 60))]


@pytest.mark.parametrize(
    ("x_jump", "y_jump", "traced"),
    [(1e13, 1e13, False), (1e13, 0, False), (0, 1e13, False), slow(1e6, 1e6, True)],
)
def test_a_later_jump_in_the_data_costs_an_earlier_outer_fold_no_digits(x_jump, y_jump, traced):
    model, late = simulate(standardize=True), np.arange(60) >= 25
    X, y = model.X + x_jump * np.outer(late, np.eye(6)[0]), model.y + y_jump * late

    def first_path(X, y):
        return nested(model.but(X=X, y=y), 5, outer_folds=WINDOWS, tol=None).inner[0].path

    with jax.enable_x64(False):
        path = (jax.jit(first_path) if traced else first_path)(X, y)
    early = model.rows(np.arange(20))
    assert path.alpha[0] == pytest.approx(early.alpha_max(), rel=1e-5 if traced else 1e-10)
    np.testing.assert_allclose(path.coef[2], early.solve(float(path.alpha[2]))[0], atol=1e-4)


def test_an_outer_fold_with_a_constant_y_has_no_grid_of_rounding_errors():
    model = simulate()
    y = np.where(np.arange(60) < 25, 0, np.abs(model.y) + 1)
    assert nested(model.but(y=y), 5, outer_folds=WINDOWS).inner[0].path.alpha[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("trend", "sizes"), [(0, [10]), (100, [5, 5])])
def test_tall_outer_folds_of_unlike_spread_take_turns(batches, trend, sizes):
    model = simulate("logistic", n=12_000, p=48, standardize=True)
    model.X[:, -1] += np.linspace(0, trend, 12_000)
    outer = TimeSeriesSplit(2, test_size=4500)
    assert nested(model, outer_folds=outer, folds=4, tol=None).inner[0].fold_converged.all()
    assert batches == sizes


def test_any_outer_fold_may_warn_of_its_scales():
    model = simulate()
    X = model.X * np.where((OUTER == 0)[:, None], [1e6, 1, 1, 1, 1, 1], 1)
    with pytest.warns(UserWarning, match="spread of column 0"):
        nested(model.but(X=X), 5, standardize=None)


def test_each_outer_fold_warns_of_its_own_unconverged_fits():
    with pytest.warns(jaxreg.ConvergenceWarning) as caught:
        nested(simulate("poisson"), max_iter=1)
    n_fits = (1 + len(set(INNER))) * len(ALPHAS)
    assert sum(f" of {n_fits} fits did not" in str(w.message) for w in caught) == len(set(OUTER))


def test_a_class_that_is_only_held_out_is_refused_before_any_fit(batches):
    y = np.r_[np.arange(56) % 2, [2] * 4]
    with pytest.raises(ValueError, match="Outer fold 2 holds out a class"):
        jaxreg.nested_cross_validate(simulate().X, y, outer_folds=OUTER, loss="multinomial")
    assert not batches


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


@pytest.mark.slow
def test_derivatives_follow_each_outer_folds_grid():
    model = with_unlike_outer_folds(simulate())

    def error(y):
        return nested(model.but(y=y), 5).mean_error

    along = np.random.default_rng(0).normal(size=60)
    with jax.enable_x64(True):
        slope = np.asarray(jax.grad(error)(model.y)) @ along
    ahead, behind = (error(model.y + step * along) for step in (1e-6, -1e-6))
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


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
