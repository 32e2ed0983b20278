"""Rules that span the fits of a grid or of several folds."""

import numpy as np
import pytest
import support
from fold_fits import fit_folds
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, Model, assert_optimal, pairs_of, simulate
from support import ALPHAS, N_FOLDS, fold_ids

import jaxreg

every_loss = pytest.mark.parametrize("loss", LOSSES)
every_penalty = pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
IDS, BLOCKS = fold_ids(60), np.arange(60) // 15
WEIGHT = np.random.default_rng(0).uniform(0.1, 4, 60)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.25},
        {"fit_intercept": False},
        {"standardize": True},
        {"weight": WEIGHT},
        {"offset": WEIGHT},
        {"factor": [0, 0, 2, 1, 1, 0.5]},
        {"factor": [0, 3, 2, 1, 1, 0.5], "weight": WEIGHT, "offset": -WEIGHT, "standardize": True},
    ],
    ids=lambda options: "-".join(options),
)
@every_loss
def test_the_grid_starts_at_alpha_max(loss, options):
    model = simulate(loss, **options)
    path = support.fit_path(model, 5)
    assert path.alpha[0] == pytest.approx(model.alpha_max(), rel=1e-7)
    assert_array_equal(path.coef[0] != 0, np.broadcast_to(model.factor, 6) == 0)
    assert_optimal(model, path)


@every_loss
def test_alpha_max_counts_only_pulls_that_the_bounds_allow(loss):
    model = simulate(loss, upper=0.0)
    pulls = (model.X - model.X.mean(0)).T @ model.y / 60
    assert pulls.max() > -pulls.min() > 0
    assert support.fit_path(model, 5).alpha[0] == pytest.approx(-pulls.min())


@pytest.mark.slow
@every_penalty
@pytest.mark.parametrize(
    ("loss", "value", "intercept"),
    [("squared", 2.6, 2.6), ("logistic", 0.25, -np.log(3)), ("poisson", 3, np.log(3))],
)
def test_a_grid_survives_a_response_with_nothing_to_explain(loss, value, intercept, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio).but(y=np.full(60, value))
    cv = jaxreg.cross_validate(model.X, model.y, 5, folds=N_FOLDS, **model.keywords)
    assert_allclose(cv.fold_errors, 0, atol=1e-12)
    for path in (cv.path, support.fit_path(model, 5)):
        assert np.all(np.isfinite(path.alpha) & (path.alpha > 0) & path.converged)
        assert_allclose(path.coef, 0, atol=0 if l1_ratio else 1e-12)
        assert_allclose(path.intercept, intercept)


@pytest.mark.parametrize(
    "changes", [{"X": np.full((60, 3), 0.1)}, {"factor": 0.0}, {"lower": 0.0, "upper": 0.0}]
)
@every_penalty
@every_loss
def test_a_grid_survives_a_penalty_with_nothing_to_act_on(loss, l1_ratio, changes):
    model = simulate(loss, l1_ratio=l1_ratio).but(**changes)
    path = support.fit_path(model, 5)
    assert np.all(np.isfinite(path.alpha) & (path.alpha > 0))
    assert_optimal(model, path)


@every_penalty
@every_loss
def test_every_alpha_is_answered_in_the_order_asked(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio)
    model = model.but(X=10 * model.X)
    path = support.fit_path(model, [1, 500, 0, 1, 0])
    assert_array_equal(path.alpha, [1, 500, 0, 1, 0])
    assert_optimal(model, path)


@pytest.mark.parametrize("scale", [1e-5, 1e3])
@every_loss
def test_a_ridge_grid_follows_the_scale_of_x(loss, scale):
    model = simulate(loss, p=14, l1_ratio=0.0)
    plain, scaled = (support.cross_validate(model.but(X=s * model.X), 5) for s in (1, scale))
    assert 0 < plain.best_index < 4
    assert scaled.best.alpha == pytest.approx(scale**2 * plain.best.alpha)
    assert_allclose(scaled.best.predict(scale * model.X), plain.best.predict(model.X), rtol=1e-5)


@every_penalty
@every_loss
def test_each_fold_is_scaled_by_its_own_training_rows(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio, standardize=True)
    model.X[0, 1] = 25
    model.X[15:, 4] = 0.3  # Constant in the training rows of the first fold.
    cv = support.cross_validate(model, folds=BLOCKS, tol=1e-10)
    assert_allclose(cv.fold_errors, model.fold_errors(ALPHAS, pairs_of(BLOCKS)), rtol=1e-4)
    leaky = model.but(X=model.X / model.X.std(0), standardize=False)
    assert not np.allclose(cv.fold_errors, leaky.fold_errors(ALPHAS, pairs_of(BLOCKS)), rtol=1e-2)


@every_penalty
@every_loss
def test_a_held_out_outlier_does_not_reach_its_folds_fit(loss, l1_ratio):
    model = simulate(loss, l1_ratio=l1_ratio, standardize=True)
    model.X[0, 0] = -1e12
    paths = fit_folds(model.X, model.y, ALPHAS, folds=BLOCKS, **model.keywords)
    assert_optimal(model.rows(BLOCKS != 0), paths[1])


@pytest.mark.parametrize("spread", [3600, 1])
@every_loss
def test_a_fold_far_from_the_other_rows_keeps_its_precision(loss, spread):
    model, early = simulate(loss, standardize=True), np.arange(60) < 25
    model.X[:, 0] *= spread
    model.X[early, 0] += 1.6e9  # As when most timestamps are missing, and stored as zero.
    pairs = [(np.flatnonzero(early), np.flatnonzero(~early))] * N_FOLDS
    path = fit_folds(model.X, model.y, ALPHAS, folds=pairs, **model.keywords)[1]
    fold = model.rows(early)
    reached = [fold.objective(fit.coef, fit.intercept, fit.alpha) for fit in path]
    least = [fold.minimum(alpha) for alpha in ALPHAS]
    assert_allclose(reached - fold.perfect(), least - fold.perfect(), rtol=1e-6)
    assert path.converged.all()


@every_penalty
@every_loss
def test_weights_reach_the_grid_the_fits_and_the_scores(loss, l1_ratio):
    counts = np.arange(60) % 3 + (np.arange(60) < 9)
    model, rows = simulate(loss, l1_ratio=l1_ratio, standardize=True), np.repeat(range(60), counts)
    weighted = support.cross_validate(model.but(weight=counts), 5, folds=BLOCKS, tol=1e-10)
    repeated = support.cross_validate(model.rows(rows), 5, folds=BLOCKS[rows], tol=1e-10)
    assert_allclose(weighted.path.alpha, repeated.path.alpha, rtol=1e-10)
    for name in ("fold_errors", "mean_error", "std_error", "best_index"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-4)


@pytest.mark.parametrize("folds", [N_FOLDS, np.r_[9, 9, IDS[2:]]], ids=["count", "ids"])
@every_loss
def test_rows_of_weight_zero_do_not_change_the_folds(loss, folds):
    model = simulate(loss)
    model.X[:2], model.y[:2] = 1e200, 1e9
    weighted = support.cross_validate(model.but(weight=np.r_[0, 0, np.ones(58)]), folds=folds)
    folds = folds[2:] if np.ndim(folds) else folds
    deleted = support.cross_validate(model.rows(slice(2, None)), folds=folds)
    assert_allclose(weighted.fold_errors, deleted.fold_errors, rtol=1e-6)


@every_loss
def test_offsets_reach_the_scores(loss):
    model = simulate(loss, offset=np.log(WEIGHT))
    raised = support.cross_validate(model.but(offset=model.offset + 7), tol=1e-10)
    assert_allclose(raised.fold_errors, model.fold_errors(ALPHAS, pairs_of(IDS)), rtol=1e-4)
    coef, intercept = model.solve(raised.best.alpha)
    assert_allclose(
        np.r_[raised.best.coef, raised.best.intercept + 7], [*coef, intercept], atol=1e-4
    )


@every_penalty
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_fold_without_a_minimum_does_not_spoil_the_others(loss, l1_ratio):
    model = Model(simulate().X, np.r_[1.0, 1, 1, np.zeros(57)], loss, l1_ratio)
    with pytest.warns(jaxreg.ConvergenceWarning, match="5 of 25 .* no minimum"):
        cv = support.cross_validate(model, folds=BLOCKS, tol=1e-10)
    assert_array_equal(cv.fold_converged, np.outer([0, 1, 1, 1], np.ones(5)))
    assert np.isfinite(cv.fold_errors).all()
    assert_allclose(cv.fold_errors[1:], model.fold_errors(ALPHAS, pairs_of(BLOCKS)[1:]), rtol=1e-3)
    assert_optimal(model, cv.path)


@every_penalty
def test_an_alpha_without_a_minimum_does_not_spoil_the_others(l1_ratio):
    model = simulate("logistic", l1_ratio=l1_ratio)
    model = model.but(y=(model.X[:, 0] > 0) * 1.0)
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 5 .* no minimum"):
        path = support.fit_path(model, [0, 0.1, 0.01, 1e-3, 1e-4])
    assert not path.converged[0]
    assert_optimal(model, path[1:])


def test_a_target_without_a_minimum_does_not_spoil_the_others():
    model = simulate("poisson")
    with pytest.warns(jaxreg.ConvergenceWarning, match="5 of 10"):
        path = support.fit_path(model.but(y=np.column_stack([0 * model.y, model.y])))
    assert not path.converged[:, 0].any()
    assert_optimal(model, path[:, 1])
