"""Draw the held-out errors of a cross-validation."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from jaxreg.plot._drawing import (
    AS_TEXT,
    BESIDE,
    MAX_NAMED,
    add_legend,
    alpha_scale,
    axes_or_new,
    fitted,
    mark_choices,
    support_sizes,
)
from jaxreg.plot._sweeps import (
    ascending,
    best_place,
    check_cv,
    entries,
    in_words,
    metric_label,
    target_index,
)
from jaxreg.results import CrossValidation

CONTRAST = 0.35  # Most colours go to the errors near the least, among which the choice is made.
MOST_TICKS = 20


def cross_validation(
    cv: CrossValidation,
    *,
    target: int = 0,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean held-out error against alpha, with bars of one standard error and both choices.

    Each penalty and gamma has a curve. The counts along the top are those of the chosen one.

    Args:
        target: Which to show, if `y` had several.
        names: One for each curve, in place of its parameters.
    """
    check_cv(cv)
    own = target_index(cv.path, target, None)
    paths, place = cv.path[own], best_place(cv, own)[:-1]
    chosen = ascending(paths[place])
    alphas, means, spreads = (
        np.asarray(values)[own].reshape(-1, len(chosen))
        for values in (cv.path.alpha, cv.mean_error, cv.std_error)
    )
    if names is not None and (isinstance(names, str) or len(names) != len(alphas)):
        raise ValueError(f"names must be a list of {len(alphas)} names, one for each curve.")
    lists = [entries(paths, axis) for axis in paths._axes[:-1]]
    words = product(*([in_words(title, value) for value in values] for title, values in lists))
    labels = [", ".join(own) for own in words] if names is None else list(map(str, names))
    ax, lines = axes_or_new(ax), []
    best = int(np.ravel_multi_index(place, paths.alpha.shape[:-1])) if place else 0
    # Beyond the colours that there are, the curves of least error keep them.
    least = np.where(np.isnan(means), np.inf, means).min(1)
    coloured = np.sort(np.argsort(least, kind="stable")[:MAX_NAMED])
    for k, curve in enumerate(zip(alphas, means, spreads, strict=True)):
        x, mean, spread = (values[np.argsort(curve[0], kind="stable")] for values in curve)
        if k not in coloured:
            ax.plot(x, mean, color="0.8", linewidth=0.8, zorder=1)
            continue
        style = "o" if len(alphas) == 1 else ".-"
        drawn = ax.errorbar(
            x, mean, spread if k == best else None, fmt=style, markersize=3, elinewidth=1
        )
        for bars in drawn.lines[2]:
            bars.set_alpha(0.35)
        lines.append(drawn.lines[0])
    lines, labels = (lines, [labels[k] for k in coloured]) if any(labels) else ([], [])
    marks, marked = mark_choices(ax, cv, own)
    add_legend(ax, lines + marks, labels + marked, **(BESIDE if len(lines) > 3 else {}))
    ax.set_ylabel(fitted([metric_label(cv)])[0] + ", held out", **AS_TEXT)
    if (top := _ceiling(alphas, means)) < np.nanmax(means, initial=-np.inf):
        ax.set_ylim(least.min() - (top - least.min()) / 10, top)
    alpha_scale(ax, alphas)
    support_sizes(ax, np.asarray(chosen.alpha), chosen._in_use())
    return ax


def heat_map(
    cv: CrossValidation,
    rows: str | None = None,
    columns: str | None = None,
    *,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The mean held-out error over two axes of a sweep, at the best choice on any others.

    A star marks `best`. Errors under different losses are shown as multiples of each one's least.

    Args:
        rows: `"loss"`, `"penalty"` or `"gamma"`. None is the first of these that is a list.
        columns: One of those, or `"alpha"`. None is the next list, or else `"alpha"`.
        target: Which to show, if `y` had several.
    """
    check_cv(cv, takes_losses=True)
    own = target_index(cv.path, target, None)
    paths, errors = cv.path[own], np.asarray(cv.mean_error)[own]
    axes = paths._axes
    rows = rows or next((name for name in axes if name != columns), "alpha")
    columns = columns or next((name for name in axes if name != rows), "alpha")
    if rows == columns or rows not in axes[:-1] or columns not in axes:
        raise ValueError(
            f"A heat map needs a list for its rows and another axis for its columns, but they are "
            f"{rows!r} and {columns!r}, and cv has {axes}. Without a list, draw "
            "plot.cross_validation."
        )
    best, label = list(best_place(cv, own)), metric_label(cv)
    errors = np.where(np.isfinite(errors), errors, np.nan)
    if paths._has_losses:
        if "loss" not in (rows, columns):
            raise ValueError("Errors under different losses cannot be compared. Pick one: cv[0].")
        least = np.fmin.reduce(errors, tuple(range(1, errors.ndim)), keepdims=True)
        errors, label = (
            1 + (errors - least) / np.where(least == 0, 1, np.abs(least)),
            f"{label} / least of its loss",
        )
        best.insert(0, np.arange(len(errors)))
    shown = axes.index(rows), axes.index(columns)
    ranked = np.where(np.isnan(errors), np.inf, errors)
    ranked[tuple(best)] = -np.inf  # It wins any tie.
    moved = (np.moveaxis(a, shown, (0, 1)) for a in (errors, np.asarray(paths.alpha), ranked))
    cells, alphas, ranked = (a.reshape(*a.shape[:2], -1) for a in moved)
    # Each entry of another list has its own grid, so a row of alphas shows one of them whole.
    place = (ranked.min(1, keepdims=True) if columns == "alpha" else ranked).argmin(2)[..., None]
    cells, alphas = (np.take_along_axis(a, place, 2)[..., 0] for a in (cells, alphas))
    top = min(highest := np.nanmax(cells), _ceiling(np.asarray(paths.alpha), errors))
    ax, norm = axes_or_new(ax), PowerNorm(CONTRAST, np.nanmin(cells), top)
    style: dict[str, Any] = {"norm": norm, "cmap": colormaps["viridis_r"]}
    y, x = best[shown[0]], best[shown[1]]
    if columns == "alpha":
        meshes = [_row(ax, k, *own, style) for k, own in enumerate(zip(alphas, cells, strict=True))]
        mesh, x = meshes[0], np.asarray(paths.alpha)[tuple(best)]
        alpha_scale(ax, alphas)
    else:
        mesh = ax.pcolormesh(
            *(np.arange(size + 1) - 0.5 for size in cells.shape[::-1]), cells, **style
        )
        _name_ticks(ax.xaxis, *entries(paths, columns))
    _name_ticks(ax.yaxis, *entries(paths, rows))
    ax.plot(x, y, "*", color="white", markeredgecolor="black", markersize=13, clip_on=False)
    bar = ax.figure.colorbar(
        mesh,
        ax=ax,
        ticks=norm.inverse(np.array([0, 0.4, 0.6, 0.8, 1])),
        format="%.4g",
        extend="max" if top < highest else "neither",
    )
    bar.set_label("\n".join(fitted([label])), **AS_TEXT)
    return ax


def _ceiling(alphas: np.ndarray, errors: np.ndarray) -> float:
    """A fit far worse than the simplest, as one that interpolates is, must not flatten the rest."""
    simplest = np.take_along_axis(errors, alphas.argmax(-1)[..., None], -1)
    known, least = simplest[np.isfinite(simplest)], np.fmin.reduce(errors, None)
    return known.max() + max(known.max() - least, abs(least)) / 2 if known.size else np.inf


def _row(
    ax: Axes, place: int, alphas: np.ndarray, errors: np.ndarray, style: dict[str, Any]
) -> Any:
    """Each has its own grid. A cell reaches halfway to its neighbours on a log scale."""
    alphas, first = np.unique(alphas, return_index=True)
    positive = alphas[alphas > 0]
    ratio = np.sqrt(positive[1] / positive[0]) if len(positive) > 1 else 2
    between = np.where(alphas[:-1] > 0, np.sqrt(alphas[:-1] * alphas[1:]), alphas[1:] / ratio)
    edges = np.concatenate([alphas[:1] / ratio, between, alphas[-1:] * ratio])
    return ax.pcolormesh(edges, [place - 0.5, place + 0.5], errors[first][None], **style)


def _name_ticks(axis: Any, title: str, labels: list[str]) -> None:
    step, slanted = (
        -(-len(labels) // MOST_TICKS),
        axis.axis_name == "x" and len("".join(labels)) > 45,
    )
    slant = {"rotation": 45, "ha": "right"} if slanted else {}
    axis.set_ticks(range(0, len(labels), step), fitted(labels)[::step], **AS_TEXT, **slant)
    axis.set_label_text(title)
