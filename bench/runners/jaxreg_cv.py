"""jaxreg at its defaults, from NumPy input to results on the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from bench.job import NOTHING, Job, Record, Solution
from jaxreg.selection.cross_validation import fit_folds


def prepare(job: Job) -> None:
    """Nothing, so that the first call pays for all that a user's would."""


def solve(job: Job, variant: str, tolerance: float, path: int | None) -> tuple[Solution, Record]:
    """A variant is `model:action`. `tolerance` and `path` are for peers, and play no part."""
    model, action = variant.split(":")
    arguments = job.X, job.y, len(job.alphas) if model == "own-grid" else job.alphas
    keywords = _keywords(job, model)
    if action == "folds":
        fit = fit_folds(*arguments, **keywords)
        return Solution(fit.coef, fit.intercept, NOTHING), {}
    cv = jaxreg.cross_validate(*arguments, **keywords)
    facts = {
        "converged": bool(np.all(cv.path.converged) and np.all(cv.fold_converged)),
        "device": jax.devices()[0].device_kind,
        "platform": jax.default_backend(),
    }
    coef, intercept = np.asarray(cv.path.coef), np.asarray(cv.path.intercept)
    return Solution(coef[None], intercept[None], np.asarray(cv.fold_errors)), facts


def _keywords(job: Job, model: str) -> dict[str, Any]:
    keywords = {"loss": _own_logistic if model == "own-loss" else job.loss, "folds": job.folds}
    if job.penalty == "ridge":
        keywords["penalty"] = jaxreg.penalties.L2()
    if job.standardize:
        keywords["standardize"] = True
    if job.offset is not None:
        keywords["offset"] = job.offset
    return keywords


def _own_logistic(eta: jax.Array, y: jax.Array) -> jax.Array:
    """The loss as a user would write it, with nothing to tell jaxreg what it is."""
    return jnp.logaddexp(0.0, eta) - y * eta
