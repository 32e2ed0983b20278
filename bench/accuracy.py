"""The accuracy rule, and the reference fits that it is measured against."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.exact import solve_path
from bench.job import Array, Job, Record, Solution
from bench.objective import held_out_errors, objectives

# The rule: no fit's objective may exceed the minimum by more than this share of it.
MAX_EXCESS = 1e-6
# A solver that undercuts the reference by this much shows that the reference is no minimum.
MAX_UNDERCUT = 1e-9


@dataclass(frozen=True)
class Reference:
    """The results of exact fits. NaN marks a fit that was left out of a spot check."""

    objectives: Array  # (paths, alphas)
    fold_errors: Array  # (folds, alphas)


def exact_reference(job: Job) -> Reference:
    fits = [solve_path(job, path, job.alphas) for path in range(job.n_paths)]
    return Reference(
        np.array([objectives(job, path, *fit) for path, fit in enumerate(fits)]),
        np.array([held_out_errors(job, path, *fits[path]) for path in range(1, job.n_paths)]),
    )


def cached_reference(job: Job, cache: Path) -> Reference:
    file = cache / f"{job.fingerprint}-reference.npz"
    if not file.exists():
        reference = exact_reference(job)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, **vars(reference))
    with np.load(file) as arrays:
        return Reference(**arrays)


def spot_reference(job: Job, near: Solution, paths: Sequence[int], picks: list[int]) -> Reference:
    """Exact fits at a few alphas of a few paths, started from `near`, when all cost too much."""
    minima, errors = np.full((2, job.n_paths, len(job.alphas)), np.nan)
    for path in paths:
        coef, intercept = near.coef[path].copy(), near.intercept[path].copy()
        start = np.nan_to_num(coef[picks]), np.nan_to_num(intercept[picks])
        coef[picks], intercept[picks] = solve_path(job, path, job.alphas[picks], start)
        minima[path, picks] = objectives(job, path, coef, intercept)[picks]
        if path:
            errors[path, picks] = held_out_errors(job, path, coef, intercept)[picks]
    return Reference(minima, errors[1:])


def excess(job: Job, reference: Reference, path: int, coef: Array, intercept: Array) -> float:
    """The worst `(P - P*) / P*` along one path. A fit that is absent or NaN counts as infinite."""
    minima = reference.objectives[path]
    ratios = (objectives(job, path, coef, intercept) / minima - 1)[~np.isnan(minima)]
    if (ratios < -MAX_UNDERCUT).any():
        raise RuntimeError(f"A solver beat the reference by {-np.nanmin(ratios):.1e} of its value.")
    return max(_worst(ratios), 0.0)


def deviation(errors: Array, expected: Array) -> float | None:
    """The worst difference in a fold's error, as a share of the mean error at that alpha."""
    known = ~np.isnan(expected)
    if not errors.size or not known.any():
        return None
    mean_error = np.nansum(expected, axis=0) / np.maximum(known.sum(axis=0), 1)
    return _worst(
        np.abs(errors - expected)[known] / np.broadcast_to(mean_error, known.shape)[known]
    )


def assess(job: Job, reference: Reference, solution: Solution) -> Record:
    """Grade all that a solution holds; what it does not hold is None."""
    excesses = [
        excess(job, reference, path, *fit)
        for path, fit in enumerate(zip(solution.coef, solution.intercept, strict=True))
        if not np.isnan(reference.objectives[path]).all()
    ]
    return {
        "path_excess": excesses[0] if excesses else None,
        "fold_excess": max(excesses[1:], default=None),
        "fold_error_deviation": deviation(solution.fold_errors, reference.fold_errors),
        "accurate": max(excesses) <= MAX_EXCESS if excesses else None,
    }


def _worst(values: Array) -> float:
    return float(np.where(np.isnan(values), np.inf, values).max())
