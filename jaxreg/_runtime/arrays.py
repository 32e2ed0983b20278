"""Small operations on arrays and on pytrees of them, on the host or under a trace."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")


# NumPy on the host, or JAX on a device or under a trace.
AnyArray = Any
ARRAY_TYPES = np.ndarray | np.generic | Array
MAX_NEWTON_STEPS = 60  # A guard on scalar Newton iterations that cannot overshoot, and take few.


def dot(a: Array, b: Array) -> Array:
    """A matrix product in full precision, where a GPU would otherwise use TF32."""
    return jnp.matmul(a, b, precision="highest")


def is_concrete(*trees: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_key(value: Any) -> bool:
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def namespace(*trees: Any) -> ModuleType:
    """NumPy unless a JAX array is among the leaves, as each eager JAX operation compiles."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def to_host(tree: T) -> T:
    """Concrete leaves as NumPy arrays. Waiting first lets Ctrl-C through; copying does not."""
    on_device = namespace(tree) is jnp and is_concrete(tree)
    return jax.device_get(jax.block_until_ready(tree)) if on_device else tree


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`. Equal parts share their programs."""
    return -(-total // -(-total // max(most, 1)))


def padded_rows(total: int, size: int) -> np.ndarray:
    """The numbers under `total` in rows of `size`. The last of them fills up the last row."""
    return np.minimum(np.arange(0, total, size)[:, None] + np.arange(size), total - 1)


def epsilon(array: AnyArray) -> float:
    return float(jnp.finfo(array.dtype).eps)


def moderate(*values: AnyArray) -> AnyArray:
    """Where each of them is so small that any two have a finite product."""
    return reduce(operator.and_, (abs(a) < float(jnp.finfo(a.dtype).max) ** 0.45 for a in values))


def single_precision(tree: T) -> T:
    def rounded(leaf: Array) -> Array:
        return leaf.astype(jnp.float32) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(rounded, tree)


def safe_divide(top: Array | float, bottom: Array, otherwise: Array | float = 0.0) -> Array:
    """`top / bottom` where `bottom` is positive, with no NaN in the value or its gradient."""
    positive = bottom > 0
    return jnp.where(positive, top / jnp.where(positive, bottom, 1), otherwise)


def safe_sqrt(squares: Array) -> Array:
    """With a derivative of zero at zero."""
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def sums(*terms: Array) -> tuple[Array, ...]:
    """Each over its last axis. As one reduction, no term is written out: several times faster."""
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return jax.lax.reduce(terms, zeros, partial(jax.tree.map, jax.lax.add), (terms[0].ndim - 1,))


def select(condition: Array, chosen: T, other: T) -> T:
    """`jnp.where` over two pytrees, with `condition` along the leading axes of each leaf."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(where, chosen, other)


@jax.custom_jvp
def with_derivatives(value: Any, stand_in: Any) -> Any:
    """`value`, with every derivative of `stand_in`, which `jit` drops unless one is asked for."""
    return value


@with_derivatives.defjvp
def _(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    return with_derivatives(*primals), tangents[1]


def run_if(condition: Array, compute: Callable[[], T], otherwise: T) -> T:
    """Like `lax.cond`, but under `vmap` it costs nothing when no lane needs `compute`."""
    state = (condition, otherwise)
    return jax.lax.while_loop(lambda s: s[0], lambda _: (jnp.array(False), compute()), state)[1]


def pick(tree: T, index: Any) -> T:
    """`leaf[index]` for each leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def spread_of(variance: Array) -> Array:
    """The standard deviation, or one for a constant column."""
    return jnp.sqrt(jnp.where(variance > 0, variance, 1))
