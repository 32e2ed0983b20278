"""One fit beside the data that it was fitted to, in the engine's terms."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxreg._runtime import epsilon, pick, program, to_host
from jaxreg.engine.objective.batch import Batch, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Smooth
from jaxreg.engine.paths.solve import unpenalized
from jaxreg.inputs.arrays import per_row
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import listed, select_columns
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.model import as_penalty
from jaxreg.inputs.placement import pad
from jaxreg.penalties import Penalty
from jaxreg.results import Fit, tables
from jaxreg.results.inference import Interval
from jaxreg.selection.folds import group_numbers
from jaxreg.sweep import reporting
from jaxreg.sweep.fits import start_from_init
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.options import Options
from jaxreg.sweep.posing import pose_paths
from jaxreg.sweep.request import Request, prepare

SETTINGS = "penalty", "standardize", "bounds", "fit_intercept", "class_weight"


@dataclass(frozen=True)
class Fitted:
    fit: Fit  # On the host.
    request: Request
    batch: Batch  # Of one fold: all rows.
    params: np.ndarray  # The engine's coefficients, and then its intercept.
    weight: np.ndarray  # Of each row, at the size that the user gave it.
    groups: np.ndarray | None  # 0, 1, ... among the rows of positive weight.

    @classmethod
    def of(cls, fit: Fit, X: Any, y: Any, given: dict[str, Any], container: Container) -> Self:
        """`given` has the data's `sample_weight`, `offset` and `groups`."""
        fit, X = to_host(fit), select_columns(X, fit._sources)
        start = fit._replace(coef=np.float64(fit.coef), intercept=np.float64(fit._exact_intercept))
        model = {name: getattr(fit, name) for name in SETTINGS} | {"encoding": fit._encoding}
        model |= {"loss": fit._loss_to_refit, "init": start, "gamma": fit.gamma}
        grid = Grid(1, np.array([fit.alpha], float))
        request = prepare(X, y, grid, Options.of(given | model), container, whole=True)
        if (
            request.shape[1] != fit.coef.shape[-1]
            or request.has_targets
            or request.outputs != fit._outputs
        ):
            raise ValueError(
                f"X has {request.shape[1]} columns and y has shape {np.shape(y)}, but the fit's "
                f"coef has shape {fit.coef.shape}. Pass the X and y that were fitted."
            )
        posed = pose_paths(PathGroup(request), 0, range(1), 1)
        params = np.concatenate([np.ravel(own) for own in to_host(start_from_init(posed) or ())])
        n, weight, groups = request.shape[0], given["sample_weight"], given["groups"]
        weight = np.ones(n) if weight is None else per_row("sample_weight", weight, n)
        own = cls(fit, request, posed.batch, params, weight, _among(weight > 0, groups))
        own._check_objective()
        return own

    @property
    def problem(self) -> Smooth:
        return self.batch.problem

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.weight))

    @property
    def n_groups(self) -> int | None:
        return None if self.groups is None else int(self.groups.max()) + 1

    @property
    def penalty(self) -> Penalty:
        """On the columns of `X`."""
        return as_penalty(self.request.options.penalty, self.request.shape[1])

    @property
    def penalized(self) -> np.ndarray:
        """A constraint, such as `Monotone`, holds at any alpha."""
        binds = self.fit.alpha > 0 or self.penalty._constrains
        return np.logical_and(binds, self.penalty._penalized(self.request.shape[1]))

    @property
    def selects(self) -> bool:
        """Whether the penalty sets coefficients to zero."""
        return bool(self.penalized.any()) and not self.penalty.smooth

    @property
    def on_a_bound(self) -> np.ndarray:
        coef = self.fit.coef
        lower, upper = (side.astype(coef.dtype) for side in self.request.bounds)
        return ((coef <= lower) | (coef >= upper)).reshape(-1, len(lower)).any(0)

    def names(self, columns: np.ndarray) -> str:
        """Of those that a mask picks."""
        return listed(tables.feature_labels(self.fit.feature_names, len(columns))[columns].tolist())

    def at_zero(self, held: np.ndarray) -> Self | None:
        """With the `params` of a fit without penalty or `held` columns, if that converges."""
        batch, plan = self.batch, self.request.plan
        within = _holding(batch.regularizer, ~pad(held, plan.p, False))
        found = to_host(
            unpenalized(plan, batch, within, self.request.limits).run(
                batch.null, batch.has_minimum
            )[1]
        )
        params = np.append(found.coef, found.intercept)
        return replace(self, params=params) if found.status.item() == Status.CONVERGED else None

    def warn_of_lost(self, lost: np.ndarray) -> None:
        if (lost := np.max(np.atleast_2d(lost), 0)).any():
            reporting.warn(
                f"The data cannot tell the effects of {lost.sum()} of the {len(lost)} columns from "
                f"those of others, or of the intercept: {self.names(lost)}. Their standard errors "
                "are NaN, and the rest are valid. To estimate them, drop or merge such columns."
            )

    def _check_objective(self) -> None:
        """A `Fit` does not keep its data, but its objective tells them apart."""
        stored, height = self.fit.objective, to_host(self.batch.baseline.height)[0]
        reached = to_host(_objective(self.batch, self.params, np.float64(self.fit.alpha)))
        if not abs(reached - stored) <= epsilon(stored) ** (1 / 3) * (abs(stored) + height):
            raise ValueError(
                "fit was not fitted to this data, which gives it another objective. Pass the same "
                "X, y, sample_weight and offset: intervals for rows that it never saw would be "
                "wrong."
            )


@program()
def _objective(batch: Batch, params: Any, alpha: Any) -> Array:
    point = batch.problem.evaluate(params[None, None, :-1], params[None, None, -1])
    return point.loss[0, 0] + pick(batch.regularizer, 0).value(params[:-1], alpha)


@program()
def _holding(regularizer: Regularizer, free: Any) -> Regularizer:
    return jax.vmap(lambda own: own.holding(free, 0 * own.scale))(regularizer)


def _among(live: np.ndarray, groups: Any) -> np.ndarray | None:
    if (numbers := group_numbers(groups, len(live))) is None:
        return None
    if len(known := np.unique(numbers[live])) < 2:
        raise ValueError("groups has one label, so nothing shows how groups vary. Give several.")
    return np.minimum(np.searchsorted(known, numbers), len(known) - 1)


def by_student(estimate: np.ndarray, std_error: np.ndarray, level: float, df: float) -> Interval:
    """With `df` degrees of freedom, which may be infinite."""
    reach = special.stdtrit(df, (1 + level) / 2) * std_error
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * special.stdtr(df, -np.abs(estimate) / std_error)
    return Interval(estimate, std_error, estimate - reach, estimate + reach, p_value)
