"""What a careful user writes around a path function: folds on all cores, and shared moments."""

import mmap
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from bench.job import NOTHING, Array, Job, Record, Solution
from bench.machine import core_count
from bench.objective import held_out_errors

PathFit = tuple[Array, Array]  # Coefficients (alphas, columns) and intercepts.
Answer = tuple[Solution, Record]

# Tasks reach the forked children through this, as closures cannot be pickled.
_tasks: list[Callable[[int], Array]] = []
_thread_pools: list[ThreadpoolController] = []


def prepare(job: Job) -> None:
    """Before any clock starts: the layout that coordinate descent likes, and a slow look-up."""
    _ = job.column_major
    _thread_pools[:] = [ThreadpoolController()]


def run_paths(job: Job, path: int | None, fit: Callable[[int], PathFit]) -> Answer:
    """Fit one path here, or, if `path` is None, fit and score all of them on all cores."""
    if path is not None:
        started = time.process_time()
        coef, intercept = fit(path)
        cost = {"cpu_seconds": time.process_time() - started}
        return Solution(coef[None], intercept[None], NOTHING), cost

    coefs = _shared_zeros(job.n_paths, len(job.alphas), job.X.shape[1])
    intercepts = _shared_zeros(job.n_paths, len(job.alphas))

    def fit_and_score(path: int) -> Array:
        coef, intercepts[path] = fit(path)
        np.copyto(coefs[path], coef, where=coef != 0)  # Untouched pages cost nothing.
        return held_out_errors(job, path, coef, intercepts[path]) if path else NOTHING

    errors = on_all_cores(fit_and_score, job.n_paths)
    return Solution(coefs, intercepts, np.array(errors[1:])), {}


def on_all_cores(task: Callable[[int], Array], count: int) -> list[Array]:
    """Forks, since not every peer releases the GIL, and a fork inherits data and compiled code."""
    _tasks[:] = [task]
    workers = min(core_count(), count)
    with (
        _thread_pools[0].limit(limits=core_count() // workers),
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool,
    ):
        return list(pool.map(_run_task, range(count)))


def training_data(job: Job, path: int) -> tuple[Array, Array]:
    """A column-major copy of a path's rows, and their responses."""
    rows = job.training_rows(path)
    return np.compress(rows, job.column_major.T, axis=1).T, job.y[rows]


def fit_centred(job: Job, path: int, solve: Callable[[Array, Array], Array]) -> PathFit:
    """Give an intercept to a least-squares path function that has none."""
    X, y = training_data(job, path)
    centre = X.mean(axis=0)
    X -= centre
    coef = solve(X, y - y.mean())
    return coef, y.mean() - coef @ centre


class SharedGram:
    """Each fold's training moments as the total minus those of its held-out rows."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.gram, self.Xy, self.sums = job.X.T @ job.X, job.y @ job.X, job.X.sum(axis=0)

    def fit(self, path: int, solve: Callable[[Array, Array, Array], Array]) -> PathFit:
        """`solve` takes the centred `X'X`, `X'y` and `y`, and gives the coefficients."""
        rows = self.job.training_rows(path)
        X_out, y_out, y = self.job.X[~rows], self.job.y[~rows], self.job.y[rows]
        centre = (self.sums - X_out.sum(axis=0)) / len(y)
        gram = self.gram - X_out.T @ X_out
        gram -= np.outer(len(y) * centre, centre)
        coef = solve(gram, self.Xy - y_out @ X_out - y.sum() * centre, y - y.mean())
        return coef, y.mean() - coef @ centre


def _run_task(index: int) -> Array:
    return _tasks[0](index)


def _shared_zeros(*shape: int) -> Array:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)))).reshape(shape)
