"""An `X` that gives only its products: a SciPy `LinearOperator`, or a linear JAX function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, TypeGuard

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse.linalg import LinearOperator

from jaxreg._runtime import AnyArray, program, to_host
from jaxreg._runtime.settings import lenient
from jaxreg._runtime.snapshots import Snapshot, floats
from jaxreg.design import Implicit
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import is_count
from jaxreg.inputs.matrices.base import Matrix, Order

# A product is priced as that of a sparse matrix with so many for each row and column.
ENTRIES_PER_NUMBER = 8
_in_turn = Lock()  # An operator may keep buffers of its own.


@dataclass(frozen=True)
class LinearFunction:
    """What `linear_operator` returns."""

    function: Callable[[Array], Array]
    shape: tuple[int, int]


def is_operator(X: Any) -> TypeGuard[LinearOperator | LinearFunction]:
    return isinstance(X, LinearOperator | LinearFunction)


@lenient()
def linear_operator(function: Callable[[Array], Array], n_columns: int) -> LinearFunction:
    """An `X` whose product with the coefficients is `function(w)`. JAX gives its transpose.

    Args:
        function: Linear, from a vector of `n_columns` to one with a value for each row.
    """
    if not callable(function) or not is_count(n_columns) or n_columns < 1:
        raise TypeError(
            "linear_operator takes a JAX function of the coefficients, and their count. Pass a "
            "SciPy LinearOperator as X itself."
        )
    shape = getattr(jax.eval_shape(lambda w: function(w), floats(n_columns)), "shape", None)
    if shape is None or len(shape) != 1:
        raise ValueError(
            f"function returned shape {shape}. It must return one vector, with a value for each "
            "row: reshape and ravel within it."
        )
    return LinearFunction(function, (shape[0], int(n_columns)))


@dataclass(frozen=True)
class _InJax:
    function: Snapshot
    shape: tuple[int, int]

    def times(self, coef: Array) -> Array:
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return self.function(coef.astype(float))

    def transposed_times(self, rows: Array) -> Array:
        return jax.vjp(self.times, jnp.zeros(self.shape[1]))[1](rows.astype(float))[0]


@dataclass(frozen=True)
class _OnHost:
    operator: Any
    shape: tuple[int, int]

    def times(self, coef: Array) -> Array:
        return self._linear(coef, False)

    def transposed_times(self, rows: Array) -> Array:
        return self._linear(rows, True)

    def _linear(self, vector: Array, transposed: bool) -> Array:
        """A linear solve is JAX's public way to state a transpose. It needs one length for both."""

        def call(transposed: bool, _: Any, padded: Array) -> Array:
            rows, columns = self.shape[::-1] if transposed else self.shape
            # As 32-bit words, since the callback's thread would round float64 to float32.
            words = lax.bitcast_convert_type(padded[:columns], jnp.uint32).reshape(columns, -1)
            like = jax.ShapeDtypeStruct((rows, words.shape[1]), jnp.uint32)
            found = jax.pure_callback(
                partial(self._product, transposed), like, words, vmap_method="expand_dims"
            )
            found = lax.bitcast_convert_type(
                found if words.shape[1] > 1 else found[:, 0], padded.dtype
            )
            return jnp.pad(found, (0, len(padded) - rows))

        padded = jnp.pad(vector, (0, max(self.shape) - len(vector)))
        found = lax.custom_linear_solve(
            lambda same: same, padded, partial(call, transposed), partial(call, not transposed)
        )
        return found[: self.shape[transposed]]

    @lenient()
    def _product(self, transposed: bool, words: Any) -> np.ndarray:
        words = np.ascontiguousarray(words)
        dtype = np.dtype(f"float{32 * words.shape[-1]}")
        found = self.on_host(words.view(dtype)[..., 0], transposed)
        return np.ascontiguousarray(found, dtype)[..., None].view(np.uint32)

    def on_host(self, vectors: np.ndarray, transposed: bool) -> np.ndarray:
        """One vector at a time, as a `matvec` is often written for nothing else."""
        flat = np.array(vectors.reshape(-1, vectors.shape[-1]), np.float64)
        with _in_turn:
            found = [
                np.array((self.operator.rmatvec if transposed else self.operator.matvec)(own))
                for own in flat
            ]
        return np.reshape(found, (*vectors.shape[:-1], -1))


class Operator(Matrix):
    costs = Implicit.costs
    has_entries = False

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.entries = ENTRIES_PER_NUMBER * sum(self.shape)
        if isinstance(given, LinearFunction):
            self._products = _InJax(Snapshot(given.function, floats(self.shape[1])), self.shape)
            _check_function(self._products)
        else:
            self._products = _OnHost(given, self.shape)
            _check_operator(self._products)

    def nearer_to_zero(self) -> tuple["Operator", AnyArray]:
        return self, np.zeros(self.shape[1])

    def padded_shape(self, rounded: bool) -> tuple[int, int]:
        return self.shape

    def centre(self, weight: AnyArray) -> np.ndarray:
        return np.zeros(self.shape[1])

    def design(self, order: Order, container: Container) -> Implicit:
        return Implicit(self._products, order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        return _product(Implicit(self._products, 0), coef)


@program()
def _product(X: Implicit, coef: AnyArray) -> Array:
    return X.times(coef)


def _probes(size: int) -> np.ndarray:
    """The third is a combination of the other two."""
    two = np.random.default_rng(0).normal(size=(2, size))
    return np.vstack([two, 3 * two[0] - two[1]])


def _check_function(products: _InJax) -> None:
    traced, wanted = products.function.traced, floats().dtype
    if traced is None or traced.out_avals[0].dtype != wanted:  # pyright: ignore[reportAttributeAccessIssue]
        raise TypeError(
            f"The function in X must take a vector of {wanted}, and return real numbers of that "
            "type. Cast its constants to w.dtype, and take the real part of an FFT."
        )
    if not products.function.tracers:
        with jax.core.eval_context():
            found = to_host(
                _product(Implicit(products, 0), _probes(products.shape[1]).astype(wanted))
            )
        _check_linear(np.asarray(found))


def _check_operator(products: _OnHost) -> None:
    coef, rows = _probes(products.shape[1]), _probes(products.shape[0])[1]
    try:
        found, back = products.on_host(coef, False), products.on_host(rows, True)
    except NotImplementedError as error:
        raise TypeError("X is a LinearOperator without rmatvec. Give it its transpose.") from error
    if found.dtype != np.float64 or back.dtype != np.float64:
        raise TypeError(
            f"X is a LinearOperator whose products are {found.dtype} and {back.dtype}. They must "
            "be float64: compute in that, and take the real part of an FFT."
        )
    _check_linear(found)
    if not abs(found[0] @ rows - coef[0] @ back) <= 1e-8 * np.linalg.norm(
        found[0]
    ) * np.linalg.norm(rows):
        raise ValueError(
            "The rmatvec of X is not the transpose of its matvec. Correct it: that of a "
            "convolution is a correlation."
        )


def _check_linear(found: np.ndarray) -> None:
    slack = np.finfo(found.dtype).eps ** 0.5 * np.abs(found).max()
    if not np.all(np.abs(found[2] - 3 * found[0] + found[1]) <= slack) or np.isinf(slack):
        raise ValueError(
            "X is an operator whose products are not linear, or not finite. Pass a constant term "
            "as offset, and fit any other model with jaxreg.minimize."
        )
