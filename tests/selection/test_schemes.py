"""Repeats, groups, seeds, several metrics and class weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import deviance, simulate
from sklearn import metrics, model_selection
from sklearn.utils.class_weight import compute_sample_weight
from support import ALPHAS, cross_validate, fold_ids

import jaxreg
from jaxreg.losses import Huber
from jaxreg.selection.folds import Scheme, as_splits
from jaxreg.selection.stability import halves

GROUPS = np.random.default_rng(0).integers(0, 12, 60)
ONES = np.ones(60)
pytestmark = pytest.mark.filterwarnings("ignore:.*end of the grid")


def test_repeats_are_the_folds_of_the_next_seeds_and_do_not_shrink_the_error():
    model = simulate()
    cv = cross_validate(model, folds=4, repeats=3, seed=5, keep=True)
    each = [cross_validate(model, folds=4, seed=seed, keep=True) for seed in (5, 6, 7)]
    errors = np.concatenate([own.fold_errors for own in each])
    assert_allclose(cv.fold_errors, errors, rtol=1e-8)
    assert_allclose(cv.std_error, errors.std(0) / np.sqrt(4 - 1), rtol=1e-6)
    assert_allclose(cv.out_of_fold, np.mean([own.out_of_fold for own in each], 0), atol=1e-8)


@pytest.mark.slow
def test_repeats_on_gram_matrices_give_the_reference_errors(routes):
    model = simulate(n=1_100, p=100)
    cv = cross_validate(model, [0.1], folds=2, repeats=2)
    assert "GramHessian" in str(routes())
    splits = as_splits(2, 0, model.y, np.ones(1_100), scheme=Scheme(repeats=2))
    for fold, error in enumerate(cv.fold_errors[:, 0]):
        train = splits.training_counts(fold)
        own = support.fit(model.rows(train), 0.1)
        assert_allclose(error, np.mean((model.y - own.predict(model.X))[~train] ** 2), rtol=1e-4)


def test_groups_stay_together_and_rare_ones_are_spread():
    y = 1.0 * (np.isin(GROUPS, [0, 3, 4, 7]) & (np.arange(60) % 2 == 0))
    splits = as_splits(4, 0, y, ONES, scheme=Scheme(GROUPS, repeats=3))
    for fold in range(12):
        test = splits.test_counts(fold, 60)
        assert len(set(GROUPS[test])) == 3 and not set(GROUPS[test]) & set(GROUPS[~test])
        assert y[test].any()
    assert len({tuple(ids) for ids in splits.fold_of}) == 3


def test_groups_may_be_text_and_reach_a_splitter():
    model, names = simulate(), pd.Series([f"site {k:02}" for k in GROUPS])
    by_number = cross_validate(model, folds=4, groups=GROUPS)
    assert_array_equal(
        cross_validate(model, folds=4, groups=names).fold_errors, by_number.fold_errors
    )
    splitter = model_selection.GroupKFold(4)
    expected = cross_validate(model, folds=splitter.split(model.X, model.y, GROUPS))
    assert_array_equal(
        cross_validate(model, folds=splitter, groups=names).fold_errors, expected.fold_errors
    )
    for folds in "loo", None:
        left_out = cross_validate(model, folds=folds, groups=GROUPS % 4).fold_errors
        assert_allclose(
            np.sort(left_out, 0), np.sort(cross_validate(model, folds=GROUPS % 4).fold_errors, 0)
        )


def test_nested_folds_keep_groups_together():
    """Each column is one group's indicator, so it predicts only rows of a group it has seen."""
    X, y = (
        1.0 * (GROUPS[:, None] == np.arange(12)),
        np.random.default_rng(1).normal(size=12)[GROUPS],
    )
    given = {"outer_folds": 3, "folds": 3}
    leaky = jaxreg.nested_cross_validate(X, y, ALPHAS, **given)
    honest = jaxreg.nested_cross_validate(X, y, ALPHAS, groups=GROUPS, **given)
    assert leaky.mean_error < 0.3 * y.var() < y.var() < honest.mean_error
    assert all(cv.mean_error.min() > 0.3 * y.var() for cv in honest.inner)


def test_nested_losses_and_metrics_equal_separate_calls():
    model, losses = simulate("huber"), [Huber(), "squared"]
    given = model.X, model.y, ALPHAS
    folds = {"outer_folds": 3, "folds": 3}
    both = jaxreg.nested_cross_validate(*given, loss=losses, metric=["deviance", "mae"], **folds)
    assert both.fold_errors.shape == (3, 2) and len(both.table()) == 6
    for own, loss in zip(both, losses, strict=True):
        alone = jaxreg.nested_cross_validate(*given, loss=loss, **folds)
        assert_allclose(own.fold_errors, alone.fold_errors, rtol=1e-5)
        assert_allclose(own.std_error, alone.std_error, rtol=1e-4)
        test = as_splits(3, 0, model.y, ONES).test_counts(0, 60)
        residuals = (model.y - own.inner[0].predict(model.X))[test]
        assert_allclose(own.by_metric["mae"].fold_errors[0], np.abs(residuals).mean())


def test_halves_take_whole_groups():
    drawn = halves(10, 0, np.arange(60.0), ONES, False, GROUPS)
    for fold in range(10):
        inside = drawn.training_counts(fold)
        assert len(set(GROUPS[inside])) == 6 == len(set(GROUPS[~inside]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The bound on false")
def test_stability_keeps_its_bound_on_clustered_noise():
    groups, counts = np.arange(200) // 10, []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y = np.split(
            rng.normal(size=(20, 61))[groups] + 0.2 * rng.normal(size=(200, 61)), [60], 1
        )
        given = X, y[:, 0], 20
        found = (
            jaxreg.stability_selection(*given, subsamples=40, groups=own) for own in (None, groups)
        )
        counts.append([own.selected.sum() for own in found])
    by_rows, by_groups = np.mean(counts, 0)
    assert by_groups <= 1 < by_rows


@pytest.mark.parametrize("folds", [fold_ids(60), "loo"], ids=["ids", "loo"])
def test_several_metrics_equal_separate_calls_and_the_first_chooses(folds):
    model = simulate()

    def mae(eta, y, weight):
        return jnp.max(jnp.abs(eta - y) * (weight > 0))

    listed, given = ["mae", "deviance", mae], {"folds": folds, "penalty": jaxreg.penalties.L2()}
    cv = cross_validate(model, 100 * ALPHAS[::-1] - 0.29, metric=listed, **given)
    assert cv.metric == ("mae", "deviance", "mae_2")
    for name, metric in zip(cv.metric, listed, strict=True):
        own = cross_validate(model, cv.path.alpha, metric=metric, **given)
        assert_allclose(cv.by_metric[name].fold_errors, own.fold_errors, rtol=1e-10)
        assert_allclose(cv.error_table()[f"std_{name}"], own.std_error, rtol=1e-8)
    assert cv.best_index == cv.by_metric["mae"].mean_error.argmin()
    assert_array_equal(cv.mean_error, cv.by_metric["mae"].mean_error)


def test_balanced_weights_come_from_each_folds_own_rows():
    model, ids = simulate("logistic"), fold_ids(60)
    model = model.but(y=model.y * ((ids == 0) | (np.arange(60) % 3 == 0)))
    cv = cross_validate(model, class_weight="balanced", metric=["deviance", "auc"], tol=1e-10)
    for fold in range(4):
        train, test = model.rows(ids != fold), model.rows(ids == fold)
        path = support.fit_path(
            train.but(weight=compute_sample_weight("balanced", train.y)), tol=1e-10
        )
        eta = path.linear_predictor(test.X)
        assert_allclose(
            cv.fold_errors[fold], [deviance("logistic", own, test.y) for own in eta], rtol=1e-4
        )
        auc = metrics.roc_auc_score(test.y, eta[-1])
        assert_allclose(1 - cv.by_metric["auc"].fold_errors[fold, -1], auc)
    weighted = model.but(weight=compute_sample_weight("balanced", model.y))
    from_reference = [weighted.minimum(alpha) for alpha in ALPHAS]
    assert_allclose(cv.path.objective, from_reference, rtol=1e-8)
    found = jaxreg.information_criteria(cv.path, model.X, model.y)
    expected = jaxreg.information_criteria(
        support.fit_path(weighted), model.X, model.y, sample_weight=weighted.weight
    )
    assert_allclose(found.aic, expected.aic, rtol=1e-3)


def test_class_weights_go_by_label():
    model = simulate("logistic")
    fit = support.fit(model.but(y=np.where(model.y, "ill", "well")), 0.03, class_weight={"ill": 3})
    assert fit.class_weight == {"ill": 3, "well": 1}
    assert_allclose(fit.objective, model.but(weight=1 + 2 * model.y).minimum(0.03), rtol=1e-6)


def test_the_auc_uses_fewer_folds_for_few_rare_rows_unless_a_count_is_given():
    model = simulate("logistic").but(y=1.0 * (np.arange(60) < 4))
    assert len(cross_validate(model, folds=None, metric="auc").fold_errors) == 4
    with pytest.raises(ValueError, match="needs both classes"):
        cross_validate(model, folds=10, metric="auc")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["seeds", "keys", "grouped seeds", "ids"])
@jax.enable_x64(True)
def test_folds_under_vmap_equal_plain_calls(kind):
    model, given = (
        simulate(),
        {"folds": 3, "repeats": 2, "groups": GROUPS if "grouped" in kind else None},
    )
    values = jax.random.split(jax.random.key(0)) if kind == "keys" else jnp.array([3, 8])
    if kind == "ids":
        values = jnp.array([7 * (GROUPS % 3), np.arange(60) % 4, np.arange(60) % 5])

    def run(value, **room):
        own = {"folds": value, **room} if kind == "ids" else given | {"seed": value}
        return cross_validate(model, keep=True, **own)

    batch = jax.jit(jax.vmap(lambda value: run(value, n_folds=4)))(values)
    for own, value in zip(batch[:2], values, strict=False):
        plain = run(value)
        assert_allclose(own.fold_errors[: len(plain.fold_errors)], plain.fold_errors, rtol=1e-6)
        assert_allclose(own.std_error, plain.std_error, rtol=1e-5)
        assert_allclose(own.out_of_fold, plain.out_of_fold, atol=1e-6)
        assert own.best_index == plain.best_index
    if kind == "ids":  # One has a fold to spare, and one a fold too many.
        assert np.isnan(batch[0].fold_errors[3]).all() and not batch[2].path.converged.any()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"repeats": 2}, "folds are fixed"),
        ({"folds": 3, "repeats": 0}, "at least 1"),
        ({"folds": 3, "n_folds": 3}, "pass folds"),
        ({"n_folds": 3}, "folds makes 4"),
        ({"groups": GROUPS}, "others of its group"),
        ({"folds": 13, "groups": GROUPS}, "12 groups"),
        ({"folds": None, "groups": np.zeros(60)}, "1 groups"),
        ({"folds": 3, "groups": np.arange(6)}, "one label for each row"),
        ({"folds": 3, "groups": [None, *"ab"] * 20}, "missing"),
        ({"folds": 3, "seed": 0.5}, "one JAX key"),
        ({"class_weight": {2: 1}}, "classes of y"),
        ({"class_weight": {1: -1}}, "positive"),
        ({"class_weight": "even"}, "'balanced'"),
        ({"class_weight": "balanced", "loss": "squared"}, "sample_weight"),
        ({"class_weight": "balanced", "folds": "loo"}, "as a count"),
    ],
)
def test_refusals_come_before_compiling(keywords, message):
    with support.compilations() as compiled, pytest.raises((ValueError, TypeError), match=message):
        cross_validate(simulate("logistic"), **keywords)
    assert not compiled
