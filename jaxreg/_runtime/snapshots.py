"""Know a user's function by what it computes now.

`jit` knows a function by its identity, so it misses a change in any variable that the function
reads. Tracing shows those values, as the literals and constants of a jaxpr.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.tree_util import Partial

from jaxreg._runtime.arrays import is_concrete, is_key


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.result_type(float))


class Snapshot:
    """Calls `function`. Two are equal only if it computed the same when they were taken."""

    filled: Any = None  # The same function as a formula with its numbers, where that is known.

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.function, self.examples, self.x64 = function, examples, floats().dtype == np.float64
        self.traced = traced = _trace(function, examples)
        self.consts = [] if traced is None else [_copy(value) for value in traced.consts]
        self.tracers = tuple(value for value in self.consts if not is_concrete(value))
        self.digest: object = object()  # What cannot be traced here equals nothing.
        if traced is not None:
            # A custom derivative may read variables of its own.
            slopes = _trace(lambda *given: jax.linearize(function, *given)[1](*given), examples)
            self.digest = digest_of(f"{traced}{slopes}", constants([traced, slopes]))

    def __call__(self, *given: Any) -> Any:
        return self.function(*given)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.digest, self.function, *map(id, self.tracers)

    def has_changed(self) -> bool:
        with jax.enable_x64(self.x64):
            return self.traced is not None and Snapshot(self.function, *self.examples) != self

    def replay(self) -> "Replay":
        assert self.traced is not None
        consts = [value if is_concrete(value) else None for value in self.consts]
        return Replay(self.digest, name_of(self.function), self.traced.jaxpr, consts)


@dataclass(frozen=True)
class Replay:
    """What a function of rows computed at its snapshot. It holds none of that one's tracers."""

    digest: object
    name: str
    jaxpr: Jaxpr = field(compare=False, repr=False)
    consts: list[Any] = field(compare=False, repr=False)  # None in the place of a tracer.

    def given(self, values: tuple[Array, ...]) -> Self:
        """With these in the places of the tracers."""
        rest = iter(values)
        return replace(self, consts=[next(rest) if own is None else own for own in self.consts])

    def __call__(self, *by_row: Array) -> Array:
        kinds: list[Any] = [var.aval for var in (*self.jaxpr.constvars, *self.jaxpr.invars)]
        if any(own is None for own in self.consts):
            raise ValueError("This loss differs from fit to fit. Take it from one: fits[i].loss.")
        if kinds[-1].dtype.itemsize > floats().dtype.itemsize:
            raise ValueError(
                "The loss reads a variable that has changed since this model was fitted, and is "
                "known as it was only in float64. Call this outside jit, or fit again."
            )

        def run(*rows: Array) -> Array:
            given = zip((*self.consts, *rows), kinds, strict=True)
            values = [a if a.dtype == kind.dtype else a.astype(kind.dtype) for a, kind in given]
            (found,) = jax.core.eval_jaxpr(self.jaxpr, values[: -len(rows)], *values[-len(rows) :])
            return jnp.broadcast_to(found, rows[0].shape)

        first, *_ = arrays = jnp.broadcast_arrays(*by_row)
        found = jax.vmap(run)(*(a.reshape(-1, *kinds[-1].shape) for a in arrays))
        return found.reshape(first.shape).astype(jnp.result_type(first, float))


def of_optimizer(optimizer: Any, params: Any) -> Snapshot:
    """For one from optax, whose schedules are the user's functions."""
    return Snapshot(_first_update, Partial(optimizer.init), Partial(optimizer.update), params)


def _first_update(init: Callable[..., Any], update: Callable[..., Any], params: Any) -> Any:
    return update(params, init(params), params)


def name_of(function: Any) -> str:
    if isinstance(function, Snapshot | Replay):
        return function.name if isinstance(function, Replay) else name_of(function.function)
    return getattr(function, "__name__", type(function).__name__)


def _trace(function: Callable[..., Any], examples: tuple[Any, ...]) -> ClosedJaxpr | None:
    try:
        # A new function, since `make_jaxpr` too remembers those that it has seen.
        return jax.make_jaxpr(lambda *given: function(*given))(*examples)
    except Exception:  # If that matters, the real call raises it too.
        return None


def constants(tree: Any) -> Iterator[Any]:
    """Those of every jaxpr in it, at any depth."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Literal):
            yield leaf.val
        elif isinstance(leaf, Jaxpr | ClosedJaxpr):  # From jax 0.12 the two are one class.
            yield from getattr(leaf, "consts", ())
            leaf = getattr(leaf, "jaxpr", leaf)
            yield from constants([leaf.outvars, [(eqn.invars, eqn.params) for eqn in leaf.eqns]])


def digest_of(text: str, values: Iterator[Any]) -> bytes:
    digest = hashlib.sha256(text.encode())
    for value in filter(is_concrete, values):
        digest.update(np.asarray(_key_data(value)).tobytes())
    return digest.digest()


def _key_data(value: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.random.key_data(value) if is_key(value) else value


def _copy(value: Any) -> Any:
    """A NumPy array may be changed in place."""
    return value if isinstance(value, Array) else np.array(value)
