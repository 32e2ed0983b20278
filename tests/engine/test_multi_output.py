"""Models whose outputs are fitted together: many classes, and many tasks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from multi_output_reference import assert_optimal, simulate_outputs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, MultiTaskElasticNet

import jaxreg
from jaxreg import penalties, solvers

RNG = np.random.default_rng(1)
CLASSES = simulate_outputs()
TASKS = simulate_outputs("squared", tied=True)
WEIGHT = RNG.integers(0, 4, 60).astype(float)
OFFSET = RNG.normal(size=(60, 3))
FREE_FIRST = np.array([0, 1, 2, 1, 0.5, 1])


def slow(model):
    return pytest.param(model, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "model",
    [
        CLASSES,
        CLASSES.but(l1_ratio=0.5, weight=WEIGHT, offset=OFFSET, standardize=True),
        CLASSES.but(fit_intercept=False),
        TASKS,
        TASKS.but(l1_ratio=0.5, weight=WEIGHT, offset=OFFSET, standardize=True),
        TASKS.but(fit_intercept=False),
        slow(CLASSES.but(l1_ratio=0.0)),
        slow(CLASSES.but(factor=FREE_FIRST)),
        slow(CLASSES.but(bounds=(-0.1, 0.4))),
        slow(CLASSES.but(tied=True, standardize=True)),
        slow(CLASSES.but(y=RNG.dirichlet(np.ones(3), 60))),
        slow(TASKS.but(factor=FREE_FIRST)),
        slow(simulate_outputs("logistic", tied=True)),
        slow(simulate_outputs(n=40, p=150)),
        slow(simulate_outputs("squared", n=40, p=150, tied=True)),
        slow(simulate_outputs(n=200, p=60, outputs=5, l1_ratio=0.0)),
        slow(simulate_outputs(n=40, p=150, l1_ratio=0.0)),
    ],
)
def test_paths_reach_the_minimum(model):
    assert_optimal(model, support.fit_path(model))


def test_classes_agree_with_scikit_learn():
    names = np.array(["pear", "apple", "fig"])[CLASSES.y]
    model = CLASSES.but(y=names, l1_ratio=0.5)
    fit = support.fit_path(model, tol=1e-12)[2]
    peer = LogisticRegression(C=1 / (60 * fit.alpha), l1_ratio=0.5, solver="saga", tol=1e-12)
    peer.set_params(max_iter=10**6, random_state=0).fit(model.X, names)
    assert fit.classes == ("apple", "fig", "pear")
    assert_allclose(fit.coef, peer.coef_, atol=1e-5)
    assert_allclose(fit.intercept, peer.intercept_, atol=1e-5)
    assert_allclose(fit.predict(model.X), peer.predict_proba(model.X), atol=1e-5)
    assert_array_equal(fit.classify(model.X), peer.predict(model.X))
    assert_allclose(fit.error(model.X, names, "misclassification"), 1 - peer.score(model.X, names))


def test_tasks_agree_with_scikit_learn_and_share_their_zeros():
    fit = support.fit_path(TASKS.but(l1_ratio=0.9), 3 * support.ALPHAS, tol=1e-12)[0]
    peer = MultiTaskElasticNet(fit.alpha, l1_ratio=0.9, tol=1e-14).fit(TASKS.X, TASKS.y)
    assert_allclose(fit.coef, peer.coef_, atol=1e-6)
    assert_allclose(fit.predict(TASKS.X), peer.predict(TASKS.X), atol=1e-5)
    assert_array_equal(fit.coef == 0, peer.coef_ == 0)
    assert np.any(fit.coef == 0)


@pytest.mark.parametrize("model", [CLASSES, TASKS, slow(TASKS.but(factor=FREE_FIRST))])
def test_the_default_grid_starts_where_the_first_column_enters(model):
    path, penalized = support.fit_path(model, 5), np.broadcast_to(model.factor, 6) > 0
    assert not path.coef[0][:, penalized].any()
    assert not model.solve(1.001 * path.alpha[0])[0][:, penalized].any()
    assert model.solve(0.999 * path.alpha[0])[0][:, penalized].any()


@pytest.mark.slow
@pytest.mark.parametrize("model", [CLASSES.but(standardize=True), slow(TASKS)])
def test_fold_errors_are_those_of_separate_fits(model):
    cv, ids = support.cross_validate(model, keep=True, tol=1e-10), support.fold_ids(60)
    assert cv.fold_converged.all()
    for fold in range(support.N_FOLDS):
        for place, alpha in enumerate(support.ALPHAS):
            eta = model.eta(*model.but(weight=1.0 * (ids != fold)).solve(alpha))
            deviance = 2 * model.row_losses(eta)[ids == fold].mean()
            per_task = deviance if model.loss == "multinomial" else deviance / 3
            assert_allclose(cv.fold_errors[fold, place], per_task, rtol=1e-4)
            kept = model.mean(cv.out_of_fold[place])
            assert_allclose(kept[ids == fold], model.mean(eta)[ids == fold], atol=1e-4)


def test_a_class_that_a_fold_lacks_keeps_its_column_and_is_flagged():
    y = np.minimum(CLASSES.y, 1) + 1
    y[0] = 0
    with pytest.warns(jaxreg.ConvergenceWarning):
        cv = support.cross_validate(CLASSES.but(y=y), keep=True)
    assert not cv.fold_converged[0].any()
    assert cv.fold_converged[1:].all()
    assert np.isfinite(cv.fold_errors).all()
    assert cv.out_of_fold.shape == (5, 60, 3)
    assert np.all(cv.out_of_fold[:, support.fold_ids(60) == 0].argmax(-1) != 0)


@pytest.mark.parametrize(
    "model",
    [
        CLASSES,
        slow(CLASSES.but(tied=True)),
        slow(simulate_outputs(n=200, p=90, l1_ratio=0.0)),
    ],
)
def test_separable_classes_converge_only_with_a_penalty(model):
    for column in model.X.T[:4]:
        separable = model.but(y=np.digitize(column, np.quantile(column, [0.5, 0.8])))
        with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
            path = support.fit_path(separable, [0.3, 0.1, 0.03, 0.01, 0], tol=1e-8)
        assert_array_equal(path.converged, [True, True, True, True, False])
        assert np.isfinite(path.coef).all()


@pytest.mark.parametrize("model", [CLASSES, TASKS])
def test_the_objective_follows_the_formula(model):
    model = model.but(l1_ratio=0.5, weight=WEIGHT, offset=OFFSET, standardize=True)
    coef, intercept = RNG.normal(size=(2, 3, 6)), RNG.normal(size=(2, 3))
    keywords = {name: value for name, value in model.keywords.items() if name != "fit_intercept"}
    found = jaxreg.objective(coef, intercept, model.X, model.y, [0.1, 0.2], **keywords)
    assert_allclose(found, list(map(model.objective, coef, intercept, [0.1, 0.2])), rtol=1e-12)


def test_a_start_at_the_answer_saves_steps():
    path = support.fit_path(CLASSES)
    cold, warm = (support.fit(CLASSES, path.alpha[-1], init=init) for init in (None, path))
    assert_optimal(CLASSES, _as_path(warm))
    assert warm.n_iter < cold.n_iter


def _as_path(fit):
    return jax.tree.map(lambda leaf: leaf[None], fit)


@pytest.mark.slow
@pytest.mark.parametrize("model", [CLASSES.but(l1_ratio=0.5), TASKS])
def test_derivatives_match_differences_of_the_reference(model):
    direction, move = RNG.normal(size=(3, 6)), RNG.normal(size=model.X.shape)

    def summary(alpha, shift):
        fit = jaxreg.fit(model.X + shift * move, model.y, alpha, **model.keywords, tol=1e-13)
        return jnp.sum(direction * fit.coef) + fit.intercept[0] - fit.intercept[1]

    def expected(alpha, shift):
        coef, intercept = model.but(X=model.X + shift * move).solve(alpha)
        return np.sum(direction * coef) + intercept[0] - intercept[1]

    with jax.enable_x64():
        value, slopes = jax.jit(jax.value_and_grad(summary, (0, 1)))(0.1, 0.0)
    h = 1e-4
    by_alpha = (expected(0.1 + h, 0) - expected(0.1 - h, 0)) / (2 * h)
    by_shift = (expected(0.1, h) - expected(0.1, -h)) / (2 * h)
    assert_allclose(np.array([value, *slopes]), [expected(0.1, 0), by_alpha, by_shift], rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (CLASSES.but(y=np.zeros(60, int)), {}, "only one class"),
        (CLASSES.but(y=RNG.normal(size=60)), {}, "looks continuous"),
        (CLASSES.but(y=np.ones((60, 3))), {}, "Row 0 of y sums to 3"),
        (CLASSES, {"offset": np.zeros((60, 2))}, r"shape \(60, 3\)"),
        (CLASSES, {"solver": solvers.SAGA()}, "solver=None"),
        (TASKS.but(y=np.ones(60)), {}, "a column for each task"),
        (TASKS, {"penalty": penalties.MultiTask(2.0)}, "l1_ratio"),
    ],
)
def test_bad_input_is_named(model, keywords, message):
    with pytest.raises(ValueError, match=message):
        support.fit(model, 0.1, **keywords)
