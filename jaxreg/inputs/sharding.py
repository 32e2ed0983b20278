"""Which device holds which rows, and how arrays get there and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import wraps
from math import prod
from typing import Any, Self, cast

import jax
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import (
    AxisType,
    Mesh,
    NamedSharding,
    PartitionSpec,
    auto_axes,
    get_abstract_mesh,
    use_abstract_mesh,
)

from jaxreg._runtime import is_concrete, is_tracing, to_host
from jaxreg._runtime.programs.dispatch import F
from jaxreg._runtime.settings import lenient


def row_axes(X: object) -> tuple[str, ...]:
    """The axes of the mesh that the rows of a JAX array are split over, if any."""
    if not isinstance(X, Array) or not X.ndim:
        return ()
    sharding = X.sharding if is_concrete(X) else jax.typeof(X).sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty:
        return ()
    mesh, split = sharding.mesh, sharding.spec[0] if len(sharding.spec) else None
    if not is_concrete(X):
        # A trace does not tell how an array lies on the mesh, so its rows are split over all of it.
        # Under `vmap`, it is more likely the data sets that are spread.
        spread = mesh.are_all_axes_auto and mesh.size > 1 and not _is_batched(X)
        split = mesh.axis_names if spread and len(X) % mesh.size == 0 else None
    axes = () if split is None else (split,) if isinstance(split, str) else tuple(split)
    return axes if prod(mesh.shape[axis] for axis in axes) > 1 else ()


def _is_batched(X: Array) -> bool:
    """Whether `vmap` maps over it, which shows in that `vmap` asks for a rule."""
    asked, probe = [], custom_vmap(lambda values: values)

    @probe.def_vmap
    def _(size: int, batched: Sequence[bool], values: Array) -> tuple[Array, bool]:
        asked.append(size)
        return values, batched[0]

    probe(jax.lax.stop_gradient(X))
    return bool(asked)


def on_any_mesh(function: F) -> F:
    """Let a public function run under strict settings, and be traced on explicit mesh axes."""

    @wraps(function)
    @lenient()
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return function(*args, **kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs))
        traced = {place: leaf for place, leaf in enumerate(leaves) if not is_concrete(leaf)}
        meshes: Any = [jax.typeof(leaf).sharding.mesh for leaf in traced.values()]
        mesh = next((m for m in [*meshes, get_abstract_mesh()] if m.explicit_axes), None)
        if mesh is None:
            return function(*args, **kwargs)

        def of_traced(traced: dict[int, Array]) -> Any:
            given = [traced.get(place, leaf) for place, leaf in enumerate(leaves)]
            args, kwargs = structure.unflatten(given)
            return function(*args, **kwargs)

        with use_abstract_mesh(mesh):  # The axes are left to XLA.
            return auto_axes(of_traced, out_sharding=PartitionSpec())(traced)

    return cast(F, call)


@dataclass(frozen=True, eq=False)
class Layout:
    """Every device has the same number of slots. Those that hold no row have weight zero."""

    mesh: Any
    axes: tuple[str, ...]
    slots: np.ndarray  # Of each row, in rising order.
    n_slots: int

    @classmethod
    def of(cls, X: "Array | ShardedRows") -> "Layout":
        if isinstance(X, ShardedRows):
            return X._layout
        mesh: Any = (X.sharding if is_concrete(X) else jax.typeof(X).sharding).mesh  # pyright: ignore[reportAttributeAccessIssue]
        if is_concrete(X):
            mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
        return cls(mesh, row_axes(X), np.arange(len(X)), len(X))

    @classmethod
    def for_counts(cls, devices: Sequence[Any], counts: np.ndarray) -> Self:
        """Each process's `counts` of rows, dealt evenly to its own devices."""
        owners = np.array([device.process_index for device in devices])
        sizes = np.zeros(len(devices), int)
        for process, count in enumerate(counts):
            own = owners == process
            sizes[own] = np.diff(count * np.arange(own.sum() + 1) // max(own.sum(), 1))
        most = max(int(sizes.max()), 1)
        slots = np.flatnonzero(np.arange(most) < sizes[:, None])
        mesh = Mesh(np.array(devices), ("rows",), (AxisType.Auto,))
        return cls(mesh, ("rows",), slots, most * len(devices))

    @property
    def everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def adopt(self, X: "Array | ShardedRows") -> Array:
        """`X` on this mesh, with a row in every slot."""
        by_rows = NamedSharding(self.mesh, PartitionSpec(self.axes))
        if isinstance(X, Array):
            return jax.device_put(X, by_rows) if is_concrete(X) else X

        def for_device(index: Any) -> np.ndarray:
            start, stop, _ = index[0].indices(self.n_slots)
            first, last = np.searchsorted(self.slots, [start, stop]) - X._first_row
            block = np.zeros((stop - start, *X.shape[1:]), X.dtype.newbyteorder("="))
            block[: last - first] = X._local[first:last]
            return block

        return jax.make_array_from_callback((self.n_slots, *X.shape[1:]), by_rows, for_device)

    def spread(self, by_row: np.ndarray, fill: float | None) -> Array:
        """Rows are the last axis. Empty slots get `fill`, or else the values of a row."""

        def for_device(index: Any) -> np.ndarray:
            wanted = np.arange(*index[-1].indices(self.n_slots))
            rows = np.minimum(np.searchsorted(self.slots, wanted), len(self.slots) - 1)
            block = by_row[..., rows]
            if fill is not None:
                block[..., self.slots[rows] != wanted] = fill
            return block

        spec = PartitionSpec(*[None] * (by_row.ndim - 1), self.axes)
        shape = (*by_row.shape[:-1], self.n_slots)
        return jax.make_array_from_callback(shape, NamedSharding(self.mesh, spec), for_device)

    def collect(self, by_slot: Array) -> np.ndarray:
        """The reverse of `spread`, on every host."""
        return gather(by_slot)[..., self.slots]


def gather(array: "Array | np.ndarray | ShardedRows") -> np.ndarray:
    """All of an array, on every host. All hosts must call this together."""
    if isinstance(array, np.ndarray):
        return array
    with jax.enable_x64(True):
        if isinstance(array, Array):
            on_hand = array.is_fully_addressable or array.is_fully_replicated
            return to_host(array) if on_hand else process_allgather(array, tiled=True)  # pyright: ignore[reportReturnType]
        if not array._layout.mesh.is_multi_process:
            return np.asarray(array._local[:])
        return gather(array._layout.adopt(array))[array._layout.slots]


def put(array: Any, place: Any) -> Array:
    """`jax.device_put`, which for several hosts would first have them compare their arrays."""
    if isinstance(place, NamedSharding) and not isinstance(array, Array):
        return jax.make_array_from_callback(np.shape(array), place, lambda index: array[index])
    return jax.device_put(array, place)


class ShardedRows:
    """What `shard_rows` returns. `shape` counts the rows of all processes."""

    def __init__(self, local: Any, layout: Layout, first_row: int, given: Any) -> None:
        self._local, self._layout, self._first_row = local, layout, first_row
        self._given = given  # For its index and the names of its columns.
        self.shape: tuple[int, ...] = (len(layout.slots), *local.shape[1:])
        self.dtype: np.dtype = local.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"ShardedRows(shape={self.shape}, devices={self._layout.mesh.size})"
