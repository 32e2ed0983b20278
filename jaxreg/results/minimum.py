"""The result of `minimize`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import ARRAY_TYPES, pytree
from jaxreg.results import tables
from jaxreg.results.base import Indexed
from jaxreg.results.summaries import span, tally


@pytree
class Minimum(Indexed):
    """What `minimize` found. For a grid, every array has a leading axis of alphas.

    `found[i]` indexes that axis. `table()` has a row for each alpha and array of `params`.

    Attributes:
        params: With the structure of the start.
        alpha: The strength of the penalty.
        objective: The cost plus the penalty.
        converged: `residual` is within `tol`. Unless the cost is convex, the minimum may be local.
        residual: The length of the objective's slope, as a share of the cost's slope at zero or
            between zero and `params`, whichever is steeper.
        n_iter: The solver's steps.
        aux: With `has_aux`, what the cost returns beside its value, at `params`.
    """

    params: Any
    alpha: Array
    objective: Array
    converged: Array
    residual: Array
    n_iter: Array
    aux: Any = None

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.alpha.shape

    def _columns(self) -> tables.Columns:
        shape, size = self._shape, self.alpha.size
        arrays = {
            jax.tree_util.keystr(path): np.asarray(leaf).reshape(size, -1)
            for path, leaf in jax.tree.leaves_with_path(self.params)
            if isinstance(leaf, ARRAY_TYPES) and jnp.issubdtype(leaf.dtype, jnp.floating)
        }
        by_lane = tables.places(["batch"] * (len(shape) - 1) + ["alpha"] * bool(shape), shape)
        for name in "alpha", "objective", "converged":
            by_lane[name] = np.ravel(getattr(self, name))
        return {name: np.repeat(values, len(arrays)) for name, values in by_lane.items()} | {
            "parameter": np.tile(np.array(list(arrays), object), size),
            "size": np.tile([leaf.shape[1] for leaf in arrays.values()], size),
            "nonzero": np.stack([np.count_nonzero(leaf, 1) for leaf in arrays.values()], 1).ravel(),
        }

    def _facts(self) -> dict[str, str]:
        return {
            **({"shape": str(self._shape)} if self._shape else {}),
            "alpha": span(self.alpha, ".4g"),
            "objective": span(self.objective, ".6g"),
            "converged": tally(self.converged),
            "residual": span(self.residual, ".1e"),
        }

    def __repr__(self) -> str:
        return self._text()
