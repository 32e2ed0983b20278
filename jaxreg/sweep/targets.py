"""The responses of a call, each put in the engine's terms only when it is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg.engine.objective.batch import Task
from jaxreg.inputs.centring import centre_of, check_magnitudes
from jaxreg.inputs.container import Container
from jaxreg.inputs.placement import pad, rows_to_device, to_device
from jaxreg.losses import Loss
from jaxreg.losses.coupled import Coupled


@dataclass(frozen=True)
class Target:
    """One response. The user's intercept is the task's plus `level`, less the centre's share."""

    task: Task
    y: AnyArray  # With rows on the last axis.
    level: AnyArray  # In a multi-output model, `(outputs, 1)`.


class Responses(NamedTuple):
    """All arrays have rows on their last axis, and all but `offset` have targets on their first."""

    y: AnyArray
    level: AnyArray
    offset: AnyArray
    least_squares: bool
    exact: bool  # No digit of `y` is lost to the working precision before `level` is taken off.

    @classmethod
    def of(
        cls, y: AnyArray, offset: AnyArray, weight: AnyArray, least_squares: bool, shifts: bool
    ) -> Self:
        # Under the squared loss only `y - offset` matters. Under others `y` must stay as it is.
        shifted = y - offset[None] if least_squares else -offset[None]
        level = centre_of(shifted.T, weight).T if shifts else np.zeros(shifted.shape[:-1])
        if is_concrete(seen := shifted - level[..., None] if least_squares else y):
            by_column = seen.reshape(-1, len(weight)).T
            with np.errstate(all="ignore"):
                squares = np.einsum("ij,ij->j", by_column, by_column)
            check_magnitudes("y", y, by_column, squares, weight)
        level = namespace(level).broadcast_to(level, (len(y), *level.shape[1:]))
        level = level if offset.ndim == 1 else level[..., None]
        return cls(y, level, offset, least_squares, least_squares and is_concrete(shifted, level))

    @property
    def shifted(self) -> AnyArray:
        """What `level` has brought near to zero, with rows on the last axis."""
        offset = self.offset[None] + self.level.reshape(len(self.level), *self.level.shape[1:2], 1)
        return self.y - offset if self.least_squares else offset

    def for_tasks(self, targets: int | np.ndarray) -> AnyArray:
        """The `y` of one target, or of each of several, as the engine sees it."""
        if not self.least_squares:
            return self.y[targets]
        y, level = self.y[targets], self.level[targets]
        level = level[..., None] if self.offset.ndim == 1 else level
        return y - namespace(self.offset).broadcast_to(self.offset, y.shape) - level

    def task_y(
        self, targets: int | np.ndarray, loss: Loss, n_rows: int, container: Container
    ) -> Any:
        """`for_tasks`, beside the design."""
        if not isinstance(loss, Coupled):
            return rows_to_device(self.for_tasks(targets), n_rows, container)
        return to_device(loss._arranged(pad(self.for_tasks(targets), n_rows)), container)

    def offset_for_tasks(self, n_rows: int, container: Container) -> Array:
        """Unless `y` is shifted, every target has the same level."""
        offset = 0 * self.offset if self.least_squares else self.offset + self.level[0]
        return rows_to_device(offset, n_rows, container)


@dataclass(frozen=True)
class Targets:
    """A sequence of `Target`. They share all of the first one's task but its `y`."""

    responses: Responses
    first_task: Task
    container: Container

    def __len__(self) -> int:
        return len(self.responses.y)

    def __iter__(self) -> Iterator[Target]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Target:
        task, responses = self.first_task, self.responses
        if index:
            task = replace(task, y=self.task_y(index))
        return Target(task, responses.y[index], responses.level[index])

    def task_y(self, targets: int | np.ndarray) -> Array:
        """That of one target's task, or of each of several, which have one offset."""
        task = self.first_task
        return self.responses.task_y(targets, task.loss, task.X.shape[0], self.container)

    def by_target(self) -> tuple[AnyArray, ...]:
        """Arrays with a leading axis of targets. `only` takes a row of each."""
        return self.responses.y, self.responses.level, self.task_y(np.arange(len(self)))

    def only(self, y: Array, level: Array, task_y: Array) -> "Targets":
        responses = self.responses._replace(y=y[None], level=level[None])
        return Targets(responses, replace(self.first_task, y=task_y), self.container)
