"""Figures from textbooks, papers and NIST, each by the recipe recorded beside it."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.penalties import L2, ElasticNet

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{number}" for number in range(1, 6)]


@pytest.fixture(scope="module")
def load(shared):
    """Gives an entry, and the arrays of its data set."""
    entries = json.loads((shared / "data" / "published.json").read_text(encoding="utf-8"))

    def by_id(name):
        entry = next(entry for entry in entries if entry["id"] == name)
        with np.load(shared / "data" / entry["dataset"]) as arrays:
            return SimpleNamespace(**entry), SimpleNamespace(**arrays)

    return by_id


def assert_reproduces(entry, fit=None, **found):
    """Every figure of the entry, each within its own tolerance."""
    if fit is not None:
        assert fit.converged
        found = {"coef": fit.coef, "intercept": fit.intercept} | found
    for name, expected in entry.expected.items():
        assert_allclose(found[name], expected, 0, entry.tolerance["abs"][name], err_msg=name)


def cost_and_gradient(value, X, y, alpha, **keywords):
    """With every parameter equal to `value`. The intercept's derivative comes first."""

    def cost(theta):
        return jaxreg.objective(theta[1:], theta[0], X, y, alpha, penalty=L2(), **keywords)

    with jax.enable_x64(True):
        return jax.device_get(jax.value_and_grad(cost)(np.full(X.shape[1] + 1, float(value))))


@pytest.mark.parametrize("method", ["ls", "ridge", "lasso"])
def test_esl_prostate(load, method):
    entry, data = load(f"esl_3_3_{method}")
    Z = (data.X - data.X.mean(0)) / data.X.std(0, ddof=1)
    level = data.y[data.train].mean() if method == "ridge" else 0
    keywords = {
        "ridge": {"penalty": L2(), "fit_intercept": False},
        "lasso": {"standardize": True},
    }.get(method, {})
    fit = jaxreg.fit(Z[data.train], data.y[data.train] - level, entry.alpha, **keywords)
    test_mse = fit.error(Z[~data.train], data.y[~data.train] - level)
    assert_reproduces(entry, fit, intercept=fit.intercept + level, test_mse=test_mse)
    if method == "lasso":
        assert np.array_equal(fit.coef == 0, np.equal(entry.expected["coef"], 0))


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("esl_4_2_logistic", "sbp tobacco ldl famhist obesity alcohol age"),
        ("islr_slides_saheart_logistic", "sbp tobacco ldl famhist obesity alcohol age"),
        ("esl_4_3_logistic", "tobacco ldl famhist age"),
    ],
)
def test_heart_disease(load, name, columns):
    entry, data = load(name)
    X = data.X[:, [list(data.feature_names).index(column) for column in columns.split()]]
    assert_reproduces(entry, jaxreg.fit(X, data.y, 0, loss="logistic"))


def test_lars_diabetes(load):
    entry, data = load("lars_diabetes_order")
    knots = np.r_[entry.computed["knot_alphas"], 0]
    alphas = [*(knots[:-1] + knots[1:]) / 2, entry.computed["alpha_at_l1_1000"], 0]
    path = jaxreg.fit_path(data.X, data.y, alphas)
    changes = np.diff((path.coef[:-2] != 0).astype(int), axis=0, prepend=0)
    actions = [changes[step, column] * (column + 1) for step, column in np.argwhere(changes)]
    assert np.abs(path.coef[-2]).sum() == pytest.approx(1000)
    assert_reproduces(
        entry,
        actions=actions,
        entry_order=list(dict.fromkeys(np.abs(actions))),
        active_at_l1_1000=np.flatnonzero(path.coef[-2]) + 1,
        l1_norm_ols=np.abs(path.coef[-1]).sum(),
    )


@pytest.mark.parametrize("name", ["ridge_11498", "ridge_705", "ridge_50", "ridge_212", "lasso"])
def test_islr_hitters(load, name):
    entry, data = load(f"islr_hitters_{name}")
    penalty = ElasticNet(entry.l1_ratio)
    fit = jaxreg.fit(data.X, data.y, entry.alpha, penalty=penalty, standardize=True)
    for kind in ("published", "converged"):
        found, expected = (data.X.std(0) * w for w in (fit.coef, entry.expected[kind]["coef"]))
        assert np.linalg.norm(found - expected) <= entry.tolerance[kind] * np.linalg.norm(expected)
        assert np.array_equal(found == 0, expected == 0)
    assert fit.intercept == pytest.approx(entry.expected["converged"]["intercept"], rel=1e-6)


def test_ng_houses(load):
    entry, data = load("ng_ex1_houses")
    fit = jaxreg.fit(data.X, data.y, 0)
    assert_reproduces(entry, fit, prediction=fit.predict([[1650, 3]]))


def test_ng_admissions(load):
    entry, data = load("ng_ex2_admissions")
    fit = jaxreg.fit(data.X, data.y, 0, loss="logistic")
    cost, gradient = cost_and_gradient(0, data.X, data.y, 0, loss="logistic")
    assert_reproduces(
        entry,
        fit,
        cost_at_zero=cost,
        gradient_at_zero=gradient,
        cost=fit.objective,
        probability=fit.predict([[45, 85]]),
        accuracy=np.mean(fit.classify(data.X) == data.y),
    )


def test_ng_microchips(load):
    entry, data = load("ng_ex2_microchips")
    u, v = data.X.T
    X = np.column_stack([u ** (i - j) * v**j for i in range(1, 7) for j in range(i + 1)])
    fit = jaxreg.fit(X, data.y, entry.alpha, loss="logistic", penalty=L2())
    found = {"accuracy": np.mean(fit.classify(X) == data.y)}
    for where, value, strength in [("zero", 0, 1), ("ones", 1, 10)]:
        cost, gradient = cost_and_gradient(value, X, data.y, strength / len(X), loss="logistic")
        found |= {f"cost_at_{where}": cost, f"gradient_at_{where}": gradient[:5]}
    assert_reproduces(entry, fit, **found)
    assert_allclose(fit.coef, entry.computed["coef"], atol=1e-6)


def test_ng_cost_and_gradient(load):
    entry, data = load("ng_ex5_cost_gradient")
    cost, gradient = cost_and_gradient(1, data.X, data.y, entry.alpha)
    assert_reproduces(entry, cost=cost, gradient=gradient)


def test_ng_validation_curve(load):
    entry, data = load("ng_ex5_polynomial_ridge")
    powers = [X ** np.arange(1, 9) for X in (data.X, data.X_val, data.X_test)]
    train, validation, test = ((X - powers[0].mean(0)) / powers[0].std(0, ddof=1) for X in powers)
    strengths = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10])
    path = jaxreg.fit_path(train, data.y, strengths / len(train), penalty=L2())
    best = path.error(validation, data.y_val).argmin()
    test_error = path[best].error(test, data.y_test) / 2
    assert_reproduces(entry, best_lambda=strengths[best], test_error=test_error)


def test_insurance_claims(load):
    entry, data = load("mass_insurance_poisson")
    contrasts = np.array([[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]]).T / np.sqrt([20, 4, 20])
    levels = [(data.X[:, first : first + 3] @ [1, 2, 3]).astype(int) for first in (3, 6)]
    X = np.column_stack([data.X[:, :3], *(contrasts[level] for level in levels)])
    null, fit = (jaxreg.fit(X, data.y, a, loss="poisson", offset=data.offset) for a in (1e6, 0))
    deviance, null_deviance = (len(X) * f.error(X, data.y, offset=data.offset) for f in (fit, null))
    assert_reproduces(entry, fit, deviance=deviance, null_deviance=null_deviance)


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_digits(load, name):
    entry, data = load(f"nist_{name}")
    fit = jaxreg.fit(data.X, data.y, 0, fit_intercept=entry.fit_intercept)
    assert fit.converged
    certified = [*entry.expected["coef"], entry.expected["intercept"]]
    assert_allclose([*fit.coef, fit.intercept], certified, 10.0 ** -entry.tolerance["min_digits"])
