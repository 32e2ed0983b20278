"""Time multinomial models: the lasso beside `cv.glmnet`, and a linear probe beside scikit-learn.

Each peer runs at the loosest tolerance at which its path on all rows meets the accuracy rule.
If a path of glmnet takes over a tenth of `--limit` before that, `cv.glmnet` runs at the last
tolerance that finished, and its `excess` shows the shortfall.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import jaxreg
from bench.accuracy import MAX_EXCESS
from bench.calibration import rungs_from
from bench.classes import ClassJob, embeddings, independent_columns
from bench.job import Record
from bench.machine import describe_hardware
from bench.peers import GLMNET_DEFAULT_THRESH
from bench.stopwatch import time_jaxreg, timed

GLMNET = Path(__file__).parent / "runners" / "glmnet_classes.R"
SETS = ("khan_srbct", "zip_digits")
INDEPENDENT = 3000, 200, 10  # Rows, columns and classes.
PROBES = {"probe": (20_000, 768, 100), "large-probe": (100_000, 768, 1_000)}
PROBE_MODEL: Any = {"loss": "multinomial", "penalty": jaxreg.penalties.L2()}
N_FOLDS = 10
# Any point gives a valid lower bound on the minimum, but only a tight fit gives a close one.
PROBE_FLOOR_TOL, LASSO_FLOOR_TOL = 1e-10, 1e-13


def lasso_floor(job: ClassJob, model: Any) -> np.ndarray:
    """A bound is only as close as the root of its fit's error, so some fits are polished alone."""
    tight = jaxreg.fit_path(job.X, job.y, job.alphas, **model, tol=LASSO_FLOOR_TOL)
    objective, floor = job.grade(tight.coef, tight.intercept)
    for index in np.flatnonzero(objective / floor - 1 > MAX_EXCESS / 10):
        alpha = job.alphas[index]
        fit = jaxreg.fit(job.X, job.y, alpha, **model, tol=LASSO_FLOOR_TOL, init=tight)
        floor[index] = max(floor[index], job.objective_and_floor(fit.coef, fit.intercept, alpha)[1])
    return floor


def real_set(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(file) as arrays:
        return arrays["X"].astype(float), np.unique(arrays["y"], return_inverse=True)[1]


def lasso(X: np.ndarray, y: np.ndarray, rscript: str, limit: float) -> Record:
    shuffled, folds = np.random.default_rng(0).permutation(len(y)), np.empty(len(y), int)
    folds[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % N_FOLDS
    model: Any = {"loss": "multinomial", "standardize": True}
    cv, ours = time_jaxreg(lambda: jaxreg.cross_validate(X, y, folds=folds, **model))
    job = ClassJob(X, y, cv.path.alpha, ridge=False)
    floor = lasso_floor(job, model)

    def excess(coef: np.ndarray, intercept: np.ndarray) -> float:
        return float(np.max(job.grade(coef, intercept)[0] / floor - 1))

    ours["excess"] = excess(cv.path.coef, cv.path.intercept)
    ours["converged"] = bool(cv.fold_converged.all() and cv.path.converged.all())
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "alphas": job.alphas, "folds": folds}.items():
            values.astype(float).tofile(Path(folder, name))

        def glmnet(thresh: float, mode: str, limit: float) -> Record:
            command = [rscript, GLMNET, folder, str(thresh), mode]
            about = {"thresh": thresh, "ran": mode}
            try:
                done = subprocess.run(command, capture_output=True, check=True, timeout=limit)
            except subprocess.TimeoutExpired:
                return about | {"stopped_after_seconds": limit}
            table = np.fromfile(Path(folder, "answer")).reshape(y.max() + 1, -1, 1 + X.shape[1])
            found = excess(table[..., 1:].swapaxes(0, 1), table[..., 0].T)
            return about | {"seconds": float(done.stdout.split()[0]), "excess": found}

        paths = []
        for thresh in rungs_from(GLMNET_DEFAULT_THRESH):
            paths.append(glmnet(thresh, "path", limit / N_FOLDS))
            if paths[-1].get("excess", 0) <= MAX_EXCESS:
                break
        finished = [path for path in paths if "excess" in path]
        peer = glmnet(finished[-1]["thresh"], "cv", limit) if finished else paths[-1]
    return {"jaxreg": ours, "glmnet": peer, "glmnet paths": paths}


def fit_probe(name: str, size: float) -> tuple[ClassJob, jaxreg.Fit, Record]:
    job = embeddings(*(max(round(size * full), 3) for full in PROBES[name]))
    path, ours = time_jaxreg(lambda: jaxreg.fit_path(job.X, job.y, job.alphas, **PROBE_MODEL))
    return job, path, ours | {"converged": bool(path.converged.all())}


def large_probe(size: float) -> Record:
    """For a GPU. The host has time for no peer, and to grade only the hardest alpha."""
    job, path, ours = fit_probe("large-probe", size)
    alpha = job.alphas[-1]
    tight = jaxreg.fit(job.X, job.y, alpha, **PROBE_MODEL, tol=PROBE_FLOOR_TOL)
    floor = job.objective_and_floor(tight.coef, tight.intercept, alpha)[1]
    objective = job.objective_and_floor(path.coef[-1], path.intercept[-1], alpha)[0]
    return {"jaxreg": ours | {"excess": objective / floor - 1}}


def probe(size: float, solver: str, first_tol: float) -> Record:
    job, path, ours = fit_probe("probe", size)
    tight = jaxreg.fit_path(job.X, job.y, job.alphas, **PROBE_MODEL, tol=PROBE_FLOOR_TOL)
    floor = job.grade(tight.coef, tight.intercept)[1]
    ours["excess"] = np.max(job.grade(path.coef, path.intercept)[0] / floor - 1)

    def loop(tol: float) -> Record:
        peer, seconds, worst = LogisticRegression(warm_start=True, solver=solver), 0.0, 0.0
        for alpha, least in zip(job.alphas, floor, strict=True):
            peer.set_params(C=1 / (alpha * len(job.y)), tol=tol, max_iter=100_000)
            seconds += timed(lambda: peer.fit(job.X, job.y))[1]["seconds"]
            reached = job.objective_and_floor(peer.coef_, peer.intercept_, alpha)[0]
            worst = max(worst, reached / least - 1)
            if worst > MAX_EXCESS:
                break
        return {"solver": solver, "tol": tol, "seconds": seconds, "excess": worst}

    tries = []
    for tol in rungs_from(first_tol):
        tries.append(loop(tol))
        if tries[-1]["excess"] <= MAX_EXCESS:
            break
    return {"jaxreg": ours, "scikit-learn": tries[-1], "looser": tries[:-1]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.many_classes", description=__doc__)
    add = parser.add_argument
    add("job", choices=[*SETS, "independent", *PROBES])
    add("--data", type=Path, default=Path(), help="the folder of the real sets' .npz files")
    add("--rscript", default="Rscript", help="an Rscript that has glmnet")
    add("--limit", type=float, default=1800, help="seconds that cv.glmnet may take")
    add("--first-tol", type=float, default=1e-5, help="where scikit-learn's search starts")
    add("--size", type=float, default=1.0, help="scales the probe's rows, columns and classes")
    add("--solver", default="newton-cg", help="scikit-learn's, for the probe")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*end of the grid")
    if options.job == "probe":
        results = probe(options.size, options.solver, options.first_tol)
    elif options.job == "large-probe":
        results = large_probe(options.size)
    elif options.job == "independent":
        results = lasso(*independent_columns(*INDEPENDENT), options.rscript, options.limit)
    else:
        file = options.data / f"{options.job}.npz"
        results = lasso(*real_set(file), options.rscript, options.limit)
    print(json.dumps({"hardware": describe_hardware(), **results}, indent=2))


if __name__ == "__main__":
    main()
