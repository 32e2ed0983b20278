"""Uncertainty: standard errors, intervals and p-values."""
