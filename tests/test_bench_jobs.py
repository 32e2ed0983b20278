"""The benchmarks that have commands of their own, at small sizes."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import jaxreg
from bench import streamed
from bench.accuracy import MAX_EXCESS
from bench.classes import ClassJob, independent_columns
from bench.many_targets import lasso
from bench.many_targets.data import draw, moments_of


@pytest.fixture(scope="module")
def targets():
    return draw(0.1, 0.8).first(16)


def test_a_peer_in_float32_stays_in_float32(targets):
    for path in moments_of(targets.in_precision("float32")):
        assert {part.dtype for part in path} == {np.dtype("float32")}


@pytest.mark.parametrize("path", [0, 3], ids=["all rows", "a fold"])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_one_bad_fit_of_one_target_fails_the_rule(targets, path, factor):
    judge = lasso.LassoJudge(targets.first(3), np.geomspace([1] * 3, 0.01, 4))
    assert judge.grade(judge.exact)["accurate"]
    coef = judge.exact[1].coef.copy()
    coef[path, -1] *= factor
    spoiled = [judge.exact[0], judge.exact[1]._replace(coef=coef), judge.exact[2]]
    assert not judge.grade(spoiled)["accurate"]


@pytest.mark.slow
def test_the_lasso_of_many_targets_is_graded_on_both_sides(targets):
    results = lasso.measure_lasso(targets)
    for solver in ("jaxreg", "sklearn float64", "sklearn float32"):
        assert results[solver]["accurate"]
        assert results[solver]["targets_graded"] == 16
        assert len(results[solver]["rounds"]) == lasso.ROUNDS
        assert results[solver]["worst_excess"] <= MAX_EXCESS


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
@pytest.mark.filterwarnings("ignore:.*end of the grid")
def test_the_streamed_job_finds_an_optimum_and_would_notice_a_miss(tmp_path):
    file = tmp_path / "X.npy"
    record = streamed.measure(file, 3000, 20, "squared")
    assert record["converged"]
    assert record["violation_at_best"] < 1e-3

    y = streamed.write_data(file, 3000, 20, "squared")
    X = np.load(file)
    assert streamed.violation(X, y, jaxreg.fit(X, 2 * y, 0.1), "squared") > 1


@pytest.mark.parametrize("ridge", [True, False])
def test_the_multinomial_floor_is_never_above_the_minimum_and_meets_it(ridge):
    X, y = independent_columns(120, 8, 3)
    X, alpha = X * np.linspace(0.5, 2, 8), 0.02
    job, spread = ClassJob(X, y, np.array([alpha]), ridge), 1 if ridge else X.std(0)
    peer = LogisticRegression(C=1 / (alpha * len(y)), l1_ratio=0 if ridge else 1, solver="saga")
    peer.set_params(tol=1e-12, max_iter=10**5, random_state=0).fit(X / spread, y)
    best = peer.coef_ / spread
    least, floor = job.objective_and_floor(best, peer.intercept_, alpha)
    assert floor == pytest.approx(least, rel=1e-9)

    for coef, intercept in (
        (0.9 * best, peer.intercept_),
        (best, np.add(peer.intercept_, [0.1, 0, 0])),
    ):
        objective, floor = job.objective_and_floor(coef, intercept, alpha)
        assert floor <= least * (1 + 1e-12)
        assert objective > least * (1 + MAX_EXCESS)
