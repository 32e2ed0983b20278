"""`X` as an operator. Nothing outside this package knows how it is stored."""

from jaxreg.design.dense import Dense

__all__ = ["Dense"]
