"""Least squares at one strength of penalty, or with none."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from jaxreg import penalties
from jaxreg.api.fitting import fit
from jaxreg.inputs.frames import check_order
from jaxreg.linear_model._base import TOL, Regressor, fitting, keywords, parameters, warm_start
from jaxreg.linear_model._data import dense, training_data
from jaxreg.results import Fit

MANY_TARGETS = {"multi_output": True, "y_numeric": True}
DEFAULT_CUTOFF = 1e-6  # scikit-learn's.


@parameters
class LinearRegression(MultiOutputMixin, Regressor):
    """Ordinary least squares, as `sklearn.linear_model.LinearRegression`.

    Dependent columns get the solution of least norm. A `tol` above the default drops the singular
    values under that share of the largest; otherwise only those lost to rounding are dropped.
    `copy_X` and `n_jobs` have no effect.
    """

    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = DEFAULT_CUTOFF
    n_jobs: int | None = None
    positive: bool = False

    _parameter_constraints = theirs.LinearRegression._parameter_constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is `(rows,)` or `(rows, targets)`."""
        with fitting(self):
            X, y, weight = training_data(self, X, y, sample_weight, **MANY_TARGETS)
            X = X if self.positive else dense("X", X)
            kept = None if self.positive else self._kept_directions(X, weight)
            design = X if kept is None else X @ kept.T
            found = fit(design, y, 0.0, sample_weight=weight, **keywords(self, tol=TOL))
        coef = found.coef if kept is None else found.coef @ kept
        self._keep(coef, found.intercept, X.dtype)
        self.coef_ = self.coef_.reshape(coef.shape)
        return self

    def _kept_directions(self, X: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
        """Sets `rank_` and `singular_`. None if the fit needs no help to drop the others."""
        root = np.linalg.qr(weighted_design(X, weight, self.fit_intercept), mode="r")
        singular = np.linalg.svd(root, compute_uv=False)
        # On columns of one length, small units do not pass for dependence.
        lengths = np.linalg.norm(root, axis=0)
        even = np.linalg.svd(root / np.where(lengths > 0, lengths, 1), compute_uv=False)
        rounding = 4 * max(X.shape) ** 0.5 * np.finfo(np.float64).eps
        solved_rank = np.count_nonzero(even > rounding * even[0])
        rank = np.count_nonzero(even > max(rounding, 4 * np.finfo(X.dtype).eps) * even[0])
        if self.tol > DEFAULT_CUTOFF:
            rank = min(rank, max(np.count_nonzero(singular > self.tol * singular[0]), 1))
        self.rank_, self.singular_ = int(rank), singular.astype(X.dtype)
        return None if rank == solved_rank else np.linalg.svd(root, full_matrices=False)[2][:rank]


def weighted_design(X: np.ndarray, weight: np.ndarray, centre: bool) -> np.ndarray:
    """Rows times the root of their weight. Once centred, a constant column is exactly zero."""
    design = X.astype(np.float64)
    if centre:
        design -= X[weight.argmax()]
        design -= weight @ design / weight.sum()
    design *= np.sqrt(weight)[:, None]
    return design


@parameters
class Ridge(MultiOutputMixin, Regressor):
    """Minimize `sum(r^2) + alpha * sum(w^2)`, as `sklearn.linear_model.Ridge`.

    `alpha` may have a value for each target. `solver`, `copy_X` and `random_state` have no
    effect, and `tol` and `max_iter` can only make a fit more exact.
    """

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    _parameter_constraints = theirs.Ridge._parameter_constraints

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is `(rows,)` or `(rows, targets)`."""
        with fitting(self):
            X, y, weight = training_data(self, X, y, sample_weight, **MANY_TARGETS)
            check_order("alpha", self.alpha, getattr(self, "_targets", None), "y")
            found = fit_ridge(X, y, self.alpha, weight, keywords(self))
        self._keep(found.coef, found.intercept, X.dtype)
        self.n_iter_ = np.maximum(found.n_iter, 1).reshape(-1)
        automatic = "lbfgs" if self.positive else "cholesky"
        self.solver_ = automatic if self.solver == "auto" else self.solver
        return self


def fit_ridge(
    X: np.ndarray, y: np.ndarray, alpha: Any, weight: np.ndarray, options: dict[str, Any]
) -> Fit:
    """For scikit-learn's `alpha`, which weighs against the summed loss: one, or one a target."""
    alphas, n_targets = np.asarray(alpha, float).reshape(-1), y.size // len(y)
    if len(alphas) not in (1, n_targets):
        raise ValueError(
            f"alpha has {len(alphas)} values, but y has {n_targets} target(s). "
            "Give one number, or one for each target."
        )
    options = {**options, "penalty": penalties.L2(), "sample_weight": weight}
    distinct, group = np.unique(alphas / weight.sum(), return_inverse=True)
    if len(distinct) == 1:
        return fit(X, y, distinct[0], **options)
    fits = []
    for k, value in enumerate(distinct):
        targets = np.flatnonzero(group == k)
        # Each count of targets compiles, so repeats round it up to a power of two.
        padded = np.resize(targets, 2 ** (len(targets) - 1).bit_length())
        fits.append(fit(X, y[:, padded], value, **options)[: len(targets)])
    place = np.argsort(np.argsort(group, kind="stable"))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[place], *fits)


class L1Regressor(Regressor):
    """A regressor with an L1 term, and the attributes that scikit-learn gives one."""

    def _keep_fit(self, found: Fit, dtype: np.dtype) -> None:
        self._keep(found.coef, found.intercept, dtype)
        self.dual_gap_ = np.squeeze(found.gap).astype(dtype)[()]
        self.n_iter_ = np.squeeze(np.maximum(found.n_iter, 1)).tolist()


@parameters
class _AtOneAlpha(MultiOutputMixin, L1Regressor):
    alpha: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    precompute: Any = False
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    l1_ratio = 1.0  # Only `ElasticNet` makes this a parameter.
    _parameter_constraints = theirs.ElasticNet._parameter_constraints
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """`y` is `(rows,)` or `(rows, targets)`. Input is checked whatever `check_input` says."""
        with fitting(self):
            X, y, weight = training_data(self, X, y, sample_weight, **MANY_TARGETS)
            self._last_fit = fit(
                X,
                y,
                self.alpha,
                penalty=penalties.ElasticNet(self.l1_ratio),
                sample_weight=weight,
                init=warm_start(self, (*y.shape[1:], X.shape[1])),
                **keywords(self),
            )
        self._keep_fit(self._last_fit, X.dtype)
        return self

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """`coef_`, with a row for each target."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


class Lasso(_AtOneAlpha):
    """Minimize `mean(r^2) / 2 + alpha * sum(abs(w))`, as `sklearn.linear_model.Lasso`.

    `precompute`, `copy_X`, `selection` and `random_state` have no effect, and `tol` and
    `max_iter` can only make a fit more exact.
    """


@parameters
class ElasticNet(_AtOneAlpha):
    """Least squares with L1 and L2 terms mixed by `l1_ratio`, as `sklearn.linear_model.ElasticNet`.

    `precompute`, `copy_X`, `selection` and `random_state` have no effect, and `tol` and
    `max_iter` can only make a fit more exact.
    """

    _: KW_ONLY
    l1_ratio: float = 0.5
