"""The estimators with a fixed penalty reach the model of scikit-learn, run to convergence."""

import inspect
import re

import numpy as np
import pytest
from namesakes import THREE, TWO, WEIGHT, X, Y, compare, converged, y
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, datasets, exceptions
from sklearn import linear_model as theirs

import jaxreg
from jaxreg import linear_model as ours

NAMESAKES = [name for name in ours.__all__ if not name.startswith("Generalized")]
REGRESSORS = {
    "LinearRegression": {},
    "Ridge": {"alpha": 30.0},
    "Lasso": {"alpha": 0.2},
    "ElasticNet": {"alpha": 0.3, "l1_ratio": 0.3},
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", NAMESAKES)
def test_parameters_have_the_same_names_defaults_and_places(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        return positional, {p.name: p.default for p in parameters}

    assert described(ours) == described(theirs)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Lasso", {"alpha": 0.1}),
        ("Ridge", {"alpha": 1, "solver": "sag"}),
        ("ElasticNet", {"alpha": 0.5, "l1_ratio": 0.4}),
    ],
)
def test_a_line_fitted_to_a_column_of_y(name, parameters):
    rng = np.random.default_rng(42)
    x = 2 * rng.random((100, 1))
    model = compare(name, x, 4 + 3 * x + rng.normal(size=(100, 1)), **parameters)
    assert model.coef_.shape == model.intercept_.shape == (1,)


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("target", [y, Y[:, :1], Y], ids=["flat", "column", "three"])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_regressors(name, target, weight, fit_intercept):
    compare(name, X, target, weight, fit_intercept=fit_intercept, **REGRESSORS[name])


@pytest.mark.parametrize("name", ["Lasso", *map(slow, ["LinearRegression", "Ridge", "ElasticNet"])])
def test_positive(name):
    atol = 1e-4 if name == "Ridge" else 1e-6  # scikit-learn's L-BFGS stops on a flat objective.
    model = compare(name, X, y, WEIGHT, positive=True, atol=atol, **REGRESSORS[name])
    assert model.coef_.min() == 0


@pytest.mark.parametrize("name", REGRESSORS)
def test_float32_stays_float32(name):
    compare(name, X.astype(np.float32), y.astype(np.float32), atol=1e-4, **REGRESSORS[name])


def test_ridge_takes_an_alpha_for_each_target():
    compare("Ridge", X, Y, WEIGHT, alpha=np.array([50.0, 0.5, 50.0]))
    compare("Ridge", X, np.column_stack([Y, y]), alpha=np.array([50.0, 0.5, 50.0, 50.0]))
    with pytest.raises(ValueError, match="alpha has 2 values, but y has 3"):
        ours.Ridge([1.0, 2.0]).fit(X, Y)


def test_dependent_columns_get_the_least_norm():
    dummies = np.eye(3)[np.arange(len(X)) % 3]
    model = compare("LinearRegression", np.column_stack([X, 2 * X[:, 0], dummies]), y)
    assert model.rank_ == 8
    assert compare("LinearRegression", X[:4], y[:4]).rank_ == 3


def test_a_large_tol_truncates_least_squares_but_the_default_does_not():
    assert compare("LinearRegression", X, y, tol=0.2).rank_ < 6
    units = np.array([1e-8, 1, 1, 1, 1, 1])
    rescaled = ours.LinearRegression().fit(X * units, y)
    assert_allclose(rescaled.coef_ * units, converged("LinearRegression", X, y).coef_)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"C": 0.02, "fit_intercept": False},
        {"C": 0.1, "class_weight": "balanced"},
        {"C": 0.1, "class_weight": {"yes": 3.0}},
        {"C": np.inf},
        {"penalty": None},
        {"penalty": "l2", "C": 0.1},
        {"penalty": "l1", "C": 0.1},
        {"l1_ratio": 1, "C": 0.1},
        slow({"l1_ratio": 0.4, "C": 0.1}),
        slow({"penalty": "elasticnet", "l1_ratio": 0.4, "C": 0.1}),
        {"solver": "liblinear", "C": 0.1},
        {"solver": "liblinear", "C": 0.1, "dual": True, "class_weight": "balanced"},
        {"solver": "liblinear", "C": 0.1, "intercept_scaling": 5, "penalty": "l1"},
        {"solver": "liblinear", "C": 0.1, "fit_intercept": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_two_classes(parameters, weight):
    compare("LogisticRegression", X, TWO, weight, **parameters)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"C": 0.05, "fit_intercept": False},
        {"C": 0.1, "class_weight": "balanced"},
        {"C": np.inf},
        slow({"C": 0.1, "l1_ratio": 1}),
        slow({"C": 0.1, "l1_ratio": 0.5}),
    ],
    ids=str,
)
def test_three_classes(parameters):
    compare("LogisticRegression", X, THREE, WEIGHT, **parameters)


@pytest.mark.slow
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_unscaled_columns_on_which_the_default_scikit_learn_stops_short(load):
    X, y = load(return_X_y=True)
    model = compare("LogisticRegression", X, y, atol=1e-5)
    with pytest.warns(exceptions.ConvergenceWarning):
        assert np.abs(theirs.LogisticRegression().fit(X, y).coef_ - model.coef_).max() > 0.1


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_no_penalty_on_dependent_columns_gets_the_least_norm(labels, fit_intercept):
    dummies = np.eye(3)[np.arange(len(X)) % 3]
    dependent = np.column_stack([X, 2 * X[:, 0], dummies, np.zeros(len(X))])
    parameters = {"C": np.inf, "fit_intercept": fit_intercept, "solver": "sag"}
    compare("LogisticRegression", dependent, labels, **parameters)


def test_a_class_of_no_weight_keeps_its_place_and_is_never_predicted():
    model = ours.LogisticRegression(class_weight={"mid": 0}).fit(X, THREE)
    assert model.classes_.tolist() == ["low", "mid", "top"]
    # Two rows of coefficients, each half the difference, pay half its penalty.
    peer = converged("LogisticRegression", X[THREE != "mid"], THREE[THREE != "mid"], C=2)
    assert_allclose(model.predict_proba(X)[:, [0, 2]], peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "target", "parameters"),
    [
        ("Lasso", y, {"precompute": True, "selection": "random", "copy_X": False}),
        ("Lasso", y, {"tol": 0.5, "max_iter": 1}),
        ("Ridge", y, {"solver": "saga", "random_state": 3, "max_iter": 1, "tol": 0.5}),
        ("LinearRegression", y, {"n_jobs": 2, "copy_X": False}),
        ("LogisticRegression", TWO, {"solver": "sag", "n_jobs": 2, "max_iter": 1, "tol": 0.5}),
    ],
)
def test_what_only_steers_the_algorithm_has_no_effect(name, target, parameters):
    estimator, given = getattr(ours, name), X.copy()
    steered = estimator(**parameters).fit(given, target)
    assert np.array_equal(steered.coef_, estimator().fit(X, target).coef_)
    assert np.array_equal(given, X)


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_shows_a_progress_bar(verbose, capsys):
    ours.LogisticRegression(verbose=verbose).fit(X, TWO)
    assert ("100%" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.parametrize("tol", [0, 1e-15])
def test_a_tol_under_rounding_error_is_met_without_a_warning(tol):
    for name, target in [("Lasso", y), ("ElasticNet", y), ("LogisticRegression", TWO)]:
        model = getattr(ours, name)(tol=tol).fit(X, target)
        assert_allclose(model.coef_, converged(name, X, target).coef_, atol=1e-8)


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
def test_warm_start_saves_steps_and_reaches_the_same_model(labels):
    model = ours.LogisticRegression(warm_start=True).fit(X, labels)
    model.set_params(C=1.01).fit(X, labels)
    cold = ours.LogisticRegression(C=1.01).fit(X, labels)
    assert model.n_iter_ < cold.n_iter_
    assert_allclose(model.coef_, cold.coef_, atol=1e-6)
    assert model.fit(X[:, :3], TWO).coef_.shape == (1, 3)


def test_a_warm_lasso_follows_a_path():
    model = ours.Lasso(warm_start=True)
    for alpha, target in [(1, Y), (0.1, Y), (0.1, y), (0.5, y)]:
        model.set_params(alpha=alpha).fit(X, target)
        assert_allclose(model.coef_, converged("Lasso", X, target, alpha=alpha).coef_, atol=1e-8)
    assert np.array_equal(model.sparse_coef_.toarray(), model.coef_[None])


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (ours.RidgeCV(), TWO, "'yes' at row 0.*use LogisticRegression"),
        (ours.Lasso(alpha=-1), y, "'alpha' parameter of Lasso"),
        (ours.ElasticNet(l1_ratio=2), y, "'l1_ratio' parameter"),
        (ours.Ridge([1.0, -1.0, 1.0]), Y, "non-negative"),
        (ours.LogisticRegression(solver="liblinear"), THREE, "OneVsRestClassifier"),
        (ours.LogisticRegression(penalty="elasticnet", l1_ratio=None), TWO, "needs an l1_ratio"),
        (ours.LogisticRegression(class_weight={"yes": -1}), TWO, "class_weight"),
        (ours.LogisticRegression(class_weight={"yes": 0}), TWO, "at least two classes"),
        (ours.LogisticRegression(), y, "continuous"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, target)


@pytest.mark.parametrize(
    ("parameters", "same_as"),
    [
        ({"penalty": "l2", "l1_ratio": 0.5}, {}),
        ({"penalty": "l1", "l1_ratio": 0.5}, {"l1_ratio": 1}),
        ({"penalty": None, "C": 0.1}, {"C": np.inf}),
    ],
)
def test_penalty_wins_a_conflict_and_says_so(parameters, same_as):
    with pytest.warns(UserWarning, match="overrides"):
        model = ours.LogisticRegression(**parameters).fit(X, TWO)
    assert np.array_equal(model.coef_, ours.LogisticRegression(**same_as).fit(X, TWO).coef_)


def test_separable_classes_draw_a_warning_that_either_library_can_filter():
    with pytest.warns(exceptions.ConvergenceWarning, match="no minimum.*a finite C") as caught:
        model = ours.LogisticRegression(penalty=None).fit(X, X[:, 0] > 0)
    assert issubclass(caught[0].category, jaxreg.ConvergenceWarning)
    assert not re.search("alpha|gamma|standardize", str(caught[0].message))
    assert caught[0].filename == __file__
    assert model.score(X, X[:, 0] > 0) == 1


@pytest.mark.slow
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gets_the_model_of_its_dense_copy(layout):
    mostly_zero = np.where(X > 1.5, X, 0)
    compare("Lasso", layout(mostly_zero), y, WEIGHT, alpha=0.05)
    compare("LogisticRegression", layout(mostly_zero), TWO)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "response", "parameters"),
    [
        ("Ridge", y, {}),
        ("LassoCV", y, {"alphas": 5}),
        ("RidgeCV", y, {"cv": 3}),
        ("LogisticRegression", TWO, {"solver": "liblinear"}),
        ("GeneralizedLinearModel", y, {"alpha": 0.05}),
    ],
)
def test_sparse_input_is_not_made_dense(name, response, parameters):
    mostly_zero, kind = np.where(X > 1.5, X, 0), getattr(ours, name)
    with config_context(working_memory=0):
        model = kind(**parameters).fit(sparse.csr_array(mostly_zero), response)
        predict = "predict_proba" if hasattr(model, "classes_") else "predict"
        predicted = getattr(model, predict)(sparse.csr_array(mostly_zero))
    of_dense = kind(**parameters).fit(mostly_zero, response)
    np.testing.assert_allclose(model.coef_, of_dense.coef_, atol=1e-8)
    np.testing.assert_allclose(predicted, getattr(of_dense, predict)(mostly_zero), atol=1e-8)


def test_sparse_input_too_large_for_a_model_that_needs_a_dense_copy_is_refused():
    with pytest.raises(ValueError, match=r"X is sparse.*770,569 MiB.*working_memory"):
        ours.LinearRegression().fit(sparse.csr_array((101, 10**9)), y)
    with config_context(working_memory=0), pytest.raises(ValueError, match="toarray"):
        ours.RidgeCV().fit(sparse.csr_array(X), y)
