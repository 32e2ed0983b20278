"""Deal rows, or groups of them, into folds at random."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, is_key, namespace, to_host
from jaxreg.inputs.grid import is_count

MOST_TRACED_SEED = 2**32  # A negative one cannot be refused, so it is taken modulo this.


def as_seed(seed: Any) -> Any:
    """An int or a typed JAX key. Either may be traced."""
    if isinstance(seed, np.ndarray | jax.Array):
        if seed.shape == (2,) and seed.dtype == np.uint32:
            return jax.random.wrap_key_data(jnp.asarray(seed))
        if seed.shape == () and (is_key(seed) or seed.dtype.kind in "iu"):
            if is_key(seed) or not is_concrete(seed):
                return seed
            seed = int(seed)
    if not is_count(seed) or seed < 0:
        raise TypeError(f"seed is {seed!r}. Give a non-negative int, or one JAX key.")
    return int(seed)


def later_seed(seed: Any, steps: int) -> Any:
    if not steps:
        return seed
    return jax.random.fold_in(seed, steps) if is_key(seed) else seed + steps


def independent_seeds(seed: Any, count: int) -> list[int]:
    entropy = to_host(jax.random.key_data(seed)).tolist() if is_key(seed) else seed
    return np.random.SeedSequence(entropy).generate_state(count).tolist()


def dealing_order(seed: Any, classes: AnyArray, live: AnyArray) -> AnyArray:
    """The rows that are `live`, class by class and shuffled within each, and then the others."""
    shuffled = _permutation(seed, len(live))
    xp = namespace(shuffled, classes, live)
    if xp is np and live.all():  # The same order, several times sooner.
        return shuffled[np.argsort(classes[shuffled], kind="stable")]
    # Tickets go to live rows only, so a row of weight zero changes nothing. As ranks they are exact
    # in any precision.
    keys = xp.asarray(ranks(shuffled))[xp.cumsum(live) - 1], classes, ~live
    return xp.lexsort(tuple(xp.asarray(key) for key in keys))


def of_groups(groups: np.ndarray, classes: AnyArray, live: AnyArray) -> tuple[AnyArray, AnyArray]:
    """For each group, the rarest class among its live rows, and whether it has any such."""
    xp = namespace(classes, live)
    counted = xp.sort(xp.where(live, classes, np.inf))
    size = xp.searchsorted(counted, classes, side="right") - xp.searchsorted(counted, classes)
    order = xp.lexsort(tuple(xp.asarray(key) for key in (classes, size, ~live, groups)))
    sizes = np.bincount(groups)
    leads = order[np.cumsum(sizes) - sizes]
    return xp.asarray(classes)[leads], xp.asarray(live)[leads]


def ranks(order: AnyArray) -> AnyArray:
    """Each row's place in that order."""
    places = namespace(order).arange(len(order))
    return placed(places, order, places)


def placed(whole: AnyArray, rows: AnyArray, part: AnyArray) -> AnyArray:
    """A copy of `whole`, with `part` in those rows."""
    if (xp := namespace(whole, rows, part)) is not np:
        return xp.asarray(whole).at[rows].set(part)
    whole = whole.copy()
    whole[rows] = part
    return whole


def _permutation(seed: Any, n: int) -> AnyArray:
    """A traced int goes back to NumPy's generator, so that it gives the folds of a plain call."""
    if is_key(seed):
        return to_host(jax.random.permutation(seed, n))
    if is_concrete(seed):
        return np.argsort(np.random.default_rng(seed).random(n))

    def on_host(own: Any) -> np.ndarray:
        own = int(own)
        return _permutation(own % MOST_TRACED_SEED if own < 0 else own, n).astype(np.int32)

    kind = jax.ShapeDtypeStruct((n,), np.int32)
    return jax.pure_callback(on_host, kind, seed, vmap_method="sequential")
