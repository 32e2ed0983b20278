"""A SciPy sparse matrix or array, of any format."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jaxreg._runtime import AnyArray, hardware, is_concrete
from jaxreg.design import Sparse
from jaxreg.design.lines import Lines
from jaxreg.inputs.arrays import as_real, not_finite
from jaxreg.inputs.centring import SAMPLE_ROWS, check_sizes, median_row, sample_rows
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices.base import Matrix, Order
from jaxreg.inputs.placement import to_device


class SparseMatrix(Matrix):
    costs = Sparse.costs

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        as_real("X", np.zeros(0, given.dtype))
        self._rows: Any = csr_array(given, copy=True)
        # Repeated entries add up in the matrix's own type, as they do in `toarray`.
        self._rows.sum_duplicates()
        self._rows = self._rows.astype(np.float64, copy=False)
        self._rows.eliminate_zeros()
        self.entries = int(self._rows.nnz)
        if (bad := np.flatnonzero(~np.isfinite(self._rows.data))).size:
            row = np.searchsorted(self._rows.indptr, bad[0], "right") - 1
            raise not_finite("X", self._rows.data[bad[0]], (row, self._rows.indices[bad[0]]))

    def nearer_to_zero(self) -> tuple["SparseMatrix", np.ndarray]:
        rows = self._rows.copy()
        anchors = np.clip(0, rows.min(0).toarray(), rows.max(0).toarray()).ravel()
        rows.data -= anchors[rows.indices]
        return SparseMatrix(rows), anchors

    def centre(self, weight: AnyArray) -> np.ndarray:
        """Zero but in columns that are mostly full, so a shift adds few entries."""
        sample = self._rows[sample_rows(self._known(weight), SAMPLE_ROWS)]
        centre, counts = np.zeros(self.shape[1]), np.bincount(sample.indices)
        full = np.flatnonzero(2 * counts > sample.shape[0])
        centre[full] = median_row(sample[:, full].toarray())
        return centre

    def design(self, order: Order, container: Container) -> Sparse:
        shift = csr_array(np.ones((self.shape[0], 1))) @ csr_array(order.centre[None])
        shifted, sizes = self._rows - shift, np.zeros(self.shape[1])
        live = np.repeat(self._known(order.weight) > 0, np.diff(shifted.indptr))
        np.maximum.at(sizes, shifted.indices[live], np.abs(shifted.data[live]))
        check_sizes("X", sizes)
        shifted.resize(order.shape)
        rows, columns = (_lines(part, container) for part in (shifted, shifted.tocsc()))
        return Sparse(rows, columns, order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        if container.traced:
            return _lines(self._rows, container).times(jnp.asarray(coef, container.working_dtype))
        return (self._rows @ coef.reshape(-1, self.shape[1]).T).T.reshape(*coef.shape[:-1], -1)

    def _known(self, weight: AnyArray) -> np.ndarray:
        return weight if is_concrete(weight) else np.ones(self.shape[0])


def _lines(compressed: Any, container: Container) -> Lines:
    return to_device(Lines.of(compressed, hardware.for_array(None).sparse_lanes), container)
