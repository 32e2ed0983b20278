"""jaxreg through its public functions, from NumPy input to results on the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from bench.jobs import JOBS
from bench.model import jaxreg_model
from bench.problem import KEEP, Answer, Problem, Record


class Counted:
    """Counts the rows that are read from a file."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.rows_read = array, array.shape, 0

    def __getitem__(self, rows: slice) -> np.ndarray:
        self.rows_read += len(self.array[rows])
        return self.array[rows]


def prepare(problem: Problem, variant: str) -> Callable[..., Answer]:
    """Compiles nothing, so that the first call pays for all that a user's would."""
    keywords = _keywords(problem) | ({"loss": _own_logistic} if variant == "own loss" else {})
    if variant.startswith("vmap"):
        return _on_each_set(problem, variant.split()[1])
    if variant == "X on the device":
        jax.config.update("jax_enable_x64", True)
        problem = replace(problem, X=jax.block_until_ready(jax.device_put(problem.X)))
    if variant == "sharded":
        with jax.enable_x64(True):
            problem = replace(problem, X=jaxreg.shard_rows(problem.X))
    if variant.startswith("jit"):
        traced = jitted(problem, variant)
        return jax.enable_x64(True)(lambda *_: _answer(traced(problem.X, problem.y)))

    def solve(tolerance: float, path: int | None) -> Answer:
        own = keywords | ({"keep": True} if path == KEEP else {})
        if path not in (None, KEEP):
            del own["folds"]
            alphas = problem.alphas if problem.alphas.size else solve(tolerance, None).alphas
            own |= {"alphas": alphas, "sample_weight": 1.0 * problem.training_rows(path)}
        if not isinstance(problem.X, np.memmap):
            return _answer(_call(problem.X, problem.y, **own))
        answer = _answer(_call(X := Counted(problem.X), problem.y, **own))
        return replace(answer, passes=np.array(X.rows_read / len(problem.y)))

    return solve


def _keywords(problem: Problem) -> Record:
    arrays = {name: getattr(problem, name) for name in ("alphas", "folds", "offset")}
    keywords = {name: values for name, values in arrays.items() if values.size}
    keywords |= jaxreg_model(problem) | {"progress": False}
    return keywords | (JOBS[problem.job].options if problem.job else {})


def _call(X: Any, y: Any, **keywords: Any) -> jaxreg.Fit | jaxreg.CrossValidation:
    if "folds" in keywords:
        return jaxreg.cross_validate(X, y, **keywords)
    return (jaxreg.fit if "alpha" in keywords else jaxreg.fit_path)(X, y, **keywords)


def _answer(result: Any) -> Answer:
    result = jax.device_get(result)
    if isinstance(result, jaxreg.Fit):
        facts = {"alphas": result.alpha, "objectives": result.objective}
        if memory := jax.local_devices()[0].memory_stats():
            facts["device_bytes"] = np.array(memory["peak_bytes_in_use"])
        return Answer(
            result.coef[None], result.intercept[None], **facts, converged=result.converged
        )
    converged = np.append(result.path.converged, result.fold_converged)
    answer = replace(_answer(result.path), fold_errors=result.fold_errors, converged=converged)
    if result.out_of_fold is None:
        return answer
    return replace(answer, out_of_fold=result.out_of_fold.swapaxes(0, 1))


def _on_each_set(problem: Problem, dtype: str) -> Callable[..., Answer]:
    """One `fit` under `jit(vmap(...))`, with the data on the device beforehand."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    data = jax.device_put((problem.X.astype(dtype), problem.y.T.astype(dtype)))
    fit_all = jax.jit(jax.vmap(partial(jaxreg.fit, alpha=float(problem.alphas[0]))))

    def solve(*_: object) -> Answer:
        answer = _answer(fit_all(*data))
        return replace(answer, coef=answer.coef[None], intercept=answer.intercept[None])

    return solve


def jitted(problem: Problem, variant: str) -> Any:
    """A function of `X` and `y`. For `jit of vmap`, each column of `y` is cross-validated."""
    call = partial(_call, **_keywords(problem))
    if variant == "jit":
        return jax.jit(call)

    def for_target(X: jax.Array, y: jax.Array) -> _Folded:
        cv = call(X, y)
        return _Folded(cv.path, cv.fold_errors, cv.fold_converged)

    return jax.jit(jax.vmap(for_target, (None, 1), _Folded(1, 2, 2)))


class _Folded(NamedTuple):
    """The parts of a `CrossValidation` that an answer holds."""

    path: Any
    fold_errors: Any
    fold_converged: Any
    out_of_fold: None = None


def _own_logistic(eta: jax.Array, y: jax.Array) -> jax.Array:
    """The loss as a user would write it, with nothing to tell jaxreg what it is."""
    return jnp.logaddexp(0.0, eta) - y * eta
