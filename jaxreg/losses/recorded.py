"""A user's loss as it was at the time of a call, for the engine and for the result."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any

import jax
import jax.core
import numpy as np

from jaxreg._runtime import is_tracing
from jaxreg._runtime.formulas import as_formula
from jaxreg._runtime.snapshots import Replay, Snapshot, floats
from jaxreg.losses.base import Loss

FUNCTIONS = {"fn": 2, "mean": 1, "saturated": 1}  # With their counts of arguments.


def _each(loss: Loss, change: Callable[[str, Any], Any]) -> Loss:
    if not isinstance(loss, Loss) or loss._traits.name is not None:
        return loss
    changed = copy(loss)
    for name in FUNCTIONS:
        if (function := getattr(loss, name)) is not None:
            object.__setattr__(changed, name, change(name, function))
    return changed


def record(loss: Loss) -> Loss:
    """With snapshots for its functions, so that it shares programs only while they agree."""

    def snapshot(name: str, function: Any) -> Snapshot:
        taken = Snapshot(function, *[floats(1)] * FUNCTIONS[name])
        shapes = [kind.shape for kind in taken.traced.out_avals] if taken.traced else []  # pyright: ignore[reportAttributeAccessIssue]
        if shapes in ([], [()], [(1,)]):
            taken.filled = as_formula(taken) if taken.x64 and not is_tracing() else None
            return taken
        # It holds an array with a value for each row.
        return Snapshot(function, *[floats(*shapes[0])] * FUNCTIONS[name])

    return _each(loss, snapshot)


def without_tracers(loss: Loss) -> tuple[Loss, dict[str, Any] | None]:
    """A recorded loss that may outlive a trace, and the traced values that `at` must give back."""
    values = {}

    def detached(name: str, function: Snapshot) -> Snapshot | Replay:
        if not function.tracers:
            return function
        values[name] = function.tracers
        return function.replay()

    return _each(loss, detached), values or None


def at(loss: Loss, values: Any) -> Loss:
    """With what a result keeps beside it: a width, or the values that it closed over."""
    if not isinstance(values, dict):
        return loss._at(values)
    return _each(loss, lambda name, own: own.given(values[name]) if name in values else own)


def as_fitted(loss: Loss) -> Loss:
    """A result's loss, even if its functions have come to compute something else."""

    def current(_: str, function: Any) -> Any:
        if not isinstance(function, Snapshot):
            return function
        return function.replay() if function.has_changed() else function.function

    return _each(loss, current)


def for_programs(loss: Loss) -> Loss:
    """`as_fitted`, recorded again."""
    fitted = as_fitted(loss)
    taken = record(fitted)
    return _each(fitted, lambda name, own: own if isinstance(own, Replay) else getattr(taken, name))


def couples_rows(loss: Loss, n_rows: int) -> bool:
    """Whether a change in some rows moves the loss of others, on made-up data."""
    taken = loss.fn
    return (
        isinstance(taken, Snapshot)
        and not (taken.filled or taken.tracers)
        and _couples(taken, n_rows)
    )


@lru_cache(32)
def _couples(function: Snapshot, n_rows: int) -> bool:
    rng = np.random.default_rng(0)
    eta, y = rng.uniform(0.1, 0.9, (2, 2, n_rows))
    y = np.where(rng.random(y.shape) < 0.3, y.round(), y)
    changed = rng.permutation(n_rows) % 2 == 0

    @jax.jit
    def probe(eta: Any, y: Any) -> Any:
        return function(eta, y)

    with jax.core.eval_context():
        before, *after = (
            np.asarray(probe(np.where(own, eta[1], eta[0]), np.where(own, y[1], y[0])))
            for own in (False, changed, ~changed)
        )
    return not np.array_equal(before, np.where(changed, after[1], after[0]), equal_nan=True)
