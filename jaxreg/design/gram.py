"""`B.T @ B` by panels of its upper triangle, since XLA has no symmetric product."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._jax import dot

MAX_PANELS = 4
MIN_PANEL_COLUMNS = 120


def transposed(matrix: Array) -> Array:
    """Written out in memory: on a CPU, a product that transposes its left side is far slower."""
    return lax.optimization_barrier(matrix.T)


def upper_panels(root: Float[Array, "n k"]) -> list[Array]:
    k, left = root.shape[1], transposed(root)
    count = min(max(k // MIN_PANEL_COLUMNS, 1), MAX_PANELS)
    height = -(-k // count)
    return [dot(left[start : start + height], left[start:].T) for start in range(0, k, height)]


def symmetric(panels: list[Array]) -> Float[Array, "k k"]:
    if len(panels) == 1:
        return panels[0]
    k = panels[0].shape[1]
    upper = jnp.vstack([jnp.pad(panel, ((0, 0), (k - panel.shape[1], 0))) for panel in panels])
    return jnp.where(jnp.tri(k, dtype=bool), upper.T, upper)
