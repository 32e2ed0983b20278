"""Calls respect the process that they run in: its limits, its forks and its JAX settings."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from namesakes import TWO, X, y
from scipy.sparse import csr_array

import jaxreg
from jaxreg import linear_model, optim, penalties
from jaxreg._runtime import limits

GIB = 2**30
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("membership", "files", "memory", "cores"),
    [
        ("0::/", {"memory.max": GIB, "cpu.max": "150000 100000"}, GIB, 1.5),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, np.inf, np.inf),
        ("0::/a/b", {"a/memory.max": GIB, "a/b/memory.max": 2 * GIB}, GIB, np.inf),
        (
            "3:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
            {
                "memory/memory.limit_in_bytes": GIB,
                "cpu/cpu.cfs_quota_us": 200_000,
                "cpu/cpu.cfs_period_us": 100_000,
            },
            GIB,
            2,
        ),
        ("", {}, np.inf, np.inf),
    ],
)
def test_the_limits_of_a_container_are_read(tmp_path, membership, files, memory, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (limits.cgroup_memory(tmp_path), limits.cgroup_cores(tmp_path)) == (memory, cores)


@on_linux
def test_cores_are_the_fewer_of_the_affinity_and_the_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    for quota, expected in (np.inf, 3), (1.5, 2), (0.1, 1):
        monkeypatch.setattr(limits, "cgroup_cores", lambda _, quota=quota: quota)
        assert limits.cores() == expected


@on_linux
def test_what_is_left_of_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(limits, "_status", lambda: {"VmSize": 5 * GIB})
    given = {resource.RLIMIT_AS: 5 * GIB + 1000}
    monkeypatch.setattr(resource, "getrlimit", lambda k: (given.get(k, resource.RLIM_INFINITY), 0))
    assert limits.memory_left() == 1000


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxreg.fit_path(X, y, 10**8),
        lambda: jaxreg.cross_validate(X, y, 10**8),
        lambda: jaxreg.stability_selection(X, y, 10**8),
        lambda: jaxreg.fit(np.ones((40_000, 1)), np.arange(40_000) // 4, 1, loss="multinomial"),
        lambda: jaxreg.fit_path(X, y, np.broadcast_to(0.1, 10**9)),
        lambda: jaxreg.fit(csr_array((len(y), 10**10)), y, 0.1),
        lambda: jaxreg.fit(tall := np.broadcast_to(1.0, (10**10, 2)), tall[:, 0], 0.1),
        lambda: jaxreg.objective(np.ones((10**5, 1)), 0, np.ones((10**5, 1)), np.ones(10**5), 0),
        lambda: jaxreg.tune(X, y, steps=10**10),
        lambda: linear_model.LassoCV(alphas=10**10).fit(X, y),
        lambda: linear_model.LogisticRegressionCV(Cs=10**10).fit(X, TWO),
    ],
)
def test_requests_beyond_the_memory_of_a_container_are_refused_at_once(monkeypatch, call):
    monkeypatch.setattr(limits, "cgroup_memory", lambda _: 6 * GIB)
    with support.compilations() as compiled, pytest.raises(ValueError, match="this process has"):
        call()
    assert not compiled


def test_a_grid_of_more_parameters_than_memory_holds_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "cgroup_memory", lambda _: 6 * GIB)
    with pytest.raises(ValueError, match=r"parameters alone need 400\.0 GB"):
        jaxreg.minimize(jnp.sum, np.ones(10**6, "f"), np.ones(10**5), penalty=penalties.L1())


FORKS = """
import os, signal, jax, jaxreg

def outcome():
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            jaxreg.objective([1.0], 0, [[1.0]], [1.0], 0.1)
        except RuntimeError as error:
            os._exit(7 if "spawn" in str(error) else 1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

before_jax = outcome()
jax.numpy.ones(2).block_until_ready()
after_jax = outcome()
jaxreg.objective([1.0], 0, [[1.0]], [1.0], 0.1)
print(before_jax, after_jax, outcome())
"""


@on_linux
def test_a_forked_child_works_until_jax_has_started_and_is_then_told_to_spawn():
    root = Path(jaxreg.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", FORKS], cwd=root, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "7", "7"], done.stderr


@contextmanager
def strict():
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
        jax.debug_infs(True),
        jax.debug_nans(True),
        jax.checking_leaks(),
    ):
        yield


def one_step(w):
    optimizer = optim.proximal_sgd(0.1, 0.1, penalty=penalties.L1(), momentum=0.9)
    return optimizer.update(w, optimizer.init(w), w)[0]


def with_summary(result):
    return result, repr(result)


CALLS = {
    "fit": lambda A, w: jaxreg.fit(A, y, 0.1).predict(A),
    "classify": lambda A, w: jaxreg.fit(A, y > 3, 0.1, loss="logistic").classify(A),
    "index": lambda A, w: with_summary(jaxreg.fit_path(A, y, 5)[1]),
    "cross_validate": lambda A, w: with_summary(jaxreg.cross_validate(A, y, [99, 0], folds=3)),
    "objective": lambda A, w: jaxreg.objective(w, 0, A, y, 0.1),
    "minimize": lambda A, w: jaxreg.minimize(jnp.var, w, 0.1, penalty=penalties.L1()),
    "optim": lambda A, w: one_step(w),
    "estimator": lambda A, w: linear_model.SGDRegressor(shuffle=False).partial_fit(A, y).coef_,
}
SLOW_CALLS = {
    "stability": lambda A, w: with_summary(jaxreg.stability_selection(A, y, 5, subsamples=4)),
    "tune": lambda A, w: with_summary(jaxreg.tune(A, y, 0.1, steps=2, folds=3).best),
    "nested": lambda A, w: with_summary(jaxreg.nested_cross_validate(A, y, [99, 0], folds=3)),
    "criteria": lambda A, w: jaxreg.information_criteria(jaxreg.fit_path(A, y, 5), A, y),
    "plot": lambda A, w: jaxreg.plot.contours(X[:, :2], y, 0.1).get_xlim(),
    "grad": lambda A, w: jax.jit(jax.grad(lambda A: jaxreg.fit(A, y, 0.1).error(A, y)))(A),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", [*CALLS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CALLS)]
)
def test_strict_settings_change_no_result(name):
    call, given = (CALLS | SLOW_CALLS)[name], (jnp.asarray(X), jnp.arange(6.0))
    with strict():
        found = call(*given)
        assert jax.config.jax_numpy_dtype_promotion == "strict"
    support.assert_same(found, call(*given))
