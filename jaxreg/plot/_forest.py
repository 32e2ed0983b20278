"""Draw coefficients with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxreg.plot._drawing import AS_TEXT, axes_or_new, column_labels, fitted
from jaxreg.plot._sweeps import target_index
from jaxreg.results import Inference

MOST_INTERVALS = 25


def forest(
    result: Inference,
    *,
    target: int = 0,
    names: Sequence[Any] | None = None,
    standardize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient with its interval: under a log or logit link, `exp(coef)` on a log scale.

    Of over 25, those with the least p-values are shown. An interval that allows no effect is grey.

    Args:
        target: Which target, task or class to show, from 0.
        names: One for each column; by default those of `X`.
        standardize: Show the effect of one standard deviation of each column.
    """
    if not isinstance(result, Inference):
        raise TypeError(f"result is a {type(result).__name__}. Pass the result of infer.")
    fit = result.fit
    target_index(fit, target, fit._outputs)
    if fit.alpha.ndim > fit._has_targets:
        raise ValueError("result is of a whole path. Pass infer one fit of it: path[i].")
    own = target if np.ndim(result.coef) > 1 else ...
    coef, lower, upper, p_value = (
        np.asarray(part)[own] for part in (result.coef, result.lower, result.upper, result.p_value)
    )
    if not (known := np.flatnonzero(lower < upper)).size:
        raise ValueError(
            "result has no intervals to draw. The bootstrap of a sparse fit gives only each "
            "column's frequency: read result.table()."
        )
    shown = np.sort(known[np.argsort(p_value[known], kind="stable")[:MOST_INTERVALS]])
    values = np.array([lower, coef, upper])
    if standardize and fit._model is not None:
        values *= np.asarray(fit._model.spread).reshape(-1, len(coef))[:1]
    colours = np.where((lower > 0) | (upper < 0), "C0", "0.55")[shown].tolist()
    labels, places = (
        column_labels(fit.feature_names if names is None else names, len(coef)),
        np.arange(len(shown)),
    )
    is_new, ax, what = ax is None, axes_or_new(ax), "coefficient"
    if is_new:
        ax.figure.set_figheight(max(1.4 + 0.24 * len(shown), 2.5))  # pyright: ignore[reportAttributeAccessIssue]
    if result._has_ratios:
        values, what = np.exp(np.clip(values, -300, 300)), "exp(coefficient)"
        _ratio_scale(ax, values[:, shown])
    ax.axvline(float(result._has_ratios), color="black", linewidth=0.8)
    ax.hlines(places, values[0, shown], values[2, shown], colours)
    ax.scatter(values[1, shown], places, 18, colours, zorder=3)
    ax.set_yticks(places, fitted([labels[j] for j in shown]), fontsize="small", **AS_TEXT)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(
        f"{what}{' for one standard deviation' * standardize}, with {100 * result.level:g}% "
        "interval"
    )
    if len(shown) < len(known):
        ax.set_title(f"The {len(shown)} least p-values of {len(known)}", fontsize="medium")
    return ax


def _ratio_scale(ax: Axes, values: np.ndarray) -> None:
    """Over a short range matplotlib would label a log axis with powers of ten, or not at all."""
    ax.set_xscale("log")
    reach = max(values.max(), 1) / min(values.min(), 1)
    if reach < 1000:
        ax.xaxis.set_major_locator(MaxNLocator(6) if reach < 5 else LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
