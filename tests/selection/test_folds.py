"""What splitters are handed, which folds are refused, and what the standard error counts."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import pairs_of, simulate
from scipy import sparse
from sklearn import model_selection
from storages import Sliced
from support import ALPHAS, GRID_END, fold_ids

import jaxreg
from jaxreg import losses
from jaxreg.selection.folds import as_splits, split_by
from jaxreg.selection.inner_folds import InnerFolds
from jaxreg.selection.std_error import std_error

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{GRID_END}")

MODEL, ROWS, IDS, ONES = simulate(), np.arange(60), fold_ids(60), np.ones(60)
X, y = MODEL.X, MODEL.y
PATIENT = ROWS // 3


def splits_of(folds):
    return as_splits(split_by(folds, X, y, 60, False), 0, y, ONES)


@pytest.mark.slow
def test_the_same_folds_again_leave_the_standard_error():
    errors, pairs = MODEL.fold_errors(ALPHAS, pairs_of(IDS)), pairs_of(IDS) * 3
    expected = errors.std(0) / np.sqrt(3)
    assert_allclose(support.cross_validate(MODEL, folds=pairs).std_error, expected, rtol=1e-4)
    nested = jaxreg.nested_cross_validate(X, y, ALPHAS, outer_folds=pairs, folds=4)
    assert_allclose(nested.std_error, nested.fold_errors[:4].std() / np.sqrt(3))


@pytest.mark.parametrize(
    "folds",
    [
        model_selection.RepeatedKFold(n_splits=5, n_repeats=8, random_state=0),
        model_selection.ShuffleSplit(40, test_size=0.2, random_state=0),
        model_selection.ShuffleSplit(4, test_size=0.7, random_state=0),
        [(ROWS, rows) for rows in np.random.default_rng(0).integers(60, size=(9, 30))],
    ],
    ids=["repeated", "shuffled", "large", "with repeated rows"],
)
def test_the_standard_error_is_the_spread_of_the_mean_over_new_data(folds):
    splits, by_row = splits_of(folds), np.random.default_rng(1).normal(size=(60, 4000))
    errors = by_row[splits.test_rows].mean(1)
    found = np.mean(std_error(errors, splits, ONES) ** 2)
    assert found == pytest.approx(errors.mean(0).var(), rel=0.08)


HUBER = losses.Huber(1.0)
DIRTY = y + 1e4 * np.isin(ROWS, [4, 8]) - 3e4 * (ROWS == 13)


@pytest.mark.parametrize(
    "keywords",
    [
        {"loss": HUBER},
        {"loss": HUBER, "metric": "mae"},
        pytest.param({"loss": losses.Quantile(0.3, 0.2)}, marks=pytest.mark.slow),
        pytest.param({"loss": HUBER, "folds": "loo"}, marks=pytest.mark.slow),
    ],
    ids=["huber", "mae", "quantile", "loo"],
)
def test_gross_outliers_do_not_inflate_the_standard_error(keywords):
    clean, dirty = (support.cross_validate(MODEL.but(y=b), **keywords) for b in (y, DIRTY))
    usual = clean.fold_errors.std(0) / np.sqrt(len(clean.fold_errors) - 1)
    assert_allclose(clean.std_error, usual)
    assert dirty.mean_error.min() > 100
    assert_allclose(dirty.mean_error, dirty.fold_errors.mean(0))
    assert dirty.std_error[dirty.best_index] < 2 * usual[clean.best_index]
    assert 0.3 <= dirty.best_1se.alpha / clean.best_1se.alpha <= 1 / 0.3


@pytest.mark.slow
def test_outliers_in_one_target_under_jit_and_in_outer_folds():
    def run(y):
        return support.cross_validate(MODEL.but(y=y), loss=HUBER).std_error

    both = run(np.column_stack([y, DIRTY]))
    assert_allclose(both.T, [run(y), run(DIRTY)])
    assert_allclose(jax.jit(run)(DIRTY), both[:, 1], rtol=0.1)
    nested = jaxreg.nested_cross_validate(X, DIRTY, ALPHAS, outer_folds=IDS, loss=HUBER)
    assert nested.std_error < 0.3 < 100 < nested.mean_error


class Recording:
    def __init__(self):
        self.seen = []

    def split(self, X, y=None, groups=None):
        self.seen.append((X, y))
        return pairs_of(fold_ids(len(y)))


def test_a_splitter_is_handed_the_users_data():
    frame, series, splitter = pd.DataFrame(X), pd.Series(y), Recording()
    jaxreg.cross_validate(frame, series, ALPHAS, folds=splitter)
    jaxreg.nested_cross_validate(frame, series, ALPHAS, outer_folds=splitter, folds=4)
    assert [(a is frame, b is series) for a, b in splitter.seen] == [(True, True)] * 2


def polars_frame(X):
    return pytest.importorskip("polars").DataFrame(X)


@pytest.mark.parametrize(
    "kind", [np.array, np.ndarray.tolist, pd.DataFrame, polars_frame, sparse.coo_array, Sliced]
)
def test_an_inner_splitter_is_handed_the_outer_training_rows(kind):
    splitter, series = Recording(), pytest.importorskip("polars").Series(y)
    InnerFolds(splitter, IDS, splits_of(IDS), kind(X), series, ONES).of(1, 0, y, False)
    ((rows, labels),) = splitter.seen
    assert isinstance(rows, type(kind(X))) or kind in (sparse.coo_array, Sliced)
    assert_array_equal(rows.toarray() if sparse.issparse(rows) else np.array(rows), X[IDS != 1])
    assert_array_equal(labels, y[IDS != 1])


def test_a_stratifying_splitter_takes_the_first_of_many_targets():
    Y, splitter = np.column_stack([ROWS < 8, y]), model_selection.StratifiedKFold(4)
    assert [Y[test, 0].sum() for _, test in split_by(splitter, X, Y, 60, False)] == [2] * 4


def test_a_splitter_may_count_traced_rows_but_not_read_them():
    def run(splitter):
        return jax.eval_shape(lambda X, y: split_by(splitter, X, y, 60, False), X, y > 0)

    assert len(run(model_selection.KFold(3))) == 3
    with pytest.raises(TypeError, match="close over"):
        run(model_selection.StratifiedKFold(3))


GROUPED = model_selection.GroupKFold(4)


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (jaxreg.cross_validate, {"folds": GROUPED}, r"splitter.split\(X, y, groups\)"),
        (jaxreg.tune, {"folds": GROUPED}, r"splitter.split\(X, y, groups\)"),
        (jaxreg.nested_cross_validate, {"outer_folds": GROUPED}, r"split\(X, y, groups\)"),
        (jaxreg.nested_cross_validate, {"folds": GROUPED}, "label for each row"),
        (jaxreg.nested_cross_validate, {"outer_folds": PATIENT % 2}, "belong together"),
        (jaxreg.cross_validate, {"folds": X[:, 0]}, "measurements"),
        (jaxreg.cross_validate, {"folds": itertools.repeat((ROWS, ROWS))}, "folds makes over"),
        (jaxreg.tune, {"folds": pd.Series(IDS)[::-1]}, "different indexes"),
    ],
)
def test_refusals(function, keywords, message):
    with pytest.raises(ValueError, match=message):
        function(pd.DataFrame(X), y, **keywords)


@pytest.mark.parametrize("ids", [[0, 1, np.nan], ["a", "b", np.nan], ["a", "b", None]])
@pytest.mark.parametrize("container", [list, tuple, iter, pd.Series])
def test_a_missing_id_is_no_fold(ids, container):
    with pytest.raises(ValueError, match="missing"):
        splits_of(container(ids * 20))


@pytest.mark.parametrize("make", [int, np.arange, lambda n: jnp.arange(float(n))])
def test_a_fold_for_each_row_is_for_small_data(make):
    assert len(splits_of(make(60))) == 60
    with pytest.raises(ValueError, match="'loo'"):
        as_splits(make(50_000), 0, np.zeros(50_000), np.ones(50_000))


def default_inner_folds(outer_folds):
    """Flags of the outer training rows, and of each inner fold's training and held-out rows."""
    outer = splits_of(outer_folds)
    inner = InnerFolds(None, outer_folds, outer, X, y, ONES)
    for fold in range(len(outer)):
        own, rows = inner.of(fold, 0, y, False), outer.training_counts(fold) > 0
        assert len(own) > 1
        for k in range(len(own)):
            yield rows & (own.training_counts(k) > 0), rows & (own.test_counts(k, 60) > 0)


class ByFirstColumn:
    def split(self, X, y=None, groups=None):
        order = np.argsort(X[:, 0])
        return [(order[a], order[b]) for a, b in model_selection.TimeSeriesSplit(2).split(X)]


@pytest.mark.parametrize(
    "outer_folds",
    [
        PATIENT % 3,
        PATIENT,
        model_selection.PredefinedSplit(PATIENT % 5),
        list(model_selection.GroupShuffleSplit(4, random_state=0).split(X, y, PATIENT)),
    ],
    ids=["ids", "many ids", "splitter", "pairs"],
)
def test_default_inner_folds_keep_patients_together(outer_folds):
    for train, test in default_inner_folds(outer_folds):
        assert test.any()
        assert not set(PATIENT[train]) & set(PATIENT[test])


IN_TIME = model_selection.TimeSeriesSplit(2, gap=2)


@pytest.mark.parametrize(
    ("outer_folds", "time", "gap"),
    [
        (IN_TIME, ROWS, 2),
        ([(59 - train, 59 - test) for train, test in IN_TIME.split(X)], -ROWS, 2),
        (ByFirstColumn(), X[:, 0], 0),
    ],
    ids=["splitter", "latest first", "unsorted"],
)
def test_default_inner_folds_train_only_on_the_past(outer_folds, time, gap):
    for train, test in default_inner_folds(outer_folds):
        assert time[train].max() + gap < time[test].min()


def test_default_inner_folds_are_the_other_outer_ones_or_ten_shuffled():
    def run(outer_folds, **keywords):
        return jaxreg.nested_cross_validate(X, y, ALPHAS, outer_folds=outer_folds, **keywords)

    support.assert_same(run(PATIENT % 5), run(PATIENT % 5, folds=PATIENT % 5))
    assert len(list(default_inner_folds(3))) == 3 * 10
