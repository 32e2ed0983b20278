"""The bootstrap (Efron, 1979): each resample of the rows, or of their groups, is a lane."""

from dataclasses import dataclass, replace

import numpy as np

from jaxreg._runtime import AnyArray, to_host
from jaxreg.inference.fitted import Fitted
from jaxreg.inputs.placement import check_fits_in_memory
from jaxreg.results import Fit
from jaxreg.results.inference import Interval, percentiles
from jaxreg.sweep import reporting
from jaxreg.sweep.axes import concatenate
from jaxreg.sweep.driver import sweep_target
from jaxreg.sweep.fits import to_fit
from jaxreg.sweep.groups import PathGroup


@dataclass(frozen=True)
class Resamples:
    """Each is drawn when it is needed, so that they are never all held."""

    seeds: list[int]
    units: np.ndarray  # Each row's, from 0, or -1 for a row of weight zero.

    def __len__(self) -> int:
        return len(self.seeds)

    def training_counts(self, fold: int) -> np.ndarray:
        count = self.units.max() + 1
        drawn = np.random.default_rng(self.seeds[fold]).integers(count, size=count)
        return np.bincount(drawn, minlength=count + 1)[self.units]

    def held_out(self, weight: AnyArray) -> None:
        return None


def bootstrap(
    fitted: Fitted, level: float, seeds: list[int]
) -> tuple[Interval, Interval | None, Fit]:
    """For the coefficients and any intercept, with the resamples' fits."""
    fit, live = fitted.fit, fitted.weight > 0
    check_fits_in_memory("the resamples' coefficients", 8 * len(seeds) * fit.coef.size, "resamples")
    units = np.cumsum(live) - 1 if fitted.groups is None else fitted.groups
    resamples, varies = _refit(fitted, Resamples(seeds, np.where(live, units, -1)))
    # Without a penalty, a resample that lacks a level says nothing of its coefficient.
    unknown = ~varies & (~fitted.penalized)[None]
    samples = np.where(unknown[:, None] if fit._outputs else unknown, np.nan, resamples.coef)
    coef = percentiles(fit.coef, samples, level)
    intercept = percentiles(fit.intercept, resamples.intercept, level)
    if fitted.selects or fitted.on_a_bound.any():
        # Such estimates pile up on one value, and their percentiles cover nothing (Chatterjee and
        # Lahiri, 2010).
        coef, intercept = (
            own._replace(**dict.fromkeys(own._fields[2:], np.nan * own.estimate))
            for own in (coef, intercept)
        )
    return coef, intercept if fit._has_intercept else None, resamples


def _refit(fitted: Fitted, drawn: Resamples) -> tuple[Fit, np.ndarray]:
    """Also which columns vary in each."""
    request, found, varies = fitted.request, [], []
    with reporting.progress_bar(request.options.progress, len(drawn) + 1) as report:
        for solved in sweep_target([PathGroup(request, drawn)], 0, report):
            lanes = range(solved.paths.start == 0, len(solved.paths))
            on_host = replace(solved, lanes=to_host(solved.lanes))
            found += [to_fit(on_host, lane) for lane in lanes]
            varies.append(to_host(solved.batch.variance)[lanes, : request.shape[1]] > 0)
    fits, status = concatenate(found)
    reporting.warn_if_unconverged(status)
    return fits._replace(_has_alphas=False), np.concatenate(varies)
