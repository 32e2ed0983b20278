"""Keep the digits of `intercept + centre @ coef` that float32 loses on columns far from zero.

The two terms are huge and cancel. A fit therefore keeps the *remainder* by which its intercept
misses once it and the coefficients are rounded, and the sum is taken in twice the precision.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime.arrays import AnyArray, dot, namespace


def remainder(
    intercept: AnyArray, coef: AnyArray, centre: AnyArray, at_centre: list[AnyArray]
) -> AnyArray:
    """For an intercept that was computed as `sum(at_centre) - coef @ centre`."""
    xp = namespace(intercept, coef, centre)
    if xp is np:
        with np.errstate(all="ignore"):
            lost = (coef - coef.astype(np.float32)) @ centre
            lost = lost + (intercept - intercept.astype(np.float32))
    elif intercept.dtype == np.float64:
        lost = intercept - _leading(intercept, 24) + dot(coef - _leading(coef, 24), centre)
    else:
        lost = sum(accurate_sum(coef, -centre, [*at_centre, -intercept]))
    lost = xp.where(xp.isfinite(lost), lost, 0)
    return lost if xp is np else lax.stop_gradient(lost)


def accurate_sum(coef: Array, centre: AnyArray, terms: list[AnyArray]) -> tuple[Array, Array]:
    """`coef @ centre + sum(terms)` as two float32 parts, with no derivatives.

    Halves of 12 bits have exact products (Dekker, 1971). Rounded to a common unit, those add up
    exactly too, and what the rounding left over is added apart (Rump, Ogita and Oishi, 2008).
    """
    centre, *rest = _parts(centre)
    scalars = [jnp.broadcast_to(part, coef.shape[:-1]) for term in terms for part in _parts(term)]
    # The compiler may not look behind these, where it would cancel and reorder what it could.
    coef, centre, scalars = lax.optimization_barrier(lax.stop_gradient((coef, centre, scalars)))
    pairs = [(a, b) for a in _halves(coef) for b in _halves(centre)] + [(coef, b) for b in rest]
    pieces = [jnp.stack(scalars, -1), *(a * jnp.broadcast_to(b, a.shape) for a, b in pairs)]
    size = jnp.abs(pieces[0]).sum(-1) + jnp.abs(pieces[1]).sum(-1)
    unit = jnp.ldexp(jnp.ones_like(size), jnp.frexp(jnp.maximum(size, 1e-20))[1] - 22)[..., None]
    high = low = jnp.zeros_like(size)
    for piece in pieces:
        whole = jnp.round(piece / unit) * unit
        high, low = high + whole.sum(-1), low + (piece - whole).sum(-1)
    return lax.optimization_barrier((high, low))


def _parts(value: AnyArray) -> list[Array]:
    """NumPy's float64 takes two."""
    if isinstance(value, Array):
        return [value.astype(np.float32)]
    with np.errstate(all="ignore"):
        high = np.asarray(value, np.float32)
        return [jnp.asarray(high), jnp.asarray(np.asarray(value - high, np.float32))]


def _halves(value: Array) -> tuple[Array, Array]:
    return _leading(value, 12), value - _leading(value, 12)


def _leading(value: Array, bits: int) -> Array:
    return lax.reduce_precision(value, 8, bits - 1)
