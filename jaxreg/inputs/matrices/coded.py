"""Columns of numbers, and categorical ones whose indicators are never written out."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray
from jaxreg.design import Indicators
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices.base import Matrix, Order
from jaxreg.inputs.matrices.in_memory import InMemory
from jaxreg.inputs.placement import pad, to_device


@dataclass(frozen=True)
class Codes:
    numbers: np.ndarray
    places: np.ndarray  # The columns of `numbers`.
    codes: np.ndarray  # For each categorical column and row, the column that is 1, or else -1.
    homes: np.ndarray  # For each indicator, its place in `codes`. Other columns may hold anything.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), len(self.homes)

    def to_dense(self) -> np.ndarray:
        dense = np.zeros(self.shape)
        dense[:, self.places] = self.numbers
        for own in self.codes:
            dense[np.flatnonzero(own >= 0), own[own >= 0]] = 1
        return dense


class Coded(Matrix):
    costs = Indicators.costs
    given: Codes

    def __init__(self, given: Codes) -> None:
        super().__init__(given)
        n, d = given.numbers.shape
        # A column of zeros that belongs nowhere stands in for none.
        self._numbers = InMemory(given.numbers if d else np.zeros((n, 1)))
        self._places = given.places if d else np.array([-1])
        self.entries = n * (len(given.codes) + 1 + d // 10)  # Dense ones cost a tenth as much.

    def _by_column(self, by_number: np.ndarray) -> np.ndarray:
        found = np.zeros(self.shape[1] + 1)
        found[self._places] = by_number
        return found[:-1]

    def nearer_to_zero(self) -> tuple["Coded", np.ndarray]:
        given, anchors = self.given, self._numbers.nearer_to_zero()[1]
        numbers = given.numbers - anchors[None, : len(given.places)]
        return Coded(Codes(numbers, given.places, given.codes, given.homes)), self._by_column(
            anchors
        )

    def centre(self, weight: AnyArray) -> np.ndarray:
        known = weight if isinstance(weight, np.ndarray) else np.ones(self.shape[0])
        return self._by_column(self._numbers.centre(known))

    def design(self, order: Order, container: Container) -> Indicators:
        (n, p), places, codes = order.shape, self._places, self.given.codes
        names = order.names and tuple(order.names[place] for place in places)
        centre = np.append(order.centre, 0)[places]
        own = Order(centre, order.weight, (n, len(places)), order.block_bytes, names)
        homes = pad(self.given.homes + len(places), p, len(places))
        homes[self.given.places] = np.arange(len(self.given.places))
        indices = np.where(codes < 0, p, codes), np.where(places < 0, p, places), homes
        codes, places, homes = (part.astype(np.int32, copy=False) for part in indices)
        codes, places, homes = to_device((pad(codes, n, p), places, homes), container)
        numbers = self._numbers.design(own, container).values
        return Indicators(numbers, codes, places, homes, order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        xp = jnp if container.traced else np
        table = xp.concatenate([coef, xp.zeros_like(coef[..., :1])], -1)
        eta = self._numbers.times(table[..., self._places], container)
        for own in self.given.codes:
            eta += table[..., own]
        return eta
