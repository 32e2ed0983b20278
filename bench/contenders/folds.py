"""What a careful user writes around a path function: folds on all cores, and shared moments."""

import mmap
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from bench.machine import core_count
from bench.objective import held_out_errors
from bench.problem import Answer, Array, Problem

PathFit = tuple[Array, Array]  # Coefficients (alphas, columns) and intercepts.
Solve = Callable[[float, int | None], Answer]

# Tasks reach the forked children through this, as closures cannot be pickled.
_tasks: list[Callable[[int], Array]] = []
_thread_pools = cache(ThreadpoolController)


def prepared(solve: Callable[..., Answer], problem: Problem, variant: str) -> Solve:
    """Before any clock starts: the layout that coordinate descent likes, and a slow look-up."""
    if variant.endswith(" float32"):
        problem, variant = problem.in_precision("float32"), variant.removesuffix(" float32")
    if variant != "shared-gram":
        _ = problem.column_major
    _thread_pools()
    return partial(solve, problem, variant)


def run_paths(problem: Problem, path: int | None, fit: Callable[[int], PathFit]) -> Answer:
    """Fit one path here, or, if `path` is None, fit and score all of them on all cores."""
    if path is not None:
        return Answer(*(part[None] for part in fit(path)))
    shape = problem.n_paths, len(problem.alphas), *problem.y.shape[1:]
    coefs, intercepts = _shared_zeros(*shape, problem.X.shape[1]), _shared_zeros(*shape)

    def fit_and_score(path: int) -> Array:
        coef, intercept = fit(path)
        np.copyto(coefs[path], coef, where=coef != 0)  # Untouched pages cost nothing.
        intercepts[path] = intercept
        return held_out_errors(problem, path, coef, intercept) if path else np.empty(0)

    return Answer(coefs, intercepts, np.array(on_all_cores(fit_and_score, problem.n_paths)[1:]))


def on_all_cores(task: Callable[[int], Array], count: int) -> list[Array]:
    """Forks, since not every peer releases the GIL, and a fork inherits data and compiled code."""
    _tasks[:] = [task]
    workers = min(core_count(), count)
    with (
        _thread_pools().limit(limits=core_count() // workers),
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool,
    ):
        return list(pool.map(_run_task, range(count)))


def training_data(problem: Problem, path: int) -> tuple[Array, Array]:
    """A column-major copy of a path's rows, and their responses."""
    rows = problem.training_rows(path)
    return np.compress(rows, problem.column_major.T, axis=1).T, problem.y[rows]


def fit_centred(problem: Problem, solve: Callable[[Array, Array], Array], path: int) -> PathFit:
    """Give an intercept to a least-squares path function that has none."""
    X, y = training_data(problem, path)
    centre = X.mean(axis=0)
    X -= centre
    coef = solve(X, y - y.mean())
    return coef, y.mean() - coef @ centre


def shared_gram(problem: Problem, solve: Callable[..., Array]) -> Callable[[int], PathFit]:
    """Each fold's moments are the total less those of its held-out rows, and serve all targets.

    `solve` takes one target's centred `X'X`, `X'y` and `y`, and its alphas.
    """
    X, Y = problem.X, problem.y.reshape(len(problem.y), -1).T
    total_gram, total_XY, sums = X.T @ X, Y @ X, X.sum(axis=0)
    grids = [own.alphas for own in problem.targets()]

    def fit(path: int) -> PathFit:
        rows = problem.training_rows(path)
        X_out, n, levels = X[~rows], int(rows.sum()), Y[:, rows].mean(1, keepdims=True)
        centre = (sums - X_out.sum(axis=0)) / n
        gram = total_gram - X_out.T @ X_out
        gram -= np.outer(n * centre, centre)
        XY = total_XY - Y[:, ~rows] @ X_out - n * levels * centre
        targets = zip(XY, np.ascontiguousarray(Y[:, rows] - levels), grids, strict=True)
        coef = np.stack([solve(gram, *target) for target in targets], 1)
        intercept = levels.T - coef @ centre
        return (coef, intercept) if problem.y.ndim == 2 else (coef[:, 0], intercept[:, 0])

    return fit


def _run_task(index: int) -> Array:
    return _tasks[0](index)


def _shared_zeros(*shape: int) -> Array:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)))).reshape(shape)
