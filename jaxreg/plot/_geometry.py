"""Draw the loss and the penalty in the plane of two coefficients."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from scipy.sparse import issparse

from jaxreg._runtime.settings import lenient
from jaxreg.api.fitting import LASSO, fit
from jaxreg.api.objective import objective
from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.matrices import as_matrix
from jaxreg.inputs.model import as_penalty
from jaxreg.penalties import Penalty
from jaxreg.penalties.balls import Ball
from jaxreg.plot._drawing import add_legend, axes_or_new, column_labels
from jaxreg.sweep.reporting import ConvergenceWarning

GRID_POINTS = 151
GRID_BLOCK_NUMBERS = 4_000_000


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
    if found.coef.ndim != 1:
        raise ValueError(
            "contours draws one vector of coefficients. Pass one penalty, and a loss other than "
            "'multinomial'."
        )
    labels = column_labels(found.feature_names if names is None else names, 2)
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

    values = np.asarray(as_real("X", X.toarray() if issparse(X) else X), float)
    centre = np.mean(values, 0) * fit_intercept

    def mean_loss(coef: np.ndarray) -> np.ndarray:
        intercept = float(found.intercept) + (best - coef) @ centre
        return np.asarray(objective(coef, intercept, values, y, 0.0, loss=loss))

    # In blocks of one size, as each point holds a value for every row of X.
    listed = np.vstack([best, points.reshape(-1, 2)])
    n_blocks = min(-(-len(listed) * shape[0] // GRID_BLOCK_NUMBERS), len(listed))
    blocks = np.resize(listed, (n_blocks, -(-len(listed) // n_blocks), 2))
    values = np.concatenate([mean_loss(block) for block in blocks])
    touching, heights = values[0], values[1 : len(listed)].reshape(points.shape[:2])
    lowest = heights.min()
    rise = max(touching - lowest, (np.median(heights) - lowest) / 20)
    ax, across, up = axes_or_new(ax), points[..., 0], points[..., 1]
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
    add_legend(ax, marks, [f"fit: ({best[0]:.3g}, {best[1]:.3g})", "unpenalized"][: len(marks)])
    ax.set(xlim=across[0, [0, -1]], ylim=up[[0, -1], 0], aspect="equal")
    ax.set_xlabel(labels[0], parse_math=False, usetex=False)
    ax.set_ylabel(labels[1], parse_math=False, usetex=False)
    return ax


def _grid(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*np.linspace(low, high, GRID_POINTS).T), -1)


def _beyond_ball(penalty: Any, alpha: float, best: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A continuous function that is negative inside the ball through `best`."""
    with jax.enable_x64(True), lenient():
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
