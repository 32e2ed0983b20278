"""Check a function that the user gave by name, or wrote."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def look_up(argument: str, name: str, known: Mapping[str, T], alternative: str) -> T:
    if name not in known:
        names = ", ".join(map(repr, known))
        raise ValueError(
            f"Unknown {argument} {name!r}. Choose from {names}, or pass {alternative}."
        )
    return known[name]


def shape_of(name: str, function: Any, *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of what the user's `function` returns, found without compiling it."""
    arguments = (jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes)
    try:
        return getattr(jax.eval_shape(function, *arguments), "shape", None)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"{name} cannot be traced by JAX. Write it with jax.numpy, and jnp.where for branches."
        ) from error


def check_function(name: str, function: Any, arguments: str) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{name} is {function!r}. Pass a name, or a function of {arguments}.")
    try:
        hash(function)
    except TypeError as error:
        raise TypeError(
            f"{name} is not hashable, which JAX needs in order to compile it. "
            "Pass a plain function, or make its class a frozen dataclass of numbers."
        ) from error
