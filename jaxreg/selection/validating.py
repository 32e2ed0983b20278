"""Solve and score the folds of checked requests, and choose an alpha by their errors."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._runtime import AnyArray, namespace, pick, to_host
from jaxreg.engine.objective.batch import Status
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.model import as_metric
from jaxreg.metrics import Metric
from jaxreg.results import CrossValidation, Fit
from jaxreg.results.prediction import linear_predictor
from jaxreg.selection.choice import choose_lanes, doubt_about
from jaxreg.selection.folds import Splits
from jaxreg.selection.influence.leave_one_out import (
    LeaveOneOut,
    check_leaves_one_out,
    refits_every_row,
)
from jaxreg.selection.scoring import check_scoring, out_of_fold, score_held_out
from jaxreg.selection.std_error import (
    has_linear_tails,
    mean_over_folds,
    std_error,
    without_outliers,
)
from jaxreg.sweep import reporting
from jaxreg.sweep.axes import Axes, stack, stack_fits
from jaxreg.sweep.collect import collect
from jaxreg.sweep.groups import Paths
from jaxreg.sweep.request import Request


class _Found(NamedTuple):
    paths: list[Paths]  # Of each penalty or gamma.
    statuses: list[AnyArray]  # Of every fit to a fold.


def validate(
    requests: list[Request], rows: list[tuple[AnyArray, Splits]], metric: Any, keep: Any
) -> list[CrossValidation]:
    """One for each of `rows`: weights, and the folds of the rows that have any."""
    request, container, axes = requests[0], requests[0].container, Axes.of(requests[0])
    metric, keep = as_metric(metric, request.loss, request.outputs), as_flag("keep", keep)
    n_penalties = len(requests) * (1 if request.gammas is None else request.gammas.size)
    for weight, splits in rows:
        check_scoring(replace(request, weight=weight), splits, metric, keep, n_penalties)
    if rows[0][1].leaves_one_out and not _must_refit(requests, rows):
        whole = collect(requests, [(weight, None) for weight, _ in rows])
        found = [
            _leave_one_out(requests, own, *each, metric, keep)
            for own, each in zip(whole, rows, strict=True)
        ]
    else:
        scored = collect(requests, rows, partial(score_held_out, metric=metric, keep=keep))
        found = [_Found(own, [paths.scores.status for paths in own]) for own in scored]
    results = []
    for (paths, statuses), own in zip(found, rows, strict=True):
        result = _summarize(request, paths, *own, metric)
        if not container.traced:
            statuses = [*statuses, *(each.status for each in paths)]
            reporting.warn_if_unconverged(np.concatenate([np.ravel(part) for part in statuses]))
            _warn_of_doubts(requests, paths, result)
        results.append(container.deliver(_as_asked(result, axes)))
    return results


def _must_refit(requests: list[Request], rows: list[tuple[AnyArray, Splits]]) -> bool:
    for request in requests:
        check_leaves_one_out(request)
    return all(refits_every_row(own, len(splits)) for own in requests for _, splits in rows)


def _leave_one_out(
    requests: list[Request], whole: list[Paths], weight: AnyArray, *scoring: Any
) -> _Found:
    found = _Found([], [])
    for request, paths in zip(requests, whole, strict=True):
        leaver = LeaveOneOut(replace(request.without_warnings(), weight=weight), *scoring)
        scores = [
            leaver.scores(index, paths.fit[:, index], paths.status[:, index])
            for index in range(len(request.targets))
        ]
        found.paths.append(paths._replace(scores=stack(scores, 2)))
        found.statuses.extend(leaver.refit_statuses)
    return found


def _summarize(
    request: Request, found: list[Paths], weight: AnyArray, splits: Splits, metric: Metric
) -> CrossValidation:
    """With all of the axes `(penalties, alphas, targets)`, and with rows last."""
    path = stack_fits([paths.fit for paths in found], 0)
    status, errors, eta = stack([paths.scores for paths in found], 1)
    mean = mean_over_folds(errors, splits.test_weights(weight).sum(1))
    penalty, best, _ = choose_lanes(path.alpha, mean, namespace(mean).zeros_like(mean))
    targets, n = np.arange(len(request.targets)), request.shape[0]

    def at(place: AnyArray) -> Fit:
        return jax.tree.map(
            lambda leaf: namespace(leaf, place).asarray(leaf)[penalty, place, targets][None, None],
            path,
        )

    chosen, usual = at(best), errors
    if has_linear_tails(metric):
        model = chosen.coef, chosen.intercept, request.matrix, None, request.container
        remainder = chosen._remainder
        fitted = linear_predictor(*model, request.outputs, remainder).reshape(len(targets), -1, n)
        y = request.targets.responses.y.reshape(fitted.shape)
        fitted += request.offset.reshape(1, -1, n)
        by_model = errors.reshape(len(splits), -1, len(targets))
        widths = pick(chosen._loss_values, (0, 0))
        usual = without_outliers(by_model, splits, weight, metric, widths, fitted, y)
        usual = usual.reshape(errors.shape)
    std = std_error(usual, splits, weight)
    return CrossValidation(
        path=path,
        fold_errors=errors,
        fold_converged=status == Status.CONVERGED,
        mean_error=mean,
        std_error=std,
        best=chosen,
        best_1se=at(choose_lanes(path.alpha, mean, std)[2]),
        best_index=(penalty, best),
        out_of_fold=None if eta is None else out_of_fold(splits, eta, n),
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
