"""Survival curves, `exp(-H(t) exp(eta))`, from a Cox fit's cumulative baseline hazard `H`."""

from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, namespace
from jaxreg.inputs.arrays import as_array, as_floats, first
from jaxreg.inputs.frames import listed
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.inputs.responses.labels import Classes
from jaxreg.inputs.responses.survival import places_among
from jaxreg.losses.cox import Hazard


def survival(
    eta: AnyArray, estimates: AnyArray, times: Any, strata: Any, known: Classes | None
) -> AnyArray:
    """`H` is a step function, which stays level after a stratum's last event."""
    times = as_floats("times", times)
    if times.ndim > 1:
        raise ValueError(f"times has shape {times.shape}. Give one time, or a vector of them.")
    check_fits_in_memory("the curves", 3 * eta.size * times.size, "rows, times or fits at a time")
    present, rows = np.unique(_places(strata, known, eta.shape[-1]), return_inverse=True)
    xp = namespace(eta, estimates, times)
    wanted = xp.reshape(times, -1).astype(estimates.dtype)  # As the times of events were rounded.

    def at_times(hazard: Hazard, stratum: int) -> AnyArray:
        own = hazard.stratum == stratum
        knots = xp.where(own, hazard.time, xp.where(hazard.stratum < stratum, -np.inf, np.inf))
        last = xp.searchsorted(knots, wanted, side="right") - 1
        return xp.where((last >= 0) & own[last], hazard.log_cumulative[last], -np.inf)

    lanes = estimates.reshape(-1, *estimates.shape[-2:])
    logs = xp.asarray([[at_times(Hazard(*lane), k) for k in present] for lane in lanes])
    logs = logs[:, rows].reshape(*eta.shape, -1)
    with np.errstate(over="ignore"):
        return xp.exp(-xp.exp(logs + eta[..., None])).reshape(eta.shape + times.shape)


def _places(strata: Any, known: Classes | None, n_rows: int) -> np.ndarray:
    if (strata is None) != (known is None):
        remedy = "Drop strata" if known is None else f"Pass each row's as strata: {listed(known)}"
        raise ValueError(f"This model was fitted with{'out' * (known is None)} strata. {remedy}.")
    if known is None:
        return np.zeros(n_rows, int)
    given = np.asarray(as_array("strata", strata))
    if given.shape not in ((), (n_rows,)):
        raise ValueError(
            f"strata has shape {given.shape}. Give one label, or one for each row of X."
        )
    given = np.broadcast_to(given, n_rows)
    if (bad := first((places := places_among(known, given)) < 0)) is not None:
        raise ValueError(
            f"strata has {given.item(bad)!r} at row {bad[0]}, but the fit knows only "
            f"{listed(known)}."
        )
    return places
