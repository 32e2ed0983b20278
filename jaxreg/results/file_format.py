"""The layout of a saved result, and its checks. docs/results.md describes the file."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg import losses
from jaxreg._runtime import is_concrete
from jaxreg._runtime.snapshots import name_of
from jaxreg.inputs.frames import Names
from jaxreg.losses import Loss, recorded
from jaxreg.results.archive import PathLike, damaged, read_archive, write_archive
from jaxreg.results.fields import FitFields

Arrays = dict[str, np.ndarray]
Fields = dict[str, Any]

# Spelled out, so that renaming a field cannot change the format. Each has its kinds of dtype.
PER_FIT = {
    "alpha": "f",
    "objective": "f",
    "n_iter": "iu",
    "converged": "b",
    "residual": "f",
    "gap": "f",
}
FIT_ARRAYS = {"coef": "f", "intercept": "f", **PER_FIT, "history": "f"}
PRIVATE_ARRAYS = {"intercept_remainder": "_remainder", "loss_width": "_loss_values"}
CV_ARRAYS = {
    "fold_errors": "f",
    "fold_converged": "b",
    "mean_error": "f",
    "std_error": "f",
    "best_index": "iu",
    "best_penalty_index": "iu",
    "out_of_fold": "f",
}
OPTIONAL = {"history", "best_penalty_index", "out_of_fold", *PRIVATE_ARRAYS}
CV_FITS = ("path", "best", "best_1se")
FLAGS = ("has_offset", "has_penalties", "has_targets")


class _Inconsistent(Exception):
    """The parts of a result do not fit together."""


def write(path: PathLike, fits: dict[str, FitFields], values: Fields) -> None:
    """A result, as its fits and its other arrays."""
    if not is_concrete(fits, values):
        raise TypeError("save cannot run under jit, vmap or grad. Return the result, and save it.")
    for part, fit in fits.items():
        values |= {f"{part}.{name}": getattr(fit, name) for name in FIT_ARRAYS}
        values[f"{part}.intercept_remainder"] = fit._remainder
        if fit._stored_loss._traits.lacks_width:
            values[f"{part}.loss_width"] = fit._loss_values
    arrays = {name: np.asarray(value) for name, value in values.items() if value is not None}
    header = {
        "type": "Fit" if "fit" in fits else "CrossValidation",
        "fits": {part: _describe(fit) for part, fit in fits.items()},
    }
    try:
        _assemble(header, arrays, lambda description: losses.squared)
    except _Inconsistent as error:
        raise ValueError(f"This result could not be loaded again, as {error}.") from None
    write_archive(path, header, arrays)


def read(path: PathLike, loss: Any) -> tuple[dict[str, Fields], Fields]:
    """The reverse of `write`, with the fields of each fit."""
    header, arrays = read_archive(path)
    try:
        return _assemble(header, arrays, lambda stored: _restore_loss(path, stored, loss))
    except _Inconsistent as error:
        raise damaged(path, str(error)) from None


def _describe(fit: FitFields) -> dict[str, Any]:
    traits, names = fit.loss._traits, fit.feature_names
    built_in = {"name": traits.name, "parameters": dict(traits.parameters)}
    own = {"custom": name_of(fit.loss.fn)}
    return {
        "loss": built_in if traits.name else own,
        "classes": None if fit.classes is None else [_write_label(c) for c in fit.classes],
        "feature_names": None if names is None else list(names),
        "output_names": None if fit._output_names is None else list(fit._output_names),
        "frame_library": getattr(names, "library", None),
        **{flag: getattr(fit, f"_{flag}") for flag in FLAGS},
    }


def _write_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, bytes):
        return {"bytes": label.decode("latin-1")}
    if not isinstance(label, str | int | float):
        raise TypeError(
            f"The label {label!r} cannot be saved. Fit with labels that are text, bytes, "
            "booleans, integers or floats."
        )
    return label


def _read_label(stored: Any) -> Any:
    if isinstance(stored, dict):
        return _entry(stored, "bytes", str).encode("latin-1")
    _require(isinstance(stored, str | int | float), f"{stored!r} is not a label")
    return stored


def _restore_loss(path: PathLike, stored: dict[str, Any], given: Any) -> Loss:
    if "custom" in stored:
        is_own = isinstance(given, Callable) and not isinstance(given, type)
        if not is_own or (isinstance(given, Loss) and given._traits.name):
            raise ValueError(
                f"{os.fspath(path)} was fitted with a custom loss, {stored['custom']!r}, which a "
                "file cannot hold. Pass the same function or Loss again: load(path, loss=...)."
            )
        return given if isinstance(given, Loss) else Loss(given)
    loss = losses._restore(_entry(stored, "name", str), **_entry(stored, "parameters", dict))
    lacking = loss._without_width() if isinstance(loss, losses.Huber | losses.Quantile) else loss
    if given not in (None, loss, lacking, loss._traits.name):
        raise ValueError(
            f"loss is {given!r}, but {os.fspath(path)} was fitted with {loss!r}. "
            "Leave loss out: it is only for a custom one."
        )
    return loss


def _assemble(
    header: dict[str, Any], arrays: Arrays, loss_of: Callable[[dict[str, Any]], Loss]
) -> tuple[dict[str, Fields], Fields]:
    kind, described = _entry(header, "type", str), _entry(header, "fits", dict)
    _require(kind in ("Fit", "CrossValidation"), f"its type is {kind!r}")
    kinds = FIT_ARRAYS | dict.fromkeys(PRIVATE_ARRAYS, "f")
    fits = {
        part: _fit(_entry(described, part, dict), _take(arrays, f"{part}.", kinds), loss_of)
        for part in (("fit",) if kind == "Fit" else CV_FITS)
    }
    if kind == "Fit":
        return fits, {}
    found, axes = _take(arrays, "", CV_ARRAYS), fits["path"]["alpha"].shape
    _require_shape(found, ["mean_error", "std_error"], axes)
    _require(found["fold_errors"].ndim == len(axes) + 1, "fold_errors has no axis of folds")
    _require_shape(found, ["fold_converged"], found["fold_errors"].shape)
    _require_shape(found, ["best_index", "best_penalty_index"], fits["best"]["alpha"].shape)
    if "best_penalty_index" in found:
        found["best_index"] = found.pop("best_penalty_index"), found["best_index"]
    return fits, found


def _fit(
    described: dict[str, Any], found: dict[str, Any], loss_of: Callable[[dict[str, Any]], Loss]
) -> Fields:
    coef, axes = found["coef"], found["alpha"].shape
    _require_shape(found, [*PER_FIT, "loss_width"], axes)
    _require(
        coef.ndim - len(axes) in (1, 2) and coef.shape[: len(axes)] == axes,
        f"coef has shape {coef.shape} and alpha {axes}",
    )
    _require_shape(found, ["intercept", "intercept_remainder"], coef.shape[:-1])
    _require("history" not in found or found["history"].shape[:-1] == axes, "history is misshapen")
    flags = {f"_{flag}": _entry(described, flag, bool) for flag in FLAGS}
    _require(flags["_has_penalties"] + flags["_has_targets"] <= len(axes), "alpha lacks an axis")
    if (names := _entry(described, "feature_names", list | None)) is not None:
        valid = len(names) == coef.shape[-1] and all(isinstance(name, str) for name in names)
        _require(valid, "the columns do not have one name each")
        names = Names(names, _entry(described, "frame_library", str | None))
    if (classes := _entry(described, "classes", list | None)) is not None:
        n_classes = coef.shape[-2] if coef.ndim == len(axes) + 2 else 2
        _require(len(classes) == n_classes, "the classes do not have one label each")
        classes = tuple(map(_read_label, classes))
    if (outputs := described.get("output_names")) is not None:
        valid = isinstance(outputs, list) and all(isinstance(name, str) for name in outputs)
        _require(valid and coef.shape[-2:-1] == (len(outputs),), "the targets lack one name each")
        found["_output_names"] = tuple(outputs)
    with jax.enable_x64(coef.dtype == np.float64):
        loss = recorded.record(loss_of(_entry(described, "loss", dict)))
    if "loss_width" in found and isinstance(loss, losses.Huber | losses.Quantile):
        loss = loss._without_width()
    found = {PRIVATE_ARRAYS.get(name, name): array for name, array in found.items()}
    return found | flags | {"loss": loss, "classes": classes, "feature_names": names}


def _take(arrays: Arrays, prefix: str, kinds: dict[str, str]) -> dict[str, Any]:
    found = {}
    for name, kind in kinds.items():
        array = arrays.get(prefix + name)
        if array is None and name in OPTIONAL:
            continue
        if not isinstance(array, np.ndarray) or array.dtype.kind not in kind:
            raise _Inconsistent(f"{prefix}{name} is missing or has the wrong dtype")
        found[name] = array.astype(array.dtype.newbyteorder("="), copy=False)[()]
    return found


def _entry(mapping: dict[str, Any], key: str, kind: Any) -> Any:
    _require(key in mapping and isinstance(mapping[key], kind), f"the header has no valid {key!r}")
    return mapping[key]


def _require_shape(found: dict[str, Any], names: list[str], shape: tuple[int, ...]) -> None:
    for name in names:
        if name in found and found[name].shape != shape:
            raise _Inconsistent(f"{name} has shape {found[name].shape} instead of {shape}")


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise _Inconsistent(otherwise)
