"""Minimize elastic-net models exactly, by a primal active-set method on one tableau.

A variable is *basic*, and free to move along one linear piece of its penalty, or it rests at zero
or at a bound. Each step moves towards the minimum over the basic variables and then sweeps one
variable in or out. Lanes are visited in order, each starting from the basis of the one before,
so a step costs about `k` times the buffer's length however ill-conditioned the columns are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._jax import dot, epsilon, safe_divide
from jaxreg.engine.curvature import Hessian
from jaxreg.engine.model import Minimizers, Models
from jaxreg.engine.regularizer import pull
from jaxreg.engine.tableau import Pending, sweep_in

MAX_REFINEMENTS = 40
STEPS_PER_COLUMN = 20  # In one lane and round. More than this means cycling on rounding error.


class _Basis(NamedTuple):
    x: Array
    side: Array  # The sign of a basic variable's piece; zero for one at rest.
    # For a basic variable, where the minimum over the basis lies. For one at rest, the smooth
    # part's push on it there.
    aim: Array
    pending: Pending
    n_steps: Array
    singular: Array  # A variable that depends on the basis came in, and none has left since.


class _Event(NamedTuple):
    variable: Array
    side: Array  # Its side afterwards: zero if it leaves.
    due: Array


class _Lane(NamedTuple):
    l1: Array
    lower: Array
    upper: Array
    diagonal: Array
    noise: Array  # Pushes below this are rounding error.


class _Walk(NamedTuple):
    basis: _Basis
    lane: Array
    refinements: Array
    result: Minimizers


@dataclass(frozen=True)
class Pivoting:
    working_set: int | None

    def minimize(
        self, models: Models, hessian: Hessian, fold: Array, columns: Array | None
    ) -> Minimizers:
        H = hessian.block(fold, columns)
        regularizer, n_lanes = models.regularizer, len(models.alphas)
        strength = models.alphas / models.stiffness
        # The tableau holds a middling ridge term, and refinement makes up each lane's difference.
        extremes = (
            jnp.min(strength, where=models.active, initial=jnp.inf),
            jnp.max(strength * models.active),
        )
        ridge = jnp.where(models.active.any(), sum(extremes) / 2, 0) * regularizer.l2
        diagonal = jnp.diagonal(H) + ridge
        diagonal = jnp.where(diagonal > 0, diagonal, 1)
        spread = jnp.sqrt(diagonal)

        def next_lane(after: Array | int) -> Array:
            later = models.active & (jnp.arange(n_lanes) > after)
            return jnp.where(later.any(), jnp.argmax(later), n_lanes).astype(jnp.int32)

        def visit(settled: Array, walk: _Walk) -> _Walk:
            """Aim from the exact gradient, then take steps until none is due or there is no room."""
            basis, i = walk.basis, walk.lane
            l1, l2 = strength[i] * regularizer.l1, strength[i] * regularizer.l2
            anchor, move = basis.x, basis.x - models.coef[i]
            gradient = models.gradient[i] / models.stiffness[i] + dot(H, move) + l2 * anchor
            size = jnp.sum(spread * jnp.abs(anchor)) + jnp.sqrt(models.height / models.stiffness[i])
            noise = 16 * epsilon(H) * (spread * size + l1)
            lane = _Lane(l1, regularizer.lower, regularizer.upper, diagonal, noise)
            basic = basis.side != 0
            shift = basis.pending.times(settled, jnp.where(basic, gradient + basis.side * l1, 0))
            basis = basis._replace(aim=jnp.where(basic, anchor, -gradient) + shift)
            limit = jnp.minimum(models.max_steps[i], STEPS_PER_COLUMN * len(H))
            basis, due = _take_steps(settled, basis, lane, limit)

            leftover = (l2 - ridge) * (basis.x - anchor)
            shortfall = models.stiffness[i] * jnp.sum(safe_divide(leftover**2, 2 * l2))
            refined = (shortfall <= 1e-6 * models.target[i]) | (walk.refinements >= MAX_REFINEMENTS)
            done = jnp.where(due, basis.n_steps >= limit, refined)
            shortfall = jnp.where(due | basis.singular, jnp.inf, shortfall)
            found = (basis.x, 0, basis.n_steps, shortfall)
            result = Minimizers(*(a.at[i].set(b) for a, b in zip(walk.result, found, strict=True)))
            basis = basis._replace(n_steps=jnp.where(done, 0, basis.n_steps))
            refinements = jnp.where(done, 0, walk.refinements + 1)
            return _Walk(basis, jnp.where(done, next_lane(i), i), refinements, result)

        def fill_buffer(carry: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
            settled, walk = carry
            walk = lax.while_loop(
                lambda walk: (walk.lane < n_lanes) & walk.basis.pending.has_room,
                lambda walk: visit(settled, walk),
                walk,
            )
            emptied = walk._replace(basis=walk.basis._replace(pending=Pending.empty(H)))
            return walk.basis.pending.applied_to(settled), emptied

        first, zero = next_lane(-1), jnp.zeros((), jnp.int32)
        x = models.coef[first % n_lanes]
        moving = (x != 0) & (x > regularizer.lower) & (x < regularizer.upper) & (first < n_lanes)
        tableau, basic = sweep_in(H + jnp.diag(ridge), moving, _least_pivot(diagonal))
        basis = _Basis(x, jnp.where(basic, jnp.sign(x), 0), x, Pending.empty(H), zero, zero > 0)
        zeros = jnp.zeros_like(models.alphas)
        walk = _Walk(
            basis, first, zero, Minimizers(models.coef, zeros, zeros.astype(jnp.int32), zeros)
        )
        _, walk = lax.while_loop(
            lambda carry: carry[1].lane < n_lanes, fill_buffer, (tableau, walk)
        )
        move = walk.result.coef - models.coef
        return walk.result._replace(bend=jnp.sum(dot(move, H) * move, -1))


def _least_pivot(diagonal: Array) -> Array:
    """Below this, what is left of a column once the basis is projected out is rounding error."""
    return epsilon(diagonal) ** 0.75 * diagonal


def _take_steps(settled: Array, basis: _Basis, lane: _Lane, limit: Array) -> tuple[_Basis, Array]:
    """Also returns whether a further step is due."""

    def step(carry: tuple[_Basis, _Event]) -> tuple[_Basis, _Event]:
        return _move(_sweep(settled, carry[0], lane, carry[1]), lane)

    def may_step(carry: tuple[_Basis, _Event]) -> Array:
        basis, event = carry
        return event.due & basis.pending.has_room & (basis.n_steps < limit)

    basis, event = lax.while_loop(may_step, step, _move(basis, lane))
    return basis, event.due


def _move(basis: _Basis, lane: _Lane) -> tuple[_Basis, _Event]:
    """Go towards the aim until a variable reaches the end of its piece, or else find one to free."""
    x, side, aim = basis.x, basis.side, basis.aim
    basic, kinked = side != 0, lane.l1 > 0
    start = jnp.where(kinked & (side > 0), jnp.maximum(lane.lower, 0), lane.lower)
    end = jnp.where(kinked & (side < 0), jnp.minimum(lane.upper, 0), lane.upper)
    edge = jnp.clip(aim, start, end)
    blocked = basic & (edge != aim)
    fraction = jnp.where(blocked, (edge - x) / jnp.where(blocked, aim - x, 1), 1)

    up, down = pull(x, aim, lane.l1, lane.lower, lane.upper)
    gain = (jnp.maximum(up, down) - lane.noise) / jnp.sqrt(lane.diagonal)
    # One search serves both: the first variable to be blocked outranks any that would come in.
    rank = jnp.where(blocked, fraction - 2, jnp.where(~basic & (gain > 0), 1 / gain, jnp.inf))
    j = jnp.argmin(rank)

    leaving = blocked[j]
    onward = jnp.where(leaving, jnp.clip(x + fraction[j] * (aim - x), start, end), edge)
    x_after = jnp.where(basic, jnp.where(jnp.arange(len(x)) == j, edge, onward), x)
    entering_side = jnp.where(x[j] == 0, jnp.where(up[j] > down[j], 1, -1), jnp.sign(x[j]))
    event = _Event(j, jnp.where(leaving, 0, entering_side), rank[j] < jnp.inf)
    return basis._replace(x=x_after), event


def _sweep(settled: Array, basis: _Basis, lane: _Lane, event: _Event) -> _Basis:
    j, leaving = event.variable, event.side == 0
    here = jnp.arange(len(basis.x)) == j
    column = basis.pending.column(settled, j)
    least = _least_pivot(lane.diagonal[j])
    # A dependent column gets a tiny pivot, so its long step pushes another variable out.
    pivot = jnp.where(
        leaving, jnp.minimum(column[j], -1 / lane.diagonal[j]), jnp.maximum(column[j], least)
    )
    slope = (basis.side[j] + event.side) * lane.l1[j]
    excess = basis.aim[j] - jnp.where(leaving, basis.x[j], slope)
    update = jnp.where(here, jnp.where(leaving, 1, -1), column)
    aim = jnp.where(here, jnp.where(leaving, slope, basis.x), basis.aim) - update * (excess / pivot)
    dependent = (column[j] < least) & (jnp.abs(excess) > 100 * lane.noise[j])
    return _Basis(
        basis.x,
        jnp.where(here, event.side, basis.side),
        aim,
        basis.pending.sweep(j, update, pivot),
        basis.n_steps + 1,
        ~leaving & (basis.singular | dependent),
    )
