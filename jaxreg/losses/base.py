"""What every loss provides, and what the built-in ones know besides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, is_concrete
from jaxreg._runtime.formulas import Filled
from jaxreg._runtime.pytrees import Recipe
from jaxreg._runtime.snapshots import Snapshot

RowFunction = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Traits:
    """What is known of a built-in loss, beyond its formula."""

    name: str | None = None
    conjugate: RowFunction | None = None  # Of (slope, y). It gives the duality gap.
    domain: tuple[float, float] = (-math.inf, math.inf)  # Of y.
    open_below: bool = False  # The domain lacks its lower end.
    least_squares: bool = False
    of_residual: bool = False  # It depends on `y - eta` alone, and grows both ways.
    two_class: bool = False
    many_classes: bool = False  # `eta` and `y` end in an axis of classes.
    ordinal: bool = False  # `y` is a place among ordered classes, and the mean has an axis of them.
    survival: bool = False  # `y` has the rows of `risk_sets.Spell`.
    coupled: bool = False  # It is `Coupled`, and no sum of losses of single rows.
    parameters: tuple[tuple[str, Any], ...] = ()
    likelihood: bool = False  # It is minus a log-likelihood, up to a constant.
    variance_power: Any = None  # The variance of `y` goes as this power of its mean.

    @property
    def has_labels(self) -> bool:
        return self.two_class or self.has_many_labels

    @property
    def has_many_labels(self) -> bool:
        return self.many_classes or self.ordinal

    @property
    def shift_free(self) -> bool:
        """Its own estimates take up any shift of `eta`, so that it has no intercept."""
        return self.ordinal or self.survival

    @property
    def lacks_width(self) -> bool:
        """Its last parameter, such as the width of its bend, is to be taken from the data."""
        return any(value is None for _, value in self.parameters)

    def allows(self, y: AnyArray) -> AnyArray:
        lowest, highest = self.domain
        return (y > lowest if self.open_below else y >= lowest) & (y <= highest)

    @property
    def interval(self) -> str:
        """The domain, for messages."""
        return f"{'(' if self.open_below else '['}{self.domain[0]}, {self.domain[1]}]"


@dataclass(frozen=True)
class Loss:
    """A loss function, with what `predict` and the deviance need to know of it.

    Args:
        fn: A smooth JAX function `(eta, y) -> loss`, each with one value a row.
        mean: The inverse link, `eta -> mean response`. Without it `predict` raises.
        saturated: `y -> loss of a perfect fit`, zero by default.
    """

    fn: RowFunction
    mean: Callable[[Array], Array] | None = None
    saturated: Callable[[Array], Array] | None = None

    def __call__(self, eta: Array, y: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return self.fn(eta, y)

    def deviance(self, eta: Array, y: Array) -> Array:
        """`2 * (fn - saturated)` for each row."""
        return 2 * (self(eta, y) - self._perfect(y))

    def _perfect(self, y: Array) -> Array:
        zeros = jnp.zeros_like(y[..., 0] if self._traits.many_classes else y)
        return zeros if self.saturated is None else zeros + self.saturated(y)

    @property
    def _traits(self) -> Traits:
        return Traits()

    def _at(self, width: Any) -> "Loss":
        """With this width, or with a vector of all its parameters. None leaves it as it is."""
        return self

    def _without_width(self) -> "Loss":
        """With its last parameter left to the data, if it may be."""
        return self

    def _split(self) -> tuple[Recipe, tuple[Any, ...]] | None:
        """As `pytrees.split`. The numbers of a user's formulas are its parameters."""
        given = self.fn, self.mean, self.saturated
        filled: list[Any] = [
            own.filled or own if isinstance(own, Snapshot) else own for own in given
        ]
        if type(self) is not Loss or not all(isinstance(own, Filled | None) for own in filled):
            return None
        formulas, numbers = zip(*(own or (None, None) for own in filled), strict=True)
        return Recipe(_of_formulas, (formulas,)), numbers


def _of_formulas(formulas: tuple[Any, ...], *numbers: Any) -> Loss:
    return Loss(*(f and Filled(f, own) for f, own in zip(formulas, numbers, strict=True)))


@dataclass(frozen=True, repr=False, eq=False)
class BuiltIn(Loss):
    """Known by its name and parameters, so that equal ones share their compiled programs."""

    known: Traits = field(default_factory=Traits)

    @property
    def _traits(self) -> Traits:
        return self.known

    def _define(self, *parameters: Any, **_: Any) -> None:
        """For those that have any. They are not checked, and may be traced."""
        raise NotImplementedError

    def _at(self, width: Any) -> Loss:
        return self if width is None else defined(type(self), *width)

    def _split(self) -> tuple[Recipe, tuple[Any, ...]] | None:
        if not has_parameters(self):
            return None
        return Recipe(defined, (type(self),)), tuple(value for _, value in self.known.parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BuiltIn) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        values = (value if is_concrete(value) else id(value) for _, value in self.known.parameters)
        return self.known.name, *values

    def __repr__(self) -> str:
        if not self.known.parameters:
            return f"losses.{self.known.name}"
        given = ", ".join(f"{name}={value!r}" for name, value in self.known.parameters)
        return f"losses.{type(self).__name__}({given})"


def has_parameters(loss: Loss) -> bool:
    """Whether `defined` can build it from them. A subclass may have changed the formula."""
    return bool(loss._traits.parameters) and type(loss).__module__.startswith("jaxreg.")


def defined(kind: Any, *parameters: Any) -> BuiltIn:
    (loss := object.__new__(kind))._define(*parameters)
    return loss


def as_parameter(name: str, value: Any, is_valid: Callable[[Any], Any], wanted: str) -> Any:
    """A traced value cannot be refused, so a bad one becomes NaN."""
    if not is_concrete(value) and np.ndim(value) == 0:
        value = jnp.asarray(value, float)
        return jnp.where(jnp.isfinite(value) & is_valid(value), value, jnp.nan)
    is_number = is_concrete(value) and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    if not (is_number and math.isfinite(value) and is_valid(float(value))):
        several = ", and for several a list of losses" * np.iterable(value)
        raise ValueError(f"{name} is {value!r}. Give {wanted}{several}.")
    return float(value)
