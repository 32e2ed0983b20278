"""Split data by rows over the devices of one host, or of many."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxreg._runtime import is_tracing
from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.arrays import as_real
from jaxreg.inputs.sharding import Layout, ShardedRows


@lenient()
def shard_rows(rows: Any, devices: Sequence[Any] | None = None) -> ShardedRows:
    """Mark an array to be split by rows over devices, however many rows there are.

    Pass the result as `X`, `y`, `sample_weight`, `offset` or `folds`. Results are NumPy float64.
    After `jax.distributed.initialize`, every process calls this with its own rows, and the result
    stands for all of them, in the order of the processes.

    Args:
        rows: A dense array of numbers. It is not copied until it is used.
        devices: None is all of `jax.devices()`.
    """
    check_not_forked()
    if is_tracing():
        raise TypeError("shard_rows does not work under jit. Pass in a sharded JAX array instead.")
    local = np.asarray(as_real("rows", rows))
    if local.ndim not in (1, 2):
        raise ValueError(f"rows has shape {local.shape}. Give an array of one or two dimensions.")
    devices = list(jax.devices() if devices is None else devices)
    if len(set(devices)) < max(len(devices), 1) or not set(map(type, devices)) <= {jax.Device}:
        raise ValueError(f"devices is {devices!r}. Give one or more of jax.devices(), once each.")
    devices.sort(key=lambda device: device.process_index)
    owners = {device.process_index for device in devices}
    if owners == {jax.process_index()}:
        counts = len(local) * (np.arange(jax.process_count()) == jax.process_index())
    elif len(owners) == jax.process_count():
        counts = _rows_of_each_process(local)
    else:
        raise ValueError("devices leaves out a process. Give this one's devices, or some of each.")
    first_row = int(counts[: jax.process_index()].sum())
    return ShardedRows(local, Layout.for_counts(devices, counts), first_row, rows)


def _rows_of_each_process(local: np.ndarray) -> np.ndarray:
    kind = f"{local.dtype.name} rows of shape {local.shape[1:]}"
    with jax.enable_x64(True):
        counts, kinds = np.asarray(
            process_allgather(np.array([len(local), crc32(kind.encode())]))
        ).T
    if len(set(kinds)) > 1:
        raise ValueError(
            f"This process has {kind}, and another does not. "
            "Give every process the same columns and the same dtype."
        )
    return counts
