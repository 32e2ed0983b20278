"""Every fit of every fold converges on raw real data, by an independent solver's objectives."""

from dataclasses import replace

import numpy as np
import pytest

from bench import catalog
from bench.accuracy import MAX_EXCESS, excess, spot_reference
from bench.job import NOTHING, Solution
from jaxreg.selection.cross_validation import fit_folds

SETS = ["gasoline", "riboflavin", "ames", "california_housing", "leukemia", "spam", "car_claims"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", SETS)
def test_default_path_meets_the_accuracy_rule_on_the_folds(shared, name):
    job = catalog.build(name, shared / "data")
    for standardize in (False, True):
        keywords = {"loss": job.loss, "offset": job.offset, "standardize": standardize}
        fits = fit_folds(job.X, job.y, 100, folds=job.folds, **keywords)
        assert fits.converged.all()

        solved = replace(job, alphas=fits.alpha[0], standardize=standardize)
        near = Solution(fits.coef, fits.intercept, NOTHING)
        reference = spot_reference(solved, near, range(job.n_paths), [20, 50, 80, 99])
        for path in range(job.n_paths):
            found = fits.coef[path], fits.intercept[path]
            assert excess(solved, reference, path, *found) <= MAX_EXCESS
        assert np.count_nonzero(fits.coef[0, -1]) > 0
