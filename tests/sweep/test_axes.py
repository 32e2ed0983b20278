"""Lists of penalties, and paths that stop at `max_features`."""

import jax
import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_optimal, pairs_of, simulate
from support import ALPHAS

import jaxreg
from jaxreg import penalties, solvers
from jaxreg._runtime import hardware
from jaxreg.engine.paths import proximal_newton
from jaxreg.inputs.matrices.in_memory import InMemory
from jaxreg.selection.choice import choose_lanes

RATIOS = (1.0, 0.4, 0.0)
NETS = [penalties.ElasticNet(ratio) for ratio in RATIOS]


def two_targets(model):
    return np.column_stack([model.y, model.y[::-1] + model.X[:, 4]])


def test_each_penalty_gets_its_own_grid_on_one_copy_of_x(monkeypatch):
    copies, design = [], InMemory.design
    monkeypatch.setattr(InMemory, "design", lambda *given: copies.append(1) or design(*given))
    model = simulate()
    path = support.fit_path(model, 5, penalty=NETS)
    assert len(copies) == 1
    assert path.coef.shape == (3, 5, 6)
    assert_allclose(path.alpha[:2, 0], model.alpha_max() / np.array(RATIOS[:2]))
    for ratio, own in zip(RATIOS, path, strict=True):
        assert_optimal(model.but(l1_ratio=ratio), own)


def test_fit_takes_a_list_and_a_list_of_one_keeps_its_axis():
    model = simulate()
    fits = support.fit(model.but(y=two_targets(model)), 0.1, penalty=tuple(NETS))
    assert fits.coef.shape == (3, 2, 6)
    assert fits.predict(model.X).shape == (3, 60, 2)
    assert_optimal(model.but(l1_ratio=0.4), fits[1:2, 0])
    assert support.fit(model, 0.1, penalty=NETS[:1]).coef.shape == (1, 6)


def test_cross_validation_chooses_over_both_axes():
    model = simulate()
    cv = support.cross_validate(model, penalty=NETS, keep=True)
    pairs = pairs_of(support.fold_ids(60))
    expected = np.stack([model.but(l1_ratio=r).fold_errors(ALPHAS, pairs) for r in RATIOS], 1)
    assert_allclose(cv.fold_errors, expected, rtol=1e-4)
    assert cv.best_index == np.unravel_index(expected.mean(0).argmin(), (3, 5))
    support.assert_same(cv.best.coef, cv.path[cv.best_index].coef)
    assert cv.out_of_fold.shape == (3, 5, 60)
    assert_allclose(np.mean((cv.out_of_fold - model.y) ** 2, -1), expected.mean(0), rtol=1e-4)


def test_each_target_chooses_its_own_penalty():
    model, rng = simulate(p=16), np.random.default_rng(0)
    Y = np.column_stack([3 * model.X[:, 0], model.X.sum(1) / 4]) + rng.normal(size=(60, 2))
    cv = support.cross_validate(model.but(y=Y), penalty=NETS[::2], keep=True)
    assert cv.fold_errors.shape == (4, 2, 5, 2)
    assert cv.out_of_fold.shape == cv.path.predict(model.X).shape == (2, 5, 60, 2)
    assert_array_equal(cv.best_index[0], [0, 1])  # The lasso for the sparse signal.
    assert_array_equal(cv.best.coef, cv.path.coef[*cv.best_index, [0, 1]])
    assert cv.best.predict(model.X).shape == (60, 2)


def test_a_tie_goes_to_the_larger_alpha_and_one_standard_error_stays_with_the_winner():
    alphas = np.array([[9.0, 2.0, 1.0], [8.0, 4.0, 3.0]])[..., None]
    mean = np.array([[1.1, 1.0, 1.5], [2.0, 1.2, 1.0]])[..., None]
    assert_array_equal(choose_lanes(alphas, mean, 0 * mean + 0.3), [[1], [2], [1]])


def test_each_penalty_starts_from_its_own_fit():
    model, nets = simulate("logistic"), NETS[:2]
    cold = support.fit(model, 0.003, penalty=nets)
    warm = support.fit(model, 0.003, penalty=nets, init=cold)
    alone = support.fit(model, 0.003, penalty=nets[1], init=cold[1])
    assert warm.n_iter[1] == alone.n_iter < cold.n_iter[1]


def test_unequal_scales_draw_one_warning():
    model = simulate()
    with pytest.warns(UserWarning, match="spread") as caught:
        jaxreg.fit_path(model.X * [1e3, 1, 1, 1, 1, 1], model.y, ALPHAS, penalty=NETS)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"penalty": []}, ValueError, "empty list"),
        ({"penalty": [penalties.L1(), 0.5]}, TypeError, "penalty is 0.5"),
        ({"penalty": [penalties.L1(), penalties.MultiTask()]}, ValueError, "different axes"),
        ({"max_features": -1}, ValueError, "max_features is -1"),
        ({"max_features": 0.5}, ValueError, "max_features is 0.5"),
        ({"max_features": True}, ValueError, "max_features is True"),
    ],
)
def test_bad_requests_are_refused_before_compiling(keywords, error, message):
    model = simulate()
    with support.compilations() as compiled, pytest.raises(error, match=message):
        jaxreg.fit_path(model.X, two_targets(model), **keywords)
    assert not compiled


def alphas_kept(model, alphas, limit):
    """By the reference solver, for descending alphas."""
    penalized = np.broadcast_to(model.factor, model.X.shape[1]) > 0
    sizes = np.array([np.sum(np.abs(model.solve(alpha)[0][penalized]) > 1e-9) for alpha in alphas])
    n_within = np.argmax(sizes > limit)
    assert 0 < n_within < len(alphas), "The limit must bind, and leave something."
    return alphas[np.minimum(np.arange(len(alphas)), n_within - 1)]


@pytest.mark.parametrize(
    "options", [{}, {"loss": "logistic"}, {"factor": np.arange(12) // 3}], ids=str
)
def test_the_last_fit_within_the_limit_fills_the_path_in_the_order_given(options):
    model, order = simulate(p=12, **options), [2, 0, 4, 1, 3]
    path = support.fit_path(model, ALPHAS[order], max_features=7)
    assert_array_equal(path.alpha, alphas_kept(model, ALPHAS, 7)[order])
    assert_optimal(model, path)


def test_a_limit_of_zero_gives_the_null_model_and_a_loose_one_changes_nothing():
    model = simulate()
    assert not support.fit_path(model, 5, max_features=0).coef.any()
    for limit in (6, 10**30):
        support.assert_same(support.fit_path(model, max_features=limit), support.fit_path(model))


def test_the_limit_stops_the_work(monkeypatch, cpu_settings):
    cursors, advance = [], proximal_newton.advance

    def watched(smooth, goal, window, *rest):
        cursors.append(int(window.cursor) + window.status.shape[1])
        return advance(smooth, goal, window, *rest)

    watched.begin = advance.begin
    monkeypatch.setattr(proximal_newton, "advance", watched)
    path = support.fit_path(simulate(p=12), 100, max_features=3)
    assert max(cursors) <= len(np.unique(path.alpha)) + hardware.CPU.window < 50


@pytest.mark.parametrize("lane_bytes", [hardware.CPU.lane_bytes, 1], ids=["one batch", "many"])
def test_the_limit_bounds_the_choice_without_a_warning(monkeypatch, lane_bytes):
    support.tune(monkeypatch, lane_bytes=lane_bytes)
    model, ids = simulate(p=12), support.fold_ids(60)
    alphas = 3 * ALPHAS
    cv = jaxreg.cross_validate(model.X, model.y, alphas, folds=ids, max_features=3)
    kept = alphas_kept(model, alphas, 3)
    assert_allclose(cv.fold_errors, model.fold_errors(kept, pairs_of(ids)), rtol=1e-4)
    assert cv.fold_converged.all()
    assert cv.best.alpha == kept[-1] > support.cross_validate(model, alphas).best.alpha
    assert cv.best_index == kept.argmin()


def test_each_target_and_penalty_stops_on_its_own():
    model = simulate(p=12)
    Y, alphas = two_targets(model), 10 * ALPHAS
    path = support.fit_path(model.but(y=Y), alphas, penalty=NETS[:2], max_features=6)
    for net, target in np.ndindex(2, 2):
        own = model.but(y=Y[:, target], l1_ratio=RATIOS[net])
        assert_array_equal(path.alpha[net, :, target], alphas_kept(own, alphas, 6))


def test_a_grid_that_starts_beyond_the_limit_is_an_error():
    with pytest.raises(ValueError, match="more than max_features=2 columns even at the largest"):
        support.fit_path(simulate(l1_ratio=0.0), max_features=2)


@pytest.mark.slow
def test_a_chosen_solver_and_an_alpha_of_zero_stop_too():
    model, alphas = simulate(p=12), np.array([0.9, 0.3, 0.1, 0.03, 0])
    for solver in (None, solvers.ProximalGradient(record=True)):
        path = support.fit_path(model, alphas, max_features=7, solver=solver)
        assert_array_equal(path.alpha, alphas_kept(model, alphas, 7))
        assert_optimal(model, path)


@pytest.mark.slow
def test_a_joint_model_counts_each_column_once():
    model = simulate(p=12)
    given = {"X": model.X, "y": two_targets(model), "alphas": 20, "penalty": penalties.MultiTask()}
    whole, path = jaxreg.fit_path(**given), jaxreg.fit_path(**given, max_features=5)
    last = np.argmax(whole.coef.any(1).sum(1) > 5) - 1
    assert_array_equal(path.alpha, np.maximum(whole.alpha, whole.alpha[last]))
    assert_allclose(path.coef[-1], whole.coef[last], atol=1e-3)


@pytest.mark.slow
def test_lists_and_limits_work_under_a_trace():
    model, alphas = simulate(p=12), np.geomspace(2, 0.01, 25)

    def last_fits(y, limit):
        path = jaxreg.fit_path(model.X, y, alphas, penalty=NETS[:2], max_features=limit)
        return path.intercept[0, -1], path

    with jax.enable_x64(True):
        traced = jax.jit(jax.grad(last_fits, has_aux=True))
        gradient, path = jax.device_get(traced(model.y, 5))
        _, beyond = jax.device_get(traced(100 * model.y, 1))
    for ratio, own in zip(RATIOS, path, strict=False):
        assert_array_equal(own.alpha, alphas_kept(model.but(l1_ratio=ratio), alphas, 5))
        assert_optimal(model.but(l1_ratio=ratio), own)
    # On a fixed support, the lasso follows `y` as least squares does.
    in_use = np.column_stack([np.ones(60), model.X[:, path.coef[0, -1] != 0]])
    assert_allclose(gradient, np.linalg.pinv(in_use)[0], atol=1e-8)
    assert np.isnan(beyond.coef).all() and not beyond.converged.any()
