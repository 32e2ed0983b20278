"""An array whose rows are spread over several devices, which may be on several hosts."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from jaxreg._runtime import AnyArray, hardware, is_concrete, is_tracing, program
from jaxreg.design import Sharded
from jaxreg.inputs.arrays import as_real, check_finite
from jaxreg.inputs.centring import (
    SAMPLE_ROWS,
    anchors_of,
    check_sizes,
    median_of_medians,
    median_row,
    nine_rows,
    sample_rows,
)
from jaxreg.inputs.container import Container
from jaxreg.inputs.matrices.base import Matrix, Order
from jaxreg.inputs.matrices.in_memory import InMemory
from jaxreg.inputs.placement import rows_to_device, to_device
from jaxreg.inputs.sharding import Layout, ShardedRows, gather


class OnDevices(Matrix):
    costs = Sharded.costs

    def __init__(self, given: Array | ShardedRows) -> None:
        super().__init__(given)
        as_real("X", np.zeros(0, given.dtype))
        self._layout = Layout.of(given)

    def unless_traced(self) -> Matrix:
        """A traced program takes in an array that it closes over as a constant."""
        return self.whole() if is_tracing() and is_concrete(self.given) else self

    def whole(self) -> InMemory:
        return InMemory(as_real("X", gather(self.given) if is_concrete(self.given) else self.given))

    def housed(self, container: Container) -> Container:
        return container if container.traced else replace(container, layout=self._layout)

    def padded_shape(self, rounded: bool) -> tuple[int, int]:
        return self._layout.n_slots, self.shape[1]

    @cached_property
    def _stored(self) -> Sharded:
        layout, block_bytes = self._layout, hardware.for_array(self.given).block_bytes
        return Sharded(layout.adopt(self.given), layout.mesh, layout.axes, block_bytes)

    def nearer_to_zero(self) -> tuple["OnDevices", AnyArray]:
        shifted, values = copy(self), self._stored.values.astype(float)
        anchors = anchors_of(values)
        shifted._stored = replace(self._stored, values=values - anchors[None])
        return shifted, anchors

    def centre(self, weight: AnyArray) -> AnyArray:
        if is_tracing():
            X = replace(self._stored, values=lax.stop_gradient(self._stored.values.astype(float)))
            # A product picks the rows where they lie.
            picks = nn.one_hot(nine_rows(weight), X.shape[0], dtype=X.values.dtype)
            return median_of_medians(X.transposed_times(picks))
        return median_row(self._rows(self._layout.slots[sample_rows(weight, SAMPLE_ROWS)]))

    def design(self, order: Order, container: Container) -> Sharded:
        live = rows_to_device(order.weight > 0, order.shape[0], container, False)
        shifted, sizes = _shift(self._stored, to_device(order.centre, container), live)
        if not container.traced:
            self._check_finite()
            check_sizes("X", np.asarray(sizes))
        return replace(self._stored, values=shifted, block_bytes=order.block_bytes)

    def times(self, coef: AnyArray, container: Container) -> AnyArray:
        eta = _product(self._stored, to_device(coef, self.housed(container)))
        if container.traced:
            return eta
        self._check_finite()
        return self._layout.collect(eta)

    def _rows(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(_take_rows(self._stored, slots))

    def _check_finite(self) -> None:
        """Every host learns of a bad row, so that all of them raise."""
        if (slot := np.asarray(_first_not_finite(self._stored))) < self._layout.n_slots:
            check_finite("X", self._rows(slot[None]), np.searchsorted(self._layout.slots, slot))


@program()
def _take_rows(X: Sharded, slots: AnyArray) -> Array:
    return replace(X, values=X.values.astype(float)).take_rows(slots).values


@program()
def _first_not_finite(X: Sharded) -> Array:
    n = X.shape[0]
    return jnp.min(jnp.where(jnp.isfinite(X.values).all(1), n, jnp.arange(n)))


@program()
def _shift(X: Sharded, centre: Array, live: Array) -> tuple[Array, Array]:
    """Also the largest size in each column, among the `live` rows."""
    shifted = X.values.astype(centre.dtype) - centre[None]
    return shifted, jnp.max(jnp.where(live[:, None], jnp.abs(lax.stop_gradient(shifted)), 0), 0)


@program()
def _product(X: Sharded, coef: Array) -> Array:
    return replace(X, values=X.values.astype(coef.dtype)).times(coef)
