"""A user's pytree in a file: its arrays, and its structure if that is plain."""

from itertools import count
from typing import Any

import jax
import numpy as np

from jaxreg._runtime import ARRAY_TYPES, is_key
from jaxreg.results.files.contents import Contents, Fields, entry, require, texts

SEQUENCES = {"list": list, "tuple": tuple}
NUMERIC = "biufc"


class _NotPlain(Exception):
    """Only its owner can build it again."""


def write_tree(contents: Contents, name: str, tree: Any) -> Fields:
    arrays = _arrays_of(tree)
    for path, leaf in arrays.items():
        if _stored(leaf).dtype.kind not in NUMERIC:
            raise TypeError(f"{name}{path} is {leaf.dtype}, which cannot be saved. Convert it.")
    contents.put(f"{name}.", {str(k): _stored(leaf) for k, leaf in enumerate(arrays.values())})
    try:
        return {"paths": list(arrays), "structure": _outline(tree, count())}
    except _NotPlain:
        return {"paths": list(arrays)}


def read_tree(contents: Contents, name: str, described: Any, like: Any) -> Any:
    """Without `like`, a tree that is not plain comes as a dictionary by its leaves' paths."""
    paths = texts(described, "paths") or ()
    found = contents.take(f"{name}.", {str(k): NUMERIC for k in range(len(paths))})
    by_path = dict(zip(paths, found.values(), strict=True))
    if like is None:
        plain = "structure" in described
        return _built(described["structure"], list(found.values())) if plain else by_path
    if unmatched := sorted(by_path.keys() ^ _arrays_of(like).keys()):
        raise ValueError(
            f"like does not match the saved {name}: only one of them has {unmatched[0]}. "
            "Pass a model that is built as the saved one was."
        )

    def restored(path: Any, leaf: Any) -> Any:
        stored = by_path.get(jax.tree_util.keystr(path), leaf)
        return (
            jax.random.wrap_key_data(stored, impl=jax.random.key_impl(leaf))
            if is_key(leaf)
            else stored
        )

    return jax.tree.map_with_path(restored, like)


def _stored(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def _arrays_of(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): own for path, own in leaves if isinstance(own, ARRAY_TYPES)}


def _outline(tree: Any, numbers: Any) -> Any:
    """With each array's number in its place."""
    if tree is None or (isinstance(tree, ARRAY_TYPES) and not is_key(tree)):
        return None if tree is None else next(numbers)
    if type(tree) is dict and all(type(key) is str for key in tree):
        return {"dict": {key: _outline(tree[key], numbers) for key in sorted(tree)}}
    if type(tree) is not list and type(tree) is not tuple:
        raise _NotPlain
    return {type(tree).__name__: [_outline(item, numbers) for item in tree]}


def _built(outline: Any, arrays: list[Any]) -> Any:
    if outline is None:
        return None
    if isinstance(outline, int):
        require(0 <= outline < len(arrays), "an array of the parameters is missing")
        return arrays[outline]
    for name, kind in SEQUENCES.items():
        if (items := entry(outline, name, list, None)) is not None:
            return kind(_built(item, arrays) for item in items)
    return {key: _built(item, arrays) for key, item in entry(outline, "dict", dict).items()}
