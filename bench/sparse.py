"""Time 10-fold lasso cross-validation on sparse data, over 100 alphas, beside `cv.glmnet`.

`excess` is the most by which a fit to all rows lies above glmnet's at a very tight threshold, as
a share of that objective. glmnet is timed at its default threshold, and at the loosest one that
meets the accuracy rule.
"""

import argparse
import csv
import json
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxreg
from bench.accuracy import MAX_EXCESS
from bench.calibration import rungs_from
from bench.job import Record
from bench.machine import describe_hardware
from bench.peers import GLMNET_DEFAULT_THRESH
from bench.stopwatch import time_jaxreg

GLMNET = Path(__file__).parent / "runners" / "glmnet_sparse.R"
FAMILIES = {"squared": "gaussian", "logistic": "binomial"}
N_FOLDS, ALPHA_RATIO, TIGHT_THRESH = 10, 0.01, 1e-13


class SparseJob(NamedTuple):
    X: Any
    y: np.ndarray
    loss: str
    standardize: bool

    def objectives(self, coef: np.ndarray, intercept: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        X, y = self.X, self.y
        eta = (X @ coef.T).T + intercept[:, None]
        losses = (y - eta) ** 2 / 2 if self.loss == "squared" else np.logaddexp(0, eta) - y * eta
        spread = np.sqrt(X.multiply(X).mean(0) - X.mean(0) ** 2) if self.standardize else 1
        return losses.mean(1) + alphas * np.abs(coef * spread).sum(1)


def messages(file: Path) -> tuple[Any, np.ndarray, str]:
    """TF-IDF of the words and word pairs in lines of `label<tab>text`."""
    with file.open(encoding="utf-8", newline="") as lines:
        rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        labels, texts = zip(*(row for row in rows if row[0] in ("ham", "spam")), strict=True)
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts)
    return sparse.csr_array(X), (np.array(labels) == "spam").astype(float), "logistic"


def generated(side: int) -> tuple[Any, np.ndarray, str]:
    """50 normal entries a row. One column in 100 matters, and signal is 3 times the noise."""
    rng = np.random.default_rng(0)
    X = sparse.random_array(
        (side, side), density=50 / side, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    signal = X[:, : side // 100] @ rng.standard_normal(side // 100)
    return X, signal + signal.std() / 3**0.5 * rng.standard_normal(side), "squared"


def compare(job: SparseJob, rscript: str) -> Record:
    folds = np.random.default_rng(0).permutation(len(job.y)) % N_FOLDS
    model: Any = {"loss": job.loss, "standardize": job.standardize, "alpha_ratio": ALPHA_RATIO}
    cv, ours = time_jaxreg(lambda: jaxreg.cross_validate(job.X, job.y, folds=folds, **model), 600)
    alphas, columns = cv.path.alpha, job.X.tocsc()
    arrays = {name: getattr(columns, name) for name in ("data", "indices", "indptr")}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (arrays | {"y": job.y, "alphas": alphas, "folds": folds}).items():
            values.astype(float).tofile(Path(folder, name))

        def glmnet(thresh: float, mode: str) -> tuple[float, np.ndarray]:
            given = folder, thresh, mode, FAMILIES[job.loss], job.standardize
            done = subprocess.run(
                [rscript, GLMNET, *map(str, given)], capture_output=True, check=True
            )
            table = np.fromfile(Path(folder, "answer")).reshape(len(alphas), -1)
            return float(done.stdout), job.objectives(table[:, 1:], table[:, 0], alphas)

        least = glmnet(TIGHT_THRESH, "path")[1]

        def graded(thresh: float, mode: str) -> Record:
            seconds, reached = glmnet(thresh, mode)
            return {"thresh": thresh, "seconds": seconds, "excess": np.max(reached / least - 1)}

        accurate = default = graded(GLMNET_DEFAULT_THRESH, "cv")
        if default["excess"] > MAX_EXCESS:
            rungs = rungs_from(GLMNET_DEFAULT_THRESH)[1:]
            meeting = (rung for rung in rungs if graded(rung, "path")["excess"] <= MAX_EXCESS)
            accurate = graded(next(meeting), "cv")
    ours |= {
        "excess": np.max(job.objectives(cv.path.coef, cv.path.intercept, alphas) / least - 1),
        "converged": bool(cv.fold_converged.all() and cv.path.converged.all()),
        "largest_support": int(np.count_nonzero(cv.path.coef, 1).max()),
    }
    data = {"shape": job.X.shape, "entries": job.X.nnz}
    return data | {"jaxreg": ours, "cv.glmnet": default, "accurate cv.glmnet": accurate}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse", description=__doc__)
    add = parser.add_argument
    add("--messages", type=Path, help="the SMS Spam Collection; without it, data is generated")
    add("--side", type=int, default=100_000, help="rows and columns of the generated data")
    add("--standardize", action="store_true")
    add("--rscript", default="Rscript", help="an Rscript that has glmnet")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*end of the grid")
    data = messages(options.messages) if options.messages else generated(options.side)
    results = compare(SparseJob(*data, options.standardize), options.rscript)
    print(json.dumps({"hardware": describe_hardware(), **results}, indent=2))


if __name__ == "__main__":
    main()
