"""What all the pictures share: their axes, and names that stay as the user wrote them."""

from collections.abc import Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

MAX_NAMED = 10  # As many as matplotlib has colours by default.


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
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
