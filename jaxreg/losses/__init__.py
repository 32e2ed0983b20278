"""Losses: pure functions from the linear predictor `eta` and the response `y` to a loss per row.

Weights, averaging and derivatives are applied elsewhere, the last by `jax.grad`.
"""

from jaxreg.losses.base import Loss
from jaxreg.losses.base import RowFunction as RowFunction
from jaxreg.losses.base import Traits as Traits
from jaxreg.losses.classes import logistic, multinomial, probit
from jaxreg.losses.cox import Cox
from jaxreg.losses.log_link import Tweedie, gamma, poisson
from jaxreg.losses.negative_binomial import NegativeBinomial
from jaxreg.losses.proportional_odds import ordinal
from jaxreg.losses.residual import Huber, Quantile, squared

__all__ = [
    "Cox",
    "Huber",
    "Loss",
    "NegativeBinomial",
    "Quantile",
    "Tweedie",
    "gamma",
    "logistic",
    "multinomial",
    "ordinal",
    "poisson",
    "probit",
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
    "negative_binomial": NegativeBinomial(),
    "probit": probit,
    "ordinal": ordinal,
    "cox": Cox(),
}
_FAMILIES = {
    "huber": Huber,
    "quantile": Quantile,
    "tweedie": Tweedie,
    "negative_binomial": NegativeBinomial,
}
_BY_STORED_NAME = BY_NAME | {"cox_breslow": Cox("breslow")}


def _restore(name: str, **parameters: float) -> Loss:
    """The built-in loss whose traits have this `name` and these `parameters`."""
    if name not in _BY_STORED_NAME | _FAMILIES:
        raise ValueError(f"Unknown loss {name!r}. It may come from a later release of jaxreg.")
    try:
        if name in _FAMILIES:
            return _FAMILIES[name](**parameters)
        if not parameters:
            return _BY_STORED_NAME[name]
    except TypeError:
        pass
    raise ValueError(f"The {name} loss cannot be built from the parameters {parameters}.")
