"""Solve every path of a call: each penalty, each target and each fold."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxreg._jax import namespace
from jaxreg.axes import place, stack, stack_fits
from jaxreg.inputs.request import Request
from jaxreg.relaxing import relax
from jaxreg.sharing.sweep import SharedSweep
from jaxreg.sweep_types import Folds, Paths, Scorer
from jaxreg.sweeping import check_init, sweep, to_fit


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
    for index, request in enumerate(requests):
        request = _with_own_init(request, index, len(requests))
        request = request.without_warnings() if index else request

        def report_own(done: int, before: int = index * each) -> None:
            report(before + done)

        yield from _solve_targets(request, gammas, report_own, folds, scorer)


def count_fits(requests: list[Request], folds: Folds | None = None) -> int:
    n_paths = 1 + (len(folds) if folds else 0)
    return len(requests) * len(requests[0].targets) * n_paths * requests[0].grid.size


def _with_own_init(request: Request, index: int, n_penalties: int) -> Request:
    init = request.options.init
    if init is None or not init._has_penalties or len(init) != n_penalties:
        return request
    return replace(request, options=replace(request.options, init=init[index]))


def _solve_targets(
    request: Request,
    gammas: np.ndarray | None,
    report: Callable[[int], None],
    folds: Folds | None,
    scorer: Scorer | None,
) -> list[Paths]:
    """For each gamma. Targets share their work where they can, and the rest go one by one."""
    given = gammas, report, folds, scorer
    shared = SharedSweep.if_suitable(request, folds, scorer) if gammas is None else None
    paths = None if shared is None else shared.run(report)
    request = request if shared is None else request.without_warnings()
    if shared is None or paths is None:
        by_target = [_solve_target(request, index, *given) for index in range(len(request.targets))]
        return [_stack_targets(parts) for parts in zip(*by_target, strict=True)]
    for index in np.flatnonzero(~shared.solved):
        (own,) = _solve_target(request, int(index), *given)
        for axis, whole, part in zip((1, 1, 0, 2), paths, own, strict=True):
            place(whole, (slice(None),) * axis + (index,), part)
    return [paths]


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
        del solved, blends
    scores = jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *scores)
    return [Paths(*found, own) for found, own in zip(on_all_rows, scores, strict=True)]


def _stack_targets(parts: tuple[Paths, ...]) -> Paths:
    fits, statuses, stops, scores = zip(*parts, strict=True)
    return Paths(stack_fits(fits, 1), stack(statuses, 1), stack(stops, 0), stack(scores, 2))
