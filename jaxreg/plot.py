"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.fitting import LASSO, fit
from jaxreg.inputs.arrays import as_matrix
from jaxreg.inputs.model import as_penalty
from jaxreg.objectives import objective
from jaxreg.penalties import Penalty
from jaxreg.penalties.balls import Ball
from jaxreg.reporting import ConvergenceWarning
from jaxreg.results import CrossValidation, Fit

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError(
        "jaxreg.plot needs matplotlib. Install the plot extra: pip install 'jaxreg[plot]'."
    ) from error

__all__ = ["coefficient_path", "contours", "convergence", "cross_validation"]

MAX_NAMED = 10  # As many as matplotlib has colours by default.
MAX_SUPPORT_TICKS = 9
GRID_POINTS = 151
BLOCK_NUMBERS = 4_000_000


def coefficient_path(
    path: Fit | CrossValidation, *, names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Each coefficient against alpha, with the number that are not zero along the top.

    Args:
        path: From `fit_path`, or a cross-validation. Of several targets pick one: `path[:, 0]`.
        names: One for each column; by default those of `X`. The ten columns whose coefficients
            get largest are named, and any others are grey.
    """
    path = path.path if isinstance(path, CrossValidation) else path
    order = _alpha_order(path)
    alphas, coef = np.asarray(path.alpha)[order], np.asarray(path.coef)[order]
    labels = _labels(path.feature_names if names is None else names, coef.shape[1])
    named = np.sort(np.argsort(-np.abs(coef).max(0), kind="stable")[:MAX_NAMED])
    ax = _axes(ax)
    ax.plot(alphas, np.delete(coef, named, axis=1), color="0.8", linewidth=0.8)
    lines = ax.plot(alphas, coef[:, named], marker="o" if len(alphas) == 1 else None)
    _legend(ax, lines, [labels[j] for j in named], loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set_ylabel("coefficient")
    _alpha_axes(ax, alphas, coef)
    return ax


def cross_validation(cv: CrossValidation, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The mean held-out error against alpha, with bars of one standard error and both choices.

    Args:
        target: Which to show, if `y` had several.
    """
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv is a {type(cv).__name__}. Pass the result of cross_validate.")
    n_targets = cv.path.alpha.shape[-1] if cv.path._has_targets else 1
    if not -n_targets <= target < n_targets:
        raise IndexError(f"target is {target}, but y had {n_targets}. Count them from 0.")
    own = (..., target) if cv.path._has_targets else (...,)
    path = cv.path[own]
    order = _alpha_order(path)
    alphas = np.asarray(path.alpha)[order]
    mean, spread = (np.asarray(values)[own][order] for values in (cv.mean_error, cv.std_error))
    ax = _axes(ax)
    ax.errorbar(alphas, mean, spread, fmt="o", markersize=3, ecolor="0.75", elinewidth=1)
    chosen = [np.asarray(choice.alpha)[own].item() for choice in (cv.best, cv.best_1se)]
    lines = [
        ax.axvline(a, color="black", linestyle=s) for a, s in zip(chosen, ("--", ":"), strict=True)
    ]
    _legend(ax, lines, [f"best: {chosen[0]:.3g}", f"best_1se: {chosen[1]:.3g}"])
    ax.set_ylabel("held-out error")
    _alpha_axes(ax, alphas, np.asarray(path.coef)[order])
    return ax


def convergence(
    fits: Fit | Mapping[Any, Fit], *, minimum: Any = None, ax: Axes | None = None
) -> Axes:
    """The objective at each step of a solver that was given `record=True`.

    Args:
        fits: One fit, a path, or a mapping from names to single fits.
        minimum: The least objective, or one for each curve. With it the curves show their
            distance above it, on a log scale.
    """
    if isinstance(fits, Fit):
        lanes = (
            [fits[index] for index in np.ndindex(fits.alpha.shape)] if fits.alpha.ndim else [fits]
        )
        curves = [(f"alpha = {float(lane.alpha):.3g}", lane) for lane in lanes]
    elif isinstance(fits, Mapping):
        curves = [(str(name), lane) for name, lane in fits.items()]
    else:
        raise TypeError(f"fits is a {type(fits).__name__}. Pass a Fit, or a dict of them by name.")
    for name, lane in curves:
        if not isinstance(lane, Fit) or lane.history is None or lane.history.ndim != 1:
            raise ValueError(
                f"{name!r} is not a single fit with a history. Fit it with a solver that records "
                "one, such as solvers.ProximalGradient(record=True)."
            )
    floors = np.ravel(0.0 if minimum is None else minimum)
    if len(floors) not in (1, len(curves)):
        raise ValueError(f"minimum has {len(floors)} values. Give one, or {len(curves)}.")
    ax, lines = _axes(ax), []
    for (_, lane), floor in zip(curves, np.broadcast_to(floors, len(curves)), strict=True):
        history = np.asarray(lane.history)[: int(lane.n_iter) + 1]
        # A curve that reaches the minimum comes to rest at rounding error.
        rounding = -np.inf if minimum is None else np.finfo(history.dtype).eps * abs(floor)
        lines += ax.plot(np.maximum(history - floor, rounding))
    if minimum is not None:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="step", ylabel="objective" if minimum is None else "objective above its minimum")
    if len(lines) <= MAX_NAMED:
        _legend(ax, lines, [name for name, _ in curves])
    return ax


def contours(
    X: Any,
    y: Any,
    alpha: float,
    *,
    loss: Any = "squared",
    penalty: Any = LASSO,
    fit_intercept: bool = True,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """For two columns: contours of the loss, and the penalty's ball that they touch at the fit.

    The ball holds every point whose penalty is at most the fit's. An intercept is held at the
    fit's prediction for the mean row, which for the squared loss is its best value everywhere.
    """
    shape = as_matrix(X).shape
    if shape[1] != 2 or np.ndim(y) != 1:
        raise ValueError(
            f"X has shape {shape} and y {np.shape(y)}, but contours draws in two dimensions. "
            "Pass two columns, such as X[:, :2], and one target."
        )
    model = {"loss": loss, "fit_intercept": fit_intercept, "standardize": False, "progress": False}
    found = fit(X, y, alpha, penalty=penalty, **model)
    labels = _labels(found.feature_names if names is None else names, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Separated classes have no such fit.
        free = fit(X, y, 0.0, **model)
    best = np.asarray(found.coef, float)
    unpenalized = np.asarray(free.coef, float) if free.converged else best

    # The first pass only measures the ball, which may reach well beyond both fits.
    reach = max(np.abs(unpenalized).max(), np.abs(best).sum()) or 1.0
    corner = np.full(2, 2 * reach)
    points = _grid(-corner, corner)
    ball = points[_beyond_ball(penalty, alpha, best, points) <= 0]
    shown = np.vstack([ball, best, unpenalized, np.zeros(2)])
    half = 0.7 * (np.ptp(shown, axis=0).max() or reach)
    middle = (shown.min(0) + shown.max(0)) / 2
    points = _grid(middle - half, middle + half)

    centre = np.mean(np.asarray(X, float), 0) * fit_intercept

    def mean_loss(coef: np.ndarray) -> np.ndarray:
        intercept = float(found.intercept) + (best - coef) @ centre
        return np.asarray(objective(coef, intercept, np.asarray(X, float), y, 0.0, loss=loss))

    # In blocks of one size, as each point holds a value for every row of X.
    listed = np.vstack([best, points.reshape(-1, 2)])
    n_blocks = min(-(-len(listed) * shape[0] // BLOCK_NUMBERS), len(listed))
    blocks = np.resize(listed, (n_blocks, -(-len(listed) // n_blocks), 2))
    values = np.concatenate([mean_loss(block) for block in blocks])
    touching, heights = values[0], values[1 : len(listed)].reshape(points.shape[:2])
    lowest = heights.min()
    rise = max(touching - lowest, (np.median(heights) - lowest) / 20)
    ax, across, up = _axes(ax), points[..., 0], points[..., 1]
    if rise > 0:
        levels = lowest + rise * (np.array([1, 2, 4, 5, 6, 7, 8]) / 3) ** 2
        ax.contour(across, up, heights, levels, colors="0.75", linewidths=0.8, linestyles="solid")
    if touching > lowest:
        ax.contour(across, up, heights, [touching], colors="C3", linestyles="solid")
    beyond = _beyond_ball(penalty, alpha, best, points)
    if beyond.min() < 0:
        ax.contourf(across, up, beyond, [2 * beyond.min(), 0], colors="C0", alpha=0.35)
    for draw in (ax.axhline, ax.axvline):
        draw(0, color="0.4", linewidth=0.6)
    marks = ax.plot(*best, "o", color="C3")
    marks += ax.plot(*unpenalized, "+", color="black") if free.converged else []
    _legend(ax, marks, [f"fit: ({best[0]:.3g}, {best[1]:.3g})", "unpenalized"][: len(marks)])
    ax.set(xlim=across[0, [0, -1]], ylim=up[[0, -1], 0], aspect="equal")
    ax.set_xlabel(labels[0], parse_math=False, usetex=False)
    ax.set_ylabel(labels[1], parse_math=False, usetex=False)
    return ax


def _grid(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*np.linspace(low, high, GRID_POINTS).T), -1)


def _beyond_ball(penalty: Any, alpha: float, best: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A continuous function that is negative inside the ball through `best`."""
    with jax.enable_x64(True):
        checked = as_penalty(penalty, 2)
        if isinstance(checked, Ball):
            norms = jax.vmap(jax.vmap(checked._norm))(jax.device_put(points))
            return np.asarray(norms) * alpha - 1
        # Any positive alpha gives the same ball, for a penalty that is linear in it.
        return np.asarray(_rise_in_penalty(checked, alpha or 1.0, best, points))


@jax.jit
def _rise_in_penalty(penalty: Penalty, alpha: float, start: Array, points: Array) -> Array:
    values = jax.vmap(jax.vmap(lambda w: penalty.value(w, alpha)))(points)
    return values - penalty.value(start, alpha)


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _labels(names: Sequence[Any] | None, n_columns: int) -> list[str]:
    labels = [f"x{j}" for j in range(n_columns)] if names is None else list(map(str, names))
    if len(labels) != n_columns or isinstance(names, str):
        raise ValueError(f"names must be a list of {n_columns} names, one for each column.")
    return labels


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    """Names stay as given, though matplotlib reads `$` as maths and hides a leading `_`."""
    legend = ax.legend(handles, ["name"] * len(labels), fontsize="small", **placement)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def _alpha_order(path: Fit) -> np.ndarray:
    if not isinstance(path, Fit):
        raise TypeError(f"path is a {type(path).__name__}. Pass the result of fit_path.")
    if path.alpha.ndim != 1 or path._has_targets:
        raise ValueError(
            f"The path has leading axes {path.alpha.shape}, but a picture needs just one, of "
            "alphas. Use fit_path, and of several targets pick one: path[:, 0]."
        )
    return np.argsort(np.asarray(path.alpha), kind="stable")


def _alpha_axes(ax: Axes, alphas: np.ndarray, coef: np.ndarray) -> None:
    """`alphas` ascend. Zero has no place on a log scale, so with it the scale starts linear."""
    if alphas[0] > 0:
        ax.set_xscale("log")
    elif alphas[-1] > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0][0])
    ax.set_xlabel("alpha")
    # Evenly spaced on the page, whatever the grid.
    page = ax.xaxis.get_transform().transform(alphas)
    wanted = np.linspace(page[0], page[-1], MAX_SUPPORT_TICKS)
    ticks = np.unique(np.abs(page[None] - wanted[:, None]).argmin(1))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[ticks], [str(size) for size in np.count_nonzero(coef[ticks], axis=1)])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("nonzero coefficients")
