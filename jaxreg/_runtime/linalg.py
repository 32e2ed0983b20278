"""Factorizations and solves that `vmap` never hands to a CPU as a batch.

jaxlib splits a batch over its thread pool and waits, on a thread of that same pool. So a program
with as many independent batches as there are cores deadlocks. Here a CPU takes them in turn.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._runtime.arrays import dot, epsilon, safe_divide


def _in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    mapped = custom_vmap(lambda *arrays: function(*arrays))

    @mapped.def_vmap
    def batch(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        def for_item(index: Array) -> Any:
            return mapped(*(a[index] if b else a for a, b in zip(arrays, batched, strict=True)))

        together = jax.vmap(function, [0 if b else None for b in batched])
        found = lax.platform_dependent(
            cpu=lambda: lax.map(for_item, jnp.arange(size)), default=lambda: together(*arrays)
        )
        return found, jax.tree.map(lambda _: True, found)

    # `custom_vmap` has no reverse mode.
    differentiable = jax.custom_jvp(lambda *arrays: mapped(*arrays))
    differentiable.defjvp(partial(jax.jvp, function))
    return differentiable


cholesky = _in_turn(partial(jnp.linalg.cholesky, symmetrize_input=False))
eigh = _in_turn(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
inverse = _in_turn(jnp.linalg.inv)
qr = _in_turn(lambda matrix: tuple(jnp.linalg.qr(matrix)))
qr_triangle = _in_turn(partial(jnp.linalg.qr, mode="r"))
svd = _in_turn(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)))

cholesky_solve = _in_turn(lambda lower, right: jax.scipy.linalg.cho_solve((lower, True), right))
solve_lower = _in_turn(partial(jax.scipy.linalg.solve_triangular, lower=True))
solve_upper = _in_turn(jax.scipy.linalg.solve_triangular)


def pseudo_inverse(symmetric: Array, roundings: int | None = None) -> Array:
    """An eigenvalue within so many `roundings` of the largest is zero. None is ten a row."""
    values, vectors = eigh(symmetric)
    sizes, cutoff = jnp.abs(values), (roundings or 10 * len(values)) * epsilon(values)
    kept = jnp.where(sizes > cutoff * sizes.max(), sizes, 0)
    return dot(vectors * safe_divide(jnp.sign(values), kept)[None], vectors.T)
