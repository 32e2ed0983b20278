"""Algorithms to pass as `solver=`. Without one, jaxreg picks the fast route for the problem.

A learning rate or optimizer that is given is applied to the problem exactly as written, from
zeros. Without one, a solver centres and rescales the columns, which leaves the answer the same.
"""

from jaxreg.solvers.gradient_descent import GradientDescent
from jaxreg.solvers.lbfgs import LBFGS
from jaxreg.solvers.normal_equation import NormalEquation
from jaxreg.solvers.proximal_gradient import ProximalGradient
from jaxreg.solvers.saga import SAGA
from jaxreg.solvers.stochastic import Stochastic
from jaxreg.solvers.subgradient import Subgradient

__all__ = [
    "LBFGS",
    "SAGA",
    "GradientDescent",
    "NormalEquation",
    "ProximalGradient",
    "Stochastic",
    "Subgradient",
]
