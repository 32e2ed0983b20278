"""The whole accelerator run in one command, within a fixed time and with no network.

Small jobs are checked on every fit against float64 fits on the CPU; the workloads and the large
sweep at a few. There is no time to calibrate, so scikit-learn starts at its default tolerance,
tightened if it misses the accuracy rule. The run uses JAX's default device, which the JSON names.
"""

import argparse
import copy
import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import record
from bench.accuracy import MAX_EXCESS, Reference, exact_reference, spot_reference
from bench.job import Job, Record
from bench.peers import Route
from bench.process import OverLimit, Programs, RunnerFailed, Stage, environment, staged
from bench.timing import failure_record, grade_jaxreg, run_jaxreg, time_peer, with_status
from bench.workloads import RECIPES, Recipe, draw_columns, draw_job, generate

CHECKS = {
    "check-tall": Recipe(2_000, 50, 0.8, 10, 1e-3),
    "check-logistic": Recipe(2_000, 50, 0.8, 10, 1e-3, "logistic"),
    "check-wide": Recipe(60, 400, 0.6, 10, 1e-2),
}
SWEEP = Recipe(1_000_000, 1_000, 0.8, 100, 1e-3)
SKLEARN_DEFAULT_TOLERANCE = 1e-4
PEER_LIMITS = {"workloads": 10.0, "sweep": 40.0}
SPOT_ALPHAS = {"workloads": [10, 50, 99], "sweep": [99]}


def shrunk(recipe: Recipe, size: float) -> Recipe:
    rows, columns = max(round(recipe.rows * size), 60), max(round(recipe.columns * size), 20)
    true_columns = min(recipe.true_columns, columns // 4)
    return replace(recipe, rows=rows, columns=columns, true_columns=true_columns)


def jobs(size: float) -> Iterator[tuple[str, str, Job]]:
    """Names, groups and jobs, each built only when its turn comes."""
    for name, recipe in CHECKS.items():
        yield name, "check", generate(recipe)
    for name, recipe in RECIPES.items():
        yield name, "workloads", generate(shrunk(recipe, size))
    sweep, rng = shrunk(SWEEP, size), np.random.default_rng(0)
    X = draw_columns(sweep, rng)
    for loss in ("squared", "logistic"):
        yield f"sweep-{loss}", "sweep", draw_job(replace(sweep, loss=loss), X, copy.deepcopy(rng))


def measure_jaxreg(stage: Stage, group: str) -> tuple[Record, Reference | None]:
    """The graded run, and the exact fits that graded it."""
    try:
        # The sweep's folds go ungraded: each would cost many passes over 8 GB on the host.
        run = run_jaxreg(stage, "plain", keep_folds=group != "sweep")
    except (OverLimit, RunnerFailed) as failure:
        return failure_record(failure), None
    if group == "check":
        reference = exact_reference(stage.job)
    else:
        near, paths = (run.with_folds, [0, 1]) if run.with_folds else (run.timed, [0])
        reference = spot_reference(stage.job, near, paths, SPOT_ALPHAS[group])
    return {"status": "ok", **grade_jaxreg(stage.job, reference, run)}, reference


def measure_sklearn(stage: Stage, reference: Reference, limit: float) -> Record:
    rows, columns = stage.job.X.shape
    variant = "shared-gram" if stage.job.loss == "squared" and rows >= columns else "columns"
    route = Route("scikit-learn", "tuned", "sklearn_lasso", (variant,), limit)
    about = {"role": route.role, "limit_seconds": limit, "variant": variant}
    if stage.programs.version(route.package) is None:
        return {**about, "status": "missing"}
    timed = partial(time_peer, route, variant, SKLEARN_DEFAULT_TOLERANCE, stage, reference)
    return {**about, **with_status(timed)}


def measure_probe(size: float) -> Record:
    command = [sys.executable, "-m", "bench.many_classes", "large-probe", "--size", str(size)]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment())
    if done.returncode:
        return failure_record(RunnerFailed(f"its process ended with status {done.returncode}"))
    ours = json.loads(done.stdout)["jaxreg"]
    return {"status": "ok", **ours, "accurate": ours["excess"] <= MAX_EXCESS}


def run_all(results: Record, programs: Programs, size: float) -> None:
    """Fill in `results` piece by piece, so that the deadline loses only the piece in hand."""
    results["product_gflops"] = record.measure_product_rate()
    for name, group, job in jobs(size):
        with staged(job, programs) as stage:
            ours, reference = measure_jaxreg(stage, group)
            record.announce(name, "jaxreg", ours)
            entry = results["jobs"][name] = record.job_entry(group, job, {"jaxreg": ours}, {})
            results["hardware"] |= {key: ours[key] for key in ("device", "platform") if key in ours}
            if reference is not None and group in PEER_LIMITS:
                peer = measure_sklearn(stage, reference, PEER_LIMITS[group])
                entry["peers"]["scikit-learn tuned"] = peer
                record.announce(name, "scikit-learn tuned", peer)
    results["probe"] = measure_probe(size)
    record.announce("probe", "jaxreg", results["probe"])


class OutOfTime(Exception):
    """The whole run's time is spent."""


def raise_out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("gpu-results.json"), help="the JSON file to write")
    add("--size", type=float, default=1.0, help="scales rows and columns; 0.02 suits a CPU")
    add("--seconds", type=int, default=460, help="when to stop and write what is done")
    options = parser.parse_args()
    programs = Programs()
    results = record.new_results(programs, ["scikit-learn"])
    results |= {"size": options.size, "complete": False}
    signal.signal(signal.SIGALRM, raise_out_of_time)
    signal.alarm(options.seconds)
    try:
        run_all(results, programs, options.size)
        results["complete"] = True
    except OutOfTime:
        print(f"Stopped unfinished after {options.seconds} s.")
    finally:
        signal.alarm(0)
        record.save(results, options.output)
    print(f"JAX ran on: {results['hardware'].get('device', 'unknown')}. Wrote {options.output}.")
    return 0 if results["complete"] and record.jaxreg_passed(results) else 1


if __name__ == "__main__":
    sys.exit(main())
