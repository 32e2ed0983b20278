"""Nested cross-validation: the held-out error of a whole selection, choice of alpha and all."""

import inspect
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace, pytree, to_host
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.matrices import as_matrix
from jaxreg.inputs.model import as_loss, as_metric, check_classes_for
from jaxreg.inputs.response import response
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss
from jaxreg.results import CrossValidation
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.folds import Splits, as_splits, check_seed, split_by
from jaxreg.selection.inner_folds import InnerFolds
from jaxreg.selection.likeness import rows_are_alike
from jaxreg.selection.std_error import (
    has_linear_tails,
    mean_over_folds,
    std_error,
    without_outliers,
)
from jaxreg.selection.validating import validate
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare_each

CHOICES = ("best", "best_1se")


@pytree
class NestedCrossValidation:
    """The error on rows that played no part in the fit, nor in the choice of alpha.

    Attributes:
        fold_errors: For each outer fold, then each target.
        mean_error: Over the outer folds, each weighted by the total weight of its held-out rows.
        std_error: The standard error of that mean.
        inner: For each outer fold, the cross-validation on its training rows.
    """

    fold_errors: AnyArray
    mean_error: AnyArray
    std_error: AnyArray
    inner: tuple[CrossValidation, ...]

    def __repr__(self) -> str:
        return (
            f"NestedCrossValidation(outer folds={len(self.inner)}, "
            f"mean_error={_brief(self.mean_error)}, std_error={_brief(self.std_error)})"
        )


@on_any_mesh
def nested_cross_validate(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    outer_folds: Any = 5,
    folds: Any = None,
    choice: str = "best",
    **keywords: Any,
) -> NestedCrossValidation:
    """Run `cross_validate` on each outer fold's training rows, and score its choice on the rest.

    Outer and inner folds are lanes of one sweep. Each outer fold has its own default grid, as one
    taken from all rows would have seen the held-out ones.

    Args:
        outer_folds: A count, fold ids, a splitter or `(train, test)` pairs, as `folds` is in
            `cross_validate`.
        folds: The inner folds: a count, `"loo"`, a fold id for each row of `X`, or a splitter,
            which is given each outer fold's training rows. None follows `outer_folds`: ten
            shuffled folds for a count, and otherwise folds that keep its groups or its order.
        choice: `"best"` or `"best_1se"`.

    The other arguments are those of `cross_validate`.
    """
    if not isinstance(choice, str) or choice not in CHOICES:
        raise ValueError(f"choice is {choice!r}. Pass 'best' or 'best_1se'.")
    call = inspect.signature(cross_validate).bind(X, y, **keywords)
    call.apply_defaults()
    given, container = call.arguments, Container.of(X)
    by_row = {name: given[name] for name in ("y", "sample_weight", "offset")}
    check_rows_agree(X, **by_row, folds=folds, outer_folds=outer_folds)
    with container.scope():
        n = as_matrix(X).shape[0]
        weight, loss = row_weights(given["sample_weight"], n), as_loss(given["loss"], n)
        values, _ = response(y, loss, weight)
        many_classes = loss._traits.many_classes
        outer = _outer_splits(outer_folds, given, values.T, weight, many_classes)
        metric = as_metric(given["metric"], loss)
        if is_concrete(values, outer.test_rows) and values.ndim == 1:
            test = values[outer.test_rows], outer.test_weights(weight)
            check_classes_for(metric, *test, "outer fold {}")
        inner_folds = InnerFolds(folds, outer_folds, outer, X, y, weight)
        testing = [weight * outer.test_counts(fold, n) for fold in range(len(outer))]
        rows, classes = [], []
        for fold, test in enumerate(testing):
            train = weight * outer.training_counts(fold)
            own, known = response(y, loss, train)
            _check_classes_are_known(y, loss, test, known, fold)
            rows.append((train, inner_folds.of(fold, given["seed"], own.T, many_classes)))
            classes.append(known)
        # Other classes make a model of another shape. A trace cannot ask if the rows are alike.
        joinable = len(set(classes)) == 1 and not container.traced
        inner = _validate_each(given, alphas, rows, joinable, container)

    scoring = {"metric": given["metric"], "offset": given["offset"]}
    chosen, widths = [getattr(own, choice) for own in inner], None
    if loss._traits.lacks_width:  # Every fold is scored by the same loss.
        widths = sum(to_host(fit._loss_values) for fit in chosen) / len(chosen)
        chosen = [fit._replace(_loss_values=widths) for fit in chosen]
    errors = [
        fit.error(X, y, sample_weight=test, **scoring)
        for fit, test in zip(chosen, testing, strict=True)
    ]
    eta = None
    if has_linear_tails(metric):
        eta = chosen[-1].linear_predictor(X, offset=given["offset"])
    with container.scope():
        errors, eta = to_host((errors, eta))
        usual = fold_errors = namespace(errors).stack(errors)
        if eta is not None:
            by_model = fold_errors.reshape(len(outer), 1, -1)
            cells = (part.T.reshape(by_model.shape[2], -1, n) for part in (eta, values))
            widths = jax.tree.map(lambda leaf: leaf.reshape(-1), widths)
            usual = without_outliers(by_model, outer, weight, metric, widths, *cells)
            usual = usual.reshape(fold_errors.shape)
        mean = mean_over_folds(fold_errors, outer.test_weights(weight).sum(1))
        summary = fold_errors, mean, std_error(usual, outer, weight)
        return NestedCrossValidation(*container.deliver(summary), tuple(inner))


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
        response(y, loss, test, known)
    except ValueError as error:
        raise ValueError(
            f"Outer fold {fold} holds out a class that is not among those it trains on, {known}. "
            "Merge or drop rare classes, or choose outer folds that all train on them."
        ) from error


def _outer_splits(
    folds: Any, given: dict[str, Any], y: AnyArray, weight: AnyArray, many_classes: bool
) -> Splits:
    check_seed(given["seed"])
    try:
        folds = split_by(folds, given["X"], given["y"], len(weight), many_classes)
        return as_splits(folds, given["seed"], y, weight, many_classes)
    except (TypeError, ValueError) as error:
        error.args = (f"In outer_folds: {error}",)
        raise


def _brief(values: Any) -> str:
    if not (is_concrete(values) and hasattr(values, "dtype")):
        return repr(values)
    return np.array2string(np.asarray(values), precision=4, threshold=6)
