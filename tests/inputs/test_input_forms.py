"""Input with one meaning is taken, and what is refused gets the remedy for its own cause."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from jax.experimental import sparse
from namesakes import X, y
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import linear_model, penalties

N, INF = len(y), np.inf
FRAME = pd.DataFrame(X, columns=list("fedcba"))


@pytest.mark.parametrize(
    ("bounds", "lower", "upper"),
    [
        (([0, None], None), [0, -INF], [INF, INF]),
        (([0, 0], [0.5, 1]), [0, 0], [0.5, 1]),
        ((np.array([-1, 0]), np.array([0, 1])), [-1, 0], [0, 1]),
        ([(0, None), (None, -2)], [0, -INF], [INF, -2]),
        ([(0, 0.5), (-0.5, 0.1)], [0, -0.5], [0.5, 0.1]),
        ([(0, 0.5), (0, None), (None, None)], [0, 0, -INF], [0.5, INF, INF]),
        (np.array([[0, 0.1]] * 3), [0] * 3, [0.1] * 3),
    ],
)
def test_bounds_with_one_meaning(bounds, lower, upper):
    A = X[:, : len(lower)]
    expected = lsq_linear(A - A.mean(0), y - y.mean(), (lower, upper), "bvls").x
    assert_allclose(jaxreg.fit(A, y, 0, bounds=bounds, tol=1e-10).coef, expected, atol=1e-6)


@pytest.mark.parametrize(
    "bounds",
    [
        [(0, 1), (0, 1)],
        ((0, 1), (0, 1)),
        ([0, 1], [0, 1]),
        [[0, 1], [2, 3]],
        [(0, None), (0, None)],
        np.array([[0, 1], [0, 1]]),
    ],
)
def test_bounds_with_two_meanings_are_refused(bounds):
    with pytest.raises(ValueError, match="a tuple of two arrays"):
        jaxreg.fit(X[:, :2], y, 0.1, bounds=bounds)


@pytest.mark.parametrize(
    ("bad", "remedy"),
    [
        ({"y": pd.Series([f"${v:,.0f}" for v in 1000 * abs(y)])}, "strip any symbols"),
        ({"y": [f"{v:.0f}%" for v in abs(y)]}, "strip any symbols"),
        ({"y": ["n/a", *map(str, y[1:])]}, "correct it or drop its row"),
        ({"y": ["2020-01-31"] * N}, "Turn dates"),
        ({"y": pd.cut(y, 3)}, "pass loss='logistic' or 'multinomial'"),
        ({"y": y, "loss": "multinomial"}, "looks continuous"),
        ({"X": np.ones((2000, 1)), "y": np.arange(2000), "loss": "multinomial"}, "identifiers"),
        ({"y": y, "loss": "logistic"}, "loss='squared'"),
        ({"sample_weight": ["heavy"] * N}, "Give numbers"),
        ({"X": X[..., None]}, "flatten each row"),
        ({"X": Path("data.csv")}, "opens no files"),
        ({"X": [{"a": 1.0}] * N}, "data frame of these records"),
    ],
)
def test_the_remedy_fits_the_cause(bad, remedy):
    with pytest.raises((ValueError, TypeError), match=remedy) as caught:
        jaxreg.fit(**{"X": X, "y": y, "alpha": 0.1} | bad)
    assert "encod" not in str(caught.value).lower()


def test_values_for_each_column_must_be_in_their_order_at_every_entry_point():
    turned = pd.Series(np.arange(6.0), sorted(FRAME))
    calls = [
        lambda: jaxreg.objective(turned, 0, FRAME, y, 0.1),
        lambda: jaxreg.objective(np.ones(6), 0, FRAME, y, 0.1, penalty=penalties.L1(turned)),
        lambda: jaxreg.objective(np.ones(6), 0, FRAME, y, 0.1, bounds=(None, turned)),
        lambda: jaxreg.fit(FRAME, y, 0.1, bounds=turned.map(lambda most: (0, most))),
        lambda: jaxreg.tune(FRAME, y, groups=turned),
        lambda: linear_model.GeneralizedLinearModel(bounds=(None, turned)).fit(FRAME, y),
        lambda: linear_model.SGDRegressor().fit(FRAME, y, coef_init=turned),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="label 'a' where X has the column 'f'"):
            call()


def test_an_estimator_gives_the_same_remedy():
    with pytest.raises(ValueError, match=r"row 0.*strip any symbols"):
        linear_model.Lasso().fit(X, pd.Series(["$12"] * N))


def test_sharded_rows_recall_their_index_and_their_names():
    rows, turned = jaxreg.shard_rows(FRAME), pd.Series(y)[::-1]
    for given in turned, jaxreg.shard_rows(turned):
        with pytest.raises(ValueError, match="X and y have different indexes"):
            jaxreg.fit(rows, given, 0.1)
    fit = jaxreg.fit(rows, y, 0.1)
    assert_allclose(fit.predict(FRAME[sorted(FRAME)]), X @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match="before shard_rows"):
        fit.predict(jaxreg.shard_rows(FRAME[sorted(FRAME)]))


THIN = np.where(X > 1, X, 0).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        sparse.BCOO.fromdense,
        sparse.BCSR.fromdense,
        lambda A: sparse.BCOO.fromdense(A, nse=A.size),
        lambda A: sparse.BCOO.fromdense(A, n_batch=1),
        sparse.CSR.fromdense,
    ],
)
def test_jaxs_sparse_matrices_are_fitted(convert):
    expected = Lasso(0.1, tol=1e-12).fit(THIN.astype(float), y)
    fit = jaxreg.fit(A := convert(jax.numpy.asarray(THIN)), y, 0.1, tol=1e-10)
    assert_allclose(fit.coef, expected.coef_, atol=1e-4)
    assert_allclose(fit.predict(A), expected.predict(THIN), atol=1e-3)


def test_a_traced_sparse_matrix_is_read():
    value = jax.jit(lambda A: jaxreg.objective(np.ones(6), 0, A, y, 0))
    assert_allclose(value(sparse.BCOO.fromdense(THIN)), np.mean((THIN.sum(1) - y) ** 2) / 2, 1e-5)


def test_an_unknown_kind_of_x_is_refused_after_one_slice():
    class Unknown:
        shape, reads = X.shape, 0

        def __len__(self):
            return N

        def __getitem__(self, rows):
            Unknown.reads += 1
            return self

    with pytest.raises(TypeError, match="X is a Unknown, which NumPy cannot read"):
        jaxreg.fit(Unknown(), y, 0.1)
    assert Unknown.reads == 1
