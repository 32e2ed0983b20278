"""The jobs for a GPU, and the counts that stand in for one."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bench import data, rehearsal
from bench.__main__ import main
from bench.data import Source
from bench.rehearsal.counts import count
from bench.runner import Runner
from jaxreg._runtime import hardware, program


def test_trips_and_arithmetic_are_counted_through_loops():
    @program()
    def halved(matrix, vector):
        def three_steps(vector):
            return lax.fori_loop(0, 3, lambda _, own: matrix @ own, vector)

        return lax.while_loop(lambda own: own[0] > 1, three_steps, vector)

    given = np.eye(4, dtype=np.float32) / 2, np.full(4, 64, np.float32)
    found, counts = count(lambda: halved(*given), hardware.CPU)
    np.testing.assert_array_equal(found, jnp.ones(4))
    # One call and three tests. Six products, each of 16 multiplications and additions.
    assert counts == (4, 6 * 32, 0)


@pytest.mark.slow
def test_a_gpus_settings_take_few_round_trips():
    problem = data.correlated(Source(), (40, 64), 0.6, 8, 1e-2)
    problem = replace(problem, job="gpu-wide", folds=problem.folds % 4)
    (found, gpu), (usual, cpu) = (
        count(lambda: rehearsal.solve(problem), tuning)
        for tuning in (hardware.for_card(10**10, "9.0"), hardware.for_array(None))
    )
    assert found.converged.all()
    np.testing.assert_allclose(found.objectives, usual.objectives, rtol=1e-6)
    assert gpu.trips <= 100
    assert cpu.trips > 500 or not hardware.for_array(None).is_host


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is an accelerator")
def test_the_jobs_of_a_gpu_fail_on_a_cpu(tmp_path):
    with pytest.raises(SystemExit, match="finds no GPU"):
        main(["gpu", "--size=0.01", f"--output={tmp_path / 'results.json'}"])


def test_a_run_resumes_with_the_jobs_that_have_not_passed(tmp_path, monkeypatch):
    output, ran = tmp_path / "results.json", []

    def run(_, job):
        ran.append(job.name)
        failed = ran == ["gpu-tall", "gpu-wide"]
        return {"group": "gpu", "status": "no time" if failed else "ok", "runs": {}}

    monkeypatch.setattr(Runner, "run", run)
    options = ["--size=0.01", "--allow-cpu", "--resume", f"--output={output}"]
    assert main(["gpu-tall", "gpu-wide", *options]) == 1
    assert main(["gpu-tall", "gpu-wide", "gpu-square", *options]) == 0
    assert ran == ["gpu-tall", "gpu-wide", "gpu-wide", "gpu-square"]
    assert list(json.loads(output.read_text())["jobs"]) == ["gpu-tall", "gpu-wide", "gpu-square"]
    with pytest.raises(SystemExit, match="Give another --output"):
        main(["gpu-tall", *options, "--size=0.02"])
