"""Pad a batch with idle folds and alphas, so that it can run the programs of an earlier call.

Idle lanes cost about half as much as real ones. So they only pay where those programs exist
already, and the data is small. A choice is kept, so that a repeated call repeats its arithmetic.
"""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from jaxreg._runtime.pytrees import split
from jaxreg.engine.plan import SPARSE_ENTRY_COST, Plan
from jaxreg.losses import Loss

SLIGHT_WORK = 4e8  # Entries of `X` times idle lanes, in a pass of about twenty milliseconds.
LANE_COST = 30  # Of each number in a lane, in such entries.
SPARSE_COMPILE_COST = 10  # Against dense data, as each width of its screening has programs.
MOST_PADDED_PATHS = 3  # For each real one.


class Room(NamedTuple):
    n_paths: int
    n_alphas: int


def room_for(plan: Plan, loss: Loss, n_paths: int, pads_paths: bool) -> Room:
    """The smallest that an earlier call has had and this one fits, or else its own."""
    own = Room(n_paths, plan.n_alphas)
    if plan.traced or plan.given_solver or plan.n_targets > 1:
        return own
    # Other routes solve or read every alpha. Fewer alphas than a window would gain idle lanes.
    pads_alphas = not (plan.stops or plan.relaxed or plan.zeros_by_qr)
    pads_alphas &= plan.n_alphas >= plan.tuning.window
    most_paths = n_paths * (MOST_PADDED_PATHS if pads_paths and n_paths > 1 else 1)

    def serves(room: Room) -> bool:
        longer = pads_alphas and room.n_alphas > own.n_alphas
        fits = n_paths <= room.n_paths <= most_paths and (longer or room.n_alphas == own.n_alphas)
        # The rounds end where the grid does, so a spare alpha is only certified and scored.
        idle = (room.n_paths - n_paths) * own.n_alphas + room.n_alphas - own.n_alphas
        return fits and idle * _work_of_a_lane(plan) <= SLIGHT_WORK

    chosen = _rooms_chosen(replace(plan, entries=None, n_alphas=0), hash(split(loss)[0]))
    return chosen.setdefault(own, min(filter(serves, list(chosen.values())), key=prod, default=own))


@lru_cache(256)
def _rooms_chosen(plan: Plan, loss: int) -> dict[Room, Room]:
    return {}


def _work_of_a_lane(plan: Plan) -> float:
    own = LANE_COST * (plan.etas + plan.p)
    if plan.entries is None:
        return own + plan.n * plan.p
    return (own + SPARSE_ENTRY_COST * plan.entries) / SPARSE_COMPILE_COST
