"""Check a metric, and make it a function of `(eta, y, weight)`."""

from typing import Any

import numpy as np

from jaxreg import metrics
from jaxreg._runtime import AnyArray, is_concrete
from jaxreg._runtime.snapshots import Snapshot, floats, name_of
from jaxreg.inputs.arrays import first
from jaxreg.inputs.model.functions import check_function, look_up, shape_of
from jaxreg.inputs.model.lists import as_list, check_one, is_list
from jaxreg.losses import Loss
from jaxreg.losses.risk_sets import Spell
from jaxreg.metrics import Metric

# A metric's snapshot is taken on this many, so that it is the same for all data, and shows a count
# of rows that the metric works out from a share.
PROBED_ROWS = 10_007


def as_metric(metric: Any, loss: Loss, outputs: int | None = None) -> Metric:
    check_one(metric=metric)
    measure, many_classes = _as_function(metric, loss), loss._traits.many_classes
    if not isinstance(measure, metrics.Named):
        etas = floats(PROBED_ROWS, outputs or 1) if many_classes else floats(PROBED_ROWS)
        measure = Snapshot(
            measure, etas, floats(*_shape_of_y(loss, etas.shape)), floats(PROBED_ROWS)
        )
    return metrics.OverClasses(measure) if many_classes else measure


def _shape_of_y(loss: Loss, etas: tuple[int, ...]) -> tuple[int, ...]:
    return (len(Spell._fields), *etas) if loss._traits.survival else etas


def as_metrics(metric: Any, loss: Loss, outputs: int | None = None) -> metrics.Several:
    return metrics.Several(
        tuple(as_metric(own, loss, outputs) for own in as_list("metric", metric))
    )


def names_of_metrics(metric: Any) -> str | tuple[str, ...]:
    """A function's gains a number if another metric has it, or if it is `error`."""
    names: list[str] = []
    for own in as_list("metric", metric):
        stem = name = own if isinstance(own, str) else name_of(own).strip("<>")
        if isinstance(own, str) and own in names:
            raise ValueError(f"metric lists {own!r} twice. Give each once.")
        taken = () if isinstance(own, str) else (*metrics.METRICS, "error", *names)
        for number in range(2, len(taken) + 2):
            name = f"{stem}_{number}" if name in taken else name
        names.append(name)
    return tuple(names) if is_list(metric) else names[0]


def _as_function(metric: Any, loss: Loss) -> Metric:
    if not isinstance(metric, str):
        check_function("metric", metric, "(eta, y, weight)")
        return metric
    look_up("metric", metric, metrics.METRICS, "a function (eta, y, weight) -> error")
    if metric == "mae" and loss.mean is None:
        raise ValueError("metric 'mae' needs the mean response. Pass loss=Loss(fn, mean=...).")
    traits = loss._traits
    if traits.shift_free or metric == "concordance":
        known = "deviance", "concordance" if traits.survival else "misclassification"
        if not traits.shift_free:
            raise ValueError("metric 'concordance' is for loss='cox'. For two classes, use 'auc'.")
        if metric not in known:
            raise ValueError(f"metric {metric!r} does not suit {loss!r}. Choose from {known}.")
    elif loss._traits.many_classes:
        if metric == "auc":
            raise ValueError("metric 'auc' is for two classes. Use 'misclassification'.")
    elif metric in metrics.CLASS_METRICS and loss._traits.name and not loss._traits.two_class:
        raise ValueError(
            f"metric {metric!r} is for two classes, but the loss is {loss._traits.name!r}. "
            "Pass loss='logistic', or use 'deviance' or 'mae'."
        )
    return metrics.Named(metric, loss)


def check_metric_shape(metric: Metric, n_rows: int, outputs: int | None, loss: Loss) -> None:
    etas: tuple[int, ...] = (n_rows,)
    if isinstance(metric, metrics.OverClasses):
        metric, etas = metric.metric, (n_rows, outputs or 1)
    if isinstance(metric, metrics.Named):
        return
    if (shape := shape_of("metric", metric, etas, _shape_of_y(loss, etas), (n_rows,))) != ():
        raise ValueError(f"metric returned shape {shape}. It must return one number for all rows.")


def check_classes_for(metric: Metric, y: AnyArray, weight: AnyArray, which: str) -> None:
    """The AUC is undefined on one class. Rows are the last axis, and `which` names the others."""
    if not (metrics.needs_both_classes(metric) and is_concrete(y, weight)):
        return
    both = np.any((weight > 0) & (y > 0), -1) & np.any((weight > 0) & (y < 1), -1)
    if (bad := first(~both)) is not None:
        raise ValueError(
            f"metric 'auc' needs both classes, but {which.format(*bad)} holds only one. "
            "Score more rows at a time, or use metric='deviance'."
        )
