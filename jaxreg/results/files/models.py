"""Labels, losses, penalties and settings in a file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg import losses
from jaxreg._runtime import to_host
from jaxreg._runtime.snapshots import name_of
from jaxreg.inputs.model import as_list
from jaxreg.losses import Loss, recorded
from jaxreg.results.by_lane import ByLane, Model, compact, expanded
from jaxreg.results.files.archive import PathLike
from jaxreg.results.files.contents import Contents, Fields, Inconsistent, entry, require, texts
from jaxreg.results.kinds import (
    PART_TYPES,
    PENALTY_TYPES,
    LossFamily,
    OneLoss,
    OwnPenalty,
    PenaltyFamily,
    WholePenalty,
    parts_of,
)

# Is given a loss's entry, and its place among those of the user's own.
LossReader = Callable[[dict[str, Any], int], Loss]


def write_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, bytes):
        return {"bytes": label.decode("latin-1")}
    if not isinstance(label, str | int | float):
        raise TypeError(
            f"The label {label!r} cannot be saved. Fit with labels that are text, bytes, "
            "booleans, integers or floats."
        )
    return label


def read_label(stored: Any) -> Any:
    if isinstance(stored, dict):
        return entry(stored, "bytes", str).encode("latin-1")
    require(isinstance(stored, str | int | float), f"{stored!r} is not a label")
    return stored


def write_loss(loss: Loss) -> dict[str, Any]:
    if (traits := loss._traits).name is None:
        return {"custom": name_of(loss.fn)}
    return {"name": traits.name, "parameters": dict(traits.parameters)}


@dataclass(frozen=True)
class GivenLosses:
    """A `LossReader`, from what the user passed to `load`."""

    path: PathLike
    given: Any

    def __call__(self, stored: dict[str, Any], place: int) -> Loss:
        if "custom" not in stored:
            return self._built_in(stored)
        each = [loss for loss in as_list("loss", self.given) if _is_own(loss)]
        if place >= len(own := list(dict.fromkeys(each))):
            raise ValueError(
                f"{os.fspath(self.path)} was fitted with a custom loss, {stored['custom']!r}, "
                "which a file cannot hold. Pass the same function, Loss or list of them again: "
                "load(path, loss=...)."
            )
        return own[place] if isinstance(own[place], Loss) else Loss(own[place])

    def _built_in(self, stored: dict[str, Any]) -> Loss:
        loss = losses._restore(entry(stored, "name", str), **entry(stored, "parameters", dict))
        allowed = None, loss, loss._without_width(), loss._traits.name
        if not isinstance(self.given, list | tuple) and self.given not in allowed:
            raise ValueError(
                f"loss is {self.given!r}, but {os.fspath(self.path)} was fitted with {loss!r}. "
                "Leave loss out: it is only for a custom one."
            )
        return loss


def _is_own(loss: Any) -> bool:
    built_in = isinstance(loss, Loss) and loss._traits.name
    return callable(loss) and not isinstance(loss, type) and not built_in


def write_by_lane(contents: Contents, prefix: str, by_lane: ByLane, n_axes: int) -> Fields:
    by_lane, described = compact(to_host(by_lane), n_axes), []
    contents.put(prefix, {"which": by_lane.which})
    for place, (kind, values) in enumerate(zip(by_lane.kinds, by_lane.values, strict=True)):
        contents.put(f"{prefix}{place}.", dict(zip(kind.parameters, values or (), strict=False)))
        if isinstance(kind, OneLoss):
            described.append(write_loss(kind.template))
        elif isinstance(kind, WholePenalty):
            described.append({"whole": _write_part(contents, f"{prefix}{place}", kind.itself)})
        elif isinstance(kind, OwnPenalty):
            described.append({"custom": kind.name})
        else:
            own = {"free_width": kind.free_width} if isinstance(kind, LossFamily) else {}
            described.append({"family": kind.name, "arrays": list(kind.parameters), **own})
    return {"kinds": described, "along": list(by_lane.along)}


def read_by_lane(
    contents: Contents,
    prefix: str,
    described: Any,
    shape: tuple[int, ...],
    loss_of: LossReader | None,
) -> ByLane:
    """Of penalties, if there is no `loss_of`."""
    kinds, values, n_own = [], [], 0
    for place, stored in enumerate(entry(described, "kinds", list)):
        names = texts(stored, "arrays") or ()
        own = tuple(contents.take(f"{prefix}{place}.", dict.fromkeys(names, "fi")).values())
        values.append(on_axes(own, shape, prefix))
        if "family" in stored:
            kinds.append(_family(stored, names, own, len(shape), loss_of is not None))
        elif "whole" in stored:
            kinds.append(WholePenalty.of(_read_part(contents, f"{prefix}{place}", stored["whole"])))
        elif loss_of is None:
            kinds.append(OwnPenalty(entry(stored, "custom", str)))
        else:
            kinds.append(OneLoss(recorded.record(loss_of(stored, n_own))))
            values[-1], n_own = None, n_own + ("custom" in stored)
    which = contents.take(prefix, {"which": "i" if len(kinds) > 1 else "?"}).get("which")
    require(
        kinds and (which is None or np.all((which >= 0) & (which < len(kinds)))), "a kind is lost"
    )
    along = texts(described, "along") or ()
    return ByLane(tuple(values), on_axes(which, shape, prefix), tuple(kinds), along)


def _write_part(contents: Contents, name: str, part: Any) -> Any:
    """Of a penalty. Its arrays are named by their paths."""
    if isinstance(part, np.ndarray):
        contents.put(name, {"": part})
        return {"array": True}
    if isinstance(part, tuple):
        return [_write_part(contents, f"{name}.{k}", own) for k, own in enumerate(part)]
    if type(part).__name__ not in PART_TYPES:
        return part
    each = {key: _write_part(contents, f"{name}.{key}", own) for key, own in parts_of(part).items()}
    return {"type": type(part).__name__, "parts": each}


def _read_part(contents: Contents, name: str, stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(_read_part(contents, f"{name}.{k}", own) for k, own in enumerate(stored))
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return contents.take(name, {"": "fi"})[""]
    if (kind := entry(stored, "type", str)) not in PART_TYPES:
        raise ValueError(f"Unknown penalty {kind!r}. It may come from a later release of jaxreg.")
    parts = entry(stored, "parts", dict).items()
    try:
        return PART_TYPES[kind](
            **{key: _read_part(contents, f"{name}.{key}", own) for key, own in parts}
        )
    except TypeError as error:
        raise Inconsistent(f"its {kind} has other parts") from error


def _family(stored: Any, names: tuple[str, ...], values: Any, n_axes: int, of_losses: bool) -> Any:
    name, known = entry(stored, "family", str), losses._FAMILIES if of_losses else PENALTY_TYPES
    if name not in known:
        what = "loss" if of_losses else "penalty"
        raise ValueError(f"Unknown {what} {name!r}. It may come from a later release of jaxreg.")
    if of_losses:
        return LossFamily(known[name], name, names, entry(stored, "free_width", bool))
    return PenaltyFamily(name, names, tuple(value.shape[n_axes:] for value in values))


def write_model(contents: Contents, prefix: str, model: Model, n_axes: int) -> Fields:
    lower, upper = model.bounds or (None, None)
    arrays = {"gamma": model.gamma, "lower": lower, "upper": upper, "spread": model.spread}
    contents.put(prefix, compact(to_host(arrays), n_axes))
    by_class = model.class_weight
    if isinstance(by_class, tuple):
        by_class = [[write_label(label), weight] for label, weight in by_class]
    return {
        "penalty": write_by_lane(contents, f"{prefix}penalty.", model.penalty, n_axes),
        "standardize": model.standardize,
        "fit_intercept": model.fit_intercept,
        "class_weight": by_class,
    }


def read_model(
    contents: Contents, prefix: str, described: Any, shape: tuple[int, ...], n_columns: int
) -> Model:
    kinds = {"gamma": "f?", "lower": "f?", "upper": "f?", "spread": "f"}
    found = on_axes(contents.take(prefix, kinds), shape, prefix)
    require(found["spread"].shape == (*shape, n_columns), "spread is misshapen")
    require(("lower" in found) == ("upper" in found), "the bounds lack a side")
    by_class = entry(described, "class_weight", str | list | None)
    if isinstance(by_class, list):
        require(all(isinstance(own, list) and len(own) == 2 for own in by_class), "a class is lost")
        by_class = tuple((read_label(label), weight) for label, weight in by_class)
    return Model(
        read_by_lane(contents, f"{prefix}penalty.", entry(described, "penalty", dict), shape, None),
        found.get("gamma"),
        (found["lower"], found["upper"]) if "lower" in found else None,
        found["spread"],
        entry(described, "standardize", bool),
        entry(described, "fit_intercept", bool),
        by_class,
    )


def on_axes(tree: Any, shape: tuple[int, ...], prefix: str) -> Any:
    for leaf in jax.tree.leaves(tree):
        fits = all(own in (1, size) for own, size in zip(leaf.shape, shape, strict=False))
        require(leaf.ndim >= len(shape) and fits, f"an array of {prefix[:-1]} is misshapen")
    return expanded(tree, shape)
