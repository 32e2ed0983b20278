"""Solve all targets of a squared loss together, a fold at a time, on one factorization of it.

A target that these cannot prove converged is left for the driver to solve on its own.
"""
