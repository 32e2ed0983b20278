"""Choose the width of a robust loss's bend from the training rows, where the user gave none.

A pilot fit on standardized columns takes FISTA steps on a Huber lasso, and after each one a step
towards the residuals' M-scale `s` (Maronna, Martin and Yohai, 2006):

    minimize  mean(huber(r, 1.345 s)) + lambda |w|_1,        s^2 <- s^2 mean(rho(r / s)) / 0.5

`rho` is Tukey's bisquare, so `s` is the standard deviation of normal noise and bears up to half
outliers. `lambda` lets noise alone bring in about `n / 4` columns, which keeps wide data from being
interpolated, and is zero with no more columns than that.

    Huber's delta = 1.345 s,        the smoothing of quantile t = 0.005 min(t, 1 - t) dQ/dt

`Q` is the quantile function of the residuals or of `y`, whichever is flatter at `t`.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jaxtyping import Float, Int

from jaxreg._runtime import dot, epsilon, program, safe_divide, spread_of
from jaxreg.design import Design
from jaxreg.engine.objective.batch import Task
from jaxreg.losses import Loss
from jaxreg.penalties.elastic_net import soft_threshold

HUBER_SCALES = 1.345  # 95% as efficient as least squares under normal noise (Huber, 1981).
BISQUARE_SCALES = 1.547  # Makes the mean of `rho` a half under normal noise.
# Moves the share of rows under a quantile by less than a thousandth of itself.
SMOOTHING_SHARE = 0.005
PILOT_STEPS, POWER_STEPS = 200, 20  # By trial: `s` has settled to well within its own error.
# The pilot sees four rows a column within these limits. 1,024 rows give `s` to 4%.
FEWEST_ROWS, USUAL_ROWS, MOST_ENTRIES = 256, 1024, 2**24
LEAST_SCALE = 1e-6  # Of that of `y`, for data without noise.


def with_widths(task: Task, weights: Float[Array, "folds n"]) -> Task:
    """With a width for each fold, if its loss lacks one."""
    if task.loss._traits.coupled or not task.loss._traits.lacks_width:
        return task
    return replace(task, width=widths(task.loss, task.X, task.y, task.offset, weights))


@program(static="loss")
def widths(
    loss: Loss, X: Design, y: Array, offset: Array, weights: Float[Array, "folds n"]
) -> Float[Array, " folds"]:
    """The tasks of a multi-output model, along a first axis of `y`, share the mean of theirs."""
    (n, p), level = X.shape, dict(loss._traits.parameters).get("level")
    m = min(max(4 * p, USUAL_ROWS), max(MOST_ENTRIES // p, FEWEST_ROWS))
    y = (y - offset).reshape(-1, n)

    def of_tasks(X: Design, y: Array, weights: Array) -> Array:
        return jax.vmap(lambda y: _width(X, y, weights / weights.sum(), level))(y).mean()

    def in_place(weights: Array) -> Array:
        rows, used = _sample(weights, m)
        return of_tasks(X, y, weights * jnp.zeros_like(weights).at[rows].add(used))

    def on_a_copy(weights: Array) -> Array:
        rows, used = _sample(weights, min(m, n))
        return of_tasks(X.take_rows(rows), y[:, rows], weights[rows] * used)

    small = len(weights) * min(m, n) * p <= MOST_ENTRIES
    if (X.costs.picks_rows and n <= 2 * m) or (X.costs.per_entry and not small):
        return jax.vmap(in_place)(weights)
    return X.map(on_a_copy, weights) if small else lax.map(on_a_copy, weights)


def _sample(weights: Array, m: int) -> tuple[Int[Array, " m"], Float[Array, " m"]]:
    """A live row from each of `m` stretches, or else all of them, and which places are used."""
    counts, places = jnp.cumsum(weights > 0), np.arange(m)
    # Irregular, so that no period in the rows can line up with the sample's.
    shares = jnp.asarray((places + places * 0.618034 % 1) / m, weights.dtype)
    ranks = jnp.where(counts[-1] > m, (shares * counts[-1]).astype(counts.dtype), places)
    rows = jnp.searchsorted(counts, jnp.minimum(ranks, counts[-1] - 1), side="right")
    return rows, (counts[-1] > places).astype(weights.dtype)


def _width(X: Design, y: Array, weights: Array, level: Array | None) -> Array:
    (median,) = _quantiles(y, weights, [0.5])
    y = jnp.where(weights > 0, y - median, 0)
    # Rows that share one value, as the zeros among amounts do, would drive the scale to zero.
    counted = jnp.where((y == 0) & (dot(weights, 1.0 * (y == 0)) > 0.25), 0, weights)
    counted = safe_divide(counted, counted.sum())
    unit = _quantiles(jnp.abs(y), counted, [0.5])[0]
    varies = (unit > 0) & counted.any()
    unit = jnp.where(varies, unit, jnp.where(median == 0, 1, jnp.abs(median)))
    residuals, scale = _pilot(X, y / unit, weights, counted)
    scale = jnp.where(varies, scale, 0.01)  # Any will do that rounding `y` does not blur.
    if level is None:
        return HUBER_SCALES * unit * scale
    tail = jnp.minimum(level, 1 - level)
    # A tenth of the rows at least, but none of those furthest out.
    ends = tail / 2 + jnp.array([0, jnp.maximum(tail, 0.1)], y.dtype)
    ends = jnp.where(level <= 0.5, ends, 1 - ends[::-1]).astype(y.dtype)
    rises = [jnp.diff(_quantiles(own, weights, ends))[0] for own in (residuals, y / unit)]
    rise = jnp.maximum(jnp.minimum(*rises), scale / 100)  # Ties leave none.
    return SMOOTHING_SHARE * unit * rise * (tail / (ends[1] - ends[0])).astype(y.dtype)


def _pilot(X: Design, y: Array, weights: Array, counted: Array) -> tuple[Array, Array]:
    """The residuals, and their scale over the `counted` rows. `params` end in the intercept."""
    mean, variance = X.mean_and_variance(weights)
    per_spread = jnp.where(variance > 0, 1 / spread_of(variance), 0)

    def times(params: Array) -> Array:
        w = per_spread * params[:-1]
        return jnp.where(weights > 0, X.times(w) - dot(mean, w) + params[-1], 0)

    def back(rows: Array) -> Array:
        rows = weights * rows
        return jnp.append(per_spread * (X.transposed_times(rows) - mean * rows.sum()), rows.sum())

    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        length = spread_of(jnp.sum(v**2))
        return back(times(v / length)), length

    _, lengths = lax.scan(power_step, back(jnp.sign(y)), length=POWER_STEPS)
    rate = 0.8 / jnp.maximum(lengths[-1], 1)
    n, p = (jnp.sum(kept, dtype=y.dtype) for kept in (weights > 0, variance > 0))
    strength = ndtri(1 - jnp.minimum(n / (8 * p), 0.5)) / jnp.sqrt(n)
    strength = jnp.append(jnp.full_like(mean, strength), 0)
    least = max(LEAST_SCALE, epsilon(y) ** 0.5)

    def step(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        params, ahead, age, scale = carry
        r = y - times(ahead)
        rho = 1 - (1 - jnp.clip(r / (BISQUARE_SCALES * scale), -1, 1) ** 2) ** 3
        scale = jnp.sqrt(jnp.maximum(scale**2 * 2 * dot(counted, rho), least**2))
        moved = ahead + rate * back(jnp.clip(r, -HUBER_SCALES * scale, HUBER_SCALES * scale))
        moved = soft_threshold(moved, rate * strength * scale)
        age = jnp.where(dot(ahead - moved, moved - params) > 0, 0, age + 1)
        return (moved, moved + age / (age + 3) * (moved - params), age, scale), None

    zeros, one = jnp.zeros_like(strength), jnp.ones((), y.dtype)
    (params, *_, scale), _ = lax.scan(step, (zeros, zeros, 0 * one, one), length=PILOT_STEPS)
    return y - times(params), scale


def _quantiles(values: Array, weights: Array, levels: list[float] | Array) -> Array:
    """Midway between two rows where a level falls between them, whatever rounding does."""
    order = jnp.argsort(values)
    wanted = jnp.clip(jnp.array([[-3e-5], [3e-5]]) + jnp.asarray(levels)[None], 3e-5, 1 - 3e-5)
    places = jnp.searchsorted(jnp.cumsum(weights[order]), wanted.astype(weights.dtype))
    return values[order[jnp.minimum(places, len(order) - 1)]].mean(0)
