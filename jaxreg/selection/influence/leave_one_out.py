"""Leave each row out: by formula for ridge, and otherwise by a Newton step or else a refit."""

from dataclasses import replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg import metrics
from jaxreg._runtime import AnyArray, epsilon, namespace, program
from jaxreg.engine.objective.batch import Status
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.placement import pad, to_device
from jaxreg.metrics import Metric, score
from jaxreg.results import Fit
from jaxreg.selection.influence import ridge_spectrum
from jaxreg.selection.influence.doubts import assess, dominance
from jaxreg.selection.influence.leverage import influence
from jaxreg.selection.scoring import Scores, score_held_out
from jaxreg.selection.shuffling import placed
from jaxreg.selection.splits import Splits, holding_out
from jaxreg.sweep.axes import concatenate
from jaxreg.sweep.driver import sweep_target
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.request import Request

REMEDY = "Pass folds as a count; as many folds as rows leaves each one out by refitting"
# Among so few rows hardly a step can be trusted. Of more rows, so many are refitted in a round.
FEW_ROWS, ROUND = 128, 32
# A trace cannot wait to see what is needed, so it makes a single, larger round.
FEW_TRACED_ROWS, TRACED_ROUND = 256, 64


class LeaveOneOut:
    """Scores for `folds="loo"`. Ridge's factorization is shared by all targets."""

    def __init__(self, request: Request, splits: Splits, metric: Metric, keep: bool) -> None:
        self.refit_statuses: list[np.ndarray] = []
        self._width: AnyArray | None = None  # Of the target in hand, if the loss lacks one.
        self.request, self.metric, self.keep = request, metric, keep
        self._local = request.container.local
        self.rows, self.weight = splits.test_rows[:, 0], splits.test_weights(request.weight)

    def scores(self, index: int, path: Fit, status: AnyArray) -> Scores:
        """From the path on all rows of the target at `index`, and that path's status."""
        request, n = self.request, len(self.rows)
        self._width = path._loss_values[0] if request.loss._traits.lacks_width else None
        if ridge_spectrum.is_plain_ridge(request):
            found = self._exactly(index, path, status)
        elif refits_every_row(request, n):
            found = self._refit(index, path, np.arange(n))
        else:
            found = self._by_newton(index, path, status)
        return found if self.keep else found._replace(eta=None)

    @cached_property
    def _spectrum(self) -> ridge_spectrum.Spectrum:
        return ridge_spectrum.decompose(self.request, bool(self.request.options.standardize))

    def _exactly(self, index: int, path: Fit, status: AnyArray) -> Scores:
        request, target, options = self.request, self.request.targets[index], self.request.options
        alphas = to_device(path.alpha, request.container)
        equal = ridge_spectrum.has_equal_weights(request)
        residuals = ridge_spectrum.left_out_residuals(self._spectrum, target.task.y, alphas, equal)
        eta = self._by_fold(target.y[None] - self._local(residuals)[:, : request.shape[0]])
        xp, free = namespace(eta, status), request.free_columns
        found = Scores(xp.broadcast_to(status, eta.shape), self._errors(index, eta), eta[..., None])
        # The formulas fail only for a row that alone moves an unpenalized or uncentred column.
        if (free is None or not len(free)) and (options.fit_intercept or not options.standardize):
            return found
        return self._settled(index, path, found, xp.where(xp.isnan(eta), np.inf, 0))

    def _by_newton(self, index: int, path: Fit, status: AnyArray) -> Scores:
        rows = influence(self.request, index, path, leaving_one_out=True)
        xp, slack = namespace(rows.eta, status), 1 - rows.leverage
        # Without a row whose leverage is one, the Hessian is singular.
        regular = slack > epsilon(slack) ** (1 / 3)
        step = xp.where(regular, rows.step / xp.where(regular, slack, 1), np.nan)
        eta = self._by_fold(rows.eta + step)
        errors = self._errors(index, eta)
        with np.errstate(all="ignore"):
            leeway = xp.abs(self._by_fold(step)) + self._unseen(self._by_fold(rows.residual))
            ends = [self._errors(index, eta + sign * leeway) - errors for sign in (1, -1)]
        doubt = xp.maximum(*map(xp.abs, ends))
        # A refit has no minimum either where the whole has none.
        lost = xp.where(status == Status.NO_MINIMUM, 0, np.inf)[None]
        doubt = xp.where(xp.isfinite(doubt), doubt, lost)
        found = Scores(xp.broadcast_to(status, eta.shape), errors, eta[..., None])
        return self._settled(index, path, found, doubt)

    @cached_property
    def _dominance(self) -> AnyArray:
        given = self.request.task, PathGroup(self.request).weights()
        given = lax.stop_gradient(given) if self.request.container.traced else given
        return self._local(dominance(*given))[self.rows, None]

    def _unseen(self, residual: AnyArray) -> AnyArray:
        """How far the column that a row dominates could move its `eta`, once the row is gone."""
        share, weight = self._dominance, self.weight / self.weight.sum()
        xp = namespace(residual, share, weight)
        odds = share / xp.maximum(1 - share, epsilon(share))
        # The column's scale in the penalty falls too, whatever this row's own residual.
        usual = xp.sqrt((weight * residual**2).sum(0, keepdims=True))
        rescaled = usual * share / 2 * xp.sqrt(odds / weight)
        return xp.abs(residual) * odds + (rescaled if self.request.options.standardize else 0)

    def _settled(self, index: int, path: Fit, found: Scores, doubt: AnyArray) -> Scores:
        """With rows refitted until each alpha is settled. A trace leaves NaN where it is not."""
        xp, n, traced = namespace(doubt), len(self.rows), self.request.container.traced

        def weighted(values: AnyArray) -> AnyArray:
            with np.errstate(invalid="ignore"):
                return xp.where(self.weight > 0, self.weight * values, 0)

        doubt, stepped, refitted = weighted(doubt), weighted(found.errors), np.zeros(n, bool)
        size = min(n, TRACED_ROUND) if traced else min(np.count_nonzero(doubt.any(1)), ROUND)
        settled, urgency = assess(doubt, stepped, stepped, refitted)
        while traced or not settled.all():
            folds = xp.sort(xp.argsort(-urgency, stable=True)[:size])
            refits = self._refit(index, path, folds)
            found = Scores(*map(placed, found, (folds,) * 3, refits))
            refitted = placed(refitted, folds, True)
            settled, urgency = assess(doubt, stepped, weighted(found.errors), refitted)
            if traced:
                known = refitted[:, None] | settled[None]
                return Scores(
                    xp.where(known, found.status, Status.RUNNING),
                    xp.where(known, found.errors, np.nan),
                    xp.where(known[..., None], found.eta, np.nan),
                )
        return found

    def _refit(self, index: int, path: Fit, folds: AnyArray) -> Scores:
        request = self.request
        splits = holding_out(namespace(folds).asarray(self.rows)[folds], request.shape[0])
        grid, limits = Grid(len(path), path.alpha), request.limits._replace(stop=None)
        batches = sweep_target(
            [PathGroup(replace(request, grid=grid, limits=limits), splits)], index
        )
        metric = metrics.Several((self.metric,))
        refits = concatenate([score_held_out(solved, metric, True) for solved in batches])
        refits = refits._replace(errors=refits.errors[..., 0])
        self.refit_statuses.append(refits.status)
        return refits

    def _by_fold(self, by_alpha: AnyArray) -> AnyArray:
        return by_alpha[:, self.rows].T

    def _errors(self, index: int, eta: AnyArray) -> AnyArray:
        request, rows = self.request, self.rows
        y = namespace(eta).asarray(request.targets[index].y)
        if request.whole_rows:
            given = to_device((eta, y, rows), request.container)
            return self._local(_errors_among_all_rows(self.metric, *given))
        size = request.plan.n  # So that similar calls share one program.
        given = to_device((pad(eta.T, size), pad(y[rows], size), self._width), request.container)
        return self._local(_errors_alone(self.metric, *given))[:, : len(rows)].T


def refits_every_row(request: Request, n_rows: int) -> bool:
    few = n_rows <= (FEW_TRACED_ROWS if request.container.traced else FEW_ROWS)
    return few and not ridge_spectrum.is_plain_ridge(request)


def check_leaves_one_out(request: Request) -> None:
    if request.gammas is not None:
        raise ValueError(
            "gamma needs a refit in each fold, which folds='loo' avoids. Pass folds as a count."
        )
    if request.class_weights is not None:
        raise ValueError(f"folds='loo' does not weigh the classes anew for each row. {REMEDY}.")
    if request.plan.coupled:
        raise ValueError(
            f"folds='loo' does not serve {request.loss!r}, which couples the rows. {REMEDY}."
        )
    if request.outputs is not None:
        raise ValueError(f"folds='loo' does not serve multinomial or multi-task models. {REMEDY}.")
    if not request.task.penalty.convex:
        raise ValueError(
            f"folds='loo' needs a penalty that declares convex = True, and this does not. {REMEDY}."
        )


def _error(metric: Metric, own: Array, eta: Array, y: Array, weight: Array) -> Array:
    """A metric that only compares `eta` with a threshold would hide that it is NaN."""
    error = jnp.asarray(score(metric, jnp.nan_to_num(eta), y, weight), eta.dtype)
    return jnp.where(jnp.isnan(own), jnp.nan, error)


@program(static="metric")
def _errors_alone(metric: Metric, eta: Array, y: Array, width: Array | None) -> Array:
    metric = metrics.at(metric, width)

    def for_row(eta: Array, y: Array) -> Array:
        return _error(metric, eta, eta[None], y[None], jnp.ones(1, eta.dtype))

    return jax.vmap(jax.vmap(for_row), (0, None))(eta, y)


@program(static="metric")
def _errors_among_all_rows(metric: Metric, eta: Array, y: Array, rows: Array) -> Array:
    """For a loss that closes over an array with a value for each row."""

    def for_row(fold: tuple[Array, Array]) -> Array:
        weight = jnp.zeros_like(y).at[fold[1]].set(1)
        return jax.vmap(lambda own: _error(metric, own, own * weight, y, weight))(fold[0])

    return jax.lax.map(for_row, (eta, rows))
