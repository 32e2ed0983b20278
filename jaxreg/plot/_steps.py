"""Draw a solver's progress."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxreg.plot._drawing import MAX_NAMED, add_legend, axes_or_new
from jaxreg.results import Fit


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
    ax, lines = axes_or_new(ax), []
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
        add_legend(ax, lines, [name for name, _ in curves])
    return ax
