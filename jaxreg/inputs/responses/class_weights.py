"""Weights for classes, which multiply those of their rows.

balanced: factor_k = (weight of all rows) / (classes present * weight of class k)
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg.inputs.responses.labels import Classes
from jaxreg.losses import Loss


@dataclass(frozen=True)
class ClassWeights:
    given: str | tuple[tuple[Any, float], ...]
    places: AnyArray  # Of each row's class.
    factors: np.ndarray  # For each class. Ones if they are to be balanced.

    @classmethod
    def of(cls, given: Any, y: AnyArray, classes: Classes | None, loss: Loss) -> Self | None:
        """`y` and `classes` are as `response` gives them."""
        if given is None:
            return None
        many = loss._traits.many_classes
        if not loss._traits.has_labels:
            raise ValueError(
                "class_weight needs a loss for classes, such as 'logistic'. For another, pass "
                "sample_weight."
            )
        if (y.ndim == 2 and not many) or (is_concrete(y) and np.any(y % 1)):
            raise ValueError(
                "class_weight needs one label for each row, but y holds proportions or several "
                "targets. Pass sample_weight, or one target at a time."
            )
        labels = classes or tuple(range(y.shape[1] if many else 2))
        places = y.argmax(1) if y.ndim == 2 else y.astype(np.int32)
        if isinstance(given, str) and given == "balanced":
            return cls(given, places, np.ones(len(labels)))
        named = _checked(given, labels)
        factors = np.array([named.get(label, 1.0) for label in labels])
        return cls(tuple(zip(labels, factors.tolist(), strict=True)), places, factors)

    def by_row(self, weight: AnyArray) -> AnyArray:
        """The factors of a fit to rows of this weight."""
        xp, size = namespace(weight, self.places), len(self.factors)
        if self.given != "balanced":
            return xp.asarray(self.factors)[self.places]
        totals = xp.bincount(self.places, weight, **{"minlength" if xp is np else "length": size})
        share = totals.sum() / xp.sum(totals > 0)
        return (share / xp.where(totals > 0, totals, share))[self.places]


def _checked(given: Any, labels: Classes) -> dict[Any, float]:
    if not hasattr(given, "items"):
        raise TypeError(
            f"class_weight is {given!r}. Pass 'balanced', or a mapping from labels to weights."
        )
    named = dict(given.items())
    for label, weight in named.items():
        if label not in labels:
            raise ValueError(f"class_weight names {label!r}, but the classes of y are {labels}.")
        is_number = is_concrete(weight) and np.asarray(weight).dtype.kind in "iuf"
        if not (is_number and np.ndim(weight) == 0 and 0 < weight < np.inf):
            raise ValueError(
                f"class_weight is {weight!r} for {label!r}. Give a positive number, which under "
                "jit must be static. To drop a class, give its rows a sample_weight of 0."
            )
    return {label: float(weight) for label, weight in named.items()}
