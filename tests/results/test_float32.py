"""Columns far from zero, of which float32 can hold few digits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy.sparse import csr_array

import jaxreg
from jaxreg._runtime import rounding

ALPHA = 1e-3
rng = np.random.default_rng(0)
SECONDS, OTHERS = rng.integers(0, 600, 60).astype(float), rng.normal(size=(60, 5))
Y = 0.05 * SECONDS + OTHERS[:, 0] + 0.1 * rng.normal(size=60)


def times_from(start):
    return np.c_[start + SECONDS, OTHERS]


def expected_eta():
    model = Model(times_from(0), Y, standardize=True)
    return model.eta(*model.solve(ALPHA)).astype(float)


def fit(X, y=Y, alpha=ALPHA, **keywords):
    return jaxreg.fit(X, y, alpha, standardize=True, **keywords)


@pytest.mark.slow
def test_known_data_under_jit_predicts_as_if_it_began_at_zero(tmp_path):
    X = times_from(1.7e9)
    found = jax.jit(lambda alpha: fit(X, alpha=alpha))(ALPHA)
    found.save(tmp_path / "fit.npz")
    assert found.converged and found.intercept.dtype == np.float32
    for eta in (
        found.predict(X),
        jaxreg.load(tmp_path / "fit.npz").predict(X),
        jax.jit(lambda own: own.predict(X))(found),
        jax.jit(lambda own: own.predict(csr_array(X)))(found),
        jax.jit(lambda own: own.predict(X))(fit(X)),
    ):
        assert_allclose(eta, expected_eta(), atol=1e-3)


def test_a_float32_array_keeps_its_whole_numbers():
    X = jnp.asarray(times_from(1.6e7), jnp.float32)
    found = fit(X)
    assert_allclose(found.predict(X), expected_eta(), atol=1e-4)
    assert_allclose(jax.jit(found.predict)(X), expected_eta(), atol=1e-4)
    assert_allclose(found.error(X, Y), np.mean((expected_eta() - Y) ** 2), rtol=1e-3)


@pytest.mark.slow
def test_classes_keep_their_chances():
    labels = np.digitize(Y + 3 * OTHERS[:, 1], [10, 20])
    X, near = times_from(1.7e9), fit(times_from(0), labels, 0.02, loss="multinomial")

    @jax.jit
    def run(alpha):
        found = fit(X, labels, alpha, loss="multinomial")
        return found.predict(X), found.classify(X)

    chances, likeliest = run(0.02)
    assert_allclose(chances, near.predict(times_from(0)), atol=5e-3)
    assert_array_equal(likeliest, near.classify(times_from(0)))


def test_data_that_jit_has_rounded_away_is_not_called_converged():
    traced = jax.jit(fit)
    assert traced(times_from(1e6), Y).converged
    assert traced(np.c_[np.ones(60), OTHERS], Y).converged
    assert not traced(times_from(1.7e9), Y).converged
    assert not traced(times_from(1.7e12), Y).converged  # Every row has become the same.
    assert not traced(times_from(0), 1.7e9 + Y).converged


def test_the_accurate_sum_has_twice_the_digits():
    coef = rng.normal(size=(4, 6)).astype(np.float32)
    centre = 1e9 * rng.normal(size=6)
    intercept = (1.234 - coef @ centre).astype(np.float32)
    found = jax.jit(lambda w, b: sum(rounding.accurate_sum(w, centre, [b])))(coef, intercept)
    assert_allclose(found, coef @ centre + intercept, atol=2**-43 * (abs(coef) @ abs(centre)).max())
