"""The loss and the penalty of each of many fits, and the settings that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from jaxreg._runtime import AnyArray, T, is_concrete, namespace, pick, pytree, static, to_host
from jaxreg.results.kinds import Entry


@pytree
class ByLane:
    """Every leaf has the leading axes of a fit, so it is indexed and mapped with the rest."""

    values: tuple[Any, ...]  # For each kind. They mean nothing in the lanes of another.
    which: AnyArray | None  # Each lane's kind, if there are several.
    kinds: tuple[Any, ...] = static()
    along: tuple[str, ...] = static()  # The axes on which it may differ, beside those of `vmap`.

    @classmethod
    def stacked(cls, entries: Sequence[Entry], shape: tuple[int, ...] = ()) -> Self:
        """With a new first axis, before the lanes of that `shape` that each entry has."""
        first = {entry.kind: entry.values for entry in reversed(entries)}
        kinds = tuple(dict.fromkeys(entry.kind for entry in entries))

        def of_kind(kind: Any) -> Any:
            parts = (own.values if own.kind == kind else first[kind] for own in entries)
            return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *parts)

        which = np.array([np.full(shape, kinds.index(own.kind), np.int32) for own in entries])
        return cls(tuple(map(of_kind, kinds)), which if len(kinds) > 1 else None, kinds, ())

    def present(self, shape: tuple[int, ...]) -> Iterator[tuple[Any, Any, AnyArray]]:
        """Each kind that some lane may have, with its values and its lanes."""
        which = np.zeros(shape, int) if self.which is None else to_host(self.which)
        for place, (kind, values) in enumerate(zip(self.kinds, self.values, strict=True)):
            if not is_concrete(lanes := which == place) or lanes.any() or not lanes.size:
                yield kind, values, lanes

    def varying(self, axes: Sequence[str], own_axis: str) -> list[int]:
        """The places of those `axes` along which it differs. A target's width does not count."""
        found = []
        for place, name in enumerate(axes):
            leaves = jax.tree.leaves(self.without_widths() if name == "target" else self)
            if is_concrete(leaves):
                differs = any(not is_constant(leaf, place) for leaf in to_host(leaves))
            else:
                differs = name in ("batch", *self.along)
            found += [place] * (differs or name == own_axis)
        return found

    def built(self, shape: tuple[int, ...], varying: Sequence[int], has_targets: bool) -> Any:
        """One for all lanes, or else nested lists along the `varying` axes."""
        own = to_host(self)
        if varying:
            axis, *rest = varying
            rest, inner = [place - 1 for place in rest], shape[:axis] + shape[axis + 1 :]
            parts = (pick(own, (slice(None),) * axis + (k,)) for k in range(shape[axis]))
            return [part.built(inner, rest, has_targets) for part in parts]
        if 0 in shape:
            return None
        lane = pick(own, (0,) * len(shape))
        if not is_concrete(lane.which):
            raise TypeError(
                "The list held several kinds of loss or penalty, and which one this fit has is "
                "traced. Return the result from jit, vmap or grad, and read it then."
            )
        place = int(lane.which or 0)
        kind, values = own.kinds[place], lane.values[place]
        if getattr(kind, "free_width", False):
            widths = own.values[place][-1]
            if not (np.all(widths == values[-1]) if is_concrete(widths) else not has_targets):
                values = *values[:-1], None
        return kind.build(values)

    def last_parameter(self) -> AnyArray:
        """Of each lane, whose kind must have one. That is a loss's width."""
        found = None
        for place, (kind, values) in enumerate(zip(self.kinds, self.values, strict=True)):
            if kind.parameters:
                xp = namespace(values, self.which)
                found = (
                    values[-1]
                    if found is None
                    else xp.where(self.which == place, values[-1], found)
                )
        return found

    def without_widths(self) -> Self:
        both = zip(self.kinds, self.values, strict=True)
        values = (own[:-1] if getattr(kind, "free_width", False) else own for kind, own in both)
        return replace(self, values=tuple(values))


@pytree
class Model:
    """All but the loss that defines a fit's objective, with leading axes as in `ByLane`."""

    penalty: ByLane
    gamma: AnyArray | None
    bounds: tuple[AnyArray, AnyArray] | None  # Each is one number, or one for each column.
    spread: AnyArray  # Of each column, in the rows that were fitted.
    standardize: bool = static()
    fit_intercept: bool = static()
    class_weight: str | tuple[tuple[Any, float], ...] | None = static()


def is_constant(leaf: np.ndarray, axis: int) -> bool:
    if leaf.shape[axis] < 2 or leaf.strides[axis] == 0:
        return True
    moved = np.moveaxis(leaf, axis, 0)
    return np.array_equal(moved[1:], moved[:-1], equal_nan=True)


def compact(tree: T, n_axes: int) -> T:
    """With a length of one on each of the leading axes that only repeats."""

    def of_leaf(leaf: AnyArray) -> AnyArray:
        for axis in range(n_axes if isinstance(leaf, np.ndarray) else 0):
            leaf = leaf[(slice(None),) * axis + (slice(1),)] if is_constant(leaf, axis) else leaf
        return leaf

    return jax.tree.map(of_leaf, tree)


def expanded(tree: T, shape: tuple[int, ...]) -> T:
    """The reverse of `compact`. NumPy arrays are not copied."""

    def of_leaf(leaf: AnyArray) -> AnyArray:
        if leaf.shape[: len(shape)] == shape:
            return leaf
        return namespace(leaf).broadcast_to(leaf, shape + leaf.shape[len(shape) :])

    return jax.tree.map(of_leaf, tree)
