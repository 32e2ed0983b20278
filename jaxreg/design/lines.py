"""The rows, or the columns, of a sparse matrix, cut into pieces of one length.

With pieces of one length, a product is a few gathers that XLA fuses into one vectorized loop. On a
CPU that is twice as fast as SciPy's product, and several times as fast as adding entry by entry.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float, Int, Shaped
from scipy.sparse import csr_array

from jaxreg._runtime import pytree, static
from jaxreg.design.base import T

# By timing on a CPU.
LONGEST_PIECE = 16
TILE_PIECES = 1024
SIZES_PER_DOUBLING = 8  # Of the count of pieces, so that similar matrices share their programs.
STEP_WHEN_SMALL = 256, 16384


@pytree
class Lines:
    """A piece that a line does not fill is padded with zeros."""

    values: Float[Array, "pieces length"]
    places: Int[Array, "pieces length"]  # Of each value, along its line.
    owners: Int[Array, " pieces"]  # The line of each piece, in order.
    starts: Int[Array, " ends"]  # The first piece of each line.
    lanes_at_once: int = static()

    @classmethod
    def of(cls, compressed: Any, lanes_at_once: int) -> Self:
        """From a SciPy CSR array's rows, or a CSC array's columns."""
        counts = np.diff(compressed.indptr)
        typical = compressed.nnz // max(np.count_nonzero(counts), 1)
        length = int(np.clip(2 ** int(typical).bit_length() // 2, 1, LONGEST_PIECE))
        pieces = -(-counts // length)
        starts = np.append(0, np.cumsum(pieces))
        ceiling = 2 ** int(starts[-1]).bit_length()
        step = max(ceiling // (2 * SIZES_PER_DOUBLING), int(np.clip(ceiling, *STEP_WHEN_SMALL)))
        size = (starts[-1] // step + 1) * step
        slots = np.repeat(starts[:-1] * length - compressed.indptr[:-1], counts)
        slots += np.arange(compressed.nnz)
        values, places = np.zeros((size, length)), np.zeros((size, length), np.int32)
        values.ravel()[slots], places.ravel()[slots] = compressed.data, compressed.indices
        owners = np.full(size, len(counts) - 1, np.int32)
        owners[: starts[-1]] = np.repeat(np.arange(len(counts)), pieces)
        arrays: Any = values, places, owners, starts.astype(np.int32)
        return cls(*arrays, lanes_at_once=lanes_at_once)

    def to_compressed(self, across: int) -> Any:
        """A SciPy CSR array with these rows, whose padding is stored as zeros."""
        values, places, starts = jax.device_get((self.values, self.places, self.starts))
        arrays = values.ravel(), places.ravel(), starts.astype(np.int64) * values.shape[1]
        return csr_array(arrays, (len(self), across))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def holding(self, values: Shaped[Array, "pieces length"]) -> Self:
        return replace(self, values=values.astype(self.values.dtype))

    def times(self, vectors: Float[Array, "*lanes across"]) -> Float[Array, "*lanes lines"]:
        return _times(self, vectors)

    def times_table(self, table: Float[Array, "across lanes"]) -> Float[Array, "lines lanes"]:
        by_piece = sum(
            self.values[:, slot, None] * take(table, self.places[:, slot])
            for slot in range(self.values.shape[1])
        )
        return jax.ops.segment_sum(
            by_piece, self.owners, len(self), indices_are_sorted=True, mode="promise_in_bounds"
        )

    def only(self, lines: Int[Array, " k"], size: int) -> tuple[Self, Array]:
        """Those lines in `size` pieces, and whether that was room enough."""
        shifts, ends = self._extents(lines, True)
        which, places, values = self._pieces(shifts, ends, jnp.arange(size, dtype=jnp.int32))
        starts = jnp.append(jnp.int32(0), ends)
        return type(self)(values, places, which, starts, self.lanes_at_once), ends[-1] <= size

    def visit(
        self, lines: Int[Array, " k"], update: Callable[..., T], state: T, wanted: Any = True
    ) -> T:
        """`state = update(state, which, places, values)`, a tile of their pieces at a time.

        `which` is each piece's position in `lines`. The cost follows those lines' own entries.
        """
        (shifts, ends), size = self._extents(lines, wanted), min(TILE_PIECES, len(self.owners))

        def for_tile(index: Array, state: T) -> T:
            numbers = index * size + jnp.arange(size, dtype=jnp.int32)
            return update(state, *self._pieces(shifts, ends, numbers))

        return lax.fori_loop(0, -(-ends[-1] // size), for_tile, state)

    def _extents(self, lines: Array, wanted: Any) -> tuple[Array, Array]:
        """With their pieces laid end to end: how far each line has moved, and where it ends."""
        first = take(self.starts, lines)
        counts = jnp.where(wanted, take(self.starts, lines + 1) - first, 0)
        ends = jnp.cumsum(counts, dtype=jnp.int32)
        return first + counts - ends, ends

    def _pieces(self, shifts: Array, ends: Array, numbers: Array) -> tuple[Array, Array, Array]:
        which = jnp.searchsorted(ends[:-1], numbers, "right", method="scan_unrolled")
        real = numbers < ends[-1]
        pieces = jnp.where(real, take(shifts, which) + numbers, 0)
        values = jnp.where(real[:, None], take(self.values, pieces), 0)
        return which, take(self.places, pieces), values


def take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _plain_times(lines: Lines, vectors: Array) -> Array:
    """Lanes go in groups, each laid out so that a gather reads one short run of memory."""
    flat = vectors.reshape(-1, vectors.shape[-1])
    size = min(len(flat), lines.lanes_at_once)
    groups = jnp.pad(flat, ((0, -len(flat) % size), (0, 0))).reshape(-1, size, flat.shape[1])

    def for_group(group: Array) -> Array:
        # XLA would only relabel the axes of a matrix, but a vector it must write out.
        return lines.times_table(lax.optimization_barrier(group.T.ravel()).reshape(-1, size)).T

    found = lax.map(for_group, groups)
    return found.reshape(-1, len(lines))[: len(flat)].reshape(*vectors.shape[:-1], len(lines))


_batched_times = custom_vmap(_plain_times)


@_batched_times.def_vmap
def _as_more_lanes(_: int, batched: list[Any], lines: Lines, vectors: Array) -> tuple[Array, bool]:
    """Left to itself, `vmap` would gather each lane's numbers one at a time."""
    if not any(jax.tree.leaves(batched[0])):
        return _batched_times(lines, vectors), True
    axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
    return jax.vmap(_plain_times, axes)(lines, vectors), True


@jax.custom_jvp
def _times(lines: Lines, vectors: Array) -> Array:
    return _batched_times(lines, vectors)


@_times.defjvp
def _times_tangent(given: tuple[Lines, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    """`custom_vmap` has no reverse mode. The matrix itself is never differentiated."""
    return _times(*given), _plain_times(given[0], tangents[1])
