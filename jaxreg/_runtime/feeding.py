"""Feed a compiled program with arrays that the host makes while it runs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime.settings import lenient
from jaxreg._runtime.threads import in_threads

T = TypeVar("T")

# A program gets a supplier's number as an argument, so that it serves any data of the same shape
# and keeps none of it alive.
_suppliers: WeakValueDictionary[int, "Supplier"] = WeakValueDictionary()
_numbers = itertools.count()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Feed:
    number: Any
    shape: tuple[int, ...] = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})

    def fetch(self, key: Array) -> Array:
        # As 32-bit words, since the callback's thread would round float64 to float32.
        words = (*self.shape, 2) if self.dtype.itemsize == 8 else self.shape
        like = jax.ShapeDtypeStruct(words, jnp.uint32)
        found = jax.pure_callback(
            partial(_supply, words), like, self.number, jnp.int32(key), vmap_method="sequential"
        )
        return lax.bitcast_convert_type(found, self.dtype)


class Supplier:
    """Must be kept for as long as its `feed` is in use."""

    def __init__(
        self, make: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        try:
            jax.local_devices(backend="cpu")
        except RuntimeError as error:
            raise RuntimeError(
                "X is too large to hold, and streaming it needs JAX's CPU backend, which "
                "JAX_PLATFORMS leaves out. Unset that variable, or set it to 'cuda,cpu'."
            ) from error
        self.make = make
        self.failure: BaseException | None = None
        _suppliers[number := next(_numbers)] = self
        self.feed = Feed(np.int32(number), shape, dtype)


@lenient()
def _supply(words: tuple[int, ...], number: Array, key: Array) -> np.ndarray:
    """An error cannot pass through a program, so it is kept, and the program runs out on zeros."""
    supplier = _suppliers[int(number)]
    if supplier.failure is None:
        try:
            made = np.ascontiguousarray(supplier.make(int(key)), supplier.feed.dtype)
            return made.view(np.uint32).reshape(words)
        except BaseException as error:
            supplier.failure = error
    return np.zeros(words, np.uint32)


def run_fed(run: Callable[[], T], arguments: Any) -> T:
    """Run a program. If it has feeds, raise their errors, and let Ctrl-C through."""
    if not _suppliers:
        return run()
    leaves = jax.tree.leaves(arguments, is_leaf=lambda node: isinstance(node, Feed))
    suppliers = [_suppliers[int(leaf.number)] for leaf in leaves if isinstance(leaf, Feed)]
    if not suppliers:
        return run()
    try:
        # Such a program holds the thread that calls it, which would then be deaf to signals.
        (result,) = in_threads(lambda job: job(), [run])
    except BaseException as error:
        for supplier in suppliers:
            supplier.failure = error
        raise
    for supplier in suppliers:
        if supplier.failure is not None:
            raise supplier.failure
    return result
