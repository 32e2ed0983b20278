"""Recognize a multi-output model, whose outputs are fitted together, and put it in the engine's terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, namespace
from jaxreg.engine.plan import Plan
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.flattened import Flattened


def multi_output_plan(plan: Plan, outputs: int, solver: Any) -> Plan:
    if solver is not None:
        raise ValueError(
            "A multinomial or multi-task model is fitted by the default solver. Pass solver=None, "
            "or write its cost for jaxreg.minimize, which takes any of the solvers."
        )
    free, width = plan.free_columns, plan.p + 1
    free = None if free is None else (width * np.arange(outputs)[:, None] + free).ravel()
    return replace(plan, p=outputs * width, outputs=outputs, least_squares=False, free_columns=free)


def for_all_outputs(
    penalty: Penalty, bounds: tuple[AnyArray, AnyArray], outputs: int, fit_intercept: bool
) -> tuple[Penalty, tuple[AnyArray, AnyArray]]:
    """From the penalty and bounds of a single output."""

    def for_all(by_column: AnyArray, for_intercept: float) -> AnyArray:
        xp = namespace(by_column)
        return xp.tile(xp.append(by_column, for_intercept), outputs)

    reach = np.inf if fit_intercept else 0.0
    if type(penalty) is ElasticNet:
        penalty = ElasticNet(penalty.l1_ratio, for_all(penalty.factor, 0))
    else:
        penalty = Flattened(penalty, outputs)
    return penalty, (for_all(bounds[0], -reach), for_all(bounds[1], reach))
