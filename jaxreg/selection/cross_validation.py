"""Cross-validate a path: every alpha of every fold, and of the whole data, in one sweep."""

from collections.abc import Sequence
from typing import Any

from jaxreg._runtime import AnyArray, is_concrete
from jaxreg.api.fitting import LASSO, Losses
from jaxreg.inputs.arrays import nan_unless
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.model import as_list
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.metrics import Metric
from jaxreg.penalties import Penalty
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.folds import Scheme, as_splits, group_numbers, is_loo, split_by
from jaxreg.selection.splits import Splits
from jaxreg.selection.validating import validate
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare_each


@on_any_mesh
def cross_validate(
    X: Any,
    y: Any,
    alphas: Any = 100,
    *,
    alpha_ratio: float | None = None,
    max_features: int | None = None,
    gamma: Any = None,
    folds: Any = None,
    groups: Any = None,
    repeats: int = 1,
    seed: Any = 0,
    n_folds: int | None = None,
    metric: str | Metric | Sequence[str | Metric] = "deviance",
    keep: bool = False,
    loss: Losses = "squared",
    penalty: Penalty | Any = LASSO,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing: str = "error",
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

    Each fold is centred and scaled by its own training rows. The choice is over any lists of
    penalties and gammas too. Each loss and each target makes its own.

    Args:
        folds: A count; a fold id for each row; a splitter or iterable of `(train, test)` indices,
            which may leave gaps, overlap or repeat; or `"loo"`, to leave each row out with few
            refits. A count is stratified when `y` has two values or holds classes. None is 10, or
            fewer if there are fewer groups, or for the AUC fewer rows of a class.
        groups: A label for each row. No fold trains on a group that it holds out. A splitter is
            given them, and `"loo"` leaves out each group.
        repeats: With a count, how often to shuffle anew. Each repeat adds its folds.
        seed: An int or a JAX key, which shuffles the rows when `folds` is a count.
        n_folds: For traced fold ids, the most that there may be. None is 10.
        metric: `"deviance"` (the mean squared error, for the squared loss), `"mae"`,
            `"misclassification"`, `"auc"` or `"concordance"` (one minus those), or a JAX function
            `(eta, y, weight) -> error` that ignores rows of weight zero. Lower is better. Of a
            list, all are scored in one pass, and the first chooses.
        keep: Keep each row's held-out `eta` as `out_of_fold`.

    The other arguments are those of `fit_path` and `fit`.
    """
    options, container = Options.of(locals()), Container.of(X)
    with container.scope():
        check_rows_agree(X, y=y, folds=folds, groups=groups)
        grid, whole = many_alphas(alphas, alpha_ratio), is_loo(folds) and groups is None
        requests = prepare_each(X, y, grid, options, container, whole)
        first, by_target = requests[0], requests[0].targets.responses.y
        scheme = Scheme(group_numbers(groups, first.shape[0]), repeats, n_folds)
        scheme = for_metric(scheme, metric, by_target)
        splits = splits_for(first, X, y, folds, seed, scheme, groups)
        return validate(requests, [(spoiled(first.weight, splits), splits)], metric, keep)[0]


def splits_for(
    request: Request,
    X: Any,
    y: Any,
    folds: Any,
    seed: Any,
    scheme: Scheme = Scheme(),
    groups: Any = None,
) -> Splits:
    """`groups` are as the user gave them."""
    many_labels = request.loss._traits.has_many_labels
    folds = split_by(folds, X, y, request.shape[0], many_labels, groups)
    return as_splits(folds, seed, request.targets[0].y, request.weight, many_labels, scheme)


def for_metric(scheme: Scheme, metric: Any, y: AnyArray) -> Scheme:
    """`y` has rows on its last axis."""
    needs_both = any(isinstance(own, str) and own == "auc" for own in as_list("metric", metric))
    return scheme._replace(two_classes=y if needs_both else None)


def spoiled(weight: AnyArray, splits: Splits) -> AnyArray:
    """NaN if traced folds are not valid, so that no fit converges."""
    return weight if is_concrete(splits.valid) else nan_unless(splits.valid, weight)
