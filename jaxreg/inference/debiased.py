"""The debiased lasso (Zhang and Zhang, 2014; van de Geer et al., 2014).

With the rows weighted by the root of their curvature, `r` for their Pearson residuals, and `z_j`
for what `nodewise.py` leaves of column `x_j`:

    estimate_j = w_j + a z_j'r / z_j'x_j,        std_error_j = a rms(r) |z_j| / z_j'x_j

`a = n / (n - df)` makes up for the residuals that the fit has absorbed (Bellec and Zhang, 2022).
Where the rows far outnumber the columns, the nodewise regressions need no penalty. Repeating the
correction then leads to the unpenalized fit to all columns, so that fit is taken.
"""

from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from jaxreg._runtime import pick, program, to_host
from jaxreg.inference import nodewise, wald
from jaxreg.inference.fitted import Fitted, by_student
from jaxreg.inputs.placement import check_memory
from jaxreg.results.inference import Interval
from jaxreg.selection.influence.leverage import influence

# For each column, from which no penalty is needed: rows, or under the logistic loss rarer outcomes.
AMPLE_ROWS, AMPLE_EVENTS = 2, 5
MOST_DF_SHARE = 0.9


def debiased(fitted: Fitted, level: float, robust: bool) -> Interval:
    """A penalized categorical column's levels are measured from the commonest."""
    coef, baseline = _from_baselines(fitted)
    found = _unpenalized(fitted, baseline, robust) if _is_tall(fitted) else None
    estimate, std_error, df = found or _corrected(fitted, coef, baseline, robust)
    fitted.warn_of_lost(np.isnan(std_error) & ~baseline)
    return by_student(np.where(baseline, 0, estimate), np.where(baseline, 0, std_error), level, df)


def _from_baselines(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Only the penalty decides a shift of all a column's levels, so only differences are real."""
    fit, coef = fitted.fit, np.array(fitted.fit.coef, float)
    baseline, encoding = np.zeros(len(coef), bool), fit._encoding
    moments = fitted.batch.mean if fit.fit_intercept else fitted.batch.variance
    shares = to_host(moments)[0, : len(coef)] + fitted.request.centre
    terms = zip(encoding.terms, encoding.spans, strict=True) if encoding else ()
    whole = [span for term, span in terms if term.levels is not None and not term.has_baseline]
    stand_in = [] if fit.fit_intercept or not whole else whole.pop(0)  # For the intercept.
    for span in whole:
        commonest = span[np.argmax(shares[span])]
        shift, baseline[commonest] = coef[commonest], True
        coef[span] -= shift
        coef[stand_in] += shift
    return coef, baseline


def _is_tall(fitted: Fitted) -> bool:
    request, p = fitted.request, fitted.request.shape[1]
    if fitted.n_rows < AMPLE_ROWS * (p + 1):
        return False
    events = fitted.weight @ request.targets[0].y
    rarer = min(events, fitted.weight.sum() - events)
    return request.plan.least_squares or rarer >= AMPLE_EVENTS * p


def _unpenalized(fitted: Fitted, baseline: np.ndarray, robust: bool) -> tuple[Any, ...] | None:
    """None if the columns separate the classes."""
    free = fitted.at_zero(baseline)
    if free is None:
        return None
    std_error, df = wald.std_errors(free, wald.curvature_of(free, baseline), robust)
    return free.params[: len(baseline)], std_error[:-1], df


def _corrected(
    fitted: Fitted, coef: np.ndarray, baseline: np.ndarray, robust: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    request, fit, n = fitted.request, fitted.fit, fitted.n_rows
    check_memory(
        "The debiased lasso holds a few dense copies of X, which need",
        6 * request.plan.n * request.plan.p,
        "Merge rare levels or drop columns, or pass method='bootstrap' to see which are selected.",
    )
    lane = jax.tree.map(lambda leaf: leaf[None], request.options.init)
    df = influence(request, 0, lane, leaving_one_out=False).leverage.sum()
    if df > MOST_DF_SHARE * n:
        raise ValueError(
            f"The fit spends {df:.0f} degrees of freedom on {n} rows, so its residuals no longer "
            "show the noise. Use a larger alpha, such as that of cv.best_1se."
        )
    live = np.flatnonzero(fitted.weight)
    X, slope, curvature = pick(to_host(_rows(fitted.problem, fitted.params)), live)
    X = X[:, : len(coef)]
    used = ~baseline & (np.ptp(X, axis=0) > 0 if fit.fit_intercept else X.any(0))
    Z, root = X[:, used], np.sqrt(np.maximum(curvature, np.finfo(float).tiny))
    Z = root[:, None] * (Z - fit._has_intercept * (curvature @ Z) / curvature.sum())
    spread, r, a = np.sqrt(np.mean(Z**2, 0)), -slope / root, n / (n - df)
    z = nodewise.residuals(Z / spread, request.container, request.options.progress)
    z /= np.einsum("ji,ij->j", z, Z)[:, None]
    noise = a**2 * np.mean(r**2)
    if not request.plan.least_squares:
        noise = max(noise, 1 / fitted.weight.sum())
    variance, df = noise * np.sum(z**2, 1), n - df if request.plan.least_squares else np.inf
    if robust:
        groups, count = (
            np.arange(n) if fitted.groups is None else fitted.groups[live],
            fitted.n_groups or n,
        )
        by_group = csr_array((a * r, (groups, np.arange(n)))) @ z.T
        variance, df = np.sum(by_group**2, 0) * count / (count - 1), min(df, count - 1)
    estimate, std_error = coef.copy(), np.full(len(coef), np.nan)
    estimate[used] += np.nan_to_num(a * (z @ r))
    std_error[used] = np.sqrt(variance)
    return estimate, std_error, df


@program()
def _rows(problem: Any, params: Any) -> tuple[Array, Array, Array]:
    _, slope, curvature = problem.terms_in(0, problem.eta(params[:-1], params[-1]))
    return problem.X.to_dense(), slope, curvature
