"""The steps of the active-set method, on a Hessian whose diagonal is near one.

A variable is *basic*, and free to move along one linear piece of its penalty, or it rests at zero
or at a bound. Each step moves towards the minimum over the basic variables, and then sweeps one
variable in or out.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._runtime import epsilon
from jaxreg.engine.objective.regularizer import descent_rates, piece_ends
from jaxreg.engine.subproblem.tableau import Pending, at


class Basis(NamedTuple):
    x: Array
    side: Array  # The sign of a basic variable's piece; zero for one at rest.
    # For a basic variable, where the minimum over the basis lies. For one at rest, minus the
    # smooth part's gradient there.
    aim: Array
    pending: Pending
    n_steps: Array
    singular: Array  # A variable that depends on the basis came in, and none has left since.


class Lane(NamedTuple):
    l1: Array
    lower: Array
    upper: Array
    noise: Array  # KKT violations below this are rounding error.


class _Event(NamedTuple):
    variable: Array
    side: Array  # Its side afterwards: zero if it leaves.
    due: Array


def least_pivot(like: Array) -> float:
    """Below this, what is left of a column once the basis is projected out is rounding error."""
    return epsilon(like) ** 0.75


def take_steps(settled: Array, basis: Basis, lane: Lane, limit: Array) -> tuple[Basis, Array]:
    """Step while there is room, up to `limit` steps. Also returns whether another is due."""

    def step(carry: tuple[Basis, _Event]) -> tuple[Basis, _Event]:
        return _move(_sweep(settled, carry[0], lane, carry[1]), lane)

    def may_step(carry: tuple[Basis, _Event]) -> Array:
        basis, event = carry
        return event.due & basis.pending.has_room & (basis.n_steps < limit)

    basis, event = lax.while_loop(may_step, step, _move(basis, lane))
    return basis, event.due


def _move(basis: Basis, lane: Lane) -> tuple[Basis, _Event]:
    """Go towards the aim until a variable's piece ends. If none does, find a variable to free."""
    x, side, aim = basis.x, basis.side, basis.aim
    basic = side != 0
    start, end = piece_ends(side, lane.l1, lane.lower, lane.upper)
    edge = jnp.clip(aim, start, end)
    blocked = basic & (edge != aim)
    up, down = descent_rates(x, aim, lane.l1, lane.lower, lane.upper)
    gain = jnp.where(basic, 0, jnp.maximum(up, down) - lane.noise)
    # One search serves both. A blocked variable ranks by the share of the way that it allows,
    # less one, and so ahead of any that would come in.
    ratio = jnp.where(blocked, edge - aim, 1) / jnp.where(blocked, aim - x, gain)
    rank = jnp.where(blocked | (gain > 0), ratio, jnp.inf)
    j = lax.argmin(rank, 0, jnp.int32)

    leaving = at(rank, j) <= 0
    onward = jnp.where(leaving, jnp.clip(aim + at(rank, j) * (aim - x), start, end), edge)
    moved = jnp.where(basic, jnp.where(jnp.arange(len(x), dtype=j.dtype) == j, edge, onward), x)
    sign = jnp.sign(jnp.where(at(x, j) == 0, at(aim, j), at(x, j)))
    return basis._replace(x=moved), _Event(j, jnp.where(leaving, 0, sign), at(rank, j) < jnp.inf)


def _sweep(settled: Array, basis: Basis, lane: Lane, event: _Event) -> Basis:
    j, leaving = event.variable, event.side == 0
    here = jnp.arange(len(basis.x), dtype=j.dtype) == j
    column = basis.pending.column(settled, j)
    stored, least = at(column, j), least_pivot(column)
    # A dependent column gets a tiny pivot, so its long step pushes another variable out.
    pivot = jnp.where(leaving, jnp.minimum(stored - 2, -0.25), jnp.maximum(stored, least))
    slope = (at(basis.side, j) + event.side) * at(lane.l1, j)
    excess = at(basis.aim, j) - jnp.where(leaving, at(basis.x, j), slope)
    own, stride = jnp.where(leaving, 1, -1), excess / pivot
    own_aim = jnp.where(leaving, slope, at(basis.x, j)) - own * stride
    dependent = (stored < least) & (jnp.abs(excess) > 100 * at(lane.noise, j))
    return Basis(
        basis.x,
        jnp.where(here, event.side, basis.side),
        jnp.where(here, own_aim, basis.aim - column * stride),
        basis.pending.sweep(jnp.where(here, pivot + own, column), 1 / pivot),
        basis.n_steps + 1,
        ~leaving & (basis.singular | dependent),
    )
