"""Draw coefficients and selection frequencies against alpha."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxreg.plot._drawing import (
    BESIDE,
    MAX_NAMED,
    add_legend,
    alpha_scale,
    axes_or_new,
    column_labels,
    mark_choices,
    support_sizes,
)
from jaxreg.plot._sweeps import ascending, best_place, check_cv, target_index
from jaxreg.results import CrossValidation, Fit, Stability


def coefficient_path(
    path: Fit | CrossValidation,
    *,
    target: int | None = None,
    names: Sequence[Any] | None = None,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against alpha, with the number that are not zero along the top.

    Args:
        path: From `fit_path`, or a cross-validation, which shows the penalty and gamma that it
            chose, and marks its alphas. Of several losses, or a path's lists, pick one: `path[0]`.
        target: Which target, task or class to show, from 0. Without it, a multi-output model
            shows the Euclidean norm of each column's coefficients.
        names: One for each column; by default those of `X`. The ten columns of largest effect are
            named, the largest first, and any others are grey. A cross-validation ranks them at
            `best`, and a path by their greatest effect.
        standardize: Show the effect of one standard deviation of each column. If not, or for a
            file of version 1, the coefficients are in the units of `X`.
    """
    if not isinstance(path, Fit | CrossValidation):
        raise TypeError(f"path is a {type(path).__name__}. Pass the result of fit_path.")
    cv, path = (path, path.path) if isinstance(path, CrossValidation) else (None, path)
    if target is None and path._has_targets and path.alpha.shape[-1] > 1:
        raise ValueError("The path has several targets. Pick one with target=, such as target=0.")
    own, best = target_index(path, target or 0, path._outputs), None
    path = path[own] if path._has_targets else path
    if cv is not None:
        check_cv(cv)
        *place, best = best_place(cv, own)
        path = path[tuple(place)]
        best = np.asarray(path.alpha)[best]
    path = ascending(path)
    alphas, coef = np.asarray(path.alpha), np.asarray(path.coef)
    as_norm, spread = bool(path._outputs) and target is None, standardize and path._model
    if path._outputs:
        coef = np.linalg.norm(coef, axis=1) if as_norm else coef[:, target]
    effects = coef * np.asarray(spread.spread) if spread else coef
    labels = column_labels(path.feature_names if names is None else names, coef.shape[1])
    sizes = np.nan_to_num(np.abs(effects))
    at_best = sizes.max(0) if best is None else sizes[np.searchsorted(alphas, best)]
    named = np.lexsort((-sizes.max(0), -at_best))[:MAX_NAMED]
    ax = axes_or_new(ax)
    lines = _column_curves(ax, alphas, effects, named)
    marks, marked = ([], []) if cv is None else mark_choices(ax, cv, own)
    add_legend(ax, lines + marks, [labels[j] for j in named] + marked, **BESIDE)
    what = "norm of the coefficients" if as_norm else "coefficient"
    ax.set_ylabel(f"{what} \N{MULTIPLICATION SIGN} standard deviation" if spread else what)
    alpha_scale(ax, alphas)
    support_sizes(ax, alphas, coef != 0)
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
    alpha_scale(ax, alphas)
    return ax


def _column_curves(ax: Axes, alphas: np.ndarray, values: np.ndarray, coloured: Any) -> list[Any]:
    """Returns the curves of the `coloured` columns. The others are grey."""
    marker = "o" if len(alphas) == 1 else None
    ax.plot(alphas, np.delete(values, coloured, axis=1), color="0.8", linewidth=0.8, marker=marker)
    return ax.plot(alphas, values[:, coloured], marker=marker)
