"""Cross-validate a lasso, with 10 folds and 100 alphas, on a float32 file that is memory-mapped.

`own_mb` is the peak of the process's anonymous memory, which leaves out the file's cached pages.
It is read from `/proc`, so this runs on Linux only.
"""

import argparse
import json
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.special import expit

import jaxreg
from bench.job import Record
from bench.machine import describe_hardware, proc_field
from bench.stopwatch import timed

BLOCK_ROWS = 20_000


class Counted:
    """Counts the rows that are read from an array."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.rows_read = array, array.shape, 0

    def __getitem__(self, rows: slice) -> np.ndarray:
        self.rows_read += len(self.array[rows])
        return self.array[rows]


def blocks(n: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK_ROWS, n)) for start in range(0, n, BLOCK_ROWS))


def write_data(file: Path, n: int, p: int, loss: str) -> np.ndarray:
    """Columns have a correlation of 0.2, and one in ten matters. Returns `y`."""
    rng, eta = np.random.default_rng(0), np.empty(n)
    X = np.lib.format.open_memmap(file, "w+", np.float32, (n, p))
    coef = np.where(np.arange(p) % 10 == 0, rng.standard_normal(p), 0) * (30 / p) ** 0.5
    for rows in blocks(n):
        drawn = rng.standard_normal((rows.stop - rows.start, p + 1), np.float32)
        X[rows] = drawn[:, 1:] + drawn[:, :1] / 2
        eta[rows] = X[rows] @ coef
    X.flush()
    return eta + rng.standard_normal(n) if loss == "squared" else 1.0 * (rng.random(n) < expit(eta))


@contextmanager
def watching_memory() -> Iterator[list[float]]:
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            kibibytes = proc_field(Path("/proc/self/status"), "RssAnon") or ""
            samples.append(int(kibibytes.split()[0]) * 1024 / 1e6)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()


def violation(X: np.ndarray, y: np.ndarray, fit: jaxreg.Fit, loss: str) -> float:
    """Of the lasso's optimality conditions, as a share of alpha, by a pass in NumPy."""
    pull = np.zeros(X.shape[1])
    for rows in blocks(len(y)):
        eta = X[rows] @ fit.coef + fit.intercept
        pull += (y[rows] - (eta if loss == "squared" else expit(eta))) @ X[rows]
    pull /= len(y) * fit.alpha
    return float(np.where(fit.coef != 0, abs(pull - np.sign(fit.coef)), abs(pull) - 1).max())


def measure(file: Path, n: int, p: int, loss: str) -> Record:
    y = write_data(file, n, p, loss)
    X = Counted(np.load(file, mmap_mode="r"))
    with watching_memory() as own_mb:
        cv, record = timed(lambda: jaxreg.cross_validate(X, y, loss=loss, progress=True))
    return record | {
        "file_mb": file.stat().st_size / 1e6,
        "own_mb": max(own_mb),
        "passes": X.rows_read / n,
        "converged": bool(cv.fold_converged.all() and cv.path.converged.all()),
        "violation_at_best": violation(X.array, y, cv.best, loss),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.streamed", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=4_000_000)
    add("--columns", type=int, default=500)
    add("--loss", choices=["squared", "logistic"], default="squared")
    add("--folder", type=Path, help="where the file is kept during the run")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*end of the grid")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        results = measure(Path(folder, "X.npy"), options.rows, options.columns, options.loss)
    print(json.dumps({"hardware": describe_hardware(), **results}, indent=2))


if __name__ == "__main__":
    main()
