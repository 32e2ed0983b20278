"""Give results the leading axes `(penalties, alphas, targets)`, each only if it was asked for.

Until they are delivered, results have all three.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxreg._runtime import AnyArray, T, namespace
from jaxreg.inputs.placement import pad
from jaxreg.results import Fit
from jaxreg.sweep.options import is_penalty_list
from jaxreg.sweep.request import Request


class Axes(NamedTuple):
    """Which of them the user sees. A list of gammas takes the place of one of penalties."""

    penalties: bool
    alphas: bool
    targets: bool

    @classmethod
    def of(cls, request: Request, alphas: bool = True) -> "Axes":
        gammas = request.gammas
        listed = is_penalty_list(request.options.penalty), gammas is not None and gammas.ndim == 1
        if all(listed):
            raise ValueError(
                "penalty and gamma are both lists, but a path has one axis for the two. "
                "Pass one penalty or one gamma, and call again for the others."
            )
        return cls(any(listed), alphas, request.has_targets)

    def shown(self, array: AnyArray, leading: int = 0) -> AnyArray:
        """Without the axes that were not asked for, which follow `leading` others."""
        index = (slice(None),) * leading + tuple(slice(None) if kept else 0 for kept in self)
        return array[index]

    def shown_fit(self, fit: Fit) -> Fit:
        fit = jax.tree.map(self.shown, fit)
        return fit._replace(_has_penalties=self.penalties, _has_targets=self.targets)


def stack(parts: Sequence[T], axis: int) -> T:
    """Pytrees as one, with a new axis. A single one is not copied."""

    def stacked(*leaves: AnyArray) -> AnyArray:
        xp = namespace(leaves)
        return xp.expand_dims(leaves[0], axis) if len(leaves) == 1 else xp.stack(leaves, axis)

    return jax.tree.map(stacked, *parts)


def concatenate(parts: Sequence[T]) -> T:
    """Pytrees as one, along their first axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *parts)


def place(whole: T, index: tuple[Any, ...], part: T) -> None:
    """`whole[index] = part`, for pytrees of NumPy arrays."""
    jax.tree.map(lambda into, leaf: into.__setitem__(index, leaf), whole, part)


def stack_fits(fits: Sequence[Fit], axis: int) -> Fit:
    histories: list[Any] = [fit.history for fit in fits]
    if histories[0] is not None:
        longest = max(history.shape[-1] for history in histories)
        fits = [fit._replace(history=pad(fit.history, longest)) for fit in fits]
    return stack(fits, axis)
