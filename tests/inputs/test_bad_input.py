"""Bad input is refused before anything is compiled, with its name, its place and a remedy."""

import re
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from reference import simulate
from scipy import sparse
from sklearn.metrics import mean_squared_error

import jaxreg
from jaxreg.penalties import L1, ElasticNet
from jaxreg.solvers import NormalEquation

# No other test has this shape, so a check that came too late would have to compile.
N, P = 21, 67
X, Y = simulate(n=N, p=P).X, simulate(n=N, p=P).y
ONES, LABELS, ROWS = np.ones(N), np.arange(N) % 2, np.arange(N)


def put(array, place, value, dtype=float):
    array = np.array(array, dtype)
    array[place] = value
    return array


@dataclass
class Unhashable:
    def __call__(self, eta, y):
        return (eta - y) ** 2


class Bare:
    def value(self, w, alpha):
        return alpha * jnp.sum(w**2)

    def prox(self, w, step, alpha):
        return w / (1 + 2 * step * alpha)


class Unsummed(Bare):
    def value(self, w, alpha):
        return alpha * w**2


def logistic(y):
    return {"y": y, "loss": "logistic"}


# Each message must hold the parts between the bars, in order.
FOR_ANY_CALL = [
    ({"X": put(X, (4, 2), np.nan)}, "X must be finite|NaN at row 4, column 2|Drop"),
    ({"X": put(X, (20, 0), -np.inf)}, "X must be finite|-inf at row 20, column 0|Drop"),
    ({"X": put(X, np.s_[:, 3], np.inf)}, "X must be finite|inf at row 0, column 3"),
    ({"X": put(X, (3, 1), None, object)}, "X has None at row 3, column 1|Drop"),
    ({"X": pd.DataFrame(put(X, (3, 1), np.nan), dtype="Float64")}, "X|row 3 of '1'|Drop"),
    ({"X": np.ma.masked_invalid(put(X, (3, 1), np.nan))}, "X is masked at row 3, column 1|Drop"),
    ({"X": put(X, (2, 5), "red", object).tolist()}, "X has 'red' at row 2, column 5|correct it"),
    ({"X": pd.DataFrame(X).assign(a=pd.Timestamp(0))}, "X|row 0 of 'a'|dates"),
    ({"X": X.astype("m8[s]")}, "X|row 0, column 0|durations"),
    ({"X": X + 1j}, "X is complex|real and imaginary"),
    ({"X": put(X, (1, 1), 1j, object)}, "X has 1j at row 1, column 1"),
    ({"X": X[:, 0]}, "X has shape (21,)|reshape"),
    ({"X": X[:0], "y": Y[:0]}, "X is empty|at least one row"),
    ({"X": X[:, :0]}, "X is empty|one column"),
    ({"X": [[1, 2], [3]]}, "X is ragged|same length"),
    ({"y": sparse.csr_array(X[:, :1])}, "y is sparse|toarray"),
    ({"X": X * put(np.ones(P), 9, 1e200)}, "Column 9 of X|Change its units"),
    ({"X": X * put(np.ones(P), 9, 1e-200)}, "Column 9 of X|Change its units"),
    ({"y": put(Y, 6, np.nan)}, "y must be finite|NaN at row 6|Drop"),
    ({"y": 1e200 * Y}, "y varies|Change its units"),
    ({"y": Y[1:]}, "y has shape (20,)|21 rows|Give y the shape (21,)"),
    ({"y": np.ones((N, 0))}, "y has shape (21, 0)"),
    ({"y": np.ones((N, 1, 1))}, "y has shape (21, 1, 1)"),
    ({"y": None}, "y has shape ()"),
    ({"y": ["a"] * N}, "y has 'a' at row 0|loss='logistic'"),
    ({"y": put(ONES, 8, -1), "loss": "poisson"}, "y is -1.0 at row 8|domain|poisson|drop"),
    (logistic(ROWS % 3), "y has 3 distinct labels (0, 1, 2)|two classes"),
    (logistic(put(LABELS, 5, np.nan)), "y must be finite|row 5"),
    (logistic(put(LABELS, 5, np.float64("nan"), object)), "y has|nan|row 5|Drop"),
    (logistic(pd.Series(["a", "b", None] * 7)), "y has|row 2|Drop"),
    (logistic(put(ONES, 5, "a", object)), "y mixes text and numbers|one type"),
    (logistic(["a"] * N), "y has only one class, 'a'|both"),
    ({"sample_weight": put(ONES, 7, -2)}, "sample_weight is -2.0 at row 7|non-negative"),
    ({"sample_weight": put(ONES, 7, np.inf)}, "sample_weight must be finite|row 7"),
    ({"sample_weight": 0 * ONES}, "sample_weight is zero|positive weight"),
    ({"sample_weight": ONES[1:]}, "sample_weight has shape (20,)|each row"),
    ({"offset": put(ONES, 9, -np.inf)}, "offset must be finite|row 9"),
    ({"offset": np.ones((N, 2))}, "offset has shape (21, 2)|each row"),
    ({"loss": "hinge"}, "Unknown loss 'hinge'|'squared', 'logistic', 'poisson'"),
    ({"loss": 3}, "loss is 3|Pass a name"),
    ({"loss": lambda eta, y: jnp.mean((eta - y) ** 2)}, "loss returned shape ()|no sum or mean"),
    ({"loss": lambda eta, y: np.exp(eta) - y}, "loss cannot be traced|jax.numpy"),
    ({"loss": Unhashable()}, "loss is not hashable|frozen"),
    ({"penalty": "l1"}, "penalty is 'l1'|penalties.L1()"),
    ({"penalty": L1}, "penalty is <class|penalties.L1()"),
    ({"penalty": ElasticNet(1.5)}, "l1_ratio is 1.5|[0, 1]"),
    ({"penalty": ElasticNet(np.nan)}, "l1_ratio is nan|[0, 1]"),
    ({"penalty": ElasticNet([0.1, 0.5])}, "l1_ratio|one number"),
    ({"penalty": L1(put(np.ones(P), 3, -1))}, "factor is -1.0 for column 3|non-negative"),
    ({"penalty": L1([1, 2])}, "factor has shape (2,)|67 columns"),
    ({"penalty": Unsummed()}, "value has shape (67,)|one number"),
    ({"penalty": Bare(), "bounds": (0, 1)}, "bounds|separable and convex"),
    ({"bounds": (put(np.zeros(P), 4, 2), 1)}, "bounds leave column 4|lower <= upper"),
    ({"bounds": (np.nan, 1)}, "bounds leave column 0"),
    ({"bounds": (np.inf, np.inf)}, "bounds leave column 0"),
    ({"bounds": ([0, 0], 1)}, "lower of bounds has shape (2,)|each column"),
    ({"bounds": np.array(0.0)}, "bounds must be a pair"),
    ({"bounds": [(0, 1)] * (P - 1)}, "bounds must be a pair"),
    ({"fit_intercept": "no"}, "fit_intercept is 'no'|True or False"),
    ({"standardize": 1}, "standardize is 1|True or False"),
    ({"progress": "yes"}, "progress is 'yes'|True or False"),
    ({"tol": -1e-3}, "tol is -0.001|1e-6"),
    ({"tol": np.nan}, "tol|nan"),
    ({"max_iter": 0}, "max_iter is 0|at least 1"),
    ({"solver": NormalEquation()}, "NormalEquation needs|L2|solver=None"),
    ({"solver": "cd"}, "solver"),
    ({"init": np.zeros(P)}, "init|earlier Fit"),
]
FOR_ONE_ALPHA = [
    ({"alpha": -0.1}, "alpha is -0.1|non-negative"),
    ({"alpha": np.inf}, "alpha is inf|finite"),
    ({"alpha": None}, "alpha has None|Give a number"),
    ({"alpha": [0.1, 0.2]}, "alpha has shape (2,)|fit_path"),
]
FOR_A_GRID = [
    ({"alphas": [1, 0.1, -1]}, "alphas[2] is -1.0|non-negative"),
    ({"alphas": [1, np.nan]}, "alphas[1] is nan"),
    ({"alphas": []}, "alphas has shape (0,)|at least one"),
    ({"alphas": 0.1}, "alphas has shape ()|use fit"),
    ({"alphas": 0}, "alphas is 0|at least 1"),
    ({"alphas": 10**13}, "too large|5,760,000.0 GB|fewer alphas"),
    ({"alphas": 5, "alpha_ratio": 2}, "alpha_ratio is 2|between 0 and 1"),
    ({"alphas": 5, "alpha_ratio": "auto"}, "alpha_ratio has 'auto'|Give a number"),
    ({"alpha_ratio": 0.1}, "alpha_ratio|alphas as a count"),
    ({"alphas": 5, "penalty": Bare()}, "no alpha_max|Pass alphas as an array"),
]
FOR_FOLDS = [
    ({"folds": 22}, "folds is 22|21 rows|no more folds than rows"),
    ({"folds": 4, "sample_weight": ROWS < 3}, "folds is 4|3 rows of positive weight"),
    ({"folds": 1}, "folds is 1|at least 2"),
    ({"folds": 2.5}, "folds is 2.5|a count"),
    ({"folds": "all"}, "folds is 'all'|a count"),
    ({"folds": np.array(3)}, "folds is|a count"),
    ({"folds": []}, "folds has shape (0,)"),
    ({"folds": LABELS[1:]}, "folds has shape (20,)|21 rows"),
    ({"folds": ONES}, "fold 0 no training row|at least two"),
    ({"folds": put(LABELS, 3, np.nan)}, "folds must be finite|row 3"),
    ({"folds": put(LABELS, 3, None, object)}, "folds has None at row 3|missing"),
    ({"folds": [(ROWS[:5], [21])]}, "test rows of item 0|0 to 20"),
    ({"folds": [(ROWS, ROWS), ([], ROWS)]}, "train rows of item 1|empty"),
    ({"folds": [(ROWS, ROWS), 3]}, "Item 1 of folds|pair"),
    ({"seed": -1}, "seed is -1|non-negative"),
    ({"keep": "all"}, "keep is 'all'|True or False"),
    ({"metric": "r2"}, "Unknown metric 'r2'|'deviance', 'mae', 'misclassification', 'auc'"),
    ({"metric": "auc"}, "metric 'auc' is for two classes|loss='logistic'"),
    ({"metric": "mae", "loss": lambda eta, y: (eta - y) ** 4}, "metric 'mae'|mean="),
    ({"metric": lambda eta, y, weight: eta - y}, "metric returned shape (3,)|one number"),
    ({"metric": lambda eta, y, weight: mean_squared_error(y, eta)}, "metric cannot be traced"),
    (logistic(LABELS) | {"metric": "auc", "folds": ROWS // 10}, "both classes|fold 2|deviance"),
]


def assert_refused(function, arguments, message):
    pattern = ".*".join(map(re.escape, message.split("|")))
    with support.compilations() as compiled, pytest.raises((ValueError, TypeError), match=pattern):
        function(**arguments)
    assert set(compiled) <= {"jit(probe)"}  # Which tries a user's loss on a few made-up rows.


def cases(table):
    return pytest.mark.parametrize(("bad", "message"), table, ids=[text for _, text in table])


@cases(FOR_ANY_CALL + FOR_ONE_ALPHA)
def test_fit_refuses(bad, message):
    assert_refused(jaxreg.fit, {"X": X, "y": Y, "alpha": 0.1} | bad, message)


@cases(FOR_A_GRID)
def test_fit_path_refuses(bad, message):
    assert_refused(jaxreg.fit_path, {"X": X, "y": Y, "alphas": [1, 0.1]} | bad, message)


@cases(FOR_ANY_CALL + FOR_A_GRID + FOR_FOLDS)
def test_cross_validate_refuses(bad, message):
    assert_refused(jaxreg.cross_validate, {"X": X, "y": Y, "alphas": [1, 0.1]} | bad, message)


@cases(
    [
        ({"coef": np.ones(3)}, "X has 67 columns|shape (3,)"),
        ({"coef": 1.0}, "X has 67 columns|shape ()"),
        ({"coef": np.full(P, np.nan)}, "coef must be finite"),
        ({"intercept": [0, 0]}, "intercept has shape (2,)|one number"),
        ({"alpha": [1, 2]}, "alpha has shape (2,)|one number"),
        ({"alpha": -1}, "alpha is -1.0"),
        ({"y": np.ones((N, 2))}, "y has 2 targets"),
    ]
)
def test_objective_refuses(bad, message):
    arguments = {"coef": np.ones(P), "intercept": 0, "X": X, "y": Y, "alpha": 0.1}
    assert_refused(jaxreg.objective, arguments | bad, message)


def test_a_jax_array_with_nan_is_refused():
    with pytest.raises(ValueError, match="NaN at row 4, column 2"):
        jaxreg.fit(jnp.asarray(put(X, (4, 2), np.nan)), Y, 0.1)


def test_results_refuse_data_that_does_not_match():
    model = simulate("logistic")
    X, y = model.X, np.where(model.y, "b", "a")
    path = support.fit_path(model.but(y=y))
    for method, arguments, message in [
        (path.predict, {"X": X[:, :5]}, "X has 5 columns|(5, 6)|same order"),
        (path.predict, {"X": X[0]}, "X has shape (6,)|reshape(1, -1)"),
        (path.predict, {"X": put(X, (1, 2), np.nan)}, "NaN at row 1, column 2"),
        (path.predict, {"X": X, "offset": [1, 2]}, "offset has shape (2,)"),
        (path.error, {"X": X, "y": put(y, 3, "c", str)}, "'c' at row 3|('a', 'b')"),
        (path.error, {"X": X, "y": model.y}, "row 0|('a', 'b')"),
        (path.error, {"X": X, "y": np.tile(y[:, None], 5)}, "y has shape (60, 5)|1 target"),
        (path.error, {"X": X, "y": ["a"] * 60, "metric": "auc"}, "both classes"),
        (support.fit(simulate(), 0.1).classify, {"X": X}, "classify needs|logistic"),
        (jaxreg.fit, {"X": X[:, :5], "y": model.y, "alpha": 1, "init": path}, "init has 6|5 col"),
    ]:
        assert_refused(method, arguments, message)
