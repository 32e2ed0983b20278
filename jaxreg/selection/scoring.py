"""Score each fold's path on the rows that it held out."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, Shaped

from jaxreg._runtime import AnyArray, dot, is_concrete, namespace, program, to_host
from jaxreg.design import Design
from jaxreg.engine import budgets
from jaxreg.engine.objective.batch import Lanes, Status, Task, smooth_of
from jaxreg.engine.objective.coupled import CoupledRows
from jaxreg.engine.paths.many_targets.base import Coordinates
from jaxreg.inputs.model import check_classes_for, check_metric_shape
from jaxreg.inputs.placement import check_fits_in_memory, pad, rows_to_device, to_device
from jaxreg.inputs.sharding import gather
from jaxreg.losses import Cox
from jaxreg.metrics import Metric, Named, Several, at, is_mean_over_rows, needs_both_classes, score
from jaxreg.selection.splits import Splits
from jaxreg.sweep.blocks import SolvedBlock
from jaxreg.sweep.groups import Solved
from jaxreg.sweep.request import Request


class Scores(NamedTuple):
    """What is kept of the folds' fits, each with the axes `(folds, alphas)`."""

    status: AnyArray
    errors: AnyArray  # With a further axis of metrics.
    eta: AnyArray | None  # With a further axis of held-out rows.


class TestRows(NamedTuple):
    rows: Int[Array, "folds m"]
    weights: Float[Array, "folds m"]  # Zero in the padding.


@program(static=("metric", "keep", "whole_rows", "lanes_at_once"), once=True)
def score_folds(
    X: Design,
    y: Array,
    offset: Array,
    lanes: Lanes,
    width: Array | None,
    test: TestRows,
    metric: Several,
    keep: bool,
    whole_rows: bool,
    lanes_at_once: int,
) -> tuple[Float[Array, "folds lanes metrics"], Float[Array, "folds lanes m"] | None]:
    """Errors, and if `keep` the held-out `eta`. With `whole_rows` the metric sees every row."""
    metric = metric.at(width)

    def for_fold(fold: tuple[Array, Array, TestRows]) -> tuple[Array, Array | None]:
        coef, intercept, (rows, weights) = fold
        times, own_offset = X.on_rows(rows), offset[..., rows]
        # Under a trace a fold may be empty. Its NaN must not reach the others' derivatives.
        weights = jnp.where(empty := ~weights.any(), 1, weights)

        def for_lane(lane: tuple[Array, Array]) -> tuple[Array, Array | None]:
            eta = times(lane[0]) + lane[1][..., None] + own_offset
            if whole_rows:
                all_weights = jnp.zeros(X.shape[0], y.dtype).at[rows].add(weights)
                error = metric.score(jnp.zeros_like(y).at[..., rows].set(eta), y, all_weights)
            else:
                error = metric.score(eta, y[..., rows], weights)
            return jnp.where(empty, jnp.nan, error), eta if keep else None

        return lax.map(for_lane, (coef, intercept), batch_size=lanes_at_once)

    return lax.map(for_fold, (lanes.coef, lanes.intercept, test))


@program(static=("metric", "keep", "lanes_at_once"), once=True)
def score_coupled(
    task: Task,
    weights: Array,
    y: Array,
    origin: tuple[Array, Array],
    lanes: Lanes,
    test: TestRows,
    metric: Several,
    keep: bool,
    lanes_at_once: int,
) -> tuple[Float[Array, "folds lanes metrics"], Float[Array, "folds lanes m"] | None]:
    """As `score_folds`, with the estimates that the loss takes from each fold's training rows.

    A few rows have too small risk sets of their own. So Cox's deviance is what they add to that of
    the training rows (Verweij and van Houwelingen, 1993).
    """
    problem = cast(CoupledRows, smooth_of(task, weights))

    def for_fold(given: tuple[Array, Array, Array, TestRows]) -> tuple[Array, Array | None]:
        fold, coef, intercept, (rows, held_out) = given
        held_out = jnp.where(empty := ~held_out.any(), 1, held_out)

        def error(own: Metric, eta: Array) -> Array:
            if not isinstance(loss := task.loss, Cox):
                return score(at(own, problem.estimates(fold, eta)), eta[rows], y[rows], held_out)
            if own != Named("deviance", loss):
                return score(own, eta[rows], y[:, rows], held_out)
            both = weights[fold].at[rows].add(held_out), weights[fold]
            with_them, without = (loss._by_row(eta, task.y, own).sum() for own in both)
            return 2 * (with_them - without) / held_out.sum()

        def for_lane(lane: tuple[Array, Array]) -> tuple[Array, Array | None]:
            eta = problem.eta(*lane)
            errors = jnp.stack([error(own, eta) for own in metric.each])
            if task.loss._traits.shift_free:  # As `X w + offset`, without the centring.
                eta += dot(origin[0], lane[0]) - origin[1] - lane[1]
            return jnp.where(empty, jnp.nan, errors), eta[rows] if keep else None

        return lax.map(for_lane, (coef, intercept), batch_size=lanes_at_once)

    return lax.map(for_fold, (jnp.arange(len(weights)), lanes.coef, lanes.intercept, test))


@program(static=("metric", "traced"))
def score_in_one_pass(
    X: Design,
    y: Array,
    offset: Array,
    lanes: Lanes,
    width: Array | None,
    weight: Float[Array, " n"],
    test_counts: Shaped[Array, "folds n"],
    metric: Several,
    traced: bool,
) -> Float[Array, "folds lanes metrics"]:
    """The errors of `score_folds`, for a metric that is a mean over rows. No row is moved."""
    metric = metric.at(width)

    def for_block(part: Design, weight: Array, counts: Array, *by_row: Array) -> Any:
        def for_fold(fold: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            coef, intercept, own = fold

            def sums(rows: Design, weights: Array, y: Array, offset: Array) -> tuple[Array, Array]:
                eta = rows.times(coef) + intercept[..., None] + offset[None]
                errors, total = (
                    jax.vmap(lambda eta: metric.score(eta, y, weights))(eta),
                    weights.sum(),
                )
                return jnp.where(total > 0, errors * total, 0), total

            if traced:  # A loop of unknown length has no reverse derivative.
                return sums(part, weight * own, *by_row)
            return part.sum_over_live_rows(sums, weight * own, *by_row)

        return lax.map(for_fold, (lanes.coef, lanes.intercept, counts))

    size = lanes.intercept[0].size
    errors, totals = X.sum_over_rows(for_block, weight, test_counts, y, offset, width=size)
    return errors / totals[:, None, None]


def score_held_out(solved: Solved | SolvedBlock, metric: Several, keep: bool) -> Scores:
    """With the axes `(folds, alphas)`, or for a block `(alphas, targets)`."""
    if isinstance(solved, Solved):
        return _score_batch(solved, metric, keep)
    request, splits, targets = solved.group.request, solved.group.folds, solved.targets
    own, responses = splits.test_rows[solved.path - 1], request.targets.responses
    rows = pad(own, _padded_size(request, splits))
    weights = pad(request.weight[own] * splits.is_test[solved.path - 1], len(rows), 0)
    given = (
        responses.y[np.ix_(targets, rows)],
        responses.level[targets],
        request.offset[rows],
        weights,
    )
    fits = (
        (features := solved.factor.features(rows)),
        solved.found.coordinates,
        solved.found.intercept,
    )
    at_once = budgets.alphas_per_pass(request.plan, len(targets), sum(features.shape))
    errors, eta = to_host(score_targets(*fits, *given, metric, keep, at_once))
    status = np.full(errors.shape[:-1], Status.CONVERGED, np.int32)
    return Scores(status, errors, None if eta is None else eta[..., : len(own)])


@program(static=("metric", "keep", "alphas_at_once"))
def score_targets(
    features: Float[Array, "m r"],
    coordinates: Coordinates,
    intercept: Float[Array, " targets"],
    y: Float[Array, "targets m"],
    level: Float[Array, " targets"],
    offset: Float[Array, " m"],
    weights: Float[Array, " m"],
    metric: Several,
    keep: bool,
    alphas_at_once: int,
) -> tuple[Float[Array, "alphas targets metrics"], Float[Array, "alphas targets m"] | None]:
    """As `score_folds`, for one fold of a block of targets."""

    def for_alpha(own: Array) -> tuple[Array, Array | None]:
        eta = dot(own * coordinates.common, features.T) + intercept[:, None]
        eta += level[:, None] + offset[None]
        errors = jax.vmap(lambda eta, y: metric.score(eta, y, weights))(eta, y)
        return jnp.asarray(errors, eta.dtype), eta if keep else None

    return lax.map(for_alpha, coordinates.by_alpha, batch_size=alphas_at_once)


def _padded_size(request: Request, splits: Splits) -> int:
    """Held-out rows are padded as the rows of `X` were, so that similar calls share programs."""
    return max(splits.test_rows.shape[1], -(-request.plan.n // len(splits)))


def check_scoring(
    request: Request, splits: Splits, metric: Several, keep: bool, n_models: int = 1
) -> None:
    """Raise now whatever would otherwise go wrong only after the folds were fitted."""
    n_rows, n_lanes = request.shape[0], n_models * request.grid.size * len(request.targets)
    n_scored = n_rows if request.whole_rows else splits.test_rows.shape[1]
    for own in metric.each:
        check_metric_shape(own, n_scored, request.outputs, request.loss)
    n_numbers = (len(splits) * len(metric.each) + keep * n_rows * (request.outputs or 1)) * n_lanes
    check_fits_in_memory("the held-out results", n_numbers, "alphas or folds")
    weights, by_target = splits.test_weights(request.weight), request.targets.responses.y
    if Named("concordance", request.loss) in metric.each and is_concrete(
        by_target, weights, splits.test_rows
    ):
        events = np.any(weights * by_target[0, 0][splits.test_rows] > 0, -1)
        if not events.all():
            raise ValueError(
                f"metric 'concordance' needs an event, but held-out fold {events.argmin()} has "
                "none. Pass fewer folds, or use metric='deviance'."
            )
    for own in filter(needs_both_classes, metric.each):
        for y in (
            by_target.reshape(-1, n_rows)
            if is_concrete(by_target, weights, splits.test_rows)
            else ()
        ):
            check_classes_for(own, y[splits.test_rows], weights, "held-out fold {}")


def _score_batch(solved: Solved, metric: Several, keep: bool) -> Scores:
    """For the folds among a batch of paths, with alphas in the user's order."""
    group, request, target = solved.group, solved.group.request, solved.target
    plan, container, splits = group.plan, request.container, group.folds
    # The path on all rows and any padding are scored too, so that batches share one program.
    folds = np.clip(solved.paths.start - 1 + np.arange(len(solved.lanes.coef)), 0, len(splits) - 1)
    n_test, size = splits.test_rows.shape[1], _padded_size(request, splits)
    lanes = solved.fitted._replace(history=None)  # Each length of it would compile anew.

    def beside_X(by_row: AnyArray, fill: float | None = None) -> Array:
        return rows_to_device(by_row, plan.n, container, fill)

    given = target.task.X, beside_X(target.y), beside_X(target.level + request.offset)
    given = *given, lanes, group.width
    if plan.costs.rows_apart and all(map(is_mean_over_rows, metric.each)) and not keep:
        counts = [splits.test_counts(fold, request.shape[0]) for fold in folds]
        by_row = beside_X(request.weight, 0), beside_X(namespace(counts).stack(counts), 0)
        errors, eta = score_in_one_pass(*given, *by_row, metric, container.traced), None
    else:
        rows, weights = splits.test_rows[folds], splits.test_weights(request.weight)[folds]
        rows = rows if container.layout is None else container.layout.slots[rows]
        test = to_device(TestRows(pad(rows, size), pad(weights, size, 0)), container)
        at_once = budgets.lanes_per_pass(plan)
        if plan.coupled:
            origin = to_device((pad(request.centre, plan.p, 0), target.level), container)
            own = solved.task, solved.weights, given[1], origin, lanes, test
            errors, eta = score_coupled(*own, metric, keep, at_once)
        else:
            errors, eta = score_folds(*given, test, metric, keep, request.whole_rows, at_once)
    scores = Scores(lanes.status, errors, eta)
    scores = scores if container.traced else jax.tree.map(gather, scores)
    wanted = slice(1 if solved.paths.start == 0 else 0, len(solved.paths))
    scores = jax.tree.map(lambda leaf: leaf[wanted][:, group.restore], scores)
    return scores._replace(eta=None if scores.eta is None else scores.eta[..., :n_test])


def out_of_fold(splits: Splits, eta: AnyArray, n_rows: int) -> AnyArray:
    """From `(folds, ..., held-out rows)` to `(..., rows)`, averaging over repeats."""
    xp = namespace(eta, splits.test_rows, splits.is_test)
    rows, counted = splits.test_rows.reshape(-1), splits.is_test.reshape(-1)
    length = {"minlength": n_rows} if xp is np else {"length": n_rows}

    def sum_by_row(values: AnyArray) -> AnyArray:
        return xp.bincount(rows, xp.where(counted, values, 0), **length)

    by_alpha = xp.moveaxis(eta, 0, -2).reshape(-1, rows.size)
    sums = xp.apply_along_axis(sum_by_row, 1, by_alpha)
    counts = sum_by_row(xp.ones_like(by_alpha[0]))[None]
    means = xp.where(counts > 0, sums / xp.maximum(counts, 1), np.nan)
    return means.reshape(*eta.shape[1:-1], n_rows)
