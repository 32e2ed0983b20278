"""Solve every path of a call: each penalty, each target and each fold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxreg._jax import AnyArray, namespace
from jaxreg.axes import stack, stack_fits
from jaxreg.inputs.request import Request
from jaxreg.inputs.targets import Target
from jaxreg.relaxing import relax
from jaxreg.results import Fit
from jaxreg.sweeping import Folds, Solved, check_init, sweep, to_fit


class Scorer(Protocol):
    """Reduces the folds' fits to what is kept of them: a pytree with the axes `(folds, alphas)`."""

    def of_batch(self, request: Request, target: Target, solved: Solved) -> Any: ...


class Paths(NamedTuple):
    """Those of one penalty, or one gamma. `targets` is absent from those of one target."""

    fit: Fit  # To all rows: `(alphas, targets)`.
    status: AnyArray
    stopped: AnyArray  # For each target: `max_features` ended its path.
    scores: Any  # `(folds, alphas, targets)`; None without folds.


def solve_paths(
    requests: list[Request],
    gammas: np.ndarray | None,
    report: Callable[[int], None],
    folds: Folds | None = None,
    scorer: Scorer | None = None,
) -> Iterator[Paths]:
    """For each penalty or gamma in turn. `report` is told the number of fits done so far."""
    check_init(requests[0])
    each = count_fits(requests[:1], folds)
    for place, request in enumerate(requests):
        request = _with_own_init(request, place, len(requests))
        request = request.without_warnings() if place else request

        def report_own(done: int, before: int = place * each) -> None:
            report(before + done)

        by_target = [
            _solve_target(request, index, gammas, report_own, folds, scorer)
            for index in range(len(request.targets))
        ]
        for parts in zip(*by_target, strict=True):
            yield _stack_targets(parts)


def count_fits(requests: list[Request], folds: Folds | None = None) -> int:
    n_paths = 1 + (len(folds) if folds else 0)
    return len(requests) * len(requests[0].targets) * n_paths * requests[0].grid.size


def _with_own_init(request: Request, place: int, n_penalties: int) -> Request:
    init = request.options.init
    if init is None or not init._has_penalties or len(init) != n_penalties:
        return request
    return replace(request, options=replace(request.options, init=init[place]))


def _solve_target(
    request: Request,
    index: int,
    gammas: np.ndarray | None,
    report: Callable[[int], None],
    folds: Folds | None,
    scorer: Scorer | None,
) -> list[Paths]:
    """For each gamma."""
    target, on_all_rows, scores = request.targets[index], [], []
    for solved in sweep(request, index, folds, report):
        blends = relax(request, solved, gammas)
        if solved.paths.start == 0:
            on_all_rows = [(*to_fit(request, target, blend), solved.stopped) for blend in blends]
        scores.append([scorer and scorer.of_batch(request, target, blend) for blend in blends])
    scores = jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *scores)
    return [Paths(*found, own) for found, own in zip(on_all_rows, scores, strict=True)]


def _stack_targets(parts: tuple[Paths, ...]) -> Paths:
    fits, statuses, stops, scores = zip(*parts, strict=True)
    return Paths(stack_fits(fits, 1), stack(statuses, 1), stack(stops, 0), stack(scores, 2))
