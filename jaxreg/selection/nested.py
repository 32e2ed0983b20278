"""Nested cross-validation: the held-out error of a whole selection, choice of alpha and all."""

import inspect
from typing import Any

import numpy as np

from jaxreg._jax import AnyArray, is_concrete, namespace, pytree
from jaxreg.inputs.arrays import row_weights
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import is_count
from jaxreg.inputs.matrices import as_matrix
from jaxreg.inputs.model import as_loss, as_metric, check_classes_for
from jaxreg.inputs.response import response
from jaxreg.inputs.sharding import ShardedRows, gather, on_any_mesh
from jaxreg.results import CrossValidation
from jaxreg.selection.choice import mean_and_std_error
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.folds import Splits, as_splits, check_seed, is_splitter, strata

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
    folds: Any = 10,
    choice: str = "best",
    **keywords: Any,
) -> NestedCrossValidation:
    """Run `cross_validate` on each outer fold's training rows, and score its choice on the rest.

    Each outer fold is one sweep, whose lanes are its inner folds and its own fit. It has its own
    default grid, as one taken from all rows would have seen the held-out ones.

    Args:
        outer_folds: A count, fold ids, a splitter or `(train, test)` pairs, as `folds` is in
            `cross_validate`.
        folds: The inner folds: a count, `"loo"`, a fold id for each row of `X`, or a splitter,
            which is given each outer fold's training rows.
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
    if not is_concrete(y, given["sample_weight"]) and is_splitter(folds):
        raise TypeError("An inner splitter does not work under a trace. Pass folds as a count.")
    folds = gather(folds) if isinstance(folds, ShardedRows) else folds
    with container.scope():
        n = as_matrix(X).shape[0]
        weight, loss = row_weights(given["sample_weight"], n), as_loss(given["loss"], n)
        values, _ = response(y, loss, weight)
        many_classes = loss._traits.many_classes
        outer = _outer_splits(outer_folds, given["seed"], values.T, weight, many_classes)
        metric = as_metric(given["metric"], loss)
        if is_concrete(values, outer.test_rows) and values.ndim == 1:
            test = values[outer.test_rows], outer.test_weights(weight)
            check_classes_for(metric, *test, "outer fold {}")
        _check_inner(folds, n)
        training = [weight * outer.training_counts(fold) for fold in range(len(outer))]
        testing = [weight * outer.test_counts(fold, n) for fold in range(len(outer))]

    # Held-out rows get a weight of zero, which deletes them and keeps the shapes, so that all outer
    # folds share their compiled programs.
    inner, errors = [], []
    for train, test in zip(training, testing, strict=True):
        own = {
            "folds": _within(folds, strata(values.T, many_classes), train),
            "sample_weight": train,
        }
        inner.append(cross_validate(X, y, alphas, **keywords | own))
        chosen = getattr(inner[-1], choice)
        errors.append(
            chosen.error(X, y, given["metric"], sample_weight=test, offset=given["offset"])
        )
    with container.scope():
        xp = namespace(errors, testing)
        fold_errors, totals = xp.stack(errors), xp.stack(testing).sum(1)
        summary = fold_errors, *mean_and_std_error(fold_errors, totals)
        return NestedCrossValidation(*container.deliver(summary), tuple(inner))


def _outer_splits(folds: Any, seed: int, *rows: Any) -> Splits:
    check_seed(seed)
    try:
        return as_splits(folds, seed, *rows)
    except (TypeError, ValueError) as error:
        error.args = (f"In outer_folds: {error}",)
        raise


def _check_inner(folds: Any, n: int) -> None:
    if is_count(folds) or isinstance(folds, str) or is_splitter(folds):
        return
    if not hasattr(folds, "__len__") or len(folds) != n or np.ndim(next(iter(folds))) != 0:
        raise TypeError(
            "folds must apply to any outer fold's training rows, which (train, test) pairs cannot. "
            f"Pass a count, 'loo', a splitter, or a fold id for each of the {n} rows."
        )


def _within(folds: Any, y: AnyArray, weight: AnyArray) -> Any:
    """Counts and ids skip rows of weight zero by themselves. A splitter must not see them."""
    if not is_splitter(folds):
        return folds
    rows = np.flatnonzero(weight)
    pairs = folds.split(np.empty((len(rows), 1)), y[rows])
    return [(rows[train], rows[test]) for train, test in pairs]


def _brief(values: Any) -> str:
    if not (is_concrete(values) and hasattr(values, "dtype")):
        return repr(values)
    return np.array2string(np.asarray(values), precision=4, threshold=6)
