"""Check a loss, and make it a `Loss`."""

from typing import Any

from jaxreg import losses
from jaxreg.inputs.model.functions import check_function, look_up, shape_of
from jaxreg.inputs.model.lists import check_one
from jaxreg.losses import Loss, recorded
from jaxreg.losses.recorded import couples_rows

PROBED_PAIRS = 64  # Rows on which a loss is tried.


def as_loss(loss: Any, n_rows: int) -> Loss:
    check_one(loss=loss)
    if isinstance(loss, str):
        if loss == "quantile":
            raise ValueError(
                "loss 'quantile' needs a level. Pass losses.Quantile(level): 0.5 is the median."
            )
        return look_up("loss", loss, losses.BY_NAME, "a function (eta, y) -> loss per row")
    check_function("loss", loss, "(eta, y)")
    loss = loss if isinstance(loss, Loss) else Loss(loss)
    loss = recorded.record(loss)
    rows = (n_rows,)
    if loss._traits.name is None and (shape := shape_of("loss", loss, rows, rows)) != rows:
        raise ValueError(
            f"loss returned shape {shape} for {n_rows} rows. It must return one value for each "
            f"row, shape {rows}, with no sum or mean."
        )
    if loss._traits.name is None and couples_rows(
        loss, PROBED_PAIRS if takes_any_rows(loss, n_rows) else n_rows
    ):
        raise ValueError(
            "loss gives a row a value that depends on other rows, as a sum, a mean or a sort over "
            "them does. Weights and folds could then not take a row out. Write each row's loss "
            "from its own eta and y, and work out any constant beforehand. For survival, use "
            "loss='cox'."
        )
    return loss


def takes_any_rows(loss: Loss, n_rows: int) -> bool:
    """Not if the loss closes over an array with a value for each row."""
    if loss._traits.name is not None:
        return True
    try:
        return shape_of("loss", loss, (n_rows + 1,), (n_rows + 1,)) == (n_rows + 1,)
    except (TypeError, ValueError):
        return False
