"""What every kind of `X` can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jaxreg._runtime import AnyArray
from jaxreg.design import Costs, Design
from jaxreg.inputs.container import Container
from jaxreg.inputs.placement import padded_shape


class Order(NamedTuple):
    """How a design is to be made."""

    centre: AnyArray  # To subtract from each row.
    weight: AnyArray  # Rows of weight zero may be of any finite size.
    shape: tuple[int, int]  # To pad to, with zeros.
    block_bytes: int
    names: tuple[str, ...] | None = None


class Matrix(ABC):
    costs: ClassVar[Costs]  # Of its design.
    has_entries: ClassVar[bool] = True  # Otherwise its columns' spreads are only estimated.
    entries: int | None = None  # The stored ones, if it is sparse.
    # Told the pass, the row reached and the count of rows, if they are read again in every pass.
    on_read: Callable[[int, int, int], None] | None = None

    def __init__(self, given: Any) -> None:
        self.given = given
        self.shape: tuple[int, int] = int(given.shape[0]), int(given.shape[1])

    def whole(self) -> "Matrix":
        """On one device, for work that picks out single rows or pairs them."""
        return self

    def housed(self, container: Container) -> Container:
        """The container that puts other arrays beside this one."""
        return container

    def padded_shape(self, rounded: bool) -> tuple[int, int]:
        """If `rounded`, similar shapes share their programs."""
        return padded_shape(*self.shape) if rounded else self.shape

    def nearer_to_zero(self) -> tuple["Matrix", AnyArray]:
        """Under a trace: this one less a row of anchors, and that row. No entry grows."""
        raise NotImplementedError

    @abstractmethod
    def centre(self, weight: AnyArray) -> AnyArray:
        """A typical value of each column."""

    @abstractmethod
    def design(self, order: Order, container: Container) -> Design:
        """Shares no memory with the user's array, and is valid while this matrix is kept."""

    @abstractmethod
    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        """`coef @ X.T` in the working precision, for `X` as it was given."""
