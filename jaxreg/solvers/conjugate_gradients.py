"""Preconditioned conjugate gradients for `A x = b` (Hestenes and Stiefel, 1952).

    t = r'M r / d'A d,        x <- x + t d,        r <- r - t A d,        d <- M r + beta d

`beta` is the ratio of the new `r'M r` to the old. Each step lowers `x'A x / 2 - b'x` by half of
`t r'M r`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import dot, safe_divide

Map = Callable[[Array], Array]


class Search(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # `r'M r`.
    gain: Array
    longest: Array  # Of `t`, and one: a lower bound on the inverse of the least eigenvalue.
    best: Array  # The `x` of the `least` size. On a singular system, later ones run away.
    least: Array
    n_steps: Array


def conjugate_gradients(
    times: Map,
    b: Array,
    unfinished: Callable[[Search], Array],
    precondition: Map = lambda r: r,
    convex: bool = True,
) -> Search:
    """If `convex`, negative curvature is rounding error, and no step is taken along it."""

    def step(search: Search) -> Search:
        product = times(search.direction)
        curvature = dot(search.direction, product)
        t = safe_divide(search.size, curvature) if convex else search.size / curvature
        x, residual = search.x + t * search.direction, search.residual - t * product
        size = dot(residual, steered := precondition(residual))
        direction = steered + size / search.size * search.direction
        seen = search.gain + t * search.size / 2, jnp.maximum(search.longest, t)
        best = jnp.where(size < search.least, x, search.best), jnp.fmin(size, search.least)
        return Search(x, residual, direction, size, *seen, *best, search.n_steps + 1)

    zeros, size = jnp.zeros_like(b), dot(b, steered := precondition(b))
    start = Search(zeros, b, steered, size, zeros[0], zeros[0] + 1, zeros, size, jnp.int32(0))
    return lax.while_loop(unfinished, step, start)
