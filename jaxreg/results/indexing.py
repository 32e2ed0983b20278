"""Work out which leading axes of a fit are still there after indexing."""

from typing import Any

import numpy as np

WHOLE = slice(None)


def keeps_axis(index: Any, ndim: int, axis: int, paired: bool = False) -> bool:
    """Whether `axis` is still an axis of its own, and in its place among the others.

    With `paired` it may share its index array's axis with others, as when each target is given
    its own alpha.
    """
    parts = _one_for_each_axis(index, ndim)
    arrays = [place for place, part in enumerate(parts) if _ndim(part)]
    picked = [place for place, part in enumerate(parts) if not isinstance(part, slice)]
    # NumPy moves the index arrays' axis to the front if a slice parts them, or them and a number.
    moved = bool(arrays) and picked[-1] - picked[0] >= len(picked)
    if isinstance(parts[axis], slice):
        return not (moved and axis < arrays[0])
    return _ndim(parts[axis]) == 1 and not (moved and axis) and (paired or arrays == [axis])


def _one_for_each_axis(index: Any, ndim: int) -> list[Any]:
    """A mask over several axes is repeated, and `...` is spelled out."""
    parts: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        part = np.asarray(part) if isinstance(part, list | range) else part
        parts += [part] * (_ndim(part) if getattr(part, "dtype", None) == np.bool_ else 1)
    gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    return before + [WHOLE] * (ndim - len(before) - len(after)) + after


def _ndim(part: Any) -> int:
    return 0 if isinstance(part, slice) or part is ... else np.ndim(part)
