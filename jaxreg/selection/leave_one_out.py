"""Leave each row out without a refit: exactly for ridge, and otherwise by one Newton step."""

from dataclasses import replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._jax import AnyArray, epsilon, namespace, program, to_host
from jaxreg.engine.batch import Status
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.padding import pad
from jaxreg.inputs.placement import to_device
from jaxreg.inputs.request import Request
from jaxreg.metrics import Metric, score
from jaxreg.results import Fit
from jaxreg.selection import ridge_spectrum
from jaxreg.selection.folds import Splits, holding_out
from jaxreg.selection.leverage import influence
from jaxreg.selection.scoring import Scores, score_batch
from jaxreg.sweeping import sweep

REMEDY = "Pass folds as a count; as many folds as rows leaves each one out by refitting"
# A row whose leverage lengthens its step this much more than the median row's is refitted.
MAX_AMPLIFICATION = 100


class LeaveOneOut:
    """Scores for `folds="loo"`. Ridge's factorization is shared by all targets."""

    def __init__(self, request: Request, splits: Splits, metric: Metric, keep: bool) -> None:
        self.refit_statuses: list[np.ndarray] = []
        self.request, self.splits, self.metric, self.keep = request, splits, metric, keep

    def scores(self, index: int, path: Fit, status: AnyArray) -> Scores:
        """From the path on all rows of the target at `index`, and that path's status."""
        request, rows = self.request, self.splits.test_rows[:, 0]
        exact = ridge_spectrum.is_plain_ridge(request)
        eta = self._exactly(index, path) if exact else self._by_newton(index, path)
        xp = namespace(eta, status, rows)
        eta = xp.asarray(eta)[:, rows].T
        status = xp.broadcast_to(status, eta.shape)
        if not request.container.traced:
            eta, status = self._refit_stuck_rows(index, path, eta, status)
        errors = self._errors(index, eta)
        return Scores(status, errors, eta[..., None] if self.keep else None)

    @cached_property
    def _spectrum(self) -> ridge_spectrum.Spectrum:
        return ridge_spectrum.decompose(self.request, bool(self.request.options.standardize))

    def _exactly(self, index: int, path: Fit) -> AnyArray:
        request, target = self.request, self.request.targets[index]
        alphas = to_device(path.alpha, request.container)
        equal = ridge_spectrum.has_equal_weights(request)
        residuals = ridge_spectrum.left_out_residuals(self._spectrum, target.task.y, alphas, equal)
        return target.y[None] - self._local(residuals)[:, : request.shape[0]]

    def _by_newton(self, index: int, path: Fit) -> AnyArray:
        """NaN for a row without which the Hessian is singular, or nearly so."""
        eta, leverage, step = influence(self.request, index, path, leaving_one_out=True)
        xp, slack = namespace(eta), 1 - leverage
        regular = slack > epsilon(eta) ** (1 / 3)
        if not self.request.container.traced:
            typical = np.median(slack[:, self.splits.test_rows[:, 0]], 1, keepdims=True)
            regular &= slack > typical / MAX_AMPLIFICATION
        return xp.where(regular, eta + step / xp.where(regular, slack, 1), np.nan)

    def _refit_stuck_rows(
        self, index: int, path: Fit, eta: np.ndarray, status: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row that alone decides a coefficient, as that of a rare category does, gets a fold.

        Where most rows are such, the fit interpolates, and that alpha is left without an error.
        """
        request, stuck = self.request, np.isnan(eta)
        wanted = stuck & (stuck.mean(0) <= 0.5)[None] & (status != Status.NO_MINIMUM)
        folds = np.flatnonzero(wanted.any(1))
        if not folds.size:
            return eta, status
        splits, target = (
            holding_out(self.splits.test_rows[folds, 0], request.shape[0]),
            request.targets[index],
        )
        grid, limits = Grid(len(path), path.alpha), request.limits._replace(stop=None)
        request = replace(request, grid=grid, limits=limits)
        batches = [
            score_batch(request, target, splits, solved, self.metric, True)
            for solved in sweep(request, index, splits, lambda done: None)
        ]
        refits = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
        self.refit_statuses.append(refits.status)
        eta, status = eta.copy(), status.copy()
        eta[folds], status[folds] = refits.eta[..., 0], refits.status
        return eta, status

    def _errors(self, index: int, eta: AnyArray) -> AnyArray:
        request, rows = self.request, self.splits.test_rows[:, 0]
        y = namespace(eta).asarray(request.targets[index].y)
        if request.whole_rows:
            given = to_device((eta, y, rows), request.container)
            return self._local(_errors_among_all_rows(self.metric, *given))
        size = request.plan.n  # So that similar calls share one program.
        given = to_device((pad(eta.T, size), pad(y[rows], size)), request.container)
        return self._local(_errors_alone(self.metric, *given))[:, : len(rows)].T

    def _local(self, array: Array) -> AnyArray:
        return array if self.request.container.traced else to_host(array)


def check_leaves_one_out(request: Request) -> None:
    if request.outputs is not None:
        raise ValueError(f"folds='loo' does not serve multinomial or multi-task models. {REMEDY}.")
    if not request.targets[0].task.penalty.convex:
        raise ValueError(
            f"folds='loo' needs a penalty that declares convex = True, and this does not. {REMEDY}."
        )


def _error(metric: Metric, own: Array, eta: Array, y: Array, weight: Array) -> Array:
    """A metric that only compares `eta` with a threshold would hide that it is NaN."""
    error = jnp.asarray(score(metric, jnp.nan_to_num(eta), y, weight), eta.dtype)
    return jnp.where(jnp.isnan(own), jnp.nan, error)


@program(static_argnames="metric")
def _errors_alone(metric: Metric, eta: Array, y: Array) -> Array:
    def for_row(eta: Array, y: Array) -> Array:
        return _error(metric, eta, eta[None], y[None], jnp.ones(1, eta.dtype))

    return jax.vmap(jax.vmap(for_row), (0, None))(eta, y)


@program(static_argnames="metric")
def _errors_among_all_rows(metric: Metric, eta: Array, y: Array, rows: Array) -> Array:
    """For a loss that closes over an array with a value for each row."""

    def for_row(fold: tuple[Array, Array]) -> Array:
        weight = jnp.zeros_like(y).at[fold[1]].set(1)
        return jax.vmap(lambda own: _error(metric, own, own * weight, y, weight))(fold[0])

    return jax.lax.map(for_row, (eta, rows))
