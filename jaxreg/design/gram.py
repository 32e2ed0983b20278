"""`B.T @ B` by panels of its upper triangle, since XLA has no symmetric product."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import dot

# By timing on a CPU.
MAX_PANELS = 4
MIN_PANEL_COLUMNS = 120
MAX_NARROW_COLUMNS = 64  # With so few, writing out the transpose costs more than it saves.
MAX_FUSED_COLUMNS = 32  # With so few, one fused float32 sum beats a product, and stores no `B`.


def transposed(matrix: Array) -> Array:
    """Written out in memory: on a CPU, a product that transposes its left side is far slower."""
    return lax.platform_dependent(matrix.T, cpu=lax.optimization_barrier, default=lambda same: same)


def upper_panels(root: Float[Array, "n k"]) -> list[Array]:
    k = root.shape[1]
    if k <= MAX_FUSED_COLUMNS and root.dtype == jnp.float32:
        return [jnp.sum(root[:, :, None] * root[:, None, :], 0)]
    if k <= MAX_NARROW_COLUMNS:
        return [dot(root.T, root)]
    left = transposed(root)
    count = min(max(k // MIN_PANEL_COLUMNS, 1), MAX_PANELS)
    height = -(-k // count)
    return [dot(left[start : start + height], left[start:].T) for start in range(0, k, height)]


def symmetric(panels: list[Array]) -> Float[Array, "k k"]:
    if len(panels) == 1:
        return panels[0]
    k = panels[0].shape[1]
    upper = jnp.vstack([jnp.pad(panel, ((0, 0), (k - panel.shape[1], 0))) for panel in panels])
    return jnp.triu(upper) + jnp.triu(upper, 1).T  # As one `where`, it can compile for minutes.
