"""The result of cross-validation."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxreg._runtime import AnyArray, pytree, static
from jaxreg._runtime.settings import lenient
from jaxreg.results import summaries, tables
from jaxreg.results.base import Indexed, taken
from jaxreg.results.fit import Fit


class Errors(NamedTuple):
    """Under one of several metrics."""

    fold_errors: AnyArray
    mean_error: AnyArray
    std_error: AnyArray

    def take(self, axis: int, fold_axis: int, part: Any) -> "Errors":
        """`axis` counts those other than the folds'."""
        by_fold = taken(self.fold_errors, axis + (axis >= fold_axis), part)
        return Errors(by_fold, *taken(self[1:], axis, part))


def errors_taken(result: Any, axis: int, fold_axis: int, part: Any) -> dict[str, Any]:
    """The fields that every kind of cross-validation has."""
    first = Errors(result.fold_errors, result.mean_error, result.std_error)
    others = result.by_metric and {
        name: own.take(axis, fold_axis, part) for name, own in result.by_metric.items()
    }
    return first.take(axis, fold_axis, part)._asdict() | {"by_metric": others}


def metric_names(metric: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (metric,) if isinstance(metric, str) else metric or ()


@pytree
class CrossValidation(Indexed):
    """Held-out errors along a path, and the fits that they choose.

    `cv[i]` indexes any axes that `vmap` added, and then that of a list of losses. `table()` is
    that of `best`.

    Attributes:
        path: The fits to all rows.
        fold_errors: With an axis of folds before those of the path.
        fold_converged: Of the same shape.
        mean_error: Over folds, each weighted by the total weight of its held-out rows.
        std_error: The standard error of that mean.
        best: For each loss and target, the fit with the least mean error. A tie goes to the larger
            alpha.
        best_1se: The fit with the largest alpha within one standard error of that.
        best_index: The place of `best` among the alphas. With a list of penalties or of gammas it
            is a tuple, with the place in each list first.
        out_of_fold: With `keep=True`, each row's held-out `eta`, shaped as by
            `path.linear_predictor`. It is NaN for a row that no fold held out, and the mean for
            a row that several did.
        metric: Its name, or those of a list, whose first gave the errors above.
        by_metric: With a list, the `fold_errors`, `mean_error` and `std_error` of each by its name.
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
    metric: str | tuple[str, ...] | None = static(default=None)
    by_metric: dict[str, Errors] | None = None

    def predict(self, X: Any, offset: Any = None, *, unseen: str = "error") -> AnyArray:
        """`best.predict`."""
        return self.best.predict(X, offset, unseen=unseen)

    def classify(self, X: Any, offset: Any = None, *, unseen: str = "error") -> AnyArray:
        """`best.classify`."""
        return self.best.classify(X, offset, unseen=unseen)

    def error_table(self, backend: str | None = None) -> Any:
        """A data frame with a row for each fit of `path`, in its order. See `table` for `backend`.

        `converged` is true if that fit and those to all its folds converged.
        """
        return tables.as_frame(self, self._errors, backend)

    def _errors(self) -> tables.Columns:
        path, errors = self.path, {"mean_error": self.mean_error, "std_error": self.std_error}
        for name in metric_names(self.metric) if self.by_metric else ():
            _, errors[f"mean_{name}"], errors[f"std_{name}"] = (self.by_metric or {})[name]
        errors["n_features"] = path._in_use().sum(-1)
        errors["converged"] = np.asarray(self.fold_converged).all(self._fold_axis) & np.asarray(
            path.converged, bool
        )
        return tables.points(path) | {name: np.ravel(values) for name, values in errors.items()}

    @property
    def _names(self) -> tuple[str, ...] | None:
        return self.path.feature_names

    @property
    def _fold_axis(self) -> int:
        return self.path._axes.count("batch")

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.path.alpha.shape[: self._fold_axis + self.path._has_losses]

    def _take(self, axis: int, part: Any) -> Self:
        names = "path", "best", "best_1se", "best_index", "out_of_fold"
        rest = taken({name: getattr(self, name) for name in names}, axis, part)
        converged = taken(self.fold_converged, axis + (axis >= self._fold_axis), part)
        errors = errors_taken(self, axis, self._fold_axis, part)
        return replace(self, **rest, **errors, fold_converged=converged)

    def _columns(self) -> tables.Columns:
        return self.best._columns()

    def _preview(self) -> tables.Columns:
        """The points of the sweep, from the least error."""
        if self.best.alpha.ndim:  # Their errors cannot be compared, so each one's best is shown.
            return self.best._preview()
        order = np.argsort(np.ravel(self.mean_error), kind="stable")
        return {name: values[order] for name, values in self._errors().items()}

    def _facts(self) -> dict[str, str]:
        converged = np.asarray(self.fold_converged)
        named = {"metric": ", ".join(metric_names(self.metric))} if self.metric else {}
        return named | {
            "fold_errors": f"shape {converged.shape}, {summaries.tally(converged)} converged",
            "mean_error": summaries.span(self.mean_error, ".6g"),
            "best": repr(self.best),
            "best_1se": repr(self.best_1se),
        }

    @lenient()
    def __repr__(self) -> str:
        if not summaries.has_values(self):
            return self._text()
        lines = (f"  {name}: {text}\n" for name, text in self._facts().items())
        return f"CrossValidation(\n{''.join(lines)})"
