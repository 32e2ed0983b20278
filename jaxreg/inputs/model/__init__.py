"""Check the loss, the penalty and the metric, and put each in one standard form."""

# ruff: noqa: F401
from jaxreg.inputs.model.lists import as_list, check_one, is_list
from jaxreg.inputs.model.loss import as_loss, takes_any_rows
from jaxreg.inputs.model.metric import (
    as_metric,
    as_metrics,
    check_classes_for,
    check_metric_shape,
    names_of_metrics,
)
from jaxreg.inputs.model.penalty import as_penalty
