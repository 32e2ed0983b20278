"""Implicit derivatives, against closed forms and against differences of the fits themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import penalties

TOL = 1e-14
SMALL_X = np.array([[2.0, 1], [0, 1], [1, 2], [1, 0]])
SMALL_Y = np.array([0.0, 6, 4, 2])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 2, p) + 1
    return X, X[:, :3] @ [1.0, -0.8, 0.5] + rng.normal(size=n)


def directions(inputs):
    """A random direction for each input in turn, with the others held still."""
    rng, zeros = np.random.default_rng(1), jax.tree.map(np.zeros_like, inputs)
    for name, value in inputs.items():
        yield name, zeros | {name: rng.normal(size=np.shape(value)) * (np.asarray(value) != 0)}


def difference(function, inputs, direction, step=1e-5):
    def at(t):
        return function(jax.tree.map(lambda a, d: np.asarray(a + t * d), inputs, direction))

    return jax.tree.map(lambda a, b: (np.asarray(a) - b) / (2 * step), at(step), at(-step))


def inner(a, b):
    return sum(np.vdot(a[name], b[name]) for name in a)


def check_gradient(function, inputs):
    """`function` returns a number and anything else, which is passed on."""
    compiled = jax.jit(jax.value_and_grad(function, has_aux=True))
    inputs = jax.tree.map(np.asarray, inputs)
    (_, extra), gradient = compiled(inputs)
    for name, direction in directions(inputs):
        expected = difference(lambda at: compiled(at)[0][0], inputs, direction)
        assert abs(expected) > 1e-6, f"{name} has no effect, so it tests nothing"
        assert_allclose(inner(gradient, direction), expected, rtol=1e-5, err_msg=name)
    return extra, gradient


def mixed(*arrays):
    """One number that depends on every entry, each in its own way."""
    values = jnp.concatenate([jnp.ravel(array) for array in arrays])
    return jnp.sum(jnp.cos(jnp.arange(values.size)) * values)


def test_lasso_derivatives_are_masked_to_the_support():
    def fit(alpha):
        found = jaxreg.fit(SMALL_X, SMALL_Y, alpha)
        return found.coef, found.intercept, found.objective

    (coef, *_), (by_coef, by_intercept, by_objective) = jax.jvp(fit, (1.0,), (1.0,))
    assert_allclose(coef, [-1, 0])
    assert_allclose(by_coef, [2, 0])
    assert_allclose(by_intercept, -2)
    assert_allclose(by_objective, 1)  # The penalty at an alpha of one.


@pytest.mark.slow
def test_grad_outside_jit_compiles_once(caplog):
    gradient = jax.grad(lambda alpha: jaxreg.fit(SMALL_X, SMALL_Y, alpha).coef[0])
    assert_allclose(gradient(1.0), 2)
    with jax.log_compiles():
        assert_allclose(gradient(0.9), 2)
        assert "Compiling" not in caplog.text
        jax.jit(lambda alpha: alpha + 1)(0.9)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_wide_lasso_matches_the_closed_form():
    X, y = regression(30, 300)
    solve = jax.jit(lambda a: jax.jvp(lambda a: jaxreg.fit(X, y, a).coef, (a,), (1.0,)))
    coef, slope = map(np.asarray, solve(1e-3))
    support = coef != 0
    assert support.sum() == 29
    Z = X[:, support] - X[:, support].mean(0)
    assert_array_equal(slope[~support], 0)
    assert_allclose(slope[support], -np.linalg.solve(Z.T @ Z / 30, np.sign(coef[support])))


def test_ridge_with_dependent_columns_and_equal_singular_values():
    def coef(X, y, alpha):
        return (jaxreg.fit(X, y, alpha, penalty=penalties.L2()).coef,) * 2

    jacobians = jax.jit(jax.jacrev(coef, (0, 1, 2), has_aux=True))
    repeated = SMALL_X[:, [0, 1, 0]]
    (by_X, by_y, by_alpha), found = jacobians(repeated, SMALL_Y, 1.0)
    assert_allclose(found, [-3 / 4, 1 / 3, -3 / 4])
    assert_allclose(by_alpha, [3 / 8, -2 / 9, 3 / 8])
    Z = repeated - repeated.mean(0)
    assert_allclose(by_y, np.linalg.solve(Z.T @ Z + 4 * np.eye(3), Z.T), atol=1e-12)
    assert np.isfinite(by_X).all()

    # With no penalty the Hessian is singular.
    (by_X, by_y, _), _ = jacobians(repeated, SMALL_Y, 0.0)
    assert_allclose(by_y, np.linalg.pinv(Z), atol=1e-12)
    assert np.abs(by_X).max() < 100

    # A constant column leaves the others alone, but responds to a change in itself.
    (by_X, _, _), found = jacobians(np.column_stack([SMALL_X, np.ones(4)]), SMALL_Y, 1.0)
    expected = np.array([[-3, -7], [3, 7], [5, 1], [-5, -1]]) / 18
    assert_allclose(by_X[:2].sum(0)[:, :2], expected)
    residual = SMALL_Y - SMALL_Y.mean() - Z @ found
    assert_allclose(by_X[2, :, 2], residual / 4)


@pytest.mark.slow
def test_a_row_of_weight_zero_adds_no_nan():
    X, y = regression(30, 4)
    X, y, weight = X / 2, np.round(np.exp(y / 3)), np.ones(30)

    @jax.jit
    @jax.grad
    def gradient(inputs):
        X, y, weight, alpha = inputs
        found = jaxreg.fit(
            X, y, alpha, loss="poisson", penalty=penalties.L2(), sample_weight=weight
        )
        return mixed(found.coef, found.intercept, found.objective, found.gap * 0)

    X[7, 0], y[7], weight[7] = 1e5, 1e9, 0
    by_X, by_y, by_weight, by_alpha = gradient((X, y, weight, 0.05))
    assert_array_equal(by_X[7], 0)
    assert by_y[7] == 0
    assert np.isfinite(by_weight).all()

    def without_the_row(inputs):
        kept, alpha = weight > 0, inputs["alpha"]
        found = jaxreg.fit(
            inputs["X"][kept], inputs["y"][kept], alpha, loss="poisson", penalty=penalties.L2()
        )
        return mixed(found.coef, found.intercept, found.objective)

    inputs, found = {"X": X, "y": y, "alpha": 0.05}, {"X": by_X, "y": by_y, "alpha": by_alpha}
    for name, direction in directions(inputs):
        expected = difference(without_the_row, inputs, direction)
        assert_allclose(inner(found, direction), expected, rtol=1e-5, err_msg=name)


@pytest.mark.slow
def test_cross_validation_on_a_default_grid_has_gradients_for_every_input():
    X, y = regression(40, 6)
    rng = np.random.default_rng(2)

    def summary(at):
        cv = jaxreg.cross_validate(
            at["X"],
            at["y"],
            3,
            alpha_ratio=at["alpha_ratio"],
            folds=np.arange(40) % 3,
            penalty=penalties.ElasticNet(at["l1_ratio"], jnp.append(at["factor"], 0)),
            sample_weight=at["weight"],
            offset=at["offset"],
            standardize=True,
            bounds=(-np.inf, jnp.append(at["upper"], jnp.full(5, jnp.inf))),
            tol=TOL,
        )
        path = cv.path
        parts = path.coef, path.intercept, path.alpha, path.objective, cv.best.coef
        return mixed(*parts, cv.fold_errors, cv.mean_error, cv.std_error), cv

    inputs = {
        "X": X,
        "y": y,
        "alpha_ratio": 0.02,
        "l1_ratio": 0.7,
        "factor": rng.uniform(0.5, 2, 5),
        "weight": rng.uniform(0.5, 2, 40),
        "offset": rng.normal(size=40) / 3,
        "upper": 0.5,
    }
    cv, _ = check_gradient(summary, inputs)
    assert cv.fold_converged.all()
    assert cv.path.coef[-1, 0] == 0.5
    assert 1 < np.count_nonzero(cv.path.coef[1]) < 6


@pytest.mark.slow
def test_wide_logistic_elastic_net_path():
    X, y = regression(10, 24)

    def summary(at):
        penalty = penalties.ElasticNet(at["l1_ratio"], np.arange(24) > 0)
        path = jaxreg.fit_path(
            at["X"], y > 0.7, at["alphas"], loss="logistic", penalty=penalty, tol=TOL
        )
        return mixed(path.coef, path.intercept, path.objective), path

    path, _ = check_gradient(summary, {"X": X, "alphas": [0.05, 2.0] * np.ones(2), "l1_ratio": 0.1})
    assert np.count_nonzero(path.coef[0]) > 10 > np.count_nonzero(path.coef[1])


@pytest.mark.slow
def test_hessian_through_values_that_the_loss_closes_over():
    X, y = regression(30, 4)
    y[:3] += 6

    def summary(point, flips):
        alpha, width = point

        def cauchy(eta, y):  # Concave in the rows of the outliers.
            return jnp.log1p(((y * flips - eta) / width) ** 2)

        found = jaxreg.fit(X, y, alpha, loss=cauchy, tol=TOL)
        return mixed(found.coef**2, found.intercept, found.objective)

    @jax.jit
    def derivatives(point, flips):
        def first(point):
            value, gradient = jax.value_and_grad(summary)(point, flips)
            return gradient, (value, gradient)

        return jax.jacfwd(first, has_aux=True)(point)

    inputs, flips = {"point": np.array([0.05, 2.0])}, -np.ones(30, int)
    hessian, (_, gradient) = derivatives(inputs["point"], flips)
    for i, axis in enumerate(np.eye(2)):
        expected = difference(
            lambda at: derivatives(at["point"], flips)[1], inputs, {"point": axis}
        )
        assert_allclose(gradient[i], expected[0], rtol=1e-5)
        assert_allclose(hessian[i], expected[1], rtol=1e-5)


@jax.tree_util.register_pytree_node_class
class Pairs(penalties.Penalty):
    """The group lasso on consecutive pairs. Its value has a derivative of NaN at zero."""

    convex = True

    def __init__(self, factor):
        self.factor = factor

    def tree_flatten(self):
        return (self.factor,), None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(*leaves)

    def value(self, w, alpha):
        return alpha * jnp.sum(self.factor * jnp.linalg.norm(w.reshape(-1, 2), axis=1))

    def prox(self, w, step, alpha):
        norms = jnp.sqrt(jnp.sum(w.reshape(-1, 2) ** 2, 1) + 1e-300)
        return w * jnp.repeat(jnp.maximum(1 - step * alpha * self.factor / norms, 0), 2)


@pytest.mark.slow
def test_any_penalty_is_differentiated_through_its_prox():
    X, y = regression(12, 16)

    def summary(at):
        found = jaxreg.fit(
            at["X"], at["y"], at["alpha"], penalty=Pairs(at["factor"]), standardize=True, tol=TOL
        )
        return mixed(found.coef, found.intercept, found.objective), found.coef

    inputs = {"X": X, "y": y, "alpha": 0.2, "factor": np.linspace(1, 2, 8)}
    coef, gradient = check_gradient(summary, inputs)
    assert 2 <= np.count_nonzero(coef) < 16
    assert_allclose(gradient["X"][:, coef == 0], 0, atol=1e-14)


def test_a_prox_without_derivatives_is_traced_but_not_differentiated():
    class Looping:
        def value(self, w, alpha):
            return alpha * jnp.sum(w**2) / 2

        def prox(self, w, step, alpha):
            target = w / (1 + step * alpha)
            return jax.lax.while_loop(lambda u: jnp.any(u != target), lambda u: target, w)

    def total(alpha):
        return jaxreg.fit(SMALL_X, SMALL_Y, alpha, penalty=Looping()).coef.sum()

    traced = jax.jit(total)
    assert jax.eval_shape(traced, 1.0).shape == ()
    with pytest.raises(TypeError, match="prox"):
        jax.eval_shape(jax.grad(traced), 1.0)


def test_wide_derivatives_hold_no_matrix_of_all_columns():
    def total(X, y, l1_ratio):
        return jaxreg.fit(X, y, 0.1, penalty=penalties.ElasticNet(l1_ratio)).coef.sum()

    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in [(20, 5003), (20,), ()]]
    traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(*shapes)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "20x5003" in text
    assert "5003x5003" not in text
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
