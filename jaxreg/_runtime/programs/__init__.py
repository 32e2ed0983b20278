"""Compiled programs: one for each block of a call, kept in memory and on disk."""

from jaxreg._runtime.programs.dispatch import ahead, is_tracing, program

__all__ = ["ahead", "is_tracing", "program"]
