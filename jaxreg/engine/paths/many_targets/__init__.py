"""Solve all targets of a squared loss together, a fold at a time, on one factorization of it.

A target that this route cannot prove converged is left for `sweeping` to solve on its own.
"""
