"""The engine: every alpha of every fold is a lane, and lanes share each pass over `X`.

Shapes are written with `folds` (the fit to all rows counts as one), `lanes` (alphas), `n` rows,
`p` columns and `k` columns of a working set. `docs/engine.md` is the map.
"""
