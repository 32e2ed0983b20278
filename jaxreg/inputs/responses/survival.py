"""Times to an event, of which some are censored."""

from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, static
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.arrays import as_array, as_floats, first, nan_unless
from jaxreg.inputs.frames import check_rows_agree, label_order
from jaxreg.inputs.responses.labels import Classes, distinct
from jaxreg.losses.risk_sets import Spell

SURVIVAL_FORM = "jaxreg.survival(time, event)"


@pytree
class Survival:
    """What `survival` returns. It has a length, and is indexed by rows."""

    time: AnyArray
    event: AnyArray
    start: AnyArray | None = None
    stratum: AnyArray | None = None  # Each row's place among `strata`.
    strata: Classes | None = static(default=None)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Survival":
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows
        rows = rows if isinstance(rows, slice) else namespace(rows).asarray(rows)
        return jax.tree.map(lambda own: namespace(own, rows).asarray(own)[rows], self)

    def __repr__(self) -> str:
        events = f", events={int(self.event.sum())}" if is_concrete(self.event) else ""
        return f"Survival(rows={len(self)}{events})"


@lenient()
def survival(time: Any, event: Any, start: Any = None, strata: Any = None) -> Survival:
    """The `y` of `loss="cox"`.

    Args:
        time: When each row's event happened, or else when it was last seen.
        event: True or 1 where it happened, and False or 0 where the row is censored.
        start: A row is at risk only after this. Split a subject into several rows for columns that
            change over time, and pass the subjects as `groups` to `cross_validate` and `infer`.
        strata: A label for each row. Each stratum has a baseline hazard of its own.
    """
    check_rows_agree(None, time=time, event=event, start=start, strata=strata)
    stop = as_floats("time", time)
    if stop.ndim != 1 or not stop.size:
        raise ValueError(f"time has shape {stop.shape}. Give one number for each row.")
    given = {
        "event": as_floats("event", event),
        "start": None if start is None else as_floats("start", start),
    }
    labels, given["strata"] = (None, None) if strata is None else _numbered(strata)
    for name, own in given.items():
        if own is not None and own.shape != stop.shape:
            raise ValueError(
                f"{name} has shape {own.shape}, but time has {len(stop)} rows. Give one for each."
            )
    event, start, stratum = given.values()
    valid = (event == 0) | (event == 1)
    if is_concrete(valid) and (bad := first(~valid)) is not None:
        raise ValueError(
            f"event is {event[bad]:g} at row {bad[0]}. Give 1 or True for an event, and 0 or False "
            "for a censored row, as with status == 2 where R's codes are 1 and 2."
        )
    if start is not None:
        if is_concrete(start, stop) and (bad := first(start >= stop)) is not None:
            raise ValueError(
                f"Row {bad[0]} has the start {start[bad]:g}, which is not before its time, "
                f"{stop[bad]:g}. Correct or drop that row: it is never at risk."
            )
        valid &= start < stop
    found = Survival(stop, nan_unless(valid, event), start, stratum, labels)
    vars(found)["_given"] = time  # For its index.
    return found


def _numbered(strata: Any) -> tuple[Classes, np.ndarray]:
    if not is_concrete(strata):
        raise TypeError("strata is traced. Close over it, or call survival outside jit.")
    given = np.asarray(as_array("strata", strata))
    labels = distinct(given.ravel(), label_order(strata), "strata")
    return tuple(labels), places_among(labels, given)


def places_among(labels: Any, strata: np.ndarray) -> np.ndarray:
    """-1 for one that is unknown."""
    place_of = {label: place for place, label in enumerate(labels)}
    return np.reshape([place_of.get(label, -1) for label in strata.ravel().tolist()], strata.shape)


def as_survival(y: Any) -> Survival | None:
    """scikit-survival's is a structured array of two fields: the event, and then the time."""
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2 and y.dtype[0].kind == "b":
        return survival(y[fields[1]], y[fields[0]])
    return y if isinstance(y, Survival) else None


def spells(y: Any, weight: AnyArray) -> tuple[AnyArray, Classes | None]:
    """With a column for each field of `Spell`, and the strata."""
    if (given := as_survival(y)) is None:
        raise TypeError(
            f"loss='cox' needs to know which times are censored. Pass y={SURVIVAL_FORM}, or "
            "scikit-survival's structured array."
        )
    if len(given) != len(weight):
        raise ValueError(f"y has {len(given)} rows, but X has {len(weight)}. Give one for each.")
    if is_concrete(given.event, weight) and not np.any(np.asarray(given.event) * weight):
        raise ValueError(
            "y has no event in a row of positive weight, so there is nothing to fit or to score. "
            "Check that event is 1 or True where it happened, and not where a row is censored."
        )
    xp, n = namespace(given), len(given)
    ends = xp.stack([given.time, xp.full(n, -np.inf) if given.start is None else given.start])
    ends = np.unique(ends, return_inverse=True)[1].reshape(2, n) if is_concrete(ends) else ends
    stratum = np.zeros(n) if given.stratum is None else given.stratum
    xp = np if is_concrete(given) else xp
    return xp.stack(Spell(given.event, ends[0], ends[1], stratum, given.time), 1).astype(
        float
    ), given.strata


def of_spells(y: np.ndarray) -> Survival:
    """The reverse of `spells`, from rows on the last axis and as far as their order goes."""
    own = Spell(*y)
    return Survival(own.stop, own.event, own.start, own.stratum)
