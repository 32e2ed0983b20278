"""Ridge regression, with alpha chosen by leave-one-out or by folds."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn import linear_model as theirs
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import get_scorer

from jaxreg import penalties
from jaxreg.api.fitting import fit_path
from jaxreg.inputs.grid import as_alphas
from jaxreg.linear_model._base import Regressor, fitting, keywords, parameters
from jaxreg.linear_model._data import dense, training_data
from jaxreg.linear_model._least_squares import MANY_TARGETS, Ridge, fit_ridge, weighted_design
from jaxreg.linear_model._splitting import CrossValidated, Fold, check_metadata, first_best


@parameters
class RidgeCV(CrossValidated, MultiOutputMixin, Regressor):
    """Ridge at the alpha of best held-out score, as `sklearn.linear_model.RidgeCV`.

    `cv=None` is exact leave-one-out, scored by squared error. With folds the default score is
    R squared. `gcv_mode` has no effect.
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    _parameter_constraints = theirs.RidgeCV._parameter_constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With metadata routing, `params` go to the splitter and the scorer."""
        with fitting(self):
            alphas = self._checked_alphas()
            check_metadata(given := X, y, params)
            X, y, weight = training_data(self, X, y, sample_weight, **MANY_TARGETS)
            metadata = self._metadata("fit", None if sample_weight is None else weight, params)
            if self.cv is None:
                scores = self._leave_one_out_scores(X, y, alphas, weight, metadata.for_scorer)
            else:
                folds = self._folds(given, y, weight, metadata)
                scores = np.mean([self._fold_scores(X, y, alphas, fold) for fold in folds], 0)
            alpha = alphas[first_best(scores)]
            found = fit_ridge(X, y, alpha, weight, keywords(self))
        self._keep(found.coef, found.intercept, X.dtype)
        self.alpha_, self.best_score_ = alpha, np.nanmax(scores, 0)
        if self.alpha_per_target:
            self.best_score_ = np.reshape(self.best_score_, y.shape[1:])[()]
        return self

    def _checked_alphas(self) -> np.ndarray:
        alphas = as_alphas("alphas", self.alphas).reshape(-1)
        if not alphas.size:
            raise ValueError("alphas is empty. Give at least one.")
        if self.cv is None and not alphas.all():
            raise ValueError("Leave-one-out needs alphas above zero. Drop the zero, or pass cv=.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"{name}=True needs leave-one-out. Drop it, or pass cv=None.")
        return alphas

    def _scorer(self) -> Any:
        scorer: Any = get_scorer(self.scoring or "r2")
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            return scorer.set_score_request(sample_weight=True)
        return scorer

    def _fold_scores(
        self, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, fold: Fold
    ) -> list[float]:
        weight = fold.train_weight
        options = keywords(self, penalty=penalties.L2(), sample_weight=weight)
        path = fit_path(X, y, alphas / weight.sum(), **options)
        scorer, held_out, scores = self._scorer(), (X[fold.test], y[fold.test]), []
        for alpha, found in zip(alphas, path, strict=True):
            model = Ridge(alpha, fit_intercept=self.fit_intercept)
            model._keep(found.coef, found.intercept, X.dtype)
            scores.append(scorer(model, *held_out, **fold.for_scorer))
        return scores

    def _leave_one_out_scores(
        self,
        X: np.ndarray,
        y: np.ndarray,
        alphas: np.ndarray,
        weight: np.ndarray,
        for_scorer: dict[str, Any],
    ) -> np.ndarray:
        """For each alpha, and with `alpha_per_target` for each of several targets."""
        X, Y, scorer = dense("X", X), y.reshape(len(y), -1), self._scorer()
        apart = self.alpha_per_target and Y.shape[1] > 1
        scores, stored = [], []
        for residual in leave_one_out_residuals(X, Y, alphas, weight, self.fit_intercept):
            if self.scoring is None:
                by_row = weight[:, None] * residual**2
                scores.append(-by_row.mean(0 if apart else None))
            else:
                by_row = Y - residual
                pairs = zip(by_row.T, Y.T, strict=True) if apart else [(by_row.reshape(y.shape), y)]
                each = [scorer(_Predictions(), *pair, **for_scorer) for pair in pairs]
                scores.append(each if apart else each[0])
            if self.store_cv_results:
                stored.append(by_row.reshape(y.shape))
        if self.store_cv_results:
            self.cv_results_ = np.stack(stored, -1).astype(X.dtype)
        return np.array(scores)


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer, which asks an estimator, be given predictions in place of `X`."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


def leave_one_out_residuals(
    X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, weight: np.ndarray, fit_intercept: bool
) -> Iterator[np.ndarray]:
    """For each alpha, `residual / (1 - leverage)`, of shape `(rows, targets)`.

    Alpha weighs against the summed loss, so unlike jaxreg's it is the same whichever row is left
    out. Each part is split into what least squares leaves and what the penalty adds, since near
    a perfect fit both are tiny and would otherwise cancel.
    """
    live, eps = weight > 0, np.finfo(np.float64).eps
    if live.sum() < 2:
        raise ValueError("Leave-one-out cannot work on 1 sample. Give at least two that count.")
    share, root = weight / weight.sum(), np.sqrt(weight[live])[:, None]
    design = weighted_design(X[live], weight[live], fit_intercept)
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    n_free = len(design) - fit_intercept
    rank = min(np.count_nonzero(singular > eps * singular[0]), n_free)
    left, singular, right = left[:, :rank], singular[:rank, None], right[:rank]

    Y = Y - fit_intercept * (share @ Y)
    along, others = left.T @ (root * Y[live]), (X[~live] - fit_intercept * (share @ X)) @ right.T
    unfitted, freedom = 0.0, 0.0
    if rank < n_free:
        unfitted = root * Y[live] - left @ along
        freedom = np.maximum(1 - fit_intercept * share[live] - np.sum(left**2, 1), 0)[:, None]
    for alpha in alphas:
        shrunk, residual = alpha / (singular**2 + alpha), np.empty(Y.shape)
        residual[live] = (unfitted + left @ (shrunk * along)) / (freedom + left**2 @ shrunk) / root
        residual[~live] = Y[~live] - others @ (singular * shrunk / alpha * along)
        yield residual
