"""The results of `infer` and of `permutation_test`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from jaxreg._runtime import AnyArray, pytree, static
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.frames import listed
from jaxreg.results import tables
from jaxreg.results.base import Result
from jaxreg.results.fit import Fit
from jaxreg.results.summaries import of_model, span

INTERVAL_FIELDS = "coef", "std_error", "lower", "upper", "p_value"


class Interval(NamedTuple):
    estimate: AnyArray
    std_error: AnyArray
    lower: AnyArray
    upper: AnyArray
    p_value: AnyArray | None = None


def percentiles(estimate: np.ndarray, samples: np.ndarray, level: float, axis: int = 0) -> Interval:
    """From the bootstrap's `samples`, of which a NaN is left out."""
    known = ~np.isnan(samples)
    count = known.sum(axis)
    # NumPy warns of a column that is all NaN.
    samples = np.where(np.expand_dims(count > 1, axis), samples, 0)
    lower, upper = np.nanquantile(samples, [(1 - level) / 2, (1 + level) / 2], axis)
    beyond = np.minimum(np.sum(samples <= 0, axis), np.sum(samples >= 0, axis))
    found = (
        np.nanstd(samples, axis, ddof=1),
        lower,
        upper,
        np.minimum(2 * (beyond + 1) / (count + 1), 1),
    )
    return Interval(estimate, *(np.where(count > 1, own, np.nan) for own in found))


@pytree
class Inference(Result):
    """Estimates with their uncertainty. The first five fields are shaped as `fit.coef`.

    `table()` has a row for each. A value that the data or the method cannot give is NaN.

    Attributes:
        coef: That of the fit, or under the debiased lasso its corrected value.
        std_error: The standard deviation of `coef` over data sets like this one.
        lower, upper: The ends of an interval that covers the truth with a chance of `level`.
        p_value: Two-sided, for a coefficient of zero. It is not adjusted for their number.
        fit: The one that was given.
        intercept: Its `estimate` and the other four, if the method gives them.
        frequency: From the bootstrap, the share of resamples in which a coefficient is not zero.
        resamples: From the bootstrap, their fits, on an axis after those of `fit`.
        method: The one that was used.
        level: As given.
        n_groups: How many clusters there were, if rows were grouped.
    """

    coef: AnyArray
    std_error: AnyArray
    lower: AnyArray
    upper: AnyArray
    p_value: AnyArray
    fit: Fit
    intercept: Interval | None = None
    frequency: AnyArray | None = None
    resamples: Fit | None = None
    method: str = static(default="wald")
    level: float = static(default=0.95)
    n_groups: int | None = static(default=None)

    @lenient()
    def predict(self, X: Any, offset: Any = None, *, unseen: str = "error") -> Interval:
        """`fit.predict` as `estimate`, with the bootstrap's `std_error`, `lower` and `upper`.

        The interval is for the model's mean response, and not for a new `y`.
        """
        if self.resamples is None:
            raise ValueError(
                "Intervals for predictions come from resamples. Call infer with method='bootstrap'."
            )
        fit, axis = self.fit, self.fit.alpha.ndim
        estimate, samples = (
            np.asarray(own.predict(X, offset, unseen=unseen)) for own in (fit, self.resamples)
        )
        if fit._has_targets:  # Their axis follows that of the rows.
            samples, axis = np.moveaxis(samples, axis - 1, -1), axis - 1
        return percentiles(estimate, samples, self.level, axis)._replace(p_value=None)

    @property
    def _names(self) -> tuple[str, ...] | None:
        return self.fit.feature_names

    @property
    def _has_ratios(self) -> bool:
        """Whether the link is a log or a logit, so that `exp(coef)` multiplies a mean or odds."""
        eta = np.array([-1, 0.5], np.float32)
        losses = [kind.template for kind, *_ in self.fit._each_loss.present(self.fit.alpha.shape)]
        return all(
            loss._traits.many_classes
            or loss._traits.ordinal
            or (
                loss.mean
                and any(np.allclose(loss.mean(eta), link(eta)) for link in (np.exp, expit))
            )
            for loss in losses
        )

    def _columns(self) -> tables.Columns:
        blank = np.full(self.fit.intercept.shape, np.nan)
        first = self.intercept or (blank,) * len(INTERVAL_FIELDS)
        both = zip(INTERVAL_FIELDS, first, strict=True)
        terms = {name: tables.with_intercept(own, getattr(self, name)) for name, own in both}
        if self._has_ratios:
            with np.errstate(over="ignore"):
                terms |= {f"exp({k})": np.exp(terms[k]) for k in ("coef", "lower", "upper")}
        if self.frequency is not None:
            terms["frequency"] = tables.with_intercept(blank, self.frequency)
        shown = np.ones(terms["coef"].shape, bool)
        shown[..., 0] = self.intercept is not None
        return tables.named_terms(self.fit, shown) | {k: own[shown] for k, own in terms.items()}

    def _facts(self) -> dict[str, str]:
        facts = {"method": self.method, "level": f"{self.level:g}"} | of_model(self.fit)
        facts["alpha"] = span(self.fit.alpha, ".4g")
        if self.n_groups is not None:
            facts["groups"] = str(self.n_groups)
        if self.resamples is not None:
            facts["resamples"] = str(self.resamples.alpha.shape[-1])
        lower, upper = np.asarray(self.lower), np.asarray(self.upper)
        if not np.isnan(lower).all():
            clear = np.max(((lower > 0) | (upper < 0)).reshape(-1, lower.shape[-1]), 0)
            names = tables.feature_labels(self._names, len(clear))[clear].tolist()
            facts["excluding zero"] = f"{len(names)} of {len(clear)} [{listed(names)}]"
        return facts

    def __repr__(self) -> str:
        return self._text()


@pytree
class PermutationTest(Result):
    """How a cross-validated error compares with those that chance gives.

    `table()` has a row for the data as it is, and then one for each permutation.

    Attributes:
        p_value: The share of those rows whose error is no greater than the first's.
        error: The least mean held-out error over the alphas.
        null_errors: The same for each permutation of `y`, which chooses its own alpha.
    """

    p_value: AnyArray
    error: AnyArray
    null_errors: AnyArray

    def _columns(self) -> tables.Columns:
        errors = np.append(self.error, self.null_errors)
        return {"permuted": np.arange(len(errors)) > 0, "error": errors}

    def _facts(self) -> dict[str, str]:
        facts = {
            name: span(getattr(self, name), ".4g") for name in ("p_value", "error", "null_errors")
        }
        return facts | {"permutations": str(np.shape(self.null_errors)[-1])}

    def __repr__(self) -> str:
        return self._text()
