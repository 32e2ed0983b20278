"""Recognize a joint model, whose outputs are fitted together, and put it in the engine's terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg._jax import AnyArray, namespace
from jaxreg.engine.joint_penalty import Flattened
from jaxreg.engine.plan import Plan
from jaxreg.inputs.arrays import as_floats, per_row
from jaxreg.inputs.labels import Classes
from jaxreg.losses import Loss
from jaxreg.penalties import ElasticNet, Penalty
from jaxreg.penalties.multi_task import MultiTask


def count_outputs(y: AnyArray, classes: Classes | None, loss: Loss, penalty: Any) -> int | None:
    """None for an ordinary model. `y` and `classes` are as `response` gives them."""
    if loss._traits.many_classes:
        return y.shape[1] if classes is None else len(classes)
    if not isinstance(penalty, MultiTask):
        return None
    if y.ndim != 2:
        raise ValueError(
            f"MultiTask ties several outputs together, but y has shape {y.shape}. Give y a column "
            "for each task, pass loss='multinomial', or use penalties.ElasticNet."
        )
    return y.shape[1]


def as_offset(offset: Any, n_rows: int, outputs: int | None) -> AnyArray:
    """With rows on the last axis, after one of outputs (or of length one) in a joint model."""
    if outputs is None:
        return np.zeros(n_rows) if offset is None else per_row("offset", offset, n_rows)
    if offset is None:
        return np.zeros((1, n_rows))
    offset = as_floats("offset", offset)
    if offset.shape not in ((n_rows,), (n_rows, 1), (n_rows, outputs)):
        raise ValueError(
            f"offset has shape {offset.shape}, but there are {n_rows} rows and {outputs} classes "
            f"or tasks. Give it the shape ({n_rows}, {outputs})."
        )
    return offset.reshape(n_rows, -1).T


def joint_plan(plan: Plan, outputs: int, solver: Any) -> Plan:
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
