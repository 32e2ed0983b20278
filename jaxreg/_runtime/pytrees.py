"""Frozen dataclasses that pass through JAX's transformations."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, cast, dataclass_transform

import jax

from jaxreg._runtime.arrays import T


class Recipe(NamedTuple):
    """An object less its parameters. Objects with equal recipes share their programs."""

    function: Callable[..., Any]
    fixed: tuple[Any, ...] = ()

    def __call__(self, parameters: tuple[Any, ...]) -> Any:
        return self.function(*self.fixed, *parameters)


def split(value: Any) -> tuple[Recipe, tuple[Any, ...]]:
    """Its recipe and its parameters, of which it has none unless its `_split` gives them."""
    return (hasattr(value, "_split") and value._split()) or (Recipe(_itself, (value,)), ())


def _itself(value: T) -> T:
    return value


def static(**options: Any) -> Any:
    """A field of a `pytree` that is part of its structure, so a new value compiles anew."""
    return field(metadata={"static": True}, **options)


def parametrized() -> Any:
    """As `static`, but the value's parameters are leaves."""
    return field(metadata={"parametrized": True})


@dataclass_transform(frozen_default=True, field_specifiers=(field, static, parametrized))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that passes through `jit`, `vmap` and `grad`."""
    frozen = dataclass(frozen=True, eq=False, repr="__repr__" not in vars(cls))(cls)
    declared = fields(cast(Any, frozen))
    statics = [f.name for f in declared if f.metadata.get("static")]
    in_parts = [f.name for f in declared if f.metadata.get("parametrized")]
    leaves = [f.name for f in declared if f.name not in statics + in_parts]
    paths = [jax.tree_util.GetAttrKey(name) for name in in_parts + leaves]

    def flatten(tree: T) -> tuple[list[Any], tuple[Any, ...]]:
        parts = [split(getattr(tree, name)) for name in in_parts]
        children = [own for _, own in parts] + [getattr(tree, name) for name in leaves]
        # A pickle lacks the fields that were added after it was made.
        fixed = (vars(tree).get(name, getattr(cls, name, None)) for name in statics)
        return children, (*fixed, *(recipe for recipe, _ in parts))

    def flatten_with_keys(tree: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, fixed = flatten(tree)
        return list(zip(paths, children, strict=True)), fixed

    def unflatten(fixed: tuple[Any, ...], children: Any) -> T:
        given = dict(zip(in_parts + leaves, children, strict=True))
        for name, own in zip(statics + in_parts, fixed, strict=True):
            given[name] = own(given[name]) if name in in_parts else own
        return frozen(**given)

    # Not `register_dataclass`: the structures of two of its classes with the same fields compare
    # equal, so `jit` now and then runs the program of one for the other.
    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    return frozen


@pytree
class Fixed:
    """Carries a hashable value through `jit`."""

    value: Any = parametrized()
