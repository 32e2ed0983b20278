"""Lists of losses, penalties and gammas combine, and a loss's parameters are data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_optimal, simulate
from scipy.sparse import csr_array
from support import ALPHAS, cross_validate, fit_path

import jaxreg
from jaxreg.losses import Huber, Quantile, Tweedie
from jaxreg.penalties import L1, MCP, ElasticNet, GroupLasso, MultiTask
from jaxreg.sweep import posing

RATIOS = 0.3, 0.8
NETS = [ElasticNet(ratio) for ratio in RATIOS]


@pytest.fixture
def batches(monkeypatch):
    """The number of models in each batch."""
    sizes, joined_batch = [], posing.joined_batch

    def watched(parts, container):
        sizes.append(len(parts))
        return joined_batch(parts, container)

    monkeypatch.setattr(posing, "joined_batch", watched)
    return sizes


@pytest.mark.parametrize(
    ("name", "constant", "values", "build"),
    [
        ("quantile", "LEVEL", (0.2, 0.7), lambda level: Quantile(level, reference.SMOOTHING)),
        ("tweedie", "POWER", (1.2, 1.8), Tweedie),
    ],
)
def test_a_family_is_one_batch_and_each_fit_is_optimal(
    name, constant, values, build, batches, monkeypatch
):
    model = simulate(name)
    path = fit_path(model, loss=[build(value) for value in values], penalty=NETS)
    assert batches == [4] and path.alpha.shape == (2, 2, 5)
    for by_penalty, value in zip(path, values, strict=True):
        monkeypatch.setattr(reference, constant, value)
        for own, ratio in zip(by_penalty, RATIOS, strict=True):
            assert_optimal(model.but(l1_ratio=ratio), own)
            assert own.loss == build(value) and own.penalty.l1_ratio == ratio


def test_every_axis_equals_separate_calls():
    model = simulate("huber")
    losses, gammas = [Huber(0.4), "squared", Huber(), Huber(2.0)], [0.5, 1]
    cv = cross_validate(model, loss=losses, penalty=NETS, gamma=gammas, keep=True)
    assert cv.fold_errors.shape == (4, 4, 2, 2, 5) and cv.best.alpha.shape == (4,)
    errors, means = cv.path.error(model.X, model.y), cv.path.predict(model.X)
    for i, j, k in np.ndindex(4, 2, 2):
        own = cross_validate(model, loss=losses[i], penalty=NETS[j], gamma=gammas[k], keep=True)
        assert_allclose(cv.path.coef[i, j, k], own.path.coef, atol=1e-4)
        assert_allclose(cv.fold_errors[:, i, j, k], own.fold_errors, rtol=1e-4)
        if cv[i].best_index[:2] == (j, k) or i == 1:  # Outliers are told by the winner's residuals.
            assert_allclose(cv.std_error[i, j, k], own.std_error, rtol=1e-4)
        assert_allclose(cv.out_of_fold[i, j, k], own.out_of_fold, atol=1e-3)
        assert_allclose(errors[i, j, k], own.path.error(model.X, model.y), rtol=1e-4)
        assert_allclose(means[i, j, k], own.path.predict(model.X), atol=1e-3)
    for i, one in enumerate(cv):
        j, k, _ = place = np.unravel_index(cv.mean_error[i].argmin(), (2, 2, 5))
        assert one.best_index == place
        assert (one.best.penalty.l1_ratio, one.best.gamma) == (RATIOS[j], gammas[k])
        assert_array_equal(one.best.coef, cv.path.coef[i][place])
    assert_array_equal(cv.path[np.arange(4), *cv.best_index].coef, cv.best.coef)


def test_each_loss_and_target_chooses_and_each_loss_has_its_own_link():
    model = simulate("poisson")
    Y = np.column_stack([model.y, model.y[::-1]])
    cv = cross_validate(model.but(y=Y), loss=["poisson", "squared"], penalty=NETS)
    assert cv.path.alpha.shape == (2, 2, 5, 2) and cv.best.alpha.shape == (2, 2)
    eta = np.einsum("np,ltp->lnt", model.X, cv.best.coef) + cv.best.intercept[:, None]
    assert_allclose(cv.predict(model.X), [np.exp(eta[0]), eta[1]], rtol=1e-10)
    for loss, target in np.ndindex(2, 2):
        which = cv.mean_error[loss, ..., target].min(1).argmin()
        assert cv.best[loss, target].penalty.l1_ratio == RATIOS[which]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["grams", "shared", "sparse", "groups", "concave", "classes", "tasks", "stop"]
)
def test_joined_penalties_equal_separate_calls_on_every_route(case, batches, monkeypatch):
    support.tune(monkeypatch, block_bytes=2**26)
    shape = {"grams": (1_100, 100), "shared": (10_000, 50), "sparse": (200, 700)}.get(case, (60, 6))
    model, penalties = simulate("logistic" if case == "shared" else "squared", *shape), NETS
    X, y, given = model.X, model.y, {"loss": model.loss, "folds": 3, "repeats": 2}
    match case:
        case "sparse":
            X = csr_array(X * (abs(X) > 2))
        case "groups":
            penalties = [GroupLasso([0, 0, 1, 1, 2, 2]), GroupLasso([0, 1, 2, 0, 1, 2])]
        case "concave":
            penalties = [MCP(3.0), MCP(8.0)]
        case "classes":
            y, given["loss"] = np.digitize(y, [-0.3, 0.7]), "multinomial"
        case "tasks":
            y, penalties = np.column_stack([y, X[:, 4] + y]), [MultiTask(r) for r in RATIOS]
        case "stop":
            given["max_features"] = 3
    model = model.but(X=X, y=y)
    cv = cross_validate(model, 12, alpha_ratio=0.05, penalty=penalties, bounds=None, **given)
    assert batches == [2] and cv.fold_converged.all()
    for k, penalty in enumerate(penalties):
        own = cross_validate(model, 12, alpha_ratio=0.05, penalty=penalty, bounds=None, **given)
        assert_allclose(cv.path.objective[k], own.path.objective, rtol=1e-6)
        assert_allclose(cv.fold_errors[:, k], own.fold_errors, rtol=2e-3)


def test_new_parameters_compile_nothing():
    model = simulate("quantile")
    fit_path(model, loss=[Quantile(0.2, 0.1), Quantile(0.7, 0.1)], penalty=NETS)
    with support.compilations() as compiled:
        fit_path(model, loss=[Quantile(0.4, 0.2), Quantile(0.9, 0.1)], penalty=NETS[::-1])
    assert not compiled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "build", "values"),
    [
        ("huber", Huber, [0.3, 1.5]),
        ("quantile", Quantile, [0.25, 0.6]),
        ("gamma", Tweedie, [1, 1.4, 2]),
    ],
)
@jax.enable_x64(True)
def test_a_parameter_works_under_vmap(name, build, values):
    model = simulate(name)
    batch = jax.vmap(lambda value: cross_validate(model, loss=build(value)))(
        jnp.array(values, float)
    )
    assert batch.fold_converged.all()
    table = batch.error_table()
    assert table.shape[0] == 5 * len(values) and table["batch_0"].max() == len(values) - 1
    for own, value in zip(batch, values, strict=True):
        plain = cross_validate(model, loss=build(value))
        assert_allclose(own.path.objective, plain.path.objective, rtol=1e-6)
        assert_allclose(own.mean_error, plain.mean_error, rtol=1e-3)
        assert_allclose(
            own.best.error(model.X, model.y), plain.best.error(model.X, model.y), rtol=1e-3
        )
        assert own.best.loss._traits.parameters[0][1] == value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "build", "value"),
    [
        ("huber", Huber, 0.7),
        ("quantile", lambda a: Quantile(a, 0.2), 0.3),
        ("tweedie", Tweedie, 1.4),
    ],
)
@jax.enable_x64(True)
def test_the_derivative_in_a_parameter_is_its_finite_difference(name, build, value):
    model = simulate(name)

    def error(value):
        fit = support.fit(model.rows(np.s_[:40]), 0.03, loss=build(value), tol=1e-13)
        return fit.error(model.X[40:], model.y[40:])

    expected = (error(value + 1e-5) - error(value - 1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.grad(error))(value), expected, rtol=1e-4)


@pytest.mark.slow
@jax.enable_x64(True)
def test_lists_under_jit_keep_their_traced_winner():
    model = simulate("huber")

    def run(delta, ratio):
        given = {
            "loss": [Huber(delta), Huber(2 * delta)],
            "penalty": [ElasticNet(ratio), ElasticNet(0.9)],
        }
        cv = cross_validate(model, **given)
        return cv, cv[1].best.penalty.l1_ratio, cv.path[1].loss.delta

    (cv, ratio, delta), (plain, expected, _) = jax.jit(run)(0.5, 0.2), run(0.5, 0.2)
    assert_allclose(cv.mean_error, plain.mean_error, rtol=1e-4)
    assert (ratio, delta) == (expected, 1.0) and cv.best.loss == [Huber(0.5), Huber(1.0)]


@pytest.mark.parametrize(
    ("function", "keywords", "error", "message"),
    [
        (jaxreg.cross_validate, {"loss": []}, ValueError, "empty list"),
        (
            jaxreg.cross_validate,
            {"loss": ["logistic", "multinomial"]},
            ValueError,
            "different axes",
        ),
        (jaxreg.cross_validate, {"loss": ["squared", "gamma"]}, ValueError, "outside the domain"),
        (
            jaxreg.cross_validate,
            {"loss": ["logistic", "squared"], "metric": "auc"},
            ValueError,
            "two classes",
        ),
        (jaxreg.cross_validate, {"metric": ["mae", "mae"]}, ValueError, "twice"),
        (jaxreg.cross_validate, {"metric": []}, ValueError, "empty list"),
        (
            jaxreg.cross_validate,
            {"penalty": [L1(), MCP()], "bounds": (0, 1)},
            ValueError,
            "separable and convex",
        ),
        (jaxreg.stability_selection, {"loss": ["squared"]}, TypeError, "one loss at a time"),
        (jaxreg.tune, {"metric": ["mae"]}, TypeError, "one metric at a time"),
    ],
)
def test_bad_combinations_are_refused_before_compiling(function, keywords, error, message):
    model = simulate("logistic")
    alphas = () if function is jaxreg.tune else (ALPHAS,)
    with support.compilations() as compiled, pytest.raises(error, match=message):
        function(model.X, model.y, *alphas, **keywords)
    assert not compiled


@pytest.mark.slow
def test_quantiles_that_fall_between_two_rows_converge():
    """A tenth of each fold's 120 rows is a whole number, so the minimum is flat."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(150, 200)) + 0.5 * rng.normal(size=(150, 1)))[:, :10]
    y = X[:, :6] @ [1, -1, 0.8, -0.8, 0.6, -0.6] + rng.normal(size=150)
    given = {"loss": [Quantile(0.1), Quantile(0.9)], "penalty": [ElasticNet(0.2), ElasticNet(0.6)]}
    cv = cross_validate(reference.Model(X, y), 20, folds=5, **given)
    assert cv.fold_converged.all()
