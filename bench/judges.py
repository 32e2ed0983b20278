"""Where a job's minima come from. A judge may start from jaxreg's answer, but never trusts it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import jaxreg
from bench.accuracy import MAX_EXCESS, Reference, grade, reference_from
from bench.data import blocks
from bench.exact import solve_path
from bench.model import jaxreg_model
from bench.objective import floor, mean_and_variance, objectives
from bench.problem import Answer, Array, Problem, Record
from bench.process import Solver, Stage, Worker

Grader = Callable[..., Record]  # Takes an answer and, if it is not 0, its first path.
Judge = Callable[[Stage, Answer], Grader]
TIGHT_GLMNET = Solver("glmnet", "glmnet", "cv", tolerance=1e-13, limit=3600)
TIGHT_SKLEARN = Solver("scikit-learn", "sklearn_lasso", "shared-gram", tolerance=1e-9, limit=3600)


def exact(stage: Stage, ours: Answer, targets: int | None = None) -> Grader:
    """Every fit of the first `targets`, by the exact solver."""

    def solve() -> Answer:
        parts, paths = stage.problem.targets()[:targets], range(stage.problem.n_paths)
        fits = [[solve_path(own, path, own.alphas) for own in parts] for path in paths]
        stacked = ([np.stack([fit[i] for fit in path], 1) for path in fits] for i in (0, 1))
        return Answer(*map(np.array, stacked))

    return _grader(stage.problem, _cached(stage, f"exact-{targets}", solve))


def spot(stage: Stage, ours: Answer, paths: int, picks: list[int]) -> Grader:
    """A few alphas of the first paths, by the exact solver, where all would take too long."""
    problem = stage.problem
    coef = np.full((paths, *ours.coef.shape[1:]), np.nan)
    intercept = np.full(coef.shape[:2], np.nan)
    start = np.nan_to_num(ours.coef[0, picks]), np.nan_to_num(ours.intercept[0, picks])
    for path in range(paths):
        fit = solve_path(problem, path, problem.alphas[picks], start)
        coef[path, picks], intercept[path, picks] = fit
    return partial(grade, problem, [reference_from(problem, coef, intercept)])


def tight_peer(stage: Stage, ours: Answer, peer: Solver, path: int | None = None) -> Grader:
    """One path or all, by a peer at a tight tolerance, where the exact solver is too slow."""

    def solve() -> Answer:
        with Worker(peer, stage) as worker:
            worker.run(peer.tolerance, path)
            found = worker.answer()
        if stage.problem.y.ndim == 2:
            return found
        return Answer(found.coef[:, :, None], found.intercept[:, :, None])

    return _grader(stage.problem, _cached(stage, peer.package, solve), slack=MAX_EXCESS / 10)


def dual_bound(stage: Stage, ours: Answer, tol: float, last_only: bool = False) -> Grader:
    """Fits to all rows. Any fit gives a valid bound, and a tight one a close bound."""

    def floors(problem: Problem) -> Array:
        model, first = jaxreg_model(problem), len(problem.alphas) - 1 if last_only else 0
        tight = jaxreg.fit_path(problem.X, problem.y, problem.alphas[first:], **model, tol=tol)
        found = np.full(len(problem.alphas), np.nan)
        for i, fit in enumerate(tight, first):
            found[i] = floor(problem, fit.coef, fit.intercept, fit.alpha)
            own = replace(problem, alphas=fit.alpha)
            # A bound is only as close as the root of its fit's error, and a lone fit is polished.
            if objectives(own, 0, fit.coef[None], fit.intercept[None]) / found[i] > 1 + 1e-8:
                fit = jaxreg.fit(problem.X, problem.y, fit.alpha, **model, tol=tol, init=tight)
                found[i] = max(found[i], floor(problem, fit.coef, fit.intercept, fit.alpha))
        return found

    references = [Reference(floors(own)[None], Answer()) for own in stage.problem.targets()]
    return partial(grade, stage.problem, references)


def optimality(stage: Stage, ours: Answer) -> Grader:
    """For data that no judge can hold. It reports on the chosen fit, and passes no verdict."""

    def report(answer: Answer) -> Record:
        best = answer.fold_errors.mean(0).argmin()
        fit = answer.coef[0, best], answer.intercept[0, best], answer.alphas[best]
        return {"violation": violation(stage.problem, *fit)}

    return report


def violation(problem: Problem, coef: Array, intercept: float, alpha: float) -> float:
    """Of the lasso's KKT conditions, as a share of alpha, by one pass over `X`."""
    X, y, pull = problem.X, problem.y, np.zeros_like(coef)
    for rows in blocks(len(y)):
        mean, _ = mean_and_variance(problem.loss, X[rows] @ coef + intercept)
        pull += (y[rows] - mean) @ X[rows] / (len(y) * alpha)
    return float(np.where(coef != 0, abs(pull - np.sign(coef)), abs(pull) - 1).max())


def _grader(problem: Problem, fits: Answer, **settings: float) -> Grader:
    """`fits` has an axis of targets, even for one."""
    references = [
        replace(reference_from(own, fits.coef[:, :, k], fits.intercept[:, :, k]), **settings)
        for k, own in enumerate(problem.targets()[: fits.coef.shape[2]])
    ]
    return partial(grade, problem, references)


def _cached(stage: Stage, name: str, solve: Callable[[], Answer]) -> Answer:
    file = stage.cached(f"{name}.npz")
    if not file.exists():
        fits, draft = solve(), file.with_suffix(".draft.npz")
        np.savez_compressed(draft, coef=fits.coef, intercept=fits.intercept)
        draft.replace(file)  # So that a time limit leaves no half of a file.
    with np.load(file) as arrays:
        return Answer(**arrays)
