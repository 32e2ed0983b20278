"""Run the driver for each penalty, and put what it yields on the axes of a result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._runtime import AnyArray, even_share, padded_rows, pick
from jaxreg.engine import budgets
from jaxreg.sweep import reporting
from jaxreg.sweep.axes import concatenate, place, stack, stack_fits
from jaxreg.sweep.blocks import SolvedBlock
from jaxreg.sweep.driver import sweep
from jaxreg.sweep.fits import check_init, to_fit
from jaxreg.sweep.groups import Folds, PathGroup, Paths, Solved
from jaxreg.sweep.reporting import Report
from jaxreg.sweep.request import Request

Rows = tuple[AnyArray, Folds | None]  # A group's weights, and the folds of the rows that have any.
Score = Callable[[Any], Any]  # Of a `Solved` or a `SolvedBlock`: a pytree of what is kept.
TARGET_AXES = 1, 1, 0, 2  # In each field of `Paths`.


def collect(
    requests: list[Request], rows: Sequence[Rows], score: Score | None = None
) -> list[list[Paths]]:
    """For each of `rows`, the paths of each penalty or gamma."""
    first, found = requests[0], [[] for _ in rows]
    check_init(first)
    n_paths = sum(1 + len(folds or ()) for _, folds in rows)
    n_fits = len(requests) * len(first.targets) * n_paths * first.grid.size
    wanted = not first.container.traced and first.options.progress
    gather = _in_one_program if first.plan.traced and first.plan.n_targets > 1 else _gather
    with reporting.progress_bar(wanted, n_fits, first.matrix) as report:
        for index, request in enumerate(requests):
            request = _with_own_init(request, index, len(requests))
            request = request.without_warnings() if index else request
            groups = [PathGroup(replace(request, weight=weight), folds) for weight, folds in rows]
            for so_far, paths in zip(found, gather(groups, score, report), strict=True):
                so_far.extend(paths)
    return found


def _with_own_init(request: Request, index: int, n_penalties: int) -> Request:
    init = request.options.init
    if init is None or not init._has_penalties or len(init) != n_penalties:
        return request
    return replace(request, options=replace(request.options, init=init[index]))


def _gather(groups: list[PathGroup], score: Score | None, report: Report) -> Any:
    request = groups[0].request
    # Each target of a batch comes with a copy of its group.
    kept = {id(group.request): defaultdict(_Kept) for group in groups}
    for solved in sweep(groups, report):
        kept[id(solved.group.request)][solved.blend].add(solved, score)
        del solved  # Or two batches would be held at once.
    return [[own.paths(request.plan.n_targets) for own in each.values()] for each in kept.values()]


class _Kept:
    """Blocks of targets are written into place as they come. A target on its own overwrites."""

    def __init__(self) -> None:
        self.alone: dict[int, Paths] = {}
        self.shared: Any = Paths(*cast(Any, [None] * 4))

    def add(self, solved: Solved | SolvedBlock, score: Score | None) -> None:
        if isinstance(solved, SolvedBlock):
            return self._add_block(solved, score)
        if solved.paths.start == 0:
            self.alone[solved.index] = Paths(*to_fit(solved), solved.stopped, [])
        self.alone[solved.index].scores.append(score and score(solved))

    def _add_block(self, solved: SolvedBlock, score: Any) -> None:
        group, lanes = solved.group, np.ix_(np.argsort(solved.group.restore), solved.targets)
        shape = group.plan.n_alphas, group.plan.n_targets
        if (own := solved.on_all_rows) is None:
            folds = group.n_paths - 1
            self._write("scores", (folds, *shape), (solved.path - 1, *lanes), score(solved))
        else:
            self._write("fit", shape, lanes, own.fit)
            self._write("status", shape, lanes, own.status)
            self._write("stopped", shape[1:], (solved.targets,), own.stopped)

    def _write(self, field: str, shape: tuple, index: tuple, part: Any) -> None:
        if getattr(self.shared, field) is None:
            room = jax.tree.map(lambda leaf: np.empty(shape + leaf.shape[2:], leaf.dtype), part)
            self.shared = self.shared._replace(**{field: room})
        place(getattr(self.shared, field), index, part)

    def paths(self, n_targets: int) -> Paths:
        alone = {i: own._replace(scores=concatenate(own.scores)) for i, own in self.alone.items()}
        if len(alone) == n_targets:
            fits, *rest = zip(*alone.values(), strict=True)
            return Paths(stack_fits(fits, 1), *map(stack, rest, TARGET_AXES[1:]))
        for index, own in alone.items():
            for axis, whole, part in zip(TARGET_AXES, self.shared, own, strict=True):
                place(whole, (slice(None),) * axis + (index,), part)
        return self.shared


def _in_one_program(groups: list[PathGroup], score: Score | None, report: Report) -> Any:
    """Under a trace. Side by side where targets can share a factorization, or else in a loop."""
    request = groups[0].request
    plan, init, n_targets = request.plan, request.options.init, request.plan.n_targets
    has_own = init is not None and init._has_targets and init.alpha.shape[-1] == n_targets

    def for_target(given: tuple[Any, ...]) -> list[list[Paths]]:
        index, *arrays = given
        options = replace(request.options, init=init[..., index] if init and has_own else init)
        own = replace(request, targets=request.targets.only(*arrays), options=options)
        own = replace(own, plan=replace(plan, n_targets=1))
        copies = [each.for_request(replace(own, weight=each.request.weight)) for each in groups]
        return _gather(copies, score, report)

    def in_place(axis: int, part: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, axis + 1)[0], part)

    by_target = jax.tree.map(jnp.asarray, (np.arange(n_targets), *request.targets.by_target()))
    for group in groups:
        group.keep_sums()
    if plan.least_squares and plan.penalty.is_ridge and request.grid.values is not None:
        at_once = even_share(n_targets, budgets.most_folds(plan) // sum(g.n_paths for g in groups))
        blocks = pick(by_target, padded_rows(n_targets, at_once))
        found = lax.map(jax.vmap(for_target), blocks)
        found = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n_targets], found)
    else:
        found = lax.map(for_target, by_target)
    return [[Paths(*map(in_place, TARGET_AXES, paths)) for paths in own] for own in found]
