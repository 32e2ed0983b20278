"""The lasso and the elastic net, with alpha chosen by cross-validation."""

from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model as theirs

from jaxreg import penalties
from jaxreg.api.fitting import fit
from jaxreg.inputs.grid import as_alphas, check_count, is_count
from jaxreg.linear_model._base import fitting, keywords, parameters
from jaxreg.linear_model._data import training_data
from jaxreg.linear_model._least_squares import L1Regressor
from jaxreg.linear_model._splitting import CrossValidated, check_metadata
from jaxreg.selection.cross_validation import cross_validate

LEAST_ALPHA = np.finfo(np.float64).resolution


@parameters
class _AlongPath(CrossValidated, L1Regressor):
    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    fit_intercept: bool = True
    precompute: Any = "auto"
    max_iter: int = 1000
    tol: float = 1e-4
    copy_X: bool = True
    cv: Any = None
    verbose: int = False
    n_jobs: int | None = None
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    _parameter_constraints = theirs.ElasticNetCV._parameter_constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`y` is one target. With metadata routing, `params` go to the splitter."""
        with fitting(self):
            metadata = self._metadata("fit", sample_weight, params)
            check_metadata(given := X, y, params)
            X, y, weight = training_data(self, X, y, sample_weight, y_numeric=True)
            ratios = as_l1_ratios("l1_ratio", getattr(self, "l1_ratio", 1.0))
            mixtures = [penalties.ElasticNet(ratio) for ratio in ratios]
            grids, folds = self._grids(X, y, weight, ratios), self._pairs(given, y, metadata)
            options = keywords(self, sample_weight=weight)
            sweeps = [
                cross_validate(X, y, grid, folds=folds, penalty=penalty, **options)
                for grid, penalty in zip(grids, mixtures, strict=True)
            ]
            # Unlike `cross_validate`, scikit-learn gives every fold the same say.
            errors = np.array([sweep.fold_errors.T for sweep in sweeps])
            mixture, place = np.unravel_index(errors.mean(-1).argmin(), grids.shape)
            best = sweeps[mixture].path[place]
            if ratios[mixture] < 1:  # The lasso's path is exact, but only a lone fit is polished.
                best = fit(X, y, best.alpha, penalty=mixtures[mixture], init=best, **options)
        self._keep_fit(best, X.dtype)
        self.alpha_, self.mse_path_ = grids[mixture, place], errors.squeeze()
        self.alphas_ = grids if is_count(self.alphas) and len(grids) > 1 else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[mixture]
        return self

    def _grids(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, ratios: np.ndarray
    ) -> np.ndarray:
        """A row of falling alphas for each l1 ratio."""
        if not is_count(self.alphas):
            given = as_alphas("alphas", self.alphas).reshape(-1)
            return np.tile(np.sort(given)[::-1], (len(ratios), 1))
        check_count("alphas", self.alphas)
        if not ratios.all():
            raise ValueError(
                "No alpha zeroes a fit with l1_ratio=0, so there is no default grid. "
                "Pass alphas as an array, or use RidgeCV."
            )
        share = weight / weight.sum()
        if self.fit_intercept:
            # With `y` centred, centring `X` changes only the rounding.
            X, y = X if sparse.issparse(X) else X - share @ X, y - share @ y
        slope = (share * y) @ X
        tops = np.max(slope if self.positive else np.abs(slope), initial=0) / ratios
        flat = np.full(self.alphas, LEAST_ALPHA)
        return np.array(
            [np.geomspace(t, t * self.eps, self.alphas) if t > LEAST_ALPHA else flat for t in tops]
        )


def as_l1_ratios(name: str, given: Any) -> np.ndarray:
    ratios = np.atleast_1d(given)
    are_numbers = ratios.ndim == 1 and ratios.size and ratios.dtype.kind in "iuf"
    if not are_numbers or not np.all((ratios >= 0) & (ratios <= 1)):
        raise ValueError(f"{name} is {given!r}. Give numbers in [0, 1]: 0 is L2, and 1 is L1.")
    return ratios.astype(float)


class LassoCV(_AlongPath):
    """The lasso at the alpha of least held-out error, as `sklearn.linear_model.LassoCV`.

    `precompute`, `copy_X`, `n_jobs`, `selection` and `random_state` have no effect, and `tol`
    and `max_iter` can only make a fit more exact.
    """


@parameters
class ElasticNetCV(_AlongPath):
    """The elastic net of least held-out error, as `sklearn.linear_model.ElasticNetCV`.

    `l1_ratio` may be a list to choose from. `precompute`, `copy_X`, `n_jobs`, `selection` and
    `random_state` have no effect, and `tol` and `max_iter` can only make a fit more exact.
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5
