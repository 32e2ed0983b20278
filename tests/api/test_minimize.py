"""`minimize`, on costs whose penalized minimum is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import penalties, solvers

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 6)) + 0.3 * rng.normal(size=(40, 1))
Y = X[:, [0, 4]] @ [1.5, -1.0] + 2 + rng.normal(size=40) / 2
START = {"bias": 0.0, "layers": [np.zeros((2, 2)), np.zeros(2)]}
WEIGHTS = {"bias": False, "layers": True}
L1 = penalties.L1()


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def coef_of(params):
    square, rest = params["layers"]
    return jnp.concatenate([square.reshape(*rest.shape[:-1], 4), rest], -1)


def cost(params, y=Y):
    return jnp.mean((X @ coef_of(params) + params["bias"] - y) ** 2) / 2


@pytest.mark.parametrize(("x64", "unit", "error"), [(True, 1e-9, 1e-6), (False, 1e6, 2e-3)])
def test_a_grid_matches_the_lasso_in_any_units_and_leaves_the_bias_free(x64, unit, error):
    alphas = np.array([0.2, 50, 0.01])
    with jax.enable_x64(x64):
        found = jaxreg.minimize(
            lambda params: unit * cost(params), START, unit * alphas, penalty=L1, where=WEIGHTS
        )
        coef = np.asarray(coef_of(found.params))
    found = jax.device_get(found)
    assert coef.dtype == (np.float64 if x64 else np.float32)
    assert found.converged.all()
    for i, alpha in enumerate(alphas):
        reference = Lasso(alpha, tol=1e-14).fit(X, Y)
        assert_array_equal(coef[i] == 0, reference.coef_ == 0)
        assert_allclose(coef[i], reference.coef_, atol=error)
        assert_allclose(found.params["bias"][i], reference.intercept_, atol=error)
        least = np.mean((reference.predict(X) - Y) ** 2) / 2 + alpha * abs(reference.coef_).sum()
        assert_allclose(found.objective[i], unit * least, rtol=1e-5)


def test_gradients_under_jit_match_the_closed_form():
    @jax.jit
    def jacobians(alpha, y):
        def solve(alpha, y):
            found = jaxreg.minimize(lambda p: cost(p, y), START, alpha, penalty=L1, where=WEIGHTS)
            return (coef_of(found.params), found.objective), coef_of(found.params)

        return jax.jacrev(solve, (0, 1), has_aux=True)(alpha, y)

    ((by_alpha, by_y), (objective_by_alpha, _)), coef = jax.device_get(jacobians(0.2, Y))
    support = coef != 0
    Z = (X - X.mean(0))[:, support]
    assert 0 < support.sum() < 6
    assert_array_equal(by_alpha[~support], 0)
    assert_allclose(by_alpha[support], -np.linalg.solve(Z.T @ Z / 40, np.sign(coef[support])))
    assert_allclose(by_y[support], np.linalg.pinv(Z), atol=1e-10)
    assert_allclose(objective_by_alpha, abs(coef).sum(), rtol=1e-6)


def test_a_smooth_solver_from_a_start_where_the_cost_is_enormous():
    found = jaxreg.minimize(
        lambda w: jnp.sum(jnp.exp(w) - 3 * w),
        np.array([25.0, -4]),
        1.0,
        penalty=penalties.L2(),
        solver=solvers.LBFGS(),
    )
    assert found.converged.shape == ()
    assert found.converged
    assert_allclose(np.exp(found.params) + found.params, 3, atol=1e-7)


def test_a_cost_that_is_not_convex_reaches_its_known_minimum():
    # Weight decay on two factors is the nuclear norm of their product, which shrinks its spectrum.
    target, start = X[:5, :4], (X[10:15, :4] / 3, X[20:24, :4] / 3)
    found = jaxreg.minimize(
        lambda uv: jnp.sum((uv[0] @ uv[1] - target) ** 2) / 2, start, 1.5, penalty=penalties.L2()
    )
    left, singular, right = np.linalg.svd(target, full_matrices=False)
    assert found.converged
    assert_allclose(np.dot(*found.params), left * np.maximum(singular - 1.5, 0) @ right, atol=1e-6)


def test_a_constraint_and_a_cost_whose_data_has_changed():
    target = {"point": np.array([3.0, 4])}

    def distance(w):
        return jnp.sum((w - target["point"]) ** 2)

    for point in ([3.0, 4], [-4.0, 3]):
        target["point"] = np.array(point)
        found = jaxreg.minimize(distance, np.zeros(2), 1, penalty=penalties.L2Ball())
        assert_allclose(found.params, target["point"] / 5, atol=1e-7)
        assert_allclose(found.objective, 16)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"max_iter": 3}, "max_iter"), ({"solver": solvers.ProximalGradient(50.0)}, "NaN or inf")],
)
def test_failure_is_flagged_and_explained(options, words):
    with pytest.warns(jaxreg.ConvergenceWarning, match=words):
        found = jaxreg.minimize(cost, START, 0.1, penalty=L1, **options)
    assert not found.converged
    assert not found.residual <= 1e-8


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"cost": lambda params: params["layers"][1]}, ValueError, "one float"),
        ({"cost": lambda params: np.square(params["bias"])}, TypeError, "jax.numpy"),
        ({"cost": 3}, TypeError, "cost is"),
        ({"params": START | {"bias": 0}}, TypeError, r"params\['bias'\]"),
        ({"params": {}}, ValueError, "no numbers"),
        ({"alpha": [0.1, -1]}, ValueError, "non-negative"),
        ({"alpha": np.ones((2, 2))}, ValueError, "1-D"),
        ({"where": {"layers": True}}, ValueError, "structure"),
        ({"where": START}, TypeError, "True or False"),
        ({"where": False}, ValueError, "marks no"),
        ({"solver": solvers.SAGA()}, TypeError, "jaxreg.optim"),
        ({"solver": solvers.LBFGS()}, ValueError, "smooth"),
        ({"solver": solvers.ProximalGradient(record=True)}, ValueError, "history"),
        ({"tol": 2}, ValueError, "tol"),
        ({"max_iter": 0}, ValueError, "max_iter"),
    ],
)
def test_refuses_bad_input(change, error, words):
    with pytest.raises(error, match=words):
        jaxreg.minimize(**{"cost": cost, "params": START, "alpha": 0.1, "penalty": L1} | change)
