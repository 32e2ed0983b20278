"""Check a pytree of parameters, and the penalties and bounds of its leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import getattr_static
from itertools import chain, compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import ARRAY_TYPES, is_concrete, namespace
from jaxreg.inputs.arrays import as_numbers, nan_unless
from jaxreg.inputs.bounds import leave_room
from jaxreg.inputs.model import as_penalty
from jaxreg.penalties import GroupsAlong, Penalty
from jaxreg.penalties.leaves import ByLeaf

PLAIN_NODES = dict, list, tuple


def trainable(
    params: Any, name: str = "params", in_module: bool = False, in_class: bool = False
) -> list[bool]:
    """For each leaf. Arrays of floats are, and so are Python floats outside a module.

    A module is a node that can be called, and its numbers are settings, such as a dropout rate.
    Whole numbers are left alone in it and in other classes, but elsewhere are likely a slip.
    """
    children, structure = jax.tree.flatten_with_path(params, lambda node: node is not params)
    if not jax.tree_util.treedef_is_leaf(structure) or not children:
        inside = in_module or callable(params), in_class or not isinstance(params, PLAIN_NODES)
        each = (
            trainable(own, name + jax.tree_util.keystr(path), *inside) for path, own in children
        )
        return list(chain(*each))
    if isinstance(params, ARRAY_TYPES):
        if jnp.issubdtype(params.dtype, jnp.floating):
            return [True]
        is_slip = jnp.issubdtype(params.dtype, jnp.number)
    elif isinstance(params, float):
        return [not in_module]
    else:
        is_slip = isinstance(params, int | complex) and not isinstance(params, bool)
    if is_slip and (not in_class or jnp.iscomplexobj(params)):
        raise TypeError(
            f"{name} is {getattr(params, 'dtype', repr(params))}, but its numbers "
            "must be floats. Convert it, or let the cost close over it."
        )
    return [False]


def as_float_leaves(params: Any) -> tuple[Any, "Marks"]:
    """With its trainable leaves, which are marked, as JAX arrays in single precision at least."""
    free = Marks(tuple(trainable(params)))
    leaves = [
        jnp.asarray(w, jnp.promote_types(jnp.result_type(w), np.float32)) for w in free.pick(params)
    ]
    if not any(leaf.size for leaf in leaves):
        raise ValueError("params holds no numbers. Pass the arrays to start from.")
    return free.put(params, leaves), free


def for_each_leaf(name: str, prefix: Any, params: Any, is_leaf: Callable[[Any], bool]) -> list[Any]:
    """From a tree whose leaves stand for leaves or subtrees of `params`, or a function to one."""
    # A model, and so a tree of its shape, may itself be callable.
    if callable(prefix) and type(prefix) is not type(params) and not is_leaf(prefix):
        prefix = prefix(params)
    given, structure = jax.tree.flatten(prefix, is_leaf=is_leaf)
    try:
        parts = structure.flatten_up_to(params)
    except ValueError as error:
        raise ValueError(
            f"{name} has the structure {structure}, but params has {jax.tree.structure(params)}. "
            "Give one for each leaf or subtree."
        ) from error
    return [own for own, part in zip(given, parts, strict=True) for _ in jax.tree.leaves(part)]


def leaf_names(params: Any) -> list[str]:
    return [f"params{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(params)]


def penalized(penalty: Any, where: Any, params: Any, free: "Marks") -> tuple["Marks", Any]:
    """The leaves that are, and either one penalty for them all end to end, or a list of theirs."""
    flags = for_each_leaf("where", True if where is None else where, params, lambda _: False)
    for flag, counts in zip(flags, free.flags, strict=True):
        if counts and not isinstance(flag, bool | np.bool_):
            raise TypeError(
                f"where holds a {type(flag).__name__}. Give True or False for whole leaves, as "
                "static values; to free single entries, give the penalty a factor of 0 there."
            )
    is_one = penalty is None or isinstance(penalty, str | type) or hasattr(penalty, "prox")
    is_one &= not isinstance(penalty, GroupsAlong)
    each = [True] * len(flags) if is_one else for_each_leaf("penalty", penalty, params, _is_penalty)
    wanted = zip(free.flags, flags, each, strict=True)
    marks = Marks(tuple(bool(a and b and own is not None) for a, b, own in wanted))
    if not sum(map(np.size, marks.pick(params))):
        raise ValueError("where marks no parameter that has a penalty. Mark at least one leaf.")
    return marks, penalty if is_one else list(compress(each, marks.flags))


def checked(penalty: Any, marks: "Marks", params: Any) -> Penalty:
    """From what `penalized` gives, one penalty on the marked leaves end to end."""
    leaves, names = marks.pick(params), compress(leaf_names(params), marks.flags)
    if type(penalty) is not list:
        return as_penalty(penalty, sum(map(np.size, leaves)))
    return ByLeaf(tuple(map(_for_array, penalty, names, leaves)), tuple(map(np.shape, leaves)))


def _is_penalty(node: Any) -> bool:
    """Not a wrapper that passes on the attributes of its leaf, as flax's variables do."""
    return node is None or getattr_static(node, "prox", None) is not None


def _for_array(penalty: Any, name: str, leaf: Any) -> Penalty:
    if isinstance(penalty, GroupsAlong):
        penalty.check_for(name, np.shape(leaf))
        return penalty
    try:
        return as_penalty(penalty, np.size(leaf))
    except (TypeError, ValueError) as error:
        error.args = (f"For {name}: {error}",)
        raise


def as_leaf_bounds(bounds: Any, params: Any, free: "Marks") -> list[tuple[Any, Any] | None]:
    """For each leaf, its two sides in its shape, or None if it has neither."""
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(
            "bounds must be a pair, (lower, upper), each None, a number, or a tree like params."
        )
    sides = [for_each_leaf("bounds", side, params, lambda node: node is None) for side in bounds]
    found = []
    for *given, leaf, name, counts in zip(
        *sides, jax.tree.leaves(params), leaf_names(params), free.flags, strict=True
    ):
        if not counts or all(side is None for side in given):
            found.append(None)
            continue
        lower, upper = (
            as_numbers(f"The bound of {name}", end if side is None else side)
            for side, end in zip(given, (-np.inf, np.inf), strict=True)
        )
        try:
            lower, upper = (namespace(own).broadcast_to(own, leaf.shape) for own in (lower, upper))
        except ValueError as error:
            raise ValueError(f"The bounds of {name} do not fit its shape, {leaf.shape}.") from error
        if is_concrete(valid := leave_room(lower, upper)) and not valid.all():
            raise ValueError(
                f"bounds leave {name} no value. Give lower <= upper, or None for no bound."
            )
        is_open = is_concrete(lower, upper) and not np.isfinite([lower, upper]).any()
        found.append(None if is_open else (nan_unless(valid, lower), upper))
    return found


@dataclass(frozen=True)
class Marks:
    """Some of the leaves of a tree."""

    flags: tuple[bool, ...]

    def pick(self, tree: Any, marked: bool = True) -> list[Array]:
        pairs = zip(jax.tree.leaves(tree), self.flags, strict=True)
        return [leaf for leaf, flag in pairs if flag == marked]

    def put(self, tree: Any, picked: list[Array], marked: bool = True) -> Any:
        """`tree` with new leaves in the places that `pick` reads."""
        (leaves, structure), new = jax.tree.flatten(tree), iter(picked)
        pairs = zip(leaves, self.flags, strict=True)
        merged = [next(new) if flag == marked else old for old, flag in pairs]
        return jax.tree.unflatten(structure, merged)
