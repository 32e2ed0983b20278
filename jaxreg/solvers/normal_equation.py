"""The closed form for ridge regression."""

from jaxreg._runtime import pytree


@pytree
class NormalEquation:
    """Solve `(X'X / n + alpha * I) w = X'y / n` on centred data, so the intercept is free.

    One factorization, on the smaller side of `X`, serves the whole grid of alphas. At `alpha = 0`
    it gives the least-squares solution of least norm, so `X'X` may be singular. It needs the
    squared loss and `L2`, without bounds, and is what `solver=None` picks for them.
    """
