"""The text that results print."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import ARRAY_TYPES, AnyArray, is_concrete, to_host
from jaxreg.inputs.frames import listed
from jaxreg.inputs.remedies import is_interval
from jaxreg.results.by_lane import ByLane
from jaxreg.results.fields import FitFields


def of_fit(fit: FitFields) -> dict[str, str]:
    alpha, used = np.asarray(fit.alpha), fit._in_use()
    nonzero = f"{span(used.sum(-1), 'd')} of {used.shape[-1]}"
    if fit.feature_names and used.any():
        anywhere = np.flatnonzero(used.reshape(-1, used.shape[-1]).any(0))
        nonzero += f" [{listed([fit.feature_names[j] for j in anywhere])}]"
    facts = of_model(fit)
    if fit.classes and fit._outputs is None and not fit._stored_loss._traits.shift_free:
        facts["event"] = (
            str(fit.classes[1]) if is_interval(fit.classes[1]) else repr(fit.classes[1])
        )
    if fit._encoding and fit._encoding.baselines:
        facts["baselines"] = f"[{listed(fit._encoding.baselines)}]"
    if alpha.ndim:
        facts["shape"] = str(alpha.shape)
    return facts | {
        "alpha": span(alpha, ".4g"),
        "nonzero": nonzero,
        "objective": span(fit.objective, ".6g"),
        "converged": tally(fit.converged),
        "gap": f"{np.max(np.asarray(fit.gap), initial=0):.1e}",
    }


def of_model(fit: FitFields) -> dict[str, str]:
    """The loss, the penalty, and the settings that are not the default."""
    facts, shape = {"loss": described(fit._each_loss, fit.alpha.shape)}, fit.alpha.shape
    if (model := fit._model) is None:
        return facts
    facts["penalty"] = described(model.penalty, shape)
    if model.gamma is not None:
        facts["gamma"] = span(model.gamma, ".4g")
    if model.bounds is not None and not all(np.isinf(side).all() for side in model.bounds):
        facts["bounds"] = f"({', '.join(span(side, '.4g') for side in model.bounds)})"
    for name, usual in ("standardize", False), ("fit_intercept", True), ("class_weight", None):
        if (value := getattr(fit, name)) != usual:
            facts[name] = repr(value)
    return facts


def described(by_lane: ByLane, shape: tuple[int, ...]) -> str:
    """Each kind, with the range of each parameter."""
    texts = []
    for kind, values, lanes in to_host(by_lane).present(shape):
        given = []
        for name, value in zip(kind.parameters, values if kind.parameters else (), strict=True):
            if value is None:
                continue
            value = np.asarray(value) if lanes.all() else value[lanes]
            if name == "groups":
                given.append(f"{value.max(initial=-1) + 1} groups")
            elif (text := f"{name}={span(value, '.4g')}") != "factor=1":
                given.append(text)
        texts.append(kind.name + (f"({', '.join(given)})" if given else ""))
    return " | ".join(texts)


def tally(flags: AnyArray) -> str:
    flags = np.asarray(flags)
    return f"{flags.sum()} of {flags.size}" if flags.ndim else str(flags)


def has_values(result: Any) -> bool:
    """Not under a trace, nor where a tree of other things has been given its structure."""
    # A model's parameters and a user's penalty may hold anything.
    free = {name: None for name in ("params", "aux", "penalty") if name in vars(result)}
    leaves = jax.tree.leaves(replace(result, **free) if free else result)
    return (
        bool(leaves)
        and is_concrete(result)
        and all(isinstance(leaf, ARRAY_TYPES) for leaf in leaves)
    )


def span(values: AnyArray, spec: str) -> str:
    values = np.asarray(values)
    ends = (format(end, spec) for end in ((values.min(), values.max()) if values.size else ()))
    return "..".join(dict.fromkeys(ends))
