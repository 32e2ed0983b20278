"""Folds and scorers, and the metadata that scikit-learn routes to them."""

from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from jaxreg.inputs.arrays import as_array, length
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.sweep import reporting


class Metadata(NamedTuple):
    for_splitter: dict[str, Any]
    for_scorer: dict[str, Any]


class Fold(NamedTuple):
    """Training rows are given by weights, so that folds of any size share their programs."""

    train_weight: np.ndarray
    test: np.ndarray
    for_scorer: dict[str, Any]


class CrossValidated:
    """Mixed in before `BaseEstimator`, whose `get_metadata_routing` it replaces."""

    cv: Any

    def _scorer(self) -> Any:
        """None if the estimator has no `scoring`."""
        return None

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata such as `groups` goes to the splitter and the scorer that request it."""
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if (scorer := self._scorer()) is not None:
            mapping = MethodMapping().add(caller="fit", callee="score")
            router.add(scorer=scorer, method_mapping=mapping.add(caller="score", callee="score"))
        return router

    def _metadata(self, method: str, sample_weight: Any, params: dict[str, Any]) -> Metadata:
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed: Any = process_routing(self, method, **weighted, **params)
            # With nothing to route, this answers to every key, so `in` would never end on it.
            split = routed.splitter.split if method == "fit" else {}
            return Metadata(split, routed.scorer.score if self._scorer() else {})
        if params:
            raise ValueError(
                f"{type(self).__name__}.{method} was given {sorted(params)}, which needs "
                "sklearn.set_config(enable_metadata_routing=True). For groups, you can instead "
                "pass cv=list(splitter.split(X, y, groups))."
            )
        if weighted and (scorer := self._scorer()) is not None and not _takes_weights(scorer):
            reporting.warn(f"The scorer {scorer} takes no sample_weight, so its scores ignore it.")
            return Metadata({}, {})
        return Metadata({}, weighted)

    def _pairs(self, X: Any, y: np.ndarray, metadata: Metadata) -> list[Any]:
        """`X` is the user's own, as a splitter may read its columns or its index."""
        splitter: Any = check_cv(self.cv, y, classifier=is_classifier(self))
        if not (pairs := list(splitter.split(X, y, **metadata.for_splitter))):
            raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list.")
        return pairs

    def _folds(self, X: Any, y: np.ndarray, weight: np.ndarray, metadata: Metadata) -> list[Fold]:
        rows, folds = np.arange(len(y)), []
        for train, test in self._pairs(X, y, metadata):
            train_weight = weight * np.bincount(rows[train], minlength=len(y))
            if not train_weight.any():
                raise ValueError(
                    f"cv leaves fold {len(folds)} no training row of positive weight. "
                    "Shuffle the rows, or drop those of weight zero."
                )
            for_scorer = {
                name: np.asarray(value)[rows[test]] if length(value) == len(y) else value
                for name, value in metadata.for_scorer.items()
            }
            folds.append(Fold(train_weight, rows[test], for_scorer))
        return folds


def check_metadata(X: Any, y: Any, params: dict[str, Any]) -> None:
    check_rows_agree(X, y=y, **params)
    if params.get("groups") is not None:
        as_array("groups", params["groups"])  # A missing label would make a group of its own.


def _takes_weights(scorer: Any) -> bool:
    taken = signature(getattr(scorer, "_score_func", scorer)).parameters
    return "sample_weight" in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values())


def first_best(scores: np.ndarray) -> Any:
    """The place of the highest score on the first axis. NaN ranks last."""
    if np.isnan(scores).all(0).any():
        raise ValueError(
            "The held-out score is NaN for every candidate, so none can be chosen. "
            "Check scoring, and that each fold holds out enough rows and classes for it."
        )
    return np.nanargmax(scores, axis=0)
