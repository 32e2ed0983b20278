"""A loss or a penalty as a result keeps it: a static kind, and arrays of parameters."""

import pickle
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg import penalties
from jaxreg._runtime import ARRAY_TYPES, AnyArray, is_concrete, is_tracing, namespace, to_host
from jaxreg._runtime.snapshots import digest_of, name_of
from jaxreg.losses import Loss, recorded
from jaxreg.losses.base import defined, has_parameters
from jaxreg.penalties.base import On, Sum
from jaxreg.penalties.selective import as_numbers
from jaxreg.penalties.structured.matrices import Entries

PENALTY_TYPES = {name: getattr(penalties, name) for name in penalties.__all__ if name != "Penalty"}
PART_TYPES = PENALTY_TYPES | {own.__name__: own for own in (Sum, On, Entries)}
WHOLE_TYPES = Sum, On, penalties.Monotone, penalties.Quadratic
# Each fit holds a copy of an own penalty's leaves, if they have at most so many for each column.
MOST_NUMBERS = 8


class Entry(NamedTuple):
    kind: Any  # Hashable. It has a `name`, `parameters`, and `build(values)`.
    values: Any


def _plain(value: AnyArray) -> Any:
    return value.item() if is_concrete(value) and np.ndim(value) == 0 else value


@dataclass(frozen=True)
class LossFamily:
    """Built-in losses that differ only in their parameters."""

    cls: type
    name: str
    parameters: tuple[str, ...]
    free_width: bool  # The last parameter came from the data.

    def build(self, values: tuple[Any, ...]) -> Loss:
        return defined(self.cls, *(None if own is None else _plain(own) for own in values))

    @property
    def template(self) -> Loss:
        return self.build((None,) * len(self.parameters))

    def for_template(self, values: tuple[AnyArray, ...]) -> Any:
        """For each lane, what `recorded.at` completes it with."""
        return namespace(values).stack(values, -1)


@dataclass(frozen=True)
class OneLoss:
    """Any other. Its values are the traced ones that it closed over, if any."""

    template: Loss
    parameters = ()
    free_width = False

    @property
    def name(self) -> str:
        return self.template._traits.name or name_of(self.template.fn)

    def build(self, values: Any) -> Loss:
        return recorded.at(recorded.as_fitted(self.template), jax.tree.map(_plain, values))

    def for_template(self, values: Any) -> Any:
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return _one_loss, (recorded.as_fitted(self.template),)


def _one_loss(loss: Loss) -> OneLoss:
    return OneLoss(recorded.record(loss))


def loss_entry(loss: Loss, values: Any, like: AnyArray) -> Entry:
    """`values` are a fit's `_loss_values`, and `like` is its `alpha`."""
    if not has_parameters(loss):
        return Entry(OneLoss(loss), None if loss._traits.shift_free else values)
    names, given = zip(*loss._traits.parameters, strict=True)
    given = [values if own is None else own for own in given]
    by_lane = (namespace(own).full(like.shape, own, like.dtype) for own in given)
    kind = LossFamily(type(loss), str(loss._traits.name), names, loss._traits.lacks_width)
    return Entry(kind, tuple(by_lane))


@dataclass(frozen=True)
class PenaltyFamily:
    name: str
    parameters: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    def build(self, values: tuple[AnyArray, ...]) -> Any:
        given = zip(self.parameters, map(_plain, values), strict=True)
        return PENALTY_TYPES[self.name](**dict(given))


@dataclass(frozen=True)
class OwnPenalty:
    """Built from its leaves, or else kept as it is, or else known by name alone."""

    name: str
    cls: type | None = None  # JAX takes registered dataclasses with equal fields for one another.
    structure: Any = None
    shapes: tuple[tuple[int, ...], ...] = ()
    itself: Any = field(default=None, compare=False)
    identity: int = 0
    parameters = ()

    def build(self, values: tuple[AnyArray, ...]) -> Any:
        if self.structure is None:
            return self.itself
        return self.structure.unflatten(map(_plain, values))

    def __reduce__(self) -> tuple[Any, ...]:
        """A fit can be pickled even if its penalty cannot."""
        try:
            pickle.dumps(whole := tuple(vars(self).values()))
        except (pickle.PicklingError, AttributeError, TypeError):
            whole = (self.name,)
        return OwnPenalty, whole


@dataclass(frozen=True)
class WholePenalty:
    """A built-in one that is more than a few numbers. All lanes share it, so it is not traced."""

    name: str
    digest: bytes
    itself: Any = field(compare=False)
    parameters = ()

    @classmethod
    def of(cls, penalty: Any) -> "WholePenalty":
        own = jax.tree.map(np.array, penalty)
        leaves, structure = jax.tree.flatten(own)
        return cls(
            _name(own), digest_of(f"{structure}{list(map(np.shape, leaves))}", iter(leaves)), own
        )

    def build(self, values: Any) -> Any:
        return self.itself


def _name(penalty: Any) -> str:
    if isinstance(penalty, Sum):
        return " + ".join(map(_name, penalty.terms))
    return _name(penalty.penalty) if isinstance(penalty, On) else type(penalty).__name__


def parts_of(penalty: Any) -> dict[str, Any]:
    """What its constructor takes."""
    given = getattr(penalty, "_leaves", None)
    return given or {own.name: getattr(penalty, own.name) for own in fields(penalty)}


def _in_arrays(penalty: Any) -> Any:
    """With arrays for lists and series. None if any part of it is the user's own."""
    if PART_TYPES.get(type(penalty).__name__) is not type(penalty):
        return None
    if isinstance(penalty, Sum | On):
        inner = tuple(
            map(_in_arrays, penalty.terms if isinstance(penalty, Sum) else [penalty.penalty])
        )
        whole = Sum(inner) if isinstance(penalty, Sum) else replace(penalty, penalty=inner[0])
        return None if any(own is None for own in inner) else whole
    if isinstance(penalty, penalties.Monotone) or hasattr(penalty, "_leaves"):
        return penalty
    given = {k: own for k, own in parts_of(penalty).items() if not isinstance(own, Entries | None)}
    return replace(penalty, **{name: as_numbers(name, own) for name, own in given.items()})


def penalty_entry(penalty: Any, n_columns: int) -> Entry:
    """For one that has been through `as_penalty`, as the user gave it."""
    penalty = penalties.L1() if penalty is None else penalty
    name = type(penalty).__name__
    if (own := _in_arrays(penalty)) is not None and isinstance(own, WHOLE_TYPES):
        if is_concrete(own):
            return Entry(WholePenalty.of(own), ())
        name = _name(own)
    elif own is not None:
        given = {key: part for key, part in parts_of(own).items() if part is not None}
        values = to_host(tuple(given.values()))
        return Entry(PenaltyFamily(name, tuple(given), tuple(map(np.shape, values))), values)
    leaves, structure = jax.tree.flatten(penalty)
    numeric = all(isinstance(leaf, int | float) or _holds_numbers(leaf) for leaf in leaves)
    if numeric and sum(map(np.size, leaves)) <= MOST_NUMBERS * (n_columns + 1):
        values = tuple(np.array(leaf) if is_concrete(leaf) else leaf for leaf in leaves)
        return Entry(
            OwnPenalty(name, type(penalty), structure, tuple(map(np.shape, values))), values
        )
    if is_tracing():  # It may hold a tracer, which must not outlive its trace.
        return Entry(OwnPenalty(name), ())
    return Entry(OwnPenalty(name, itself=penalty, identity=id(penalty)), ())


def _holds_numbers(leaf: Any) -> bool:
    return isinstance(leaf, ARRAY_TYPES) and getattr(leaf.dtype, "kind", "O") in "bif"
