"""Solve and score the folds of checked requests, and choose an alpha by their errors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg._runtime import AnyArray, namespace, pick, to_host
from jaxreg.api.assembling import Assembly
from jaxreg.engine.objective.batch import Status
from jaxreg.inputs.arrays import as_flag
from jaxreg.inputs.model import as_metrics, names_of_metrics
from jaxreg.metrics import Metric, Several
from jaxreg.results import CrossValidation, Fit
from jaxreg.results.cross_validation import Errors
from jaxreg.results.prediction import linear_predictor
from jaxreg.selection.choice import choose_lanes, doubt_about
from jaxreg.selection.influence.leave_one_out import (
    LeaveOneOut,
    check_leaves_one_out,
    refits_every_row,
)
from jaxreg.selection.scoring import Scores, check_scoring, out_of_fold, score_held_out
from jaxreg.selection.splits import Splits
from jaxreg.selection.std_error import (
    has_linear_tails,
    mean_over_folds,
    std_error,
    without_outliers,
)
from jaxreg.sweep import reporting
from jaxreg.sweep.axes import stack
from jaxreg.sweep.collect import collect
from jaxreg.sweep.groups import Paths
from jaxreg.sweep.request import Request


class _Found(NamedTuple):
    paths: list[Paths]  # Of each request and gamma.
    statuses: list[AnyArray]  # Of every fit to a fold.


class _Choice(NamedTuple):
    """For one loss, whose fits have the axes `(variants, alphas, targets)` of `Assembly`."""

    errors: list[Errors]  # Under each metric.
    converged: AnyArray
    best: tuple[AnyArray, AnyArray]  # For each target, the best variant and alpha.
    eta: AnyArray | None  # With rows last.


def validate(
    requests: list[Request], rows: list[tuple[AnyArray, Splits]], metric: Any, keep: Any
) -> list[CrossValidation]:
    """One for each of `rows`: weights, and the folds of the rows that have any."""
    leads, keep = [own for own in requests if own.place[1] == 0], as_flag("keep", keep)
    measures = [as_metrics(metric, own.loss, own.outputs) for own in leads]
    names, n_models = names_of_metrics(metric), len(requests) * leads[0].n_gammas
    for (weight, splits), (lead, own) in product(rows, zip(leads, measures, strict=True)):
        check_scoring(replace(lead, weight=weight), splits, own, keep, n_models)

    def score(solved: Any) -> Scores:
        return score_held_out(solved, measures[solved.group.request.place[0]], keep)

    if rows[0][1].leaves_one_out and not _must_refit(requests, rows):
        whole = collect(requests, [(weight, None) for weight, _ in rows])
        found = [
            _leave_one_out(requests, own, *each, measures, keep)
            for own, each in zip(whole, rows, strict=True)
        ]
    else:
        scored = collect(requests, rows, score)
        found = [_Found(own, [paths.scores.status for paths in own]) for own in scored]
    results = []
    for (paths, statuses), own in zip(found, rows, strict=True):
        assembly = Assembly(requests, paths)
        by_loss = zip(leads, assembly.paths, assembly.by_loss, measures, strict=True)
        choices, best, best_1se = zip(*(_choose(*each, *own) for each in by_loss), strict=True)
        if not leads[0].container.traced:
            statuses = [*statuses, *(each.status for each in paths)]
            reporting.warn_if_unconverged(np.concatenate([np.ravel(part) for part in statuses]))
            _warn_of_doubts(requests, assembly, choices)
        results.append(_as_asked(assembly, choices, (best, best_1se), names))
    return results


def _must_refit(requests: list[Request], rows: list[tuple[AnyArray, Splits]]) -> bool:
    for request in requests:
        check_leaves_one_out(request)
    return all(refits_every_row(own, len(splits)) for own in requests for _, splits in rows)


def _leave_one_out(
    requests: list[Request],
    whole: list[Paths],
    weight: AnyArray,
    splits: Splits,
    measures: list[Several],
    keep: bool,
) -> _Found:
    """Each metric has its own doubts, and so its own refits."""
    found = _Found([], [])
    for request, paths in zip(requests, whole, strict=True):
        own, by_metric = replace(request.without_warnings(), weight=weight), []
        for metric in measures[request.place[0]].each:
            leaver = LeaveOneOut(own, splits, metric, keep)
            fits = ((k, paths.fit[:, k], paths.status[:, k]) for k in range(len(own.targets)))
            by_metric.append(stack([leaver.scores(*each) for each in fits], 2))
            found.statuses.extend(leaver.refit_statuses)
        errors = stack([scores.errors for scores in by_metric], 3)
        found.paths.append(paths._replace(scores=by_metric[0]._replace(errors=errors)))
    return found


def _choose(
    request: Request,
    path: Fit,
    found: list[Paths],
    metrics: Several,
    weight: AnyArray,
    splits: Splits,
) -> tuple[_Choice, Fit, Fit]:
    """With `best` and `best_1se`."""
    status, errors, eta = stack([paths.scores for paths in found], 1)
    mean = mean_over_folds(errors, splits.test_weights(weight).sum(1))
    first = mean[..., 0]
    variant, best, _ = choose_lanes(path.alpha, first, namespace(first).zeros_like(first))
    targets, n = np.arange(len(request.targets)), request.shape[0]

    def at(place: AnyArray) -> Fit:
        return jax.tree.map(
            lambda leaf: namespace(leaf, place).asarray(leaf)[variant, place, targets][None, None],
            path,
        )

    chosen, by_metric = at(best), []
    for k, metric in enumerate(metrics.each):
        usual = errors[..., k]
        if has_linear_tails(metric):
            usual = _without_outliers(request, chosen, usual, metric, weight, splits)
        by_metric.append(Errors(errors[..., k], mean[..., k], std_error(usual, splits, weight)))
    eta = None if eta is None else out_of_fold(splits, eta, n)
    choice = _Choice(by_metric, status == Status.CONVERGED, (variant, best), eta)
    return choice, chosen, at(choose_lanes(path.alpha, first, by_metric[0].std_error)[2])


def _without_outliers(
    request: Request,
    chosen: Fit,
    errors: AnyArray,
    metric: Metric,
    weight: AnyArray,
    splits: Splits,
) -> AnyArray:
    n_targets, n = len(request.targets), request.shape[0]
    model = chosen.coef, chosen.intercept, request.matrix, None, request.container
    fitted = linear_predictor(*model, request.outputs, chosen._remainder).reshape(n_targets, -1, n)
    y = request.targets.responses.y.reshape(fitted.shape)
    fitted += request.offset.reshape(1, -1, n)
    by_model, widths = errors.reshape(len(splits), -1, n_targets), pick(chosen._loss_values, (0, 0))
    return without_outliers(by_model, splits, weight, metric, widths, fitted, y).reshape(
        errors.shape
    )


def _as_asked(
    assembly: Assembly,
    choices: Sequence[_Choice],
    chosen: tuple[Sequence[Fit], Sequence[Fit]],
    names: str | tuple[str, ...],
) -> CrossValidation:
    by_metric, converged, (variant, place), eta = stack(choices, 0)
    axes, shown, deliver = assembly.axes, assembly.shown, assembly.request.container.deliver

    def folds_first(array: AnyArray) -> AnyArray:
        return shown(array.swapaxes(0, 1), 1)

    errors = deliver([Errors(folds_first(own[0]), *map(shown, own[1:])) for own in by_metric])
    lists = zip(divmod(variant, assembly.n_gammas), (axes.penalties, axes.gammas), strict=True)
    kept = tuple(slice(None) if own else 0 for own in (axes.losses, axes.targets))
    index: Any = deliver(
        tuple(own[kept] for own, is_listed in (*lists, (place, True)) if is_listed)
    )
    if eta is not None:
        # Rows come before any targets or outputs, as in `linear_predictor`.
        eta = namespace(eta).moveaxis(shown(eta), -1, sum(axes[:-1]))
    return CrossValidation(
        path=assembly.path(),
        **errors[0]._asdict(),
        fold_converged=deliver(folds_first(converged)),
        best=assembly.chosen(chosen[0], variant),
        best_1se=assembly.chosen(chosen[1], variant),
        best_index=index if len(index) > 1 else index[0],
        out_of_fold=deliver(eta),
        metric=names,
        by_metric=dict(zip(names, errors, strict=True)) if isinstance(names, tuple) else None,
    )


def _warn_of_doubts(
    requests: list[Request], assembly: Assembly, choices: Sequence[_Choice]
) -> None:
    """At most one warning, however many losses and targets."""
    for loss, (path, choice) in enumerate(zip(assembly.paths, choices, strict=True)):
        for target, (variant, place) in enumerate(zip(*choice.best, strict=True)):
            request = requests[loss * assembly.n_penalties + variant // assembly.n_gammas]
            lanes, stopped = np.s_[variant, :, target], assembly.by_loss[loss][variant].stopped
            curve = path.alpha[lanes], choice.errors[0].mean_error[lanes]
            is_null = _is_null(request, path.coef[variant, place, target])
            if doubt := doubt_about(*curve, place, is_null, stopped[target]):
                where = (
                    f"Loss {loss}: " * assembly.axes.losses
                    + f"Target {target}: " * request.has_targets
                )
                reporting.warn(where + doubt)
                return


def _is_null(request: Request, coef: np.ndarray) -> bool:
    """Whether every penalized coefficient is as near to zero as its bounds allow."""
    settled = coef == np.clip(0, *to_host(request.bounds))
    settled[..., request.free_columns] = True
    return bool(settled.all())
