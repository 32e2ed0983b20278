"""Cross-validate a path: every alpha of every fold, and of the whole data, in one sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg import reporting
from jaxreg._jax import AnyArray, is_concrete, namespace, to_host
from jaxreg.engine import work
from jaxreg.engine.batch import Status
from jaxreg.fitting import LASSO
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.model import as_metric, check_metric_shape
from jaxreg.inputs.padding import pad
from jaxreg.inputs.request import Options, Request, check_fits_in_memory, prepare, to_device
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import Metric, Named
from jaxreg.penalties import Penalty
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.choice import Choice, choose, warn_if_at_an_end
from jaxreg.selection.folds import Splits, as_splits
from jaxreg.selection.scoring import TestRows, score_folds
from jaxreg.sweeping import stack_targets, sweep, to_fit


def cross_validate(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    alpha_ratio: float | None = None,
    folds: Any = 10,
    seed: int = 0,
    metric: str | Metric = "deviance",
    keep: bool = False,
    loss: str | Loss | RowFunction = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool | None = None,
    bounds: tuple[Any, Any] | None = None,
    solver: Any = None,
    init: Fit | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Fit a path to all rows and to each fold, and choose an alpha by the held-out error.

    Each fold is centred and scaled by its own training rows.

    Args:
        folds: A count; a fold id for each row; or a splitter or iterable of `(train, test)`
            indices, which may leave gaps, overlap or repeat. A count is stratified when `y` has
            two values.
        seed: Shuffles the rows when `folds` is a count.
        metric: `"deviance"` (the mean squared error, for the squared loss), `"mae"`,
            `"misclassification"`, `"auc"` (one minus it), or a JAX function
            `(eta, y, weight) -> error` that ignores rows of weight zero. Lower is better.
        keep: Keep each row's held-out `eta` as `out_of_fold`.

    The other arguments are those of `fit_path` and `fit`.
    """
    options = Options(
        loss,
        penalty,
        sample_weight,
        offset,
        fit_intercept,
        standardize,
        bounds,
        solver,
        init,
        tol,
        max_iter,
        progress,
    )
    container = Container.of(X)
    with container.scope():
        request = prepare(X, y, many_alphas(alphas, alpha_ratio), options, container)
        splits = as_splits(folds, seed, request.targets[0].y, request.weight)
        scorer = _Scorer(request, splits, as_metric(metric, request.loss), keep)
        scorer.check()
        n_fits = (len(splits) + 1) * request.grid.size * len(request.targets)
        with reporting.progress_bar(not container.traced and progress, n_fits) as report:
            outcomes = [scorer.run(index, report) for index in range(len(request.targets))]
        if not container.traced:
            _warn(request, outcomes)
        return container.deliver(_combine(request, outcomes))


@dataclass(frozen=True)
class _Outcome:
    """For one target."""

    path: Fit
    status: AnyArray
    fold_status: AnyArray
    fold_errors: AnyArray
    choice: Choice
    out_of_fold: AnyArray | None


@dataclass(frozen=True)
class _Scorer:
    request: Request
    splits: Splits
    metric: Metric
    keep: bool

    def check(self) -> None:
        request, splits = self.request, self.splits
        check_metric_shape(
            self.metric, request.shape[0] if request.whole_rows else splits.test_rows.shape[1]
        )
        per_alpha = len(splits) + self.keep * request.shape[0]
        check_fits_in_memory(
            "the held-out results",
            per_alpha * request.grid.size * len(request.targets),
            "alphas or folds",
        )
        if self.metric != Named("auc", request.loss):
            return
        for target in request.targets:
            if is_concrete(target.y, request.weight):
                y, counted = target.y[splits.test_rows], splits.test_weights(request.weight) > 0
                lacking = ~(np.any(counted & (y > 0), 1) & np.any(counted & (y < 1), 1))
                if lacking.any():
                    raise ValueError(
                        f"metric 'auc' needs both classes among each fold's held-out rows, but fold "
                        f"{np.argmax(lacking)} has one. Use fewer folds, or metric='deviance'."
                    )

    def run(self, index: int, report: Callable[[int], None]) -> _Outcome:
        request, splits, target = self.request, self.splits, self.request.targets[index]
        test = TestRows(splits.test_rows, splits.test_weights(request.weight))
        by_row = target.y, target.level + request.offset
        rows = to_device([pad(values, request.plan.n) for values in by_row], request.container)
        first, parts = None, []
        for solved in sweep(request, index, splits, report):
            first = first or to_fit(request, target, solved)
            # The path on all rows, and any padding, are scored too, to keep batches one shape.
            folds = np.clip(
                solved.paths.start - 1 + np.arange(len(solved.lanes.coef)), 0, len(splits) - 1
            )
            own = to_device(
                jax.tree.map(lambda leaf, folds=folds: leaf[folds], test), request.container
            )
            work.count_product(own.rows.size, request.plan.p, request.grid.size)
            scores = score_folds(
                target.task.X,
                *rows,
                solved.lanes,
                own,
                self.metric,
                self.keep,
                request.whole_rows,
                request.plan.lanes_per_pass,
            )
            wanted = slice(int(solved.paths.start == 0), len(solved.paths))
            found = (solved.lanes.status, *scores)
            found = found if request.container.traced else to_host(found)
            parts.append(
                jax.tree.map(lambda leaf, w=wanted, s=solved: leaf[w][:, s.restore], found)
            )
        assert first is not None
        status, errors, eta = jax.tree.map(
            lambda *leaves: namespace(leaves).concatenate(leaves), *parts
        )
        choice = choose(first[0].alpha, errors, test.weights.sum(1))
        return _Outcome(*first, status, errors, choice, None if eta is None else self._by_row(eta))

    def _by_row(self, eta: AnyArray) -> AnyArray:
        """From `(folds, alphas, held-out rows)` to `(alphas, rows)`."""
        xp, n = namespace(eta), self.request.shape[0]
        rows, counted = self.splits.test_rows.reshape(-1), self.splits.is_test.reshape(-1)
        values = xp.where(counted[None], xp.moveaxis(eta, 1, 0).reshape(eta.shape[1], -1), 0)
        sized = {"minlength": n} if xp is np else {"length": n}
        counts = xp.bincount(rows, counted.astype(eta.dtype), **sized)[None]
        sums = xp.apply_along_axis(lambda lane: xp.bincount(rows, lane, **sized), 1, values)
        return xp.where(counts > 0, sums / xp.maximum(counts, 1), np.nan)


def _combine(request: Request, outcomes: list[_Outcome]) -> CrossValidation:
    def stacked(field: Callable[[_Outcome], Any], axis: int) -> Any:
        return stack_targets(request, [field(outcome) for outcome in outcomes], axis)

    return CrossValidation(
        path=stacked(lambda o: o.path, 1),
        fold_errors=stacked(lambda o: o.fold_errors, 2),
        fold_converged=stacked(lambda o: o.fold_status == Status.CONVERGED, 2),
        mean_error=stacked(lambda o: o.choice.mean_error, 1),
        std_error=stacked(lambda o: o.choice.std_error, 1),
        best=stacked(lambda o: o.path[o.choice.best], 0),
        best_1se=stacked(lambda o: o.path[o.choice.best_1se], 0),
        best_index=stacked(lambda o: o.choice.best, 0),
        out_of_fold=stacked(lambda o: o.out_of_fold, 2),
    )


def _warn(request: Request, outcomes: list[_Outcome]) -> None:
    reporting.warn_if_unconverged(
        np.array([np.vstack([o.status, o.fold_status]) for o in outcomes])
    )
    task = request.targets[0].task
    at_rest = np.delete(np.clip(0, *to_host((task.lower, task.upper))), request.plan.free_columns)
    for outcome in outcomes:
        if not np.isfinite(outcome.choice.mean_error).any():
            reporting.warn(
                "The held-out error is NaN or infinite at every alpha, so the choice of alpha means "
                "nothing. Look at fold_errors, and check the metric and the held-out rows."
            )
            return
        best = int(outcome.choice.best)
        coef = pad(outcome.path.coef[best], request.plan.p, 0)
        is_null = np.array_equal(np.delete(coef, request.plan.free_columns), at_rest)
        if warn_if_at_an_end(outcome.path.alpha, best, is_null):
            return


def fit_folds(X: Any, y: Any, alphas: Any, *, folds: Any, seed: int = 0, **keywords: Any) -> Fit:
    """The paths that `cross_validate` scores and drops, after the one on all rows.

    Not public: the tests and the benchmark use it to hold the folds to the accuracy rule.
    """
    defaults = cross_validate.__kwdefaults__ or {}
    options = Options(**{name: defaults[name] for name in Options.__annotations__} | keywords)
    container = Container.of(X)
    with container.scope():
        request = prepare(X, y, many_alphas(alphas, None), options, container)
        target = request.targets[0]
        splits = as_splits(folds, seed, target.y, request.weight)
        paths = [
            to_fit(request, target, solved, place)[0]
            for solved in sweep(request, 0, splits, lambda done: None)
            for place in range(len(solved.paths))
        ]
        return container.deliver(jax.tree.map(lambda *leaves: np.stack(leaves), *paths))
