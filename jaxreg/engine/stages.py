"""The routes of a trace, which cannot revise one: a few loops, each taking over from the last.

All but the last are routes that a plain call would take as its support grows, if the data is as
*hoped*: its folds are alike, its Gram matrices do not cancel, and it suits float32. Each runs only
while that holds, its working set has room, and no lane is slow. The last serves any data.
"""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from jaxreg.engine.plan import SLOW_AGE, Plan, Progress
from jaxreg.engine.route import STUCK_AGE, Route, choose_route

SUPPORTS_TRIED = 50
# A stage takes seconds to compile. So it must be this much faster, and larger than the last.
LEAST_SPEED_UP, LEAST_GROWTH = 1.5, 3


class Stage(NamedTuple):
    plan: Plan
    route: Route
    most_support: float = np.inf
    most_age: float = np.inf


def stages(plan: Plan) -> list[Stage]:
    """`plan.stores_grams` if there are any. All share the window and the reach of the first."""
    safe = replace(plan, stores_grams=False)
    last = Stage(safe, choose_route(safe))
    if plan.costs.rows_apart or plan.unpenalized:
        return [last]
    hoped = replace(plan, hopeful=True, folds_alike=True, suits_float32=True)
    supports = np.unique(np.geomspace(1, plan.largest_support(), SUPPORTS_TRIED).astype(int))
    tried = [(int(own), choose_route(hoped, Progress(int(own)))) for own in supports]
    ends = [list(run)[-1] for _, run in groupby(tried, lambda pair: pair[1])]
    kept: list[Stage] = []
    for support, route in ends:
        is_end = support == supports[-1]
        grown = not kept or is_end or support >= LEAST_GROWTH * kept[-1].most_support
        if grown and _is_better(hoped, route, last.route):
            patient = choose_route(hoped, Progress(support, 0, SLOW_AGE, True)) == route
            age = STUCK_AGE if patient else SLOW_AGE
            kept.append(Stage(hoped, route, np.inf if is_end else support, age - 1))
    return [*kept, last]


def _is_better(plan: Plan, route: Route, safe: Route) -> bool:
    if route.hessian is not safe.hessian:
        return True
    if route.subsolver == safe.subsolver:
        return False
    ours, theirs = (own.subsolver.cost(plan, route.progress) for own in (route, safe))
    return LEAST_SPEED_UP * ours <= theirs
