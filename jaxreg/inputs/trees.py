"""Check a pytree of parameters, and gather the leaves that a penalty applies to."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def as_float_leaves(params: Any) -> Any:
    """`params` with every leaf a JAX array of floats, in single precision at least."""

    def convert(path: Any, leaf: Any) -> Array:
        numeric = isinstance(leaf, float | np.ndarray | np.generic | Array)
        if not (numeric and jnp.issubdtype(jnp.result_type(leaf), jnp.floating)):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} is {getattr(leaf, 'dtype', repr(leaf))}, but "
                "every leaf must hold floats. Convert it, or let the cost close over it."
            )
        return jnp.asarray(leaf, jnp.promote_types(jnp.result_type(leaf), np.float32))

    params = jax.tree_util.tree_map_with_path(convert, params)
    if not any(leaf.size for leaf in jax.tree.leaves(params)):
        raise ValueError("params holds no numbers. Pass the arrays to start from.")
    return params


@dataclass(frozen=True)
class Marks:
    """Which leaves are penalized. A penalty sees them end to end, as one vector."""

    flags: tuple[bool, ...]
    size: int  # Of that vector.

    @classmethod
    def of(cls, where: Any, params: Any) -> Self:
        """`where` is None, a prefix of `params` with a bool in each leaf, or a function to one."""
        # A model, and so a mask of its shape, may itself be callable.
        is_function = callable(where) and type(where) is not type(params)
        mask = True if where is None else where(params) if is_function else where
        for flag in jax.tree.leaves(mask):
            if not isinstance(flag, bool | np.bool_):
                raise TypeError(
                    f"where holds a {type(flag).__name__}. Give True or False for whole leaves, as "
                    "static values; to free single entries, give the penalty a factor of 0 there."
                )
        try:
            flags = jax.tree.leaves(jax.tree.broadcast(mask, params))
        except ValueError as error:
            raise ValueError(
                f"where has the structure {jax.tree.structure(mask)}, but params has "
                f"{jax.tree.structure(params)}. Give True or False for each leaf or subtree."
            ) from error
        leaves = jax.tree.leaves(params)
        size = sum(np.size(leaf) for leaf, flag in zip(leaves, flags, strict=True) if flag)
        if not size:
            raise ValueError("where marks no parameter. Mark at least one leaf as True.")
        return cls(tuple(map(bool, flags)), size)

    def pick(self, tree: Any, marked: bool = True) -> list[Array]:
        pairs = zip(jax.tree.leaves(tree), self.flags, strict=True)
        return [leaf for leaf, flag in pairs if flag == marked]

    def put(self, tree: Any, picked: list[Array], marked: bool = True) -> Any:
        """`tree` with new leaves in the places that `pick` reads."""
        (leaves, structure), new = jax.tree.flatten(tree), iter(picked)
        pairs = zip(leaves, self.flags, strict=True)
        merged = [next(new) if flag == marked else old for old, flag in pairs]
        return jax.tree.unflatten(structure, merged)
