"""Solve every path of a call: each penalty, each target, each study and each fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._runtime import T, namespace
from jaxreg.engine.plan import Kind
from jaxreg.sweep.axes import place, stack, stack_fits
from jaxreg.sweep.blocks import SharedSweep
from jaxreg.sweep.driver import sweep_studies
from jaxreg.sweep.fits import check_init, to_fit
from jaxreg.sweep.groups import Paths, Study
from jaxreg.sweep.relaxation import relax
from jaxreg.sweep.request import Request
from jaxreg.sweep.sharing import route_for

Report = Callable[[int], None]  # Is told the number of fits done so far.


def solve_paths(
    requests: list[Request], gammas: np.ndarray | None, studies: list[Study], report: Report
) -> list[list[Paths]]:
    """For each study, the paths of each penalty or gamma."""
    check_init(requests[0])
    each, found = count_fits(requests[:1], studies), [[] for _ in studies]
    for index, request in enumerate(requests):
        request = _with_own_init(request, index, len(requests))
        request = request.without_warnings() if index else request
        by_study = _solve_targets(request, gammas, studies, _after(index * each, report))
        for so_far, paths in zip(found, by_study, strict=True):
            so_far.extend(paths)
    return found


def count_fits(requests: list[Request], studies: list[Study]) -> int:
    n_paths = sum(study.n_paths for study in studies)
    return len(requests) * len(requests[0].targets) * n_paths * requests[0].grid.size


def _after(before: int, report: Report) -> Report:
    return lambda done: report(before + done)


def _with_own_init(request: Request, index: int, n_penalties: int) -> Request:
    init = request.options.init
    if init is None or not init._has_penalties or len(init) != n_penalties:
        return request
    return replace(request, options=replace(request.options, init=init[index]))


def _solve_targets(
    request: Request, gammas: np.ndarray | None, studies: list[Study], report: Report
) -> list[list[Paths]]:
    """For each study, then each gamma. Targets share their work where they can."""
    asked = [study.asked_by(request) for study in studies]
    if gammas is not None or not any(map(route_for, asked)):
        return _one_by_one(request, gammas, studies, report)
    before = (count_fits([request], studies[:index]) for index in range(len(studies)))
    return [
        _sharing_work(own, study, _after(done, report))
        for own, study, done in zip(asked, studies, before, strict=True)
    ]


def _sharing_work(request: Request, study: Study, report: Report) -> list[Paths]:
    """Any target that the shared route leaves unsolved goes through the rounds on its own."""
    shared = SharedSweep.if_suitable(request, study)
    paths = None if shared is None else shared.run(report)
    request = request if shared is None else request.without_warnings()
    if shared is None or paths is None:
        return _one_by_one(request, None, [study], report)[0]
    for index in np.flatnonzero(~shared.solved):
        ((own,),) = _solve_target(request, int(index), None, [study], report)
        for axis, whole, part in zip((1, 1, 0, 2), paths, own, strict=True):
            place(whole, (slice(None),) * axis + (index,), part)
    return [paths]


def _one_by_one(
    request: Request, gammas: np.ndarray | None, studies: list[Study], report: Report
) -> list[list[Paths]]:
    given = gammas, studies, report
    if request.plan.traced and len(request.targets) > 1:
        return _in_one_program(request, studies, report)
    by_target = [_solve_target(request, index, *given) for index in range(len(request.targets))]
    return [
        [_stack_targets(parts) for parts in zip(*of_study, strict=True)]
        for of_study in zip(*by_target, strict=True)
    ]


def _in_one_program(request: Request, studies: list[Study], report: Report) -> list[list[Paths]]:
    """Under a trace. Side by side where targets can share a factorization, or else in a loop."""
    plan, init, n_targets = request.plan, request.options.init, len(request.targets)
    has_own = init is not None and init._has_targets and init.alpha.shape[-1] == n_targets

    def for_target(given: tuple[Any, ...]) -> list[list[Paths]]:
        index, *arrays = given
        options = replace(request.options, init=init[..., index] if init and has_own else init)
        own = replace(request, targets=request.targets.only(*arrays), options=options)
        return _solve_target(own, 0, None, studies, report)

    by_target = jax.tree.map(jnp.asarray, (np.arange(n_targets), *request.targets.by_target()))
    shares = plan.least_squares and plan.kind == Kind.RIDGE and plan.n_alphas == 1
    found = jax.vmap(for_target)(by_target) if shares else lax.map(for_target, by_target)

    def in_place(paths: Paths) -> Paths:
        places = zip(paths, (1, 1, 0, 2), strict=True)
        return Paths(*(jax.tree.map(partial(_from_first, to), part) for part, to in places))

    return [[in_place(paths) for paths in of_study] for of_study in found]


def _from_first(axis: int, leaf: Array) -> Array:
    return jnp.moveaxis(leaf, 0, axis)


def _solve_target(
    request: Request, index: int, gammas: np.ndarray | None, studies: list[Study], report: Report
) -> list[list[Paths]]:
    """For each study, then each gamma."""
    target, on_all_rows, scores = request.targets[index], [], [[] for _ in studies]
    for which, solved in sweep_studies(request, index, studies, report):
        own, scorer = studies[which].asked_by(request), studies[which].scorer
        blends = relax(own, solved, gammas)
        if solved.paths.start == 0:
            fits = [to_fit(own, target, blend) for blend in blends]
            on_all_rows.append([Paths(fit, status, solved.stopped, None) for fit, status in fits])
        scores[which].append([scorer and scorer.of_batch(own, target, blend) for blend in blends])
        del solved, blends
    return [
        [fit._replace(scores=own) for fit, own in zip(fits, _concatenated(batches), strict=True)]
        for fits, batches in zip(on_all_rows, scores, strict=True)
    ]


def _concatenated(parts: list[T]) -> T:
    return jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *parts)


def _stack_targets(parts: tuple[Paths, ...]) -> Paths:
    fits, statuses, stops, scores = zip(*parts, strict=True)
    return Paths(stack_fits(fits, 1), stack(statuses, 1), stack(stops, 0), stack(scores, 2))
