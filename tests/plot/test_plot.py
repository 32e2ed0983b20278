"""The pictures show the numbers of the results they are given."""

import subprocess
import sys
import warnings
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import jaxreg
from jaxreg import penalties, plot

matplotlib.use("Agg")

ALPHAS = np.array([0.1, 1, 0.01, 10.0])
COEF = np.array([[2, 1, 0], [1, 0, 0], [3, 2, -1], [0, 0, 0.0]])
AWKWARD = ["_hidden", r"cost $\oops$", "a_b^c"]

rng = np.random.default_rng(3)
X = rng.normal(size=(60, 2)) + 0.6 * rng.normal(size=(60, 1)) + 3
Y = X @ [2, 0.4] + rng.normal(size=60)


def path_of(alphas=ALPHAS, coef=COEF, **fields):
    zeros = np.zeros(np.shape(alphas))
    path = jaxreg.Fit(coef, zeros, alphas, *[zeros] * 5, loss=jaxreg.losses.squared)
    return replace(path, **fields)


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()  # Bad mathtext raises only now.


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_paths_are_drawn_in_order_with_names_and_support_sizes(ax):
    assert plot.coefficient_path(path_of(), names=AWKWARD, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0.01, 3], [0.1, 2], [1, 1], [10, 0]])
    assert legend(ax) == AWKWARD and ax.get_xscale() == "log"
    assert [label.get_text() for label in ax.child_axes[0].get_xticklabels()] == list("3210")


def test_only_the_largest_of_many_columns_are_named_and_alpha_may_be_zero(ax):
    names = tuple("abcdefghijkl")
    path = path_of(np.array([1, 0.1, 0]), np.outer([0, 1, 2], np.arange(12)), feature_names=names)
    plot.coefficient_path(path, ax=ax)
    assert len(ax.lines) == 12 and legend(ax) == list(names[:1:-1])
    assert ax.get_xlim()[0] <= 0


def test_the_labels_of_a_short_grid_do_not_overlap(ax):
    ax.figure.set_size_inches(4, 3)
    plot.coefficient_path(path_of(np.geomspace(0.09, 0.011, 4)), ax=ax)
    ax.figure.draw_without_rendering()
    labels = [label for label in ax.get_xticklabels(which="both") if label.get_text()]
    low, high = ax.get_xlim()
    boxes = [
        label.get_window_extent() for label in labels if low <= label.get_position()[0] <= high
    ]
    assert len(boxes) >= 2 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_without_axes_a_new_figure_is_made():
    figure = plot.coefficient_path(path_of()).figure
    assert matplotlib.pyplot.fignum_exists(figure.number)
    matplotlib.pyplot.close(figure)


@pytest.mark.parametrize("has_targets", [False, True])
def test_the_cross_validation_curve_has_bars_and_both_choices(ax, has_targets):
    mean, std = np.array([1.0, 1.1, 2, 3]), np.array([0.2, 0.1, 0.3, 0.4])
    path, best, best_1se = path_of(), 0, 1
    if has_targets:
        path = path_of(
            np.stack([ALPHAS * 7, ALPHAS], 1), np.stack([COEF] * 2, 1), _has_targets=True
        )
        mean, std = (np.stack([values * 7, values], 1) for values in (mean, std))
    cv = jaxreg.CrossValidation(
        path, mean[None], mean[None], mean, std, path[best], path[best_1se], best
    )
    assert plot.cross_validation(cv, target=int(has_targets), ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), [2, 1, 1.1, 3])
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[0.01, 1.7], [0.01, 2.3]])
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [0.1, 1]
    with pytest.raises(IndexError, match="target is 2"):
        plot.cross_validation(cv, target=2, ax=ax)


def test_each_penalty_has_a_curve_and_the_chosen_one_gives_the_coefficients(ax):
    alphas = np.stack([ALPHAS, 2 * ALPHAS])[..., None] * [1, 10]
    coef = np.zeros((2, 4, 2, 3))
    coef[1, :, 1] = COEF
    path = path_of(alphas, coef, _has_penalties=True, _has_targets=True)
    mean, index = np.arange(16.0).reshape(2, 4, 2), (np.array([0, 1]), np.array([3, 2]))
    best = path[*index, np.arange(2)]
    cv = jaxreg.CrossValidation(path, mean[None], mean[None], mean, mean / 9, best, best, index)
    plot.cross_validation(cv, target=1, names=AWKWARD[:2], ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.1, 5], [1, 1], [10, 3], [100, 7]])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.2, 13], [2, 9], [20, 11], [200, 15]])
    assert legend(ax) == [*AWKWARD[:2], "best: 0.2", "best_1se: 0.2"]
    assert [label.get_text() for label in ax.child_axes[0].get_xticklabels()] == list("3210")
    ax.clear()
    plot.coefficient_path(cv, target=1, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.2, 3], [2, 2], [20, 1], [200, 0]])


def test_a_joint_model_shows_norms_or_one_output(ax):
    path = path_of(coef=np.stack([3 * COEF, -4 * COEF], 1), intercept=np.zeros((4, 2)))
    for target, heights in (None, [15, 10, 5, 0]), (1, [-12, -8, -4, 0]):
        ax.clear()
        plot.coefficient_path(path, target=target, ax=ax)
        np.testing.assert_allclose(ax.lines[0].get_ydata(), heights)
        assert [label.get_text() for label in ax.child_axes[0].get_xticklabels()] == list("3210")


@pytest.mark.parametrize(
    ("used", "named", "shaded"), [(3, ["c", "b"], None), (2, ["c"], 1), (0, [], 10)]
)
def test_stability_names_the_selected_and_shades_what_does_not_count(ax, used, named, shaded):
    alphas, frequency = (
        np.array([10, 1, 0.1]),
        np.array([[0, 0, 0.5], [0, 0.2, 0.9], [0.3, 0.8, 1]]),
    )
    score = frequency[:used].max(0, initial=0)
    found = alphas, frequency, 1 / alphas, used, score, score >= 0.75, 0.75, tuple("abc")
    assert plot.stability(jaxreg.Stability(*found), ax=ax) is ax
    assert legend(ax) == [*named, "threshold: 0.75", *["beyond the bound"] * bool(shaded)]
    drawn = {to_hex(line.get_color()): list(line.get_ydata()) for line in ax.lines}
    assert len(ax.lines) == 4 and drawn[to_hex("black")] == [0.75, 0.75]
    assert drawn.get(to_hex("C0")) == ([0.5, 0.9, 1] if named else None)
    spans = [span.get_bbox().intervalx for span in ax.patches]
    np.testing.assert_allclose(spans, [[0.1, shaded]] if shaded else [])


def test_selected_columns_beyond_ten_share_one_entry(ax):
    score = np.linspace(0.8, 1, 12)
    plot.stability(jaxreg.Stability(ALPHAS[:1], score[None], 0, 1, score, score > 0, 0.6), ax=ax)
    assert legend(ax) == [*(f"x{j}" for j in range(11, 1, -1)), "2 more selected", "threshold: 0.6"]
    assert [line.get_color() for line in ax.lines[10:12]] == ["black"] * 2


def test_convergence_curves_end_where_each_fit_stopped(ax):
    history = np.array([[9, 5, 3, 2.0]] * 4)
    path = path_of(history=history, n_iter=np.array([3, 1, 2, 0]))
    plot.convergence(path, ax=ax)
    assert [len(line.get_ydata()) for line in ax.lines] == [4, 2, 3, 1]
    ax.clear()
    assert plot.convergence({AWKWARD[0]: path[0], AWKWARD[1]: path[1]}, minimum=2, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [7, 3, 1, 0], atol=1e-15)
    assert legend(ax) == AWKWARD[:2] and ax.get_yscale() == "log"


@pytest.mark.parametrize(
    ("penalty", "order", "store"), [(penalties.L1(), 1, np.asarray), (penalties.L2(), 2, csr_array)]
)
def test_the_contour_touches_the_ball_at_the_fit(ax, penalty, order, store):
    assert plot.contours(store(X), Y, 1.0, penalty=penalty, names=AWKWARD[:2], ax=ax) is ax
    best, unpenalized = (line.get_xydata()[0] for line in ax.lines[-2:])
    centred, y = X - X.mean(0), Y - Y.mean()
    np.testing.assert_allclose(unpenalized, np.linalg.lstsq(centred, y)[0])
    assert (best[1] == 0) == (order == 1)

    _, touching, ball = (drawn.get_paths()[0].vertices for drawn in ax.collections)
    np.testing.assert_allclose(
        np.linalg.norm(ball, order, axis=1), np.linalg.norm(best, order), rtol=0.02
    )
    errors = np.mean((touching @ centred.T - y) ** 2, 1)
    np.testing.assert_allclose(errors, np.mean((centred @ best - y) ** 2), rtol=1e-3)
    assert np.linalg.norm(touching, order, axis=1).min() > 0.999 * np.linalg.norm(best, order)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.coefficient_path(path_of()[0]), "fit_path"),
        (lambda: plot.coefficient_path(path_of(), names=["a"]), "3 names"),
        (lambda: plot.coefficient_path(path_of(_has_penalties=True)), r"path\[0\]"),
        (lambda: plot.coefficient_path(path_of(_has_targets=True)), "target=0"),
        (lambda: plot.stability(path_of()), "stability_selection"),
        (lambda: plot.cross_validation(path_of()), "cross_validate"),
        (lambda: plot.convergence(path_of()), "record=True"),
        (lambda: plot.contours(np.ones((60, 3)), Y, 0.1), "two columns"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_a_remedy(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()


def test_matplotlib_is_optional():
    script = """
import sys, jaxreg
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
try:
    jaxreg.plot
except ImportError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "pip install matplotlib" in done.stdout


@pytest.fixture(scope="module")
def sweep():
    nets = [penalties.ElasticNet(ratio) for ratio in (0.25, 0.5)]
    given = {"folds": 3, "penalty": nets, "gamma": [0, 1], "standardize": True, "metric": "mae"}
    return jaxreg.cross_validate(X * [100, 0.01], Y, [9, 1, 0.1, 0], loss=["squared"] * 2, **given)


def test_effects_are_drawn_and_ranked_for_a_standard_deviation(ax, sweep):
    cv = sweep[0]
    plot.coefficient_path(cv, ax=ax)
    coef = cv.path.coef[cv.best_index[:2]][::-1]
    assert abs(coef[0, 0]) < abs(coef[0, 1]) and legend(ax)[:2] == ["x0", "x1"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), coef[:, 0] * 100 * X[:, 0].std())
    assert [line.get_xdata()[0] for line in ax.lines[2:]] == [cv.best.alpha, cv.best_1se.alpha]
    ax.clear()
    plot.coefficient_path(cv, standardize=False, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), coef[:, 1])


def test_curves_and_axes_have_their_real_names(ax, sweep):
    plot.cross_validation(sweep[0], ax=ax)
    assert legend(ax)[:4] == [f"l1_ratio={a}, gamma={b}" for a in (0.25, 0.5) for b in (0, 1)]
    assert ax.get_ylabel().startswith("mean absolute error")
    with pytest.raises(ValueError, match=r"cv\[0\]"):
        plot.cross_validation(sweep, ax=ax)


def test_a_heat_map_shows_the_least_error_over_other_axes(ax, sweep):
    plot.heat_map(cv := sweep[0], ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), cv.mean_error.min(-1))
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("l1_ratio", "gamma")
    assert ax.lines[0].get_xydata().tolist() == [[cv.best_index[1], cv.best_index[0]]]
    other = plot.heat_map(sweep, "loss", "alpha", ax=Figure().subplots())
    curve = cv.mean_error[cv.best_index[:2]][::-1]
    np.testing.assert_allclose(other.collections[0].get_array()[0], curve / curve.min())
    with pytest.raises(ValueError, match="cannot be compared"):
        plot.heat_map(sweep, "penalty", "gamma", ax=ax)


@pytest.mark.slow
def test_quantile_losses_are_told_apart_by_their_levels(ax):
    X = np.random.default_rng(0).normal(size=(40, 3))
    levels = [jaxreg.losses.Quantile(level) for level in (0.1, 0.9)]
    with warnings.catch_warnings(action="ignore"):  # The best alpha is at an end of so few.
        cv = jaxreg.cross_validate(X[:, 1:], X[:, 0], [0.1, 0.01], loss=levels, folds=2)
    plot.heat_map(cv, "loss", "alpha", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.1", "0.9"]


def test_long_names_leave_room_for_the_axes_and_stay_distinct():
    ax = Figure(layout="constrained").subplots()
    names = ["a" * 80 + middle + "z" * 80 for middle in "123"]
    plot.coefficient_path(path_of(), names=names, ax=ax).figure.draw_without_rendering()
    assert ax.get_position().width > 0.4 and len(set(legend(ax))) == 3


def test_an_error_that_blows_up_does_not_flatten_the_others(ax, sweep):
    errors = (cv := sweep[0]).mean_error.copy()
    errors[(*cv.best_index[:2], 1)] = 1e20
    spoiled = replace(cv, mean_error=errors)
    assert cv.mean_error.max() < plot.cross_validation(spoiled, ax=ax).get_ylim()[1] < 1e3
    other = plot.heat_map(spoiled, "penalty", "alpha", ax=Figure().subplots())
    assert other.collections[0].norm.vmax < 1e3
