"""Solve a path on the likely columns of a wide sparse matrix, and check it on all of them.

A round costs several numbers for every column of every lane, which would dwarf the products. So
the grid is taken in stretches, each through the usual rounds on the columns with

    |gradient_j| / l1_j >= 0.8 alpha,

for the stretch's least alpha and a gradient that is extrapolated to there (a form of the strong
rule; Tibshirani et al., 2012). A stretch is solved again if a column that was left out violates the
KKT conditions, `|gradient_j| <= alpha l1_j`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxreg._runtime import AnyArray, pick, program, safe_divide, to_host
from jaxreg.engine.objective.batch import Batch, Lanes, Status
from jaxreg.engine.objective.regularizer import Regularizer
from jaxreg.engine.objective.smooth import Point
from jaxreg.engine.paths.proximal_newton import Rounds
from jaxreg.engine.plan import WORKING_SETS
from jaxreg.engine.window import open_window

SCREENING_MARGIN = 0.8  # By timing: less keeps more columns, and more repeats more stretches.
# Each width compiles its own rounds, so widths double only once products are what costs.
DOUBLING_FROM = 8192  # By timing.


class Narrowed(NamedTuple):
    columns: np.ndarray
    batch: Batch


def screen(
    rounds: Rounds, start: Point, has_minimum: Array, on_progress: Callable[[int], None]
) -> Lanes:
    plan, batch, stop = rounds.plan, rounds.batch, rounds.stop
    alphas, length = np.asarray(rounds.goal.alphas), int(rounds.goal.length)
    stretch = min(plan.n_alphas, plan.window * (1 if plan.least_squares else 2))
    _, results = open_window(start, has_minimum, 1, plan.n_alphas)
    thresholds = to_host(_thresholds_at(batch.regularizer, start))
    status: AnyArray = np.where(to_host(has_minimum)[:, None], Status.RUNNING, Status.NO_MINIMUM)
    last = Lanes(*to_host((start.coef, start.intercept, 0 * status, status)))
    narrowed, missed, spent = None, np.zeros(plan.p, bool), np.int32(0)
    done = -(-length % stretch)  # The first stretch is the short one: idle lanes cost least.
    while done < length and not (stop and stop.reached(to_host(results.coef), done)):
        own = alphas[:, np.maximum(done + np.arange(stretch), 0)]
        needed = missed | last.coef.any((0, 1))
        narrowed = _narrowed(batch, narrowed, np.where(needed, np.inf, thresholds), own.min())
        found = _solve(rounds, narrowed, own, last)
        found = found._replace(n_iter=to_host(found.n_iter) + spent)
        onward = _onward(own[0], alphas[0, min(done + 2 * stretch, length) - 1])
        results, *checked = _check(batch, own, narrowed, found, results, done, onward)
        foreseen, wanted = to_host(checked)
        missed |= wanted
        spent = found.n_iter * wanted.any()
        if wanted.any():
            last = _widened(found, narrowed, plan.p, slice(plan.window))
        else:
            last = _widened(found, narrowed, plan.p, slice(-1, None))
            thresholds, done = foreseen, done + stretch
            on_progress(done)
    return results


def _narrowed(
    batch: Batch, last: Narrowed | None, thresholds: np.ndarray, alpha: float
) -> Narrowed:
    """The last one, if it still has every likely column."""
    likely, p = np.flatnonzero(~(thresholds < SCREENING_MARGIN * alpha)), len(thresholds)
    if last is not None and np.isin(likely, last.columns).all():
        return last
    width = WORKING_SETS[0] if last is None else len(last.columns)
    while width < len(likely):
        width *= 4 if width < DOUBLING_FROM else 2
    if 3 * width > 2 * p:
        return Narrowed(np.arange(p), batch)
    columns = np.sort(np.argpartition(thresholds, -width)[-width:])
    problem = replace(batch.problem, X=batch.problem.X.narrowed(columns))
    return Narrowed(columns, Batch(problem, *_on_columns(batch[1:], columns)))


def _solve(rounds: Rounds, on: Narrowed, alphas: np.ndarray, last: Lanes) -> Lanes:
    plan = replace(rounds.plan, p=len(on.columns), n_alphas=alphas.shape[1])
    grid, length = jax.device_put((alphas, np.int32(plan.n_alphas)))
    goal = rounds.goal._replace(regularizer=on.batch.regularizer, alphas=grid, length=length)
    start = _evaluate(on.batch, last.coef[..., on.columns], last.intercept)
    has_minimum = jax.device_put(last.status[:, 0] != Status.NO_MINIMUM)
    return Rounds(plan, on.batch, goal, None, None).run(start, has_minimum)[1]


def _onward(alphas: np.ndarray, next_least: float) -> float:
    """The way to `next_least` in steps like the last one, up to as many as a stretch has."""
    step = alphas[max(len(alphas) - 2, 0)] - alphas[-1]
    return float(min((alphas[-1] - next_least) / step, len(alphas))) if step > 0 else 0.0


def _widened(found: Lanes, on: Narrowed, p: int, lanes: slice) -> Lanes:
    """Some of the lanes, on the host and on all `p` columns."""
    found = pick(to_host(found), np.s_[:, lanes])
    coef = np.zeros((*found.status.shape, p))
    coef[..., on.columns] = found.coef
    return found._replace(coef=coef)


def _thresholds(regularizer: Any, gradient: Array) -> Float[Array, "lanes p"]:
    """The alpha below which each column would leave zero, if its gradient stayed as it is."""
    slope = jax.vmap(regularizer.entry_slope)(gradient)
    return jnp.where(slope > 0, slope * safe_divide(1, regularizer.l1, jnp.inf)[None], 0)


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


@program(donate="results")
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
        own, regularizer = pick((found, batch.regularizer), fold)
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
        foreseen = jnp.where(own.status[-1] == Status.NO_MINIMUM, 0, foreseen)
        return results, jnp.fmax(thresholds, foreseen), missed | exceeds.any(0)

    empty = results, jnp.zeros_like(batch.mean[0]), jnp.zeros(p, bool)
    results, thresholds, missed = lax.fori_loop(0, len(found.status), for_fold, empty)
    return results, thresholds, missed.at[columns].set(False)
