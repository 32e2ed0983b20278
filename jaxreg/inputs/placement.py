"""Put arrays where the work is done, and check beforehand that the results will fit."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.inputs.container import Container


def to_device(tree: Any, container: Container) -> Any:
    def convert(leaf: Any) -> Any:
        leaf = leaf if isinstance(leaf, jax.Array) else np.array(leaf)
        wrong = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype != container.working_dtype
        return leaf.astype(container.working_dtype) if wrong else leaf

    return jax.device_put(jax.tree.map(convert, tree), container.device)


def check_fits_in_memory(what: str, n_numbers: int, fewer: str) -> None:
    if hasattr(os, "sysconf"):
        size, memory = 8 * n_numbers, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if size > memory:
            raise ValueError(
                f"The result is too large: {what} alone need {size / 1e9:,.1f} GB of memory, and "
                f"this machine has {memory / 1e9:,.1f} GB. Ask for fewer {fewer}."
            )
