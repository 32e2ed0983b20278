"""Every solver reaches the answer, to the accuracy that docs/methods.md states for it."""

import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import support
from scipy.special import expit

import jaxreg
from jaxreg import ConvergenceWarning, penalties, solvers
from jaxreg.penalties import L1, L2, ElasticNet

N, P = 60, 6
rng = np.random.default_rng(1)
Z = rng.normal(size=(N, P)) + 0.7 * rng.normal(size=(N, 1))
X = Z * np.geomspace(0.3, 3, P) + 5
SIGNAL = Z @ [1.5, -1, 0, 0, 0.5, 0]
Y = {
    "squared": SIGNAL + 2 + rng.normal(size=N),
    "logistic": (rng.random(N) < expit(SIGNAL)).astype(float),
    "poisson": rng.poisson(np.exp(SIGNAL / 2)).astype(float),
}
ALPHAS = np.array([0.03, 3, 0.01, 0.3, 0.1])
ROWS = {"sample_weight": rng.integers(0, 4, N), "offset": rng.normal(size=N) / 3}

# How far above its minimum each solver leaves the objective, relative to its height.
ACCURACY = {
    solvers.GradientDescent: 1e-6,
    solvers.ProximalGradient: 1e-6,
    solvers.LBFGS: 1e-6,
    solvers.SAGA: 1e-6,
    solvers.Subgradient: 1e-3,
    solvers.Stochastic: 1e-2,
}
SMOOTH_ONLY = (solvers.GradientDescent, solvers.LBFGS)


def path(solver, loss="squared", X=X, y=None, alphas=ALPHAS, **keywords):
    with warnings.catch_warnings():
        if isinstance(solver, solvers.Subgradient | solvers.Stochastic):
            warnings.filterwarnings("ignore", ".*max_iter", ConvergenceWarning)
        y = Y[loss] if y is None else y
        return jaxreg.fit_path(X, y, alphas, loss=loss, solver=solver, **keywords)


def excess(found, best, loss="squared", weight=None):
    y = Y[loss]
    perfect = y - y * np.log(np.maximum(y, 1)) if loss == "poisson" else 0 * y
    return (found.objective - best.objective) / (
        best.objective - np.average(perfect, weights=weight)
    )


def normal_equation(X, y, alpha):
    design = np.column_stack([np.ones(len(X)), X])
    ridge = len(X) * alpha * np.diag([0] + [1] * X.shape[1])
    return np.linalg.pinv(design.T @ design + ridge, hermitian=True) @ design.T @ y


def test_every_exported_solver_is_held_to_an_accuracy():
    exported = {getattr(solvers, name) for name in solvers.__all__}
    assert exported == {*ACCURACY, solvers.NormalEquation}


@pytest.mark.slow
@pytest.mark.parametrize("loss", Y)
@pytest.mark.parametrize("solver", ACCURACY)
def test_reaches_the_default_solvers_answer(solver, loss):
    factor = np.array([1, 2, 0.5, 1, 1, 3])
    models = [{"penalty": L2()}, {"penalty": L2(factor), "standardize": True, **ROWS}]
    if solver not in SMOOTH_ONLY:
        models += [
            {"penalty": L1()},
            {"penalty": ElasticNet(0.5, factor), "standardize": True, **ROWS},
        ]
    for model in models:
        found = path(
            solver(), loss, max_iter=20_000 if solver is solvers.Subgradient else None, **model
        )
        error = excess(
            found, path(None, loss, tol=1e-10, **model), loss, model.get("sample_weight")
        )
        assert np.all(np.abs(error) <= ACCURACY[solver]), model
        assert np.all(error[found.converged] <= 1e-6), model


@pytest.mark.parametrize(
    "solver",
    [solvers.GradientDescent(), solvers.ProximalGradient(), solvers.LBFGS(), solvers.SAGA()],
    ids=lambda solver: type(solver).__name__,
)
def test_iterative_ridge_equals_the_normal_equation(solver):
    for alphas in np.geomspace(1e3, 1e-4, 20).reshape(4, 5):
        found = path(solver, alphas=alphas, penalty=L2(), tol=1e-12)
        expected = [normal_equation(X, Y["squared"], alpha) for alpha in alphas]
        parameters = np.column_stack([found.intercept, found.coef])
        np.testing.assert_allclose(parameters, expected, atol=1e-8, rtol=0)
        with jax.enable_x64(True):
            assert np.abs(ridge_gradient(parameters, alphas)).max() < 1e-8


@jax.jit
@jax.vmap
@jax.grad
def ridge_gradient(parameters, alpha):
    return jaxreg.objective(parameters[1:], parameters[0], X, Y["squared"], alpha, penalty=L2())


def test_the_normal_equation_takes_a_singular_design():
    repeated = np.column_stack([Z, Z[:, 0]])
    alphas = np.array([3, 1, 0.1, 1e-3, 0])
    found = path(solvers.NormalEquation(), X=repeated, alphas=alphas, penalty=L2())
    expected = [normal_equation(repeated, Y["squared"], alpha) for alpha in alphas]
    np.testing.assert_allclose(np.column_stack([found.intercept, found.coef]), expected, atol=1e-8)


@pytest.mark.parametrize(
    "solver", [solvers.ProximalGradient(), solvers.SAGA()], ids=["FISTA", "SAGA"]
)
def test_prox_solvers_give_exact_zeros_and_meet_bounds_exactly(solver):
    bounds = (np.array([0, -0.4, 0.1, -1, 0, 0]), np.array([2, 1, 1, 1, 0, np.inf]))
    found, best = (path(s, bounds=bounds, tol=1e-10) for s in (solver, None))
    assert np.all((found.coef >= bounds[0]) & (found.coef <= bounds[1]))
    np.testing.assert_array_equal(found.coef == 0, best.coef == 0)
    np.testing.assert_allclose(found.coef, best.coef, atol=1e-7)


def test_an_optax_optimizer_reaches_the_answer():
    solver = solvers.Stochastic(optax.adam(optax.cosine_decay_schedule(0.05, 4000)), 16)
    found, best = (path(s, X=Z, penalty=L2()) for s in (solver, None))
    assert np.all(np.abs(excess(found, best)) <= 1e-3)


def test_a_seed_fixes_the_draws():
    first, again, other = (
        path(solvers.Stochastic(seed=seed), max_iter=3).coef for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_cross_validation_scores_the_same_folds():
    def errors(solver):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(smallest|largest|end of)", UserWarning)
            cv = jaxreg.cross_validate(
                X, Y["squared"], ALPHAS, folds=4, solver=solver, standardize=True
            )
        return cv.fold_errors

    np.testing.assert_allclose(errors(solvers.ProximalGradient()), errors(None), rtol=1e-4)


def test_history_falls_to_the_objective_and_then_repeats_it():
    solver = solvers.GradientDescent(record=True)
    found, plain = (path(s, penalty=L2(), tol=1e-12) for s in (solver, solvers.GradientDescent()))
    assert plain.history is None
    np.testing.assert_allclose(found.coef, plain.coef, atol=1e-10)
    assert found.history.shape == (5, found.n_iter.max() + 1)
    np.testing.assert_allclose(found.history[:, 0], Y["squared"].var() / 2)
    assert np.diff(found.history).max() <= 1e-14
    for fit in found:
        np.testing.assert_allclose(fit.history[fit.n_iter :], fit.objective, rtol=1e-13)

    two = path(solver, y=np.column_stack([Y["squared"], Z[:, 3]]), penalty=L2(), tol=1e-12)
    np.testing.assert_allclose(two.history[..., -1], two.objective, rtol=1e-12)


def test_lanes_too_many_for_the_memory_budget_go_in_groups(monkeypatch):
    solver = solvers.GradientDescent(record=True)
    whole = path(solver, penalty=L2(), max_iter=5000)
    support.tune(monkeypatch, lane_bytes=12_000)
    grouped = path(solver, penalty=L2(), max_iter=5000)
    np.testing.assert_allclose(grouped.coef, whole.coef, atol=1e-5)
    np.testing.assert_allclose(grouped.history[:, :20], whole.history[:, :20], rtol=1e-10)


def test_a_warm_start_at_the_answer_takes_no_steps():
    best = path(None, penalty=L2(), tol=1e-12)
    assert not path(solvers.LBFGS(), penalty=L2(), init=best).n_iter.any()


@pytest.mark.parametrize("overlap", [0, 20], ids=["separated", "partly separated"])
def test_separated_classes_without_a_penalty_never_converge(overlap):
    y = Y["logistic"]
    telling = np.column_stack([np.where(np.arange(N) < overlap, 0, 2 * y - 1), Z[:, 1:]])
    with pytest.warns(ConvergenceWarning, match="1 have no minimum"):
        found = path(
            solvers.LBFGS(), "logistic", telling, alphas=[3, 1, 0.1, 0.01, 0], penalty=L2()
        )
    assert found.converged.tolist() == [True] * 4 + [False]


def test_overlapping_classes_without_a_penalty_converge():
    model = {"loss": "logistic", "alphas": [3, 1, 0.1, 0.01, 0], "penalty": L2()}
    found, best = (path(s, **model) for s in (solvers.LBFGS(), None))
    assert np.all(np.abs(excess(found, best, "logistic")) <= 1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_distant_minimum_along_a_flat_direction_is_not_missed(loss):
    design = Z.copy()
    if loss == "squared":  # The signal is in the tiny difference between two columns.
        design[:, 0], alphas = Z[:, 1] + 1e-7 * Z[:, 0], np.geomspace(1e-12, 1e-16, 5)
    else:  # One row gives a column its spread, and is soon fitted.
        design[np.argmax(Y[loss]), 0], alphas = 1e9, ALPHAS
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = path(
            solvers.ProximalGradient(),
            loss,
            design,
            alphas=alphas,
            penalty=L2(),
            standardize=False,
            max_iter=3000,
        )
    # Any point is an upper bound on the minimum. This one puts 1.5 on the hidden column.
    coef = np.array(
        [1.5e7, -1.5e7 - 1, 0, 0, 0.5, 0] if loss == "squared" else [1.5, -1, 0, 0, 0.5, 0]
    )
    eta, y = design @ coef + 2 * (loss == "squared"), Y[loss]
    rows = (y - eta) ** 2 / 2 if loss == "squared" else np.logaddexp(0, eta) - y * eta
    beaten = found.objective > rows.mean() + alphas * (coef @ coef) / 2
    assert beaten.any() and not np.any(found.converged & beaten)


def test_one_class_has_no_minimum():
    with pytest.warns(ConvergenceWarning, match="5 have no minimum"):
        path(solvers.ProximalGradient(), "poisson", y=np.zeros(N))


def log_cosh(eta, y):
    return jnp.logaddexp(eta - y, y - eta) - np.log(2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TowardsOne:
    """A user's smooth penalty, whose slope at zero is not zero."""

    smooth = True

    def value(self, w, alpha):
        return alpha * jnp.sum((w - 1) ** 2) / 2

    def prox(self, w, step, alpha):
        return (w + step * alpha) / (1 + step * alpha)


@pytest.mark.slow
def test_lbfgs_takes_the_users_own_loss_and_penalty():
    y = Y["squared"]
    found = jaxreg.fit_path(
        X, y, ALPHAS, loss=log_cosh, penalty=TowardsOne(), solver=solvers.LBFGS(), tol=1e-10
    )
    slopes = np.tanh(found.coef @ X.T + found.intercept[:, None] - y) / N
    np.testing.assert_allclose(slopes @ X + ALPHAS[:, None] * (found.coef - 1), 0, atol=1e-8)
    np.testing.assert_allclose(slopes.sum(1), 0, atol=1e-8)


def test_a_loss_tied_to_all_rows_is_refused_by_a_solver_that_samples_them():
    precision = np.linspace(1, 2, N)
    with pytest.raises(ValueError, match=r"few rows.*ProximalGradient"):
        path(solvers.SAGA(), lambda eta, y: precision * (eta - y) ** 2, y=Y["squared"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "penalty", "loss"),
    [
        (solvers.ProximalGradient(), penalties.L1Ball(), "squared"),
        (solvers.GradientDescent(), penalties.Lp(3), "logistic"),
    ],
    ids=["L1Ball", "Lp"],
)
def test_other_penalties_are_solved_to_a_proven_gap(solver, penalty, loss):
    found = path(solver, loss, penalty=penalty, standardize=True, tol=1e-10)
    assert np.all(found.gap <= 1e-6 * found.objective)


@pytest.mark.slow
def test_under_jit_and_vmap_rates_are_lanes_too_and_trouble_is_data():
    @jax.jit
    @jax.vmap
    def run(rate):
        solver = solvers.GradientDescent(rate, record=True)
        return jaxreg.fit(Z, Y["squared"], 0.1, penalty=L2(), solver=solver, max_iter=300)

    found = run(jnp.array([0.2, 1e-3, 5.0]))
    assert found.converged.tolist() == [True, False, False]
    assert found.history.shape == (3, 301) and found.history.dtype == jnp.float32
    expected = normal_equation(Z, Y["squared"], 0.1)[1:]
    np.testing.assert_allclose(np.asarray(found.coef)[0], expected, atol=1e-4)
