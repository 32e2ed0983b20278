"""What every solver is asked and what it answers, and how both cross between processes.

Arrays travel as float64 `.npy` files, which R and every NumPy version read alike.
"""

import hashlib
import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Record = dict[str, Any]
SPARSE_PARTS = "data", "indices", "indptr"
KEEP = -1  # In place of a path, this asks jaxreg for its folds' held-out predictions.
NOTHING = partial(np.empty, 0)


@dataclass(frozen=True)
class Problem:
    """One path of fits on all rows (path 0) and one for each fold (path `fold + 1`)."""

    X: Any  # Dense, CSR or memory-mapped; or (sets, rows, columns), with a target for each set.
    y: Array  # (rows,) or (rows, targets). Classes are counted from zero.
    alphas: Array = field(default_factory=NOTHING)  # (alphas,) or (alphas, targets), if known.
    folds: Array = field(default_factory=NOTHING)
    offset: Array = field(default_factory=NOTHING)
    loss: str = "squared"
    penalty: str = "lasso"  # Or ridge, net, multi-task or group.
    l1_ratio: float = 1.0  # Of a net.
    group_size: int = 1  # Neighbouring columns make a group.
    positive: bool = False
    fit_intercept: bool = True
    standardize: bool = False
    job: str = ""  # Its row of the table, which has jaxreg's further options.

    @property
    def n_paths(self) -> int:
        return int(self.folds.max(initial=-1)) + 2

    @property
    def has_targets(self) -> bool:
        """Whether the columns of `y` are fitted each on its own."""
        return self.y.ndim == 2 and self.penalty != "multi-task"

    @property
    def l1_share(self) -> float:
        return 0.0 if self.penalty == "ridge" else self.l1_ratio

    @cached_property
    def column_major(self) -> Array:
        return np.asfortranarray(self.X)

    def training_rows(self, path: int) -> Mask:
        return self.folds != path - 1 if path else np.ones(len(self.y), bool)

    def targets(self) -> list[Self]:
        """The problem of each target on its own."""
        if not self.has_targets:
            return [self]
        grids = np.broadcast_to(self.alphas.T, (self.y.shape[1], len(self.alphas)))
        return [
            replace(self, X=self.X[k] if self.X.ndim == 3 else self.X, y=self.y[:, k], alphas=grid)
            for k, grid in enumerate(grids)
        ]

    def in_precision(self, dtype: str) -> Self:
        return replace(self, X=self.X.astype(dtype), y=self.y.astype(dtype))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self._settings()).encode())
        for values in self._arrays().values():
            # Rounded, because the last bits of generated data vary with the BLAS threads.
            digest.update(np.ascontiguousarray(values, np.float32))
        return digest.hexdigest()[:16]

    def save(self, folder: Path) -> None:
        _save(folder, {k: v for k, v in self._arrays().items() if not isinstance(v, np.memmap)})
        (folder / "problem.json").write_text(json.dumps(self._settings()))

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings = json.loads((folder / "problem.json").read_text())
        shape, mapped = settings.pop("shape"), settings.pop("mapped")
        if (folder / "X.npy").exists():
            X = np.load(folder / "X.npy", "r" if mapped else None)
        else:
            data, *index = _load(folder, SPARSE_PARTS).values()
            X = sparse.csr_array((data, *(part.astype(np.int32) for part in index)), shape)
        arrays = _load(folder, ("y", "alphas", "folds", "offset"))
        return cls(X, **arrays | {"folds": arrays["folds"].astype(int)}, **settings)

    def _settings(self) -> Record:
        model = {own.name: getattr(self, own.name) for own in fields(self)}
        model = {name: value for name, value in model.items() if np.isscalar(value)}
        return {"shape": self.X.shape, "mapped": isinstance(self.X, np.memmap), **model}

    def _arrays(self) -> dict[str, Array]:
        stored = {"X": self.X}
        if sparse.issparse(self.X):
            stored = {name: getattr(self.X, name) for name in SPARSE_PARTS}
        return stored | {name: getattr(self, name) for name in ("y", "alphas", "folds", "offset")}


@dataclass(frozen=True)
class Answer:
    """As much as a solver returns. Any axis of targets or classes follows that of the alphas."""

    coef: Array = field(default_factory=NOTHING)  # (paths, alphas, columns)
    intercept: Array = field(default_factory=NOTHING)  # (paths, alphas)
    fold_errors: Array = field(default_factory=NOTHING)  # (folds, alphas): held-out deviance
    out_of_fold: Array = field(default_factory=NOTHING)  # (rows, alphas): held-out `eta`
    alphas: Array = field(default_factory=NOTHING)  # If the solver picked them.
    least_error: Array = field(default_factory=NOTHING)  # If it refits only at the best alpha.
    objectives: Array = field(default_factory=NOTHING)  # As jaxreg reports them, on all rows.
    converged: Array = field(default_factory=NOTHING)  # Of every fit.
    device_bytes: Array = field(default_factory=NOTHING)  # The most in use on an accelerator.
    passes: Array = field(default_factory=NOTHING)  # Over a memory-mapped `X`.

    def target(self, k: int) -> "Answer":
        parts = self.coef, self.intercept, self.fold_errors, self.out_of_fold
        return Answer(*(part[:, :, k] if part.size else part for part in parts))

    def save(self, folder: Path) -> None:
        _save(folder, {f"answer-{name}": values for name, values in vars(self).items()})

    @classmethod
    def take(cls, folder: Path) -> Self:
        """Removes the files, so that no solver is graded on what another left there."""
        arrays = {}
        for file in folder.glob("answer-*.npy"):
            arrays[file.stem.removeprefix("answer-")] = np.load(file)
            file.unlink()
        return cls(**arrays)


def _save(folder: Path, arrays: dict[str, Array]) -> None:
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", np.asarray(values, np.float64, order="C"))


def _load(folder: Path, names: tuple[str, ...]) -> dict[str, Array]:
    return {name: np.load(folder / f"{name}.npy") for name in names}
