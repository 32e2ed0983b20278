"""What is common to the designs that store none of their zeros."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxreg._runtime import even_share, with_derivatives

MIN_DENSIFIED_ROWS = 32  # In a block, so that its products stay matrix products.


def densified_rows(shape: tuple[int, int], block_bytes: int) -> int:
    return even_share(shape[0], max(block_bytes // (8 * shape[1]), MIN_DENSIFIED_ROWS))


def with_room_for_triangle(X: Any) -> Any:
    """Each block is factored along with a triangle of all columns, so it should be no smaller."""
    return replace(X, block_bytes=max(X.block_bytes, 8 * X.shape[1] ** 2))


def slots_of(columns: Int[Array, " k"], p: int) -> Int[Array, " p"]:
    """Each column's position among `columns`, or `k` if it is not there."""
    k = len(columns)
    return jnp.full(p, k, jnp.int32).at[columns].set(jnp.arange(k, dtype=jnp.int32))


def weights_of_entries_and_zeros(
    over_entries: Callable[[Array], Array], weights: Array
) -> tuple[Array, Array]:
    """In each column. The second is a difference, so a count says when there are no zeros."""
    both = jnp.stack([weights, weights > 0])
    entries = over_entries(both)
    zeros, n_zeros = both.sum(-1, keepdims=True) - entries
    return entries[0], with_derivatives(jnp.where(n_zeros > 0, jnp.maximum(zeros, 0), 0), zeros)


def about_mean(gram: Array, sums: Array, weights: Array, mean: Array) -> Array:
    """From the weighted Gram matrix about zero, and the weighted `sums` of the columns."""
    across = jnp.outer(sums - weights.sum() * mean / 2, mean)
    return gram - across - across.T
