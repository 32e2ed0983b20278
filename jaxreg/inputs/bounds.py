"""Check the bounds on the coefficients."""

from typing import Any

import numpy as np

from jaxreg._jax import AnyArray, is_concrete, namespace
from jaxreg.inputs.arrays import as_numbers, first, nan_unless


def as_bounds(bounds: Any, n_columns: int) -> tuple[AnyArray, AnyArray]:
    bounds = (None, None) if bounds is None else bounds
    length = (
        (len(bounds),) if isinstance(bounds, tuple | list) else getattr(bounds, "shape", ())[:1]
    )
    if length != (2,):
        raise ValueError("bounds must be a pair, (lower, upper), each a number or one a column.")

    def side(name: str, value: Any, default: float) -> AnyArray:
        array = as_numbers(f"The {name} of bounds", default if value is None else value)
        if array.shape not in ((), (n_columns,)):
            raise ValueError(
                f"The {name} of bounds has shape {array.shape}, but X has {n_columns} columns. "
                "Give one number, or one for each column."
            )
        return namespace(array).broadcast_to(array, (n_columns,))

    lower, upper = bounds
    lower, upper = side("lower", lower, -np.inf), side("upper", upper, np.inf)
    valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"bounds leave column {bad[0]} no value: lower is {lower[bad]} and upper is "
            f"{upper[bad]}. Give lower <= upper, with -inf or inf for no bound."
        )
    return nan_unless(valid, lower), upper
