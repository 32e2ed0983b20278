"""What the engine may ask of `X`. Most of it follows from one sum over blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxreg._runtime import dot, moderate
from jaxreg.design.gram import symmetric, upper_panels

T = TypeVar("T")


class Costs(NamedTuple):
    """All that the engine may know of how `X` is stored."""

    per_entry: bool = False  # A product costs only the stored entries, and a dense block is dear.
    rereads: bool = False  # Every pass fetches the rows anew, as they are too many to hold.
    rows_apart: bool = False  # On disk or on several devices, so that no matrix may pair them.

    @property
    def picks_rows(self) -> bool:
        """Whether some rows cost only their share to copy out."""
        return not (self.per_entry or self.rows_apart)


def add(a: T, b: T) -> T:
    return jax.tree.map(lax.add, a, b)


def among(taken: Array | None, columns: Array | None) -> Array | None:
    """Some `columns` of those `taken`. None stands for all."""
    if taken is None:
        return columns
    return taken if columns is None else taken[columns]


class Design(ABC):
    """Rows are the last axis of every array that has one value for each."""

    costs: ClassVar[Costs]

    @property
    def resolution(self) -> float:
        """The relative rounding error of its products, beyond that of their other operands."""
        return 0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def times(self, coef: Float[Array, "*lanes p"]) -> Float[Array, "*lanes n"]: ...

    @abstractmethod
    def take_columns(self, columns: Int[Array, " k"] | None) -> "Design":
        """None takes them all."""

    @abstractmethod
    def take_rows(self, rows: Int[Array, " m"]) -> "Design":
        """As a dense matrix on every device, so they should be few."""

    @abstractmethod
    def to_dense(self) -> Float[Array, "n p"]: ...

    @abstractmethod
    def sum_over_rows(
        self,
        term: Callable[..., T],
        weights: Array,
        *by_row: Array,
        width: int,
        columns: Array | None = None,
    ) -> T:
        """Add up `term(part, weights, *by_row)` over blocks of rows, in one pass.

        `term` must ignore rows of weight zero, and holds about `width` numbers for each row. If
        `columns` are given, the parts are dense and hold just those.
        """

    @abstractmethod
    def condensed(self, build: Callable[..., Array], weights: Array, *by_row: Array) -> Array:
        """A matrix with the Gram matrix of `build(X, weights, *by_row)`, found without squaring.

        `build` gives a row of `p + 1` numbers for each row of a dense part.
        """

    def transposed_times(self, rows: Float[Array, "*lanes n"]) -> Float[Array, "*lanes p"]:
        return self.sum_over_rows(lambda part, rows: part.transposed_times(rows), rows, width=1)

    def narrowed(self, columns: np.ndarray) -> "Design":
        """`take_columns` from the host, for many products that should cost only those columns."""
        return self.take_columns(jnp.asarray(columns))

    def shared_by(self, n_passes: int) -> "Design":
        """For so many passes side by side, whose blocks together take the room of one."""
        own: Any = self
        return replace(own, block_bytes=own.block_bytes // n_passes)

    def with_zero_column(self) -> "Design | None":
        """A copy with one more column, or None where that is dear."""
        return None

    def on_rows(self, rows: Int[Array, " m"]) -> Callable[[Array], Array]:
        """`times`, for some of the rows."""
        return lambda coef: self.times(coef)[..., rows]

    def map(self, function: Callable[[Any], T], items: Any, batch_size: int | None = None) -> T:
        """`lax.map`, for a function that makes passes over this matrix."""
        return lax.map(function, items, batch_size=batch_size)

    def heaviest_row(self, weights: Float[Array, " n"]) -> Float[Array, " p"]:
        return self.take_rows(jnp.argmax(weights)[None]).to_dense()[0]

    def weighted(self, weights: Float[Array, " n"], mean: Float[Array, " p"]) -> Array:
        """The dense matrix `B` for which `B.T @ B` is `gram(weights, mean)`."""
        return jnp.sqrt(weights)[:, None] * (self.to_dense() - mean[None])

    def kernel(self, weights: Array, mean: Array, by_column: Array) -> Float[Array, "n n"]:
        """`B @ diag(by_column) @ B.T`, for that `B`."""
        root = self.weighted(weights, mean)
        return dot(root * by_column[None], root.T)

    def squares_times(self, by_column: Float[Array, " p"]) -> Float[Array, " n"]:
        return dot(self.to_dense() ** 2, by_column)

    def means_and_mean_squares(self, weights: Float[Array, "*lanes n"]) -> tuple[Array, Array]:
        def block(part: Design, weights: Array) -> tuple[Array, Array]:
            values = part.to_dense()
            return dot(weights, values), dot(weights, finite_square(values))

        return self.sum_over_rows(block, weights, width=self.shape[1])

    def squares_about(self, weights: Float[Array, "*lanes n"], mean: Array) -> Array:
        """The diagonal of `gram`."""

        def block(part: Design, weights: Array) -> Array:
            return dot(weights, finite_square(part.to_dense() - mean[None]))

        return self.sum_over_rows(block, weights, width=self.shape[1])

    def mean_and_variance(self, weights: Float[Array, " n"]) -> tuple[Array, Array]:
        """Taken about the heaviest row, so that little cancels and a constant column gives zero."""
        anchor = lax.stop_gradient(self.heaviest_row(lax.stop_gradient(weights)))
        shift, square = self._moments_about(weights, anchor)
        return anchor + shift, jnp.maximum(square - shift**2, 0)

    def _moments_about(self, weights: Array, anchor: Array) -> tuple[Array, Array]:
        def block(part: Design, weights: Array) -> tuple[Array, Array]:
            apart = part.to_dense() - anchor[None]
            apart = jnp.where((weights[:, None] > 0) | moderate(apart), apart, 0)
            weighted = weights[:, None] * apart
            # As one reduction, neither operand is written out in memory.
            zero = np.zeros((), apart.dtype)
            return lax.reduce((weighted, weighted * apart), (zero, zero), add, (0,))

        return self.sum_over_rows(block, weights, width=self.shape[1])

    def gram(
        self, weights: Array, mean: Array, columns: Array | None = None
    ) -> Float[Array, "k k"]:
        """The weighted Gram matrix of some columns, about their `mean`."""

        def block(part: Design, weights: Array) -> list[Array]:
            return upper_panels(part.weighted(weights, mean))

        return symmetric(self.sum_over_rows(block, weights, width=len(mean), columns=columns))

    def sum_over_live_rows(self, term: Callable[..., T], weights: Array, *by_row: Array) -> T:
        """As `sum_over_rows`, where few of the weights are positive and only those should cost."""
        return self.sum_over_rows(term, weights, *by_row, width=self.shape[1])


def finite_square(values: Array) -> Array:
    """A row of weight zero may be too large to square."""
    return jnp.minimum(values**2, jnp.finfo(values.dtype).max)
