"""Hand JAX's own sparse matrices to the route for SciPy's."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array

from jaxreg._runtime import is_concrete, to_host
from jaxreg.inputs.arrays import is_jax_sparse
from jaxreg.inputs.placement import check_memory


def without_jax_sparse(X: Any) -> Any:
    """A SciPy array in place of one of `jax.experimental.sparse`. Any other `X` is as it was."""
    if not is_jax_sparse(X):
        return X
    from jax.experimental.sparse import BCOO, BCSR

    X = X.to_bcoo() if isinstance(X, BCSR) and is_concrete(X) else X
    if isinstance(X, BCOO) and is_concrete(X) and X.ndim == X.n_sparse == 2:
        values, places = to_host((X.data, X.indices))
        stored = np.all(np.asarray(places) < np.array(X.shape), 1)  # Padding lies outside it.
        # SciPy has no half precision.
        values = values.astype(np.result_type(values.dtype, np.float32))
        return coo_array((values[stored], tuple(places[stored].T)), X.shape)
    check_memory(
        "X is sparse, but traced or in a layout that is read as dense, which needs",
        int(np.prod(X.shape, dtype=object)),
        "Pass a SciPy matrix or a BCOO without batches, and under jit close over it.",
    )
    return X.todense()
