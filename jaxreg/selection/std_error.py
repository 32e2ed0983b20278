"""The mean of the folds' errors, and its standard error.

Fold `k` holds out row `i`, of weight `w_i`, `c_ki` times. With `W_k = sum_i c_ki w_i`:

    mean = sum_k W_k e_k / sum_k W_k
    std_error^2 = sum_k W_k (e_k - mean)^2 / sum_k W_k / (K - 1)
    K = (sum_k W_k) (sum_ki c_ki^2 w_i / W_k) / sum_i w_i (sum_k c_ki)^2

That is unbiased if the rows' errors are independent. `K` is the number of folds where no row is
held out twice, and repeating the folds leaves it as it is.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import metrics
from jaxreg._runtime import AnyArray, is_concrete, namespace, program, to_host
from jaxreg.metrics import Metric, Named
from jaxreg.selection.splits import Splits

# An outlier's residual is this many times the upper quartile of their sizes: 5.8 sigmas of normal
# noise. Its error is also this many times the usual held-out one, which overfitting cannot shrink.
GROSS_RESIDUAL, GROSS_ERROR = 5, 7


def mean_over_folds(errors: AnyArray, fold_weights: AnyArray) -> AnyArray:
    """Over the first axis."""
    share = (fold_weights / fold_weights.sum()).reshape(-1, *(1,) * (errors.ndim - 1))
    with np.errstate(invalid="ignore", over="ignore"):  # A held-out row may overflow its loss.
        return (share * namespace(errors, share).where(share > 0, errors, 0)).sum(0)


def std_error(errors: AnyArray, splits: Splits, weight: AnyArray) -> AnyArray:
    """Of `mean_over_folds`."""
    xp = namespace(errors, totals := splits.test_weights(weight).sum(1))
    with np.errstate(invalid="ignore", over="ignore"):
        known = xp.where((totals > 0).reshape(-1, *(1,) * (errors.ndim - 1)), errors, 0)
        variance = mean_over_folds((known - mean_over_folds(known, totals)[None]) ** 2, totals)
    spare = _effective_folds(splits, weight, totals) - 1
    variance /= xp.where(spare > 1e-4, spare, 1)
    # The root of zero has no derivative.
    return xp.where(variance == 0, 0, xp.sqrt(xp.where(variance == 0, 1, variance)))


def _effective_folds(splits: Splits, weight: AnyArray, totals: AnyArray) -> AnyArray:
    xp, n = namespace(weight, totals), len(weight)
    if splits.fold_of is not None:
        return xp.sum(totals > 0).astype(totals.dtype) / splits.n_repeats
    times = np.bincount(splits.test_rows[splits.is_test], minlength=n)
    own = xp.stack([xp.sum(weight * splits.test_counts(k, n) ** 2) for k in range(len(splits))])
    return totals.sum() * xp.sum(own / xp.where(totals > 0, totals, 1)) / xp.sum(weight * times**2)


def has_linear_tails(metric: Metric) -> bool:
    """Then a gross outlier in `y` adds about the same to the error of every model."""
    if not (isinstance(metric, Named) and metric.loss._traits.of_residual):
        return False
    return metric.name == "mae" or not metric.loss._traits.least_squares


def far_rows(eta: AnyArray, y: AnyArray, weight: AnyArray) -> AnyArray:
    """Those with a gross residual. Rows are the last axis."""
    xp = namespace(eta, y, weight)
    size = xp.where(xp.broadcast_to(weight > 0, eta.shape), xp.abs(y - eta), np.nan)
    return size > GROSS_RESIDUAL * xp.nanquantile(size, 0.75, axis=-1, keepdims=True)


def without_outliers(
    errors: AnyArray,
    splits: Splits,
    weight: AnyArray,
    metric: Metric,
    widths: AnyArray | None,
    eta: AnyArray,
    y: AnyArray,
) -> AnyArray:
    """The folds' errors, less what gross outliers add to them over usual rows.

    `errors` is `(folds, models, targets)`. `eta`, of one good model, and `y` are
    `(targets, tasks, rows)`. `widths` are the targets', if the loss lacks one.
    """
    held_out, far = splits.test_weights(weight), far_rows(eta, y, weight)
    xp = namespace(errors, far, held_out, splits.test_rows)
    if is_concrete(far) and not far.any():
        return errors
    own = to_host(_row_errors(metric, widths, xp.where(far, eta, y), y))
    totals = held_out.sum(1)

    def by_fold(cells: AnyArray) -> AnyArray:
        sums = (xp.asarray(cells).mean(1)[:, splits.test_rows] * held_out[None]).sum(-1)
        return sums.T / xp.where(totals > 0, totals, 1)[:, None]

    rest = mean_over_folds(errors - by_fold(xp.where(far, own, 0))[:, None], totals)
    least = xp.where(xp.isnan(rest), np.inf, rest).min(0)
    near = mean_over_folds(by_fold(xp.where(far, 0.0, 1.0)), totals)
    usual = (least / xp.maximum(near, 0.5))[:, None, None]
    return errors - by_fold(xp.where(far & (own > GROSS_ERROR * usual), own - usual, 0))[:, None]


@program(static="metric")
def _row_errors(metric: Metric, widths: Array | None, eta: Array, y: Array) -> Array:
    def of_target(width: Array | None, eta: Array, y: Array) -> Array:
        alone = eta.reshape(-1, 1), y.reshape(-1, 1), jnp.ones(1, eta.dtype)
        return jax.vmap(metrics.at(metric, width), (0, 0, None))(*alone).reshape(eta.shape)

    return jax.vmap(of_target)(widths, eta, y)
