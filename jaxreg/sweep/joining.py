"""Put batches on the same data end to end, so that their folds go through the rounds together."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from jaxreg._runtime import T, namespace, pick, program, to_host
from jaxreg.engine.objective.batch import Batch
from jaxreg.engine.objective.smooth import Smooth
from jaxreg.inputs.container import Container
from jaxreg.inputs.placement import to_device
from jaxreg.losses.base import defined
from jaxreg.sweep.axes import concatenate


def joined_batch(batches: list[Batch], container: Container) -> Batch:
    """`X` is kept out of the program, which would copy it."""
    if len(batches) == 1:
        return batches[0]
    problem, problems = batches[0].problem, [batch.problem for batch in batches]
    whole = _concatenate([batch._replace(problem=batch.problem.by_fold) for batch in batches])
    problem = replace(problem, **whole.problem)
    if any(own.loss != problem.loss for own in problems):
        by_fold = np.concatenate([_parameters(own) for own in problems])
        template = defined(type(problem.loss), *[None] * by_fold.shape[1])
        problem = replace(problem, loss=template, width=to_device(by_fold, container))
    return whole._replace(problem=problem)


def _parameters(problem: Smooth) -> np.ndarray:
    """Those of each fold's loss."""
    width, size = to_host(problem.width), len(problem.weights)
    given = (width if own is None else own for _, own in problem.loss._traits.parameters)
    return np.stack([np.full(size, own) for own in given], 1)


def parted(whole: T, sizes: list[int]) -> list[T]:
    """A pytree whose leaves have a leading axis of folds, in parts of these sizes."""
    if len(sizes) == 1:
        return [whole]
    return (_split if namespace(whole) is np else _split_on_device)(whole, tuple(sizes))


_concatenate = program()(concatenate)


def _split(whole: T, sizes: tuple[int, ...]) -> list[T]:
    return [pick(whole, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


_split_on_device = program(static="sizes")(_split)
