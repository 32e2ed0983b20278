"""Regularized regression and classification in JAX: a loss plus a penalty, swept as one batch."""

from importlib import import_module
from types import ModuleType

from jaxreg import losses, optim, penalties, solvers
from jaxreg.api.fitting import fit, fit_path
from jaxreg.api.objective import objective
from jaxreg.api.sharding import shard_rows
from jaxreg.minimizing import Minimum, minimize
from jaxreg.results import CrossValidation, Fit
from jaxreg.results.loading import load
from jaxreg.selection.criteria import Criteria, information_criteria
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.nested import NestedCrossValidation, nested_cross_validate
from jaxreg.selection.stability import Stability, stability_selection
from jaxreg.selection.tuning import Tuned, tune
from jaxreg.sweep.reporting import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "Criteria",
    "CrossValidation",
    "Fit",
    "Minimum",
    "NestedCrossValidation",
    "Stability",
    "Tuned",
    "cross_validate",
    "fit",
    "fit_path",
    "information_criteria",
    "load",
    "losses",
    "minimize",
    "nested_cross_validate",
    "objective",
    "optim",
    "penalties",
    "shard_rows",
    "solvers",
    "stability_selection",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    """These load on first use: `plot` needs matplotlib, and `linear_model` scikit-learn."""
    if name in ("linear_model", "plot"):
        return import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
