"""The results of the other ways to choose a model."""

from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np

from jaxreg._runtime import AnyArray, pytree, static
from jaxreg.inputs.frames import listed
from jaxreg.results import tables
from jaxreg.results.base import Indexed, Result, taken
from jaxreg.results.cross_validation import CrossValidation, Errors, errors_taken, metric_names
from jaxreg.results.fit import Fit
from jaxreg.results.summaries import span


@pytree
class Criteria(Indexed):
    """Each field has the shape of the path's `alpha`, and `table()` a row for each of its fits.

    Attributes:
        df: The trace of the hat matrix, less one for an intercept. For the lasso it is the number
            of independent columns in use, and so it is for a penalty that is not convex.
        deviance_explained: One less the deviance over that of the intercept and offset alone.
        aic: Minus twice the log-likelihood, up to a constant, plus `2 * df`. In wide data
            it is AICc, which is infinite for a fit that interpolates.
        bic: The same, with `log(rows) * df`.
        alpha: That of the path.
    """

    df: AnyArray
    deviance_explained: AnyArray
    aic: AnyArray
    bic: AnyArray
    alpha: AnyArray | None = None
    _axes: tuple[str, ...] = static(default=())  # Of the path, less those of `vmap`.

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.df.shape

    @property
    def _all_axes(self) -> list[str]:
        return ["batch"] * (self.df.ndim - len(self._axes)) + list(self._axes)

    def _take(self, axis: int, part: Any) -> Self:
        kept = (name for k, name in enumerate(self._all_axes) if k != axis or np.ndim(part))
        return replace(taken(self, axis, part), _axes=tuple(n for n in kept if n != "batch"))

    def _columns(self) -> tables.Columns:
        names = "alpha", "df", "deviance_explained", "aic", "bic"
        own = {name: np.ravel(v) for name in names if (v := getattr(self, name)) is not None}
        return tables.places(self._all_axes, self._shape) | own

    def _facts(self) -> dict[str, str]:
        names = "df", "deviance_explained", "aic", "bic"
        return {"shape": str(self._shape)} | {n: span(getattr(self, n), ".4g") for n in names}

    def __repr__(self) -> str:
        return self._text()


@pytree
class Stability(Result):
    """How often each column is selected, and the columns that are selected reliably.

    `table()` has a row for each column, the most stable first.

    Attributes:
        alpha: From the largest to the smallest.
        frequency: `(alphas, columns)`: the share of subsamples in which a coefficient is not zero.
        false_bound: For each alpha, the bound on the expected number of false selections if the
            path is followed down to it.
        n_alphas_used: How many alphas keep that bound within `max_false`.
        score: Each column's highest frequency over those alphas.
        selected: For each column, whether its score reaches the threshold.
        threshold: As given.
        feature_names: The names of the columns, if `X` had any.
    """

    alpha: AnyArray
    frequency: AnyArray
    false_bound: AnyArray
    n_alphas_used: AnyArray
    score: AnyArray
    selected: AnyArray
    threshold: AnyArray
    feature_names: tuple[str, ...] | None = static(default=None)

    @property
    def selected_names(self) -> list[str]:
        """The selected columns, the most stable first; `x0`, `x1`, ... if `X` had no names."""
        columns = self._columns()
        return columns["feature"][columns["selected"]].tolist()

    def _columns(self) -> tables.Columns:
        order = np.argsort(-np.asarray(self.score), kind="stable")
        names = tables.feature_labels(self.feature_names, len(order))
        columns = {"feature": names, "score": self.score, "selected": self.selected}
        return {name: np.asarray(values)[order] for name, values in columns.items()}

    def _facts(self) -> dict[str, str]:
        names, used = self.selected_names, int(self.n_alphas_used)
        return {
            "selected": f"{len(names)} of {len(self.score)} [{listed(names)}]",
            "threshold": f"{float(self.threshold):.3g}",
            "alphas used": f"{used} of {len(self.alpha)}",
            "bound on false selections": f"{float(self.false_bound[used - 1]) if used else 0:.3g}",
        }

    def __repr__(self) -> str:
        return self._text()


@pytree
class NestedCrossValidation(Indexed):
    """The error on rows that played no part in the fit, nor in the choice of alpha.

    It is indexed as a `CrossValidation` is. `table()` has each outer fold's choice and its error.

    Attributes:
        fold_errors: For each outer fold, then each loss and target.
        mean_error: Over the outer folds, each weighted by the total weight of its held-out rows.
        std_error: The standard error of that mean.
        inner: For each outer fold, the cross-validation on its training rows.
        choice: As given.
        by_metric: As in `CrossValidation`.
    """

    fold_errors: AnyArray
    mean_error: AnyArray
    std_error: AnyArray
    inner: tuple[CrossValidation, ...]
    choice: str = static(default="best")
    by_metric: dict[str, Errors] | None = None

    @property
    def metric(self) -> str | tuple[str, ...] | None:
        return self.inner[0].metric

    @property
    def _names(self) -> tuple[str, ...] | None:
        return self.inner[0]._names

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.inner[0]._shape

    def _take(self, axis: int, part: Any) -> Self:
        errors = errors_taken(self, axis, self.inner[0]._fold_axis, part)
        return replace(self, **errors, inner=taken(self.inner, axis, part))

    def _columns(self) -> tables.Columns:
        parts, errors = [], {"error": self.fold_errors}
        for name in metric_names(self.metric) if self.by_metric else ():
            errors[f"error_{name}"] = (self.by_metric or {})[name].fold_errors
        for fold, cv in enumerate(self.inner):
            chosen = getattr(cv, self.choice)
            own = {
                k: np.take(np.asarray(v), fold, cv._fold_axis).ravel() for k, v in errors.items()
            }
            parts.append({"fold": np.full(chosen.alpha.size, fold)} | chosen._points() | own)
        # One fold may choose a penalty with a parameter that another's lacks.
        names, lacking = dict.fromkeys(chain(*parts)), np.full(len(parts[0]["fold"]), np.nan)
        return {name: np.concatenate([own.get(name, lacking) for own in parts]) for name in names}

    def _facts(self) -> dict[str, str]:
        facts = {"outer folds": str(len(self.inner))}
        facts |= {"metric": metric_names(self.metric)[0]} if self.metric else {}
        for name in "mean_error", "std_error":
            facts[name] = np.array2string(np.asarray(getattr(self, name)), precision=4, threshold=6)
        return facts

    def __repr__(self) -> str:
        return self._text()


@pytree
class Tuned(Result):
    """The hyperparameters with the least cross-validated error that `tune` met.

    `table()` is that of `best`.

    Attributes:
        best: The fit to all rows, `fit(X, y, best.alpha, penalty=penalty)`.
        penalty: With the tuned `l1_ratio`, and each group's strength in its `factor`.
        group_alphas: Each group's strength, in the sorted order of their labels. None without them.
        mean_error: The cross-validated error there. As it was minimized, it flatters the fit.
        history: That error at the start and after each step; NaN where a fold did not converge.
    """

    best: Fit
    penalty: Any
    group_alphas: AnyArray | None
    mean_error: AnyArray
    history: AnyArray

    @property
    def _names(self) -> tuple[str, ...] | None:
        return self.best.feature_names

    def _columns(self) -> tables.Columns:
        return self.best._columns()

    def _facts(self) -> dict[str, str]:
        facts = {"mean_error": span(self.mean_error, ".6g"), "steps": str(len(self.history) - 1)}
        if self.group_alphas is not None:
            facts["group_alphas"] = span(self.group_alphas, ".4g")
        return facts | {"best": repr(self.best)}

    def __repr__(self) -> str:
        return self._text()
