"""Frozen dataclasses that pass through JAX's transformations."""

from dataclasses import dataclass, field, fields
from typing import Any, cast, dataclass_transform

import jax

from jaxreg._runtime.arrays import T


def static(**options: Any) -> Any:
    """A field of a `pytree` that is part of its structure, so a new value compiles anew."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that passes through `jit`, `vmap` and `grad`."""
    frozen = dataclass(frozen=True, eq=False, repr="__repr__" not in vars(cls))(cls)
    declared = fields(cast(Any, frozen))
    statics = [f.name for f in declared if f.metadata.get("static")]
    leaves = [f.name for f in declared if f.name not in statics]

    def flatten(tree: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(tree, name)) for name in leaves]
        # A pickle lacks the fields that were added after it was made.
        return children, tuple(vars(tree).get(name, getattr(cls, name, None)) for name in statics)

    def unflatten(fixed: tuple[Any, ...], children: Any) -> T:
        return frozen(**dict(zip(statics + leaves, (*fixed, *children), strict=True)))

    # Not `register_dataclass`: the structures of two of its classes with the same fields compare
    # equal, so `jit` now and then runs the program of one for the other.
    jax.tree_util.register_pytree_with_keys(frozen, flatten, unflatten)
    return frozen
