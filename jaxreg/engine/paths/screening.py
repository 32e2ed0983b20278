"""Solve a path on the likely columns of a wide sparse matrix, and check it on all of them.

A round costs several numbers for every column of every lane, which would dwarf the products. So
the grid is taken in stretches, each through the usual rounds on a narrower matrix. A stretch is
solved again if any column that was left out should have come into use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, program, safe_divide, to_host
from jaxreg.design import Sparse
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.single_output import Point
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.paths.stopping import Stop
from jaxreg.engine.plan import FEWEST_SCREENED, Plan
from jaxreg.engine.window import Goal, open_window

MARGIN = 0.8  # A column is kept if it would come into use at this share of the least alpha.
# Each width compiles its own rounds, so widths double only once products are what costs.
DOUBLING_FROM = 8192


class Narrowed(NamedTuple):
    columns: np.ndarray
    batch: Batch


@dataclass(frozen=True)
class Screening:
    plan: Plan
    batch: Batch
    goal: Goal
    stop: Stop | None

    def run(self, start: Point, has_minimum: Array, on_progress: Callable[[int], None]) -> Lanes:
        plan, alphas = self.plan, np.asarray(self.goal.alphas)
        _, results = open_window(start, has_minimum, 1, plan.n_alphas)
        thresholds = to_host(_thresholds_at(self.batch.regularizer, start))
        status: AnyArray = np.where(to_host(has_minimum), Status.RUNNING, Status.NO_MINIMUM)[
            :, None
        ]
        last = Lanes(*to_host((start.coef, start.intercept, 0 * status, status)))
        narrowed, missed, spent = None, np.zeros(plan.p, bool), np.int32(0)
        # The first stretch is the short one, as its idle lanes cost least.
        done = -(-plan.n_alphas % plan.stretch)
        while done < plan.n_alphas and not self._has_stopped(results, done):
            own = alphas[:, np.maximum(done + np.arange(plan.stretch), 0)]
            needed = missed | last.coef.any((0, 1))
            narrowed = self._narrowed(narrowed, np.where(needed, np.inf, thresholds), own.min())
            found = self._solve(narrowed, own, last)
            found = found._replace(n_iter=to_host(found.n_iter) + spent)
            onward = _onward(own[0], alphas[0, min(done + 2 * plan.stretch, plan.n_alphas) - 1])
            results, *checked = _check(self.batch, own, narrowed, found, results, done, onward)
            foreseen, wanted = to_host(checked)
            missed |= wanted
            spent = found.n_iter * wanted.any()
            if wanted.any():
                last = _widened(found, narrowed, plan.p, slice(plan.window))
            else:
                last = _widened(found, narrowed, plan.p, slice(-1, None))
                thresholds, done = foreseen, done + plan.stretch
                on_progress(done)
        return results

    def _narrowed(self, last: Narrowed | None, thresholds: np.ndarray, alpha: float) -> Narrowed:
        """The last one, if it still has every likely column."""
        likely, p = np.flatnonzero(~(thresholds < MARGIN * alpha)), self.plan.p
        if last is not None and np.isin(likely, last.columns).all():
            return last
        width = FEWEST_SCREENED if last is None else len(last.columns)
        while width < len(likely):
            width *= 4 if width < DOUBLING_FROM else 2
        if 3 * width > 2 * p:
            return Narrowed(np.arange(p), self.batch)
        columns = np.sort(np.argpartition(thresholds, -width)[-width:])
        problem = self.batch.problem
        assert isinstance(problem.X, Sparse)
        problem = replace(problem, X=problem.X.narrowed(columns))
        return Narrowed(columns, Batch(problem, *_on_columns(self.batch[1:], columns)))

    def _solve(self, on: Narrowed, alphas: np.ndarray, last: Lanes) -> Lanes:
        plan = replace(self.plan, p=len(on.columns), n_alphas=alphas.shape[1])
        goal = self.goal._replace(regularizer=on.batch.regularizer, alphas=jax.device_put(alphas))
        start = _evaluate(on.batch, last.coef[..., on.columns], last.intercept)
        has_minimum = jax.device_put(last.status[:, 0] != Status.NO_MINIMUM)
        return Rounds(plan, on.batch, goal).run(start, has_minimum)[1]

    def _has_stopped(self, results: Lanes, done: int) -> bool:
        return self.stop is not None and self.stop.reached(to_host(results.coef), done)


def _onward(alphas: np.ndarray, next_least: float) -> float:
    """The way to `next_least` in steps like the last one, up to as many as a stretch has."""
    step = alphas[max(len(alphas) - 2, 0)] - alphas[-1]
    return float(min((alphas[-1] - next_least) / step, len(alphas))) if step > 0 else 0.0


def _widened(found: Lanes, on: Narrowed, p: int, lanes: slice) -> Lanes:
    """Some of the lanes, on the host and on all `p` columns."""
    found = jax.tree.map(lambda leaf: leaf[:, lanes], to_host(found))
    coef = np.zeros((*found.status.shape, p))
    coef[..., on.columns] = found.coef
    return found._replace(coef=coef)


def _thresholds(regularizer: Regularizer, gradient: Array) -> Float[Array, "lanes p"]:
    """The alpha below which each column would leave zero, if its gradient stayed as it is."""
    push = jax.vmap(regularizer.push)(gradient)
    return jnp.where(push > 0, push * safe_divide(1, regularizer.l1, jnp.inf)[None], 0)


@program()
def _thresholds_at(regularizer: Regularizer, point: Point) -> Float[Array, " p"]:
    return jax.vmap(_thresholds)(regularizer, point.gradient).max((0, 1))


@program()
def _on_columns(rest: tuple, columns: AnyArray) -> tuple:
    """All of a batch but its problem."""
    regularizer, mean, variance, baseline, null, has_minimum = rest
    null = null._replace(coef=null.coef[..., columns], gradient=null.gradient[..., columns])
    regularizer = jax.vmap(lambda own: own.take(columns))(regularizer)
    return regularizer, mean[:, columns], variance[:, columns], baseline, null, has_minimum


@program()
def _evaluate(batch: Batch, coef: AnyArray, intercept: AnyArray) -> Point:
    return batch.problem.evaluate(coef, intercept)


@program(donate_argnames="results")
def _check(
    batch: Batch,
    alphas: AnyArray,
    on: Narrowed,
    found: Lanes,
    results: Lanes,
    first: int,
    onward: float,
) -> tuple[Lanes, Array, Array]:
    """Store the lanes. Also gives the thresholds for the next stretch, and the columns missed.

    Those thresholds come from the last gradient, carried `onward` as it was changing.
    """
    p, columns = batch.mean.shape[1], on.columns
    places = first + jnp.arange(alphas.shape[1])

    def store(fold: Array, into: Array, new: Array) -> Array:
        return into.at[fold, places].set(new, mode="drop", wrap_negative_indices=False)

    def for_fold(fold: Array, state: tuple[Lanes, Array, Array]) -> tuple[Lanes, Array, Array]:
        results, thresholds, missed = state
        own, regularizer = jax.tree.map(lambda leaf: leaf[fold], (found, batch.regularizer))
        coef = jnp.zeros((len(places), p), own.coef.dtype).at[:, columns].set(own.coef)
        widened = own._replace(coef=coef)
        results = jax.tree.map(partial(store, fold), results, widened)
        if len(columns) == p:
            return results, thresholds, missed
        problem = on.batch.problem.only(fold)
        terms = jax.vmap(problem.terms)(problem.eta(own.coef, own.intercept)[:, None])
        gradient = batch.problem.X.transposed_times(terms.slope[:, 0])
        ahead = gradient[-1:] + onward * (gradient[-1:] - gradient[-2:][:1])
        by_lane, (foreseen,) = (_thresholds(regularizer, each) for each in (gradient, ahead))
        exceeds = (by_lane > alphas[fold, :, None]) & (own.status == Status.CONVERGED)[:, None]
        return results, jnp.fmax(thresholds, foreseen), missed | exceeds.any(0)

    empty = results, jnp.zeros_like(batch.mean[0]), jnp.zeros(p, bool)
    results, thresholds, missed = lax.fori_loop(0, len(found.status), for_fold, empty)
    return results, thresholds, missed.at[columns].set(False)
