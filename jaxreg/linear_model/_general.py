"""Any of jaxreg's losses with any of its penalties, as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_ndtr
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from jaxreg import losses, penalties
from jaxreg.api.fitting import fit
from jaxreg.inputs import frames
from jaxreg.inputs.model import check_one
from jaxreg.linear_model._base import Estimator, fitting, parameters
from jaxreg.linear_model._data import new_rows, scored_response, training_data
from jaxreg.linear_model._logistic import log_probabilities
from jaxreg.linear_model._splitting import CrossValidated, check_metadata
from jaxreg.results import Fit
from jaxreg.selection.cross_validation import cross_validate

PENALTIES = {"l1": penalties.L1(), "l2": penalties.L2()}


@parameters
class _AnyModel(Estimator):
    _: KW_ONLY
    loss: Any = "squared"
    penalty: Any = "l1"
    fit_intercept: bool = True
    standardize: bool | None = None
    bounds: tuple[Any, Any] | None = None
    solver: Any = None
    tol: float | None = None
    max_iter: int | None = None

    # The three functions check their own arguments.
    _parameter_constraints: ClassVar[dict[str, Any]] = {}
    _wording: ClassVar[dict[str, str]] = {}
    _warns_of_grid = True

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest label, or for a regressor the mean response."""
        if is_classifier(self):
            places = self.predict_log_proba(X, offset).argmax(1)
            return self.classes_[places]
        X = new_rows(self, X, offset=offset)
        return self._best.predict(X, offset)

    @available_if(is_classifier)
    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """One score a class, or the `eta` of the second of two, as in `classes_`."""
        X = new_rows(self, X, offset=offset)
        eta = self._as_sorted(self._best.linear_predictor(X, offset).T).T
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    @available_if(is_classifier)
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Of shape `(rows, classes)`, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X, offset))

    @available_if(is_classifier)
    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Finite even where the probability rounds to zero."""
        eta = self.decision_function(X, offset)
        if self._best.loss == losses.probit:
            return log_ndtr(np.column_stack([-eta, eta]))
        return log_probabilities(eta)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Accuracy, or for a regressor R squared."""
        measure = accuracy_score if is_classifier(self) else r2_score
        y = scored_response(self, X, y, sample_weight, offset=offset)
        return float(measure(y, self.predict(X, offset), sample_weight=sample_weight))

    @property
    def _traits(self) -> losses.Traits:
        loss = losses.BY_NAME.get(self.loss) if isinstance(self.loss, str) else self.loss
        return loss._traits if isinstance(loss, losses.Loss) else losses.Traits()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        traits = self._traits
        if traits.two_class or traits.many_classes:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=not traits.two_class)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
            tags.target_tags.positive_only = traits.domain[0] >= 0
        return tags

    def _call(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[Any, Any, dict[str, Any]]:
        """`X`, `y` and the keywords that the three functions share."""
        check_one(loss=self.loss)
        if self._traits.shift_free:
            raise ValueError(
                f"The estimators do not take {self.loss!r}. Use jaxreg.fit or "
                "jaxreg.cross_validate."
            )
        frames.check_rows_agree(X, y=y, sample_weight=sample_weight, offset=offset)
        frames.check_column_options(frames.column_names(X), self.penalty, self.bounds)
        labels, given = self.__sklearn_tags__().classifier_tags, y
        numeric = {"multi_output": not labels, "y_numeric": not labels}
        array, y, weight = training_data(self, X, y, sample_weight, **numeric)
        if labels:
            check_classification_targets(y)
            self.classes_ = np.unique(y[weight > 0])
            if len(self.classes_) < 2:
                raise ValueError("y has only one class. Include rows of at least two that count.")
            if len(self.classes_) > 2 and not labels.multi_class:
                raise ValueError(
                    "Only binary classification is supported by loss='logistic'. "
                    "Pass loss='multinomial'."
                )
            if frames.label_order(given) is not None:  # It decides what `offset` and `bounds` mean.
                frame = frames.as_frame("y", given)
                y = given if frame is None else frame[:, 0].to_native()
        shared = "loss", "fit_intercept", "standardize", "bounds", "solver", "tol", "max_iter"
        options = {name: getattr(self, name) for name in shared}
        own = {"penalty": _as_penalty(self.penalty), "sample_weight": weight, "offset": offset}
        # A frame goes on as it is, so that its names reach the warnings and `result_`.
        return X if hasattr(self, "feature_names_in_") else array, y, options | own

    def _keep(self, best: Fit) -> None:
        self._best, self.n_iter_ = best, np.maximum(best.n_iter, 1)
        self.coef_, self.intercept_ = best.coef, np.asarray(best.intercept)[()]
        if is_classifier(self):
            self.coef_ = np.atleast_2d(self._as_sorted(best.coef))
            self.intercept_ = np.atleast_1d(self._as_sorted(best.intercept))

    def _as_sorted(self, by_class: np.ndarray) -> np.ndarray:
        """From the order of the labels to that of `classes_`.

        scikit-learn's metrics sort the labels themselves, so any other would turn an AUC over.
        """
        assert self._best.classes is not None
        places = [self._best.classes.index(label) for label in self.classes_.tolist()]
        if self._best._outputs is None:
            return by_class if places == [0, 1] else -by_class
        return by_class[places]


def _as_penalty(penalty: Any) -> Any:
    if isinstance(penalty, list | tuple):
        return [_as_penalty(one) for one in penalty]
    if penalty is not None and not isinstance(penalty, str):
        return penalty
    if penalty not in PENALTIES:
        raise ValueError(
            f"penalty is {penalty!r}. Pass 'l1', 'l2', or an object such as "
            "penalties.ElasticNet(0.5). For no penalty, pass alpha=0."
        )
    return PENALTIES[penalty]


@parameters
class GeneralizedLinearModel(_AnyModel):
    """`jaxreg.fit` as an estimator, with the same arguments and the same scale of `alpha`.

    It is a classifier under the logistic, probit and multinomial losses, and otherwise a regressor.
    `penalty` may also be `"l1"` or `"l2"`. The fitted `result_` is the `Fit`.
    """

    alpha: float = 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """A model fitted with an `offset` needs one to predict."""
        with fitting(self):
            X, y, options = self._call(X, y, sample_weight, offset)
            if isinstance(self.penalty, list | tuple):
                raise ValueError("penalty is a list. Give one, or use GeneralizedLinearModelCV.")
            self.result_ = fit(X, y, self.alpha, **options)
        self._keep(self.result_)
        return self


@parameters
class GeneralizedLinearModelCV(CrossValidated, _AnyModel):
    """`jaxreg.cross_validate` as an estimator, whose `cv` is as in scikit-learn.

    `cv` may also be `"loo"`, and `penalty` a list to choose from. With `one_standard_error` it
    keeps `best_1se` in place of `best`. The fitted `result_` is the `CrossValidation`. In all else
    it is like `GeneralizedLinearModel`.
    """

    alphas: Any = 100
    _: KW_ONLY
    alpha_ratio: float | None = None
    cv: Any = None
    metric: Any = "deviance"
    one_standard_error: bool = False

    _parameter_constraints: ClassVar[dict[str, Any]] = {"one_standard_error": ["boolean"]}

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any
    ) -> Self:
        """With metadata routing, `params` go to the splitter."""
        with fitting(self):
            metadata = self._metadata("fit", sample_weight, params)
            check_metadata(given := X, y, params)
            X, y, options = self._call(X, y, sample_weight, offset)
            folds = self.cv
            if not isinstance(folds, str):
                folds = self._pairs(given, np.asarray(y), metadata)
            search = {"alpha_ratio": self.alpha_ratio, "folds": folds, "metric": self.metric}
            found = cross_validate(X, y, self.alphas, **search, **options)
        self.result_ = found
        self._keep(found.best_1se if self.one_standard_error else found.best)
        self.alpha_, self.alphas_ = np.asarray(self._best.alpha)[()], found.path.alpha
        self.penalty_ = options["penalty"]
        if found.path._has_penalties:
            place = found.best_index[0]  # With several targets, one for each.
            chosen = [self.penalty_[k] for k in np.ravel(place)]
            self.penalty_ = chosen if np.ndim(place) else chosen[0]
        return self
