"""Implicit differentiation of finished fits."""
