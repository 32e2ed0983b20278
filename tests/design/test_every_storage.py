"""What holds alike for sparse, streamed and sharded data."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from storages import WEIGHT, N, Sliced, assert_matches_the_reference, awkward, stream_in_blocks_of

import jaxreg
from jaxreg import losses, penalties, solvers

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
STORAGES = {"sparse": csr_array, "streamed": Sliced, "sharded": jaxreg.shard_rows}


@pytest.fixture(params=STORAGES)
def store(request, monkeypatch):
    stream_in_blocks_of(60, monkeypatch)
    return STORAGES[request.param]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_cross_validation_matches_the_reference(store, loss):
    options = {"weight": WEIGHT, "offset": np.sin(np.arange(N)), "l1_ratio": 0.5, "upper": 0.4}
    for model in (awkward(loss), awkward(loss, standardize=True, **options)):
        assert_matches_the_reference(model, store(model.X))


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN at row 170, column 5"), (1e200, r"Column 5 of X varies on a scale of 1e\+200")],
)
def test_a_bad_value_is_located(store, value, message):
    model = awkward()
    model.X[170, 5] = value
    with pytest.raises(ValueError, match=message):
        support.cross_validate(model.but(X=store(model.X)))


def test_a_column_of_tiny_values_is_refused(store):
    model = awkward()
    model.X[:, 5] *= 1e-200
    with pytest.raises(ValueError, match="Column 5 of X varies on a scale"):
        support.cross_validate(model.but(X=store(model.X)))


def test_prediction_locates_a_bad_value(store):
    model = awkward()
    fit = support.fit(model, 0.1)
    model.X[170, 2] = np.inf
    with pytest.raises(ValueError, match="inf at row 170, column 2"):
        fit.predict(store(model.X))


def test_complex_numbers_are_refused(store):
    model = awkward()
    with pytest.raises(TypeError, match="complex"):
        jaxreg.fit(store(model.X.astype(complex)), model.y, 0.1)


def validated(X, y, **keywords):
    settings = {"folds": 3, "alpha_ratio": 0.03, "tol": 1e-10, "standardize": False}
    cv = jaxreg.cross_validate(X, y, 4, **settings | keywords)
    return cv.path.coef, cv.path.objective, cv.fold_errors, cv.fold_converged, cv.out_of_fold


def summaries(X, y):
    path = jaxreg.fit_path(awkward().X, y, 3)
    objective = jaxreg.objective(path.coef, path.intercept, X, y, path.alpha, standardize=True)
    return objective, path.error(X, y), jaxreg.information_criteria(path, X, y).df


FREE = penalties.L1(np.r_[0, np.ones(11)])
OVERLAPPING = [(np.arange(100), np.r_[100:150, 100]), (np.arange(150), np.arange(120, N))]
CALLS = {
    "kept": lambda X, y: validated(X, y, keep=True, folds=OVERLAPPING),
    "ridge": lambda X, y: validated(X, y, penalty=penalties.L2()),
    "least squares": lambda X, y: jaxreg.fit(X, y, 0.0).coef,
    "auc": lambda X, y: validated(X, y > 0, loss="logistic", metric="auc", penalty=FREE),
    "multinomial": lambda X, y: validated(X, np.digitize(y, [-1, 1]), loss="multinomial"),
    "huber": lambda X, y: validated(X, y, loss=losses.Huber(0.5)),
    "groups": lambda X, y: validated(X, y, penalty=penalties.GroupLasso(np.arange(12) // 3)),
    "relaxed targets": lambda X, y: validated(X, np.c_[y, y**2], gamma=[0, 1]),
    "leave one out": lambda X, y: validated(X, y, folds="loo"),
    "FISTA": lambda X, y: jaxreg.fit(X, y, 0.05, solver=solvers.ProximalGradient(), tol=1e-10).coef,
    "summaries": summaries,
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_every_kind_of_call_equals_the_dense_one(store, call):
    model = awkward()
    found, dense = (CALLS[call](X, model.y) for X in (store(model.X), model.X))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), found, dense)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_wide_data_matches_the_reference(store, l1_ratio):
    model = awkward(n=41, p=300, l1_ratio=l1_ratio)
    assert_matches_the_reference(model, store(model.X))
