"""What all the pictures share: their axes, and names that stay as the user wrote them."""

from collections.abc import Sequence
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from jaxreg.results import CrossValidation

MAX_SUPPORT_TICKS = 9
MAX_NAMED = 10  # As many as matplotlib has colours by default.
LONGEST_NAME = 28  # A longer one would squeeze the axes.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
BESIDE = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def column_labels(names: Sequence[Any] | None, n_columns: int) -> list[str]:
    labels = [f"x{j}" for j in range(n_columns)] if names is None else list(map(str, names))
    if len(labels) != n_columns or isinstance(names, str):
        raise ValueError(f"names must be a list of {n_columns} names, one for each column.")
    return labels


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    """Names stay as given, though matplotlib reads `$` as maths and hides a leading `_`."""
    legend = ax.legend(handles, ["name"] * len(labels), fontsize="small", **placement)
    for text, label in zip(legend.get_texts(), fitted(labels), strict=True):
        text.set(text=label, **AS_TEXT)


def fitted(labels: Sequence[str]) -> list[str]:
    """Each on two short lines at most. What is left out is never all that tells two apart."""
    found = [_on_two_lines(label) for label in labels]
    return [
        own if found.count(own) == labels.count(label) else f"{own} ({place + 1})"
        for place, (own, label) in enumerate(zip(found, labels, strict=True))
    ]


def _on_two_lines(label: str) -> str:
    if len(lines := wrap(label, LONGEST_NAME)) <= 2:
        return "\n".join(lines)
    label = " ".join(label.split())
    return f"{label[: LONGEST_NAME - 1]}\N{HORIZONTAL ELLIPSIS}\n{label[-LONGEST_NAME:]}"


def alpha_scale(ax: Axes, alphas: np.ndarray) -> None:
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


def support_sizes(ax: Axes, alphas: np.ndarray, in_use: np.ndarray) -> None:
    """`alphas` ascend. The ticks are evenly spaced on the page, whatever the grid."""
    page = ax.xaxis.get_transform().transform(alphas)
    ends = ax.xaxis.get_transform().transform(np.array(ax.get_xlim()))
    share = (page[-1] - page[0]) / (ends[1] - ends[0])  # Other curves may widen the axis.
    wanted = np.linspace(page[0], page[-1], max(round(MAX_SUPPORT_TICKS * share), 2))
    ticks = np.unique(np.abs(page[None] - wanted[:, None]).argmin(1))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[ticks], [str(size) for size in in_use[ticks].sum(1)])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("nonzero coefficients")


def mark_choices(
    ax: Axes, cv: CrossValidation, own: tuple[Any, ...]
) -> tuple[list[Any], list[str]]:
    """Lines at the two chosen alphas of a target, and their names."""
    lines, labels = [], []
    for name, style in ("best", "--"), ("best_1se", ":"):
        alpha = np.asarray(getattr(cv, name).alpha)[own].item()
        lines.append(ax.axvline(alpha, color="black", linestyle=style, linewidth=1))
        labels.append(f"{name}: {alpha:.3g}")
    return lines, labels
