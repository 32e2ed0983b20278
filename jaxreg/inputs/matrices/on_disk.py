"""An array that is only ever sliced by rows: a memory map, or one of zarr or h5py."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from jaxreg._runtime import AnyArray, even_share, hardware
from jaxreg._runtime.feeding import Supplier
from jaxreg.design import Streamed
from jaxreg.inputs.arrays import as_real, check_finite
from jaxreg.inputs.centring import SMALLEST, check_sizes, median_row, sample_rows
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices.base import Matrix, Order
from jaxreg.inputs.matrices.in_memory import InMemory
from jaxreg.inputs.placement import check_memory, to_device

# The centre comes from a few runs of rows, as each run may cost a whole chunk of the file.
SAMPLE_RUNS, RUN_ROWS = 7, 15


class OnDisk(Matrix):
    costs = Streamed.costs

    def whole(self) -> InMemory:
        n, p = self.shape
        check_memory(
            "This call reads X into memory, where it needs",
            n * p,
            "Only fit, fit_path, cross_validate and stability_selection read it block by block: "
            "outside jit, with folds that are refitted and a solver that uses all rows in a step.",
        )
        if isinstance(self.given, np.ndarray):
            return InMemory(as_real("X", self.given))
        blocks = [self._read(start, start + self._block_rows) for start in self._starts]
        return InMemory(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))

    def padded_shape(self, rounded: bool) -> tuple[int, int]:
        return len(self._starts) * self._block_rows, self.shape[1]

    def centre(self, weight: AnyArray) -> np.ndarray:
        runs = []
        for start in sample_rows(weight, SAMPLE_RUNS):
            runs.append(self._read(start, start + RUN_ROWS)[weight[start : start + RUN_ROWS] > 0])
        return median_row(np.concatenate(runs).astype(np.float64))

    def design(self, order: Order, container: Container) -> Streamed:
        self._order, self._passes, self._unchecked = order, 0, set(self._starts)
        self._sizes = np.zeros(self.shape[1])
        self._supplier = Supplier(self._block, (self._block_rows, self.shape[1]), self._fed_dtype)
        centre = to_device(order.centre, container)
        return Streamed(self._supplier.feed, centre, order.shape[0], order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> np.ndarray:
        eta = np.empty((*coef.shape[:-1], self.shape[0]))
        for start in self._starts:
            block = self._read(start, start + self._block_rows)
            check_finite("X", block, start)
            eta[..., start : start + len(block)] = coef @ block.astype(np.float64, copy=False).T
        return eta

    def _read(self, start: int, stop: int) -> np.ndarray:
        start, stop = int(start), int(min(stop, self.shape[0]))
        given: Any = self.given[start:stop]
        name = "X" if start == 0 else f"X[{start}:{stop}]"
        block = np.asarray(as_real(name, given.toarray() if issparse(given) else given))
        if block.shape != (stop - start, self.shape[1]):
            raise ValueError(
                f"X has shape {self.shape}, but X[{start}:{stop}] has shape {block.shape}. "
                "Pass an array that is sliced by rows, and do not change it during the call."
            )
        return block

    @cached_property
    def _fed_dtype(self) -> np.dtype:
        exact = np.can_cast(self._read(0, 1).dtype, np.float32)
        return np.dtype(np.float32 if exact else np.float64)

    @cached_property
    def _block_rows(self) -> int:
        """Whole chunks of the file where they are small enough, so that none is decoded twice."""
        n, p = self.shape
        most = max(hardware.for_array(None).read_bytes // (8 * p), 1)
        chunks = getattr(self.given, "chunks", None)
        chunk = chunks[0] if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1
        chunk = chunk if chunk <= 4 * most else 1
        return min(even_share(-(-n // chunk), most // chunk) * chunk, n)

    @property
    def _starts(self) -> range:
        return range(0, self.shape[0], self._block_rows)

    def _block(self, start: int) -> np.ndarray:
        """Called while a program runs. The last block is filled up with copies of a row."""
        block = self._read(start, start + self._block_rows)
        if start in self._unchecked:
            self._check(start, block)
        if self.on_read is not None:
            self.on_read(self._passes + 1, start + len(block), self.shape[0])
        self._passes += start == self._starts[-1]
        missing = self._block_rows - len(block)
        return np.pad(block, ((0, missing), (0, 0)), "edge") if missing else block

    def _check(self, start: int, block: np.ndarray) -> None:
        """On its first reading, so that checking costs no pass."""
        self._unchecked.discard(start)
        check_finite("X", block, start)
        if self._fed_dtype.itemsize == 8:  # Any float32 is of a safe size.
            live = self._order.weight[start : start + len(block)] > 0
            with np.errstate(over="ignore"):
                sizes = np.abs(block[live] - self._order.centre).max(0, initial=0)
            self._sizes = sizes = np.maximum(self._sizes, sizes)
            # A column that has been tiny so far may grow in the rows to come.
            sizes = np.maximum(sizes, SMALLEST) if self._unchecked else sizes
            check_sizes("X", sizes, self._order.names)
