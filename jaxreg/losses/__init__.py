"""Losses: pure functions from the linear predictor `eta` and the response `y` to a loss per row.

Weights, averaging and derivatives are applied elsewhere, the last by `jax.grad`.
"""

from jaxreg.losses.base import Loss
from jaxreg.losses.base import RowFunction as RowFunction
from jaxreg.losses.base import Traits as Traits
from jaxreg.losses.classes import logistic, multinomial
from jaxreg.losses.log_link import Tweedie, gamma, poisson
from jaxreg.losses.residual import Huber, Quantile, squared

__all__ = [
    "Huber",
    "Loss",
    "Quantile",
    "Tweedie",
    "gamma",
    "logistic",
    "multinomial",
    "poisson",
    "squared",
]

BY_NAME: dict[str, Loss] = {
    "squared": squared,
    "logistic": logistic,
    "poisson": poisson,
    "multinomial": multinomial,
    "huber": Huber(),
    "gamma": gamma,
    "tweedie": Tweedie(),
}
_FAMILIES = {"huber": Huber, "quantile": Quantile, "tweedie": Tweedie}


def _restore(name: str, **parameters: float) -> Loss:
    """The built-in loss whose traits have this `name` and these `parameters`."""
    if name not in BY_NAME | _FAMILIES:
        raise ValueError(f"Unknown loss {name!r}. It may come from a later release of jaxreg.")
    try:
        if name in _FAMILIES:
            return _FAMILIES[name](**parameters)
        if not parameters:
            return BY_NAME[name]
    except TypeError:
        pass
    raise ValueError(f"The {name} loss cannot be built from the parameters {parameters}.")
