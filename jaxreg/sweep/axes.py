"""The leading axes of results, and how parts are put along them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxreg._runtime import AnyArray, T, namespace
from jaxreg.inputs.model import is_list
from jaxreg.inputs.placement import pad
from jaxreg.results import Fit
from jaxreg.sweep.request import Request


class Axes(NamedTuple):
    """Which of them the user sees."""

    losses: bool
    penalties: bool
    gammas: bool
    alphas: bool
    targets: bool

    @classmethod
    def of(cls, request: Request, alphas: bool = True) -> "Axes":
        options, gammas = request.options, request.gammas is not None and request.gammas.ndim == 1
        return cls(
            is_list(options.loss), is_list(options.penalty), gammas, alphas, request.has_targets
        )

    def shown(self, array: AnyArray, leading: int = 0) -> AnyArray:
        """Without the axes that were not asked for, which follow `leading` others."""
        index = (slice(None),) * leading + tuple(slice(None) if kept else 0 for kept in self)
        return array[index]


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
