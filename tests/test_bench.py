"""The benchmark's own logic: that it grades fairly, and that its checks can fail."""

from dataclasses import replace

import numpy as np
import pytest

from bench.accuracy import MAX_EXCESS, Reference, assess, exact_reference, spot_reference
from bench.calibration import loosest_passing
from bench.exact import solve_path
from bench.job import Job, Solution
from bench.objective import mean_and_variance, penalty_scale
from bench.process import OverLimit, Programs, Runner, staged
from bench.ratios import mean_speedup, speedup
from bench.tables import markdown
from bench.timing import JaxregRun, grade_jaxreg
from bench.workloads import Recipe, generate


def small_job(rows=80, columns=12, loss="squared"):
    job = generate(Recipe(rows, columns, 0.8, 4, 1e-2, loss))
    return replace(job, alphas=job.alphas[::20], folds=job.folds % 3)


@pytest.fixture(scope="module")
def solved():
    job = small_job()
    reference = exact_reference(job)
    coef, intercept = zip(*(solve_path(job, k, job.alphas) for k in range(4)), strict=True)
    return job, reference, Solution(np.array(coef), np.array(intercept), reference.fold_errors)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("shape", [(80, 12), (30, 90)])
def test_exact_fits_meet_the_optimality_conditions(loss, shape):
    job = small_job(*shape, "squared" if loss == "squared" else "logistic")
    X = job.X * np.geomspace(0.1, 100, shape[1])[None] + 5
    job = replace(job, X=X, loss=loss, standardize=True, offset=np.linspace(-1, 1, shape[0]))
    rows = job.training_rows(2)
    for alpha, coef, intercept in zip(job.alphas, *solve_path(job, 2, job.alphas), strict=True):
        mean, _ = mean_and_variance(loss, (X @ coef + intercept + job.offset)[rows])
        residual = job.y[rows] - mean
        pull = residual @ X[rows] / rows.sum() / penalty_scale(job, rows) / alpha
        assert abs(residual.mean()) < 1e-6
        assert np.abs(pull).max() < 1 + 1e-3
        np.testing.assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-3)


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_one_bad_fold_fit_fails_the_rule(solved, factor):
    job, reference, solution = solved
    assert assess(job, reference, solution)["accurate"]
    coef = solution.coef.copy()
    coef[2, -1] *= factor
    loose = replace(solution, coef=coef)
    for yardstick in (reference, spot_reference(job, loose, [0, 2], [4])):
        grades = assess(job, yardstick, loose)
        assert grades["path_excess"] < MAX_EXCESS < grades["fold_excess"]
        assert not grades["accurate"]


def test_a_loose_reference_is_noticed(solved):
    job, reference, solution = solved
    with pytest.raises(RuntimeError, match="beat the reference"):
        assess(job, Reference(reference.objectives * (1 + 1e-7), reference.fold_errors), solution)


@pytest.mark.parametrize(("factor", "accurate"), [(1.0, True), (1.001, False)])
def test_timed_errors_must_come_from_the_graded_folds(solved, factor, accurate):
    job, reference, solution = solved
    timed = Solution(solution.coef[:1], solution.intercept[:1], solution.fold_errors * factor)
    assert grade_jaxreg(job, reference, JaxregRun({}, timed, solution))["accurate"] is accurate


def test_calibration_stops_at_the_loosest_tolerance_that_passes():
    assert loosest_passing(lambda tolerance: 200 * tolerance, start=1e-5) == 3e-9
    assert loosest_passing(lambda tolerance: 1.0, start=1e-5) is None


def test_a_job_survives_the_trip_to_another_process(tmp_path):
    job = replace(small_job(), offset=np.arange(80.0), standardize=True)
    job.save(tmp_path)
    assert Job.load(tmp_path).fingerprint == job.fingerprint
    assert replace(job, y=job.y + 1).fingerprint != job.fingerprint


def test_an_absent_peer_has_no_version(tmp_path):
    assert Programs(rscript=str(tmp_path / "Rscript")).version("glmnet") is None


def test_a_peer_is_graded_and_stopped_at_its_limit(solved):
    pytest.importorskip("sklearn")
    job, reference, _ = solved
    with staged(job, Programs()) as stage, Runner("sklearn_lasso", stage) as runner:
        runner.run("shared-gram", 60, tolerance=1e-8)
        grades = assess(job, reference, runner.solution())
        assert grades["accurate"]
        assert grades["fold_error_deviation"] < 1e-5
    slow = generate(Recipe(500, 500, 0.99, 100, 1e-4))
    with (
        staged(slow, Programs()) as stage,
        Runner("sklearn_lasso", stage) as runner,
        pytest.raises(OverLimit),
    ):
        runner.run("columns", 0.1, tolerance=1e-12)


def test_only_accurate_runs_are_compared():
    def run(seconds, accurate=True):
        times = {"seconds": seconds, "first_call_seconds": seconds}
        return {"status": "ok", "role": "tuned", "accurate": accurate, **times}

    peers = {
        "wrong": run(1, accurate=False),
        "right": run(6),
        "absent": {"status": "missing", "role": "tuned"},
        "slow": {"status": "over limit", "role": "tuned", "limit_seconds": 40},
    }
    facts = {"group": "workloads", "status": "ok", "rows": 9, "columns": 9, "input_mb": 1}
    job = {**facts, "ours": {"jaxreg": run(2)}, "peers": peers}
    spoiled = {**job, "ours": {"jaxreg": run(2, accurate=False)}}
    assert speedup(job, "tuned") == 3
    assert speedup(spoiled, "tuned") is None
    assert mean_speedup([job, spoiled], "tuned") is None

    hardware = {"cpu": "a CPU", "cores": 2, "memory_gb": 8, "system": "Linux"}
    text = markdown({"date": "today", "hardware": hardware, "versions": {}, "jobs": {"tall": job}})
    for expected in ("6 s (right)", "1 s (inaccurate)", "missing", "over 40 s"):
        assert expected in text
