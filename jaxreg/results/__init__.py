"""What the public functions return: prediction, printing, tables and files."""

from jaxreg.results.cross_validation import CrossValidation
from jaxreg.results.fit import Fit
from jaxreg.results.inference import Inference, PermutationTest
from jaxreg.results.minimum import Minimum
from jaxreg.results.selections import Criteria, NestedCrossValidation, Stability, Tuned

__all__ = [
    "Criteria",
    "CrossValidation",
    "Fit",
    "Inference",
    "Minimum",
    "NestedCrossValidation",
    "PermutationTest",
    "Stability",
    "Tuned",
]
