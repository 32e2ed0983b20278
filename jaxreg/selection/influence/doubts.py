"""Which rows a Newton step cannot be trusted to leave out.

A row's doubt `d_i` is the most that its weighted error changes if its step is off by its own
length, and by what a column that the row dominates could add. Rows are refitted, the most doubtful
first, and each shows by how much `m_i` its step really missed. With `c` the largest doubt among
the rows that remain, and `u_i = min(1, c / d_i)`, those are taken to miss by

    (c + sum_refitted u_i m_i) / (c + sum_refitted u_i d_i) * sum_remaining d_i

An alpha is settled when both that and `c` are a small share of its whole error.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._runtime import AnyArray, namespace, program, safe_divide
from jaxreg.design.sparse import Sparse
from jaxreg.engine.objective.batch import Task, column_moments

ALL_ROWS_MAY_MISS, ONE_ROW_MAY_MISS = 0.025, 0.02  # Of the whole error: half of the promised 5%.


def assess(
    doubt: AnyArray, stepped: AnyArray, errors: AnyArray, refitted: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Whether each alpha is settled, and how urgent it is to refit each row.

    The first three are weighted, with the axes `(rows, alphas)`. `errors` is `stepped`, but for
    the rows that are flagged as `refitted`.
    """
    xp, refitted = namespace(doubt, errors, refitted), refitted[:, None]
    with np.errstate(all="ignore"):
        whole = xp.where(xp.isfinite(errors), xp.abs(errors), 0).sum(0)
        remaining, missed = xp.where(refitted, 0, doubt), xp.abs(errors - stepped)
        largest = remaining.max(0)
        counts = xp.where(doubt > largest[None], largest[None] / doubt, 1)
        telling = refitted & xp.isfinite(doubt)
        found, feared = (xp.where(telling, counts * part, 0).sum(0) for part in (missed, doubt))
        expected = (largest + found) / (largest + feared) * remaining.sum(0)
        settled = (expected <= ALL_ROWS_MAY_MISS * whole) & (largest <= ONE_ROW_MAY_MISS * whole)
        settled |= largest == 0
        shares = xp.where((remaining > 0) & ~settled[None], remaining / whole[None], 0)
    return settled, xp.where(refitted[:, 0], -1, shares.max(1))


@program()
def dominance(task: Task, weights: Array) -> Array:
    """Each row's largest share of a column's variance, among the columns that others move too.

    Without that row the column may come into use, which a step on those in use cannot see.
    """
    X, weights = task.X, weights / weights.sum()
    mean, _, variance = (moment[0] for moment in column_moments(X, weights))
    weights, inverse = weights[0], safe_divide(1, variance)
    live = weights > 0
    if isinstance(X, Sparse):
        moved = X.columns.holding(X.columns.values != 0).times(live.astype(weights.dtype)) > 1
        values, places = X.rows.values, X.rows.places
        squares = (values != 0) * (values - mean[places]) ** 2 * (moved * inverse)[places]
        most = jnp.maximum(jax.ops.segment_max(squares.max(1), X.rows.owners, len(live)), 0)
    else:
        apart = jnp.where(live[:, None], X.to_dense() - mean[None], 0)
        # A row that alone moves a column is the only one on its side of the mean.
        sides = jnp.minimum((apart > 0).sum(0), (apart < 0).sum(0)) > 1
        lowest, highest = apart.min(0), apart.max(0)
        between = live[:, None] & (apart > lowest[None]) & (apart < highest[None])
        most = (apart**2 * ((sides | between.any(0)) * inverse)[None]).max(1)
    return jnp.where(live, weights * most / (1 - weights), 0)
