"""What is left of each column after a lasso on all the others, with those lassos as lanes.

A residual `z_j` leaves a bias of at most `max_k |z_j'x_k| / |z_j|` standard errors for each unit of
error in the other coefficients, and a lasso holds that *bias factor* at `n alpha / |z_j|`. So each
alpha is set to a fixed multiple of its column's residual, until the two agree: a scaled lasso (Sun
and Zhang, 2012).
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg._runtime import padded_rows, program, to_host
from jaxreg.engine import budgets
from jaxreg.engine.objective.batch import Batch, for_targets, set_up
from jaxreg.engine.paths.base import Job
from jaxreg.engine.paths.solve import solve_path
from jaxreg.inputs.container import Container
from jaxreg.inputs.grid import Grid
from jaxreg.inputs.placement import pad, to_device
from jaxreg.sweep import reporting
from jaxreg.sweep.groups import PathGroup
from jaxreg.sweep.options import Options
from jaxreg.sweep.request import prepare

# The bias factor that is sought, over `sqrt(2 log p)`, and how far above it will do. By simulation:
# a smaller one makes every interval wider, and hardly covers large coefficients more often.
BIAS_SHARE, BIAS_SLACK = 0.5, 1.3
MOST_RESCALINGS = 5
CROWDED_SHARE = 1 / 3  # Of the rows. With more columns in use, a smaller alpha only fits noise.
NODEWISE_TOL = 1e-2  # A lone fit aims for its square. Any residual gives a valid standard error.


def residuals(Z: np.ndarray, container: Container, progress: bool | None) -> np.ndarray:
    """A row for each column of `Z`, whose mean square is one. NaN if the others determine it."""
    n, p = Z.shape
    if p == 1:
        return Z.T
    model = {"loss": "squared", "fit_intercept": False, "standardize": False, "tol": NODEWISE_TOL}
    request = prepare(Z, Z[:, 0], Grid(1, np.ones(1)), Options.of(model), container)
    first = set_up(request.task, PathGroup(request).weights())
    size = budgets.targets_at_once(replace(request.plan, n_targets=p), 1, p)
    plan = replace(request.plan, n_joined=size)
    unit = BIAS_SHARE * np.sqrt(2 * np.log(p) / n)
    found, left, spread = np.full((p, n), np.nan), np.arange(p), _beside_the_nearest(Z)
    with reporting.progress_bar(progress, p) as report:
        for _ in range(MOST_RESCALINGS):
            left = left[spread[left] > np.finfo(float).eps ** 0.25]
            for own in left[padded_rows(len(left), size)]:
                y = to_device(pad(Z.T[own], plan.n, 0), container)
                batch = _without_own(for_targets(first, y, None), own)
                lanes = solve_path(Job(plan, batch, unit * spread[own, None], request.limits))
                coef = to_host(lanes.coef)[:, 0, :p]
                rest = Z.T[own] - coef @ Z.T
                after = np.sqrt(np.mean(rest**2, 1))
                crowded = np.count_nonzero(coef, 1) > CROWDED_SHARE * n
                settled = crowded | (spread[own] <= BIAS_SLACK * after)
                found[own[settled]] = rest[settled]
                spread[own] = after * np.minimum(after / spread[own], 1) ** 0.5  # It falls again.
                report(len(set(own[settled])))
            left = left[np.isnan(found[left, 0])]
    return found


def _beside_the_nearest(Z: np.ndarray) -> np.ndarray:
    """Each column's residual spread after least squares on just one other."""
    (n, p), nearest = Z.shape, []
    for own in np.array_split(np.arange(p), -(-p // 256)):
        alike = np.abs(Z.T[own] @ Z)
        alike[np.arange(len(own)), own] = 0
        nearest.append(alike.max(1) / n)
    return np.sqrt(np.maximum(1 - np.concatenate(nearest) ** 2, 0))


def _without_own(batch: Batch, columns: np.ndarray) -> Batch:
    return batch._replace(regularizer=_held_at_zero(batch.regularizer, columns))


@program()
def _held_at_zero(regularizer: Any, columns: Any) -> Any:
    own = jnp.arange(len(columns)), columns
    lower, upper = (side.at[own].set(0) for side in (regularizer.lower, regularizer.upper))
    return replace(regularizer, lower=lower, upper=upper)
