"""The table of jobs, the runner and the command, at small sizes."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxreg
from bench import data, pins
from bench.__main__ import main
from bench.accuracy import MAX_EXCESS
from bench.data import Source
from bench.jobs import GROUPS, JOBS, ROWS
from bench.ladder import descend
from bench.problem import Answer, Problem
from bench.process import PROJECT, Programs, Stage
from bench.report import markdown, mean_speedup, speedup


@pytest.fixture
def bench(tmp_path):
    def run(command, *more):
        output = tmp_path / "results.json"
        status = main([*command.split(), *more, f"--output={output}", f"--cache={tmp_path}"])
        return status, json.loads(output.read_text())["jobs"]

    return run


def test_every_name_means_one_thing_and_every_pinned_job_has_its_pin():
    assert len(JOBS) == len(ROWS)
    assert not JOBS.keys() & GROUPS.keys()
    assert json.loads(pins.FILE.read_text()).keys() == set(GROUPS["pinned"])


def test_the_timed_jobs_import_only_public_modules():
    imported = set()
    for file in {*(PROJECT / "bench").rglob("*.py")} - {*(PROJECT / "bench/rehearsal").iterdir()}:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {package + alias.name for alias in node.names}
    used = {name.split(".")[1] for name in imported if name.startswith("jaxreg.")}
    assert "penalties" in used
    assert used <= {*jaxreg.__all__, "linear_model", "plot"}


def test_the_ladder_stops_at_the_loosest_tolerance_at_which_every_path_passes():
    def passes(tolerance, path):
        return [1, 200, 1][path] * tolerance <= MAX_EXCESS

    assert descend(passes, 1e-5, paths=3) == (3e-9, True)
    assert not descend(lambda *_: False, 1e-5, paths=3)[1]


def test_a_problem_survives_the_trip_to_another_process(tmp_path):
    dense = data.correlated(Source(), (80, 12), 0.8, 4, 1e-2)
    dense = replace(dense, offset=np.arange(80.0), standardize=True)
    for name, problem in {"dense": dense, "sparse": data.sparse_square(Source(), 200)}.items():
        (tmp_path / name).mkdir()
        problem.save(tmp_path / name)
        assert Problem.load(tmp_path / name).fingerprint == problem.fingerprint
        assert replace(problem, y=problem.y + 1).fingerprint != problem.fingerprint


def test_an_absent_peer_has_no_version(tmp_path):
    assert Programs(rscript=str(tmp_path / "Rscript")).version("glmnet") is None


def test_only_accurate_runs_are_compared():
    def run(seconds, accurate=True, role="tuned"):
        return {"status": "ok", "role": role, "accurate": accurate, "seconds": seconds}

    runs = {
        "jaxreg": run(2, role="ours"),
        "wrong": run(1, accurate=False),
        "right": run(6),
        "absent": {"status": "missing", "role": "tuned"},
        "slow": {"status": "over limit", "role": "tuned", "limit_seconds": 40},
    }
    job = {"group": "workloads", "status": "ok", "shape": [9, 9], "runs": runs}
    spoiled = job | {"runs": runs | {"jaxreg": run(2, accurate=False, role="ours")}}
    assert speedup(job, "tuned") == 3
    assert speedup(spoiled, "tuned") is None
    assert mean_speedup([job, spoiled], "tuned") is None

    hardware = {"cpu": "a CPU", "cores": 2, "memory_gb": 8, "system": "Linux", "device": "cpu"}
    setting = {"date": "today", "hardware": hardware | {"xla_flags": ""}, "versions": {}}
    text = markdown(setting | {"size": 1, "complete": True, "jobs": {"tall": job}})
    for expected in ("6 s (right)", "1 s (inaccurate)", "missing", "over 40 s"):
        assert expected in text


def test_a_pin_holds_objectives_and_held_out_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(pins, "FILE", tmp_path / "pins.json")
    pins.FILE.write_text("{}")
    stage = Stage(Problem(None, np.zeros(1), job="job"), tmp_path, Programs(), tmp_path)
    answer = Answer(objectives=np.linspace(2, 1, 10), fold_errors=np.ones((3, 10)))
    unpinned = pins.judge(stage, answer)(answer)
    assert not unpinned["accurate"]

    run = unpinned | {"role": "ours", "converged": True}
    pins.update({"jobs": {"job": {"runs": {"jaxreg": run}}}}, "ours")
    grader = pins.judge(stage, answer)
    assert grader(answer)["accurate"]
    for change in (1e-5, -1e-5, np.nan):
        moved = answer.objectives + np.where(np.arange(10) == 4, change, 0)
        assert not grader(replace(answer, objectives=moved))["accurate"]
    assert not grader(replace(answer, fold_errors=1.01 * answer.fold_errors))["accurate"]


@pytest.mark.parametrize(
    ("command", "message"),
    [("tal", "no job or group is called tal"), ("tall --against docs", "holds no package jaxreg")],
)
def test_a_mistaken_command_is_refused(bench, capsys, command, message):
    with pytest.raises(SystemExit):
        bench(command)
    assert message in capsys.readouterr().err


def test_a_job_without_its_data_fails(bench, tmp_path):
    status, jobs = bench("gasoline --size 0.01 --peers", f"--data={tmp_path}")
    assert status == 1
    assert "gasoline.npz" in jobs["gasoline"]["status"]


@pytest.mark.slow
def test_another_checkout_runs_its_own_jaxreg(bench, tmp_path):
    """This one is ours, except that `fit` doubles `y`, and so has four times the objective."""
    (tmp_path / "jaxreg").mkdir()
    (tmp_path / "jaxreg" / "__init__.py").write_text(
        f"__path__ = {list(jaxreg.__path__)!r}\n"
        f"exec(open({jaxreg.__file__!r}).read())\n"
        "fit = lambda X, y, fit=fit, **keywords: fit(X, 2 * y, **keywords)\n"
    )
    status, jobs = bench("pin-least-squares --size 0.01 --rounds 1", f"--against={tmp_path}")
    ours, theirs = jobs["pin-least-squares"]["runs"].values()
    assert status == 0
    assert ours["accurate"]
    assert not theirs["accurate"]
    assert theirs["objective_difference"] == pytest.approx(0.75)


@pytest.mark.slow
def test_the_lasso_of_many_targets_is_graded_on_both_sides(bench):
    status, jobs = bench("targets-lasso --size 0.05 --rounds 2")
    runs = jobs["targets-lasso"]["runs"]
    assert status == 0
    assert len(runs) == 3  # jaxreg, and scikit-learn in both precisions.
    for run in runs.values():
        assert run["accurate"]
        assert run["targets_graded"] == 16
        assert len(run["rounds"]) == 2
        on_folds = run["implied_excess" if run["role"] == "ours" else "fold_excess"]
        assert max(run["path_excess"], on_folds) <= MAX_EXCESS


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
def test_the_streamed_job_finds_an_optimum(bench):
    _, jobs = bench("streamed-squared --size 0.001 --rounds 1")
    run = jobs["streamed-squared"]["runs"]["jaxreg"]
    assert run["converged"]
    assert run["violation"] < 1e-3
    assert run["own_mb"] > 0
