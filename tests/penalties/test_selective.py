"""Fits with the group penalties, MCP and SCAD."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_optimal, pairs_of, simulate
from reference_penalties import Concave, Grouped, with_penalty
from support import ALPHAS, fold_ids

import jaxreg
from jaxreg import solvers
from jaxreg.penalties import MCP, SCAD, GroupLasso, SparseGroupLasso

GROUPS = list("bacabdaccdde")
KINDS = {
    "group": (Grouped, {"l1_ratio": 0.0}),
    "sparse group": (Grouped, {"l1_ratio": 0.4}),
    "MCP": (Concave, {"name": "MCP"}),
    "SCAD": (Concave, {"name": "SCAD", "gamma": 3.7}),
}
PLAIN = simulate(p=12)


def penalized(kind, model=PLAIN, groups=GROUPS):
    cls, fields = KINDS[kind]
    return with_penalty(cls, model, **fields | ({"groups": groups} if cls is Grouped else {}))


def with_options(model):
    """Weights, offsets, unequal scales, and some columns left unpenalized."""
    rng = np.random.default_rng(1)
    return model.but(
        X=model.X * np.geomspace(0.01, 100, 12),
        weight=rng.integers(1, 4, size=60),
        offset=rng.normal(size=60) / 3,
        factor=[1, 2, 0.5, 0, 1] if isinstance(model, Grouped) else np.arange(1, 13) % 5 / 2,
        standardize=True,
    )


def assert_stationary(model, path, limit=1e-6):
    for fit in path:
        assert fit.converged
        assert model.violation(fit.coef, fit.intercept, fit.alpha) < limit
        assert fit.objective == pytest.approx(model.objective(fit.coef, fit.intercept, fit.alpha))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_default_grid_starts_where_the_first_penalized_column_enters(kind):
    model = with_options(penalized(kind))
    top = support.fit_path(model, 5).alpha[0]
    path = support.fit_path(model, top * np.array([2, 1, 1 - 1e-5, 0.5, 0.1]))
    n_free = 3 if isinstance(model, Grouped) else 2
    in_use = np.count_nonzero(path.coef, axis=1)
    assert in_use[0] == in_use[1] == n_free < in_use[2]
    assert_stationary(model, path)


def test_groups_are_kept_or_dropped_whole():
    in_use = pd.DataFrame(support.fit_path(penalized("group")).coef.T != 0).groupby(GROUPS).mean()
    assert set(in_use.to_numpy().ravel()) == {0, 1}


@pytest.mark.parametrize(
    "penalty",
    [GroupLasso(np.arange(12)), SparseGroupLasso(GROUPS, 1), MCP(1e12), SCAD(1e12)],
    ids=lambda penalty: type(penalty).__name__,
)
def test_the_lasso_is_a_limit_of_each(penalty):
    assert_optimal(PLAIN, support.fit_path(PLAIN, penalty=penalty))


@pytest.mark.parametrize("penalty", [MCP(), SCAD()], ids=repr)
def test_a_concave_penalty_leaves_strong_columns_unshrunk(penalty):
    y = PLAIN.y + 4 * PLAIN.X[:, :3].sum(1)
    least_squares = np.linalg.lstsq(np.c_[PLAIN.X[:, :3], np.ones(60)], y)[0]
    fit = jaxreg.fit_path(PLAIN.X, y, 10 * ALPHAS, penalty=penalty)[2]
    assert_allclose(fit.coef, np.r_[least_squares[:3], np.zeros(9)], atol=1e-10)


def test_labels_and_factors_may_be_written_in_any_form():
    numbers = [ord(label) * 10 - 1000 for label in GROUPS]
    forms = [
        GroupLasso(GROUPS, [1, 2, 1, 1, 0.5]),
        GroupLasso(np.array(GROUPS), {"e": 0.5, "b": 2}),
        GroupLasso(pd.Series(GROUPS, dtype="category"), pd.Series({"e": 0.5, "b": 2})),
        GroupLasso(tuple(numbers), np.array([1, 2, 1, 1, 0.5])),
    ]
    first, *others = (support.fit_path(PLAIN, penalty=form).coef for form in forms)
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: GroupLasso(GROUPS[1:]), ValueError, "11 labels, but X has 12"),
        (lambda: GroupLasso(3), TypeError, "one label for each column"),
        (lambda: GroupLasso([[0, 1], [2]]), TypeError, "no label"),
        (lambda: GroupLasso([None, *GROUPS[1:]]), ValueError, "None for column 0"),
        (lambda: GroupLasso([0.0, np.nan] * 6), ValueError, "nan for column 1"),
        (lambda: GroupLasso([0, "a"] * 6), TypeError, "mixes kinds"),
        (lambda: GroupLasso(GROUPS, np.ones(12)), ValueError, "each of the 5 groups"),
        (lambda: GroupLasso(GROUPS, {"z": 1}), ValueError, "the group 'z'"),
        (lambda: GroupLasso(GROUPS, {"c": -1}), ValueError, "-1.0 for the group 'c'"),
        (lambda: SparseGroupLasso(GROUPS, 1.5), ValueError, "l1_ratio is 1.5"),
        (lambda: MCP(1), ValueError, "gamma is 1.* above 1"),
        (lambda: SCAD(2), ValueError, "gamma is 2.* above 2"),
        (lambda: MCP("3"), TypeError, "real numbers"),
        (lambda: SCAD(factor=[1, 2]), ValueError, "12 columns"),
        (lambda: MCP(factor=-1), ValueError, "non-negative"),
    ],
)
def test_a_bad_penalty_is_refused_before_compiling(build, error, words):
    with support.compilations() as compiled, pytest.raises(error, match=words):
        support.fit_path(PLAIN, penalty=build())
    assert not compiled


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_are_refused(kind):
    with pytest.raises(ValueError, match="bounds"):
        support.fit_path(penalized(kind).but(lower=0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("standardize", [False, True])
def test_awkward_columns(kind, standardize):
    X = PLAIN.X * 10.0 ** np.array([0, 3, -3, 0, 0, 0, 5, -5, 0, 0, 0, 0])
    X[:, 3], X[:, 4], X[:, 5], X[:, 11] = X[:, 0], X[:, 0], 0.1, 7
    X[:, 8] += 1.6e9
    model = penalized(kind).but(X=X, standardize=standardize)
    path = support.fit_path(model, tol=1e-10)
    assert not path.coef[:, [5, 11]].any()
    assert_stationary(model, path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_response_gives_a_finite_path_of_zeros(kind):
    path = support.fit_path(penalized(kind).but(y=np.full(60, 7.3)), 5)
    assert path.converged.all() and np.isfinite(path.alpha).all() and not path.coef.any()
    assert_allclose(path.intercept, 7.3)


@pytest.mark.parametrize("kind", ["sparse group", "MCP"])
def test_running_out_of_steps_is_reported(kind):
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
        path = support.fit_path(penalized(kind), max_iter=1)
    assert not path.converged.all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["group", *(pytest.param(k, marks=pytest.mark.slow) for k in ("sparse group", "MCP"))]
)
def test_wide_data_is_checked_on_every_column(kind):
    rng = np.random.default_rng(3)
    groups = rng.integers(400, size=900)
    model = penalized(kind, simulate(n=24, p=900), groups)
    path = support.fit_path(model, 5)
    assert np.count_nonzero(path.coef[-1]) >= 10
    assert_stationary(model, path)


@pytest.mark.slow
def test_a_group_larger_than_the_least_working_set_comes_into_use():
    groups = np.minimum(np.arange(900), 700) * (np.arange(900) >= 200)
    model = penalized("group", simulate(n=24, p=900), groups)
    model = model.but(y=model.X[:, :200] @ np.cos(np.arange(200)), factor={0: 0.3})
    path = support.fit_path(model, 5)
    assert path.coef[-1, :200].all()
    assert_stationary(model.but(factor=np.r_[0.3, np.ones(501)]), path)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "loss"), [("sparse group", "poisson"), ("group", "squared")])
def test_cross_validation_is_a_fit_for_each_fold(kind, loss):
    model = with_options(penalized(kind, simulate(loss, p=12)))
    cv = support.cross_validate(model, tol=1e-10)
    assert cv.fold_converged.all()
    assert_allclose(cv.fold_errors, model.fold_errors(ALPHAS, pairs_of(fold_ids(60))), rtol=1e-5)


@pytest.mark.slow
def test_each_fold_follows_its_own_concave_path():
    model = with_options(penalized("SCAD"))
    expected = [
        [
            model.rows(test).deviance(f.coef, f.intercept)
            for f in support.fit_path(model.rows(train))
        ]
        for train, test in pairs_of(fold_ids(60))
    ]
    assert_allclose(support.cross_validate(model).fold_errors, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["group", "MCP"])
def test_separable_classes_have_a_minimum_only_under_a_convex_penalty(kind):
    model = penalized(kind).but(y=1.0 * (PLAIN.X[:, 0] > 0), loss="logistic", standardize=True)
    if kind == "group":
        assert_optimal(model, support.fit_path(model))
        return
    with pytest.warns(jaxreg.ConvergenceWarning, match="no minimum"):
        path = support.fit_path(model)
    assert not path.converged[1:].any() and np.isfinite(path.coef).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sparse group", "MCP"])
def test_with_many_classes_each_is_penalized_on_its_own(kind):
    model = penalized(kind, simulate(n=200, p=12))
    labels = np.digitize(model.y + np.random.default_rng(1).normal(size=200), [-0.5, 1])
    for fit in support.fit_path(model.but(y=labels), loss="multinomial"):
        gradients = (fit.predict(model.X) - np.eye(3)[labels]).T @ model.X / 200
        assert fit.converged and fit.residual < 1e-5
        for w, gradient in zip(fit.coef, gradients, strict=True):
            assert np.abs(model.least_subgradient(w, gradient, fit.alpha)).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sparse group", "SCAD"])
def test_a_chosen_solver_reaches_a_stationary_point(kind):
    model = with_options(penalized(kind))
    assert_stationary(model, support.fit_path(model, solver=solvers.ProximalGradient()), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sparse group", "MCP"])
def test_derivatives_of_a_default_path_are_finite_differences(kind):
    model = with_options(penalized(kind))
    name = "l1_ratio" if isinstance(model, Grouped) else "gamma"
    # Unscaled, a column's curvature is far from that of the penalty.
    model, wiggle = model.but(standardize=kind != "MCP"), np.cos(np.arange(720)).reshape(60, 12)

    def total(shift):
        moved = model.but(X=model.X * (1 + shift * wiggle), y=model.y + shift * wiggle[:, 0])
        moved = moved.but(**{name: getattr(model, name) + shift})
        path = support.fit_path(moved, 5, tol=1e-12)
        return path.coef[1:].sum() + path.objective.sum()

    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(total))(0.0)
    assert_allclose(value, total(0.0), rtol=1e-8)
    assert_allclose(slope, (total(1e-5) - total(-1e-5)) / 2e-5, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["group", "SCAD"])
def test_a_penalty_passes_through_jit_in_float32(kind):
    model = with_options(penalized(kind))
    traced = jax.jit(lambda penalty: support.fit_path(model, penalty=penalty))
    path = traced(model.keywords["penalty"])
    assert path.converged.all() and path.coef.dtype == np.float32
    assert_allclose(path.objective, support.fit_path(model).objective, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sparse group", "MCP"])
def test_the_hard_cases_with_another_penalty(catalog, kind):
    names = "one_row tiny_y huge_y_offset minimum_norm poisson_large_counts zero_weight_overflow"
    for name in [*names.split(), "constant_column_no_intercept", "wide_small_alpha"]:
        case = catalog.CASES[name]()
        model = penalized(kind, support.model_of(case), np.arange(case.X.shape[1]) // 2)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The spread of")
            fit = support.fit(model, case.alpha)
        slope_at_zero = model.violation(0 * fit.coef, fit.intercept, 0)
        assert fit.converged, name
        assert model.violation(fit.coef, fit.intercept, case.alpha) <= 1e-6 * slope_at_zero, name


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_nearly_collinear_spectra(shared, kind):
    data = np.load(shared / "data" / "gasoline.npz")
    model = PLAIN.but(X=data["X"], y=data["y"], standardize=True)
    model = penalized(kind, model, np.arange(401) // 10)
    assert_stationary(model, support.fit_path(model, 30))
