"""Regularized regression and classification in JAX: a loss plus a penalty, swept as one batch."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from jaxreg import losses, optim, penalties, solvers
from jaxreg.api.fitting import fit, fit_path
from jaxreg.api.objective import objective
from jaxreg.api.sharding import shard_rows
from jaxreg.inference.intervals import infer
from jaxreg.inference.permutation import permutation_test
from jaxreg.inputs.matrices.operators import linear_operator
from jaxreg.inputs.responses.survival import survival
from jaxreg.minimizing import minimize
from jaxreg.results import (
    Criteria,
    CrossValidation,
    Fit,
    Inference,
    Minimum,
    NestedCrossValidation,
    PermutationTest,
    Stability,
    Tuned,
)
from jaxreg.results.loading import load
from jaxreg.selection.criteria import information_criteria
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.selection.nested import nested_cross_validate
from jaxreg.selection.stability import stability_selection
from jaxreg.selection.tuning import tune
from jaxreg.sweep.reporting import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "Criteria",
    "CrossValidation",
    "Fit",
    "Inference",
    "Minimum",
    "NestedCrossValidation",
    "PermutationTest",
    "Stability",
    "Tuned",
    "cross_validate",
    "fit",
    "fit_path",
    "infer",
    "information_criteria",
    "linear_operator",
    "load",
    "losses",
    "minimize",
    "nested_cross_validate",
    "objective",
    "optim",
    "penalties",
    "permutation_test",
    "shard_rows",
    "solvers",
    "stability_selection",
    "survival",
    "tune",
]
# Public too. They load on first use, and `import *` must work without the packages that they need.
_EXTRAS = {"linear_model": "sklearn", "plot": "matplotlib"}
__all__ += [name for name, needs in _EXTRAS.items() if find_spec(needs)]  # pyright: ignore


def __getattr__(name: str) -> ModuleType:
    if name in _EXTRAS:
        return import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
