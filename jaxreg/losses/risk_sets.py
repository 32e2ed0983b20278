"""Who is at risk when, from one sort. After it, a sum over every risk set is linear in the rows.

A *knot* is a time at which a stratum has an event. They are numbered from 1, by stratum and then by
time, and a row is at risk at the knots `first < k <= last`.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import AnyArray, is_concrete, pytree

MOST_CURVE_KNOTS = 2**14  # A fit keeps its hazard at no more, beside each stratum's last.
SIZES_OF_KNOTS = 8  # For each doubling of their count, so that similar data shares programs.


class Spell(NamedTuple):
    """The rows of a survival `y`. Known times are ranked, so that float32 makes no ties."""

    event: AnyArray
    stop: AnyArray
    start: AnyArray
    stratum: AnyArray
    time: AnyArray  # `stop`, in the user's units.


@pytree
class RiskSets:
    event: AnyArray
    first: AnyArray
    last: AnyArray
    enters: AnyArray | None  # `first` within a row's own stratum, or else 0. None if all are 0.
    order: AnyArray  # Of the rows, by their `stop`.
    # For each knot, from 0. The room that is left over has the last stratum and an infinite time.
    stratum: AnyArray
    time: AnyArray
    continues: AnyArray | None  # The next knot is of the same stratum. None with one stratum.
    curve: AnyArray  # The knots at which a fit keeps its hazard.

    @classmethod
    def of(cls, y: AnyArray) -> Self:
        known = isinstance(y, np.ndarray) and is_concrete(y)
        xp, (event, stop, start, stratum, time) = np if known else jnp, Spell(*y)
        n = len(event)
        # Stops and starts in one list, with events first among equal times.
        times, strata, is_event = (
            xp.append(stop, start),
            xp.tile(stratum, 2),
            xp.append(event > 0, np.zeros(n, bool)),
        )
        order = xp.lexsort((~is_event, times, strata))
        times, strata = times[order], strata[order]
        is_knot = is_event[order] & xp.append(
            True, (times[1:] != times[:-1]) | (strata[1:] != strata[:-1])
        )
        counts = xp.cumsum(is_knot).astype(np.int32)
        last, first = counts[xp.argsort(order)].reshape(2, n)
        size = _rounded_up(int(counts[-1])) if known else n
        rows = order[xp.minimum(xp.searchsorted(counts, np.arange(size + 1)), 2 * n - 1)] % n
        real = np.arange(size + 1) <= counts[-1]
        knot_strata = xp.where(
            np.arange(size + 1) == 0, -1, xp.where(real, stratum[rows], stratum.max())
        )
        last, first = (xp.where(last > first, own, 0) for own in (last, first))
        enters, continues = (
            xp.where(knot_strata[first] == stratum, first, 0),
            knot_strata == xp.roll(knot_strata, -1),
        )
        curve = np.arange(1, size + 1)
        if known:
            spaced = np.linspace(1, size, min(size, MOST_CURVE_KNOTS)).round().astype(int)
            curve = np.union1d(
                spaced, np.append(np.flatnonzero(~continues[1:]) + 1, max(counts[-1], 1))
            )
            enters, continues = (
                enters if enters.any() else None,
                continues if np.ptp(stratum) else None,
            )
        by_stop = xp.argsort(last, stable=True).astype(np.int32)
        return cls(
            event,
            first,
            last,
            enters,
            by_stop,
            knot_strata,
            xp.where(real, time[rows], np.inf),
            continues,
            curve.astype(np.int32),
        )

    def by_knot(self, by_row: Array, knots: AnyArray = None) -> Array:
        """Sums over the rows whose last knot each is."""
        knots = self.last if knots is None else knots
        return jax.ops.segment_sum(by_row, knots, len(self.time), mode="promise_in_bounds")

    def at_last(self, by_knot: Array) -> Array:
        return by_knot.at[self.last].get(mode="promise_in_bounds")

    def at_risk(self, by_row: Array) -> Array:
        """Sums over each knot's risk set."""
        leaving = self.by_knot(by_row)
        if self.enters is not None:
            leaving -= self.by_knot(by_row, self.enters)
        return _running(leaving, self.continues, reverse=True)

    def so_far(self, by_knot: Array) -> Array:
        """Sums over a stratum's knots up to each one."""
        by_knot = by_knot.at[0].set(0)
        return _running(by_knot, None if self.continues is None else jnp.roll(self.continues, 1))


def _rounded_up(count: int) -> int:
    step = max(2 ** count.bit_length() // (2 * SIZES_OF_KNOTS), 32)
    return (count // step + 1) * step


def _running(values: Array, carries: Array | None, reverse: bool = False) -> Array:
    """A cumulative sum that begins anew where it `carries` nothing: a difference would cancel."""
    if carries is None:
        return lax.cumsum(values, reverse=reverse)

    def joined(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(later[1], earlier[0], 0) + later[0], earlier[1] & later[1]

    return lax.associative_scan(joined, (values, carries), reverse)[0]
