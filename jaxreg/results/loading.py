"""Load a saved result."""

from typing import Any

from jaxreg import results
from jaxreg.results.cross_validation import Errors
from jaxreg.results.files import layouts
from jaxreg.results.files.archive import PathLike
from jaxreg.results.inference import Interval


def load(path: PathLike, *, loss: Any = None, like: Any = None) -> Any:
    """The result that `save` wrote, in NumPy arrays. No stored code is run.

    Args:
        path: The file, named in full.
        loss: If the model had a loss of your own, that loss, or the list that held it. A file
            cannot hold a function.
        like: For a `Minimum`, a model with the structure of its `params`. Without it, any but
            dictionaries, lists and tuples of arrays come as one dictionary, by each array's path.
    """
    return layouts.read(path, loss, like, _build)


def _build(kind: str, fields: dict[str, Any]) -> Any:
    if kind == "Tuned":
        fields["penalty"] = fields["best"].penalty
    return ({"Errors": Errors, "Interval": Interval}.get(kind) or getattr(results, kind))(**fields)
