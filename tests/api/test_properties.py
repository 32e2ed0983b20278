"""Properties of every fit, over drawn losses, penalties, options and data."""

from dataclasses import replace

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import LOSSES, MORE_LOSSES, simulate
from reference_penalties import Concave, Grouped, with_penalty

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)
alphas = st.floats(-4, 0.5).map(lambda power: 10.0**power)
grids = st.lists(alphas, min_size=5, max_size=5)
generators = st.integers(0, 2**16).map(np.random.default_rng)


@st.composite
def models(draw, losses=LOSSES):
    """Each has a minimum at every positive alpha."""
    loss, n, p = draw(st.sampled_from(losses)), draw(st.integers(8, 40)), draw(st.integers(1, 16))
    rng = draw(generators)
    model = simulate(loss, n, p, rng.integers(2**16))
    model.y[:2] = 0.5 * (loss == "gamma"), 1
    if p > 2 and draw(st.booleans()):
        model.X[:, 2] = model.X[:, 0] - model.X[:, 1]
    units = 10 ** rng.uniform(-2, 2, p) if draw(st.booleans()) else np.ones(p)
    options = {
        "weight": np.r_[1, 1, rng.integers(4, size=n - 2)],
        "offset": rng.normal(size=n),
        "factor": rng.uniform(0.2, 5, p) * (rng.random(p) > 0.2 if loss == "squared" else 1),
        "lower": rng.choice([-np.inf, -0.2, 0, 0.05], p) / units,
        "upper": rng.choice([np.inf, 0.05, 0.4], p) / units,
    }
    return model.but(
        X=model.X * units,
        l1_ratio=draw(st.sampled_from([1.0, 0.7, 0.05, 0.0])),
        fit_intercept=draw(st.booleans()),
        standardize=draw(st.booleans()),
        **{name: value for name, value in options.items() if draw(st.booleans())},
    )


@st.composite
def selective_models(draw, kind, losses):
    """With a group penalty or a concave one, and so with no bounds."""
    model, rng = draw(models(losses)), draw(generators)
    # These are not padded, so they are given one width, for the sake of compiling once.
    columns = rng.integers(model.X.shape[1], size=7)
    X = np.c_[model.X[:, columns], rng.normal(size=(len(model.y), 5))]
    model, factor = model.but(X=X, lower=-np.inf, upper=np.inf), rng.uniform(0.2, 5, 12)
    if kind is Concave:
        name, gamma = draw(st.sampled_from([("MCP", 1.2), ("MCP", 3), ("SCAD", 3.7)]))
        return with_penalty(kind, model, name=name, gamma=gamma, factor=factor)
    groups = rng.integers(draw(st.integers(1, 12)), size=12)
    return with_penalty(kind, model, groups=groups, factor=factor[: len(set(groups))])


MORE_CONVEX_MODELS = {loss: models([loss]) for loss in MORE_LOSSES} | {
    "groups": selective_models(Grouped, ["squared"]),
    "groups, other losses": selective_models(Grouped, ["logistic", "huber"]),
}


def assert_equally_good(model, first, second):
    """Minimizers need not be unique, so they are compared by their objectives."""
    assert first.converged
    assert second.converged
    ours, theirs = (model.objective(f.coef, f.intercept, first.alpha) for f in (first, second))
    assert abs(ours - theirs) <= 1e-6 * (min(ours, theirs) - model.perfect()) + 1e-15


@seeded
@given(models(), grids)
def test_the_optimality_conditions_hold(model, grid):
    for fit in support.fit_path(model, grid, tol=1e-10):
        assert fit.converged
        assert np.all((fit.coef >= model.lower) & (fit.coef <= model.upper))
        # A slope of this size could lower the objective by about the tolerance.
        assert model.violation(fit.coef, fit.intercept, fit.alpha) < 1e-4
        assert fit.residual < 1e-4


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@seeded
@given(models(), grids, st.sampled_from([1e-6, 1e-2]), st.sampled_from([None, 1, 5]))
def test_the_gap_and_the_flag_bound_the_distance_from_the_minimum(model, grid, tol, max_iter):
    for fit in support.fit_path(model, grid, tol=tol, max_iter=max_iter):
        reached = model.objective(fit.coef, fit.intercept, fit.alpha)
        excess = reached - model.minimum(fit.alpha)
        assert fit.objective == pytest.approx(reached, rel=1e-10, abs=1e-13)
        assert excess <= fit.gap + 1e-15
        assert excess <= tol * (reached - model.perfect()) + 1e-15 or not fit.converged
        assert (fit.converged and np.isfinite(fit.gap)) or max_iter is not None


@pytest.mark.slow
@seeded
@given(models(), alphas, generators)
def test_the_order_of_rows_and_columns_does_not_matter(model, alpha, rng):
    rows, columns = (rng.permutation(size) for size in model.X.shape)
    by_column = {
        name: np.broadcast_to(getattr(model, name), len(columns))[columns]
        for name in ("factor", "lower", "upper")
    }
    shuffled = model.but(X=model.X[:, columns], **by_column).rows(rows)
    fit, other = support.fit(model, alpha), support.fit(shuffled, alpha)
    restored = replace(other, coef=other.coef[np.argsort(columns)])
    assert_equally_good(model, fit, restored)


@seeded
@given(models(["squared"]), alphas, st.integers(-30, 30), st.sampled_from([1.0, 0.0]))
def test_rescaling_y_rescales_the_fit(model, alpha, power, l1_ratio):
    model, scale = model.but(l1_ratio=l1_ratio), 10.0**power
    in_units_of_y = {name: getattr(model, name) for name in ("y", "offset", "lower", "upper")}
    scaled = model.but(**{name: scale * a for name, a in in_units_of_y.items() if a is not None})
    fit, other = support.fit(model, alpha), support.fit(scaled, alpha * scale**l1_ratio)
    assert other.converged
    assert_allclose(other.objective / scale**2, fit.objective, rtol=1e-6, atol=1e-15)
    etas = (
        model.eta(other.coef / scale, other.intercept / scale),
        model.eta(fit.coef, fit.intercept),
    )
    assert_allclose(*etas, atol=1e-5)


@seeded
@given(models(), alphas, generators)
def test_repeating_rows_is_weighting_them(model, alpha, rng):
    n = len(model.y)
    counts = np.r_[2, 1, rng.integers(4, size=n - 2)]
    weighted, repeated = model.but(weight=counts), model.but(weight=None)
    repeated = repeated.rows(np.repeat(np.arange(n), counts))
    assert_equally_good(weighted, support.fit(weighted, alpha), support.fit(repeated, alpha))


@pytest.mark.slow
@seeded
@given(models(), grids)
def test_neighbours_in_the_batch_move_a_lane_only_within_the_tolerance(model, grid):
    everything = np.arange(len(model.y))
    pairs = [(np.r_[0, 1, everything[k::4]], everything) for k in range(4)]
    for fit in support.cross_validate(model, grid, folds=pairs).path:
        assert_equally_good(model, fit, support.fit(model, fit.alpha))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("family", MORE_CONVEX_MODELS)
@settings(seeded, max_examples=25)
@given(st.data(), grids, st.sampled_from([None, None, 2]))
def test_the_other_convex_models_keep_the_same_promises(family, data, grid, max_iter):
    model = data.draw(MORE_CONVEX_MODELS[family])
    for fit in support.fit_path(model, grid, max_iter=max_iter):
        reached = model.objective(fit.coef, fit.intercept, fit.alpha)
        excess = reached - model.minimum(fit.alpha)
        assert fit.objective == pytest.approx(reached, rel=1e-10, abs=1e-13)
        assert excess <= fit.gap + 1e-14
        assert excess <= 1e-6 * (reached - model.perfect()) + 1e-14 or not fit.converged
        assert (fit.converged and np.isfinite(fit.gap)) or max_iter is not None


@pytest.mark.slow
@seeded
@given(selective_models(Concave, ["squared"]), grids)
def test_a_concave_fit_is_stationary_and_beats_the_empty_model(model, grid):
    empty = support.fit_path(model, np.full(5, 1e9))[0]
    for fit in support.fit_path(model, grid):
        assert fit.converged
        assert model.violation(fit.coef, fit.intercept, fit.alpha) < 1e-5
        assert fit.objective <= empty.objective + 1e-12
