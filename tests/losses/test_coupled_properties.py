"""Properties of fits under coupled losses and structured penalties, over drawn data."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import losses
from jaxreg.penalties import L1, SLOPE, FusedLasso, Monotone, Quadratic

N, P = 40, 6
STEPS = np.diff(np.eye(P), axis=0)
MODELS = {
    "cox": (losses.Cox("breslow"), L1()),  # Under Efron's rule, repeated rows are ties.
    "ordinal": (losses.ordinal, L1()),
    "negative binomial": (losses.NegativeBinomial(), L1()),
    "probit": (losses.probit, L1()),
    "fused": (losses.squared, FusedLasso(0.3)),
    "slope": (losses.logistic, SLOPE()),
    "quadratic": (losses.poisson, Quadratic(STEPS.T @ STEPS)),
    "monotone lasso": (losses.squared, L1() + Monotone([3, 4, 5])),
}


def drawn(loss, rng):
    """Correlated columns in unequal units, of which one may depend on two others."""
    X = rng.normal(size=(N, P)) + rng.normal(size=(N, 1))
    X[:, 2] = rng.choice([X[:, 2], X[:, 0] - X[:, 1]])
    eta = X[:, 0] - X[:, 1] / 2 + rng.normal(size=N)
    ranks = np.argsort(np.argsort(eta))
    y = {
        "ordinal": ranks // 10,
        "probit": ranks // 20,
        "logistic": ranks // 20,
        "squared": eta,
    }.get(loss.known.name, rng.poisson(np.exp(eta / 2 + 1)))
    if isinstance(loss, losses.Cox):
        y = jaxreg.survival(N // 3 - ranks // 3, rng.random(N) < 0.7, strata=np.arange(N) % 2)
    return X * 10 ** rng.uniform(-1, 1, P), y


@pytest.mark.parametrize("loss", [losses.Cox(), losses.Cox("breslow"), losses.ordinal], ids=repr)
def test_a_copy_is_equal_and_so_shares_its_programs(loss):
    copy = pickle.loads(pickle.dumps(loss))
    assert copy == loss == eval(repr(copy)) and hash(copy) == hash(loss)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(seed=st.integers(0, 2**16), power=st.floats(-3, 0))
def test_no_nearby_point_is_better_and_weights_are_repeated_rows_in_any_order(name, seed, power):
    (loss, penalty), rng, alpha = MODELS[name], np.random.default_rng(seed), 10**power
    (X, y), offset = drawn(loss, rng), rng.normal(size=N) / 3
    model = {"loss": loss, "penalty": penalty, "standardize": True}
    counts = rng.permutation(np.r_[[0] * 5, [2] * 5, [1] * (N - 10)])  # The shape stays the same.
    fit = jaxreg.fit(X, y, alpha, sample_weight=counts, offset=offset, **model)
    rows = rng.permutation(np.repeat(np.arange(N), counts))
    repeated = jaxreg.fit(X[rows] + 100, y[rows], alpha, offset=offset[rows], **model)
    assert fit.converged and repeated.converged
    assert_allclose(repeated.objective, fit.objective, rtol=1e-6)

    moves = np.vstack([np.zeros(P), np.eye(P), -np.eye(P), rng.normal(size=(20, P))]) / X.std(0)
    nearby = fit.coef + 1e-3 * moves, fit.intercept
    values = jaxreg.objective(*nearby, X[rows], y[rows], alpha, offset=offset[rows], **model)
    assert_allclose(values[0], fit.objective, rtol=1e-9)
    assert values.min() >= fit.objective - 1e-6 * abs(fit.objective)
