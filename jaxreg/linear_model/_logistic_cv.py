"""Logistic regression, with `C` and the l1 ratio chosen by cross-validation."""

from copy import copy
from dataclasses import KW_ONLY
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import linear_model as theirs
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import UNUSED

from jaxreg.inputs.grid import check_count, is_count
from jaxreg.linear_model._base import fitting, parameters
from jaxreg.linear_model._data import scored_response, training_data
from jaxreg.linear_model._elastic_net_cv import as_l1_ratios
from jaxreg.linear_model._logistic import L1_RATIO_OF, UNSET, Classifier, LogisticRegression
from jaxreg.linear_model._splitting import CrossValidated, Fold, check_metadata, first_best
from jaxreg.sweep import reporting

DEFAULT = "warn"  # How scikit-learn 1.9 spells the defaults that it means to change.


@parameters
class LogisticRegressionCV(CrossValidated, Classifier):
    """The model of best held-out score, as `sklearn.linear_model.LogisticRegressionCV`.

    By default the penalty is L2, the score is accuracy, and the attributes have their legacy
    shapes. The other parameters are those of `LogisticRegression`.
    """

    _: KW_ONLY
    Cs: Any = 10
    l1_ratios: Any = DEFAULT
    cv: Any = None
    penalty: str = UNSET
    scoring: Any = DEFAULT
    refit: bool = True
    intercept_scaling: float = 1.0
    use_legacy_attributes: bool | str = DEFAULT

    _parameter_constraints = theirs.LogisticRegressionCV._parameter_constraints | {
        "penalty": [str],
        "l1_ratios": ["array-like", None, str],
        "scoring": [str, callable, None],
        "use_legacy_attributes": ["boolean", str],
    }
    _choices = Classifier._choices | {
        "l1_ratios": {DEFAULT},
        "scoring": {*get_scorer_names(), DEFAULT},
        "use_legacy_attributes": {DEFAULT},
    }
    __metadata_request__score = {"sample_weight": UNUSED}  # noqa: RUF012

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With metadata routing, `params` go to the splitter and the scorer."""
        with fitting(self):
            Cs, ratios = self._checked_Cs(), self._checked_ratios()
            check_metadata(given := X, y, params)
            X, y, weight = training_data(self, X, y, sample_weight)
            metadata = self._metadata("fit", None if sample_weight is None else weight, params)
            data = self._labelled(X, y, weight)
            folds = self._folds(given, y, data.weight, metadata)
            # One `C` is another alpha in each fold, so the folds cannot share a sweep.
            parts = [data._replace(weight=fold.train_weight) for fold in folds]
            paths = [[(part, self._path(part, Cs, ratio)) for ratio in ratios] for part in parts]
            # These have the leading axes (folds, ratios, Cs).
            n_iter = np.array([[np.maximum(path.n_iter, 1) for _, path in row] for row in paths])
            tables = np.array([[self._table(*pair) for pair in row] for row in paths])
            scores = np.array(
                [self._scores(X, y, Cs, *pair) for pair in zip(folds, tables, strict=True)]
            )
            # A tie goes to the earlier `C`, and then to the earlier ratio.
            by_candidate = scores.T.reshape(-1, len(folds))
            best = first_best(by_candidate.sum(1) if self.refit else by_candidate)
            strength, mixture = np.divmod(best, len(ratios))
            if self.refit:
                table = self._table(data, self._path(data, [Cs[strength]], ratios.item(mixture)))[0]
            else:
                table = tables[np.arange(len(folds)), mixture, strength].mean(0)
        self._keep(table, np.float64)
        self.Cs_, self.l1_ratios_ = Cs, ratios
        chosen = float(Cs[strength].mean()), float(ratios[mixture].mean())
        self._keep_search(*chosen, tables, scores, n_iter)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """By `scoring`."""
        y = scored_response(self, X, y, sample_weight, **score_params)
        metadata = self._metadata("score", sample_weight, score_params)
        return self._scorer()(self, X, y, **metadata.for_scorer)

    def _checked_Cs(self) -> np.ndarray:
        if is_count(self.Cs):
            check_count("Cs", self.Cs)
        Cs = np.logspace(-4, 4, self.Cs) if is_count(self.Cs) else np.array(self.Cs, float)
        if Cs.ndim != 1 or not Cs.size or not np.all(Cs > 0):
            raise ValueError(f"Cs is {self.Cs!r}. Give a count, or a list of positive numbers.")
        return Cs

    @property
    def _has_ratios(self) -> bool:
        return not (self.l1_ratios is None or isinstance(self.l1_ratios, str))

    def _checked_ratios(self) -> np.ndarray:
        if not self._has_ratios and self.penalty == "elasticnet":
            raise ValueError("penalty='elasticnet' needs l1_ratios. Give a list, each in [0, 1].")
        given = as_l1_ratios("l1_ratios", self.l1_ratios) if self._has_ratios else np.zeros(1)
        if self.penalty not in L1_RATIO_OF:
            return given
        ratios = np.full_like(given, L1_RATIO_OF[self.penalty])
        if self._has_ratios and np.any(given != ratios):
            reporting.warn(f"penalty={self.penalty!r} overrides l1_ratios. Drop one of them.")
        return ratios

    def _scorer(self) -> Any:
        return get_scorer("accuracy" if self.scoring in (None, DEFAULT) else self.scoring)

    def _scores(
        self, X: np.ndarray, y: np.ndarray, Cs: np.ndarray, fold: Fold, tables: np.ndarray
    ) -> np.ndarray:
        """Of shape `(ratios, Cs)`, on the fold's held-out rows."""
        scorer, held_out = (
            _knowing_classes(self._scorer(), self.classes_),
            (X[fold.test], y[fold.test]),
        )
        model = LogisticRegression(fit_intercept=self.fit_intercept)
        model.classes_, scores = self.classes_, np.empty(tables.shape[:2])
        for place in np.ndindex(scores.shape):
            model.C = Cs.item(place[1])
            model._keep(tables[place], np.float64)
            scores[place] = scorer(model, *held_out, **fold.for_scorer)
        return scores

    def _keep_search(
        self, C: float, l1_ratio: float, tables: np.ndarray, scores: np.ndarray, n_iter: np.ndarray
    ) -> None:
        if not self.use_legacy_attributes:
            self.C_, self.l1_ratio_ = C, l1_ratio
            self.coefs_paths_, self.scores_, self.n_iter_ = tables, scores, n_iter
            return

        def legacy(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if self._has_ratios else array[:, 0]

        labels = self.classes_[-len(self.coef_) :]  # Of two classes, only the second.
        self.C_, self.l1_ratio_ = np.full(len(labels), C), np.full(len(labels), l1_ratio)
        self.coefs_paths_ = {label: legacy(tables[..., k, :]) for k, label in enumerate(labels)}
        self.scores_ = {label: legacy(scores).copy() for label in labels}
        self.n_iter_ = legacy(n_iter)[None]


def _knowing_classes(scorer: Any, classes: np.ndarray) -> Any:
    """A fold may hold out only some of the classes, so a metric that can be is told of them all."""
    taken = signature(scorer._score_func).parameters if hasattr(scorer, "_score_func") else {}
    if "labels" not in taken:
        return scorer
    positive = {"pos_label": classes[1]} if "pos_label" in taken and len(classes) == 2 else {}
    scorer = copy(scorer)
    scorer._kwargs = {"labels": classes} | positive | scorer._kwargs
    return scorer
