"""Draw coefficients, errors and selection frequencies against alpha."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from jaxreg.plot._drawing import MAX_NAMED, add_legend, axes_or_new, column_labels
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.stability import Stability

MAX_SUPPORT_TICKS = 9
BESIDE = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def coefficient_path(
    path: Fit | CrossValidation,
    *,
    target: int | None = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against alpha, with the number that are not zero along the top.

    Args:
        path: From `fit_path`, or a cross-validation, which shows the penalty that it chose. Of a
            path with several penalties pick one: `path[0]`.
        target: Which target, task or class to show, from 0. Without it, a multi-output model
            shows the Euclidean norm of each column's coefficients.
        names: One for each column; by default those of `X`. The ten columns whose coefficients
            get largest are named, and any others are grey.
    """
    if not isinstance(path, Fit | CrossValidation):
        raise TypeError(f"path is a {type(path).__name__}. Pass the result of fit_path.")
    cv, path = (path, path.path) if isinstance(path, CrossValidation) else (None, path)
    if target is None and path._has_targets and path.alpha.shape[-1] > 1:
        raise ValueError("The path has several targets. Pick one with target=, such as target=0.")
    own = _target_index(path, target or 0, path._outputs)
    path = path[own] if path._has_targets else path
    if cv is not None and path._has_penalties:
        path = path[_chosen_penalty(cv, own)]
    path = _ascending(path)
    alphas, coef = np.asarray(path.alpha), np.asarray(path.coef)
    as_norm = bool(path._outputs) and target is None
    if path._outputs:
        coef = np.linalg.norm(coef, axis=1) if as_norm else coef[:, target]
    labels = column_labels(path.feature_names if names is None else names, coef.shape[1])
    reach = np.nan_to_num(np.abs(coef)).max(0)
    named = np.sort(np.argsort(-reach, kind="stable")[:MAX_NAMED])
    ax = axes_or_new(ax)
    lines = _column_curves(ax, alphas, coef, named)
    add_legend(ax, lines, [labels[j] for j in named], **BESIDE)
    ax.set_ylabel("norm of the coefficients" if as_norm else "coefficient")
    _alpha_scale(ax, alphas)
    _support_sizes(ax, alphas, coef != 0)
    return ax


def cross_validation(
    cv: CrossValidation,
    *,
    target: int = 0,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean held-out error against alpha, with bars of one standard error and both choices.

    Each of several penalties has a curve. The counts along the top are those of the chosen one.

    Args:
        target: Which to show, if `y` had several.
        names: One for each penalty, or each gamma, if there was a list of them.
    """
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv is a {type(cv).__name__}. Pass the result of cross_validate.")
    own = _target_index(cv.path, target, None)
    paths = cv.path[own]
    chosen = _ascending(paths[_chosen_penalty(cv, own)] if paths._has_penalties else paths)
    alphas, means, spreads = (
        np.atleast_2d(np.asarray(values)[own])
        for values in (cv.path.alpha, cv.mean_error, cv.std_error)
    )
    if names is not None and (isinstance(names, str) or len(names) != len(alphas)):
        raise ValueError(f"names must be a list of {len(alphas)} names, one for each penalty.")
    ax, lines, labels = axes_or_new(ax), [], []
    for place, curve in enumerate(zip(alphas, means, spreads, strict=True)):
        in_order = (values[np.argsort(curve[0], kind="stable")] for values in curve)
        drawn = ax.errorbar(*in_order, fmt="o", markersize=3, elinewidth=1)
        drawn.lines[2][0].set_alpha(0.35)
        if paths._has_penalties or names is not None:
            lines.append(drawn.lines[0])
            labels.append(f"penalty {place}" if names is None else str(list(names)[place]))
    for name, style in ("best", "--"), ("best_1se", ":"):
        alpha = np.asarray(getattr(cv, name).alpha)[own].item()
        lines.append(ax.axvline(alpha, color="black", linestyle=style))
        labels.append(f"{name}: {alpha:.3g}")
    add_legend(ax, lines, labels)
    ax.set_ylabel("held-out error")
    _alpha_scale(ax, alphas)
    _support_sizes(ax, np.asarray(chosen.alpha), chosen._in_use())
    return ax


def stability(
    result: Stability, *, names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """How often each column is selected, against alpha, with the threshold.

    The ten most stable of the selected columns are named, the others black, and the rest grey.
    The alphas that would break the bound on false selections, and so do not count, are shaded.

    Args:
        names: One for each column; by default those of `X`.
    """
    if not isinstance(result, Stability):
        raise TypeError(
            f"result is a {type(result).__name__}. Pass the result of stability_selection."
        )
    alphas, frequency = np.asarray(result.alpha), np.asarray(result.frequency)
    labels = column_labels(result.feature_names if names is None else names, frequency.shape[1])
    ranked = np.argsort(-np.asarray(result.score), kind="stable")
    selected = ranked[np.asarray(result.selected)[ranked]]
    ax = axes_or_new(ax)
    lines = _column_curves(ax, alphas, frequency, selected)
    labels = [labels[j] for j in selected[:MAX_NAMED]]
    for line in lines[MAX_NAMED:]:
        line.set(color="black", linewidth=0.8)
    if len(selected) > MAX_NAMED:
        del lines[MAX_NAMED + 1 :]
        labels.append(f"{len(selected) - MAX_NAMED} more selected")
    lines.append(ax.axhline(float(result.threshold), color="black", linestyle="--"))
    labels.append(f"threshold: {float(result.threshold):.3g}")
    if (used := int(result.n_alphas_used)) < len(alphas):
        lines.append(ax.axvspan(alphas[-1], alphas[max(used - 1, 0)], color="0.93", zorder=0))
        labels.append("beyond the bound")
    add_legend(ax, lines, labels, **BESIDE)
    ax.set(ylabel="share of subsamples that select the column", ylim=(-0.02, 1.02))
    _alpha_scale(ax, alphas)
    return ax


def _target_index(path: Fit, target: int, outputs: int | None) -> tuple[Any, ...]:
    """Indexes the axis of targets away, if there is one. `target` may count `outputs` instead."""
    count = path.alpha.shape[-1] if path._has_targets else outputs or 1
    if not isinstance(target, int | np.integer) or not -count <= target < count:
        raise IndexError(
            f"target is {target!r}, but there are {count} to choose from. Count them from 0."
        )
    return (..., int(target)) if path._has_targets else (...,)


def _chosen_penalty(cv: CrossValidation, own: tuple[Any, ...]) -> int:
    return np.asarray(cv.best_index[0])[own].item()


def _ascending(path: Fit) -> Fit:
    if path.alpha.ndim != 1 or path._has_penalties or path._has_targets or not len(path):
        raise ValueError(
            f"The path has leading axes {path.alpha.shape}, but a picture needs just one, of "
            "alphas. Use fit_path, and of several penalties or gammas pick one: path[0]."
        )
    return path[np.argsort(np.asarray(path.alpha), kind="stable")]


def _column_curves(ax: Axes, alphas: np.ndarray, values: np.ndarray, coloured: Any) -> list[Any]:
    """Returns the curves of the `coloured` columns. The others are grey."""
    marker = "o" if len(alphas) == 1 else None
    ax.plot(alphas, np.delete(values, coloured, axis=1), color="0.8", linewidth=0.8, marker=marker)
    return ax.plot(alphas, values[:, coloured], marker=marker)


def _alpha_scale(ax: Axes, alphas: np.ndarray) -> None:
    """Zero has no place on a log scale, so with it the scale starts linear."""
    if alphas.min() > 0:
        ax.set_xscale("log")
        # Over about a decade, matplotlib's own labels of the minor ticks run into each other.
        if 2.5 < alphas.max() / alphas.min() < 100:
            ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
            ax.xaxis.set_minor_formatter("{x:g}")
            ax.xaxis.set_major_formatter("{x:g}")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.set_xlabel("alpha")


def _support_sizes(ax: Axes, alphas: np.ndarray, in_use: np.ndarray) -> None:
    """`alphas` ascend. The ticks are evenly spaced on the page, whatever the grid."""
    page = ax.xaxis.get_transform().transform(alphas)
    wanted = np.linspace(page[0], page[-1], MAX_SUPPORT_TICKS)
    ticks = np.unique(np.abs(page[None] - wanted[:, None]).argmin(1))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[ticks], [str(size) for size in in_use[ticks].sum(1)])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("nonzero coefficients")
