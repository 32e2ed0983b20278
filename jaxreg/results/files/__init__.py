"""The format of a saved result, which docs/results.md describes."""
