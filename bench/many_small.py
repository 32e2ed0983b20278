"""Time `vmap` over many small lasso problems against a loop over scikit-learn's `Lasso`.

Both are warm, and are graded on the worst objective against scikit-learn at a tight tolerance.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import Lasso

import jaxreg
from bench.machine import describe_hardware

ROWS, COLUMNS, TRUE_COLUMNS, ALPHA = 200, 20, 5, 0.1
REPEATS = 5


def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, ROWS, COLUMNS))
    coef = rng.normal(size=(count, COLUMNS)) * (np.arange(COLUMNS) < TRUE_COLUMNS)
    return X, np.einsum("knp,kp->kn", X, coef) + rng.normal(size=(count, ROWS))


def objectives(X: np.ndarray, y: np.ndarray, coef: Any, intercept: Any) -> np.ndarray:
    coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
    residual = y - np.einsum("knp,kp->kn", X, coef) - intercept[:, None]
    return np.mean(residual**2, 1) / 2 + ALPHA * np.abs(coef).sum(1)


def sklearn_loop(X: np.ndarray, y: np.ndarray, **options: Any) -> tuple[Any, Any]:
    fits = [Lasso(ALPHA, **options).fit(*data) for data in zip(X, y, strict=True)]
    return [fit.coef_ for fit in fits], [fit.intercept_ for fit in fits]


def measure(count: int) -> dict[str, Any]:
    X, y = draw(count)
    least = objectives(X, y, *sklearn_loop(X, y, tol=1e-12))

    def timed(solve: Callable[[], tuple[Any, Any]]) -> dict[str, float]:
        seconds = []
        for _ in range(1 + REPEATS):
            started = time.perf_counter()
            found = solve()
            seconds.append(time.perf_counter() - started)
        error = float(np.max(objectives(X, y, *found) / least - 1))
        return {"first_seconds": seconds[0], "seconds": min(seconds[1:]), "worst_error": error}

    peer = timed(lambda: sklearn_loop(X, y))
    results: dict[str, Any] = {"hardware": describe_hardware(), "count": count, "sklearn": peer}
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"):
            fit_all = jax.jit(jax.vmap(lambda X, y: jaxreg.fit(X, y, ALPHA)))
            data = jax.device_put((X.astype(dtype), y.astype(dtype)))

            def solve(fit_all: Any = fit_all, data: Any = data) -> tuple[Any, Any]:
                fits = jax.device_get(fit_all(*data))
                assert fits.converged.all()
                return fits.coef, fits.intercept

            ours = timed(solve)
        results[f"jaxreg {dtype}"] = ours | {"speedup": peer["seconds"] / ours["seconds"]}
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of data sets")
    print(json.dumps(measure(parser.parse_args().count), indent=2))
