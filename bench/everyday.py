"""Data for everyday jobs of many kinds: single fits, wide paths, text and many outputs."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from bench.data import Source, real_set
from bench.problem import Problem


def gaussian(
    source: Source,
    shape: tuple[int, int],
    true_columns: int = 20,
    outputs: int | None = None,
    signal: float = 1,
    noise: float = 1,
    correlation: float = 0,
    **model: Any,
) -> Problem:
    """Normal columns, every two with that correlation, of which the first few have normal effects.

    `model` has further fields of the problem.
    """
    rng, (n, p) = np.random.default_rng(source.seed), map(source.scaled, shape)
    p -= p % model.get("group_size", 1)
    shared = (correlation / (1 - correlation)) ** 0.5 * rng.standard_normal((n, 1))
    X, used = rng.standard_normal((n, p)) + shared, min(true_columns, p)
    eta = signal * X[:, :used] @ rng.standard_normal((used, outputs) if outputs else used)
    draw = {
        "squared": lambda: eta + noise * rng.standard_normal(eta.shape),
        "logistic": lambda: 1.0 * (rng.random(eta.shape) < expit(eta)),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta)),
        "multinomial": lambda: np.argmax(eta + rng.gumbel(size=eta.shape), -1),
    }
    y = draw[model.get("loss", "squared")]()
    # glmnet's ridge term depends on the spread of a Gaussian `y`, unless that is one.
    return Problem(X, y / y.std() if model.get("penalty") == "net" else y, **model)


def genes(source: Source, name: str, l1_ratio: float) -> Problem:
    """Standardized beforehand, with a logistic elastic net."""
    X, y = (whole := real_set(source, name, "logistic")).X, whole.y
    return Problem((X - X.mean(0)) / X.std(0), y, loss="logistic", penalty="net", l1_ratio=l1_ratio)


def one_fit(source: Source, whole: Any, alpha: float, **model: Any) -> Problem:
    return replace(whole(source), alphas=np.array([alpha]), folds=np.empty(0), **model)
