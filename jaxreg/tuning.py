"""Block sizes and budgets, which follow the platform."""

import os
from dataclasses import dataclass

import jax
import jax.core

MEGABYTE = 2**20


@dataclass(frozen=True)
class Tuning:
    window: int  # Alphas that advance together when one model cannot serve the whole grid.
    block_bytes: int  # Of the temporaries in a pass over rows.
    folds_at_once: int  # Folds whose models are solved as one batch.
    threads: int  # Host threads, each driving its own share of the folds.
    steps_per_check: int  # Inner steps between tests of convergence.
    lane_bytes: int  # The budget for the state of all lanes in progress.


# Blocks stay in cache, and a fold's model is solved alone so that no fold waits for another.
CPU = Tuning(
    window=10,
    block_bytes=4 * MEGABYTE,
    folds_at_once=1,
    threads=min(os.cpu_count() or 1, 16),
    steps_per_check=1,
    lane_bytes=256 * MEGABYTE,
)
# Launches and round trips to the host dominate, so there are fewer and larger ones.
ACCELERATOR = Tuning(
    window=20,
    block_bytes=1024 * MEGABYTE,
    folds_at_once=16,
    threads=1,
    steps_per_check=8,
    lane_bytes=4096 * MEGABYTE,
)


def for_array(X: object) -> Tuning:
    """The settings for the device that holds `X`, or else for JAX's default one."""
    placed = isinstance(X, jax.Array) and not isinstance(X, jax.core.Tracer)
    platform = next(iter(X.devices())).platform if placed else jax.default_backend()  # pyright: ignore[reportAttributeAccessIssue]
    return CPU if platform == "cpu" else ACCELERATOR
