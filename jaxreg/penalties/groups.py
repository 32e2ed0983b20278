"""The group lasso (Yuan and Lin, 2006) and the sparse group lasso (Simon et al., 2013)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import AnyArray, is_concrete, namespace
from jaxreg._runtime.series import category_order
from jaxreg.penalties.blocks import Blocks
from jaxreg.penalties.columns import NEEDS_COLUMNS, Columns
from jaxreg.penalties.selective import Shorthand, as_numbers, check_number

HOW_TO_GROUP = "Give one label for each column, such as ['age', 'age', 'dose'] or [0, 0, 1]."


class _Grouped(Shorthand):
    """Its leaves number the groups in sorted order, so that any labels can pass through `jit`."""

    groups: Any
    l1_ratio: AnyArray
    factor: Any
    _leaves: dict[str, AnyArray]

    convex: ClassVar[bool] = True
    _takes_any_steps: ClassVar[Any] = True

    def __post_init__(self) -> None:
        wanted = "one number in [0, 1]: 0 is the group lasso, 1 the lasso"
        check_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, wanted)
        leaves = {"l1_ratio": as_numbers("l1_ratio", self.l1_ratio), "factor": self.factor}
        if not self._goes_by_name:
            labels, leaves["groups"] = _number(self.groups)
            leaves["factor"] = _in_sorted_order(self.factor, labels)
        declared = [field.name for field in fields(cast(Any, self))]
        vars(self)["_leaves"] = {name: leaves[name] for name in declared if name in leaves}

    @property
    def _goes_by_name(self) -> bool:
        return self.groups is None or isinstance(self.groups, Mapping)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), leaf) for name, leaf in self._leaves.items()]
        named = _members(self.groups) if "groups" not in self._leaves else ()
        return children, (tuple(self._leaves), named)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], children: Any) -> Self:
        penalty, leaves = object.__new__(cls), dict(zip(fixed[0], children, strict=True))
        vars(penalty).update({"groups": dict(fixed[1]) or None} | leaves, _leaves=leaves)
        return penalty

    def _by_position(self, columns: Columns) -> Self:
        own: Any = self
        if not self._goes_by_name:
            numbers = columns.spread("groups", self._leaves["groups"], 0)
            same = numbers is self._leaves["groups"]
            return own if same else replace(own, groups=numbers, factor=self._leaves["factor"])
        labels = np.array(columns.source_names, object)
        for name, label in _members(self.groups):
            labels[columns.places("groups", name)] = str(label)
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        factor = self.factor
        if hasattr(factor, "items"):
            named = {str(label): value for label, value in factor.items()}
            factor = _in_sorted_order(named, list(places))
        return replace(own, groups=np.array([places[label] for label in labels]), factor=factor)

    def _in_full(self, n_columns: int) -> Blocks:
        self.check(n_columns)
        block, factor = self._leaves["groups"], self._leaves["factor"]
        if is_concrete(block):
            block = np.asarray(block)
            sizes = np.bincount(block)
        else:
            sizes = jnp.bincount(block, length=n_columns)
        xp = namespace(factor, block)
        factor = xp.asarray(factor)[block] if np.ndim(factor) else xp.full(n_columns, factor)
        l1_ratio = self._leaves.get("l1_ratio", np.zeros(()))
        return Blocks(block, factor, sizes[block] ** 0.5, l1_ratio)

    def _even_out(self, spread: AnyArray) -> AnyArray:
        return spread

    def check(self, n_columns: int) -> None:
        if "groups" not in self._leaves:
            raise TypeError(NEEDS_COLUMNS)
        if (n_labels := len(self._leaves["groups"])) != n_columns:
            raise ValueError(
                f"groups has {n_labels} labels, but X has {n_columns} columns. {HOW_TO_GROUP}"
            )


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class GroupLasso(_Grouped):
    """`alpha * factor * sqrt(size) * norm(w)` for each group, which is kept or dropped whole.

    Args:
        groups: A label for each column. Groups may have any size, and lie in any order. None makes
            a group of each column of a frame, with all its indicators. A mapping from labels to
            lists of columns, or from columns to labels, joins some of those.
        factor: One number, one for each group in sorted order, or a mapping from some labels to
            their factors, the rest being 1. A factor of 0 leaves a group unpenalized.
    """

    groups: Any = None
    factor: Any = 1.0

    l1_ratio: ClassVar[float] = 0.0  # pyright: ignore[reportIncompatibleVariableOverride]


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class SparseGroupLasso(_Grouped):
    """`l1_ratio` times the lasso plus `1 - l1_ratio` times `GroupLasso(groups, factor)`.

    A group's factor multiplies both terms.
    """

    groups: Any = None
    l1_ratio: AnyArray = 0.5
    factor: Any = 1.0


def _members(groups: Mapping[Any, Any] | None) -> tuple[tuple[Any, Any], ...]:
    """Each column that is named, with the label of its group."""
    found: dict[Any, Any] = {}
    for key, value in (groups or {}).items():
        is_list = np.iterable(value) and not isinstance(value, str)
        for name, label in [(own, key) for own in value] if is_list else [(key, value)]:
            if found.setdefault(name, label) != label:
                raise ValueError(
                    f"groups puts {name!r} in both {found[name]!r} and {label!r}. Groups cannot "
                    "overlap: keep it in one."
                )
    return tuple(found.items())


def _number(groups: Any) -> tuple[list[Any] | None, AnyArray]:
    """The distinct labels in order, unless they are traced, and each column's place among them."""
    if not is_concrete(groups):
        groups = jnp.asarray(groups)
        if groups.ndim != 1:
            raise ValueError(f"groups has shape {groups.shape}. {HOW_TO_GROUP}")
        return None, jnp.unique_inverse(groups, size=len(groups)).inverse_indices
    if isinstance(groups, list | tuple):
        given = list(groups)
    elif np.ndim(groups) == 1:
        given = np.asanyarray(groups).tolist()  # A masked label becomes None.
    else:
        raise TypeError(f"groups is {groups!r}. {HOW_TO_GROUP}")
    for column, label in enumerate(given):
        label = None if label is np.ma.masked else label
        if isinstance(label, tuple | range) or not isinstance(label, Hashable):
            raise TypeError(f"groups holds {label!r}, which is no label. {HOW_TO_GROUP}")
        if label is None or str(label == label) != "True":  # Also pandas' NA, which has no truth.
            raise ValueError(
                f"groups is {label} for column {column}. Give that column a label of its own."
            )
    try:
        present, order = set(given), category_order(groups)
        labels = sorted(present) if order is None else [each for each in order if each in present]
    except TypeError as error:
        raise TypeError("groups mixes kinds of label. Use only text, or only numbers.") from error
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.array([places[label] for label in given], np.int32)


def _in_sorted_order(factor: Any, labels: list[Any] | None) -> AnyArray:
    if hasattr(factor, "items"):  # A dictionary or a series.
        named = dict(factor.items())
        if labels is None:
            raise TypeError("factor names groups, but groups is traced. Give factor as an array.")
        if unknown := named.keys() - set(labels):
            raise ValueError(
                f"factor names the group {unknown.pop()!r}, which no column has. "
                f"Use the labels in groups, such as {labels[0]!r}."
            )
        factor = [named.get(label, 1.0) for label in labels]
    factor = as_numbers("factor", factor)
    if factor.ndim > 1 or (labels is not None and factor.shape not in ((), (len(labels),))):
        raise ValueError(
            f"The penalty's factor has shape {factor.shape}. Give one number, one for each "
            f"{'group' if labels is None else f'of the {len(labels)} groups'} in sorted order, "
            "or a mapping from labels."
        )
    if is_concrete(factor) and (bad := np.flatnonzero(~(np.isfinite(factor) & (factor >= 0)))).size:
        which = f" for the group {labels[bad[0]]!r}" if labels and factor.ndim else ""
        raise ValueError(
            f"The penalty's factor is {factor.flat[bad[0]]}{which}. "
            "Factors must be finite and non-negative."
        )
    return factor
