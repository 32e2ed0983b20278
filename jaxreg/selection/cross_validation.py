"""Cross-validate a path: every alpha of every fold, and of the whole data, in one sweep."""

from typing import Any

from jaxreg.api.fitting import LASSO
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import many_alphas
from jaxreg.inputs.sharding import on_any_mesh
from jaxreg.losses import Loss, RowFunction
from jaxreg.metrics import Metric
from jaxreg.penalties import Penalty
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.folds import Splits, as_splits, is_loo, split_by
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
            which may leave gaps, overlap or repeat; or `"loo"`, to leave each row out with few
            refits. A count is stratified when `y` has two values or holds classes.
        seed: Shuffles the rows when `folds` is a count.
        metric: `"deviance"` (the mean squared error, for the squared loss), `"mae"`,
            `"misclassification"`, `"auc"` (one minus it), or a JAX function
            `(eta, y, weight) -> error` that ignores rows of weight zero. Lower is better.
        keep: Keep each row's held-out `eta` as `out_of_fold`.

    The other arguments are those of `fit_path` and `fit`.
    """
    options, container = Options.of(locals()), Container.of(X)
    with container.scope():
        check_rows_agree(X, y=y, folds=folds)
        grid = many_alphas(alphas, alpha_ratio)
        requests = prepare_each(X, y, grid, options, container, whole=is_loo(folds))
        rows = requests[0].weight, splits_for(requests[0], X, y, folds, seed)
        return validate(requests, [rows], metric, keep)[0]


def splits_for(request: Request, X: Any, y: Any, folds: Any, seed: int) -> Splits:
    many_classes = request.loss._traits.many_classes
    folds = split_by(folds, X, y, request.shape[0], many_classes)
    return as_splits(folds, seed, request.targets[0].y, request.weight, many_classes)
