"""Each doubt about a call is raised once, at the caller's line. Any other warning fails a test."""

import jax.numpy as jnp
import numpy as np
import pytest
import support
from reference import LOSSES, simulate
from support import ALPHAS, GRID_END, N_FOLDS

import jaxreg
from jaxreg.penalties import L1, L2


def cross_validate(X, y, alphas, **keywords):
    return jaxreg.cross_validate(X, y, alphas, folds=N_FOLDS, **keywords)


@pytest.mark.parametrize("loss", LOSSES)
def test_one_warning_counts_the_unconverged_lanes_of_every_fold_and_target(loss):
    model = simulate(loss, p=14)
    with pytest.warns(jaxreg.ConvergenceWarning) as caught:
        cv = support.cross_validate(model.but(y=np.column_stack([model.y] * 2)), max_iter=2)
    failed = np.sum(~cv.fold_converged) + np.sum(~cv.path.converged)
    (warning,) = caught
    assert str(warning.message).startswith(f"{failed} of 50 fits did not converge. ")
    assert "Raise max_iter" in str(warning.message)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_fit_cut_short_keeps_an_honest_certificate(loss, l1_ratio, max_iter):
    model = simulate(loss, p=14, l1_ratio=l1_ratio)
    for fit in support.fit_path(model, max_iter=max_iter):
        least = model.minimum(fit.alpha)
        excess = model.objective(fit.coef, fit.intercept, fit.alpha) - least
        assert excess <= fit.gap
        assert excess <= 1e-6 * (least - model.perfect()) or not fit.converged
        assert excess <= 1e-6 or fit.residual > 1e-5


def test_a_warning_points_at_the_callers_line():
    model = simulate("logistic")
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 1") as caught:
        jaxreg.fit(model.X, model.y, 1e-3, loss="logistic", max_iter=1)
    assert caught[0].filename == __file__


def test_the_smallest_alpha_is_flagged_unless_it_is_zero():
    X = simulate().X
    y = X @ np.arange(6)
    with pytest.warns(UserWarning, match=f"is the smallest one.*{GRID_END}") as caught:
        assert cross_validate(X, y, [5, 1, 25, 125, 625], penalty=L2()).best.alpha == 1
    assert len(caught) == 1
    assert cross_validate(X, y, [5, 0, 25, 125, 625], penalty=L2()).best.alpha == 0


def test_the_largest_alpha_is_flagged_unless_it_gives_the_null_model():
    X, noise = simulate(p=14).X, np.random.default_rng(3).normal(size=60)
    with pytest.warns(UserWarning, match="is the largest one.*Pass larger alphas"):
        cross_validate(X, noise, ALPHAS / 10)
    assert cross_validate(X, noise, 5 * ALPHAS).best_index == 0
    # The null model keeps its unpenalized columns, and those that a bound holds off zero.
    options = {"penalty": L1(np.arange(14) > 0), "bounds": (np.r_[-9, 0.01, [-9] * 12], None)}
    assert np.count_nonzero(cross_validate(X, noise, 5 * ALPHAS, **options).best.coef) == 2


def test_one_warning_names_the_first_target_at_an_end():
    X = simulate().X
    Y = np.column_stack([np.ones(60), X[:, 0], X[:, 1]])
    with pytest.warns(UserWarning, match=f"Target 1: .*{GRID_END}") as caught:
        cross_validate(X, Y, ALPHAS)
    assert len(caught) == 1


def test_a_metric_that_is_never_finite_is_flagged():
    model = simulate()
    with pytest.warns(UserWarning, match="NaN or infinite at every alpha"):
        cross_validate(model.X, model.y, ALPHAS, metric=lambda eta, y, weight: jnp.nan)


def test_unequal_spreads_are_flagged_only_when_they_matter_and_no_choice_was_made():
    model = simulate()
    X = model.X * [1, 1, 1e3, 1, 1, 1]
    with pytest.warns(UserWarning, match="spread of column 2 .* standardize=True"):
        undecided = jaxreg.fit(X, model.y, 0.1)
    support.assert_same(undecided, jaxreg.fit(X, model.y, 0.1, standardize=False))
    jaxreg.fit(X, model.y, 0.1, standardize=True)
    jaxreg.fit(X, model.y, 0)
    jaxreg.fit(X, model.y, 0.1, penalty=L1([1, 1, 0, 1, 1, 1]))
    jaxreg.fit(np.column_stack([model.X + 1e6, np.ones(60)]), model.y, 0.1)


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_a_bar_counts_every_fit_only_when_asked(capsys, progress, shown):
    support.cross_validate(simulate(), progress=progress)
    assert ("25/25" if shown else "") in (printed := capsys.readouterr().err)
    assert bool(printed) == shown
