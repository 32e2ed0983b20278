"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("jaxreg.plot needs matplotlib. Install it: pip install matplotlib") from error

from jaxreg.plot._errors import cross_validation, heat_map
from jaxreg.plot._forest import forest
from jaxreg.plot._geometry import contours
from jaxreg.plot._paths import coefficient_path, stability
from jaxreg.plot._steps import convergence

__all__ = [
    "coefficient_path",
    "contours",
    "convergence",
    "cross_validation",
    "forest",
    "heat_map",
    "stability",
]
