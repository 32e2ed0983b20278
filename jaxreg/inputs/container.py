"""`X` decides the kind of array that results come back in, and the precision of the work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, get_abstract_mesh

from jaxreg._runtime import is_tracing, to_host
from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.sharding import Layout, put, row_axes

T = TypeVar("T")


@contextmanager
def _naming_remedies() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(
            "The device ran out of memory. Free other arrays and processes on it, or ask for fewer "
            "alphas. Pass a large X as a NumPy array, which is streamed if it does not fit. JAX "
            "uses 75% of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION gives another share."
        ) from error


@dataclass(frozen=True)
class Container:
    traced: bool
    dtype: np.dtype  # Of the results.
    working_dtype: np.dtype
    device: Any = None  # Of the work. None for NumPy, and under a trace.
    home: Any = None  # Of the results: that device, or all that hold a part of `X`.
    layout: Layout | None = None  # Takes the place of `device` when the work is spread.

    @classmethod
    def of(cls, X: object) -> Self:
        """Must be called before `scope` is entered, as it reads the user's own x64 flag."""
        check_not_forked()
        traced, default = is_tracing(), np.dtype(jnp.result_type(float))
        working = default if traced else np.dtype(np.float64)
        if not isinstance(X, jax.Array):
            return cls(traced, working, working)
        dtype = default
        if jnp.issubdtype(X.dtype, jnp.floating) and X.dtype.itemsize <= 4:
            dtype = np.dtype(np.float32)
        if traced:
            return cls(traced, dtype, working)
        device = min(X.sharding.addressable_devices, key=lambda device: device.id)
        home = NamedSharding(X.sharding.mesh, PartitionSpec()) if row_axes(X) else device  # pyright: ignore[reportAttributeAccessIssue]
        return cls(traced, dtype, working, device, home)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """No strict settings for this thread, and unless it is tracing, float64 and no mesh."""
        with _naming_remedies(), lenient(), ExitStack() as stack:
            if not self.traced:
                stack.enter_context(jax.enable_x64(True))
                if not get_abstract_mesh().empty:
                    stack.enter_context(jax.set_mesh(None))  # pyright: ignore[reportArgumentType]
            yield

    def local(self, tree: T) -> T:
        """Where the caller can work on it: on the host, unless it is tracing."""
        return tree if self.traced else to_host(tree)

    def deliver(self, tree: T) -> T:
        def convert(leaf: Any) -> Any:
            kind = leaf.dtype.kind
            dtype = self.dtype if kind == "f" else np.int32 if kind == "i" else leaf.dtype
            if self.traced:
                return jnp.asarray(leaf, dtype)
            on_host = np.array(leaf, dtype)
            return on_host[()] if self.home is None else put(on_host, self.home)

        return jax.tree.map(convert, self.local(tree))
