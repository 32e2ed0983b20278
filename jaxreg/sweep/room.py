"""Pad a grid or a batch of paths with idle lanes, where the call then shares compiled programs."""

from dataclasses import replace
from functools import lru_cache

from jaxreg._runtime.pytrees import split
from jaxreg.engine.plan import SPARSE_ENTRY_COST, Plan
from jaxreg.losses import Loss

SLIGHT_WORK = 4e8  # Entries of `X` times lanes, in a pass of about twenty milliseconds.
LANE_COST = 30  # Of each number in a lane, in such entries.
SPARSE_COMPILE_COST = 10  # Against dense data, as each width of its screening has programs.
USUAL_GRID = 100


def room_for_alphas(plan: Plan) -> int:
    """The rounds end where the grid does, so the padding is only certified and scored."""
    room = USUAL_GRID * 2 ** ((plan.n_alphas - 1) // USUAL_GRID).bit_length()
    plain = not (plan.traced or plan.stops or plan.relaxed or plan.given_solver or plan.zeros_by_qr)
    suits = plain and plan.n_targets == 1 and plan.n_alphas >= plan.tuning.window
    return room if suits and _is_slight(plan, room - plan.n_alphas) else plan.n_alphas


def room_for_paths(plan: Plan, loss: Loss, n_paths: int) -> int:
    """That of an earlier call with more folds, if there was one.

    An idle fold costs about half of a real one in every round. So it only pays where those programs
    exist already. A choice is kept, so that a repeated call repeats its arithmetic.
    """
    if plan.traced or plan.given_solver or n_paths < 3:
        return n_paths
    chosen = _rooms_chosen(replace(plan, entries=None), hash(split(loss)[0]))
    earlier = (room for room in list(chosen.values()) if n_paths <= room <= 3 * n_paths)
    lanes = plan.n_alphas / (SPARSE_COMPILE_COST if plan.costs.per_entry else 1)
    suitable = (room for room in earlier if _is_slight(plan, (room - n_paths) * lanes))
    return chosen.setdefault(n_paths, min(suitable, default=n_paths))


@lru_cache(256)
def _rooms_chosen(plan: Plan, loss: int) -> dict[int, int]:
    return {}


def _is_slight(plan: Plan, n_lanes: float) -> bool:
    entries = plan.n * plan.p if plan.entries is None else SPARSE_ENTRY_COST * plan.entries
    return n_lanes * (entries + LANE_COST * (plan.etas + plan.p)) <= SLIGHT_WORK
