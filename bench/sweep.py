"""Time a whole sweep as one call, beside a loop of calls for one level and one penalty each.

It is 9 quantile levels x 5 values of l1_ratio x 100 alphas, on 3 repeats of 5 folds. Each way runs
once in a new process with the store off, so its time and its memory include compiling.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.accuracy import MAX_EXCESS, relative_difference
from bench.machine import proc_field
from bench.process import PROJECT, UNSET
from bench.report import table

LEVELS, RATIOS, FOLDS, REPEATS = np.arange(1, 10) / 10, (0.1, 0.3, 0.5, 0.7, 0.9), 5, 3


def measured(X: np.ndarray, y: np.ndarray, pairs: Any) -> dict[str, Any]:
    """As one call, unless it is given the folds' `pairs`."""
    import jaxreg  # That of the checkout in hand.

    losses = [jaxreg.losses.Quantile(level) for level in LEVELS]
    nets = [jaxreg.penalties.ElasticNet(ratio) for ratio in RATIOS]
    held, began = _megabytes("VmRSS"), time.perf_counter()
    if pairs is None:
        each = [{"loss": losses, "penalty": nets, "folds": FOLDS, "repeats": REPEATS}]
    else:
        each = [{"loss": loss, "penalty": net, "folds": pairs} for loss in losses for net in nets]
    found = [jaxreg.cross_validate(X, y, standardize=True, **own) for own in each]
    return {
        "seconds": time.perf_counter() - began,
        "megabytes": _megabytes("VmHWM") - held,
        "objectives": np.ravel([cv.path.objective for cv in found]),
        "errors": np.ravel([cv.mean_error for cv in found]),
        "converged": all(cv.path.converged.all() and cv.fold_converged.all() for cv in found),
    }


def _megabytes(field: str) -> float:
    return int((proc_field(Path("/proc/self/status"), field) or "0").split()[0]) * 1024 / 1e6


def fold_ids(y: np.ndarray) -> np.ndarray:
    """Those of the one call, for each repeat. With no columns, a fold predicts its own mean."""
    import jaxreg

    none = np.zeros((len(y), 1))
    each = (
        jaxreg.cross_validate(none, y, [1], folds=FOLDS, seed=r, keep=True) for r in range(REPEATS)
    )
    return np.array([np.unique(cv.out_of_fold[0], return_inverse=True)[1] for cv in each])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("name", choices=["california_housing", "ames"])
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the real sets")
    parser.add_argument("--against", type=Path, help="another checkout, to run the loop with too")
    parser.add_argument("--inside", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.inside:
        sys.path.insert(0, options.inside[0])
    problem = data.real_set(data.Source(real_sets=options.data), options.name, "squared")
    if options.inside:
        warnings.filterwarnings("ignore", ".*The best alpha")
        _, way, folder = options.inside
        pairs = [(own != k, own == k) for own in np.load(f"{folder}/ids.npy") for k in range(FOLDS)]
        np.savez(
            f"{folder}/found.npz",
            **measured(problem.X, problem.y, pairs if way == "loop" else None),
        )
        return 0

    ways = {"One call": (PROJECT, "call"), "A loop": (PROJECT, "loop")}
    ways |= (
        {"A loop, with the other checkout": (options.against, "loop")} if options.against else {}
    )
    variables = {key: value for key, value in os.environ.items() if key not in UNSET}
    variables |= {"JAXREG_CACHE": "off", "PYTHONPATH": str(PROJECT)}
    command = [sys.executable, "-P", "-m", "bench.sweep", options.name, "--data", str(options.data)]
    runs, rows, passed = [], [], True
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/ids.npy", fold_ids(problem.y))
        for label, (checkout, way) in ways.items():
            subprocess.run(
                [*command, "--inside", str(checkout), way, folder], env=variables, check=True
            )
            with np.load(f"{folder}/found.npz") as saved:
                runs.append(own := dict(saved))
            objectives, errors = (
                relative_difference(own[k], runs[0][k]) for k in ("objectives", "errors")
            )
            passed &= bool(own["converged"]) and objectives <= MAX_EXCESS
            row = {
                "Way": label,
                "Time": f"{own['seconds']:.0f} s",
                "Peak memory beyond the input": f"{own['megabytes']:.0f} MB",
                "Objectives differ by": f"{objectives:.0e}",
                "Errors differ by": f"{errors:.0e}",
                "Converged": str(own["converged"]),
            }
            print(*row.values(), sep="; ", file=sys.stderr, flush=True)
            rows.append(row)
    print(table(rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
