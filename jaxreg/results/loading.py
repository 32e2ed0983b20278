"""Load a saved result."""

from typing import Any

from jaxreg.losses import Loss, RowFunction
from jaxreg.results import file_format
from jaxreg.results.archive import PathLike
from jaxreg.results.cross_validation import CrossValidation
from jaxreg.results.fit import Fit


def load(path: PathLike, *, loss: Loss | RowFunction | None = None) -> Any:
    """The `Fit` or `CrossValidation` that `save` wrote, in NumPy arrays. No stored code is run.

    Args:
        path: The file, named in full.
        loss: If the model had a loss of your own, that loss. A file cannot hold a function.
    """
    fits, arrays = file_format.read(path, loss)
    fits = {part: Fit(**fields) for part, fields in fits.items()}
    return fits["fit"] if "fit" in fits else CrossValidation(**fits, **arrays)
