"""A user's function is what it computes at the time of the call."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from reference import simulate

import jaxreg
from jaxreg import losses, penalties, solvers
from jaxreg._runtime.snapshots import Snapshot, floats

MODEL = simulate()
X, Y = MODEL.X, MODEL.y
ALL_ZERO = 99.0  # An alpha at which only the intercept is fitted.


def test_a_loss_that_reads_a_loop_variable_follows_it_and_its_fits_do_not():
    def shifted(eta, y):
        return (y - shift - eta) ** 2 / 2

    loss, fits = losses.Loss(shifted, mean=lambda eta: eta + shift), []
    for shift in (0.0, 5.0):
        fits.append(jaxreg.fit(X, Y, ALL_ZERO, loss=loss))
        assert_allclose(fits[-1].intercept, Y.mean() - shift)
    for fit in fits:
        assert_allclose(fit.error(X, Y), Y.var())
        assert_allclose(fit.predict(X), Y.mean())
    assert fits[1].loss == loss
    with support.compilations() as compiled:
        jaxreg.fit(X, Y, ALL_ZERO, loss=loss)
    assert not compiled


def test_a_metric_follows_its_variable():
    def metric(eta, y, weight):
        return jnp.average(jnp.abs(y - eta) ** power, weights=weight)

    fit = jaxreg.fit(X, Y, ALL_ZERO)
    for power in (1, 3):
        assert_allclose(fit.error(X, Y, metric), np.mean(np.abs(Y - Y.mean()) ** power))


@pytest.mark.slow
def test_a_penalty_and_a_schedule_follow_their_variables():
    @jax.tree_util.register_static
    class Ridge(penalties.Penalty):
        def value(self, w, alpha):
            return times * alpha * jnp.sum(w**2) / 2

        def prox(self, w, step, alpha):
            return w / (1 + times * alpha * step)

    penalty, solver = Ridge(), solvers.Subgradient(lambda count: times / 100)
    for times in (1.0, 4.0):
        expected, _ = MODEL.but(l1_ratio=0).solve(times * 0.1)
        assert_allclose(jaxreg.fit(X, Y, 0.1, penalty=penalty, tol=1e-10).coef, expected, atol=1e-4)
        with pytest.warns(jaxreg.ConvergenceWarning):
            one_step = jaxreg.fit(X, Y, 0.1, solver=solver, max_iter=1)
        assert_allclose(one_step.coef, times / 100 * X.T @ Y / len(Y))


def test_snapshots_see_arrays_changed_in_place_inner_programs_and_custom_derivatives():
    table, inner, slope = np.ones(2000, "float32"), jax.jit(lambda x: x @ np.ones((3, 3))), 1.0

    @jax.custom_jvp
    def bent(x):
        return x

    bent.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
    taken = Snapshot(lambda x: bent(inner(x)) * jnp.asarray(table).sum(), floats(3))
    assert not taken.has_changed()
    table[1000] = 2
    assert taken.has_changed()
    table[1000], slope = 1, 2.0
    assert taken.has_changed()
    slope = 1.0
    assert not taken.has_changed()
    inner = jax.jit(lambda x: x @ np.eye(3))
    assert taken.has_changed()


@pytest.mark.slow
def test_a_result_keeps_the_values_that_vmap_gave_its_loss():
    def run(shift):
        loss = losses.Loss(lambda eta, y: (y - shift - eta) ** 2 / 2, lambda eta: eta + shift)
        return jaxreg.fit(X, Y, ALL_ZERO, loss=loss)

    shifts = np.array([0.0, 5.0])
    fits = jax.vmap(run)(shifts)
    assert_allclose(fits.intercept, Y.mean() - shifts, atol=1e-5)
    assert_allclose(fits.error(X, Y + 1), Y.var() + 1, rtol=1e-5)
    assert_allclose(fits[1].error(X, Y), Y.var(), rtol=1e-5)
    assert_allclose(fits.predict(X), np.full((2, len(Y)), Y.mean()), atol=1e-5)
    assert_allclose(fits[1].loss(np.zeros(2), np.array([5.0, 7.0])), [0, 2])
    with pytest.raises(ValueError, match=r"differs from fit to fit"):
        fits.loss(np.zeros(2), np.zeros(2))


def cosh(eta, y):
    return jnp.cosh(y - eta)


def test_a_pickle_holds_the_function_itself():
    fit = jaxreg.Fit(*[np.ones(1)] * 8, loss=losses.Loss(cosh))
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
    assert again.loss.fn is cosh and b"Snapshot" not in pickle.dumps(again)
