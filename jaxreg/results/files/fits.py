"""A fit in a file."""

from typing import Any

import jax
import numpy as np

from jaxreg._runtime import to_host
from jaxreg.inputs.encoding.terms import Encoding, Term
from jaxreg.inputs.frames import Names
from jaxreg.losses import recorded
from jaxreg.results.by_lane import compact
from jaxreg.results.fields import FitFields
from jaxreg.results.files import models
from jaxreg.results.files.contents import Contents, Fields, entry, require, require_shape, texts

# Spelled out, so that renaming a field cannot change the format.
PER_FIT = {
    "alpha": "f",
    "objective": "f",
    "n_iter": "iu",
    "converged": "b",
    "residual": "f",
    "gap": "f",
}
FIT_ARRAYS = {"coef": "f", "intercept": "f", **PER_FIT, "history": "f?"}
PRIVATE_ARRAYS = {"intercept_remainder": "_remainder", "loss_width": "_loss_values"}
# Each with its value in version 1, if that lacks it.
FLAGS = {
    "has_offset": (),
    "has_losses": (False,),
    "has_penalties": (),
    "has_gammas": (False,),
    "has_alphas": (True,),
    "has_targets": (),
}


def write_fit(contents: Contents, part: str, fit: FitFields) -> None:
    prefix, n_axes = f"{part}.", fit.alpha.ndim
    contents.put(prefix, {name: getattr(fit, name) for name in FIT_ARRAYS})
    width = fit._loss_values if fit._stored_loss._traits.lacks_width else None
    contents.put(prefix, {"intercept_remainder": fit._remainder, "loss_width": width})
    if fit._stored_loss._traits.shift_free:
        contents.put(prefix, compact({"loss_estimates": to_host(fit._loss_values)}, n_axes))
    if fit._losses is None:
        loss = {"loss": models.write_loss(fit.loss)}
    else:
        loss = {"losses": models.write_by_lane(contents, f"{prefix}losses.", fit._losses, n_axes)}
    contents.header["fits"][part] = {
        **loss,
        "model": fit._model and models.write_model(contents, prefix, fit._model, n_axes),
        "classes": fit.classes and [models.write_label(label) for label in fit.classes],
        **write_names(fit.feature_names),
        "encoding": fit._encoding
        and [
            term._asdict() | {"levels": None if term.levels is None else list(term.levels)}
            for term in fit._encoding.terms
        ],
        "output_names": fit._output_names and list(fit._output_names),
        **{flag: getattr(fit, f"_{flag}") for flag in FLAGS},
    }


def read_fit(contents: Contents, part: str, loss_of: models.LossReader) -> Fields:
    prefix, described = f"{part}.", entry(entry(contents.header, "fits", dict), part, dict)
    found = contents.take(prefix, FIT_ARRAYS | dict.fromkeys(PRIVATE_ARRAYS, "f?"))
    coef, axes = found["coef"], found["alpha"].shape
    require_shape(found, [*PER_FIT, "loss_width"], axes)
    require(
        coef.ndim - len(axes) in (1, 2) and coef.shape[: len(axes)] == axes,
        f"coef has shape {coef.shape} and alpha {axes}",
    )
    require_shape(found, ["intercept", "intercept_remainder"], coef.shape[:-1])
    require("history" not in found or found["history"].shape[:-1] == axes, "history is misshapen")
    flags = {f"_{flag}": entry(described, flag, bool, *usual) for flag, usual in FLAGS.items()}
    n_named = sum(flags.values()) - flags["_has_offset"] - flags["_has_alphas"]
    require(n_named <= len(axes), "alpha lacks an axis")
    found["feature_names"] = read_names(described, coef.shape[-1])
    found["_encoding"] = _read_encoding(described, found["feature_names"])
    if (classes := entry(described, "classes", list | None)) is not None:
        n_classes = coef.shape[-2] if coef.ndim == len(axes) + 2 else 2
        own = prefix + "loss_estimates" in contents.arrays  # Those have any number.
        require(own or len(classes) == n_classes, "the classes do not have one label each")
        found["classes"] = tuple(map(models.read_label, classes))
    found["_output_names"] = texts(described, "output_names", (0, *coef.shape)[-2])
    if (model := entry(described, "model", dict | None, None)) is not None:
        found["_model"] = models.read_model(contents, prefix, model, axes, coef.shape[-1])
    with jax.enable_x64(coef.dtype == np.float64):
        if "losses" in described:
            stored = prefix + "losses.", described["losses"], axes, loss_of
            found["_losses"], loss = models.read_by_lane(contents, *stored), None
        else:
            loss = recorded.record(loss_of(entry(described, "loss", dict), 0))
    if "loss_width" in found and loss is not None:
        loss = loss._without_width()
    if (estimates := contents.take(prefix, {"loss_estimates": "f?"})) or (
        loss and loss._traits.shift_free
    ):
        require(estimates, "the loss lacks its estimates")
        found["_loss_values"] = models.on_axes(estimates["loss_estimates"], axes, prefix)
    return {PRIVATE_ARRAYS.get(k, k): value for k, value in found.items()} | flags | {"loss": loss}


def _read_encoding(described: Any, names: Names | None) -> Encoding | None:
    def term(stored: Any) -> Term:
        return Term(
            entry(stored, "name", str),
            texts(stored, "levels"),
            entry(stored, "has_gaps", bool),
            entry(stored, "median", float | None),
            entry(stored, "has_baseline", bool),
            entry(stored, "ordered", bool),
        )

    if (terms := entry(described, "encoding", list | None, None)) is None:
        return None
    encoding = Encoding(tuple(map(term, terms)))
    require(encoding.names == names, "the encoding does not give the names of the columns")
    return encoding


def write_names(names: tuple[str, ...] | None) -> Fields:
    return {
        "feature_names": names and list(names),
        "frame_library": getattr(names, "library", None),
    }


def read_names(described: Any, n_columns: int) -> Names | None:
    entry(described, "feature_names", list | None)
    names = texts(described, "feature_names", n_columns)
    return None if names is None else Names(names, entry(described, "frame_library", str | None))
