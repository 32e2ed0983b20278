"""Each update rule against its formula in NumPy, and what is reported when a rule fails."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import jaxreg
from jaxreg import ConvergenceWarning, penalties, solvers
from jaxreg.solvers.base import Composite, Rows

N, P = 60, 6
rng = np.random.default_rng(0)
# Off centre and unevenly scaled, so that any hidden centring or scaling would show.
X = rng.normal(size=(N, P)) * np.linspace(0.5, 2, P) + 1
SIGNAL = (X - 1) @ [1.5, -1, 0, 0, 0.5, 0]
Y = {
    "squared": SIGNAL + 2 + rng.normal(size=N),
    "logistic": (rng.random(N) < expit(SIGNAL)).astype(float),
}
MEAN = {"squared": lambda eta: eta, "logistic": expit}
W0, B0 = np.array([0.5, -0.3, 0.0, 0.002, 0.0, 1.0]), 0.7
LAMBDA, RATE = 9.0, 0.05


def steps(count, alpha, solver, penalty, loss="squared", start=(W0, B0), X=X, **keywords):
    init = start and jaxreg.Fit(*map(np.array, (*start, alpha, 0, 0, 0, 0, 0)), loss=None)
    keywords |= {"loss": loss, "penalty": penalty, "solver": solver, "init": init}
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = jaxreg.fit(X, Y[loss], alpha, max_iter=count, **keywords)
    assert fit.n_iter == count and not fit.converged
    return fit


def summed_gradient(w, b, loss="squared", rows=slice(None)):
    error = (MEAN[loss](X @ w + b) - Y[loss])[rows]
    return X[rows].T @ error, error.sum()


def soft_threshold(w, threshold):
    return np.sign(w) * np.maximum(np.abs(w) - threshold, 0)


def assert_at(fit, w, b):
    np.testing.assert_allclose(
        np.append(fit.coef, fit.intercept), np.append(w, b), atol=1e-13, rtol=0
    )


@pytest.mark.parametrize("loss", Y)
def test_gradient_descent_in_the_mean_loss_form(loss):
    fit = steps(1, LAMBDA / N, solvers.GradientDescent(RATE), penalties.L2(), loss)
    g, g0 = summed_gradient(W0, B0, loss)
    assert_at(fit, W0 * (1 - RATE * LAMBDA / N) - RATE * g / N, B0 - RATE * g0 / N)


@pytest.mark.parametrize("loss", Y)
def test_gradient_descent_in_the_summed_loss_form(loss):
    eta, a = 1e-3, 4.0
    fit = steps(1, 2 * a / N, solvers.GradientDescent(N * eta), penalties.L2(), loss)
    g, g0 = summed_gradient(W0, B0, loss)
    assert_at(fit, W0 * (1 - 2 * eta * a) - eta * g, B0 - eta * g0)


@pytest.mark.parametrize(("rate", "scale"), [(RATE, 1 / N), (1e-3, 1)], ids=["mean", "summed"])
def test_the_l1_rules_in_both_forms(rate, scale):
    """The textbook minimizes `scale * (sum(r^2) / 2 + LAMBDA * sum(|w|))` at `rate`."""
    ours = rate * scale * N
    g, g0 = summed_gradient(W0, B0)
    w, b, pull = W0 - rate * scale * g, B0 - rate * scale * g0, rate * scale * LAMBDA

    sign_rule = steps(1, LAMBDA / N, solvers.Subgradient(ours), penalties.L1())
    assert_at(sign_rule, w - pull * np.sign(W0), b)
    ista = steps(1, LAMBDA / N, solvers.ProximalGradient(ours, accelerated=False), penalties.L1())
    assert_at(ista, soft_threshold(w, pull), b)


def test_a_given_rate_starts_from_zeros_and_honours_weights_offsets_and_constant_columns():
    weight, offset = np.linspace(0, 2, N), np.sin(np.arange(N))
    design = np.column_stack([np.ones(N), X[:, 1:]])
    keywords = {"sample_weight": weight, "offset": offset, "X": design, "start": None}
    fit = steps(1, 0.3, solvers.GradientDescent(RATE), penalties.L2(), **keywords)
    error = (offset - Y["squared"]) * weight / weight.sum()
    assert_at(fit, -RATE * design.T @ error, -RATE * error.sum())


def test_standardize_changes_only_the_penalty_of_a_step():
    fit = steps(1, 0.3, solvers.GradientDescent(RATE), penalties.L2(), standardize=True)
    g, g0 = summed_gradient(W0, B0)
    assert_at(fit, W0 * (1 - RATE * 0.3 * X.var(0)) - RATE * g / N, B0 - RATE * g0 / N)


def test_without_an_intercept_none_is_stepped():
    fit = steps(1, 0.3, solvers.GradientDescent(RATE), penalties.L2(), fit_intercept=False)
    assert_at(fit, W0 * (1 - RATE * 0.3) - RATE * summed_gradient(W0, 0)[0] / N, 0)


def test_the_sign_rule_follows_a_schedule_and_history_follows_the_steps():
    solver = solvers.Subgradient(optax.exponential_decay(0.0625, 1, 0.5), record=True)
    fit = steps(7, 0.2, solver, penalties.L1())
    w, b, history = W0, B0, []
    for k in range(8):
        history.append(np.mean((X @ w + b - Y["squared"]) ** 2) / 2 + 0.2 * np.abs(w).sum())
        if k < 7:
            (g, g0), rate = summed_gradient(w, b), 0.0625 / 2**k
            w, b = w - rate * (g / N + 0.2 * np.sign(w)), b - rate * g0 / N
    assert_at(fit, w, b)
    np.testing.assert_allclose(fit.history, history, rtol=1e-13)


def test_fista_is_the_published_recurrence():
    fit = steps(4, 0.2, solvers.ProximalGradient(0.01), penalties.L1())
    here = ahead = np.append(W0, B0)
    t = 1
    for _ in range(4):
        moved = ahead - 0.01 * np.append(*summed_gradient(ahead[:-1], ahead[-1])) / N
        moved[:-1] = soft_threshold(moved[:-1], 0.01 * 0.2)
        t_next = (1 + np.sqrt(1 + 4 * t**2)) / 2
        here, ahead, t = moved, moved + (t - 1) / t_next * (moved - here), t_next
    assert_at(fit, here[:-1], here[-1])


def test_a_stochastic_step_is_a_pass_of_mini_batch_updates():
    solver = solvers.Stochastic(optax.sgd(RATE), batch_size=20, seed=3)
    fit = steps(1, LAMBDA / N, solver, penalties.L2())
    with jax.enable_x64(True):
        order = np.array(jax.random.permutation(jax.random.fold_in(jax.random.key(3), 0), N))
    w, b = W0, B0
    for rows in order.reshape(3, 20):
        g, g0 = summed_gradient(w, b, rows=rows)
        w, b = w * (1 - RATE * LAMBDA / N) - RATE * g / 20, b - RATE * g0 / 20
    assert_at(fit, w, b)


def test_a_saga_step_is_a_pass_of_the_published_update():
    y, stiffness = Y["squared"], np.sum(X**2, 1).max()
    with jax.enable_x64(True):
        A, target, lasso = jnp.asarray(X), jnp.asarray(y), penalties.L1()
        problem = Composite(
            lambda w: jnp.mean((A @ w - target) ** 2) / 2,
            lambda w, step: lasso.prox(w, step, 0.2),
            jnp.ones(P),
            lambda w: lasso.value(w, 0.2),
            Rows(
                N, lambda w, i: A[i] @ w, lambda e, i: (e - target[i]) ** 2 / 2, lambda w: stiffness
            ),
        )
        saga = solvers.SAGA(seed=5)
        found = np.array(jax.jit(lambda w: saga.step(problem, saga.init(problem, w)).params)(W0))
        key = jax.random.fold_in(jax.random.key(5), 0)
        draws = np.array(jax.random.randint(key, (N, 1), 0, N, jnp.int32))[:, 0]

    w, rate = W0, 1 / (3 * stiffness)
    stored = X * (X @ w - y)[:, None]
    for i in draws:
        fresh = X[i] * (X[i] @ w - y[i])
        w = soft_threshold(w - rate * (fresh - stored[i] + stored.mean(0)), rate * 0.2)
        stored[i] = fresh
    np.testing.assert_allclose(found, w, atol=1e-13, rtol=0)


@pytest.mark.parametrize("max_iter", [3, None], ids=["still finite", "left to run"])
def test_too_large_a_rate_is_reported_as_divergence(max_iter):
    solver = solvers.GradientDescent(1.0)
    with pytest.warns(ConvergenceWarning, match="1 diverged"):
        fit = jaxreg.fit(
            X, Y["squared"], 0.1, penalty=penalties.L2(), solver=solver, max_iter=max_iter
        )
    assert not fit.converged and fit.n_iter < 20


def test_a_step_lost_to_rounding_is_not_convergence():
    fit = steps(5, 0.2, solvers.ProximalGradient(1e-30), penalties.L1(), start=(W0 + 1, B0))
    assert_at(fit, W0 + 1, B0)


@pytest.mark.parametrize(
    ("solver", "keywords", "message"),
    [
        (solvers.GradientDescent(), {}, "smooth penalty.*ProximalGradient"),
        (solvers.LBFGS(), {"penalty": penalties.ElasticNet(0.1)}, "smooth.*ProximalGradient"),
        (solvers.LBFGS(), {"penalty": penalties.Lp(1)}, "smooth.*ProximalGradient"),
        (solvers.Subgradient(), {"penalty": penalties.L1Ball()}, "ball.*ProximalGradient"),
        (solvers.Stochastic(), {"bounds": (0, None)}, "bounds.*ProximalGradient"),
        (solvers.NormalEquation(), {}, "L2.*solver=None"),
        (solvers.ProximalGradient(0.0), {}, "learning_rate is 0.0"),
        (solvers.ProximalGradient(np.nan), {}, "learning_rate is nan"),
        (solvers.Subgradient("fast"), {}, "learning_rate is 'fast'"),
        (solvers.Subgradient(lambda count: jnp.ones(2)), {}, "schedule.*one number"),
        (solvers.ProximalGradient(lambda count: 0.1), {}, "schedule.*Subgradient"),
        (solvers.Stochastic(batch_size=0), {}, "batch_size is 0"),
        (solvers.Stochastic(optax.sgd), {}, r"optax.sgd\(0.01\)"),
        (solvers.SAGA(seed=0.5), {}, "seed is 0.5"),
        (solvers.SAGA, {}, "object from jaxreg.solvers"),
        ("saga", {}, "object from jaxreg.solvers"),
    ],
)
def test_a_bad_pairing_or_setting_is_refused_with_a_remedy(solver, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.fit(X, Y["squared"], 0.1, solver=solver, **keywords)
