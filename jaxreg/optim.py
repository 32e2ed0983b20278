"""optax optimizers that apply a penalty by its prox, for your own training loop.

Give them the gradient of the cost alone, without the penalty, and pass `params` to `update`. In an
`optax.chain` they go last, as any change to their updates would spoil the exact zeros.

A step is often too small to change a parameter in half precision. Such leaves are stepped in
float32, and the state carries what rounding leaves out to the next step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import is_concrete
from jaxreg._runtime.forks import check_not_forked
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.trees import Marks, checked, penalized
from jaxreg.penalties import Penalty
from jaxreg.penalties.elastic_net import mixture_parts
from jaxreg.penalties.leaves import prox_of_array

if TYPE_CHECKING:  # optax is slow to import, so it waits until it is used.
    from optax import GradientTransformation

__all__ = ["proximal_adam", "proximal_sgd"]

Scheduled = Any  # A number, or a function from the count of steps to one.


class ProximalState(NamedTuple):
    n_steps: Array
    inner: Any
    # For each leaf in half precision, what rounding has left out of it. None if there is none.
    remainders: list[Array | None] | None = None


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
            leaves end to end, as one vector. Or a penalty for each leaf, as in `minimize`.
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
    after Adam does not. It takes separable and group penalties. `b1`, `b2` and `eps` are those of
    `optax.adam`, and the other arguments those of `proximal_sgd`.
    """
    import optax

    _check_decay("b1", b1)
    _check_decay("b2", b2)
    _check_number("eps", eps, "a positive number", lambda eps: eps > 0)
    if hasattr(penalty, "prox"):
        _check_takes_any_steps(penalty)

    def gain(inner: Any, count: Array) -> Any:
        return jax.tree.map(lambda nu: 1 / (jnp.sqrt(nu / (1 - b2**count)) + eps), inner.nu)

    return _proximal(
        optax.scale_by_adam(b1, b2, eps), gain, learning_rate, alpha, penalty, where, by_entry=True
    )


def _proximal(
    direction: GradientTransformation,
    gain: Callable[[Any, Array], Any],
    learning_rate: Scheduled,
    alpha: Scheduled,
    penalty: Any,
    where: Any,
    by_entry: bool = False,
) -> GradientTransformation:
    """`gain` is what `direction` multiplies a steady gradient by: one number, or one `by_entry`."""
    import optax

    for name, value in (("learning_rate", learning_rate), ("alpha", alpha)):
        if not callable(value):
            _check_number(name, value, "a non-negative number or a schedule", lambda v: v >= 0)

    def marked(params: Any) -> tuple[Marks, Any]:
        floats = (jnp.issubdtype(jnp.result_type(w), jnp.floating) for w in jax.tree.leaves(params))
        marks, found = penalized(penalty, where, params, Marks(tuple(floats)))
        if by_entry and isinstance(found, list):
            for own in found:
                _check_takes_any_steps(own)
        return marks, found

    @lenient()
    def init(params: Any) -> Any:
        check_not_forked()
        marks, found = marked(params)
        checked(found, marks, params)
        left = [
            jnp.zeros_like(w, jnp.float32) if _is_narrow(w) else None
            for w in jax.tree.leaves(params)
        ]
        remainders = left if any(part is not None for part in left) else None
        inner = direction.init(jax.tree.map(_widened, params))
        return ProximalState(jnp.zeros((), jnp.int32), inner, remainders)

    @lenient()
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        check_not_forked()
        if params is None:
            raise ValueError("A prox needs the parameters. Call update(grads, state, params).")
        rate, strength = _at(learning_rate, state.n_steps), _at(alpha, state.n_steps)
        stored, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, params))
        if state.remainders is None and any(map(_is_narrow, stored)):
            raise ValueError("params is in half precision, but init saw more. Call init on these.")
        pairs = zip(stored, state.remainders or [None] * len(stored), strict=True)
        params = structure.unflatten(w if left is None else _widened(w) + left for w, left in pairs)
        (marks, each), count = marked(params), jnp.asarray(optax.safe_increment(state.n_steps))
        downhill, inner = direction.update(jax.tree.map(_widened, updates), state.inner, params)
        updates = jax.tree.map(lambda d, w: (-rate * d).astype(w.dtype), downhill, params)
        gains = jax.tree.broadcast(gain(inner, count), params)
        steps = [rate * g for g in marks.pick(gains)]
        before = marks.pick(params)
        descended = [w + move for w, move in zip(before, marks.pick(updates), strict=True)]
        after = _prox(each, descended, steps, strength)
        # Where the prox gives zero the update is `-w`, and adding that gives zero exactly.
        moves = [new.astype(w.dtype) - w for new, w in zip(after, before, strict=True)]
        updates = marks.put(updates, moves)
        if state.remainders is None:
            return updates, ProximalState(count, inner)
        leaves = zip(stored, jax.tree.leaves(params), jax.tree.leaves(updates), strict=True)
        moves, remainders = zip(*(_narrowed(*each) for each in leaves), strict=True)
        return structure.unflatten(moves), ProximalState(count, inner, list(remainders))

    return optax.GradientTransformation(init, update)


def _is_narrow(leaf: Any) -> bool:
    dtype = jnp.result_type(leaf)
    return jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4


def _widened(leaf: Any) -> Any:
    return jnp.asarray(leaf, jnp.float32) if _is_narrow(leaf) else leaf


def _narrowed(stored: Array, exact: Array, move: Array) -> tuple[Array, Array | None]:
    """The update that takes `stored` nearest to `exact + move`, and what is then left out."""
    if not _is_narrow(stored):
        return move, None

    def rounded(values: Array) -> Array:
        """XLA may skip a cast down and up again, which would leave no remainder."""
        return jax.lax.reduce_precision(values, 8, jnp.finfo(stored.dtype).nmant)

    w, wanted = _widened(stored), exact + move
    move = rounded(rounded(wanted) - w)
    return move.astype(stored.dtype), wanted - rounded(w + move)


def _at(value: Scheduled, n_steps: Array) -> Any:
    return value(n_steps) if callable(value) else value


def _takes_any_steps(penalty: Any) -> bool:
    return getattr(penalty, "_takes_any_steps", getattr(penalty, "separable", False))


def _check_takes_any_steps(penalty: Any) -> None:
    if not _takes_any_steps(penalty):
        raise ValueError(
            "proximal_adam takes a step of its own in each coordinate, so it needs a separable "
            "or a group penalty. Use proximal_sgd, or declare `separable = True` if that holds."
        )


def _prox(penalty: Any, leaves: list[Array], steps: list[Any], alpha: Any) -> list[Array]:
    if (parts := mixture_parts(penalty)) is not None and np.ndim(parts[1]) == 0:
        # The same for every entry, so a large model need not be copied into one vector.
        penalty = [penalty] * len(leaves)
    if type(penalty) is list:
        return [prox_of_array(*own, alpha) for own in zip(penalty, leaves, steps, strict=True)]
    step = steps[0]
    if _takes_any_steps(penalty):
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
