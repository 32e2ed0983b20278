"""Data frames give what their numbers give, keep their names, and are refused by name."""

import pickle
from datetime import date
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso
from support import refused

import jaxreg
from jaxreg import losses, penalties

pl = pytest.importorskip("polars")

N = 60
rng = np.random.default_rng(0)
COLUMNS = {
    "age": rng.normal(size=N),
    "größe (m²)": rng.normal(size=N),
    "visits": rng.integers(0, 5, N),
    "smoker": rng.random(N) < 0.5,
    "^noise.*$": rng.normal(size=N),  # polars reads such a name as a pattern.
}
NAMES = tuple(COLUMNS)
X = np.column_stack(list(COLUMNS.values())).astype(float)
Y = X @ [2, 0, -1, 3, 0] + 5 + rng.normal(size=N) / 10
FRAME = pd.DataFrame(COLUMNS)

both = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def fit_of(coef, intercept, alpha, **fields):
    alpha = np.asarray(alpha, float)
    fields = {"loss": losses.squared} | fields
    return jaxreg.Fit(np.array(coef, float), np.array(intercept, float), *[alpha] * 6, **fields)


def rows_of(table):
    return [tuple(row) for row in zip(*(table[c].to_list() for c in table.columns), strict=True)]


@both
def test_a_frame_and_series_give_the_fit_of_their_numbers(library):
    weight, offset = rng.integers(1, 4, N), rng.normal(size=N) / 10
    frame, series = library.DataFrame(COLUMNS), library.Series
    fit = jaxreg.fit(
        frame, series(Y), 0.1, sample_weight=series(weight), offset=series(offset), tol=1e-12
    )
    peer = Lasso(0.1, tol=1e-14).fit(X, Y - offset, sample_weight=weight)
    assert fit.feature_names == NAMES and isinstance(fit.coef, np.ndarray)
    assert_allclose(fit.coef, peer.coef_, atol=1e-6)
    assert_allclose(fit.predict(frame, series(offset)), peer.predict(X) + offset, atol=1e-5)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"visits": "UInt8", "smoker": pd.SparseDtype(bool)}),
        FRAME.assign(visits=[Decimal(int(v)) for v in COLUMNS["visits"]]).set_axis([7] * N),
        pl.DataFrame(COLUMNS).cast({"visits": pl.Decimal(10, 2)}),
    ],
    ids=["nullable", "objects", "sparse", "decimals and a repeated index", "polars decimals"],
)
def test_dtypes_do_not_change_the_fit_and_the_frame_is_left_alone(frame):
    before = pickle.loads(pickle.dumps(frame))
    assert_array_equal(jaxreg.fit(frame, Y, 0.1).coef, jaxreg.fit(X, Y, 0.1).coef)
    assert frame.equals(before)


def test_arrow_tables_and_columns_are_read_too():
    pa = pytest.importorskip("pyarrow")
    for frame in (FRAME.convert_dtypes(dtype_backend="pyarrow"), pa.table(COLUMNS)):
        fit = jaxreg.fit(frame, pa.chunked_array([Y]), 0.1)
        assert_array_equal(fit.coef, jaxreg.fit(X, Y, 0.1).coef)
        assert isinstance(fit.table(), type(frame))
    assert fit.table()["feature"].to_pylist() == ["(intercept)", "age", "visits", "smoker"]
    assert_allclose(fit.predict(frame.select(NAMES[::-1])), X @ fit.coef + fit.intercept)
    assert jaxreg.fit(pa.table({"c": list("ab") * 30}), Y, 0.1).feature_names == ("c=a", "c=b")


@both
def test_a_frame_of_targets_may_mix_dtypes(library):
    targets = library.DataFrame({"pay": Y, "smoker": COLUMNS["smoker"]})
    targets = targets.convert_dtypes() if library is pd else targets
    fit, plain = jaxreg.fit(X, targets, 0.1), np.column_stack([Y, X[:, 3]])
    assert_array_equal(fit.coef, jaxreg.fit(X, plain, 0.1).coef)
    assert_array_equal(fit.error(X, targets), fit.error(X, plain))


@both
def test_names_reach_every_fit_of_a_cross_validation(library):
    frame, ids = library.DataFrame(COLUMNS), support.fold_ids(N)
    alphas = [3.0, 1, 0.1, 0.01, 0]
    cv = jaxreg.cross_validate(frame, Y, alphas, folds=library.Series(np.array(list("abcd"))[ids]))
    assert_array_equal(cv.fold_errors, jaxreg.cross_validate(X, Y, alphas, folds=ids).fold_errors)
    fits = cv.path, cv.path[1], cv.best, cv.best_1se, pickle.loads(pickle.dumps(cv)).best
    assert all(fit.feature_names == NAMES for fit in fits)
    assert all(isinstance(fit.table(), library.DataFrame) for fit in fits)
    assert rows_of(cv.table()) == rows_of(cv.best.table())
    assert "nonzero=3 of 5 ['age', 'visits', 'smoker']" in repr(cv.path[2])


@both
def test_new_rows_are_matched_by_name(library):
    fit = jaxreg.fit(FRAME, Y, 0.1)
    new = library.DataFrame({"id": ["x"] * N, **dict(reversed(COLUMNS.items())), "y": Y})
    expected = X @ fit.coef + fit.intercept
    for rows in (new, X):
        assert_allclose(fit.predict(rows), expected)
        assert_allclose(fit.error(rows, library.Series(Y)), np.mean((Y - expected) ** 2))
    assert_allclose(jax.jit(lambda fit: fit.predict(new))(fit), expected, atol=1e-5)
    renamed = library.DataFrame({name.replace("age", "Age"): v for name, v in COLUMNS.items()})
    refused("lacks 1 of the 5|'age'|instead: 'Age'|to_numpy", fit.predict, renamed)


def test_names_that_are_not_text_are_matched_too():
    frame = pd.DataFrame(X)
    fit = jaxreg.fit(frame, Y, 0.1)
    assert fit.feature_names == tuple("01234")
    assert_allclose(fit.predict(frame[[4, 2, 0, 1, 3]]), X @ fit.coef + fit.intercept)
    refused("more than one column named '1'|Rename", jaxreg.fit, frame.assign(**{"1": Y}), Y, 0.1)
    refused("more than one column named 'age'", jaxreg.fit, FRAME[["age", "age"]], Y, 0.1)


@both
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([date(2020, 1, 1)] * N, "'odd'|dates"),
        (["1,5"] * (N - 1) + ["n/a"], "'odd' of X looks like numbers|'n/a' at row 59"),
        (["020", "060"] * 30, "looks like numbers|'020' at row 0|codes|categorical"),
        ([f"id{i}" for i in range(N)], "'odd' of X looks like identifiers|'id0' at row 0|Drop"),
        ([[1, 2]] * N, "'odd'|one real number"),
        ([1, 2, None] * 20, "missing value|row 2|'odd'|20 of 60 rows|Drop"),
        ([True, None] * 30, "missing value|row 1|'odd'"),
        ([None] * N, "missing value|row 0|'odd'"),
        ([1.0, np.inf] * 30, "inf at row 1|'odd'"),
        ([1e200, 0.0] * 30, "Column 'odd' of X|units"),
    ],
)
def test_a_bad_column_is_named(library, values, message):
    refused(message, jaxreg.fit, library.DataFrame(COLUMNS | {"odd": values}), Y, 0.1)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"X": pl.DataFrame(COLUMNS).lazy()}, "X.collect()"),
        ({"X": FRAME["age"]}, "X.to_frame()|one row"),
        ({"X": COLUMNS}, "X is a dict|data frame"),
        ({"y": "age"}, "y is the name of a column|X['age']"),
        ({"X": FRAME[[]]}, "X is empty"),
        ({"y": pd.Series([1, None] * 30, dtype="Int64", name="pay")}, "y|row 1 of 'pay'|30 in"),
        ({"y": pl.Series("kind", ["a", None] * 30), "loss": "logistic"}, "y|missing|'kind'"),
        ({"y": pl.Series("kind", ["a", "b"] * 30)}, "y has 'a'|'kind'|loss='logistic'"),
        ({"y": pd.Series(["1.5"] * 59 + ["?"])}, "y has '?' at row 59"),
        ({"sample_weight": pl.Series("w", [1, None] * 30)}, "sample_weight|row 1 of 'w'"),
        ({"folds": pd.Series([pd.Timestamp(0), pd.Timestamp(9), pd.NaT] * 20)}, "folds|row 2"),
    ],
)
def test_other_mistakes_with_frames_and_series_are_refused(bad, message):
    refused(message, jaxreg.cross_validate, **{"X": FRAME, "y": Y} | bad)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset", "folds"])
@pytest.mark.parametrize(
    "labels", [np.arange(N)[::-1], np.arange(N) + 1], ids=["turned", "shifted"]
)
def test_indexes_that_pair_rows_otherwise_are_refused(argument, labels):
    frame = FRAME if labels.min() == 0 else FRAME.set_axis(labels + 1)
    given = {"y": Y, argument: pd.Series(np.arange(N) % 4, labels)}
    remedy = f"{argument}.loc[X.index]" if labels.min() == 0 else "do not match one to one"
    message = f"X and {argument} have different indexes|row 0|{remedy}|to_numpy"
    refused(message, jaxreg.cross_validate, frame, **given)


def test_indexes_are_compared_among_series_and_on_new_rows():
    y, fit = pd.Series(Y), jaxreg.fit(FRAME, Y, 0.1)
    refused("y and offset have different", jaxreg.fit, X, y, 0.1, offset=y[::-1])
    refused("X and y have different", fit.error, FRAME, y[::-1])
    refused("X and offset have different", fit.predict, FRAME, y[::-1])
    refused("X and y have different", jaxreg.objective, fit.coef, 0, FRAME, y[::-1], 0.1)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (np.arange(N), 2 * np.arange(N)),  # As after X has been through a scaler.
        (np.arange(N)[::-1], np.arange(N)[::-1]),
        ([np.nan, *range(1, N)], pd.array([None, *range(1, N)], "Float64").astype(float)),
    ],
)
def test_indexes_that_do_not_conflict_pair_rows_by_position(rows, labels):
    fit = jaxreg.fit(FRAME.set_axis(rows), pd.Series(Y, labels), 0.1)
    assert_array_equal(fit.coef, jaxreg.fit(X, Y, 0.1).coef)


def test_values_for_each_column_must_not_be_labelled_in_another_order():
    factor = pd.Series([1, 1, 2, 3, 1.0], NAMES)
    fit = jaxreg.fit(FRAME, Y, 0.1, penalty=penalties.L1(factor))
    assert_array_equal(fit.coef, jaxreg.fit(X, Y, 0.1, penalty=penalties.L1(factor.values)).coef)
    turned = factor[::-1]
    refused("factor|'age'|.loc[X.columns]", jaxreg.fit, FRAME, Y, 1, penalty=penalties.L1(turned))
    refused("bounds|'age'", jaxreg.fit, FRAME, Y, 0.1, bounds=(0, turned))


def test_the_warning_about_scales_names_the_columns():
    with pytest.warns(UserWarning, match="column 'age' is .* column 'smoker'"):
        jaxreg.fit(FRAME.assign(age=1e4 * X[:, 0]), Y, 0.1)


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_a_table_lists_what_is_not_zero(backend):
    def table(*arguments, **fields):
        found = fit_of(*arguments, **fields).table(backend)
        assert type(found).__module__.startswith(backend)
        return [tuple(found.columns), *rows_of(found)]

    assert table([0, -2, 3], 1, 0.5, feature_names=("a", "b", "=c")) == [
        ("feature", "coef"),
        ("(intercept)", 1),
        ("b", -2),
        ("=c", 3),
    ]
    assert table([0, 0], 0, 0.5) == [("feature", "coef")]
    coef, alpha = np.zeros((2, 3, 2, 4)), np.arange(12).reshape(2, 3, 2)
    coef[1, 2, 0, 3] = 7
    assert table(coef, 0 * alpha, alpha, _has_penalties=True, _has_targets=True) == [
        ("penalty", "index", "target", "alpha", "feature", "coef"),
        (1, 2, 0, 10, "x3", 7),
    ]
    joint = [[[0, 1], [0, 0], [0, -1]]], [[0, 0, 0]], [0.5]
    assert table(*joint, loss=losses.multinomial, classes=("a", "b", "c")) == [
        ("index", "alpha", "class", "feature", "coef"),
        (0, 0.5, "a", "x1", 1),
        (0, 0.5, "c", "x1", -1),
    ]
    assert table(*joint)[::2] == [
        ("index", "alpha", "target", "feature", "coef"),
        (0, 0.5, 2, "x1", -1),
    ]


def test_a_table_is_refused_under_a_trace_or_for_an_unknown_library():
    fit = fit_of([1, 2], 0, 0.5)
    refused("backend is 'excel'|'pandas'", fit.table, "excel")
    refused("table cannot run under jit", jax.jit(lambda fit: fit.table()), fit)
