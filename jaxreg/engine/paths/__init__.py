"""Path solvers: each takes a batch of folds along a grid of alphas."""
