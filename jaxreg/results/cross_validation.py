"""The result of cross-validation."""

from typing import Any

import numpy as np

from jaxreg._runtime import AnyArray, pytree
from jaxreg._runtime.settings import lenient
from jaxreg.results import file_format, summaries
from jaxreg.results.archive import PathLike
from jaxreg.results.fit import Fit


@pytree
class CrossValidation:
    """Held-out errors along a path, and the fits that they choose.

    Attributes:
        path: The fits to all rows.
        fold_errors: With an axis of folds before those of the path.
        fold_converged: Of the same shape.
        mean_error: Over folds, each weighted by the total weight of its held-out rows.
        std_error: The standard error of that mean.
        best: The fit with the least mean error; a tie goes to the larger alpha.
        best_1se: The fit with the largest alpha within one standard error of that.
        best_index: The place of `best` in the path. With a list of penalties or gammas it is a
            pair: the place in that list, and the place among the alphas.
        out_of_fold: With `keep=True`, each row's held-out `eta`, shaped as by
            `path.linear_predictor`. It is NaN for a row that no fold held out, and the mean for
            a row that several did.
    """

    path: Fit
    fold_errors: AnyArray
    fold_converged: AnyArray
    mean_error: AnyArray
    std_error: AnyArray
    best: Fit
    best_1se: Fit
    best_index: AnyArray
    out_of_fold: AnyArray | None = None

    def table(self, backend: str | None = None) -> Any:
        """`best.table()`."""
        return self.best.table(backend)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically and without pickle, for `jaxreg.load` to read."""
        values = {name: getattr(self, name, None) for name in file_format.CV_ARRAYS}
        if isinstance(self.best_index, tuple):
            values["best_penalty_index"], values["best_index"] = self.best_index
        file_format.write(path, {name: getattr(self, name) for name in file_format.CV_FITS}, values)

    @lenient()
    def __repr__(self) -> str:
        if not summaries.has_values(self):
            return f"CrossValidation(path={self.path!r})"
        converged = np.asarray(self.fold_converged)
        return (
            "CrossValidation(\n"
            f"  fold_errors: shape {converged.shape}, {summaries.tally(converged)} converged\n"
            f"  mean_error: {summaries.span(self.mean_error, '.6g')}\n"
            f"  best: {self.best!r}\n  best_1se: {self.best_1se!r}\n)"
        )
