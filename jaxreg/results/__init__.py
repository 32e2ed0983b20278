"""What the fitting functions return: prediction, printing, tables and files."""

from jaxreg.results.cross_validation import CrossValidation
from jaxreg.results.fit import Fit

__all__ = ["CrossValidation", "Fit"]
