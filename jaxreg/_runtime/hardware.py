"""Block sizes and budgets, which follow the platform."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.core

from jaxreg._runtime.limits import AMPLE, cores, total_memory

MEGABYTE = 2**20
LARGEST_SIDE = 2048  # Of a dense square matrix: the most that the memory promises allow.


def has_bfloat16_instructions(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    """Only Linux says: as `avx512_bf16` or `amx_bf16`, or on Arm as `bf16`."""
    if not cpuinfo.exists():
        return False
    with cpuinfo.open("rb") as lines:
        return b"bf16" in next((s for s in lines if s.startswith((b"flags", b"Features"))), b"")


@dataclass(frozen=True)
class Tuning:
    window: int  # Alphas that advance together when one model cannot serve the whole grid.
    block_bytes: int  # Of the temporaries in a pass over rows.
    folds_at_once: int  # Folds whose models are solved as one batch.
    threads: int  # Host threads, each driving its own share of the folds.
    steps_per_check: int  # The most inner steps between tests of convergence.
    loop_step: float  # One step of a loop of small kernels, in the units of `costs.py`.
    lane_bytes: int  # The budget for the state of all lanes in progress.
    sparse_lanes: int  # Lanes that share a sweep through a sparse matrix's entries.
    read_bytes: int  # Of a block of streamed rows, as float64.
    fast_bfloat16: bool  # Emulated products in it are slower than those in float32.
    fast_float64: bool  # Products in it run at half the rate of float32 or more.
    is_host: bool  # Otherwise data must be sent to it, and each test of a loop waits for the host.
    read_whole_bytes: int = 256 * MEGABYTE  # An array on disk that is no larger is not streamed.
    memory: int = field(default_factory=total_memory)  # Of the device.


# Blocks stay in cache, and a fold's model is solved alone so that no fold waits for another.
CPU = Tuning(
    window=10,
    block_bytes=4 * MEGABYTE,
    folds_at_once=1,
    threads=min(cores(), 16),
    steps_per_check=1,
    loop_step=1e6,
    lane_bytes=256 * MEGABYTE,
    sparse_lanes=8,
    read_bytes=32 * MEGABYTE,
    fast_bfloat16=has_bfloat16_instructions(),
    fast_float64=True,
    is_host=True,
)
# Launches and round trips to the host dominate, so there are fewer and larger ones. None of these
# is timed: `loop_step` supposes 50 microseconds for a round trip, and 40 TFLOP/s.
ACCELERATOR = Tuning(
    window=20,
    block_bytes=512 * MEGABYTE,
    folds_at_once=16,
    threads=1,
    steps_per_check=32,
    loop_step=2e9,
    lane_bytes=4096 * MEGABYTE,
    sparse_lanes=128,
    read_bytes=512 * MEGABYTE,
    fast_bfloat16=True,
    fast_float64=False,
    is_host=False,
    memory=AMPLE,
)
# The compute capabilities of P100, V100, A100, H100 and B200. Other cards take 32 or 64 times as
# long in float64 as in float32.
FAST_IN_FLOAT64 = "6.0", "7.0", "8.0", "9.0", "10.0"
LANE_SHARE, BLOCK_SHARE = 8, 64  # The budgets are at most the device's memory over these.


def for_card(memory: int, capability: str = "") -> Tuning:
    """`memory` is what JAX may use of the card's."""
    return replace(
        ACCELERATOR,
        memory=memory,
        lane_bytes=min(ACCELERATOR.lane_bytes, memory // LANE_SHARE),
        block_bytes=min(ACCELERATOR.block_bytes, memory // BLOCK_SHARE),
        read_bytes=min(ACCELERATOR.read_bytes, memory // BLOCK_SHARE),
        fast_float64=capability in FAST_IN_FLOAT64,
    )


def default_device() -> Any:
    config: Any = jax.config
    chosen = config.jax_default_device  # A device, the name of a platform, or None.
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def for_array(X: object) -> Tuning:
    """The settings for the device that holds `X`, or else for JAX's default one."""
    placed = isinstance(X, jax.Array) and not isinstance(X, jax.core.Tracer)
    device: Any = next(iter(X.sharding.addressable_devices)) if placed else default_device()  # pyright: ignore[reportAttributeAccessIssue]
    if device.platform == "cpu":
        return CPU
    limit = (device.memory_stats() or {}).get("bytes_limit", CPU.memory)
    return for_card(min(limit, ACCELERATOR.memory), getattr(device, "compute_capability", ""))
