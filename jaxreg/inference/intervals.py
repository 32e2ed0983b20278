"""Standard errors, intervals and p-values for a fit, by a method that is valid for it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import to_host
from jaxreg._runtime.settings import lenient
from jaxreg.inference import methods
from jaxreg.inference.bootstrap import bootstrap
from jaxreg.inference.debiased import debiased
from jaxreg.inference.fitted import Fitted
from jaxreg.inference.wald import wald
from jaxreg.inputs.arrays import as_array, as_real
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import as_frame, check_rows_agree
from jaxreg.inputs.grid import check_count, is_count
from jaxreg.results import CrossValidation, Fit, Inference, Tuned
from jaxreg.selection.shuffling import as_seed, independent_seeds
from jaxreg.sweep.axes import stack


@lenient()
def infer(
    fit: Fit | CrossValidation | Tuned,
    X: Any,
    y: Any,
    method: str | None = None,
    level: float = 0.95,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    resamples: int = 1000,
    seed: Any = 0,
    progress: bool | None = None,
) -> Inference:
    """The uncertainty of a fit's coefficients, from the rows that it was fitted to.

    Args:
        fit: Of a cross-validation, `best` is taken. Each fit of a path is treated on its own.
        method: `"wald"` takes the loss for a likelihood, and `"robust"` does not; both need a fit
            without a penalty. `"debiased"` corrects a sparse squared or two-class fit.
            `"bootstrap"` refits resamples of the rows at the same alpha. None picks a valid one.
        level: The chance that an interval covers the truth.
        groups: A label for each row. Rows of a group may then depend on each other.
        sample_weight, offset: As in the fit, whose data they are.
        resamples: How many the bootstrap draws.
        seed: An int or a JAX key, which draws them.

    It does not work under `jit`.
    """
    fit, container = fit.best if isinstance(fit, CrossValidation | Tuned) else fit, Container.of(X)
    _check_call(fit, container, method, level, resamples)
    given = {"sample_weight": sample_weight, "offset": offset, "groups": groups}
    check_rows_agree(X, y=y, **given)
    seeds, shape = independent_seeds(as_seed(seed), resamples), fit.alpha.shape
    y, given["progress"], found = fit._in_order("y", y), progress, []
    with container.scope():
        for index in np.ndindex(shape):
            own = fit[index] if shape else fit
            fitted = Fitted.of(own, X, _target(fit, y, index), given, container)
            found.append(_of_one(fitted, methods.choose(fitted, method), float(level), seeds))
        if len(used := {own.method for own in found}) > 1:
            raise ValueError(
                f"These fits need different methods, {sorted(used)}. Pass one at a time: path[i]."
            )
        whole = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), stack(found, 0))
        return replace(container.deliver(whole), fit=fit)


def _of_one(fitted: Fitted, method: str, level: float, seeds: list[int]) -> Inference:
    """Without its `fit`, as yet."""
    intercept = resamples = frequency = None
    if method == "bootstrap":
        coef, intercept, resamples = bootstrap(fitted, level, seeds)
        frequency = np.mean(resamples.coef != 0, 0)
    elif method == "debiased":
        coef = debiased(fitted, level, robust=not methods.is_model_based(fitted))
    else:
        coef, intercept = wald(fitted, level, robust=method == "robust")
    parts: Any = *coef, None, intercept, frequency, resamples
    return Inference(*to_host(parts), method=method, level=level, n_groups=fitted.n_groups)  # pyright: ignore


def _target(fit: Fit, y: Any, index: tuple[int, ...]) -> Any:
    if not fit._has_targets:
        return y
    if np.shape(y)[1:] != fit.alpha.shape[-1:]:
        raise ValueError(
            f"y has shape {np.shape(y)}, but the fit has {fit.alpha.shape[-1]} targets. "
            "Give y one column for each."
        )
    frame = as_frame("y", y)
    return as_array("y", y)[:, index[-1]] if frame is None else frame[:, index[-1]].to_native()


def _check_call(fit: Any, container: Container, method: Any, level: Any, resamples: Any) -> None:
    if container.traced:
        raise TypeError("infer does not work under jit, vmap or grad. Call it plainly.")
    if not isinstance(fit, Fit):
        raise TypeError(f"fit is a {type(fit).__name__}. Pass a Fit, or a cross-validation.")
    if not fit.alpha.size:
        raise ValueError("fit is an empty path. Pass one with at least one alpha.")
    if fit.penalty is None:
        raise ValueError(
            "fit does not know its penalty, as it is from a file of version 1 or was saved with a "
            "penalty of your own. Fit it again, with init=fit."
        )
    if method is not None and (not isinstance(method, str) or method not in methods.OBJECTIONS):
        names = ", ".join(map(repr, methods.OBJECTIONS))
        raise ValueError(f"method is {method!r}. Choose from {names}, or leave it out.")
    if as_real("level", level).ndim or not 0 < level < 1:
        raise ValueError(f"level is {level!r}. Give a share between 0 and 1, such as 0.95.")
    if not is_count(resamples) or resamples < 2:
        raise ValueError(f"resamples is {resamples!r}. Give a whole number, such as 1000.")
    check_count("resamples", resamples)
