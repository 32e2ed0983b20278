"""optax optimizers that apply a penalty by its prox, for your own training loop.

Give them the gradient of the cost alone, without the penalty, and pass `params` to `update`. In an
`optax.chain` they go last, as any change to their updates would spoil the exact zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._jax import is_concrete
from jaxreg.inputs.model import as_penalty
from jaxreg.inputs.trees import Marks
from jaxreg.penalties import Penalty
from jaxreg.penalties.elastic_net import mixture_parts

if TYPE_CHECKING:  # optax is slow to import, so it waits until it is used.
    from optax import GradientTransformation

__all__ = ["proximal_adam", "proximal_sgd"]

Scheduled = Any  # A number, or a function from the count of steps to one.


class ProximalState(NamedTuple):
    n_steps: Array
    inner: Any


def proximal_sgd(
    learning_rate: Scheduled,
    alpha: Scheduled,
    *,
    penalty: Penalty | Any,
    where: Any = None,
    momentum: float | None = None,
) -> GradientTransformation:
    """`optax.sgd`, then the penalty's prox with the step that the gradient was given.

    Args:
        learning_rate: A number or an optax schedule.
        alpha: The strength of the penalty, as a number or a schedule.
        penalty: One of `penalties`, or any pytree with `value` and `prox`. It sees the marked
            leaves end to end, as one vector.
        where: True for each leaf or subtree to penalize, or a function from `params` to such a
            tree. None marks all.
        momentum: As in `optax.sgd`.
    """
    import optax

    if momentum is None:
        return _proximal(optax.identity(), lambda *_: 1.0, learning_rate, alpha, penalty, where)
    _check_decay("momentum", momentum)

    def gain(inner: Any, count: Array) -> Array:
        """Momentum adds up past gradients, so the penalty must count as many times."""
        return (1 - momentum**count) / (1 - momentum)

    return _proximal(optax.trace(momentum), gain, learning_rate, alpha, penalty, where)


def proximal_adam(
    learning_rate: Scheduled,
    alpha: Scheduled,
    *,
    penalty: Penalty | Any,
    where: Any = None,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
) -> GradientTransformation:
    """`optax.adam`, then the penalty's prox with each coordinate's own step.

    That keeps the minima of the penalized objective as its resting points, which a prox chained
    after Adam does not. It needs a separable penalty. `b1`, `b2` and `eps` are those of
    `optax.adam`, and the other arguments those of `proximal_sgd`.
    """
    import optax

    _check_decay("b1", b1)
    _check_decay("b2", b2)
    _check_number("eps", eps, "a positive number", lambda eps: eps > 0)
    if hasattr(penalty, "prox") and not getattr(penalty, "separable", False):
        raise ValueError(
            "proximal_adam takes a step of its own in each coordinate, so it needs a separable "
            "penalty. Use proximal_sgd, or declare `separable = True` if that holds."
        )

    def gain(inner: Any, count: Array) -> Any:
        return jax.tree.map(lambda nu: 1 / (jnp.sqrt(nu / (1 - b2**count)) + eps), inner.nu)

    return _proximal(optax.scale_by_adam(b1, b2, eps), gain, learning_rate, alpha, penalty, where)


def _proximal(
    direction: GradientTransformation,
    gain: Callable[[Any, Array], Any],
    learning_rate: Scheduled,
    alpha: Scheduled,
    penalty: Any,
    where: Any,
) -> GradientTransformation:
    """`gain` is what `direction` multiplies a steady gradient by: one number, or one an entry."""
    import optax

    for name, value in (("learning_rate", learning_rate), ("alpha", alpha)):
        if not callable(value):
            _check_number(name, value, "a non-negative number or a schedule", lambda v: v >= 0)

    def init(params: Any) -> ProximalState:
        as_penalty(penalty, Marks.of(where, params).size)
        return ProximalState(jnp.zeros((), jnp.int32), direction.init(params))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError("A prox needs the parameters. Call update(grads, state, params).")
        rate, strength = _at(learning_rate, state.n_steps), _at(alpha, state.n_steps)
        params = jax.tree.map(jnp.asarray, params)
        marks, count = Marks.of(where, params), optax.safe_increment(state.n_steps)
        downhill, inner = direction.update(updates, state.inner, params)
        updates = jax.tree.map(lambda d, w: (-rate * d).astype(w.dtype), downhill, params)
        gains = jax.tree.broadcast(gain(inner, jnp.asarray(count)), params)
        steps = [rate * g for g in marks.pick(gains)]
        before = marks.pick(params)
        descended = [w + move for w, move in zip(before, marks.pick(updates), strict=True)]
        after = _prox(penalty, descended, steps, strength)
        # Where the prox gives zero the update is `-w`, and adding that gives zero exactly.
        moves = [new.astype(w.dtype) - w for new, w in zip(after, before, strict=True)]
        return marks.put(updates, moves), ProximalState(jnp.asarray(count), inner)

    return optax.GradientTransformation(init, update)


def _at(value: Scheduled, n_steps: Array) -> Any:
    return value(n_steps) if callable(value) else value


def _prox(penalty: Any, leaves: list[Array], steps: list[Any], alpha: Any) -> list[Array]:
    parts = mixture_parts(penalty)
    if parts is not None and np.ndim(parts[1]) == 0:
        # The same for every entry, so a large model need not be copied into one vector.
        return [penalty.prox(w, step, alpha) for w, step in zip(leaves, steps, strict=True)]
    step = steps[0]
    if getattr(penalty, "separable", False):
        spread = (jnp.broadcast_to(s, w.shape) for s, w in zip(steps, leaves, strict=True))
        step = jnp.concatenate([s.ravel() for s in spread])
    vector = penalty.prox(jnp.concatenate([w.ravel() for w in leaves]), step, alpha)
    pieces = jnp.split(vector, np.cumsum([w.size for w in leaves])[:-1])
    return [piece.reshape(w.shape) for piece, w in zip(pieces, leaves, strict=True)]


def _check_number(name: str, value: Any, wanted: str, valid: Callable[[Any], Any]) -> None:
    if not is_concrete(value):
        return
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not (np.isfinite(number) and valid(number)):
        raise ValueError(f"{name} is {value!r}. Give {wanted}.")


def _check_decay(name: str, value: Any) -> None:
    _check_number(name, value, "a number in [0, 1)", lambda decay: 0 <= decay < 1)
