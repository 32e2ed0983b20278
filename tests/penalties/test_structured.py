"""Quadratic, fused, sorted and monotone penalties, and sums of penalties, agree with cvxpy."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from support import ALPHAS, refused

import jaxreg
from jaxreg.engine.subproblem.semismooth_newton import SemismoothNewton
from jaxreg.penalties import (
    L1,
    L2,
    MCP,
    SLOPE,
    FusedLasso,
    GroupLasso,
    L1Ball,
    Monotone,
    Quadratic,
)
from jaxreg.penalties.structured import matrices

cp = pytest.importorskip("cvxpy")
pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")

N, P = 60, 12
rng = np.random.default_rng(0)
X = (rng.normal(size=(N, P)) + 0.7 * rng.normal(size=(N, 1))) * np.geomspace(0.5, 3, P)
Y = X @ np.repeat([0, 0.5, 0.5, -0.3], 3) + 2 + rng.normal(size=N)
WEIGHT, OFFSET = rng.integers(1, 4, N), rng.normal(size=N) / 3
BENDS = np.diff(np.eye(P), 2, axis=0)
M, HALF = BENDS.T @ BENDS, 1.0 * (np.arange(P) < 6)


def fused(w, ratio):
    return ratio * cp.norm1(w) + (1 - ratio) * cp.norm1(cp.diff(w))


def slope(w, q=0.1):
    return cp.dotsort(cp.abs(w), stats.norm.isf(q * np.arange(1, w.size + 1) / (2 * w.size)))


def bent(w):
    return cp.sum_squares(BENDS @ w) / 2


# With each one's value at an alpha of one, and the columns that must rise.
CASES = {
    "quadratic": (Quadratic(M), bent),
    "fused": (FusedLasso(0.3), lambda w: fused(w, 0.3)),
    "only fused": (FusedLasso(0.0), lambda w: fused(w, 0)),
    "slope": (SLOPE(0.2), lambda w: slope(w, 0.2)),
    "given weights": (SLOPE(weights=HALF), lambda w: cp.sum_largest(cp.abs(w), 6)),
    "lasso and quadratic": (L1() + Quadratic(sparse.csr_array(M)), lambda w: cp.norm1(w) + bent(w)),
    "fused and ridge": (FusedLasso() + L2(3), lambda w: fused(w, 0.5) + 1.5 * cp.sum_squares(w)),
    "two nets": (L1(HALF) + L2(1 - HALF), lambda w: cp.norm1(w[:6]) + cp.sum_squares(w[6:]) / 2),
    "three parts": (
        FusedLasso().on([4, 2, 3])
        + SLOPE().on(slice(8, None))
        + GroupLasso([0, 0]).on(["x0", "x1"]),
        lambda w: fused(w[[4, 2, 3]], 0.5) + slope(w[8:]) + 2**0.5 * cp.norm2(w[:2]),
    ),
    "monotone lasso": (L1() + Monotone(range(5, 11)), cp.norm1, slice(5, 11)),
}


def by_cvxpy(X, y, alpha, value, rising=None, loss="squared", weight=1, offset=0, scale=1):
    w, b, shares = cp.Variable(X.shape[1]), cp.Variable(), weight * np.ones(len(y))
    eta = X @ w + b + offset
    rows = cp.square(y - eta) / 2 if loss == "squared" else cp.logistic(eta) - cp.multiply(y, eta)
    objective = shares / shares.sum() @ rows + alpha * value(cp.multiply(scale, w))
    problem = cp.Problem(
        cp.Minimize(objective), [] if rising is None else [cp.diff(w[rising]) >= 0]
    )
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return w.value, b.value, problem.value


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_cross_validation_agrees_with_cvxpy(name, tmp_path):
    (penalty, *stated), ids = CASES[name], support.fold_ids(N)
    data = {"sample_weight": WEIGHT, "offset": OFFSET}
    jaxreg.cross_validate(X, Y, 5, folds=ids, penalty=penalty, tol=1e-10, **data).save(
        tmp_path / "cv"
    )
    cv = jaxreg.load(tmp_path / "cv")
    assert cv.path.converged.all() and cv.fold_converged.all()
    for fit in cv.path:
        coef, _, least = by_cvxpy(X, Y, fit.alpha, *stated, weight=WEIGHT, offset=OFFSET)
        assert_allclose(fit.objective, least, rtol=1e-8)
        assert_allclose(fit.coef, coef, atol=1e-4)
        assert fit.gap >= fit.objective - least - 1e-9 and fit.residual < 1e-4
    coef, b, _ = by_cvxpy(
        X, Y, cv.path.alpha[2], *stated, weight=WEIGHT * (ids != 1), offset=OFFSET
    )
    error = np.average((Y - X @ coef - b - OFFSET) ** 2, weights=WEIGHT * (ids == 1))
    assert_allclose(cv.fold_errors[1, 2], error, rtol=1e-4)
    kept = pickle.loads(pickle.dumps(cv.best)).penalty
    reached = jaxreg.objective(fit.coef, fit.intercept, X, Y, fit.alpha, penalty=kept, **data)
    assert_allclose(reached, fit.objective)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quadratic", "fused", "slope", "lasso and quadratic"])
def test_a_standardized_logistic_fit_agrees_with_cvxpy(name):
    (penalty, value), y = CASES[name], 1.0 * (Y > 2)
    fit = jaxreg.fit(X, y, 0.02, loss="logistic", penalty=penalty, standardize=True)
    coef, _, least = by_cvxpy(X, y, 0.02, value, loss="logistic", scale=X.std(0))
    assert fit.converged
    assert_allclose(fit.objective, least, rtol=1e-7)
    assert_allclose(fit.coef, coef, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["quadratic", "fused", "slope", "lasso and quadratic", "monotone lasso"]
)
def test_jit_and_grad(name):
    def output(alpha, y, penalty):
        fit = jaxreg.fit(X, y, alpha, penalty=penalty, tol=1e-12)
        return fit.coef @ np.arange(P) + fit.objective

    penalty, along = CASES[name][0], np.cos(np.arange(N))
    with jax.enable_x64(True):
        value, (by_alpha, by_y) = jax.jit(jax.value_and_grad(output, (0, 1)))(0.2, Y, penalty)
    assert_allclose(value, output(0.2, Y, penalty), rtol=1e-6)
    ends = [output(0.2 + h, Y + h * along, penalty) for h in (1e-4, -1e-4)]
    assert_allclose(by_alpha + np.asarray(by_y) @ along, (ends[0] - ends[1]) / 2e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array])
def test_a_quadratic_path_solves_the_normal_equations(kind, routes):
    path, centred = jaxreg.fit_path(X, Y, 20, penalty=Quadratic(kind(M))), X - X.mean(0)
    exact = [
        np.linalg.solve(centred.T @ centred / N + a * M, centred.T @ Y / N) for a in path.alpha
    ]
    assert_allclose(path.coef, exact, atol=1e-8)
    assert len(routes()) <= 2 and np.abs(BENDS @ path.coef[0]).max() < 1e-3
    assert_allclose(path.coef[-1], np.linalg.lstsq(centred, Y)[0], atol=1e-3)


@pytest.mark.slow
def test_a_stiff_quadratic_path_converges_to_the_straight_line_that_it_spares():
    wide, bends = np.random.default_rng(1).normal(size=(N, 500)), np.diff(np.eye(500), 2, axis=0)
    path = jaxreg.fit_path(wide, Y, 10, penalty=Quadratic(bends.T @ bends), fit_intercept=False)
    lines = np.vander(np.arange(500), 2)
    assert path.converged.all()
    assert_allclose(path.coef[0], lines @ np.linalg.lstsq(wide @ lines, Y)[0], atol=1e-5)


@pytest.mark.slow
def test_a_large_sparse_matrix_is_never_made_dense(monkeypatch):
    monkeypatch.setattr(matrices, "LARGEST_SIDE", 4)
    monkeypatch.setattr(SemismoothNewton, "sized", lambda *_: None)
    penalty, value = CASES["lasso and quadratic"]
    fit = jaxreg.fit(X, Y, 0.1, penalty=penalty, tol=1e-10)
    assert_allclose(fit.coef, by_cvxpy(X, Y, 0.1, value)[0], atol=1e-5)


@pytest.mark.slow
def test_a_concave_penalty_takes_a_quadratic_one():
    fit = jaxreg.fit(X, Y, 0.3, penalty=MCP() + Quadratic(M), tol=1e-10)
    gradient = X.T @ (fit.predict(X) - Y) / N + 0.3 * M @ fit.coef
    slopes = np.maximum(0.3 - np.abs(fit.coef) / 3, 0)
    assert fit.converged and np.all(np.abs(gradient) <= slopes + 1e-6)
    assert_allclose((gradient + np.sign(fit.coef) * slopes)[fit.coef != 0], 0, atol=1e-6)


def test_fused_neighbours_are_exactly_equal_and_the_grid_starts_at_zero():
    path = jaxreg.fit_path(X, Y, 5, penalty=FusedLasso(0.3))
    coef = by_cvxpy(X, Y, path.alpha[1], CASES["fused"][1])[0]
    assert_array_equal(np.diff(path.coef[1]) == 0, np.abs(np.diff(coef)) < 1e-6)
    assert not path.coef[0].any() and np.all(path.gap < 1e-4)
    assert np.abs(by_cvxpy(X, Y, 0.99 * path.alpha[0], CASES["fused"][1])[0]).max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fused", "slope"])
def test_wide_data_agrees_with_cvxpy(name):
    wide = np.cumsum(np.random.default_rng(1).normal(size=(30, 280)), 1) / 5
    y, (penalty, value) = wide[:, 100:110].sum(1) / 5 - wide[:, 200] + Y[:30] / 9, CASES[name]
    path = jaxreg.fit_path(wide, y, 5, penalty=penalty)
    assert path.converged.all()
    assert_allclose(path.objective[-1], by_cvxpy(wide, y, path.alpha[-1], value)[2], rtol=1e-6)


@pytest.mark.slow
def test_the_gasoline_spectra_fuse_into_a_few_bands(shared):
    data = np.load(shared / "data" / "gasoline.npz")
    cv = jaxreg.cross_validate(
        data["X"], data["y"], 20, alpha_ratio=1e-3, folds=4, penalty=FusedLasso(0.1)
    )
    assert cv.fold_converged.all() and len(np.unique(cv.best.coef)) < 30
    least = by_cvxpy(data["X"], data["y"], cv.best.alpha, lambda w: fused(w, 0.1))[2]
    assert_allclose(cv.best.objective, least, rtol=1e-6)


@pytest.mark.slow
def test_slope_keeps_false_discoveries_under_q_on_orthogonal_columns():
    rng, n, p, true = np.random.default_rng(2), 128, 64, 8
    orthogonal = np.linalg.qr(rng.normal(size=(n, p)))[0] * n**0.5
    y = orthogonal[:, :true].sum(1, keepdims=True) * 4 / n**0.5 + rng.normal(size=(n, 400))
    chosen = jaxreg.fit(orthogonal, y, n**-0.5, penalty=SLOPE(0.1), fit_intercept=False).coef != 0
    false = chosen[:, true:].sum(1) / np.maximum(chosen.sum(1), 1)
    assert 0.05 < false.mean() < 0.1 * (1 - true / p) + 2 * false.std() / 20
    assert chosen[:, :true].mean() > 0.9


GRADE = rng.integers(0, 5, N)
LEVELS = ["poor", "fair", "fine", "good", "best"]
FRAME = pd.DataFrame(
    {"size": X[:, 0], "grade": pd.Categorical.from_codes(GRADE, LEVELS, ordered=True)}
)


@pytest.mark.parametrize("increasing", [True, False])
def test_monotone_effects_by_name(increasing):
    sign = 1 if increasing else -1
    y = sign * (np.array([0, -1, 2, 1, 3])[GRADE] + X[:, 0] + OFFSET)
    fit = jaxreg.fit(FRAME, y, 0, penalty=Monotone("grade", increasing), standardize=True)
    coef = by_cvxpy(np.c_[X[:, 0], np.eye(5)[GRADE]], sign * y, 0, cp.norm1, slice(1, None))[0]
    assert fit.feature_names[1] == "grade=fair" and fit.coef[1] == 0 and fit.coef[2] == fit.coef[3]
    assert_allclose(sign * fit.coef, np.r_[coef[0], coef[2:] - coef[1]], atol=1e-6)
    with pytest.raises(ValueError, match="no valid"):
        jaxreg.infer(fit, FRAME, y)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (L1() + FusedLasso().on("grade"), "FusedLasso and L1 both apply to column 1|.on(columns)"),
        (L1([1, 2, 3, 4, 5, 6]) + Monotone("grade"), "Monotone and L1 both apply"),
        (Monotone("size"), "one column of numbers|bounds"),
        (Monotone(), "chain the levels of 'grade'"),
        (Monotone("Grade"), "names 'Grade'|'grade'"),
        (L1().on([0, "size"]), "one twice"),
        (Quadratic(np.eye(3)), "shape (3, 3)|6 columns"),
        (Quadratic(np.tri(6)), "not symmetric"),
        (Quadratic(np.eye(6) - 0.5), "negative eigenvalue"),
        (Quadratic(sparse.csr_array(1 - np.eye(6))), "negative eigenvalue|Laplacian"),
        (SLOPE(weights=np.arange(6)), "descend"),
        (SLOPE(1.5), "q is 1.5"),
        (FusedLasso(2), "l1_ratio is 2"),
    ],
)
def test_slips_are_refused(penalty, message):
    refused(message, jaxreg.fit, FRAME, Y, ALPHAS[0], penalty=penalty)


def test_text_has_no_order_to_be_monotone_in():
    frame = FRAME.astype({"grade": str})
    refused("order of the levels of 'grade'", jaxreg.fit, frame, Y, 0, penalty=Monotone("grade"))


def test_nothing_that_would_drop_a_constraint_takes_one():
    ordered, subgradient = L1() + Monotone(), jaxreg.solvers.Subgradient()
    refused("break the order|Drop gamma", jaxreg.fit, X, Y, 0.1, penalty=ordered, gamma=0)
    for penalty in ordered, L1Ball().on([0, 1]), L1Ball() + Quadratic(M):
        refused("in a ball or in order", jaxreg.fit, X, Y, 1, penalty=penalty, solver=subgradient)
    with pytest.raises(ValueError, match="in a ball or in order"):
        jaxreg.minimize(
            lambda w: w @ w, X[0], 0.0, penalty=Monotone(), solver=jaxreg.solvers.LBFGS()
        )
    with pytest.raises(ValueError, match="selects nothing"):
        jaxreg.stability_selection(X, Y, [1, 0.1], penalty=Monotone())


def test_a_relaxed_ball_is_least_squares_on_its_columns():
    fit = jaxreg.fit(X, Y, 2, penalty=L1Ball(), gamma=0)
    kept = fit.coef != 0
    expected = np.linalg.lstsq(np.c_[X[:, kept], np.ones(N)], Y)[0][:-1]
    assert fit.converged and 0 < kept.sum() < P and np.abs(expected).sum() > 1 / 2
    assert_allclose(fit.coef[kept], expected, atol=1e-6)
