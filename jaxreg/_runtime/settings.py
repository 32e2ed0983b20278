"""Keep JAX's strict settings, which are for the user's own code, out of jaxreg's."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def lenient() -> Iterator[None]:
    """For this thread only. It is also a decorator.

    The engine mixes precisions on purpose, moves arrays to and from the host, and holds infinity
    for an absent bound and NaN for a rejected step. It never promotes ranks, so that setting stays.
    """
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        jax.debug_infs(False),
        jax.debug_nans(False),
        jax.check_tracer_leaks(False),
    ):
        yield
