"""What every penalty provides, and what it may."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import AnyArray, is_concrete, pytree, static
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns, as_selection


class Structure(NamedTuple):
    """What a penalty offers the engine beyond `value` and `prox`."""

    l1: bool = False  # It is an elastic net, and may have weights on `|w|`.
    quadratic: bool = False  # It is an elastic net, and may have weights on `w^2`.
    block: int | None = None  # It is `Selective`, and its largest block has this many columns.
    of_lengths: bool = False  # It is an elastic net of the lengths of blocks.
    kinked: bool = False  # That net is known to have an L1 part.
    scored: bool = False  # It is `Scored`, so that most columns can be left out of a step.
    composite: bool = False  # It is convex, and all that shows its faces is its prox's Jacobian.
    matrix: bool = False  # It is `WithQuadratic`.
    closed: bool = False  # That quadratic term is all of it.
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
    def has_jacobian(self) -> bool:
        """Whether its prox is known to have one."""
        return self.is_net or self.scored or self.composite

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
    _follows_order: ClassVar[bool] = False  # So the indicator of gaps is no neighbour of a level.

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

    def on(self, columns: Any) -> "Penalty":
        """This penalty on some columns only: a name, a place, a list of those, or a slice."""
        return On(self, columns)

    def __add__(self, other: Any) -> "Penalty":
        """At one alpha. Only quadratic terms and constraints may share columns with others."""
        return Sum((self, other)) if hasattr(other, "prox") else NotImplemented

    def __radd__(self, other: Any) -> "Penalty":
        if isinstance(other, int) and other == 0:  # Where Python's `sum` begins.
            return self
        return Sum((other, self)) if hasattr(other, "prox") else NotImplemented

    @property
    def _responds_to_alpha(self) -> bool:
        return True

    @property
    def _constrains(self) -> bool:
        """Whether any of it holds even at an alpha of zero."""
        return not self._responds_to_alpha

    @property
    def _may_be_infinite(self) -> bool:
        """Whether any of it is a constraint, which has no gradient to follow."""
        return self._constrains

    def _top(self, gradient: Array) -> Array | None:
        """`alpha_max`, as a term of a sum."""
        return self.alpha_max(gradient)

    def _common_scales(self, scale: Array) -> Array:
        """What `standardize` multiplies the coefficients by, given their columns' spreads."""
        return scale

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


def by_position(penalty: Any, columns: Columns) -> Any:
    """As the user gave it, but with an entry for each column in place of names."""
    return penalty._by_position(columns) if isinstance(penalty, Penalty) else penalty


class _Composed(Penalty):
    """It has a value only once its columns are known, in the form from `inputs/model/sums.py`."""

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        raise TypeError(NEEDS_COLUMNS)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        raise TypeError(NEEDS_COLUMNS)


@pytree
class Sum(_Composed):
    terms: tuple[Any, ...]

    def _by_position(self, columns: Columns) -> "Sum":
        return Sum(tuple(by_position(own, columns) for own in self.terms))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


@pytree
class On(_Composed):
    penalty: Penalty
    columns: Any = static()
    placed: bool = static(default=False)  # They are places among the model's columns.

    def __post_init__(self) -> None:
        vars(self)["columns"] = as_selection(self.columns)

    def _by_position(self, columns: Columns) -> "On":
        if self.placed:
            return self
        places = columns.selected(
            type(self.penalty).__name__, self.columns, not self.penalty._follows_order
        )
        return On(self.penalty._by_position(columns.subset(places)), places, True)

    def __repr__(self) -> str:
        return f"{self.penalty!r}.on({list(self.columns)!r})"
