"""What every solver is asked and what it answers, and how both cross between processes.

Arrays travel as raw float64 files, which R and every NumPy version read alike.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One path of fits on all rows (path 0) and one for each fold (path `fold + 1`)."""

    X: Array
    y: Array
    alphas: Array
    folds: NDArray[np.int64]
    loss: str = "squared"
    penalty: str = "lasso"
    standardize: bool = False
    offset: Array | None = None

    @property
    def n_paths(self) -> int:
        return int(self.folds.max()) + 2

    @cached_property
    def column_major(self) -> Array:
        return np.asfortranarray(self.X)

    def training_rows(self, path: int) -> Mask:
        return self.folds != path - 1

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.describe()).encode())
        for values in self._arrays().values():
            # Rounded, because the last bits of generated data vary with the BLAS threads.
            digest.update(np.ascontiguousarray(values, np.float32))
        return digest.hexdigest()[:16]

    def describe(self) -> Record:
        rows, columns = self.X.shape
        settings = {"loss": self.loss, "penalty": self.penalty, "standardize": self.standardize}
        return {"rows": rows, "columns": columns, **settings}

    def save(self, folder: Path) -> None:
        for name, values in self._arrays().items():
            _write(folder, name, values)
        (folder / "job.json").write_text(json.dumps(self.describe()))

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings = json.loads((folder / "job.json").read_text())
        return cls(
            X=np.fromfile(folder / "X").reshape(settings.pop("rows"), settings.pop("columns")),
            y=np.fromfile(folder / "y"),
            alphas=np.fromfile(folder / "alphas"),
            folds=np.fromfile(folder / "folds").astype(np.int64),
            offset=np.fromfile(folder / "offset") if (folder / "offset").exists() else None,
            **settings,
        )

    def _arrays(self) -> dict[str, NDArray]:
        arrays = {"X": self.X, "y": self.y, "alphas": self.alphas, "folds": self.folds}
        return arrays if self.offset is None else {**arrays, "offset": self.offset}


@dataclass(frozen=True)
class Solution:
    """A solver's answer. The leading axes hold only what it returns, which may be nothing."""

    coef: Array  # (paths, alphas, columns)
    intercept: Array  # (paths, alphas)
    fold_errors: Array  # (folds, alphas): mean held-out deviance

    def save(self, folder: Path) -> None:
        for name, values in vars(self).items():
            _write(folder, name, values)

    @classmethod
    def load(cls, folder: Path, job: Job) -> Self:
        n_alphas, columns = len(job.alphas), job.X.shape[1]
        return cls(
            np.fromfile(folder / "coef").reshape(-1, n_alphas, columns),
            np.fromfile(folder / "intercept").reshape(-1, n_alphas),
            np.fromfile(folder / "fold_errors").reshape(-1, n_alphas),
        )


NOTHING = np.empty(0)


def _write(folder: Path, name: str, values: NDArray) -> None:
    np.ascontiguousarray(values, np.float64).tofile(folder / name)
