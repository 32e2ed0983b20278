"""A permutation test of a cross-validated error (Ojala and Garriga, 2010), with `y`s as lanes.

    p = (1 + permutations whose least error is no greater than the data's) / (1 + permutations)

That is exact if every permutation is treated just as the data is. So each has its own grid and
chooses its own alpha, and where the folds were balanced by `y`, rows move only within their fold.
"""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg._runtime import even_share, padded_rows
from jaxreg._runtime.settings import lenient
from jaxreg.inputs.container import Container
from jaxreg.inputs.frames import check_rows_agree
from jaxreg.inputs.grid import check_count, is_count, many_alphas
from jaxreg.inputs.model import as_metrics, check_one
from jaxreg.inputs.responses.survival import of_spells
from jaxreg.losses.risk_sets import Spell
from jaxreg.results import PermutationTest
from jaxreg.selection.choice import TIE_IN_EPSILONS
from jaxreg.selection.cross_validation import cross_validate, for_metric, splits_for
from jaxreg.selection.folds import Scheme, group_numbers, is_loo, strata
from jaxreg.selection.scoring import check_scoring, score_held_out
from jaxreg.selection.shuffling import as_seed, independent_seeds
from jaxreg.selection.splits import Splits
from jaxreg.selection.std_error import mean_over_folds
from jaxreg.sweep import reporting
from jaxreg.sweep.collect import collect
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import Request, prepare_each

PERMUTED_NUMBERS = 2**24  # In the paths and the `y` of the permutations that are held at once.


@lenient()
def permutation_test(
    X: Any, y: Any, alphas: Any = 100, *, permutations: int = 200, **keywords: Any
) -> PermutationTest:
    """The chance of so low a cross-validated error if `X` said nothing of `y`.

    Args:
        permutations: How many. The p-value is at least one over one more than this.

    The other arguments are those of `cross_validate`, with one loss and one metric. A row's weight
    and offset move with its `y`. With `groups`, rows move within their group, or if each group has
    one `y`, whole groups trade theirs. It does not work under `jit`.
    """
    call = inspect.signature(cross_validate).bind(X, y, **keywords)
    call.apply_defaults()
    given, container = call.arguments, Container.of(X)
    _check_call(given, container, permutations)
    check_rows_agree(X, y=y, folds=given["folds"], groups=given["groups"])
    with container.scope():
        grid = many_alphas(alphas, given["alpha_ratio"])
        first = prepare_each(X, y, grid, Options.of(given), container)[0]
        if first.has_targets:
            raise ValueError("y has an axis of targets. Test one at a time.")
        n, values = first.shape[0], first.targets[0].y
        scheme = for_metric(Scheme(group_numbers(given["groups"], n)), given["metric"], values)
        splits = splits_for(first, X, y, given["folds"], given["seed"], scheme, given["groups"])
        seeds = independent_seeds(as_seed(given["seed"]), permutations)
        shuffle = _Shuffle(first, splits, scheme.groups)
        errors, statuses = [], []
        with reporting.progress_bar(given["progress"], permutations + 1) as report:
            for orders in shuffle.in_blocks(seeds, _at_once(first, permutations + 1)):
                options = replace(first.options, progress=False)
                if errors:
                    options = replace(options, standardize=bool(options.standardize))
                requests = _permuted(first, X, orders, options)
                least, status = _least_errors(requests, splits, given["metric"])
                errors.append(least)
                statuses.append(status)
                report(len(orders))
        reporting.warn_if_unconverged(np.concatenate(statuses))
        error, null = np.split(np.concatenate(errors)[: permutations + 1], [1])
        if not np.isfinite(error[0]):
            raise ValueError("The held-out error is not finite. Run cross_validate to see why.")
        tied = error + TIE_IN_EPSILONS * np.finfo(float).eps * np.abs(error)
        p_value = (1 + np.sum(~(null > tied))) / (1 + permutations)
        return container.deliver(PermutationTest(np.float64(p_value), error[0], null))


class _Shuffle:
    """*Units* trade places with others of their *cell*. A unit is a row, or a whole group."""

    def __init__(self, request: Request, splits: Splits, groups: np.ndarray | None) -> None:
        self.live, traits = np.flatnonzero(request.weight), request.loss._traits
        y, self.n_rows = request.targets[0].y, request.shape[0]
        self.units, cells = np.arange(len(self.live)), np.zeros(len(self.live), int)
        balanced = traits.has_many_labels or len(np.unique(strata(y, False)[self.live])) <= 2
        if balanced and splits.fold_of is None:
            raise ValueError(
                "y holds classes, and these folds overlap or leave rows out, so permutations "
                "cannot keep their balance. Pass folds as a count, or as an id for each row."
            )
        if groups is not None:
            _, leads, numbers = np.unique(groups[self.live], return_index=True, return_inverse=True)
            own = y[..., self.live]
            if not np.array_equal(own, own[..., leads[numbers]]):
                self.leads = self.live
                self.cells = _within_strata(numbers, own, request)
                return
            self.units = numbers
        self.leads = self.live[np.unique(self.units, return_index=True)[1]]
        self.cells = cells[: len(self.leads)]
        if balanced and len(splits) < len(self.leads):
            self.cells = np.asarray(splits.fold_of)[self.leads]
        self.cells = _within_strata(self.cells, y[..., self.leads], request)

    def order(self, seed: int | None) -> np.ndarray:
        """For each row, the one whose `y` it takes. Without a seed that is its own."""
        order = np.arange(self.n_rows)
        if seed is not None:
            tickets = np.random.default_rng(seed).random(len(self.cells))
            sources, shuffled = self.leads.copy(), np.lexsort((tickets, self.cells))
            sources[np.argsort(self.cells, kind="stable")] = self.leads[shuffled]
            order[self.live] = sources[self.units]
        return order

    def in_blocks(self, seeds: list[int], size: int) -> Iterator[np.ndarray]:
        """The data as it is comes first. The last block is filled up with repeats."""
        every = [None, *seeds]
        for block in padded_rows(len(every), size):
            yield np.array([self.order(every[k]) for k in block])


def _within_strata(cells: np.ndarray, y: np.ndarray, request: Request) -> np.ndarray:
    """A stratified Cox model compares only the rows of one stratum."""
    if not request.loss._traits.survival:
        return cells
    return cells + (cells.max() + 1) * Spell(*y).stratum.astype(int)


def _at_once(request: Request, count: int) -> int:
    """Targets share their weights and offsets, so only a bare `y` can be one."""
    options, alike = request.options, np.ptp(request.weight[request.weight > 0]) == 0
    bare = alike and not np.ptp(request.offset) and options.class_weight is None
    if not bare or request.outputs or request.plan.coupled or options.init is not None:
        return 1
    n, p = request.shape
    return even_share(count, PERMUTED_NUMBERS // (n + request.grid.size * p))


def _permuted(first: Request, X: Any, orders: np.ndarray, options: Options) -> list[Request]:
    y = first.targets[0].y
    if len(orders) > 1:
        y, offset = y[orders].T, first.offset
    else:
        y, offset = y[..., orders[0]].T, first.offset[..., orders[0]].T
        y = of_spells(y.T) if first.loss._traits.survival else y
        options = replace(options, sample_weight=first.weight[orders[0]])
        if first.class_weights is not None and first.class_weights.given != "balanced":
            options = replace(options, class_weight=dict(enumerate(first.class_weights.factors)))
    return prepare_each(X, y, first.grid, replace(options, offset=offset), first.container)


def _least_errors(requests: list[Request], splits: Splits, metric: Any) -> tuple[Any, np.ndarray]:
    """For each target, over every penalty, gamma and alpha. Also the status of every fit."""
    first = requests[0]
    measure = as_metrics(metric, first.loss, first.outputs)
    check_scoring(first, splits, measure, False)
    (found,) = collect(
        requests, [(first.weight, splits)], lambda own: score_held_out(own, measure, False)
    )
    errors = np.concatenate([paths.scores.errors[..., 0] for paths in found], 1)
    mean = mean_over_folds(errors, splits.test_weights(first.weight).sum(1))
    return np.fmin.reduce(mean), np.concatenate([paths.scores.status.ravel() for paths in found])


def _check_call(given: dict[str, Any], container: Container, permutations: Any) -> None:
    if container.traced:
        raise TypeError("permutation_test does not work under jit, vmap or grad. Call it plainly.")
    if not is_count(permutations) or permutations < 1:
        raise ValueError(f"permutations is {permutations!r}. Give a whole number, such as 200.")
    check_count("permutations", permutations)
    check_one(loss=given["loss"], metric=given["metric"])
    each_row = is_loo(given["folds"]) and given["groups"] is None
    if given["repeats"] != 1 or given["keep"] or each_row:
        raise ValueError(
            "permutation_test takes no repeats, keep or folds='loo'. Drop them, and pass folds as "
            "a count."
        )
