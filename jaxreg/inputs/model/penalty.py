"""Check a penalty, and put it in the engine's form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._runtime import is_concrete, namespace, pytree, static
from jaxreg._runtime.snapshots import Snapshot, floats
from jaxreg.inputs.arrays import as_numbers, nan_unless
from jaxreg.inputs.model.functions import shape_of
from jaxreg.inputs.model.sums import as_sum
from jaxreg.penalties import L1, ElasticNet, GroupsAlong, Monotone, Penalty
from jaxreg.penalties.base import On, Sum, by_position
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns
from jaxreg.penalties.elastic_net import mixture_parts
from jaxreg.penalties.multi_task import MultiTask
from jaxreg.penalties.selective import Shorthand


class _Opaque:
    """Hides a penalty that is no pytree. It may have been changed, so each call compiles anew."""

    def __init__(self, penalty: Any) -> None:
        self.penalty = penalty


@pytree
class _Adapted(Penalty):
    """A user's penalty, with defaults for whatever it lacks beyond `value` and `prox`."""

    tree: Any
    # JAX takes registered dataclasses with the same fields for one another, and would then run
    # one's compiled program for the other. Naming the classes keeps them apart.
    classes: tuple[type, ...] = static()
    opaque: _Opaque | None = static(default=None)
    snapshot: Snapshot | None = static(default=None)  # Its methods may read other variables too.

    @property
    def _inner(self) -> Any:
        return self.tree if self.opaque is None else self.opaque.penalty

    separable: ClassVar[Any] = property(lambda self: getattr(self._inner, "separable", False))
    convex: ClassVar[Any] = property(lambda self: getattr(self._inner, "convex", False))
    smooth: ClassVar[Any] = property(lambda self: getattr(self._inner, "smooth", False))

    def value(self, w: Array, alpha: ArrayLike) -> Array:
        return self._inner.value(w, alpha)

    def prox(self, w: Array, step: ArrayLike, alpha: ArrayLike) -> Array:
        return self._inner.prox(w, step, alpha)

    def alpha_max(self, gradient: Array) -> Array | None:
        return getattr(self._inner, "alpha_max", lambda _: None)(gradient)

    def conjugate(self, slope: Array, alpha: ArrayLike) -> Array | None:
        return getattr(self._inner, "conjugate", lambda *_: None)(slope, alpha)

    def _grid_ends(self, gradient: Array, curvature: Array) -> tuple[Array, Array] | None:
        return getattr(self._inner, "_grid_ends", lambda *_: None)(gradient, curvature)


def _all_methods(penalty: Penalty, w: Array, alpha: Array) -> Any:
    found = penalty.value(w, alpha), penalty.prox(w, alpha, alpha)
    return found, penalty.alpha_max(w), penalty.conjugate(w, alpha)


def _classes_in(structure: Any) -> tuple[type, ...]:
    if (node := structure.node_data()) is None:
        return ()
    return node[0], *(cls for child in structure.children() for cls in _classes_in(child))


def as_penalty(penalty: Any, n_columns: int) -> Penalty:
    """A pytree. `L1` and `L2` become an `ElasticNet` with a factor for each column."""
    penalty = L1() if penalty is None else penalty
    if isinstance(penalty, type) or not (hasattr(penalty, "value") and hasattr(penalty, "prox")):
        raise TypeError(
            f"penalty is {penalty!r}. Pass an object with `value` and `prox`, such as "
            "penalties.L1(), penalties.L2() or penalties.ElasticNet(l1_ratio=0.5)."
        )
    if isinstance(penalty, GroupsAlong):
        raise TypeError(
            "GroupsAlong is for the arrays of minimize and optim. For groups of columns, use "
            "penalties.GroupLasso."
        )
    if isinstance(penalty, Monotone):
        penalty = by_position(penalty, Columns(n_columns))
    if isinstance(penalty, Sum | On):
        return as_sum(penalty, n_columns, as_penalty)
    if (parts := mixture_parts(penalty)) is not None:
        return _as_elastic_net(*parts, n_columns)
    if isinstance(penalty, MultiTask):
        net = _as_elastic_net(penalty.l1_ratio, penalty.factor, n_columns)
        is_ridge = is_concrete(net.l1_ratio) and net.l1_ratio == 0
        return net if is_ridge else MultiTask(net.l1_ratio, net.factor)
    # A subclass may have changed `value` or `prox`.
    if isinstance(penalty, Shorthand) and type(penalty).__module__.startswith("jaxreg."):
        return penalty._in_full(n_columns)
    if isinstance(penalty, Penalty) and is_concrete(penalty):
        penalty.check(n_columns)
    is_pytree = all(isinstance(leaf, ArrayLike) for leaf in jax.tree.leaves(penalty))
    if not is_pytree:
        penalty = _Adapted(None, (), _Opaque(penalty))
    elif not type(penalty).__module__.startswith("jaxreg."):
        penalty = _Adapted(penalty, _classes_in(jax.tree.structure(penalty)))
        like = jax.eval_shape(lambda own: own, penalty), floats(n_columns), floats()
        penalty = replace(penalty, snapshot=Snapshot(_all_methods, *like))
    value = shape_of("The penalty's value", penalty.value, (n_columns,), ())
    prox = shape_of("The penalty's prox", penalty.prox, (n_columns,), (), ())
    if (value, prox) != ((), (n_columns,)):
        raise ValueError(
            f"The penalty's value has shape {value} and its prox {prox}. "
            f"They must be one number, and one for each column: () and ({n_columns},)."
        )
    return penalty


def _as_elastic_net(l1_ratio: Any, factor: Any, n_columns: int) -> ElasticNet:
    if isinstance(factor, Mapping):
        raise TypeError(NEEDS_COLUMNS)
    l1_ratio, factor = as_numbers("l1_ratio", l1_ratio), as_numbers("factor", factor)
    # Ones stand in for traced values, so that their shapes are still checked.
    known = (a if is_concrete(a) else np.ones(a.shape) for a in (l1_ratio, factor))
    ElasticNet(*(a if a.ndim else a.item() for a in known)).check(n_columns)
    factor = namespace(factor).broadcast_to(nan_unless(factor >= 0, factor), (n_columns,))
    return ElasticNet(nan_unless((l1_ratio >= 0) & (l1_ratio <= 1), l1_ratio), factor)
