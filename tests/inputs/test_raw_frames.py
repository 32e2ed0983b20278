"""Text, categories and gaps give the fit of indicators that were made by hand."""

import io
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso
from support import refused

import jaxreg
from jaxreg import penalties

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
both = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])

N = 60
rng = np.random.default_rng(0)
AGE, DOSE = rng.normal(size=(2, N))
TOWN, SEX = rng.choice(["Rye", "Ayr", "Ely"], N), rng.choice(["m", "f"], N)
COLUMNS = {"age": AGE, "town": TOWN.tolist(), "dose": DOSE, "sex": SEX.tolist()}
FRAME = pd.DataFrame(COLUMNS)
NAMES = "age", "town=Ayr", "town=Ely", "town=Rye", "dose", "sex=f", "sex=m"
FULL = np.c_[AGE, TOWN[:, None] == ["Ayr", "Ely", "Rye"], DOSE, SEX[:, None] == ["f", "m"]]
Y = FULL @ [2, 0, 1, -2, -1, 0, 0] + 5 + rng.normal(size=N) / 3
WITHOUT_BASELINES = [0, 2, 3, 4, 6]


def least_squares(X, y=Y):
    return np.linalg.lstsq(np.c_[np.ones(len(X)), X], y)[0][1:]


def with_gaps(values, rows):
    return [None if row in rows else value for row, value in enumerate(values)]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"town": object, "sex": "category"}),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"town": pl.Categorical, "sex": pl.Enum(["f", "x", "m"])}),
    ],
    ids=["text", "objects and categories", "polars text", "polars categories and enums"],
)
def test_each_level_has_an_indicator(frame):
    fit, peer = jaxreg.fit(frame, Y, 0.05, tol=1e-12), Lasso(0.05, tol=1e-14).fit(FULL, Y)
    assert fit.feature_names == NAMES
    assert_allclose(fit.predict(frame), peer.predict(FULL), atol=1e-6)
    assert isinstance(fit.table(), type(frame))


def test_without_a_penalty_the_first_level_is_the_baseline():
    fit = jaxreg.fit(FRAME, Y, 0)
    assert fit.feature_names == tuple(NAMES[j] for j in WITHOUT_BASELINES)
    assert_allclose(fit.coef, least_squares(FULL[:, WITHOUT_BASELINES]))
    assert "baselines=['town=Ayr', 'sex=f']" in repr(fit)
    assert_allclose(jaxreg.objective(fit.coef, fit.intercept, FRAME, Y, 0), fit.objective)
    chosen = FRAME.assign(town=pd.Categorical(TOWN, ["Rye", "Ely", "Ayr"]))
    assert jaxreg.fit(chosen, Y, 0).feature_names[1:3] == ("town=Ely", "town=Ayr")
    assert jaxreg.fit(FRAME, Y, 0, fit_intercept=False).feature_names == (*NAMES[:5], "sex=m")


@pytest.mark.parametrize(
    "factor",
    [
        {"town": 0, "dose": 2},
        [1, 0, 2, 1],
        [1, 0, 0, 0, 2, 1, 1],
        [1, 0, 0, 2, 1, 1],
        pd.Series({"dose": 2, "town": 0}),
    ],
    ids=["by name", "by source", "by indicator", "as a fit keeps it", "a short series"],
)
def test_an_unpenalized_column_has_a_baseline(factor):
    fit = jaxreg.fit(FRAME, Y, 0.1, penalty=penalties.L1(factor))
    assert fit.feature_names == (NAMES[0], *NAMES[2:])
    assert_array_equal(fit.penalty.factor, [1, 0, 0, 2, 1, 1])
    by_hand = jaxreg.fit(np.delete(FULL, 1, 1), Y, 0.1, penalty=penalties.L1([1, 0, 0, 2, 1, 1]))
    assert_array_equal(fit.coef, by_hand.coef)


@pytest.mark.parametrize(
    ("penalty", "groups", "factor"),
    [
        (penalties.GroupLasso(), [0, 1, 1, 1, 2, 3, 3], 1),
        (penalties.GroupLasso(factor={"sex": 3}), [0, 1, 1, 1, 2, 3, 3], [1, 1, 1, 3]),
        (
            penalties.GroupLasso({"who": ["age", "sex"]}, {"who": 2}),
            [0, 1, 1, 1, 2, 0, 0],
            [2, 1, 1],
        ),
        (penalties.GroupLasso({"age": "a", "dose": "a"}), [0, 1, 1, 1, 0, 2, 2], 1),
        (penalties.GroupLasso(list("abab")), [0, 1, 1, 1, 0, 1, 1], 1),
    ],
)
def test_groups_follow_the_source_columns(penalty, groups, factor):
    copy = jax.tree.map(lambda leaf: leaf, pickle.loads(pickle.dumps(penalty)))
    fit = jaxreg.fit(FRAME, Y, 0.1, penalty=copy)
    by_hand = jaxreg.fit(FULL, Y, 0.1, penalty=penalties.GroupLasso(groups, factor))
    assert_allclose(fit.coef, by_hand.coef, atol=1e-12)


def test_bounds_go_by_name_and_spare_the_indicator_of_gaps():
    frame = FRAME.assign(dose=with_gaps(DOSE, range(0, N, 5)))
    gaps = np.arange(N) % 5 == 0
    X = np.c_[FULL[:, [0, 2, 3]], np.where(gaps, np.median(DOSE[~gaps]), DOSE), gaps, FULL[:, 6]]
    y, lower = Y - 3 * gaps, [-np.inf, -1, -1, 0, -np.inf, -np.inf]
    peer = lsq_linear(X - X.mean(0), y - y.mean(), (lower, np.inf), "bvls").x
    for bounds in {"dose": (0, None), "town": (-1, None)}, ([None, -1, 0, None], None):
        fit = jaxreg.fit(frame, y, 0, missing="fill", bounds=bounds)
        assert_allclose(fit.coef, peer, atol=1e-6)
    assert fit.coef[3] == 0 and fit.coef[4] < -2 and fit.feature_names[4] == "dose=(missing)"


def test_names_serve_arrays_too():
    named = jaxreg.fit(FULL, Y, 0.1, penalty=penalties.L1({0: 0, "x4": 2}), bounds={-1: (0, 0)})
    assert_array_equal(named.penalty.factor, [0, 1, 1, 1, 2, 1, 1])
    assert_array_equal(named.bounds[1], [np.inf] * 6 + [0])


def test_a_scalar_offset_is_every_rows():
    fit = jaxreg.fit(FRAME, Y, 0, offset=2.0)
    assert_allclose(fit.intercept, jaxreg.fit(FRAME, Y, 0).intercept - 2)
    assert_allclose(fit.predict(FRAME, 3), fit.predict(FRAME, np.full(N, 3)))


@both
def test_gaps_are_filled_only_on_request(library, tmp_path):
    town = ["  " if row == 9 else own for row, own in enumerate(with_gaps(TOWN.tolist(), [1, 2]))]
    frame = library.DataFrame(COLUMNS | {"age": with_gaps(AGE, [2, 3, 4]), "town": town})
    refused("missing value|row 1 of 'town'|5 of 60 rows|missing='fill'", jaxreg.fit, frame, Y, 0)
    no_age, no_town = np.isin(np.arange(N), [2, 3, 4]), np.isin(np.arange(N), [1, 2, 9])
    age = np.where(no_age, np.median(AGE[~no_age]), AGE)
    X = np.c_[age, no_age, FULL[:, 2:4] * ~no_town[:, None], no_town, DOSE, FULL[:, 6]]
    jaxreg.fit(frame, Y, 0, missing="fill").save(tmp_path / "fit.npz")
    fit = jaxreg.load(tmp_path / "fit.npz")
    assert fit.feature_names[1:5] == ("age=(missing)", "town=Ely", "town=Rye", "town=(missing)")
    assert_allclose(fit.coef, least_squares(X))
    row = library.DataFrame(
        {"sex": ["m"], "dose": [None], "town": [None], "age": [None], "id": [7]}
    )
    expected = [age[2], 1, 0, 0, 1, np.median(DOSE), 1] @ fit.coef + fit.intercept
    assert_allclose(fit.predict(row), [expected])


def test_weights_act_as_repeated_rows_in_levels_and_medians():
    frame = FRAME.assign(age=with_gaps(AGE, [2, 3]), town=["Bath", *TOWN[1:]])
    weight = np.r_[0, rng.integers(1, 4, N - 1)]
    fit = jaxreg.fit(frame, Y, 0, missing="fill", sample_weight=weight)
    rows = np.repeat(np.arange(N), weight)
    repeated = jaxreg.fit(frame.iloc[rows], Y[rows], 0, missing="fill")
    assert fit._encoding == repeated._encoding
    assert_allclose(fit.coef, repeated.coef)
    assert_allclose(fit.error(frame, Y, sample_weight=weight), 2 * fit.objective)


def test_an_array_is_filled_too():
    X = np.c_[with_gaps(AGE, [2, 3]), DOSE].astype(float)
    fit = jaxreg.fit(X, Y, 0, missing="fill")
    filled = np.c_[np.where(np.isnan(X[:, 0]), np.nanmedian(X[:, 0]), AGE), np.isnan(X[:, 0]), DOSE]
    assert_allclose(fit.predict(X), filled @ least_squares(filled) + fit.intercept)
    refused("3 columns|2 were fitted", fit.predict, filled)


@both
def test_a_level_that_the_fit_never_saw(library):
    fit, row = jaxreg.fit(FRAME, Y, 0), {"age": [1.0], "dose": [0], "sex": ["f"]}
    new, twin, gap = (library.DataFrame(row | {"town": [own]}) for own in ("Bath", "rye ", None))
    refused("'town'|'Bath' at row 0|never saw|unseen='baseline'", fit.predict, new)
    assert_allclose(fit.predict(new, unseen="baseline"), [fit.intercept + fit.coef[0]])
    refused("'rye ' at row 0|'Rye'", fit.predict, twin, unseen="baseline")
    refused("missing value|'town'", fit.predict, gap)
    refused("lacks 1 of the 4|'town'", fit.predict, library.DataFrame(row))
    refused("Pass a data frame", fit.predict, np.zeros((1, 5)))
    refused("unseen is 'zero'", fit.predict, FRAME, unseen="zero")


def test_codes_match_however_they_are_typed():
    codes = np.arange(N) % 3 * 10
    fit = jaxreg.fit(pd.DataFrame({"code": pd.Categorical(codes)}), Y, 0)
    means = [Y[codes == own].mean() for own in (20, 0)]
    for given in [20, 0], [20.0, 0.0], ["20", "0"]:
        assert_allclose(fit.predict(pd.DataFrame({"code": given})), means)
    refused("'020'|'20'", fit.predict, pd.DataFrame({"code": ["020"]}), unseen="baseline")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*map(str, range(N - 1)), "12O"], "looks like numbers, except for '12O' at row 59"),
        ([*range(N - 1), "n/a"], "looks like numbers, except for 'n/a' at row 59"),
        (["-"] * 40 + [*map(str, range(20))], "except for '-' at row 0"),
        (["950", "1,200"] * 30, "holds text: '1,200' at row 1|thousands"),
        ([f"{row}\xa0500" for row in range(N)], "looks like numbers, but holds text|thousands"),
        (["Ayr", "Ely", "ayr"] * 20, "case|'Ayr' at row 0, 'ayr' at row 2"),
        (pd.Categorical(["New York", "New\xa0York ", "Ely"] * 20), "spaces|'New York' at row 0"),
        ([f"A{row // 2 if row < 6 else row}" for row in range(N)], "identifiers|54 of its 60|'A6'"),
        (["2020-01-31", "2021-02-01"] * 30, "dates|'2020-01-31' at row 0"),
        (["a", "b", "c", 4] * 15, "mixes text|4 at row 3"),
    ],
)
def test_a_doubtful_column_is_shown(values, message):
    refused(f"'odd'|{message}", jaxreg.fit, FRAME.assign(odd=values), Y, 0.1, missing="fill")


def test_a_last_row_of_totals_is_refused():
    y = pd.Series([*range(N - 1), 58 * 59 // 2])
    refused("1,711, is the sum of all the others|Drop", jaxreg.fit, FRAME, y, 0.1)
    assert jaxreg.fit(FRAME, y.to_numpy(), 0.1).converged


def test_declared_levels_are_not_doubted():
    genotype = pd.Categorical(["AA", "Aa", "aa"] * 20, ["aa", "Aa", "AA"], ordered=True)
    assert jaxreg.fit(pd.DataFrame({"g": genotype}), Y, 0).feature_names == ("g=Aa", "g=AA")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"penalty": penalties.L1({"agee": 0})}, "factor names 'agee'|'age'"),
        ({"penalty": penalties.GroupLasso({"a": ["age", "height"]})}, "groups names 'height'"),
        ({"penalty": penalties.L1([1, 2])}, "factor has shape (2,)"),
        ({"bounds": {"age": 0}}, "bounds is 0 for 'age'|pair"),
        ({"bounds": {"town=Ayr": (0, 1)}, "alpha": 0}, "'town=Ayr'|baseline"),
        ({"missing": "drop"}, "missing is 'drop'"),
        ({"X": FRAME.assign(**{"sex=f": 1.0})}, "named 'sex=f'"),
    ],
)
def test_other_slips_are_refused(keywords, message):
    refused(message, jaxreg.fit, **{"X": FRAME, "y": Y, "alpha": 0.1} | keywords)


@pytest.mark.slow
def test_every_function_takes_a_raw_frame():
    frame, X = FRAME.assign(town=["Bath", *TOWN[1:]]), np.insert(FULL, 2, 0, 1)
    X[0, 1:5], folds = [0, 1, 0, 0], support.fold_ids(N)

    def answers(X):
        nested = jaxreg.nested_cross_validate(X, Y, 5, outer_folds=folds, folds=3)
        cv = jaxreg.cross_validate(X, Y, 5, folds=folds)
        tuned = jaxreg.tune(X, Y, 0.1, steps=2, folds=folds)
        stable = jaxreg.stability_selection(X, Y, 5, subsamples=4, max_false=np.inf)
        criteria = jaxreg.information_criteria(cv.path, X, Y)
        traced = jax.jit(lambda y: jaxreg.fit(X, y, 0.1).predict(X))(Y)
        return nested.fold_errors, cv.predict(X), tuned.history, stable.score, criteria.aic, traced

    jax.tree.map(assert_allclose, answers(frame), answers(X))


SAVED = {
    "as it is": ({}, {}),
    "with a mark and CRLF": ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, {}),
    "with decimal commas": ({"sep": ";", "decimal": ","}, {"sep": ";", "decimal": ","}),
    "with NA for gaps": ({"na_rep": "#N/A"}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVED)
def test_hitters_from_its_file_to_intervals(shared, form):
    sm = pytest.importorskip("statsmodels.api")
    clean, file = pd.read_csv(shared / "data" / "hitters.csv"), io.BytesIO()
    clean.to_csv(file, index=False, **SAVED[form][0])
    raw = pd.read_csv(io.BytesIO(file.getvalue()), **SAVED[form][1])
    refused("'Player'|identifiers|'Andy Allanson'", jaxreg.fit, raw, np.ones(len(raw)), 0)
    raw = raw.dropna(subset="Salary").drop(columns="Player")
    X, y = raw.drop(columns="Salary"), raw["Salary"]
    table = jaxreg.infer(jaxreg.fit(X, y, 0), X, y).table().set_index("feature")
    by_hand = pd.get_dummies(X, prefix_sep="=", drop_first=True, dtype=float)
    peer = sm.OLS(y, by_hand.assign(**{"(intercept)": 1.0})).fit()
    assert_allclose(table.loc[peer.bse.index, "std_error"], peer.bse, rtol=1e-6)


@pytest.mark.slow
@both
def test_ames_from_its_file_to_a_raw_row(shared, library, tmp_path):
    raw = library.read_csv(shared / "data" / "ames.csv")
    X, y = raw[list(raw.columns[2:-1])], np.log(raw["SalePrice"])
    refused("missing value|'Lot Frontage'|missing='fill'", jaxreg.cross_validate, X, y)
    alphas, keywords = [0.03, 0.01, 0.002, 0.0001], {"missing": "fill", "standardize": True}
    cv = jaxreg.cross_validate(X, y, alphas, folds=4, **keywords)
    assert cv.fold_converged.all()
    cv.save(tmp_path / "ames.npz")
    fit = jaxreg.load(tmp_path / "ames.npz").path[1]
    frame = pd.DataFrame({name: X[name].to_list() for name in X.columns})
    numbers = frame.select_dtypes("number")
    levels = pd.get_dummies(frame.drop(columns=numbers.columns), dummy_na=True)
    by_hand = np.c_[numbers.fillna(numbers.median()), numbers.isna(), levels].astype(float)
    scaled = by_hand[:, by_hand.std(0) > 0] / by_hand.std(0)[by_hand.std(0) > 0]
    peer = Lasso(0.01, tol=1e-8, max_iter=10**5).fit(scaled, y)
    assert_allclose(fit.predict(raw), peer.predict(scaled), atol=1e-3)
    assert_allclose(fit.predict(raw[:1]), peer.predict(scaled[:1]), atol=1e-3)
    refused(
        "lacks 2|'Overall Qual'", fit.predict, raw[[c for c in raw.columns if "Overall" not in c]]
    )
    with pytest.warns(UserWarning, match="cannot tell the effects"):
        found = jaxreg.infer(fit, X, y)
    area = fit.feature_names.index("Lot Area")
    exact = np.linalg.pinv(np.c_[np.ones(len(y)), scaled], 1e-10)[
        1 + list(numbers).index("Lot Area")
    ]
    assert_allclose(found.coef[area], exact @ np.asarray(y) / numbers["Lot Area"].std(ddof=0), 1e-6)
    assert found.lower[area] > 0
    assert np.isnan(found.std_error[fit.feature_names.index("Gr Liv Area")])  # A sum of three.
