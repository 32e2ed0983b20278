"""Indicators that are held as codes give what their dense copy gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import penalties
from jaxreg.inputs import encoding
from jaxreg.inputs.container import Container
from jaxreg.inputs.encoding import applying
from jaxreg.inputs.matrices.base import Order

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")

N = 700
rng = np.random.default_rng(0)
SHOP, DAY = rng.integers(0, 20, N), rng.integers(0, 3, N)
FRAME = pd.DataFrame(
    {
        "shop": pd.Categorical(SHOP),
        "time": 1e6 + rng.normal(size=N),
        "day": np.array(list("abc"))[DAY],
        "same": "one",
        "size": rng.normal(size=N),
    }
)
FULL = np.c_[np.eye(20)[SHOP], FRAME["time"], np.eye(3)[DAY], np.ones(N), FRAME["size"]]
Y = np.sin(SHOP) + DAY + (FRAME["time"].to_numpy() - 1e6) + rng.normal(size=N)


@pytest.fixture(autouse=True)
def never_written_out(monkeypatch):
    monkeypatch.setattr(applying, "MOST_WRITTEN_ENTRIES", 0)


@pytest.mark.parametrize("sources", [list(FRAME), ["shop"]])
def test_every_operation_equals_that_of_the_dense_matrix(sources):
    frame, container = FRAME[sources], Container.of(FRAME)
    matrix = encoding.read(
        frame, encoding.encoding_for(frame, None, None, [None], True), None
    ).matrix
    p, weights = matrix.shape[1], rng.random(N + 4) * (np.arange(N + 4) < N - 50)
    weights, picked = weights / weights.sum(), np.array([p - 1, 3, p + 1, 3, p - 6])
    with container.scope():
        centre = matrix.centre(np.ones(N))
        X = matrix.design(Order(centre, np.ones(N), (N + 4, p + 2), 2**12), container)
        dense = jaxreg.design.Dense(jnp.pad(FULL[:, :p] - centre[None], ((0, 4), (0, 2))), 2**12)

        @jax.jit
        def answers(X):
            coef, (mean, variance) = jnp.sin(jnp.arange(p + 2.0)), X.mean_and_variance(weights)
            part, lanes = X.take_columns(picked), jnp.stack([weights, weights**2])
            return (
                (X.times(coef), X.on_rows(picked)(coef), X.squares_times(coef), X.to_dense()),
                (X.sum_over_rows(lambda own, v: own.transposed_times(v), lanes, width=2), mean),
                (X.gram(weights, mean), X.gram(weights, mean[picked], picked), variance),
                (part.times(coef[:5]), part.squares_about(lanes, mean[picked]), variance == 0),
                X.means_and_mean_squares(lanes),
            )

        assert type(X).__name__ == "Indicators"
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), answers(X), answers(dense))


def validated(X, y, **keywords):
    settings = {"folds": 3, "alpha_ratio": 0.03, "tol": 1e-10, "standardize": True}
    cv = jaxreg.cross_validate(X, y, 4, **settings | keywords)
    return cv.path.objective, cv.fold_errors, cv.fold_converged, cv.predict(X)


CALLS = {
    "lasso": lambda X: validated(X, Y),
    "logistic ridge": lambda X: validated(X, Y > 1, loss="logistic", penalty=penalties.L2()),
    "groups": lambda X: validated(X, Y, penalty=penalties.GroupLasso(np.arange(26) // 4)),
    "multinomial": lambda X: validated(X, np.digitize(Y, [0, 2]), loss="multinomial"),
    "least squares": lambda X: jaxreg.fit(X, Y, 0).predict(X),
    "gradient": lambda X: jax.grad(lambda a: jaxreg.fit(X, Y, a).predict(X)[0])(0.02),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_every_kind_of_call_equals_the_dense_one(call):
    found, dense = CALLS[call](FRAME), CALLS[call](FULL)
    tol = 1e-2 if call == "gradient" else 1e-5  # That is in float32.
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=tol), found, dense)


@pytest.mark.slow
def test_thousands_of_unpenalized_levels_get_their_means():
    rng = np.random.default_rng(0)
    shop, y = np.arange(60_000) % 5000, rng.normal(size=60_000)
    fit = jaxreg.fit(pd.DataFrame({"shop": pd.Categorical(shop)}), y, 0)
    means = y.reshape(-1, 5000).mean(0)
    assert fit.converged
    assert_allclose(np.r_[fit.intercept, fit.intercept + fit.coef], means, atol=1e-6)
