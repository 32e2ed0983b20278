"""Put batches on the same data end to end, so that their folds go through the rounds together."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from jaxreg._runtime import T, namespace, pick, program
from jaxreg.engine.objective.batch import Batch
from jaxreg.sweep.axes import concatenate


def joined_batch(batches: list[Batch]) -> Batch:
    """`X` is kept out of the program, which would copy it."""
    if len(batches) == 1:
        return batches[0]
    problem = batches[0].problem
    whole = _concatenate([batch._replace(problem=batch.problem.by_fold) for batch in batches])
    return whole._replace(problem=replace(problem, **whole.problem))


def parted(whole: T, sizes: list[int]) -> list[T]:
    """A pytree whose leaves have a leading axis of folds, in parts of these sizes."""
    if len(sizes) == 1:
        return [whole]
    return (_split if namespace(whole) is np else _split_on_device)(whole, tuple(sizes))


_concatenate = program()(concatenate)


def _split(whole: T, sizes: tuple[int, ...]) -> list[T]:
    return [pick(whole, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


_split_on_device = program(static="sizes")(_split)
