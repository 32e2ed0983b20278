"""Check the alphas that are asked for."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg.inputs.arrays import as_real, first, nan_unless
from jaxreg.inputs.placement import check_fits_in_memory

# Of the smallest fit: its padded coefficients and its other fields, in each of their copies.
LEAST_NUMBERS_PER_FIT = 72
MAX_COUNT = 10**6  # Neighbours in a grid of this size already differ by about `tol`.


@dataclass(frozen=True)
class Grid:
    """Either the alphas themselves, or how many to choose from the data."""

    size: int
    values: AnyArray | None = None
    ratio: AnyArray | None = None

    @property
    def positive(self) -> bool:
        """Whether every alpha is known to be."""
        return self.values is None or (is_concrete(self.values) and bool(self.values.all()))

    @property
    def all_zero(self) -> bool:
        return self.values is not None and is_concrete(self.values) and not self.values.any()

    def descending(self, ends: Callable[[], Sequence[AnyArray]]) -> tuple[AnyArray, AnyArray]:
        """The alphas on the last axis, and the index that restores their order.

        `ends()` gives a default grid's largest alpha and its ratio, for one target or for each.
        """
        if self.values is not None:
            xp = namespace(self.values)
            return self.values[order := xp.argsort(-self.values, stable=True)], xp.argsort(order)
        top, ratio = ends()
        ratio = ratio if self.ratio is None else self.ratio
        return top[..., None] * ratio[..., None] ** np.linspace(0, 1, self.size), np.arange(
            self.size
        )


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def one_alpha(alpha: Any) -> Grid:
    value = as_alphas("alpha", alpha)
    if value.ndim != 0:
        raise ValueError(
            f"alpha has shape {value.shape}, but fit takes one number. Use fit_path for a grid."
        )
    return Grid(1, value.reshape(1))


def many_alphas(alphas: Any, ratio: Any) -> Grid:
    if is_count(alphas):
        if alphas < 1:
            raise ValueError(
                f"alphas is {alphas}. Give a count of at least 1, or an array of them."
            )
        check_count("alphas", int(alphas))
        return Grid(int(alphas), ratio=None if ratio is None else _as_ratio(ratio))
    values = as_alphas("alphas", alphas)
    if values.ndim != 1 or not values.size:
        raise ValueError(
            f"alphas has shape {values.shape}. Give a count as a Python int, or a 1-D array with "
            "at least one alpha. For a single alpha, use fit."
        )
    if ratio is not None:
        raise ValueError("alpha_ratio shapes a default grid. Drop it, or give alphas as a count.")
    return Grid(len(values), values)


def check_count(name: str, count: int) -> None:
    """Before a grid of that many values is made."""
    check_fits_in_memory("the fits", LEAST_NUMBERS_PER_FIT * int(count), name)
    if count > MAX_COUNT:
        raise ValueError(
            f"{name} is {count:,}, a grid so fine that its fits could not be told apart. "
            f"Ask for fewer {name}, such as 100."
        )


def _as_ratio(given: Any) -> AnyArray:
    ratio = as_real("alpha_ratio", given)
    ratio = np.array(ratio, np.float64) if is_concrete(ratio) else ratio
    if ratio.ndim != 0 or (is_concrete(ratio) and not 0 < ratio < 1):
        raise ValueError(f"alpha_ratio is {given!r}. Give a number between 0 and 1, or None.")
    return ratio


def as_alphas(name: str, alphas: Any) -> AnyArray:
    values = as_real(name, alphas)
    if values.ndim:
        check_fits_in_memory("the fits", LEAST_NUMBERS_PER_FIT * values.size, "alphas")
    if not is_concrete(values):
        return nan_unless(values >= 0, values.astype(float))
    values = np.array(values, np.float64)
    if (bad := first(~(np.isfinite(values) & (values >= 0)))) is not None:
        where = f"{name}[{bad[0]}]" if bad else name
        raise ValueError(f"{where} is {values[bad]}. An alpha must be finite and non-negative.")
    return values
