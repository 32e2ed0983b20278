"""Time the wait beyond a warm call: at first, after an edit, on new data, and in a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.process import PROJECT, UNSET

LOSSES = {"diabetes": "squared", "leukemia": "logistic", "text": "logistic"}
GRID_SEARCH = "grid-search"
Calls = dict[str, Callable[[], Any]]


def calls_on(name: str, source: data.Source) -> Calls:
    """In the order in which one process makes them. Each edits the first."""
    import jaxreg  # That of the checkout in hand.

    loss, options = LOSSES[name], {}
    if name == "text":
        problem, options = data.messages(source), {"alpha_ratio": 0.1}
    else:
        problem = data.diabetes(source) if name == "diabetes" else data.real_set(source, name, loss)
    X, y, net = problem.X, problem.y, jaxreg.penalties.ElasticNet
    run = partial(jaxreg.cross_validate, loss=loss, standardize=name != "text", **options)
    alpha = float(np.abs(X.T @ (y - y.mean())).max() / len(y) / 10)
    twice = np.tile(np.arange(len(y)), 2)[: 3 * len(y) // 2]
    calls: Calls = {
        "The very first call": partial(run, X, y),
        "A column fewer": partial(run, X[:, 1:], y),
        "Three rows fewer": partial(run, X[3:], y[3:]),
        "5 folds": partial(run, X, y, folds=5),
        "50 alphas": partial(run, X, y, 50),
        "An elastic net": partial(run, X, y, penalty=net(0.5)),
        "Another l1_ratio": partial(run, X, y, penalty=net(0.7)),
        "fit": partial(jaxreg.fit, X, y, alpha, loss=loss, standardize=False),
        "A new shape": partial(run, X[twice][:, : X.shape[1] // 2], y[twice]),
    }
    if loss == "squared":
        calls["The Huber loss"] = partial(run, X, y, loss=jaxreg.losses.Huber(50.0))
        calls["Another delta"] = partial(run, X, y, loss=jaxreg.losses.Huber(60.0))
    return calls


def grid_searches(source: data.Source) -> Calls:
    """Of an L1 logistic model on text: three values of `C` on three folds."""
    from sklearn import linear_model as theirs
    from sklearn.model_selection import GridSearchCV

    from jaxreg import linear_model as ours

    problem = data.messages(source)
    X: Any = problem.X
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # For liblinear.

    def search(model: Any) -> Callable[[], Any]:
        return partial(GridSearchCV(model, {"C": [1, 10, 100]}, cv=3).fit, X, problem.y)

    return {
        "The very first call": search(ours.LogisticRegression(l1_ratio=1)),
        "scikit-learn": search(theirs.LogisticRegression(l1_ratio=1, solver="liblinear")),
    }


def timed(calls: Calls, only_first: bool) -> dict[str, list[float]]:
    """The seconds of each call, and then of its repeat."""

    def seconds(call: Callable[[], Any]) -> float:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    warnings.simplefilter("ignore", UserWarning)
    wanted = list(calls.items())[: 1 if only_first else None]
    return {label: [seconds(call), seconds(call)] for label, call in wanted}


def in_processes(name: str, checkout: Path, real_sets: Path) -> dict[str, list[float]]:
    """The first has an empty store, and the second what the first has left there."""
    variables = {key: value for key, value in os.environ.items() if key not in UNSET}
    variables |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": str(PROJECT)}
    command = [sys.executable, "-P", "-m", "bench.waits", name, "--data", str(real_sets)]
    with tempfile.TemporaryDirectory() as store:
        run = partial(subprocess.check_output, env=variables | {"JAXREG_CACHE": store})
        first, second = (
            json.loads(run([*command, "--inside", str(checkout), *more]))
            for more in ([], ["--only-first"])
        )
    return first | {"In a new process": second["The very first call"]}


def table(name: str, ours: dict[str, list[float]], theirs: dict[str, list[float]] | None) -> str:
    heads = [
        name,
        "Call",
        "Warm",
        "Wait",
        *(["Other's warm", "Other's wait", "Share"] * bool(theirs)),
    ]
    rows = [heads, ["---"] * len(heads)]
    for label, (first, warm) in ours.items():
        figures = [first, warm, wait := max(first - warm, 0)]
        if theirs:
            other_first, other_warm = theirs[label]
            figures += [other_warm, other := max(other_first - other_warm, 0)]
        rows.append([label, *(f"{own:.2f} s" for own in figures)])
        if theirs:  # A share of less than half a second would be noise.
            rows[-1].append(f"{wait / other:.2f}" if other > 0.5 else "-")
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.waits", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*LOSSES, GRID_SEARCH])
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the real sets")
    parser.add_argument("--against", type=Path, help="another checkout of jaxreg, to time as well")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    parser.add_argument("--only-first", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    for name in options.names:
        if options.inside:
            sys.path.insert(0, options.inside)
            source = data.Source(real_sets=options.data)
            calls = grid_searches(source) if name == GRID_SEARCH else calls_on(name, source)
            print(json.dumps(timed(calls, options.only_first)))
        else:
            ours = in_processes(name, PROJECT, options.data)
            theirs = options.against and in_processes(name, options.against, options.data)
            print(table(name, ours, theirs), flush=True)


if __name__ == "__main__":
    main()
