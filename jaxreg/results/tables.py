"""List the coefficients of a fit that are not zero, as a data frame."""

from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxreg._runtime import is_concrete
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.remedies import is_interval
from jaxreg.results.fields import FitFields

INTERCEPT = "(intercept)"
BACKENDS = ("pandas", "polars", "pyarrow")


@lenient()
def coefficient_table(fit: FitFields, backend: str | None) -> Any:
    if not is_concrete(fit):
        raise TypeError("table cannot run under jit, vmap or grad. Call it on the returned fit.")
    library: Any = _library(fit, backend)
    names = fit.feature_names or [f"x{j}" for j in range(fit.coef.shape[-1])]
    terms = np.concatenate([np.asarray(fit.intercept)[..., None], np.asarray(fit.coef)], -1)
    *places, term = found = np.nonzero(terms)
    alpha, columns = np.asarray(fit.alpha), {}
    lanes = tuple(places[: alpha.ndim])
    for axis, place in zip(_axis_names(fit), lanes, strict=True):
        columns[axis] = place
    if alpha.ndim:
        columns["alpha"] = alpha[lanes]
    if fit._outputs is not None and fit.loss._traits.many_classes:
        labels = [str(c) if is_interval(c) else c for c in fit.classes or range(fit._outputs)]
        columns["class"] = np.array(labels)[places[-1]]
    elif fit._outputs is not None:
        columns["target"] = places[-1]
    columns["feature"] = np.array([INTERCEPT, *names], object)[term].tolist()
    columns["coef"] = terms[found]
    table = nw.from_dict(columns, backend=library)
    return table.with_columns(nw.col("feature").cast(nw.String)).to_native()


def _axis_names(fit: FitFields) -> list[str]:
    """What each leading axis counts. `vmap` adds its own in front."""
    penalty, target = ["penalty"] * fit._has_penalties, ["target"] * fit._has_targets
    spare = fit.alpha.ndim - len(penalty) - len(target)
    batches = [f"batch_{axis}" for axis in range(spare - 1)]
    return batches + penalty + ["index"] * (spare > 0) + target


def _library(fit: FitFields, backend: str | None) -> str:
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}. Choose from {', '.join(map(repr, BACKENDS))}.")
    own = getattr(fit.feature_names, "library", None)
    # A saved fit may be loaded where only another library is installed.
    wanted = [backend] if backend else [name for name in (own, *BACKENDS) if name in BACKENDS]
    if (library := next((name for name in wanted if name and find_spec(name)), None)) is None:
        raise ImportError(
            f"table needs a data frame library. Install one: pip install {wanted[0]}. "
            "Without it, read coef and feature_names."
        )
    return library
