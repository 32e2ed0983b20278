"""Algorithms to pass as `solver=`. Without one, jaxreg picks the fast route for the problem."""

from jaxreg.solvers.normal_equation import NormalEquation

__all__ = ["NormalEquation"]
