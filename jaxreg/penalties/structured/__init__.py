"""Penalties that tie columns to one another: by their order, their ranks or a matrix."""
