"""The accuracy rule, and how an answer is held to it."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bench.exact import solve_path
from bench.objective import (
    held_out_errors,
    mean_and_variance,
    objectives,
    penalty_scale,
    predict,
    row_loss,
)
from bench.problem import Answer, Array, Mask, Problem, Record

MAX_EXCESS = 1e-6  # The rule: no fit's objective may exceed the minimum by more than this share.
LIMITS = {
    "path_excess": MAX_EXCESS,
    "fold_excess": MAX_EXCESS,
    "implied_excess": MAX_EXCESS,
    # Errors from fits within the rule can still move by about its square root, and further
    # where few rows are held out.
    "fold_error_deviation": 2e-2,
    # The timed call's errors must be those of the graded predictions, up to float32 scoring.
    "scoring_deviation": 1e-4,
}
# `implied_excess` takes a Hessian for each fit, so it samples them.
IMPLIED_ALPHAS, IMPLIED_TARGETS, IMPLIED_COLUMNS = 4, 8, 2500


@dataclass(frozen=True)
class Reference:
    """A judge's findings on one target's first paths. NaN marks a fit that it left out."""

    minima: Array  # (paths, alphas)
    fits: Answer  # Those that reach the minima, unless these are only lower bounds.
    slack: float = 1e-9  # A solver that undercuts the minima by this share disproves them.


def reference_from(problem: Problem, coef: Array, intercept: Array) -> Reference:
    paths = list(enumerate(zip(coef, intercept, strict=True)))
    errors = np.array([held_out_errors(problem, path, *fit) for path, fit in paths[1:]])
    known = ~np.isnan(intercept[0])
    minima = np.full(intercept.shape, np.nan)
    minima[:, known] = [_objectives_at(known, problem, path, *fit) for path, fit in paths]
    return Reference(minima, Answer(coef, intercept, errors))


def grade(problem: Problem, references: list[Reference], answer: Answer, first: int = 0) -> Record:
    """The worst of each measure that the answer allows. Its paths begin with number `first`."""
    found = defaultdict(list)
    for k, (own, reference) in enumerate(zip(problem.targets(), references, strict=False)):
        part = answer.target(k) if problem.has_targets else answer
        if answer.least_error.size:  # Its one fit is at an alpha of its own.
            least = reference.fits.fold_errors.mean(0).min()
            found["fold_error_deviation"].append(abs(answer.least_error[k] / least - 1))
            own = replace(own, alphas=answer.alphas[:, k])
            reference = reference_from(own, *(a[None] for a in solve_path(own, 0, own.alphas)))
        paths = range(first, len(reference.minima))
        for path, *fit in zip(paths, part.coef, part.intercept, strict=False):
            found["fold_excess" if path else "path_excess"].append(
                excess(own, reference, path, *fit)
            )
        if part.fold_errors.size and reference.fits.fold_errors.size:
            off_by = deviation(part.fold_errors, reference.fits.fold_errors)
            found["fold_error_deviation"].append(off_by)
        if part.out_of_fold.size:
            losses = row_loss(own.loss, part.out_of_fold, own.y[:, None])
            rescored = [2 * losses[own.folds == fold].mean(0) for fold in range(own.n_paths - 1)]
            found["scoring_deviation"].append(deviation(part.fold_errors, np.array(rescored)))
            if k < IMPLIED_TARGETS and (own.penalty == "lasso" or own.X.shape[1] < IMPLIED_COLUMNS):
                found["implied_excess"] += _implied_excesses(own, reference, part.out_of_fold)
    worst = {name: _worst(np.array(values)) for name, values in found.items()}
    accurate = bool(worst) and all(value <= LIMITS[name] for name, value in worst.items())
    return {**worst, "targets_graded": len(references), "accurate": accurate}


def excess(problem: Problem, reference: Reference, path: int, *fit: Array) -> float:
    """The worst `(P - P*) / P*` along one path. A fit that is NaN counts as infinite."""
    known = ~np.isnan(reference.minima[path])
    ratios = _objectives_at(known, problem, path, *fit) / reference.minima[path, known] - 1
    if (ratios < -reference.slack).any():
        raise RuntimeError(f"A solver beat the reference by {-np.nanmin(ratios):.1e} of its value.")
    return _worst(ratios)


def _objectives_at(known: Mask, problem: Problem, path: int, *fit: Array) -> Array:
    own = replace(problem, alphas=problem.alphas[known])
    return objectives(own, path, *(part[known] for part in fit))


def deviation(errors: Array, expected: Array) -> float:
    """The worst difference in a fold's error, as a share of the mean error at that alpha."""
    known = ~np.isnan(expected[0])
    errors, expected = errors[: len(expected), known], expected[:, known]
    return _worst(np.abs(errors - expected) / expected.mean(0))


def relative_difference(found: ArrayLike, expected: ArrayLike) -> float:
    """The largest. It is infinite if the shapes differ, or if either holds a NaN."""
    if np.shape(found) != np.shape(expected):
        return np.inf
    scale = np.maximum(np.abs(expected), np.finfo(float).tiny)
    return _worst(np.abs(np.subtract(found, expected)) / scale)


def implied_excess(problem: Problem, path: int, alpha: float, exact: Answer, eta: Array) -> float:
    """How far above its minimum a fold's fit must be, to predict `eta` for the held-out rows.

    `cross_validate` returns those predictions, but not the fit. A step `s` from the exact fit, in
    the intercept and the columns that are in use or nearly so, costs `s' H s / 2` to second
    order. This is the cost of the cheapest step that gives `eta`. So it is the fit's own excess
    where the held-out rows determine the step, and less where they are too few.
    """
    rows = problem.training_rows(path)
    best = predict(problem, slice(None), exact.coef[None], exact.intercept[None])[:, 0]
    mean, variance = mean_and_variance(problem.loss, best[rows])
    X = (problem.X - problem.X.mean(0)) / penalty_scale(problem, rows)
    pull = np.abs((mean - problem.y[rows]) @ X[rows]) / rows.sum()
    ridge = problem.penalty == "ridge"
    X = np.column_stack([np.ones(len(X)), X[:, ridge | (pull > 0.99 * alpha)]])
    weighted, held_out = X[rows] * np.sqrt(variance / rows.sum())[:, None], X[~rows]
    hessian = weighted.T @ weighted + np.diag(ridge * alpha * (np.arange(X.shape[1]) > 0))
    # A stiff spring in place of the constraint, which would magnify the rounding of `eta`.
    spring = 100 / len(held_out)
    system = hessian + spring * held_out.T @ held_out
    system[np.diag_indices_from(system)] *= 1 + 1e-11  # Columns may be dependent.
    step = np.linalg.solve(system, spring * (eta - best[~rows]) @ held_out)
    return step @ hessian @ step / 2


def _implied_excesses(problem: Problem, reference: Reference, out_of_fold: Array) -> list[float]:
    known, fits, found = np.flatnonzero(~np.isnan(reference.minima[0])), reference.fits, []
    for i in known[:: -max(len(known) // IMPLIED_ALPHAS, 1)]:
        for path in range(1, len(reference.minima)):
            exact = Answer(fits.coef[path, i], fits.intercept[path, i])
            eta = out_of_fold[~problem.training_rows(path), i]
            gap = implied_excess(problem, path, problem.alphas[i], exact, eta)
            found.append(gap / reference.minima[path, i])
    return found


def _worst(values: Array) -> float:
    return float(np.where(np.isnan(values), np.inf, values).max(initial=0))
