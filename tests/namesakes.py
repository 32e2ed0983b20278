"""Fit one of jaxreg's estimators and its namesake in scikit-learn, and compare them."""

import warnings

import numpy as np
from numpy.testing import assert_allclose
from sklearn import linear_model as theirs
from sklearn.base import is_classifier

from jaxreg import linear_model as ours

rng = np.random.default_rng(0)
# Correlated, off centre and of unequal spread. The count of rows divides into no equal folds.
X = (rng.normal(size=(101, 6)) + rng.normal(size=(101, 1))) * [1, 2, 0.5, 1, 3, 1] + 0.5
Y = X @ rng.normal(size=(6, 3)) * [0.3, 1, 0.1] + rng.normal(size=(101, 3)) + 2
y = X[:, 0] - X[:, 1] + 0.5 * X[:, 2] + 1.5 * rng.normal(size=101) + 3
WEIGHT = rng.uniform(0.2, 4, 101)
TWO = np.where(y > 3.5, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(y, [1.5, 4])]

OF_THE_ALGORITHM = {"n_iter_", "dual_gap_"}


def converged(name, X, y, sample_weight=None, **parameters):
    """scikit-learn's estimator, with the limits that let it reach its minimum."""
    peer = getattr(theirs, name)(**parameters)
    if name.startswith("Logistic") and "solver" not in parameters:
        ratios = parameters.get("l1_ratio", parameters.get("l1_ratios", 0))
        has_l1 = np.any(ratios) or parameters.get("penalty") == "l1"
        peer.set_params(solver="saga" if has_l1 else "newton-cg")
    if "max_iter" in peer.get_params() and name != "SGDRegressor":
        limits = {"tol": 1e-11, "max_iter": 10**5, "random_state": 0}
        peer.set_params(**{key: limits[key] for key in limits.keys() & peer.get_params()})
    with warnings.catch_warnings(action="ignore"):
        return peer.fit(X, y, sample_weight=sample_weight)


def fitted(estimator):
    return {name: value for name, value in vars(estimator).items() if name[0] != "_" == name[-1]}


def compare(name, X, y, sample_weight=None, *, atol=1e-6, differing=(), **parameters):
    """Every fitted attribute, in shape and value, and the predictions. Returns ours."""
    mine = getattr(ours, name)(**parameters).fit(X, y, sample_weight=sample_weight)
    peer = converged(name, X, y, sample_weight, **parameters)
    for attribute, expected in fitted(peer).items():
        if expected is None or attribute in differing:
            continue
        found = getattr(mine, attribute)
        if isinstance(expected, dict):
            assert list(found) == list(expected)
            found, expected = list(found.values()), list(expected.values())
        assert np.shape(found) == np.shape(expected), attribute
        if np.asarray(expected).dtype.kind in "UO":
            assert np.array_equal(found, expected), attribute
        elif attribute not in OF_THE_ALGORITHM:
            assert_allclose(found, expected, rtol=atol, atol=atol, err_msg=attribute)
    assert mine.coef_.dtype == peer.coef_.dtype
    for method in ["predict_proba", "decision_function"] if is_classifier(peer) else ["predict"]:
        found, expected = getattr(mine, method)(X), getattr(peer, method)(X)
        assert_allclose(found, expected, rtol=20 * atol, atol=20 * atol, strict=True)
    assert_allclose(mine.score(X, y), peer.score(X, y), atol=atol)
    return mine
