"""A loss, a penalty or a metric may be a list of them."""

from typing import Any


def is_list(value: Any) -> bool:
    """Of losses, penalties or metrics. One of the user's own may be a named tuple."""
    return isinstance(value, list | tuple) and not (hasattr(value, "prox") or callable(value))


def as_list(name: str, value: Any) -> list[Any]:
    if is_list(value) and not value:
        raise ValueError(f"{name} is an empty list. Give it at least one {name}.")
    return list(value) if is_list(value) else [value]


def check_one(**arguments: Any) -> None:
    for name, value in arguments.items():
        if is_list(value):
            raise TypeError(
                f"{name} is a list, but this function takes one {name} at a time. Call it once "
                "for each. fit, fit_path and cross_validate take lists."
            )
