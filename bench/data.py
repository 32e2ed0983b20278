"""The jobs' data: drawn from fixed seeds, or read from the folder of real sets."""

import copy
import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal, sparse
from scipy.special import expit

from bench.machine import core_count
from bench.problem import Array, Problem

N_ALPHAS, N_FOLDS = 100, 10
SIGNAL_SPREAD = 3.0  # The standard deviation of the true linear predictor; the noise's is 1.
BLOCK_ROWS, MANY_ENTRIES = 20_000, 10**8


@dataclass(frozen=True)
class Source:
    """What every function here is given first."""

    size: float = 1.0  # Scales generated data.
    real_sets: Path = Path()
    scratch: Path = Path()  # Where a memory-mapped `X` is written.
    seed: int = 0  # Of the everyday jobs.

    def scaled(self, count: int, least: int = 20) -> int:
        return max(round(self.size * count), min(count, least))


def correlated(
    source: Source,
    shape: tuple[int, int],
    correlation: float,
    true_columns: int,
    alpha_ratio: float,
    loss: str = "squared",
) -> Problem:
    """A sparse linear signal in columns that follow an AR(1) process."""
    rows, columns = source.scaled(shape[0], 60), source.scaled(shape[1])
    X, rng = (_many_rows if rows * columns > MANY_ENTRIES else _columns)(rows, columns, correlation)
    rng = copy.deepcopy(rng)
    chosen = rng.choice(columns, min(true_columns, columns // 4), replace=False)
    eta = X[:, chosen] @ rng.standard_normal(len(chosen))
    eta *= SIGNAL_SPREAD / eta.std()
    offset = np.log(rng.uniform(0.5, 2, rows)) if loss == "poisson" else np.empty(0)
    y = 1.0 * rng.poisson(np.exp(eta / 4 + offset)) if offset.size else _response(eta, loss, rng)
    alphas = _lasso_grid(X, y - y.mean(), alpha_ratio)
    return Problem(X, y, alphas, rng.permutation(rows) % N_FOLDS, offset, loss)


def ridge(source: Source, lasso: Any) -> Problem:
    return replace(lasso(source), penalty="ridge", alphas=np.geomspace(1e3, 1e-3, N_ALPHAS))


def permuted(source: Source, whole: Any, count: int) -> Problem:
    """The first target is `y`, and the others are permutations of it, as in a permutation test."""
    problem, rng = whole(source), np.random.default_rng(0)
    shuffled = [rng.permutation(problem.y) for _ in range(source.scaled(count) - 1)]
    return replace(problem, y=np.column_stack([problem.y, *shuffled]))


def many_targets(source: Source, shape: tuple[int, int], count: int, ridge: bool) -> Problem:
    """Each target has its own sparse signal. Fewer targets are the first of the same 2,000."""
    X, rng = _columns(source.scaled(shape[0], 60) // 5 * 5, source.scaled(shape[1]), 0.8)
    rng, (rows, columns) = copy.deepcopy(rng), X.shape
    in_use = np.arange(columns) < max(columns // 20, 2)
    in_use = rng.permuted(np.tile(in_use, (source.scaled(2000), 1)), axis=1)
    eta = X @ (rng.standard_normal(in_use.shape) * in_use).T
    Y = eta * (SIGNAL_SPREAD / eta.std(0)) + rng.standard_normal(eta.shape)
    problem = Problem(X, Y[:, : source.scaled(count, 16)].copy(), folds=rng.permutation(rows) % 5)
    alphas = np.geomspace(1e2, 1e-4, 20)
    return replace(problem, penalty="ridge", alphas=alphas) if ridge else problem


def many_sets(source: Source, count: int, shape: tuple[int, int]) -> Problem:
    rng, count = np.random.default_rng(0), source.scaled(count)
    X = rng.normal(size=(count, *shape))
    coef = rng.normal(size=(count, shape[1])) * (np.arange(shape[1]) < 5)
    y = np.einsum("knp,kp->kn", X, coef) + rng.normal(size=X.shape[:2])
    return Problem(X, y.T, np.array([0.1]))


def independent_classes(source: Source, shape: tuple[int, int], classes: int) -> Problem:
    """The easiest case for coordinate descent. A tenth of the coefficients are not zero."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(source.scaled(shape[0], 300), source.scaled(shape[1])))
    size = X.shape[1], source.scaled(classes, 3)
    coef = rng.normal(size=size) * (rng.random(size) < 0.1) / 2
    return _classes(X, np.argmax(X @ coef + rng.gumbel(size=(len(X), size[1])), 1))


def embeddings(source: Source, shape: tuple[int, int], classes: int) -> Problem:
    """Unit vectors with a decaying spectrum, in classes that overlap, as a network's features."""
    rng, classes = np.random.default_rng(0), source.scaled(classes, 3)
    rows, columns = map(source.scaled, shape)
    y = rng.permutation(rows) % classes
    latent = rng.normal(size=(rows, columns))
    latent += 3.5 / columns**0.5 * rng.normal(size=(classes, columns))[y]
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    X = latent @ (rotation / np.sqrt(np.arange(1, columns + 1))[:, None]) + 0.05
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Problem(X, y, np.geomspace(1e-2, 1e-6, 20), loss="multinomial", penalty="ridge")


def sparse_square(source: Source, side: int) -> Problem:
    """50 normal entries a row. One column in 100 matters, and signal is 3 times the noise."""
    rng, side = np.random.default_rng(0), source.scaled(side, 200)
    X = sparse.random_array(
        (side, side), density=50 / side, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    signal = X[:, : side // 100] @ rng.standard_normal(side // 100)
    y = signal + signal.std() / 3**0.5 * rng.standard_normal(side)
    return Problem(X, y, folds=_folds(side))


def mapped_file(source: Source, shape: tuple[int, int], loss: str = "squared") -> Problem:
    """In float32. Columns have a correlation of 0.2, and one in ten matters."""
    rng, (n, p) = np.random.default_rng(0), map(source.scaled, shape)
    X = np.lib.format.open_memmap(source.scratch / "X.npy", "w+", np.float32, (n, p))
    coef = np.where(np.arange(p) % 10 == 0, rng.standard_normal(p), 0) * (30 / p) ** 0.5
    eta = np.empty(n)
    for rows in blocks(n):
        drawn = rng.standard_normal((len(eta[rows]), p + 1), np.float32)
        X[rows] = drawn[:, 1:] + drawn[:, :1] / 2
        eta[rows] = X[rows] @ coef
    X.flush()
    return Problem(X, _response(eta, loss, rng), folds=_folds(n), loss=loss)


def real_set(source: Source, name: str, loss: str) -> Problem:
    with np.load(source.real_sets / f"{name}.npz") as arrays:
        X, y, offset = arrays["X"].astype(float), arrays["y"], arrays.get("offset", np.empty(0))
    if loss == "multinomial":
        return _classes(X, np.unique(y, return_inverse=True)[1])
    y = (y == y.max() if loss == "logistic" else y).astype(float)
    # Only the Poisson set has an offset, so the null model's mean is proportional to exposure.
    exposure = np.exp(offset) if offset.size else np.ones_like(y)
    null_residual = y - exposure * y.mean() / exposure.mean()
    varying = X[:, np.ptp(X, axis=0) > 0]
    ratio = 1e-2 if X.shape[1] > len(X) else 1e-4
    alphas = _lasso_grid(varying / varying.std(axis=0), null_residual, ratio)
    return Problem(X, y, alphas, _folds(len(X)), offset, loss, standardize=True)


def diabetes(source: Source) -> Problem:
    from sklearn.datasets import load_diabetes  # A slow import that few jobs need.

    X, y = load_diabetes(return_X_y=True)
    return Problem(X, y, folds=_folds(len(y)))


def messages(source: Source) -> Problem:
    """TF-IDF of the words and word pairs in lines of `label<tab>text`."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    with (source.real_sets / "sms_spam.tsv").open(encoding="utf-8", newline="") as lines:
        rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        labels, texts = zip(*(row for row in rows if row[0] in ("ham", "spam")), strict=True)
    X = sparse.csr_array(TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts))
    return Problem(X, 1.0 * (np.array(labels) == "spam"), folds=_folds(len(texts)), loss="logistic")


def bare(source: Source, whole: Any) -> Problem:
    """The data of `whole` at full size, with no grid or folds, for a job that gives its own."""
    return replace(whole(replace(source, size=1)), alphas=np.empty(0), folds=np.empty(0))


def blocks(n: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, n, BLOCK_ROWS)]


@lru_cache(maxsize=1)
def _columns(rows: int, columns: int, correlation: float) -> tuple[Array, np.random.Generator]:
    """Standardized. Built in place, and kept for the next job."""
    rng = np.random.default_rng(0)
    series = rng.standard_normal((columns, rows))
    for previous, current in pairwise(series):
        current *= np.sqrt(1 - correlation**2)
        current += correlation * previous
    for column in series:
        column -= column.mean()
        column /= column.std()
    return np.ascontiguousarray(series.T), rng


@lru_cache(maxsize=1)
def _many_rows(rows: int, columns: int, correlation: float) -> tuple[Array, np.random.Generator]:
    """As `_columns`, on all cores. So many rows need no standardizing."""
    X, rng = np.empty((rows, columns)), np.random.default_rng(0)

    def fill(block: slice, own: np.random.Generator) -> None:
        noise = own.standard_normal(X[block].shape)
        noise[:, 1:] *= np.sqrt(1 - correlation**2)
        X[block] = signal.lfilter([1], [1, -correlation], noise)

    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(fill, blocks(rows), rng.spawn(len(blocks(rows)))))
    return X, rng


def _response(eta: Array, loss: str, rng: np.random.Generator) -> Array:
    if loss == "logistic":
        return 1.0 * (rng.random(len(eta)) < expit(eta))
    return eta + rng.standard_normal(len(eta))


def _classes(X: Array, y: Array) -> Problem:
    """The standardized lasso, on stratified folds."""
    shuffled, folds = np.random.default_rng(0).permutation(len(y)), np.empty(len(y), int)
    folds[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % N_FOLDS
    return Problem(X, y, folds=folds, loss="multinomial", standardize=True)


def _folds(rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows) % N_FOLDS


def _lasso_grid(X: Array, null_residual: Array, ratio: float) -> Array:
    """Log-spaced alphas, down from the smallest one that keeps every coefficient at zero."""
    top = np.abs(null_residual @ X).max() / len(X)
    return np.geomspace(top, top * ratio, N_ALPHAS)
