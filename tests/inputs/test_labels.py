"""Labels keep the order that they carry, and a missing one is never a class, a fold or a group."""

import numpy as np
import pandas as pd
import pytest
import support
from namesakes import X, y
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.metrics import get_scorer, log_loss, roc_auc_score

import jaxreg
from jaxreg import linear_model, penalties

pl = pytest.importorskip("polars")

N, NULL_ALPHA = len(y), 99.0  # The null model's intercepts have a formula.
IS_CASE = y > 4.5
STATUS, STATUSES = np.where(IS_CASE, "case", "control"), ["control", "case"]
GRADES = ["low", "mid", "high"]
PLACES = np.digitize(y, [1.5, 4])
GRADE = np.array(GRADES)[PLACES]


def categorical(labels, order):
    return pd.Categorical(labels, order, ordered=True)


def enum(labels, order):
    return pl.Series(list(labels), dtype=pl.Enum(order))


each_ordered = pytest.mark.parametrize(
    "ordered",
    [
        categorical,
        enum,
        lambda *given: pd.Series(categorical(*given)),
        lambda *given: pd.CategoricalIndex(categorical(*given)),
        lambda *given: pd.DataFrame({"y": categorical(*given)}),
        lambda *given: enum(*given).to_frame("y"),
    ],
)


@each_ordered
def test_the_last_of_two_ordered_labels_is_the_event(ordered):
    fit = jaxreg.fit(X, ordered(STATUS, STATUSES), NULL_ALPHA, loss="logistic")
    assert fit.classes == ("control", "case")
    assert_allclose(fit.intercept, logit(IS_CASE.mean()), atol=1e-6)
    assert "event='case'" in repr(fit)


@each_ordered
def test_many_classes_keep_their_order_without_those_that_no_row_has(ordered):
    fit = jaxreg.fit(X, ordered(GRADE, ["none", *GRADES]), NULL_ALPHA, loss="multinomial")
    assert fit.classes == tuple(GRADES)
    assert_allclose(fit.predict(X)[0], np.bincount(PLACES) / N, atol=1e-5)


def test_categories_without_an_order_are_sorted():
    fit = jaxreg.fit(X, pd.Categorical(STATUS, STATUSES), NULL_ALPHA, loss="logistic")
    assert "event='control'" in repr(fit)


def test_new_rows_are_read_by_the_fitted_classes_whatever_their_own_order(tmp_path):
    jaxreg.fit(X, enum(STATUS, STATUSES), 0.01, loss="logistic").save(tmp_path / "fit.npz")
    fit = jaxreg.load(tmp_path / "fit.npz")
    for labels in STATUS, categorical(STATUS, STATUSES[::-1]):
        assert_allclose(fit.error(X, labels), 2 * log_loss(IS_CASE, fit.predict(X)))


def test_numbers_with_an_order_keep_it():
    fit = jaxreg.fit(X, categorical(1 - IS_CASE, [1, 0]), NULL_ALPHA, loss="logistic")
    assert_allclose(fit.intercept, logit(IS_CASE.mean()), atol=1e-6)


@pytest.mark.parametrize(("loss", "cuts"), [("logistic", [3]), ("multinomial", [1.5, 4])])
def test_intervals_are_labels(loss, cuts):
    binned = pd.cut(pd.Series(y), [-99, *cuts, 99])
    fit, by_code = (jaxreg.fit(X, b, 0.01, loss=loss) for b in (binned, np.digitize(y, cuts)))
    assert fit.classes == tuple(binned.cat.categories)
    assert_array_equal(fit.coef, by_code.coef)
    assert_array_equal(fit.classify(X), binned.cat.categories[by_code.classify(X)])
    assert fit.error(X, binned) == by_code.error(X, np.digitize(y, cuts))
    assert str(fit.classes[-1]) in repr(fit) + fit.table().to_string()


@pytest.mark.parametrize("ordered", [categorical, enum])
def test_the_factors_of_ordered_groups_are_in_their_order(ordered):
    groups, coef = ordered(np.repeat(GRADES, 2), GRADES), np.array([3, 4, 0, 0, 0, 0.0])
    penalty = penalties.GroupLasso(groups, [7, 1, 1])
    value = jaxreg.objective(coef, 0, X, X @ coef, 1, penalty=penalty)
    assert_allclose(value, 7 * np.sqrt(2) * 5)


@pytest.mark.parametrize("ordered", [categorical, enum])
def test_ordered_folds_are_in_their_order(ordered):
    named = fold_errors(ordered(np.resize(GRADES, N), GRADES))
    assert_array_equal(named, fold_errors(np.arange(N) % 3))


def fold_errors(folds):
    return jaxreg.cross_validate(X, y, [NULL_ALPHA, 0], folds=folds).fold_errors


def test_an_estimators_offset_and_bounds_are_about_the_event():
    options, offset = {"loss": "logistic", "bounds": (0, None)}, X[:, 3] / 2
    wanted = jaxreg.fit(X, IS_CASE, 0.01, offset=offset, **options)
    model = linear_model.GeneralizedLinearModel(0.01, **options)
    model.fit(X, pd.Series(categorical(STATUS, STATUSES)), offset=offset)
    assert model.result_.classes == ("control", "case")
    assert_allclose(model.result_.coef, wanted.coef, atol=1e-9)
    by_label = dict(zip(model.classes_, model.predict_proba(X, offset).T, strict=True))
    assert_allclose(by_label["case"], wanted.predict(X, offset), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        linear_model.GeneralizedLinearModel(0.01, loss="logistic"),
        linear_model.GeneralizedLinearModel(0.01, loss="multinomial"),
        linear_model.LogisticRegression(),
    ],
)
def test_scikit_learns_scorers_are_right_about_ordered_labels(model):
    status = pd.Series(categorical(STATUS, STATUSES))
    scores = model.fit(X, status).predict_proba(X)[:, list(model.classes_).index("case")]
    assert_allclose(get_scorer("roc_auc")(model, X, status), roc_auc_score(IS_CASE, scores))
    assert_allclose(get_scorer("neg_log_loss")(model, X, status), -log_loss(IS_CASE, scores))
    assert_allclose(scores.mean(), IS_CASE.mean(), atol=1e-3)


def test_an_estimators_rows_of_coefficients_follow_its_classes():
    plain, ordered = (
        linear_model.GeneralizedLinearModel(0.01, loss="multinomial", penalty="l2").fit(X, labels)
        for labels in (GRADE, enum(GRADE, GRADES))
    )
    assert ordered.result_.classes == tuple(GRADES)
    assert_allclose(ordered.coef_, plain.coef_, atol=1e-4)
    assert_array_equal(ordered.predict(X), plain.predict(X))


def with_gap(labels, gap):
    return [gap if row == 3 else label for row, label in enumerate(labels)]


@pytest.mark.parametrize(
    "holed",
    [
        lambda labels: with_gap(labels, np.nan),
        lambda labels: tuple(with_gap(labels, None)),
        lambda labels: with_gap(labels, pd.NA),
        lambda labels: with_gap(labels, pd.NaT),
        lambda labels: with_gap(labels, np.ma.masked),
        lambda labels: np.array(with_gap(labels, np.nan), object),
        lambda labels: np.array(with_gap(labels, None), np.dtypes.StringDType(na_object=None)),
        lambda labels: np.ma.array(labels, mask=np.arange(len(labels)) == 3),
        lambda labels: pd.Categorical(with_gap(labels, None)),
        lambda labels: pd.Index(with_gap(labels, None)),
        lambda labels: pd.array(with_gap(labels, None), "string"),
        lambda labels: pl.Series(with_gap(labels, None)),
    ],
)
def test_a_missing_label_is_refused_in_every_container(holed):
    grade, status, groups = (holed(list(map(str, v))) for v in (GRADE, STATUS, "aabbcc"))
    calls = [
        lambda: jaxreg.fit(X, grade, 0.1, loss="multinomial"),
        lambda: jaxreg.fit(X, status, 0.1, loss="logistic"),
        lambda: jaxreg.cross_validate(X, y, folds=grade),
        lambda: jaxreg.nested_cross_validate(X, y, outer_folds=grade),
        lambda: jaxreg.fit(X, y, 0.1, penalty=penalties.GroupLasso(groups)),
        lambda: jaxreg.tune(X, y, groups=groups),
        lambda: linear_model.LogisticRegression().fit(X, grade),
        lambda: linear_model.GeneralizedLinearModel(loss="multinomial").fit(X, grade),
    ]
    for call in calls:
        with support.compilations() as compiled, pytest.raises(ValueError, match=r"(row|column) 3"):
            call()
        assert not compiled


def test_numbers_among_text_do_not_become_text():
    with pytest.raises(TypeError, match="mixes text and numbers"):
        jaxreg.fit(X, with_gap(GRADE.tolist(), 1), 0.1, loss="multinomial")
