"""Nested cross-validation: the held-out error of a whole selection, choice of alpha and all."""

import inspect
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, to_host
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.model import as_list, as_loss, as_metrics, check_classes_for, is_list
from jaxreg.inputs.responses.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss
from jaxreg.results import CrossValidation, Fit, NestedCrossValidation
from jaxreg.results.cross_validation import Errors
from jaxreg.selection.cross_validation import cross_validate, for_metric, spoiled
from jaxreg.selection.folds import Scheme, as_splits, group_numbers, split_by
from jaxreg.selection.inner_folds import InnerFolds
from jaxreg.selection.likeness import rows_are_alike
from jaxreg.selection.shuffling import as_seed
from jaxreg.selection.splits import Splits
from jaxreg.selection.std_error import (
    has_linear_tails,
    mean_over_folds,
    std_error,
    without_outliers,
)
from jaxreg.selection.validating import validate
from jaxreg.sweep.axes import stack
from jaxreg.sweep.options import Options, read_columns
from jaxreg.sweep.request import Request, prepare_each

CHOICES = ("best", "best_1se")
OUTER_FOLDS = 5


@on_any_mesh
def nested_cross_validate(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    outer_folds: Any = None,
    folds: Any = None,
    choice: str = "best",
    **keywords: Any,
) -> NestedCrossValidation:
    """Run `cross_validate` on each outer fold's training rows, and score its choice on the rest.

    Outer and inner folds are lanes of one sweep. Each outer fold has its own default grid, as one
    taken from all rows would have seen the held-out ones.

    Args:
        outer_folds: A count, fold ids, a splitter or `(train, test)` pairs, as `folds` is in
            `cross_validate`. None is 5, or fewer where that function would use fewer.
        folds: The inner folds: a count, `"loo"`, a fold id for each row of `X`, or a splitter,
            which is given each outer fold's training rows. None follows `outer_folds`: ten
            shuffled folds for a count, and otherwise folds that keep its groups or its order.
        choice: `"best"` or `"best_1se"`.

    The other arguments are those of `cross_validate`. `groups` stay together in both kinds of fold,
    and `repeats` are of the inner ones.
    """
    if not isinstance(choice, str) or choice not in CHOICES:
        raise ValueError(f"choice is {choice!r}. Pass 'best' or 'best_1se'.")
    call = inspect.signature(cross_validate).bind(X, y, **keywords)
    call.apply_defaults()
    given, container = call.arguments, Container.of(X)
    by_row = {name: given[name] for name in ("y", "sample_weight", "offset", "groups")}
    check_rows_agree(X, **by_row, folds=folds, outer_folds=outer_folds)
    with container.scope():
        # All outer folds have the same columns, so that a rare level may be held out whole.
        unpenalized = many_alphas(alphas, given["alpha_ratio"]).all_zero
        matrix, _, options = read_columns(X, Options.of(given), unpenalized)
        n, given["encoding"] = matrix.shape[0], options.encoding
        del matrix
        weight = row_weights(given["sample_weight"], n)
        losses = [as_loss(own, n) for own in as_list("loss", given["loss"])]
        measures = [as_metrics(given["metric"], own) for own in losses]
        loss, many_labels = losses[0], losses[0]._traits.has_many_labels
        values, _ = response(y, loss, weight)
        scheme = for_metric(Scheme(group_numbers(given["groups"], n)), given["metric"], values.T)
        outer = _outer_splits(outer_folds, given, values.T, weight, many_labels, scheme)
        if is_concrete(values, outer.test_rows) and values.ndim == 1:
            test = values[outer.test_rows], outer.test_weights(weight)
            for metric in measures[0].each:
                check_classes_for(metric, *test, "outer fold {}")
        inner_folds = InnerFolds(folds, outer_folds, outer, X, y, weight, given["groups"])
        scheme = scheme._replace(repeats=given["repeats"], n_folds=given["n_folds"])
        rows, classes = [], []
        for fold in range(len(outer)):
            train = weight * outer.training_counts(fold)
            own, known = response(y, loss, train)
            _check_classes_are_known(y, loss, weight * outer.test_counts(fold, n), known, fold)
            splits = inner_folds.of(fold, given["seed"], own.T, many_labels, scheme)
            rows.append((spoiled(train, splits), splits))
            classes.append(known)
        # Other classes make a model of another shape. A trace cannot ask if the rows are alike.
        joinable = len(set(classes)) == 1 and not container.traced
        inner = _validate_each(given, alphas, rows, joinable, container)

    chosen, listed = [getattr(own, choice) for own in inner], is_list(given["loss"])
    by_loss = [
        _outer_errors([fit[k] if listed else fit for fit in chosen], *own, given, outer, weight)
        for k, own in enumerate(zip(losses, measures, strict=True))
    ]
    with container.scope():
        errors = by_loss[0]
        if listed:
            errors = [own._replace(fold_errors=own[0].swapaxes(0, 1)) for own in stack(by_loss, 0)]
        errors, names = container.deliver(errors), inner[0].metric
        by_metric = dict(zip(names, errors, strict=True)) if isinstance(names, tuple) else None
        return NestedCrossValidation(*errors[0], tuple(inner), choice, by_metric)


def _outer_errors(
    chosen: list[Fit],
    loss: Loss,
    measures: Any,
    given: dict[str, Any],
    outer: Splits,
    weight: AnyArray,
) -> list[Errors]:
    """Of each outer fold's fit for one loss, under each metric."""
    X, y, offset, n, widths = given["X"], given["y"], given["offset"], len(weight), None
    if loss._traits.lacks_width and not loss._traits.coupled:
        # Every fold is scored by the same loss.
        widths = sum(to_host(fit._each_loss.last_parameter()) for fit in chosen) / len(chosen)
        chosen = [fit._replace(loss=loss, _loss_values=widths, _losses=None) for fit in chosen]
    found = []
    for given_metric, metric in zip(as_list("metric", given["metric"]), measures.each, strict=True):
        errors = [
            fit.error(
                X, y, given_metric, sample_weight=weight * outer.test_counts(k, n), offset=offset
            )
            for k, fit in enumerate(chosen)
        ]
        eta = (
            chosen[-1].linear_predictor(X, offset, unseen="baseline")
            if has_linear_tails(metric)
            else None
        )
        with Container.of(X).scope():
            errors, eta = to_host((errors, eta))
            usual = errors = namespace(errors).stack(errors)
            if eta is not None:
                by_model, values = errors.reshape(len(outer), 1, -1), response(y, loss, weight)[0]
                cells = (part.T.reshape(by_model.shape[2], -1, n) for part in (eta, values))
                flat = jax.tree.map(lambda leaf: leaf.reshape(-1), widths)
                usual = without_outliers(by_model, outer, weight, metric, flat, *cells)
            mean = mean_over_folds(errors, outer.test_weights(weight).sum(1))
            found.append(
                Errors(errors, mean, std_error(usual.reshape(errors.shape), outer, weight))
            )
    return found


def _validate_each(
    given: dict[str, Any], alphas: Any, rows: list[Any], joinable: bool, container: Container
) -> list[CrossValidation]:
    """Held-out rows have a weight of zero, so outer folds that are alike share one copy of `X`."""
    grid, weights = many_alphas(alphas, given["alpha_ratio"]), [weight for weight, _ in rows]
    options = Options.of(given)
    scoring, whole = (given["metric"], given["keep"]), rows[0][1].leaves_one_out

    def prepared(weight: AnyArray) -> list[Request]:
        own = replace(options, sample_weight=weight)
        return prepare_each(given["X"], given["y"], grid, own, container, whole)

    if joinable:
        requests = prepared(np.max(weights, 0))
        if rows_are_alike(requests[0], weights):
            return validate(requests, rows, *scoring)
        del requests  # Or two copies of `X` would be held at once.
    return [cv for own in rows for cv in validate(prepared(own[0]), [own], *scoring)]


def _check_classes_are_known(y: Any, loss: Loss, test: AnyArray, known: Any, fold: int) -> None:
    try:
        if loss._traits.has_labels:
            response(y, loss, test, known)
    except ValueError as error:
        raise ValueError(
            f"Outer fold {fold} holds out a class that is not among those it trains on, {known}. "
            "Merge or drop rare classes, or choose outer folds that all train on them."
        ) from error


def _outer_splits(
    folds: Any,
    given: dict[str, Any],
    y: AnyArray,
    weight: AnyArray,
    many_labels: bool,
    scheme: Scheme,
) -> Splits:
    seed = as_seed(given["seed"])
    # An empty outer fold would have no error to give.
    if isinstance(folds, jax.Array) and not is_concrete(folds):
        raise TypeError("outer_folds is traced. Close over it, or pass a count and a traced seed.")
    try:
        folds = split_by(folds, given["X"], given["y"], len(weight), many_labels, given["groups"])
        return as_splits(folds, seed, y, weight, many_labels, scheme._replace(usual=OUTER_FOLDS))
    except (TypeError, ValueError) as error:
        error.args = (f"In outer_folds: {error}",)
        raise
