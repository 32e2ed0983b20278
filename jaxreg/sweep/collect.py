"""Run the driver for each loss and penalty, and keep what is wanted of each batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg._runtime import AnyArray, even_share, padded_rows, pick, to_host
from jaxreg._runtime.pytrees import split
from jaxreg.engine import budgets
from jaxreg.losses.base import has_parameters
from jaxreg.sweep import reporting
from jaxreg.sweep.axes import concatenate, place, stack, stack_fits
from jaxreg.sweep.blocks import SolvedBlock
from jaxreg.sweep.driver import sweep, sweep_models
from jaxreg.sweep.fits import check_init, to_fit
from jaxreg.sweep.groups import Folds, PathGroup, Paths, Solved
from jaxreg.sweep.reporting import Report
from jaxreg.sweep.request import Request

Rows = tuple[AnyArray, Folds | None]  # A group's weights, and the folds of the rows that have any.
Score = Callable[[Any], Any]  # Of a `Solved` or a `SolvedBlock`: a pytree of what is kept.
TARGET_AXES = 1, 1, 0, 2  # In the fields of `Paths` that have one.


def collect(
    requests: list[Request], rows: Sequence[Rows], score: Score | None = None
) -> list[list[Paths]]:
    """For each of `rows`, the paths of each request in turn, with each gamma."""
    first, found = requests[0], {}
    check_init(first)
    n_paths = sum(1 + len(folds or ()) for _, folds in rows)
    n_fits = len(requests) * len(first.targets) * n_paths * first.grid.size
    wanted = not first.container.traced and first.options.progress
    # Otherwise targets or outer folds fill the batches.
    joins = len(requests) > 1 and len(rows) == first.plan.n_targets == 1 and not first.plan.traced
    shared = {} if joins else None

    def groups_of(request: Request) -> list[PathGroup]:
        own = _with_own_init(request, requests[-1].place)
        own = own if request is first else own.without_warnings()
        return [PathGroup(replace(own, weight=weight), folds, shared) for weight, folds in rows]

    with reporting.progress_bar(wanted, n_fits, first.matrix) as report:
        for family in _families(requests) if joins else [[own] for own in requests]:
            groups = [group for request in family for group in groups_of(request)]
            if first.plan.traced and first.plan.n_targets > 1:
                paths = _in_one_program(groups, score, report)
            else:
                paths = _gather(groups, score, report, sweep_models if joins else sweep)
            for k, (group, own) in enumerate(zip(groups, paths, strict=True)):
                found[k % len(rows), group.request.place] = own
    return [[p for own in requests for p in found[k, own.place]] for k in range(len(rows))]


def _families(requests: list[Request]) -> list[list[Request]]:
    """Those that run the same programs."""
    found = defaultdict(list)
    for request in requests:
        loss, (leaves, structure) = request.loss, jax.tree.flatten(request.task.penalty)
        # Of all losses, only a built-in one can have parameters for each fold.
        kind = (split(loss)[0], loss._traits.lacks_width) if has_parameters(loss) else loss
        found[request.plan, kind, structure, *(leaf.shape for leaf in leaves)].append(request)
    return list(found.values())


def _with_own_init(request: Request, last: tuple[int, int]) -> Request:
    """From a fit with lists as long as this call's, the part at the request's place."""
    if (init := request.options.init) is None:
        return request
    for name, own, end in zip(("loss", "penalty"), request.place, last, strict=True):
        if name in init._axes and init.alpha.shape[axis := init._axes.index(name)] == end + 1:
            init = init._take(axis, own)
    return replace(request, options=replace(request.options, init=init))


def _gather(groups: list[PathGroup], score: Score | None, report: Report, run: Any = sweep) -> Any:
    request = groups[0].request
    # Each target of a batch comes with a copy of its group.
    kept = {id(group.request): defaultdict(_Kept) for group in groups}
    for solved in run(groups, report):
        kept[id(solved.group.request)][solved.blend].add(solved, score)
        del solved  # Or two batches would be held at once.
    return [[own.paths(request.plan.n_targets) for own in each.values()] for each in kept.values()]


class _Kept:
    """Blocks of targets are written into place as they come. A target on its own overwrites."""

    def __init__(self) -> None:
        self.alone: dict[int, Paths] = {}
        self.shared: Any = Paths(*cast(Any, [None] * 4))
        self.variance: AnyArray | None = None

    def add(self, solved: Solved | SolvedBlock, score: Score | None) -> None:
        if self.variance is None:  # The path on all rows comes first.
            batch = solved.batch if isinstance(solved, Solved) else solved.factor.batch
            self.variance = to_host(batch.variance)[0, : solved.group.request.shape[1]]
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
            fits, *rest, _ = zip(*alone.values(), strict=True)
            return Paths(stack_fits(fits, 1), *map(stack, rest, TARGET_AXES[1:]))._replace(
                variance=self.variance
            )
        for index, own in alone.items():
            for axis, whole, part in zip(TARGET_AXES, self.shared, own, strict=False):
                place(whole, (slice(None),) * axis + (index,), part)
        return self.shared._replace(variance=self.variance)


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
    return [
        [Paths(*map(in_place, TARGET_AXES, p))._replace(variance=p.variance[0]) for p in own]
        for own in found
    ]
