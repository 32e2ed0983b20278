"""Logistic regression, for two classes or more, in scikit-learn's terms."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse, special
from sklearn import linear_model as theirs
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxreg import penalties
from jaxreg.api.fitting import fit_path
from jaxreg.linear_model._base import (
    Estimator,
    Sparsifiable,
    fitting,
    keywords,
    linear_predictor,
    parameters,
    warm_start,
)
from jaxreg.linear_model._data import dense, scored_response, training_data
from jaxreg.results import Fit
from jaxreg.sweep import reporting

UNSET = "deprecated"  # scikit-learn's default for `penalty`, which leaves the choice to l1_ratio.
L1_RATIO_OF = {"l2": 0.0, "l1": 1.0}
# The share of the weight given to a class that has none, so that its intercept stays finite.
TRACE = 1e-12


class Labelled(NamedTuple):
    X: Any  # As it is fitted: for liblinear, with a last column for the intercept.
    codes: np.ndarray  # Places in `classes_`.
    weight: np.ndarray  # Of the row times that of its class.


@parameters
class Classifier(ClassifierMixin, Sparsifiable, Estimator):
    """What `LogisticRegression` shares with its cross-validated twin."""

    _: KW_ONLY
    dual: bool = False
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: Any = None
    random_state: Any = None
    solver: str = "lbfgs"
    max_iter: int = 100
    verbose: int = 0
    n_jobs: int | None = None

    _wording = Estimator._wording | {"a positive alpha": "a finite C", "larger alpha": "smaller C"}
    _choices: ClassVar[dict[str, set[str]]] = {"penalty": {"l1", "l2", "elasticnet", UNSET}}

    def decision_function(self, X: Any) -> np.ndarray:
        """One score a class, or the log odds of the second of two."""
        scores = linear_predictor(self, X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        return float(super().score(X, scored_response(self, X, y, sample_weight), sample_weight))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Of shape `(rows, classes)`, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Finite even where the probability rounds to zero."""
        return log_probabilities(self.decision_function(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags is not None
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags

    @property
    def _penalizes_intercept(self) -> bool:
        return self.solver == "liblinear" and self.fit_intercept

    def _labelled(self, X: Any, y: np.ndarray, weight: np.ndarray) -> Labelled:
        """Sets `classes_`."""
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported with solver='liblinear'. Drop solver= "
                "for a multinomial model, or wrap the estimator in OneVsRestClassifier."
            )
        with np.errstate(divide="ignore"):  # "balanced" divides by each class's weight.
            by_class = compute_class_weight(
                self.class_weight, classes=classes, y=y, sample_weight=weight
            )
        weight = weight * np.where(weight > 0, by_class[codes], 0)
        if not np.all(np.isfinite(weight) & (weight >= 0)):
            raise ValueError(f"class_weight is {self.class_weight}. Give finite numbers from 0 up.")
        if len(present := classes[np.unique(codes[weight > 0])].tolist()) < 2:
            raise ValueError(
                f"The rows of positive weight hold no more than one class, {present}. "
                "Include rows of at least two classes."
            )
        if self._penalizes_intercept:
            constant = np.full((len(y), 1), self.intercept_scaling, np.float64)
            X = sparse.hstack([X, constant], "csr") if sparse.issparse(X) else np.c_[X, constant]
        self.classes_ = classes
        return Labelled(X, codes, weight)

    def _path(self, data: Labelled, Cs: Any, l1_ratio: float, init: Fit | None = None) -> Fit:
        X, codes, weight = data
        total, absent = weight.sum(), np.bincount(codes, weight) == 0
        weight = np.where(absent[codes], TRACE * total / np.bincount(codes)[codes], weight)
        own_intercept = self.fit_intercept and not self._penalizes_intercept
        return fit_path(
            X,
            codes,
            1 / (np.asarray(Cs, float) * total),
            loss="logistic" if len(self.classes_) == 2 else "multinomial",
            penalty=penalties.ElasticNet(l1_ratio),
            sample_weight=weight,
            init=init,
            **keywords(self, fit_intercept=own_intercept),
        )

    def _table(self, data: Labelled, path: Fit) -> np.ndarray:
        """Of shape `(Cs, 1 or classes, columns)`, with a last column for a fitted intercept."""
        table = path.coef.reshape(len(path), -1, path.coef.shape[-1])
        if self._penalizes_intercept:
            return table * np.append(np.ones(table.shape[-1] - 1), self.intercept_scaling)
        if self.fit_intercept:
            table = np.concatenate([table, path.intercept.reshape(len(path), -1, 1)], -1)
        if path.alpha.all():
            return table
        return np.where((path.alpha == 0)[:, None, None], _least_norm(table, data), table)

    def _keep(self, table: np.ndarray, dtype: Any) -> None:
        table = table if self.fit_intercept else np.pad(table, ((0, 0), (0, 1)))
        self.coef_, self.intercept_ = table[:, :-1].astype(dtype), table[:, -1].astype(dtype)


def _least_norm(table: np.ndarray, data: Labelled) -> np.ndarray:
    """Of the unpenalized fits that predict alike, the one that a descent from zero reaches."""
    if table.shape[1] > 1:
        table = table - table.mean(1, keepdims=True)
    X = data.X[data.weight > 0]
    if X.shape[0] < table.shape[-1]:  # Such classes are separable, so there is no minimum.
        return table
    X = dense("X", X)
    design = np.column_stack([X, np.ones(len(X))])[:, : table.shape[-1]]
    # On columns of one length, small units do not pass for dependence.
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    root = np.linalg.qr(design / lengths, mode="r")
    unseen = linalg.null_space(root, 4 * len(X) ** 0.5 * np.finfo(np.float64).eps)
    basis = np.linalg.qr(unseen / lengths[:, None]).Q
    return table - table @ basis @ basis.T


def log_probabilities(decision: np.ndarray) -> np.ndarray:
    """From one score a class, or the log odds of the second of two."""
    if decision.ndim == 1:
        return special.log_expit(np.column_stack([-decision, decision]))
    return special.log_softmax(decision, axis=1)


@parameters
class LogisticRegression(Classifier):
    """Minimize `C * sum(log loss) + penalty`, as `sklearn.linear_model.LogisticRegression`.

    Choose the penalty by `l1_ratio` or by `penalty`; `C=np.inf` or `penalty=None` is none. More
    than two classes get the multinomial model. Every `solver` takes every penalty, and only
    `"liblinear"` has an effect: it penalizes the intercept. `dual`, `n_jobs` and `random_state`
    have no effect, and `tol` and `max_iter` can only make a fit more exact.
    """

    penalty: str | None = UNSET
    _: KW_ONLY
    C: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    _parameter_constraints = theirs.LogisticRegression._parameter_constraints | {
        "penalty": [str, None]
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` holds labels of any kind."""
        with fitting(self):
            C, l1_ratio = self._strength_and_mixture()
            X, y, weight = training_data(self, X, y, sample_weight)
            data, n_classes = self._labelled(X, y, weight), len(self.classes_)
            start = warm_start(self, (*[n_classes] * (n_classes > 2), data.X.shape[1]))
            path = self._path(data, [C], l1_ratio, start)
        self._keep(self._table(data, path)[0], X.dtype)
        if self.solver == "liblinear" and not self.fit_intercept:
            self.intercept_ = 0.0
        self._last_fit, self.n_iter_ = path[0], np.maximum(path.n_iter, 1)
        return self

    def _strength_and_mixture(self) -> tuple[float, float]:
        """A `penalty` that is set decides, as in scikit-learn."""
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio. Give a number in [0, 1].")
        if self.penalty is None:
            if self.C not in (1, np.inf) or self.l1_ratio:
                reporting.warn("penalty=None overrides C and l1_ratio. Drop it, or drop them.")
            return np.inf, 0.0
        l1_ratio = L1_RATIO_OF.get(self.penalty, self.l1_ratio or 0.0)
        if self.l1_ratio and self.l1_ratio != l1_ratio:
            reporting.warn(
                f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio}. Drop one of them."
            )
        return self.C, l1_ratio
