"""The cross-validated estimators follow scikit-learn's splitters, grids, scores and choices."""

import numpy as np
import pytest
from namesakes import THREE, TWO, WEIGHT, X, Y, compare, converged, y
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import linear_model as theirs
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from jaxreg import linear_model as ours

ROWS = np.arange(len(X))
UNEVEN = [(ROWS[60:], ROWS[:60]), (ROWS[:95], ROWS[95:]), (np.tile(ROWS[:30], 2), ROWS[40:70])]
RIDGE_ALPHAS = [10.0, 0.1, 300.0, 3.0, 30.0]
CS = [0.003, 0.03, 0.3, 3.0]

weights = pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@weights
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"eps": 0.05, "fit_intercept": False, "n_jobs": 2}),
        ("LassoCV", {"cv": KFold(5, shuffle=True, random_state=1)}),
        slow("LassoCV", {"alphas": [0.01, 1.0, 0.1], "cv": UNEVEN}),
        slow("LassoCV", {"cv": TimeSeriesSplit(5)}),
        slow("LassoCV", {"cv": ShuffleSplit(1, random_state=0)}),
        slow("LassoCV", {"positive": True}),
        ("ElasticNetCV", {}),
        ("ElasticNetCV", {"l1_ratio": [0.1, 0.7, 1]}),
        slow("ElasticNetCV", {"l1_ratio": [0, 0.5], "alphas": [0.01, 1.0, 0.1], "cv": UNEVEN}),
    ],
    ids=str,
)
def test_paths_of_the_lasso_and_the_elastic_net(name, parameters, weight):
    compare(name, X, y, weight, **parameters)


def test_a_constant_y_gets_the_null_model():
    model = compare("LassoCV", X, np.full(len(X), 2.0))
    assert not model.coef_.any()


@weights
@pytest.mark.parametrize("target", [y, Y[:, :1], Y], ids=["flat", "column", "three"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"store_cv_results": True},
        {"store_cv_results": True, "fit_intercept": False, "alpha_per_target": True},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error"},
        {"cv": 4},
        {"cv": UNEVEN, "scoring": "neg_mean_squared_error", "fit_intercept": False},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_ridge(parameters, target, weight):
    compare("RidgeCV", X, target, weight, alphas=RIDGE_ALPHAS, **parameters)


def test_a_scorer_chooses_for_each_target():
    model = compare("RidgeCV", X, Y, alphas=RIDGE_ALPHAS, scoring="r2", alpha_per_target=True)
    assert len(set(model.alpha_)) > 1


@pytest.mark.parametrize("n_rows", [5, 7, 12])
def test_leave_one_out_is_a_refit_without_each_row_even_near_a_perfect_fit(n_rows):
    alphas, weight = [1e-9, 1.0], WEIGHT[:n_rows] * (ROWS[:n_rows] != 2)
    model = ours.RidgeCV(alphas, scoring="neg_mean_squared_error", store_cv_results=True)
    model.fit(X[:n_rows], y[:n_rows], weight)
    for row, place in np.ndindex(n_rows, len(alphas)):
        rest = np.flatnonzero((ROWS[:n_rows] != row) & (weight > 0))
        refit = theirs.Ridge(alphas[place], solver="svd").fit(X[rest], y[rest], weight[rest])
        assert_allclose(model.cv_results_[row, place], refit.predict(X[[row]])[0], rtol=1e-6)


def logistic(labels, weight, **parameters):
    # With no ratios given, scikit-learn's legacy attributes hold None in place of the ratio.
    differing = () if "l1_ratios" in parameters else ("l1_ratio_", "l1_ratios_")
    parameters = {"Cs": CS} | parameters
    return compare(
        "LogisticRegressionCV", X, labels, weight, atol=1e-4, differing=differing, **parameters
    )


@weights
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"Cs": 4, "scoring": "neg_log_loss", "fit_intercept": False},
        {"cv": UNEVEN, "scoring": "roc_auc", "class_weight": "balanced"},
        {"refit": False, "scoring": "neg_log_loss", "class_weight": {"no": 2}},
        {"solver": "liblinear", "intercept_scaling": 3.0, "refit": False},
        {"use_legacy_attributes": False, "l1_ratios": (0,)},
        slow({"penalty": "l1", "solver": "liblinear", "scoring": "neg_log_loss"}),
        slow({"l1_ratios": np.array([0.1, 0.6]), "Cs": [0.1, 0.3, 1, 3], "refit": False}),
        slow({"l1_ratios": [0.1, 0.6], "Cs": [0.1, 0.3, 1, 3], "use_legacy_attributes": False}),
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_two_classes(parameters, weight):
    logistic(TWO, weight, **parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"scoring": "neg_log_loss", "class_weight": "balanced", "refit": False},
        {"scoring": "f1_macro", "use_legacy_attributes": False, "l1_ratios": (0,)},
        {"l1_ratios": [0.1, 0.6], "Cs": [0.1, 0.3, 1, 3], "cv": 3},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_three_classes(parameters):
    logistic(THREE, WEIGHT, **parameters)


def test_the_refit_scales_the_intercept_as_the_folds_do():
    """scikit-learn 1.9 forgets `intercept_scaling` there, so its plain estimator is the peer."""
    parameters = {"solver": "liblinear", "intercept_scaling": 3.0}
    model = ours.LogisticRegressionCV(Cs=CS, **parameters).fit(X, TWO)
    peer = converged("LogisticRegression", X, TWO, C=model.C_[0], **parameters)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-5)


@pytest.mark.slow
def test_a_fold_may_lack_a_class():
    is_top = THREE == "top"
    folds = [(ROWS[~is_top], ROWS[is_top]), (ROWS[::2], ROWS[~is_top][1::2])]
    model = ours.LogisticRegressionCV(Cs=CS, cv=folds).fit(X, THREE)
    assert not model.scores_["top"][0].any()
    assert np.isfinite(model.set_params(scoring="neg_log_loss").fit(X, THREE).scores_["top"]).all()


def test_a_scorer_may_be_any_function_of_an_estimator():
    def scorer(model, X, y):
        return -np.abs(model.predict(X) - y).max()

    compare("RidgeCV", X, y, alphas=RIDGE_ALPHAS, scoring=scorer, cv=4)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        ours.RidgeCV(RIDGE_ALPHAS, scoring=scorer, cv=4).fit(X, y, WEIGHT)


@pytest.mark.parametrize(
    ("name", "target", "parameters"),
    [
        ("LassoCV", y, {}),
        ("RidgeCV", y, {"alphas": RIDGE_ALPHAS}),
        ("LogisticRegressionCV", TWO, {"Cs": CS}),
    ],
)
def test_groups_and_weights_are_routed(name, target, parameters):
    groups = ROWS % 5
    model = getattr(ours, name)(cv=GroupKFold(5), **parameters)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, target, groups=groups)
    with config_context(enable_metadata_routing=True):
        if name == "LogisticRegressionCV":
            model.set_params(scoring=get_scorer("accuracy").set_score_request(sample_weight=True))
        model.fit(X, target, sample_weight=WEIGHT, groups=groups)
    folds = list(GroupKFold(5).split(X, groups=groups))
    peer = converged(name, X, target, WEIGHT, cv=folds, **parameters)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (ours.ElasticNetCV(l1_ratio=0), y, "no default grid"),
        (ours.ElasticNetCV(l1_ratio=[0.5, 2]), y, r"in \[0, 1\]"),
        (ours.LassoCV(alphas=[1, -1]), y, "non-negative"),
        (ours.LassoCV(alphas=[]), y, "at least one"),
        (ours.LassoCV(), Y, "1d array"),
        (ours.LassoCV(cv=iter([])), y, "no folds"),
        (ours.RidgeCV([0.0, 1.0]), y, "above zero"),
        (ours.RidgeCV([]), y, "empty"),
        (ours.RidgeCV(cv=3, store_cv_results=True), y, "needs leave-one-out"),
        (ours.RidgeCV(cv=3, alpha_per_target=True), Y, "needs leave-one-out"),
        (ours.RidgeCV(scoring=lambda model, X, y: np.nan), y, "NaN for every candidate"),
        (ours.LogisticRegressionCV(Cs=[1, 0]), TWO, "positive numbers"),
        (ours.LogisticRegressionCV(penalty="elasticnet"), TWO, "needs l1_ratios"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, target)
