"""Fold errors against separate fits, and the choice that is made from them."""

import jax.numpy as jnp
import numpy as np
import pytest
import support
from fold_fits import fit_folds
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, assert_optimal, mean_response, pairs_of, simulate
from sklearn import linear_model, model_selection
from sklearn.metrics import roc_auc_score
from support import ALPHAS, N_FOLDS, fold_ids

import jaxreg
from jaxreg.selection.choice import choose_lanes
from jaxreg.selection.folds import as_splits

IDS = fold_ids(60)
WEIGHT = np.random.default_rng(0).uniform(0.2, 3, 60)


def assert_errors_match(cv, model, pairs, metric=None):
    """For a `cv` made with `tol=1e-10`. Errors move with the root of the objective's."""
    assert cv.fold_converged.all()
    assert_allclose(cv.fold_errors, model.fold_errors(cv.path.alpha, pairs, metric), rtol=1e-4)


def held_out_rows(model, seed):
    """A flag for each fold and row, when `folds` is a count."""
    splits = as_splits(N_FOLDS, seed, model.y, np.ones(len(model.y)))
    return np.array([~splits.training_counts(fold) for fold in range(N_FOLDS)])


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_fold_errors_match_separate_fits(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio)
    cv = support.cross_validate(model, tol=1e-10)
    assert_errors_match(cv, model, pairs_of(IDS))
    assert_optimal(model, cv.path, tol=1e-10)


@pytest.mark.parametrize("loss", LOSSES)
def test_every_option_reaches_the_folds(loss):
    options = {"weight": WEIGHT, "offset": np.sin(np.arange(60)), "factor": [1, 0, 2, 1, 1, 3]}
    model = simulate(loss, l1_ratio=0.7, standardize=True, lower=-0.4, **options)
    model = model.but(X=model.X * [1, 3, 0.1, 10, 1, 1] + 5)
    assert_errors_match(support.cross_validate(model, tol=1e-10), model, pairs_of(IDS))


@pytest.mark.parametrize("loss", LOSSES)
def test_folds_meet_the_default_tolerance(loss):
    model = simulate(loss, p=12, l1_ratio=0.9)
    paths = fit_folds(model.X, model.y, 5, folds=IDS, **model.keywords)
    for place, path in enumerate(paths):
        assert_optimal(model.rows(place - 1 != IDS), path)


def test_the_default_call_matches_scikit_learn():
    model, folds = simulate(n=100, p=12), model_selection.KFold(10)
    peer = linear_model.LassoCV(cv=folds, tol=1e-12, max_iter=10**5).fit(model.X, model.y)
    cv = jaxreg.cross_validate(model.X, model.y, folds=folds)
    assert_allclose(cv.fold_errors, peer.mse_path_.T, rtol=1e-6)
    assert cv.best.alpha == pytest.approx(peer.alpha_)
    assert_allclose(cv.best.coef, peer.coef_, atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_time_series_splits_train_only_on_the_past(loss):
    model = simulate(loss, n=100, l1_ratio=0.5, standardize=True)
    splitter = model_selection.TimeSeriesSplit(N_FOLDS, gap=3, test_size=15, max_train_size=50)
    cv = support.cross_validate(model, folds=splitter, tol=1e-10)
    assert_errors_match(cv, model, list(splitter.split(model.X)))


def test_pairs_may_leave_gaps_overlap_and_repeat_rows():
    model, rng = simulate(weight=WEIGHT), np.random.default_rng(3)
    pairs = [(rng.integers(60, size=50), rng.integers(45, size=size)) for size in (5, 20, 9, 30)]
    cv = support.cross_validate(model, folds=iter(pairs), keep=True)
    assert_errors_match(cv, model, pairs)

    sums, counts = np.zeros(60), np.zeros(60)
    for train, test in pairs:
        coef, intercept = model.rows(train).solve(ALPHAS[2])
        np.add.at(sums, test, model.X[test] @ coef + intercept)
        np.add.at(counts, test, 1)
    assert_allclose(cv.out_of_fold[2], sums / np.where(counts > 0, counts, np.nan), atol=1e-7)


@pytest.mark.parametrize(
    "folds",
    [
        IDS.tolist(),
        10.5 * IDS - 7,
        np.array(list("abcd"))[IDS],
        [b"abcd"[k : k + 1] for k in IDS],
        jnp.asarray(IDS),
        pairs_of(IDS),
        [(k != IDS, k == IDS) for k in range(N_FOLDS)],
        model_selection.PredefinedSplit(IDS),
    ],
    ids=["list", "floats", "text", "bytes", "jax", "pairs", "masks", "splitter"],
)
def test_every_way_to_name_the_same_folds_gives_the_same_result(folds):
    model = simulate()
    support.assert_same(support.cross_validate(model, folds=folds), support.cross_validate(model))


def test_a_count_deals_rows_out_evenly_by_the_seed():
    model = simulate(n=62)
    held_out = held_out_rows(model, seed=7)
    assert_array_equal(held_out.sum(0), 1)
    assert sorted(held_out.sum(1)) == [15, 15, 16, 16]
    assert np.any(held_out != held_out_rows(model, seed=8))
    cv = support.cross_validate(model, folds=N_FOLDS, seed=7)
    assert_errors_match(cv, model, pairs_of(held_out.argmax(0)))


@pytest.mark.parametrize("seed", range(5))
def test_a_count_stratifies_classes(seed):
    model = simulate("logistic").but(y=(np.arange(60) < 8) * 1.0)
    assert_array_equal(held_out_rows(model, seed=seed) @ model.y, 2)
    # The null model scores the same on every fold only if each has the same share of positives.
    cv = support.cross_validate(model, 1e3 * ALPHAS, folds=N_FOLDS, seed=seed)
    assert_allclose(cv.fold_errors, model.deviance(np.zeros(6), np.log(8 / 52)))


def worst_miss(eta, y, weight):
    return jnp.max(jnp.abs(y - eta) * (weight > 0))


def mae_of(loss):
    return lambda eta, y, v: v @ np.abs(y - mean_response(loss, eta))


@pytest.mark.parametrize(
    ("loss", "metric", "expected"),
    [
        *[(loss, "mae", mae_of(loss)) for loss in LOSSES],
        ("logistic", "misclassification", lambda eta, y, v: v @ ((eta > 0) != y)),
        ("logistic", "auc", lambda eta, y, v: 1 - roc_auc_score(y, eta, sample_weight=v)),
        ("squared", worst_miss, lambda eta, y, v: np.abs(y - eta).max()),
    ],
)
def test_metric_matches_its_definition(loss, metric, expected):
    model = simulate(loss, weight=WEIGHT)
    alphas = np.r_[10, ALPHAS[1:]]  # The null model ties every pair of rows.
    cv = support.cross_validate(model, alphas, metric=metric, tol=1e-10)
    assert_allclose(cv.fold_errors, model.fold_errors(alphas, pairs_of(IDS), expected), atol=1e-5)

    found = cv.path.error(model.X, model.y, metric, sample_weight=WEIGHT)
    etas = cv.path.coef @ model.X.T + cv.path.intercept[:, None]
    assert_allclose(found, [expected(eta, model.y, WEIGHT / WEIGHT.sum()) for eta in etas])


def test_summary_weights_folds_by_their_rows():
    model, ids = simulate(p=14, weight=WEIGHT), np.repeat(range(4), [5, 10, 20, 25])
    alphas = np.geomspace(0.25, 0.04, 5)
    cv = support.cross_validate(model, alphas, folds=ids)
    errors, share = model.fold_errors(alphas, pairs_of(ids)), np.bincount(ids, WEIGHT)
    mean = np.average(errors, 0, share)
    std = np.sqrt(np.average((errors - mean) ** 2, 0, share) / (N_FOLDS - 1))
    assert_allclose([cv.mean_error, cv.std_error], [mean, std], rtol=1e-6)
    assert cv.best_index == mean.argmin()
    support.assert_same(cv.best, cv.path[mean.argmin()])
    within = mean <= mean.min() + std[mean.argmin()]
    assert cv.best_1se.alpha == alphas[within].max() > cv.best.alpha


@pytest.mark.parametrize(
    ("errors", "best", "best_1se"),
    [
        ([[1, 1, 2], [1, 1, 2]], 1, 1),
        ([[1, 1 + 1e-15, 2], [1, 1, 2]], 1, 1),
        ([[1, 2.5, 9], [3, 2.5, 9]], 0, 1),
        ([[np.nan, np.inf, 5], [0, 0, 5]], 2, 2),
    ],
)
def test_ties_go_to_the_larger_alpha_and_failures_lose(errors, best, best_1se):
    summary = np.array([0.1, 3.0, 1.0]), np.mean(errors, 0), np.abs(np.subtract(*errors)) / 2
    assert choose_lanes(*(a[None, :, None] for a in summary))[1:] == (best, best_1se)


def test_results_follow_the_order_of_the_alphas():
    model, order = simulate("logistic"), [3, 0, 4, 1, 2]
    cv, mixed = (support.cross_validate(model, a, keep=True) for a in (ALPHAS, ALPHAS[order]))
    assert_array_equal(mixed.fold_errors, cv.fold_errors[:, order])
    assert_array_equal(mixed.out_of_fold, cv.out_of_fold[order])
    assert mixed.path.alpha[mixed.best_index] == mixed.best.alpha == cv.best.alpha
    assert mixed.best_1se.alpha == cv.best_1se.alpha


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_keep_gives_each_row_its_held_out_predictor(loss):
    model = simulate(loss, offset=np.cos(np.arange(60)))
    assert support.cross_validate(model).out_of_fold is None
    cv = support.cross_validate(model, keep=True, tol=1e-10)
    for train, test in pairs_of(IDS):
        expected = [model.rows(test).eta(*model.rows(train).solve(alpha)) for alpha in ALPHAS]
        assert_allclose(cv.out_of_fold[:, test], np.array(expected, float), atol=1e-4)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_each_target_gets_its_own_alpha(n_targets):
    model = simulate()
    Y = np.column_stack([model.y, 10 * np.roll(model.y, 7)])[:, :n_targets]
    cv = support.cross_validate(model.but(y=Y), 5, keep=True)
    assert cv.best.predict(model.X).shape == (60, n_targets)
    for target in range(n_targets):
        alone = support.cross_validate(model.but(y=Y[:, target]), 5, keep=True)
        support.assert_same(cv.best[target], alone.best)
        support.assert_same(cv.best_1se[target], alone.best_1se)
        for name in ("fold_errors", "fold_converged", "std_error", "best_index", "out_of_fold"):
            assert_array_equal(getattr(cv, name)[..., target], getattr(alone, name))
