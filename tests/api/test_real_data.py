"""Every fit of every fold converges on raw real data, by an independent solver's objectives."""

from dataclasses import replace

import numpy as np
import pytest
import support
from fold_fits import fit_folds
from reference import Model

from bench.accuracy import MAX_EXCESS, excess, reference_from
from bench.data import Source
from bench.exact import solve_path
from bench.jobs import JOBS

SETS = ["gasoline", "riboflavin", "ames", "california_housing", "leukemia", "spam", "car_claims"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", SETS)
def test_default_path_meets_the_accuracy_rule_on_the_folds(shared, name):
    job = JOBS[name].data(Source(real_sets=shared / "data"))
    offset, picks = job.offset if job.offset.size else None, [20, 50, 80, 99]
    for standardize in (False, True):
        keywords = {"loss": job.loss, "offset": offset, "standardize": standardize}
        fits = fit_folds(job.X, job.y, 100, folds=job.folds, **keywords)
        assert fits.converged.all()

        solved = replace(job, alphas=fits.alpha[0, picks], standardize=standardize)
        found = list(zip(fits.coef[:, picks], fits.intercept[:, picks], strict=True))
        exact = (solve_path(solved, path, solved.alphas, near) for path, near in enumerate(found))
        reference = reference_from(solved, *map(np.array, zip(*exact, strict=True)))
        for path in range(job.n_paths):
            assert excess(solved, reference, path, *found[path]) <= MAX_EXCESS
        assert np.count_nonzero(fits.coef[0, -1]) > 0


def test_a_hessian_that_one_outlier_stiffens_does_not_end_a_lane_early(shared):
    """At alpha 63 a column with a far outlier has just come into use."""
    job = JOBS["spam"].data(Source(real_sets=shared / "data"))
    model = Model(job.X, job.y, "logistic", standardize=True).rows(job.folds != 2)
    fit = support.fit_path(model, job.alphas)[63]
    least = model.objective(*model.solve(fit.alpha, (fit.coef, fit.intercept)), fit.alpha)
    assert fit.converged
    assert model.objective(fit.coef, fit.intercept, fit.alpha) <= least * (1 + MAX_EXCESS)
