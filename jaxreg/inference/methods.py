"""Which methods are valid for a fit, and why the others are not."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxreg._runtime import program, to_host
from jaxreg.inference.fitted import Fitted

LEAST_BENDING_ROWS = 0.1  # As a share. With fewer, a robust loss's Hessian is mostly noise.
BY_BOOTSTRAP = (
    "method='bootstrap' shows how often each column is selected, and how predictions vary"
)
WITHOUT_PENALTY = "For intervals, fit all columns without a penalty: fit(X, y, 0)"


def choose(fitted: Fitted, method: str | None) -> str:
    """The one that was asked for, or else the best, or an error that says why there is none."""
    if not fitted.fit.converged:
        raise ValueError(
            "fit has not converged, so it has no valid intervals. If its columns separate the "
            "classes, penalize them, or merge the levels that hold only one outcome."
        )
    if method is None:
        method = _usual(fitted)
    if reason := OBJECTIONS[method](fitted):
        raise ValueError(f"There are no valid {method} intervals for this fit: {reason}.")
    return "robust" if method == "wald" and fitted.groups is not None else method


def is_model_based(fitted: Fitted) -> bool:
    """Whether the loss and the weights say how much each row varies."""
    traits, weight = fitted.request.loss._traits, fitted.weight
    if fitted.groups is not None or fitted.fit.class_weight is not None:
        return False
    if not traits.likelihood:
        return traits.variance_power is not None
    # Weights that are no counts of rows or of trials are those of a survey.
    y = fitted.request.targets[0].y
    counts = [weight] * (traits.variance_power is None)
    counts += [weight * y] if traits.domain[0] == 0 else []
    return all(np.allclose(own, np.round(own), rtol=1e-6, atol=1e-4) for own in counts)


def _usual(fitted: Fitted) -> str:
    if fitted.penalized.any():
        return "debiased" if fitted.selects else "bootstrap"
    if _is_sharp(fitted) and not fitted.on_a_bound.any():
        return "bootstrap"
    return "wald" if is_model_based(fitted) else "robust"


def _to_robust(fitted: Fitted) -> str | None:
    if fitted.penalized.any():
        return (
            "it is penalized, and a refit on the columns that it chose would look far surer than "
            f"it is. Leave method out. {WITHOUT_PENALTY}"
        )
    if fitted.fit._outputs and not fitted.request.loss._traits.many_classes:
        return "it ties several targets together. Fit them without MultiTask"
    if _is_sharp(fitted):
        return "too few rows lie in the bend of its loss to give a Hessian. Pass method='bootstrap'"
    return _to_bounds(fitted)


def _to_wald(fitted: Fitted) -> str | None:
    traits = fitted.request.loss._traits
    is_known = traits.name is None or traits.likelihood or traits.variance_power is not None
    if fitted.groups is None and not (is_known and fitted.fit.class_weight is None):
        return _to_robust(fitted) or "its loss and weights are no likelihood. Pass method='robust'"
    return _to_robust(fitted)


def _to_debiased(fitted: Fitted) -> str | None:
    traits, fit = fitted.request.loss._traits, fitted.fit
    if not fitted.selects:
        return "it is not sparse. Leave method out, or fit with penalties.L1()"
    if fit.gamma is not None and fit.gamma < 1:
        return "it is relaxed, towards a refit on the columns that it chose. Fit without gamma"
    structure = fitted.request.plan.penalty
    if fit._outputs or not (traits.least_squares or traits.two_class):
        cause = "the correction is known for the squared loss and for two classes"
    elif not (structure.is_net or structure.block):
        cause = "the correction is known for L1, elastic net, group, MCP and SCAD penalties"
    else:
        return _to_bounds(fitted)
    return f"{cause}. {BY_BOOTSTRAP}. {WITHOUT_PENALTY}"


def _to_bounds(fitted: Fitted) -> str | None:
    if not (held := fitted.on_a_bound).any():
        return None
    return (
        f"a bound holds {fitted.names(held)}, and intervals would ignore that the data chose so. "
        f"Fit without bounds; {BY_BOOTSTRAP}"
    )


OBJECTIONS: dict[str, Callable[[Fitted], str | None]] = {
    "wald": _to_wald,
    "robust": _to_robust,
    "debiased": _to_debiased,
    "bootstrap": lambda fitted: None,
}


def _is_sharp(fitted: Fitted) -> bool:
    traits = fitted.request.loss._traits
    if not traits.of_residual or traits.least_squares or fitted.fit._outputs:
        return False
    curvature = to_host(_curvature(fitted.problem, fitted.params))[: len(fitted.weight)]
    curvature = curvature[fitted.weight > 0] / fitted.weight[fitted.weight > 0]
    n_bending = curvature.sum() ** 2 / max(curvature @ curvature, np.finfo(float).tiny)
    # Any fit passes through as many rows as it has coefficients.
    return bool(n_bending - fitted.fit.coef.size - 1 < LEAST_BENDING_ROWS * fitted.n_rows)


@program()
def _curvature(problem: Any, params: Any) -> Array:
    return problem.terms_in(0, problem.eta(params[:-1], params[-1])).curvature
