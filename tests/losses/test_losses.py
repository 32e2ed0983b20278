"""One contract for every loss of one output, and what is particular to each."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import support
from numpy.testing import assert_allclose
from reference import LOSSES, MORE_LOSSES, assert_optimal, pairs_of, simulate
from scipy.optimize import brentq, linprog
from support import ALPHAS, fold_ids

import jaxreg
from jaxreg import losses
from jaxreg.losses import Huber, Quantile, Tweedie
from jaxreg.losses.terms import row_terms

BY_NAME = {name: losses.BY_NAME[name] for name in LOSSES} | MORE_LOSSES
BY_NAME |= {"probit": losses.probit, "negativebinomial": losses.NegativeBinomial(reference.THETA)}
ETA = np.linspace(-4, 4, 60)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def terms(loss, eta, y):
    return jax.jit(row_terms, static_argnums=0)(loss, eta, y, np.ones_like(eta))


def test_every_exported_loss_is_under_contract():
    """Those with estimates of their own have theirs in `test_coupled_properties.py`."""
    exported = {name.lower() for name in losses.__all__}
    assert exported == {*BY_NAME, "loss", "multinomial", "cox", "ordinal"}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", BY_NAME)
class TestContract:
    def test_it_has_the_stated_value_slope_and_curvature(self, name):
        y = simulate(name).y
        formulas = reference.row_losses, reference.row_slopes, reference.row_curvatures
        for found, formula in zip(terms(BY_NAME[name], ETA, y), formulas, strict=True):
            assert_allclose(found, formula(name, ETA, y), rtol=1e-10, atol=1e-14)

    def test_the_deviance_is_measured_from_the_least_loss(self, name):
        loss, y = BY_NAME[name], np.array([0.2, 0.5, 0.9])
        best = np.array([brentq(lambda e, y=y: reference.row_slopes(name, e, y), -9, 9) for y in y])
        # So that values of theta compare, that loss is measured from a perfect Poisson fit.
        least = 2 * reference.row_losses(name, best, y) * (name == "negativebinomial")
        assert_allclose(jax.jit(loss.deviance)(best, y), least, atol=1e-14)
        if name != "quantile":
            assert_allclose(loss.mean(best), y)

    def test_its_conjugate_meets_fenchels_equality(self, name):
        if name == "probit":
            pytest.skip("It has none in closed form.")
        y = simulate(name).y
        slope = reference.row_slopes(name, ETA, y)
        expected = slope * ETA - reference.row_losses(name, ETA, y)
        assert_allclose(jax.jit(BY_NAME[name]._traits.conjugate)(slope, y), expected, atol=1e-11)

    def test_it_is_finite_far_from_the_fit_in_float32(self, name):
        found = terms(BY_NAME[name], np.float32(15 * ETA), np.float32(simulate(name).y))
        assert all(np.isfinite(term).all() and term.dtype == np.float32 for term in found)

    def test_a_copy_is_equal_and_so_shares_its_programs(self, name):
        copy = pickle.loads(pickle.dumps(BY_NAME[name]))
        assert copy == BY_NAME[name] == eval(repr(copy)) and hash(copy) == hash(BY_NAME[name])


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("power", "name"), [(1, "poisson"), (1 + 1e-12, "poisson"), (2 - 1e-12, "gamma"), (2, "gamma")]
)
def test_tweedie_runs_from_poisson_to_gamma(power, name):
    y = simulate(name).y
    expected = reference.row_losses(name, ETA, y) - reference.perfect_losses(name, y)
    assert_allclose(jax.jit(Tweedie(power).fn)(ETA, y), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Huber(0), "delta is 0"),
        (lambda: Huber(np.nan), "delta is nan"),
        (lambda: Huber("1"), "delta is '1'"),
        (lambda: Quantile(90, 0.1), "level is 90"),
        (lambda: Quantile([0.1, 0.9], 0.1), "level is"),
        (lambda: Quantile(0.5, 0), "smoothing is 0"),
        (lambda: Tweedie(0.5), "power is 0.5"),
        (lambda: Tweedie(3), "power is 3"),
        (lambda: jaxreg.fit([[0], [1]], [0, 1], 0.1, loss="quantile"), r"Quantile\(level"),
        (lambda: jaxreg.fit([[0], [1]], [0, 1], 0.1, loss="gamma"), r"y is 0.*\(0"),
        (lambda: jaxreg.fit([[0], [1]], [0, 1], 0.1, loss=Tweedie(2)), "y is 0"),
        (lambda: jaxreg.fit([[0], [1]], [1, -1], 0.1, loss="tweedie"), "y is -1"),
        (lambda: jaxreg.fit([[0]] * 3, [0, 0.5, 1.5], 0.1, loss="logistic"), "proportions"),
    ],
)
def test_bad_input_is_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_a_traced_parameter_has_a_derivative_and_a_bad_one_is_nan():
    def loss(delta):
        return Huber(delta)(jnp.zeros(1), jnp.full(1, 3.0)).sum()

    assert jax.grad(loss)(1.0) == 2  # Of `delta * (3 - delta / 2)`.
    assert np.isnan(jax.vmap(loss)(jnp.array([1.0, -1.0]))).tolist() == [False, True]


def test_proportions_with_weights_are_the_trials_one_by_one():
    X, rng = simulate(n=20, p=12).X, np.random.default_rng(0)
    trials = rng.integers(1, 6, 20)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(trials, wins, strict=True)])
    apart = reference.Model(np.repeat(X, trials, 0), 1.0 * outcomes, "logistic")
    path = jaxreg.fit_path(X, wins / trials, ALPHAS, loss="logistic", sample_weight=trials)
    assert path.classes is None
    assert_optimal(apart, path)


@pytest.mark.parametrize(
    ("name", "unit"), [("gamma", 1e-20), ("gamma", 1e20), ("tweedie", 1e-12), ("tweedie", 1e12)]
)
def test_the_units_of_an_amount_move_only_the_intercept(name, unit):
    model = simulate(name)
    growth = unit ** (2 - reference.POWER) if name == "tweedie" else 1
    path = support.fit_path(model.but(y=unit * model.y), growth * ALPHAS, tol=1e-10)
    expected = np.array([np.r_[model.solve(alpha)] for alpha in ALPHAS])
    assert path.converged.all()
    assert_allclose(np.c_[path.coef, path.intercept - np.log(unit)], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huber", "quantile"])
@pytest.mark.parametrize("unit", [1e-3, 30])
def test_residuals_may_be_small_or_large_beside_the_bend(name, unit):
    model = simulate(name)
    model = model.but(y=unit * model.y)
    assert_optimal(model, support.fit_path(model, ALPHAS * min(unit, 1)))


@pytest.mark.parametrize(
    ("name", "slopes"),
    [("huber", [reference.DELTA] * 2), ("quantile", [reference.LEVEL, 1 - reference.LEVEL])],
)
@pytest.mark.parametrize("unit", [1e5, 1e9])
def test_with_huge_residuals_the_fit_is_a_linear_programs(name, slopes, unit):
    """Nearly every row lies where the loss has no curvature."""
    model, n = simulate(name), 60
    constraints = np.c_[model.X, -model.X, np.ones(n), -np.ones(n), np.eye(n), -np.eye(n)]
    for fit in support.fit_path(model.but(y=unit * model.y)):
        costs = np.r_[np.full(12, fit.alpha), 0, 0, np.repeat(slopes, n) / n]
        exact = unit * linprog(costs, A_eq=constraints, b_eq=model.y).fun
        # Either loss is within 0.14 of the one with a corner.
        assert fit.converged and abs(fit.objective - exact) <= 0.14 + 1e-6 * exact


@pytest.mark.parametrize("name", ["huber", "quantile"])
def test_how_far_off_an_outlier_lies_does_not_matter(name):
    model = simulate(name)
    near, far = (model.but(y=np.r_[size, -size, model.y[2:]]) for size in (1e2, 1e9))
    expected = [near.solve(alpha)[0] for alpha in ALPHAS]
    assert_allclose(support.fit_path(far).coef, expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", MORE_LOSSES)
def test_cross_validation_is_a_fit_for_each_fold(name):
    rng = np.random.default_rng(1)
    options = {"weight": rng.integers(3, size=60), "offset": rng.normal(size=60) / 3}
    model = simulate(name, factor=np.arange(6) % 3, standardize=True, **options)
    cv = support.cross_validate(model, 5, tol=1e-10)
    assert cv.fold_converged.all()
    assert_optimal(model, cv.path)
    assert_allclose(cv.path.alpha[0], model.alpha_max(), rtol=1e-6)
    expected = model.fold_errors(cv.path.alpha, pairs_of(fold_ids(60)))
    assert_allclose(cv.fold_errors, expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", MORE_LOSSES)
def test_derivatives_are_those_of_the_reference(name):
    model = simulate(name)
    direction = np.cos(np.arange(60)) * model.y

    def total(shift):
        moved = model.but(y=model.y + shift * direction)
        return support.fit(moved, 0.02 * (1 + shift), tol=1e-10).coef.sum()

    up, down = (
        model.but(y=model.y + h * direction).solve(0.02 * (1 + h))[0].sum() for h in (1e-4, -1e-4)
    )
    assert_allclose(jax.jit(jax.grad(total))(0.0), (up - down) / 2e-4, rtol=1e-3)


def test_amounts_that_are_all_zero_have_no_minimum():
    model = simulate("tweedie").but(y=np.zeros(60))
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        path = support.fit_path(model)
    assert not path.converged.any() and np.isfinite(path.intercept).all()
