"""The catalog of hard cases in the reference data, with its own answers and its own judge."""

import warnings

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from scipy.sparse import issparse

import jaxreg


def faults_of(catalog, case):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = support.fit(support.model_of(case), case.alpha)
    except ValueError as error:
        if isinstance(case.expect, catalog.Rejects):
            return [] if any(w in str(error).lower() for w in case.expect.words) else [error]
        return [] if isinstance(case.expect, catalog.Reports) else [error]
    fit = fit[0] if case.y.ndim == 2 else fit
    if isinstance(case.expect, catalog.Solves):
        flags = [] if fit.converged and not caught else ["it is flagged"]
        return flags + catalog.mismatches(case, fit.coef, fit.intercept)
    reported = not fit.converged and caught and np.isfinite([*fit.coef, fit.intercept]).all()
    return [] if reported and isinstance(case.expect, catalog.Reports) else ["it is not reported"]


@pytest.mark.slow
def test_every_case(catalog):
    def contents(case):
        X = [case.X.data, case.X.indices, case.X.indptr] if issparse(case.X) else case.X
        return vars(support.model_of(case).but(X=X))

    faults = {}
    for name, build in catalog.CASES.items():
        case, untouched = build(), build()
        faults[name] = faults_of(catalog, case)
        np.testing.assert_equal(contents(case), contents(untouched))
    assert len(faults) >= 30
    assert not {name: found for name, found in faults.items() if found}


def test_the_grid_starts_at_the_stated_alpha_max(catalog):
    path = support.fit_path(support.model_of(catalog.CASES["just_below_alpha_max"]()), 5)
    assert path.alpha[0] == pytest.approx(2.679461735, abs=1e-8)


def test_scaling_within_folds_gives_the_stated_error(catalog):
    case = catalog.CASES["column_y"]()
    case.X[0, 0] = 10
    cv = jaxreg.cross_validate(
        case.X,
        case.y,
        [case.alpha],
        folds=np.arange(25) // 5,
        **support.model_of(case).but(standardize=True).keywords,
    )
    assert_allclose(cv.mean_error, [[6.059868]], atol=1e-6)
