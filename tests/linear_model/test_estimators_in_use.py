"""The estimators among scikit-learn's other tools."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from namesakes import TWO, X, converged, y
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import GRID_END, compilations

import jaxreg
from jaxreg import linear_model as ours
from jaxreg import losses, penalties

ROOT = Path(jaxreg.__file__).parents[1]
CONVERGED = {"tol": 1e-12, "max_iter": 10**5}
ESTIMATORS = [
    ours.LinearRegression(),
    ours.Ridge(3.0),
    ours.Lasso(0.1),
    ours.ElasticNet(0.1),
    ours.LogisticRegression(C=0.5),
    ours.SGDRegressor(random_state=0),
    ours.RidgeCV(),
    ours.LassoCV(),
    ours.ElasticNetCV(),
    ours.LogisticRegressionCV(Cs=4),
    ours.GeneralizedLinearModel(0.1, loss=losses.squared, penalty=penalties.ElasticNet(0.5)),
    ours.GeneralizedLinearModelCV(),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def target_for(estimator):
    return TWO if is_classifier(estimator) else y


def test_every_estimator_is_listed():
    assert {type(estimator).__name__ for estimator in ESTIMATORS} == set(ours.__all__)


@each_estimator
def test_clone_and_pickle_in_a_pipeline(estimator):
    frame, target = pd.DataFrame(X, columns=list("abcdef")), target_for(estimator)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), clone(estimator))
    stored = pickle.dumps(pipeline.fit(frame, target))
    assert b"linear_model._" not in stored  # It names no private module of the estimators.
    for copy in pickle.loads(stored), clone(pipeline).fit(frame, target):
        assert np.array_equal(copy.predict(frame), pipeline.predict(frame))
        assert copy[-1].feature_names_in_.tolist() == list("abcdef")
    assert not hasattr(clone(pipeline)[-1], "coef_")
    assert pipeline.score(frame, target) > 0.5


@each_estimator
def test_select_from_model(estimator):
    selector = SelectFromModel(estimator, max_features=2, threshold=-np.inf)
    assert selector.fit(X, target_for(estimator)).get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "target", "parameters"),
    [
        ("Lasso", y, {"alpha": 0.1}),
        ("Ridge", y, {}),
        ("LogisticRegression", TWO, {"l1_ratio": 1, "C": 0.2}),
    ],
)
def test_select_from_model_finds_the_same_threshold(name, target, parameters):
    mine = SelectFromModel(getattr(ours, name)(**parameters)).fit(X, target)
    peer = SelectFromModel(converged(name, X, target, **parameters)).fit(X, target)
    assert_allclose(mine.threshold_, peer.threshold_)
    assert np.array_equal(mine.get_support(), peer.get_support())


@pytest.mark.slow
@pytest.mark.parametrize("target", [y, TWO], ids=["regressors", "classifiers"])
def test_a_grid_search_in_two_processes(target, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    models = [model for model in ESTIMATORS if target_for(model) is target]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", models[0])])
    grid = {"model": models, "model__fit_intercept": [True, False]}

    def scores(n_jobs):
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs, error_score="raise")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f".*{GRID_END}")
            return search.fit(X, target).cv_results_["mean_test_score"]

    assert_allclose(scores(2), scores(None), rtol=1e-9)


def test_a_grid_search_scores_as_scikit_learns():
    grid = {"alpha": [0.01, 0.1, 1], "l1_ratio": [0.2, 1]}
    mine = GridSearchCV(ours.ElasticNet(), grid).fit(X, y).cv_results_
    peer = GridSearchCV(theirs.ElasticNet(**CONVERGED), grid).fit(X, y).cv_results_
    assert_allclose(mine["mean_test_score"], peer["mean_test_score"], atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [
        *[(estimator, (101, 6)) for estimator in ESTIMATORS],
        # Beyond 1,024 rows or 64 columns, another rule pads the data.
        pytest.param(ours.LassoCV(), (1301, 70), marks=pytest.mark.slow),
        pytest.param(ours.LogisticRegression(), (1301, 70), marks=pytest.mark.slow),
    ],
    ids=lambda value: str(value).partition("(")[0] or value[0],
)
@pytest.mark.filterwarnings(f"ignore:.*{GRID_END}")
def test_folds_that_differ_by_a_row_share_their_programs(estimator, shape):
    rng, (n, p) = np.random.default_rng(0), shape
    X = rng.normal(size=(n, p))
    y = X[:, 0] + rng.normal(size=n)
    y, rows = y > 0 if is_classifier(estimator) else y, np.arange(n)
    folds = [(rows[:size], rows[size:]) for size in range(n - 12, n - 6)]
    cross_val_score(estimator, X, y, cv=folds[:1])
    with compilations() as compiled:
        cross_val_score(estimator, X, y, cv=folds[1:], error_score="raise")
    assert not compiled


@pytest.mark.slow
def test_an_inverse_link_is_not_compiled_for_each_size_of_fold():
    model = ours.GeneralizedLinearModel(0.1, loss="poisson", penalty="l2").fit(X, np.abs(y))
    model.predict(X[:20])
    with compilations() as compiled:
        model.predict(X[:21])
    assert not compiled


@pytest.mark.slow
def test_house_prices_through_a_one_hot_encoder(shared):
    frame = pd.read_csv(shared / "data" / "ames.csv")
    price = np.log(frame.pop("SalePrice"))
    encode = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")),
    )
    mine = make_pipeline(encode, ours.Lasso(0.003)).fit(frame, price)
    assert sparse.issparse(mine[0].transform(frame))
    peer = make_pipeline(encode, theirs.Lasso(0.003, **CONVERGED)).fit(frame, price)
    assert_allclose(mine.predict(frame), peer.predict(frame), atol=1e-6)


@pytest.mark.slow
def test_without_scikit_learn_the_message_says_how_to_install_it():
    script = "import sys; sys.modules['sklearn'] = None; from jaxreg.linear_model import Lasso"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "pip install scikit-learn" in done.stderr.splitlines()[-1]
