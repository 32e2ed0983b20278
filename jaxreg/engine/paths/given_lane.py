"""One alpha of one fold, as a given solver sees it, with the rule that stops it.

On centred and scaled columns, whatever the solver steps on, `Composite.stationarity` gives a slope
`s` and a slack. With `estimate = |s| (|w| + sqrt(2 height))`, the lane has converged when

    slack + max(estimate, sum_j |s_j| min(2 height / l1_j, |s_j| / (2 l2_j))) <= tol height / 2.

The sum is for an elastic net. Under another penalty, the estimate is also taken at the loss's
present curvature. `newton_check.py` sees to unpenalized columns.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._runtime import dot, epsilon, safe_divide, spread_of
from jaxreg.engine.objective.baseline import Baseline
from jaxreg.engine.objective.batch import Status, first_verdict
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import SingleOutput
from jaxreg.engine.paths.supervision import Run, Supervisor
from jaxreg.engine.subproblem.fista import excess_estimate
from jaxreg.losses.terms import RowTerms, row_terms
from jaxreg.solvers.base import Composite, Rows
from jaxreg.solvers.proximal_gradient import ProximalGradient
from jaxreg.solvers.solver import Needs

# By trial, on every solver and loss in the tests.
SOLVER_SHARE = 0.5
# In multiples of the height at the start, an objective has diverged when it gets above the first
# of these, or ends above the second.
BLOWN_UP, ENDED_HIGH = 1e12, 2.0
ROUNDINGS = 32  # The noise in a gradient, which is a sum over rows, in units of rounding.
KINK_WEIGHT = 10  # The sign rule's hovering costs at most the rate times the height over this.


class GivenFold(NamedTuple):
    """What the lanes of one fold share."""

    weights: Array
    width: Array | None
    regularizer: Regularizer
    mean: Array
    variance: Array
    baseline: Baseline
    curvature: Array  # The mean second derivative of the loss, in the null model.
    has_minimum: Array


@dataclass(frozen=True)
class GivenLane(Supervisor):
    """Its `params` end in the intercept. What is `seen` is the objective, and the first height."""

    data: SingleOutput
    fold: GivenFold
    alpha: Array

    @property
    def centre(self) -> Array:
        """The row at which the last of `params` is the prediction."""
        return jnp.zeros_like(self.fold.mean) if self.solver.as_written else self.fold.mean

    @property
    def stiffness(self) -> Array:
        return jnp.where(self.fold.curvature > 0, self.fold.curvature, 1)

    @property
    def spread(self) -> Array:
        """The root of the loss's curvature along each parameter, on centred columns."""
        return jnp.append(spread_of(self.fold.variance), 1) * jnp.sqrt(self.stiffness)

    def pack(self, coef: Array, intercept: Array) -> Array:
        shifted = jnp.where(self.data.fit_intercept, intercept + dot(self.centre, coef), 0)
        return jnp.append(coef, shifted)

    def unpack(self, params: Array) -> tuple[Array, Array]:
        regularizer, coef = self.fold.regularizer, params[:-1]
        coef = jnp.where(regularizer.lower == regularizer.upper, regularizer.lower, coef)
        return coef, jnp.where(self.data.fit_intercept, params[-1] - dot(self.centre, coef), 0)

    def predictor(self, params: Array, rows: Array | None = None) -> Array:
        coef, intercept = self.unpack(params)
        X = self.data.X if rows is None else self.data.X.take_rows(rows)
        return X.times(coef) + intercept

    def terms(self, params: Array) -> RowTerms:
        data, loss = self.data, self.data.loss._at(self.fold.width)
        return row_terms(loss, self.predictor(params) + data.offset, data.y, self.fold.weights)

    def composite(self) -> Composite:
        """The objective, in the metric that the solver steps in."""
        regularizer = self.fold.regularizer
        if not self.solver.as_written:
            metric = self._natural_metric()
        elif regularizer.penalty.separable:
            metric = jnp.ones_like(self.spread)
        else:
            # Such a prox takes one step for all the coefficients that it sees, the scaled ones.
            metric = jnp.append(regularizer.scale, 1)

        def prox(params: Array, steps: Array) -> Array:
            return jnp.append(regularizer.prox(params[:-1], steps[:-1], self.alpha), params[-1])

        return Composite(
            lambda params: jnp.sum(self._weighted_loss(self.predictor(params), slice(None))),
            prox,
            metric,
            lambda params: regularizer.value(params[:-1], self.alpha),
            self._rows(metric) if self.solver.samples_rows else None,
        )

    def _natural_metric(self) -> Array:
        regularizer, spread = self.fold.regularizer, self.spread[:-1]
        if self.solver.needs is not Needs.PROX:
            spread = jnp.sqrt(spread**2 + self.alpha * regularizer.l2)
        if self.solver.needs is Needs.SUBGRADIENT:
            # A coefficient hovers about a kink at a cost of its step times the kink squared. Where
            # that is large it belongs at zero, and loses nothing by shorter steps.
            slope = jax.grad(lambda w: regularizer.value(w, self.alpha))
            nudge = jnp.full_like(spread, jnp.finfo(spread.dtype).tiny ** 0.25)
            kink = (slope(nudge) - slope(-nudge)) / 2
            spread = jnp.sqrt(
                spread**2 + safe_divide(KINK_WEIGHT * kink**2, self.fold.baseline.height)
            )
        return jnp.append(regularizer.metric(spread), self.spread[-1])

    def _weighted_loss(self, eta: Array, rows: Array | slice) -> Array:
        weights = self.fold.weights[rows]
        eta = jnp.where(weights > 0, eta + self.data.offset[rows], 0)
        values = self.data.loss._at(self.fold.width)(eta, self.data.y[rows]).astype(eta.dtype)
        return jnp.where(weights > 0, weights * values, 0)

    def _rows(self, metric: Array) -> Rows:
        weights, n = self.fold.weights, len(self.fold.weights)
        # Each row's squared length about the centre. No array of the size of X is made for a lane.
        X, scales = self.data.X, 1 / metric[:-1] ** 2
        lengths = X.squares_times(scales)
        lengths += dot(self.centre**2, scales) - 2 * X.times(self.centre * scales)
        lengths += jnp.where(self.data.fit_intercept, 1 / metric[-1] ** 2, 0)

        def stiffness(params: Array) -> Array:
            curvature = jnp.maximum(self.terms(params).curvature, weights * self.stiffness)
            return jnp.max(n * curvature * lengths, where=weights > 0, initial=1)

        return Rows(
            n, self.predictor, lambda eta, rows: n * self._weighted_loss(eta, rows), stiffness
        )

    def height(self, objective: Array) -> Array:
        return jnp.abs(objective - self.fold.baseline.perfect)

    def allowance(self, objective: Array) -> Array:
        """How far above its minimum the objective may be estimated to lie."""
        rounding = ROUNDINGS * epsilon(objective) * (self.fold.baseline.height + jnp.abs(objective))
        return jnp.maximum(SOLVER_SHARE * self.tol * self.height(objective), rounding)

    def begin(self, params: Array) -> Run:
        problem, has_minimum = self.composite(), self.fold.has_minimum
        # A start from another alpha may lie outside this one's constraint.
        projected = problem.prox(params, 1 / problem.metric**2)
        params = jnp.where(jnp.isinf(problem.penalty(params)), projected, params)
        objective = problem.objective(params)
        seen = objective, jnp.maximum(self.height(objective), self.fold.baseline.height)
        status = jnp.where(has_minimum, Status.RUNNING, Status.NO_MINIMUM)
        run = self.begun(problem, params, seen, status)
        if self.solver.as_written:
            return run
        at_minimum = has_minimum & self._has_converged(problem, run.state, objective)
        return run._replace(status=first_verdict(run.status, (at_minimum, Status.CONVERGED)))

    def judge(self, problem: Composite, run: Run) -> tuple[Any, list[tuple[Array, Status]]]:
        objective, first_height = problem.objective(run.state.params), run.seen[1]
        highest = jnp.where(run.n_iter >= self.max_iter, ENDED_HIGH, BLOWN_UP) * first_height
        return (objective, first_height), [
            (~jnp.isfinite(objective), Status.DIVERGED),
            (self._has_converged(problem, run.state, objective), Status.CONVERGED),
            (objective - self.fold.baseline.perfect > highest, Status.DIVERGED),
        ]

    def _has_converged(self, problem: Composite, state: Any, objective: Array) -> Array:
        params, metric = state.params, self._natural_metric()
        if isinstance(self.solver, ProximalGradient) and not self.fold.regularizer.penalty.convex:
            # Where such a prox comes to rest depends on the step, so the solver's own must judge.
            unseen = safe_divide(epsilon(params) * jnp.abs(params) * problem.metric**2, state.rate)
            slope, slack = state.optimality, jnp.sum(unseen * jnp.abs(params))
        else:
            slope, slack = replace(problem, metric=metric).stationarity(params)
        shift = self.fold.mean - self.centre
        centred = params.at[-1].add(dot(shift, params[:-1]))
        slope = slope.at[:-1].add(-shift * slope[-1])
        excess = slack + self._excess(params, centred, slope, self.height(objective))
        return (excess <= self.allowance(objective)) & jnp.isfinite(objective)

    def _excess(self, params: Array, centred: Array, slope: Array, height: Array) -> Array:
        """The estimate alone would miss a minimum that lies far off along a flat direction."""
        regularizer, spread = self.fold.regularizer, self.spread
        estimate = excess_estimate(centred, slope, spread, height)
        if regularizer.has_weights:
            size = jnp.linalg.norm(centred * spread) + jnp.sqrt(2 * self.fold.baseline.height)
            visible = jnp.abs(slope) - ROUNDINGS * epsilon(slope) * spread * size
            miss = jnp.maximum(visible[:-1], 0)
            l1, l2 = self.alpha * regularizer.l1, self.alpha * regularizer.l2
            reach = jnp.minimum(
                safe_divide(2 * height, l1, jnp.inf), safe_divide(miss, 2 * l2, jnp.inf)
            )
            return jnp.maximum(estimate, jnp.sum(miss * reach, where=l1 + l2 > 0))
        if self.data.loss._traits.least_squares:
            return estimate
        # A column that owes its spread to a few rows flattens once those are fitted.
        _, diagonal = self.data.X.means_and_mean_squares(jnp.abs(self.terms(params).curvature))
        now = jnp.append(jnp.sqrt(diagonal), 0)
        flattened = jnp.where(now > 0, jnp.minimum(now, spread), spread)
        return jnp.maximum(estimate, excess_estimate(centred, slope, flattened, height))
