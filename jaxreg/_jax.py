"""Small conventions for using JAX that every layer shares."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import reduce, wraps
from types import ModuleType
from typing import Any, TypeVar, cast, dataclass_transform

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._compiled import bounded_jit, make_room
from jaxreg._feeding import run_fed
from jaxreg._threads import end_if_abandoned

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# This release's older CPU code generator compiles in half the time. Later ones have dropped it.
COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else None
)

# NumPy on the host, or JAX on a device or under a trace.
AnyArray = Any


def static(**options: Any) -> Any:
    """A field of a `pytree` that is part of its structure, so a new value compiles anew."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that passes through `jit`, `vmap` and `grad`."""
    frozen = dataclass(frozen=True, eq=False, repr="__repr__" not in vars(cls))(cls)
    declared = fields(cast(Any, frozen))
    statics = [f.name for f in declared if f.metadata.get("static")]
    leaves = [f.name for f in declared if f.name not in statics]

    def flatten(tree: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(tree, name)) for name in leaves]
        return children, tuple(vars(tree)[name] for name in statics)

    def unflatten(fixed: tuple[Any, ...], children: Any) -> T:
        return frozen(**dict(zip(statics + leaves, (*fixed, *children), strict=True)))

    # Not `register_dataclass`: the structures of two of its classes with the same fields compare
    # equal, so `jit` now and then runs the program of one for the other.
    jax.tree_util.register_pytree_with_keys(frozen, flatten, unflatten)
    return frozen


def dot(a: Array, b: Array) -> Array:
    """A matrix product in full precision, where a GPU would otherwise use TF32."""
    return jnp.matmul(a, b, precision="highest")


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`, even with concrete arguments."""
    here = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return here != jax.extend.core.get_opaque_trace_state()


def program(**jit_options: Any) -> Callable[[F], F]:
    """`jax.jit`, for one of the blocks that a plain call runs from the host."""

    def decorate(function: F) -> F:
        nested = bounded_jit(function, **jit_options)
        alone = bounded_jit(function, compiler_options=COMPILER_OPTIONS, **jit_options)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            end_if_abandoned()
            make_room()
            if is_tracing():
                return nested(*args, **kwargs)
            return run_fed(lambda: alone(*args, **kwargs), args)

        call.nested = nested  # pyright: ignore[reportAttributeAccessIssue]
        return cast(F, call)

    return decorate


def is_concrete(*trees: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """NumPy unless a JAX array is among the leaves, as each eager JAX operation compiles."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def to_host(tree: T) -> T:
    """Concrete leaves as NumPy arrays. Waiting first lets Ctrl-C through; copying does not."""
    return jax.device_get(jax.block_until_ready(tree)) if is_concrete(tree) else tree


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`. Equal parts share their programs."""
    return -(-total // -(-total // max(most, 1)))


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


def select(condition: Array, chosen: T, other: T) -> T:
    """`jnp.where` over two pytrees, with `condition` along the leading axes of each leaf."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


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
