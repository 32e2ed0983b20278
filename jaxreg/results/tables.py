"""The columns of results' tables, and the data frames that hold them."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, to_host
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.remedies import is_interval
from jaxreg.results.by_lane import ByLane
from jaxreg.results.fields import FitFields

Columns = dict[str, np.ndarray]  # Text is held as objects.

INTERCEPT = "(intercept)"
BACKENDS = ("pandas", "polars", "pyarrow")
IMPLIED = {"L1": {"l1_ratio": 1.0}, "L2": {"l1_ratio": 0.0}, "GroupLasso": {"l1_ratio": 0.0}}


@lenient()
def as_frame(result: Any, columns: Callable[[], Columns], backend: str | None) -> Any:
    if not is_concrete(result):
        raise TypeError("table cannot run under jit, vmap or grad. Return the result first.")
    library: Any = _library(result._names, backend)
    found = columns()
    text = {name: values.tolist() for name, values in found.items() if values.dtype == object}
    table = nw.from_dict(found | text, backend=library)
    return table.with_columns(*(nw.col(name).cast(nw.String) for name in text)).to_native()


def feature_labels(names: Sequence[str] | None, n_columns: int) -> np.ndarray:
    return np.array(names or [f"x{j}" for j in range(n_columns)], object)


def places(axes: Sequence[str], shape: tuple[int, ...], **renamed: str) -> Columns:
    """For each lane, its place on each axis."""
    names = [f"batch_{k}" if name == "batch" else name for k, name in enumerate(axes)]
    renamed = {"alpha": "index"} | renamed
    grids = zip(names, np.indices(shape), strict=True)
    return {renamed.get(name, name): grid.ravel() for name, grid in grids}


def with_intercept(intercept: AnyArray, coef: AnyArray) -> np.ndarray:
    return np.concatenate([np.asarray(intercept)[..., None], np.asarray(coef)], -1)


def coefficients(fit: FitFields) -> Columns:
    """A row for each that is not zero."""
    terms = with_intercept(fit.intercept, fit.coef)
    return named_terms(fit, terms != 0) | {"coef": terms[terms != 0]}


def named_terms(fit: FitFields, shown: np.ndarray) -> Columns:
    """What tells apart those that are `shown`, of `with_intercept`."""
    lanes, *outputs, term = np.nonzero(terms := fit._flat(shown))
    listed = "gamma_index" if fit._has_penalties else "penalty"
    by_lane = places(fit._axes, fit.alpha.shape, gamma=listed)
    if fit._has_gammas and fit.gamma is not None:
        by_lane["gamma"] = np.ravel(fit.gamma)
    if fit.alpha.ndim:
        by_lane["alpha"] = np.ravel(fit.alpha)
    columns = {name: values[lanes] for name, values in by_lane.items()}
    if outputs and fit._stored_loss._traits.many_classes:
        labels = [str(c) if is_interval(c) else c for c in fit.classes or range(terms.shape[1])]
        columns["class"] = np.array(labels)[outputs[0]]
    elif outputs:
        columns["target"] = outputs[0]
    names = np.append(INTERCEPT, feature_labels(fit.feature_names, fit.coef.shape[-1]))
    return columns | {"feature": names[term]}


def points(fit: FitFields) -> Columns:
    """A row for each fit: its place in any list, and what defines it."""
    shape = fit.alpha.shape
    lists = {name: f"{name}_index" for name in ("loss", "penalty", "gamma")}
    columns = places(fit._axes, shape, **lists)
    columns |= parameters("loss", fit._each_loss, shape)
    if fit._model is not None:
        columns |= parameters("penalty", fit._model.penalty, shape)
    if fit.gamma is not None:
        if "gamma" in columns:  # That of MCP or SCAD.
            columns["penalty_gamma"] = columns.pop("gamma")
        columns["gamma"] = np.ravel(fit.gamma)
    return columns | {"alpha": np.ravel(fit.alpha)}


def parameters(title: str, by_lane: ByLane, shape: tuple[int, ...]) -> Columns:
    """The kind's name, and each parameter that is one number. It is NaN for a kind without it."""
    names = np.empty(shape, object)
    found: Columns = {}
    present = list(to_host(by_lane).present(shape))
    for kind, values, lanes in present:
        names[lanes] = kind.name
        # Not strict, as `without_widths` leaves out the last.
        for name, value in zip(kind.parameters, values if kind.parameters else (), strict=False):
            if value is not None and np.shape(value) == shape:
                found[name] = np.where(lanes, value, found.get(name, np.nan))
    for kind, _, lanes in present:
        for name in found.keys() & IMPLIED.get(kind.name, {}).keys():
            found[name] = np.where(lanes, IMPLIED[kind.name][name], found[name])
    if "factor" in found and np.all((found["factor"] == 1) | np.isnan(found["factor"])):
        del found["factor"]
    return {name: np.ravel(values) for name, values in ({title: names} | found).items()}


def _library(names: Any, backend: str | None) -> str:
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}. Choose from {', '.join(map(repr, BACKENDS))}.")
    own = getattr(names, "library", None)
    # A saved fit may be loaded where only another library is installed.
    wanted = [backend] if backend else [name for name in (own, *BACKENDS) if name in BACKENDS]
    if (library := next((name for name in wanted if name and find_spec(name)), None)) is None:
        raise ImportError(
            f"table needs a data frame library. Install one: pip install {wanted[0]}. "
            "Without it, read the result's fields."
        )
    return library
