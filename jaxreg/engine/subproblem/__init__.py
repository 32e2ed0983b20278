"""Subsolvers: each minimizes the quadratic models of a round, with their penalty."""
