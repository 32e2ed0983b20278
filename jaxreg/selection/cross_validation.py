"""Cross-validate a path: every alpha of every fold, and of the whole data, in one sweep."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg import reporting
from jaxreg._jax import AnyArray, namespace, to_host
from jaxreg.engine.batch import Status
from jaxreg.fitting import LASSO
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.model import as_metric
from jaxreg.inputs.request import Options, Request, prepare
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import Metric
from jaxreg.penalties import Penalty
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.choice import Choice, choose, doubt_about
from jaxreg.selection.folds import Splits, as_splits
from jaxreg.selection.scoring import check_scoring, out_of_fold, score_batch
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
        splits = splits_for(request, folds, seed)
        measure, keep = as_metric(metric, request.loss), as_flag("keep", keep)
        check_scoring(request, splits, measure, keep)
        n_fits = (len(splits) + 1) * request.grid.size * len(request.targets)
        with reporting.progress_bar(not container.traced and progress, n_fits) as report:
            outcomes = [
                _validate_target(request, index, splits, measure, keep, report)
                for index in range(len(request.targets))
            ]
        if not container.traced:
            _warn(request, outcomes)
        return container.deliver(_combine(request, outcomes))


def splits_for(request: Request, folds: Any, seed: int) -> Splits:
    many_classes = request.loss._traits.many_classes
    return as_splits(folds, seed, request.targets[0].y, request.weight, many_classes)


class _Outcome(NamedTuple):
    """For one target."""

    path: Fit
    status: AnyArray
    fold_status: AnyArray
    fold_errors: AnyArray
    choice: Choice
    out_of_fold: AnyArray | None


def _validate_target(
    request: Request,
    index: int,
    splits: Splits,
    metric: Metric,
    keep: bool,
    report: Callable[[int], None],
) -> _Outcome:
    target, on_all_rows, batches = request.targets[index], None, []
    for solved in sweep(request, index, splits, report):
        if solved.paths.start == 0:
            on_all_rows = to_fit(request, target, solved)
        batches.append(score_batch(request, target, splits, solved, metric, keep))
    assert on_all_rows is not None
    path, status = on_all_rows
    scores = jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *batches)
    choice = choose(path.alpha, scores.errors, splits.test_weights(request.weight).sum(1))
    eta = out_of_fold(splits, scores.eta, request.shape[0]) if keep else None
    return _Outcome(path, status, scores.status, scores.errors, choice, eta)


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
    """At most one warning about the fits and one about the choice, however many targets."""
    statuses = [np.vstack([outcome.status, outcome.fold_status]) for outcome in outcomes]
    reporting.warn_if_unconverged(np.array(statuses))
    for index, outcome in enumerate(outcomes):
        is_null = _is_null(request, outcome.path.coef[outcome.choice.best])
        if doubt := doubt_about(outcome.choice, outcome.path.alpha, is_null):
            reporting.warn(f"Target {index}: {doubt}" if request.has_targets else doubt)
            return


def _is_null(request: Request, coef: np.ndarray) -> bool:
    """Whether every penalized coefficient is as near to zero as its bounds allow."""
    settled = coef == np.clip(0, *to_host(request.bounds))
    settled[..., request.free_columns] = True
    return bool(settled.all())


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
        splits = splits_for(request, folds, seed)
        paths = [
            to_fit(request, target, solved, place)[0]
            for solved in sweep(request, 0, splits, lambda done: None)
            for place in range(len(solved.paths))
        ]
        return container.deliver(jax.tree.map(lambda *leaves: np.stack(leaves), *paths))
