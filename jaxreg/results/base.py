"""What every result can do."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from typing import Any, Self

import jax
import numpy as np

from jaxreg._runtime import is_concrete, namespace
from jaxreg._runtime.settings import lenient
from jaxreg.results import summaries, tables
from jaxreg.results.files import layouts
from jaxreg.results.files.archive import PathLike

SHOWN_ROWS = 10


class Result:
    @property
    def _names(self) -> tuple[str, ...] | None:
        """Those of the columns of `X`, which recall its library."""
        return getattr(self, "feature_names", None)

    def _columns(self) -> tables.Columns:
        """Those of `table`."""
        raise NotImplementedError

    def _facts(self) -> dict[str, str]:
        """What `repr` shows."""
        raise NotImplementedError

    def _preview(self) -> tables.Columns:
        """A notebook shows the first rows of these."""
        return self._columns()

    def table(self, backend: str | None = None) -> Any:
        """A data frame, with the rows that this type of result describes.

        Args:
            backend: `"pandas"`, `"polars"` or `"pyarrow"`. None is the library of `X`, or else
                the first of these that is installed.
        """
        return tables.as_frame(self, self._columns, backend)

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file, atomically and without pickle, for `jaxreg.load` to read."""
        layouts.write(path, self)

    @lenient()
    def _text(self) -> str:
        if not summaries.has_values(self):
            name, value = next(iter(vars(self).items()))
            return f"{type(self).__name__}({name}={value!r})"
        facts = ", ".join(f"{name}={text}" for name, text in self._facts().items())
        return f"{type(self).__name__}({facts})"

    @lenient()
    def _repr_html_(self) -> str | None:
        if not summaries.has_values(self):
            return None
        facts, columns = self._facts().items(), self._preview()
        rows = islice(zip(*columns.values(), strict=True), SHOWN_ROWS)
        hidden = len(next(iter(columns.values()))) - SHOWN_ROWS
        return (
            # The classes keep notebooks from reading a name with `$` as mathematics.
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{type(self).__name__}</b><table>'
            + "".join(f"<tr>{_cells('th', [a])}{_cells('td', [b])}</tr>" for a, b in facts)
            + f"</table><table><tr>{_cells('th', columns)}</tr>"
            + "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
            + "</table>"
            + f"<small>and {hidden:,} more</small>" * (hidden > 0)
            + "</div>"
        )


def _cells(tag: str, values: Any) -> str:
    texts = (f"{own:.4g}" if isinstance(own, float | np.floating) else str(own) for own in values)
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


class Indexed(Result):
    """One with leading axes that hold whole results, such as those that `vmap` adds."""

    @property
    def _shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _take(self, axis: int, part: Any) -> Self:
        return taken(self, axis, part)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(f"A single {type(self).__name__} has no length.")
        return self._shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[place] for place in range(len(self)))

    @lenient()
    def __getitem__(self, index: Any) -> Self:
        """With a number, a slice or a vector for each axis in turn."""
        parts, shape = index if isinstance(index, tuple) else (index,), self._shape
        if len(parts) > len(shape):
            raise IndexError(
                f"This {type(self).__name__} has the leading axes {shape}, too few for that index. "
                "Index its fields instead."
            )
        for axis, part in reversed(list(enumerate(parts))):
            places = np.arange(shape[axis])[part] if is_concrete(part) else part
            if np.ndim(places) > 1 or part is ...:
                raise IndexError("Give a number, a slice or a vector for each axis.")
            self = self._take(axis, places)
        return self


def taken(tree: Any, axis: int, part: Any) -> Any:
    """Leaves that are no arrays stay as they are, and results keep track of their own axes."""

    def of_leaf(leaf: Any) -> Any:
        if leaf is not tree and isinstance(leaf, Indexed):
            return leaf._take(axis, part)
        if not isinstance(leaf, np.ndarray | jax.Array):
            return leaf
        return namespace(leaf, part).asarray(leaf)[(slice(None),) * axis + (part,)]

    return jax.tree.map(
        of_leaf, tree, is_leaf=lambda node: node is not tree and isinstance(node, Indexed)
    )
