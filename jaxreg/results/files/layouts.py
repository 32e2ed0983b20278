"""Each type of result in a file."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from jaxreg import losses
from jaxreg._runtime import is_concrete
from jaxreg.results.files import fits, trees
from jaxreg.results.files.archive import PathLike, damaged, read_archive, write_archive
from jaxreg.results.files.contents import (
    Contents,
    Fields,
    Inconsistent,
    entry,
    require,
    require_shape,
    texts,
)
from jaxreg.results.files.models import GivenLosses, LossReader

ERRORS = {"fold_errors": "f", "mean_error": "f", "std_error": "f"}
UNCERTAINTY = dict.fromkeys(("std_error", "lower", "upper", "p_value"), "f")
# Spelled out, so that renaming a field cannot change the format.
RESULT_ARRAYS = {
    "Fit": {},
    "CrossValidation": ERRORS | {"fold_converged": "b", "out_of_fold": "f?"},
    "NestedCrossValidation": ERRORS,
    "Criteria": {"df": "f", "deviance_explained": "f", "aic": "f", "bic": "f", "alpha": "f?"},
    "Stability": dict.fromkeys(("alpha", "frequency", "false_bound", "score", "threshold"), "f")
    | {"n_alphas_used": "iu", "selected": "b"},
    "Inference": {"coef": "f", **UNCERTAINTY, "frequency": "f?"},
    "PermutationTest": dict.fromkeys(("p_value", "error", "null_errors"), "f"),
    "Tuned": {"group_alphas": "f?", "mean_error": "f", "history": "f"},
    "Minimum": dict.fromkeys(("alpha", "objective", "residual"), "f")
    | {"converged": "b", "n_iter": "iu"},
}
RESULT_FITS = {
    "CrossValidation": ("path", "best", "best_1se"),
    "Tuned": ("best",),
    "Inference": ("fit",),
}
# Those of `best_index`. A list of gammas alone takes the first.
INDEX_ARRAYS = {"best_penalty_index": "iu?", "best_gamma_index": "iu?", "best_index": "iu"}


def write(path: PathLike, result: Any) -> None:
    if not is_concrete(result):
        raise TypeError("save cannot run under jit, vmap or grad. Return the result, and save it.")
    kind = next(own.__name__ for own in type(result).__mro__ if own.__name__ in RESULT_ARRAYS)
    contents = Contents({"type": kind, "fits": {}})
    contents.header["notes"] = _write(contents, "", kind, result)
    checker = _Reader(
        contents, lambda *_: losses.squared, None, lambda _, own: SimpleNamespace(**own)
    )
    try:
        checker.whole()
    except Inconsistent as error:
        raise ValueError(f"This result could not be loaded again, as {error}.") from None
    write_archive(path, contents.header, contents.arrays)


def read(path: PathLike, loss: Any, like: Any, build: Callable[[str, Fields], Any]) -> Any:
    """`build` makes a result from the name of its type and its fields."""
    try:
        return _Reader(Contents(*read_archive(path)), GivenLosses(path, loss), like, build).whole()
    except Inconsistent as error:
        raise damaged(path, str(error)) from None


def _write(contents: Contents, prefix: str, kind: str, result: Any) -> Fields:
    """Returns its notes: what it has beside arrays and fits."""
    contents.put(prefix, {name: getattr(result, name, None) for name in RESULT_ARRAYS[kind]})
    for name in RESULT_FITS.get(kind, ()):
        fits.write_fit(contents, prefix + name, getattr(result, name))
    names = list(getattr(result, "by_metric", None) or ())
    for place, name in enumerate(names):
        contents.put(f"{prefix}by_metric.{place}.", result.by_metric[name]._asdict())
    notes: Fields = {"by_metric": names} if names else {}
    match kind:
        case "Fit":
            fits.write_fit(contents, "fit", result)
        case "CrossValidation":
            index = result.best_index
            *lists, place = index if isinstance(index, tuple) else (index,)
            contents.put(prefix, dict(zip(INDEX_ARRAYS, lists, strict=False), best_index=place))
            metric = result.metric
            notes["metric"] = list(metric) if isinstance(metric, tuple) else metric
        case "NestedCrossValidation":
            inner = enumerate(result.inner)
            notes["inner"] = [
                _write(contents, f"inner.{k}.", "CrossValidation", cv) for k, cv in inner
            ]
            notes["choice"] = result.choice
        case "Criteria":
            notes["axes"] = list(result._axes)
        case "Stability":
            notes |= fits.write_names(result.feature_names)
        case "Inference":
            notes |= {name: getattr(result, name) for name in ("method", "level", "n_groups")}
            contents.put("intercept.", result.intercept._asdict() if result.intercept else {})
            if result.resamples is not None:
                fits.write_fit(contents, "resamples", result.resamples)
        case "Minimum":
            notes |= {
                k: trees.write_tree(contents, k, getattr(result, k)) for k in ("params", "aux")
            }
    return notes


@dataclass(frozen=True)
class _Reader:
    contents: Contents
    loss_of: LossReader
    like: Any
    build: Callable[[str, Fields], Any]

    def whole(self) -> Any:
        kind = entry(self.contents.header, "type", str)
        require(kind in RESULT_ARRAYS, f"its type is {kind!r}")
        if kind == "Fit":
            return self.fit("fit")
        return self.result("", kind, entry(self.contents.header, "notes", dict, {}))

    def fit(self, part: str) -> Any:
        return self.build("Fit", fits.read_fit(self.contents, part, self.loss_of))

    def result(self, prefix: str, kind: str, notes: Any) -> Any:
        contents = self.contents
        found = contents.take(prefix, RESULT_ARRAYS[kind])
        found |= {name: self.fit(prefix + name) for name in RESULT_FITS.get(kind, ())}
        if "fold_errors" in found:
            found |= self._errors(prefix, notes, found)
        match kind:
            case "CrossValidation":
                require_shape(found, ["mean_error"], found["path"].alpha.shape)
                require_shape(found, ["fold_converged"], found["fold_errors"].shape)
                index = contents.take(prefix, INDEX_ARRAYS)
                require_shape(index, list(index), found["best"].alpha.shape)
                found["best_index"] = (
                    tuple(index.values()) if len(index) > 1 else index["best_index"]
                )
                metric = entry(notes, "metric", str | list | None, None)
                found["metric"] = texts(notes, "metric") if isinstance(metric, list) else metric
            case "NestedCrossValidation":
                inner = enumerate(entry(notes, "inner", list))
                found["inner"] = tuple(
                    self.result(f"inner.{k}.", "CrossValidation", own) for k, own in inner
                )
                found["choice"] = entry(notes, "choice", str)
                require(
                    found["inner"] and found["choice"] in ("best", "best_1se"), "no fit is chosen"
                )
            case "Criteria":
                require_shape(found, list(found), found["df"].shape)
                found["_axes"] = texts(notes, "axes") or ()
            case "Stability":
                require_shape(found, ["selected"], found["score"].shape)
                require_shape(found, ["frequency"], found["alpha"].shape + found["score"].shape)
                found["feature_names"] = fits.read_names(notes, found["score"].size)
            case "Inference":
                require_shape(found, list(RESULT_ARRAYS[kind]), found["fit"].coef.shape)
                for name, type_of in ("method", str), ("level", float), ("n_groups", int | None):
                    found[name] = entry(notes, name, type_of)
                if "intercept.estimate" in contents.arrays:
                    own = contents.take("intercept.", {"estimate": "f", **UNCERTAINTY})
                    require_shape(own, list(own), found["fit"].intercept.shape)
                    found["intercept"] = self.build("Interval", own)
                if "frequency" in found:
                    found["resamples"] = self.fit("resamples")
            case "Tuned":
                found.setdefault("group_alphas", None)
            case "Minimum":
                require_shape(found, list(found), found["alpha"].shape)
                for name, like in ("params", self.like), ("aux", None):
                    found[name] = trees.read_tree(contents, name, entry(notes, name, dict), like)
        return self.build(kind, found)

    def _errors(self, prefix: str, notes: Any, first: Fields) -> Fields:
        shape, by_metric = first["mean_error"].shape, {}
        require_shape(first, ["std_error"], shape)
        require(first["fold_errors"].ndim == len(shape) + 1, "fold_errors has no axis of folds")
        for place, name in enumerate(texts(notes, "by_metric") or ()):
            own = self.contents.take(f"{prefix}by_metric.{place}.", ERRORS)
            for field in ERRORS:
                require_shape(own, [field], first[field].shape)
            by_metric[name] = self.build("Errors", own)
        return {"by_metric": by_metric or None}
