"""The text that results print."""

from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete
from jaxreg._runtime.settings import lenient
from jaxreg._runtime.snapshots import name_of
from jaxreg.inputs.frames import listed
from jaxreg.inputs.remedies import is_interval
from jaxreg.results.fields import FitFields


@lenient()
def of_fit(fit: FitFields) -> str:
    if not has_values(fit):
        return f"Fit(coef={fit.coef!r})"
    loss = _loss(fit)
    alpha, converged, used = np.asarray(fit.alpha), np.asarray(fit.converged), fit._in_use()
    nonzero = f"nonzero={span(used.sum(-1), 'd')} of {used.shape[-1]}"
    if fit.feature_names and used.any():
        anywhere = np.flatnonzero(used.reshape(-1, used.shape[-1]).any(0))
        nonzero += f" [{listed([fit.feature_names[j] for j in anywhere])}]"
    parts = [
        f"loss={loss}",
        *([f"event={_label(fit.classes[1])}"] if fit.classes and fit._outputs is None else []),
        *([f"shape={alpha.shape}"] if alpha.ndim else []),
        f"alpha={span(alpha, '.4g')}",
        nonzero,
        f"objective={span(fit.objective, '.6g')}",
        f"converged={tally(converged) if alpha.ndim else converged}",
        f"gap={np.max(np.asarray(fit.gap), initial=0):.1e}",
    ]
    return f"Fit({', '.join(parts)})"


def _label(label: Any) -> str:
    return str(label) if is_interval(label) else repr(label)


def _loss(fit: FitFields) -> str:
    loss = fit._stored_loss
    given = [
        f"{name}={span(fit._loss_values if value is None else value, '.4g')}"
        for name, value in loss._traits.parameters
        if value is not None or fit._loss_values is not None
    ]
    return (loss._traits.name or name_of(loss.fn)) + (f"({', '.join(given)})" if given else "")


def tally(flags: np.ndarray) -> str:
    return f"{flags.sum()} of {flags.size}"


def has_values(result: Any) -> bool:
    arrays = np.ndarray | np.generic | jax.Array
    leaves = jax.tree.leaves(result)
    return bool(leaves) and is_concrete(result) and all(isinstance(leaf, arrays) for leaf in leaves)


def span(values: AnyArray, spec: str) -> str:
    values = np.asarray(values)
    ends = (format(end, spec) for end in ((values.min(), values.max()) if values.size else ()))
    return "..".join(dict.fromkeys(ends))
