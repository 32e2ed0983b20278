"""Cross-validate a path: every alpha of every fold, and of the whole data, in one sweep."""

import inspect
from typing import Any

import jax
import numpy as np

from jaxreg import reporting
from jaxreg._jax import AnyArray, namespace, to_host
from jaxreg.axes import Axes, stack, stack_fits
from jaxreg.engine.batch import Status
from jaxreg.fitting import LASSO
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.model import as_metric
from jaxreg.inputs.request import Options, Request, prepare, prepare_each
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import Metric
from jaxreg.paths import Paths, count_fits, solve_paths
from jaxreg.penalties import Penalty
from jaxreg.relaxing import as_gammas
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.choice import choose_lanes, doubt_about, mean_and_std_error
from jaxreg.selection.folds import Splits, as_splits, is_loo
from jaxreg.selection.leave_one_out import LeaveOneOut
from jaxreg.selection.scoring import FoldScorer, check_scoring, out_of_fold
from jaxreg.sweeping import sweep, to_fit


@on_any_mesh
def cross_validate(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    alpha_ratio: float | None = None,
    max_features: int | None = None,
    gamma: Any = None,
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

    Each fold is centred and scaled by its own training rows. With a list of penalties or of
    gammas the choice is over that axis too, and each target makes its own.

    Args:
        folds: A count; a fold id for each row; a splitter or iterable of `(train, test)` indices,
            which may leave gaps, overlap or repeat; or `"loo"`, to leave each row out without a
            refit. A count is stratified when `y` has two values or holds classes.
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
        max_features,
    )
    container = Container.of(X)
    with container.scope():
        check_rows_agree(X, y=y, folds=folds)
        grid = many_alphas(alphas, alpha_ratio)
        requests = prepare_each(X, y, grid, options, container, whole=is_loo(folds))
        request, gammas = requests[0], as_gammas(gamma, requests[0])
        axes, splits = Axes.of(request, gammas), splits_for(request, folds, seed)
        scorer = FoldScorer(splits, as_metric(metric, request.loss), as_flag("keep", keep))
        n_penalties = len(requests) * (1 if gammas is None else gammas.size)
        check_scoring(request, splits, scorer.metric, scorer.keep, n_penalties)
        validate = _leave_one_out if splits.leaves_one_out else _refit_folds
        found, statuses = validate(requests, gammas, scorer)
        result = _summarize(request, found, splits)
        if not container.traced:
            reporting.warn_if_unconverged(np.concatenate([np.ravel(part) for part in statuses]))
            _warn_of_doubts(requests, found, result)
        return container.deliver(_as_asked(result, axes))


def splits_for(request: Request, folds: Any, seed: int) -> Splits:
    many_classes = request.loss._traits.many_classes
    return as_splits(folds, seed, request.targets[0].y, request.weight, many_classes)


def _refit_folds(
    requests: list[Request], gammas: np.ndarray | None, scorer: FoldScorer
) -> tuple[list[Paths], list[AnyArray]]:
    """The paths of each penalty or gamma, and the status of every fit that was made."""
    with _progress_bar(requests, scorer.splits) as report:
        found = list(solve_paths(requests, gammas, report, scorer.splits, scorer))
    return found, [status for paths in found for status in (paths.status, paths.scores.status)]


def _leave_one_out(
    requests: list[Request], gammas: np.ndarray | None, scorer: FoldScorer
) -> tuple[list[Paths], list[AnyArray]]:
    if gammas is not None:
        raise ValueError(
            "gamma needs a refit in each fold, which folds='loo' does not make. "
            "Pass folds as a count."
        )
    given = scorer.splits, scorer.metric, scorer.keep
    leavers, found = [LeaveOneOut(request.without_warnings(), *given) for request in requests], []
    with _progress_bar(requests, None) as report:
        for leaver, paths in zip(leavers, solve_paths(requests, None, report), strict=True):
            scores = [
                leaver.scores(index, paths.fit[:, index], paths.status[:, index])
                for index in range(len(requests[0].targets))
            ]
            found.append(paths._replace(scores=stack(scores, 2)))
    refits = [status for leaver in leavers for status in leaver.refit_statuses]
    return found, [paths.status for paths in found] + refits


def _progress_bar(requests: list[Request], splits: Splits | None) -> Any:
    wanted = not requests[0].container.traced and requests[0].options.progress
    return reporting.progress_bar(wanted, count_fits(requests, splits), requests[0].matrix)


def _summarize(request: Request, found: list[Paths], splits: Splits) -> CrossValidation:
    """With all of the axes `(penalties, alphas, targets)`, and with rows last."""
    path = stack_fits([paths.fit for paths in found], 0)
    status, errors, eta = stack([paths.scores for paths in found], 1)
    mean, std = mean_and_std_error(errors, splits.test_weights(request.weight).sum(1))
    penalty, best, best_1se = choose_lanes(path.alpha, mean, std)
    targets = np.arange(len(request.targets))

    def at(place: AnyArray) -> Fit:
        return jax.tree.map(
            lambda leaf: namespace(leaf, place).asarray(leaf)[penalty, place, targets][None, None],
            path,
        )

    return CrossValidation(
        path=path,
        fold_errors=errors,
        fold_converged=status == Status.CONVERGED,
        mean_error=mean,
        std_error=std,
        best=at(best),
        best_1se=at(best_1se),
        best_index=(penalty, best),
        out_of_fold=None if eta is None else out_of_fold(splits, eta, request.shape[0]),
    )


def _as_asked(full: CrossValidation, axes: Axes) -> CrossValidation:
    chosen = axes._replace(penalties=False, alphas=False)
    penalty, place = (index if axes.targets else index[0] for index in full.best_index)
    eta = full.out_of_fold
    if eta is not None:
        # Rows come before any targets or outputs, as in `linear_predictor`.
        eta = namespace(eta).moveaxis(axes.shown(eta), -1, 1 + axes.penalties)
    return CrossValidation(
        path=axes.shown_fit(full.path),
        fold_errors=axes.shown(full.fold_errors, 1),
        fold_converged=axes.shown(full.fold_converged, 1),
        mean_error=axes.shown(full.mean_error),
        std_error=axes.shown(full.std_error),
        best=chosen.shown_fit(full.best),
        best_1se=chosen.shown_fit(full.best_1se),
        best_index=(penalty, place) if axes.penalties else place,
        out_of_fold=eta,
    )


def _warn_of_doubts(requests: list[Request], found: list[Paths], full: CrossValidation) -> None:
    """At most one warning, however many targets."""
    for target, (penalty, place) in enumerate(zip(*full.best_index, strict=True)):
        request, lanes = requests[min(penalty, len(requests) - 1)], np.s_[penalty, :, target]
        alphas, mean_error = full.path.alpha[lanes], full.mean_error[lanes]
        is_null = _is_null(request, full.best.coef[0, 0, target])
        if doubt := doubt_about(alphas, mean_error, place, is_null, found[penalty].stopped[target]):
            reporting.warn(f"Target {target}: {doubt}" if request.has_targets else doubt)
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
    defaults = inspect.unwrap(cross_validate).__kwdefaults__ or {}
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
