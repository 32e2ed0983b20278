"""What every penalty provides, and what it may."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete
from jaxreg.penalties.columns import Columns


class Structure(NamedTuple):
    """What a penalty offers the engine beyond `value` and `prox`."""

    l1: bool = False  # It is an elastic net, and may have weights on `|w|`.
    quadratic: bool = False  # It is an elastic net, and may have weights on `w^2`.
    block: int | None = None  # It is `Selective`, and its largest block has this many columns.
    of_lengths: bool = False  # It is an elastic net of the lengths of blocks.
    kinked: bool = False  # That net is known to have an L1 part.
    free: tuple[int, ...] | None = ()  # The unpenalized columns; None if the factors are traced.

    @property
    def is_net(self) -> bool:
        return self.l1 or self.quadratic

    @property
    def is_lasso(self) -> bool:
        return self.l1 and not self.quadratic

    @property
    def is_ridge(self) -> bool:
        return self.quadratic and not self.l1

    @property
    def free_columns(self) -> np.ndarray:
        """Those that are known to be."""
        return np.array(self.free or (), int)


class Penalty(ABC):
    """A penalty on a vector of coefficients. Only `value` and `prox` are required.

    The rest is optional, and each part unlocks something:

    - `separable`: it is a sum over columns, and `prox` takes a step for each. The solver can then
      even out the columns' scales.
    - `convex`: with `separable`, bounds can be met exactly.
    - `smooth`: `value` has a gradient everywhere, as `GradientDescent` and `LBFGS` need.
    - `alpha_max`: a default grid of alphas.
    - `conjugate`: a finite `gap`.
    - `check`: errors about its own parameters, before anything is compiled.
    """

    separable: ClassVar[bool] = False
    convex: ClassVar[bool] = False
    smooth: ClassVar[bool] = False

    @abstractmethod
    def value(self, w: Array, alpha: ArrayLike) -> Array:
        """The penalty at `w`, alpha included."""

    @abstractmethod
    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        """The `u` that minimizes `value(u, alpha) + sum((u - w)^2 / (2 * step))`."""

    def alpha_max(self, gradient: Array) -> Array | None:
        """The largest useful alpha, given the gradient of the mean loss at `w = 0`."""
        return None

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        """The greatest `slope @ w - value(w, alpha)` over all `w`, which may be infinite."""
        return None

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        """A default grid's largest alpha and its ratio, where those depend on the columns' scales.

        `curvature` is the diagonal of the mean loss's Hessian at `w = 0`.
        """
        return None

    def _penalized(self, n_columns: int) -> AnyArray:
        """For each column, false if its factor is zero."""
        return np.ones(n_columns, bool)

    def _shrunk(self, n_columns: int) -> AnyArray:
        """For each column, false if a shift of all its source's levels would cost nothing."""
        return self._penalized(n_columns)

    def _by_position(self, columns: Columns) -> "Penalty":
        """With an entry for each of the `columns`, in place of names."""
        return self

    def _structure(self, n_columns: int) -> Structure:
        if not is_concrete(penalized := self._penalized(n_columns)):
            return Structure(free=None)
        return Structure(free=tuple(np.flatnonzero(~penalized).tolist()))

    @property
    def _longest_step(self) -> ArrayLike:
        """Up to this step, the fixed points of `prox` are all the stationary points."""
        return np.inf

    def _take(self, columns: Array) -> Self:
        """On some of the columns, the rest being zero, if it has one leaf or one for each."""
        return jax.tree.map(lambda leaf: leaf[columns] if leaf.ndim else leaf, self)

    def _even_out(self, spread: Array) -> Array:
        """`spread`, made constant within each block of coefficients that must share a step.

        If this is overridden, `prox` must take a step for each coefficient as well as one for all.
        """
        return spread if self.separable else jnp.full_like(spread, jnp.sqrt(jnp.mean(spread**2)))

    @property
    def _takes_many_steps(self) -> bool:
        return self.separable or type(self)._even_out is not Penalty._even_out

    @property
    def _takes_any_steps(self) -> bool:
        """Whether `prox` is exact with a step for each coefficient, however they differ."""
        return self.separable

    def check(self, n_columns: int) -> None:
        """Raise a `ValueError` if the parameters are invalid. Not called when they are traced."""
        return None
