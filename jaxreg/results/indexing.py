"""Work out what the leading axes of a fit count after indexing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreg._runtime import is_concrete

WHOLE = slice(None)
# In their order, after any that `vmap` added, which are called "batch". With the flag of each.
AXIS_FLAGS = {
    "loss": "_has_losses",
    "penalty": "_has_penalties",
    "gamma": "_has_gammas",
    "alpha": "_has_alphas",
    "target": "_has_targets",
}


def axes_after(names: Sequence[str], index: Any) -> list[tuple[str, set[str]]]:
    """Each new axis's name, and those of the old ones that it runs along.

    One that runs along several counts any targets among them, or after a mask alphas. One
    that has left its order, and any before it, is a batch.
    """
    allowed, found = list(AXIS_FLAGS), []
    last = index[-1] if isinstance(index, tuple) and index else index
    scatters = _ndim(last) > 1 and np.asarray(last).dtype == bool if is_concrete(last) else False
    for sources in reversed(_sources(names, _one_for_each_axis(index, len(names)))):
        merged = "target" if "target" in sources and not scatters else "alpha"
        name = next(iter(sources)) if len(sources) == 1 else merged
        name = name if name in allowed else "batch"
        allowed = allowed[: allowed.index(name)] if name in allowed else []
        found.insert(0, (name, sources))
    return found


def _sources(names: Sequence[str], parts: list[Any]) -> list[set[str]]:
    """By NumPy's rules: index arrays share their axes, which go first if a slice parts them."""
    picked = [place for place, part in enumerate(parts) if not isinstance(part, slice)]
    shared = [
        {names[place] for place in picked if _ndim(parts[place]) >= depth}
        for depth in range(max(map(_ndim, parts)), 0, -1)
    ]
    sliced = [{name} for name, part in zip(names, parts, strict=True) if isinstance(part, slice)]
    first = picked[0] if picked and picked[-1] - picked[0] < len(picked) else 0
    return sliced[:first] + shared + sliced[first:]


def _one_for_each_axis(index: Any, ndim: int) -> list[Any]:
    """A mask over several axes becomes a vector for each, and `...` is spelled out."""
    parts: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        part = np.asarray(part) if isinstance(part, list | range) else part
        parts += [[0]] * _ndim(part) if getattr(part, "dtype", None) == np.bool_ else [part]
    gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    return before + [WHOLE] * (ndim - len(before) - len(after)) + after


def _ndim(part: Any) -> int:
    return 0 if isinstance(part, slice) or part is ... else np.ndim(part)
