"""Regularized regression and classification in JAX: a loss plus a penalty, swept as one batch."""

from jaxreg import losses, penalties, solvers
from jaxreg.fitting import fit, fit_path
from jaxreg.objectives import objective
from jaxreg.reporting import ConvergenceWarning
from jaxreg.results import CrossValidation, Fit
from jaxreg.selection.cross_validation import cross_validate

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "cross_validate",
    "fit",
    "fit_path",
    "losses",
    "objective",
    "penalties",
    "solvers",
]
