"""A quadratic penalty, alone or added to another.

The engine counts the quadratic term with the loss, and takes only the other's prox. Elsewhere the
prox of their sum is the fixed point of a proximal gradient step, which accelerated steps reach at
a linear rate (Nesterov, 2004).
"""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.sparse.linalg import cg, gmres
from jax.typing import ArrayLike
from scipy.sparse import issparse

from jaxreg._runtime import AnyArray, epsilon, linalg, pytree, safe_divide
from jaxreg.penalties.base import Penalty, Structure
from jaxreg.penalties.columns import Columns
from jaxreg.penalties.selective import Shorthand, as_numbers
from jaxreg.penalties.structured import matrices
from jaxreg.penalties.structured.matrices import Entries, Symmetric

# As on ridge's default grid: the most that is left at its top, and the least shrinkage at its end.
STIFFEST_SHARE, SOFTEST_SHARE = 1e-2, 1e-4
MOST_PROX_STEPS = 100_000


@pytree
class Quadratic(Shorthand):
    """`alpha * w @ matrix @ w / 2`, for smooth effects and for priors on a graph.

    Args:
        matrix: Symmetric and positive semi-definite, with a row for each column of `X`. It may be
            sparse and singular. A data frame applies to the columns that it names.
    """

    matrix: Any

    convex: ClassVar[bool] = True
    smooth: ClassVar[bool] = True
    _follows_order: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if issparse(self.matrix) or hasattr(self.matrix, "n_sparse"):
            vars(self)["matrix"] = Entries.of(self.matrix)
        elif isinstance(self.matrix, list | tuple):
            vars(self)["matrix"] = as_numbers("matrix", self.matrix)

    def _by_position(self, columns: Columns) -> Penalty:
        if isinstance(self.matrix, Entries) or not hasattr(self.matrix, "columns"):
            return self
        plain = Quadratic(self.matrix.to_numpy())
        return (
            plain
            if columns.names is None
            else plain.on(list(self.matrix.columns))._by_position(columns)
        )

    def _checked(self, n_columns: int) -> Symmetric:
        matrix = self.matrix
        if isinstance(matrix, Entries):
            matrix = replace(matrix, values=as_numbers("matrix", matrix.values))
        else:
            matrix = as_numbers("matrix", matrix)
        if matrix.shape != (n_columns, n_columns):
            raise ValueError(
                f"Quadratic's matrix has shape {matrix.shape}, but there are {n_columns} columns. "
                "Give it a row and a column for each, or say which it is for: "
                "Quadratic(matrix).on(columns)."
            )
        matrices.check_semidefinite(matrix)
        return matrix

    def _in_full(self, n_columns: int) -> "WithQuadratic":
        return WithQuadratic(
            matrices.summed([(self._checked(n_columns), np.arange(n_columns))], n_columns)
        )


def _of_rest(trait: str, alone: bool) -> property:
    return property(lambda self: alone if self.rest is None else getattr(self.rest, trait))


@pytree
class WithQuadratic(Penalty):
    matrix: Symmetric
    rest: Penalty | None = None

    convex: ClassVar[Any] = _of_rest("convex", True)
    smooth: ClassVar[Any] = _of_rest("smooth", True)
    _constrains: ClassVar[Any] = _of_rest("_constrains", False)
    _may_be_infinite: ClassVar[Any] = _of_rest("_may_be_infinite", False)

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        own = jnp.sum(w * matrices.careful_times(self.matrix, w)) / 2 * alpha
        return own if self.rest is None else own + self.rest.value(w, alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        strength, matrix = jnp.multiply(step, alpha), self.matrix

        def stiffened(u: Array) -> Array:
            return u + strength * matrices.times(matrix, u)

        if (rest := self.rest) is None and isinstance(matrix, Entries):
            return cg(stiffened, w, tol=epsilon(w) ** 0.8)[0]
        if rest is None:
            return linalg.cholesky_solve(
                linalg.cholesky(jnp.eye(len(w), dtype=w.dtype) + strength * matrix), w
            )
        bound = lax.stop_gradient(1 + strength * matrices.largest_row_sum(matrix))

        def descended(u: Array) -> Array:
            return rest.prox(u - (stiffened(u) - w) / bound, step / bound, alpha)

        def accelerated(residual: Any, start: Array) -> Array:
            def onward(state: tuple[Array, ...]) -> tuple[Array, ...]:
                u, before, _, count = state
                ahead = u + (1 - 2 / (1 + jnp.sqrt(bound))) * (u - before)
                after = ahead - residual(ahead)
                moves = jnp.max(jnp.abs(after - ahead)) > 4 * epsilon(u) * jnp.max(jnp.abs(after))
                return after, u, moves & (count < MOST_PROX_STEPS), count + 1

            return lax.while_loop(
                lambda s: s[2], onward, (start, start, jnp.array(True), jnp.array(0))
            )[0]

        def by_gmres(times: Any, right: Array) -> Array:
            return gmres(times, right, tol=epsilon(right) ** 0.75, restart=min(len(right), 50))[0]

        def inverse(jacobian: Any, right: Array) -> Array:
            return lax.custom_linear_solve(jacobian, right, by_gmres, by_gmres)

        return descended(lax.custom_root(lambda u: u - descended(u), w, accelerated, inverse))

    @property
    def _grid_is_its_own(self) -> bool:
        """Otherwise the grid is that of `rest`, as the quadratic term has no slope at zero."""
        return self.rest is None or not self.rest._responds_to_alpha

    def alpha_max(self, gradient: Array) -> Array | None:
        if self.rest is None or self._grid_is_its_own:
            return self._spanning(jnp.ones_like(gradient))[0]
        return self.rest._top(gradient)

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        if self.rest is None or self._grid_is_its_own:
            return self._spanning(curvature)
        return self.rest._grid_ends(gradient, curvature)

    def _spanning(self, curvature: Array) -> tuple[Array, Array]:
        """From shrinking the softest direction that it penalizes, to sparing the stiffest."""
        matrix = lax.stop_gradient(self.matrix)
        if matrix.shape[0] > matrices.LARGEST_SIDE:  # As for the Laplacian of a square lattice.
            largest = matrices.largest_row_sum(matrix)
            least = largest / len(curvature)
        else:
            values = linalg.eigh(matrix)[0]
            largest = values[-1]
            least = jnp.min(values, where=values > 64 * epsilon(values) * largest, initial=largest)
        curvature = jnp.where(matrices.diagonal(matrix) > 0, curvature, 0)
        top = safe_divide(curvature.sum(), STIFFEST_SHARE * least)
        weakest = jnp.min(curvature, where=curvature > 0, initial=curvature.max())
        return top, safe_divide(SOFTEST_SHARE * weakest, largest * top, SOFTEST_SHARE)

    def _penalized(self, n_columns: int) -> AnyArray:
        own = matrices.diagonal(self.matrix) != 0
        return own if self.rest is None else own | self.rest._penalized(n_columns)

    def _shrunk(self, n_columns: int) -> AnyArray:
        own = matrices.diagonal(self.matrix) != 0
        return own if self.rest is None else own | self.rest._shrunk(n_columns)

    def _common_scales(self, scale: Array) -> Array:
        return scale if self.rest is None else self.rest._common_scales(scale)

    def _structure(self, n_columns: int) -> Structure:
        rest, plain = self.rest, super()._structure(n_columns)
        composite = rest is not None and rest._structure(n_columns).has_jacobian and self.convex
        return plain._replace(matrix=True, composite=composite, closed=rest is None)
